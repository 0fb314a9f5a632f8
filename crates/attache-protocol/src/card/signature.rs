//! Signing a card and verifying it (§8.4).

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::canonical::{Canonical, SignedForm, is_empty};
use super::keys::{Header, KeySet, decode, encode};
use super::{Card, Loose, SigningKey, duplicates, interfaces, invalid, parse, security};
use crate::{AgentCardSignature, Error};

const MAX_SIGNATURES: usize = 16;
const MAX_KEY_URLS: usize = 4;
/// Where two forms give one payload, the earlier is the one reported.
const FORMS: [SignedForm; 4] =
    [SignedForm::Spec, SignedForm::Pruned, SignedForm::Whole, SignedForm::Python03];

/// What a card's signatures show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Signature {
    /// The best result among the signatures.
    pub status: SignatureStatus,
    /// The form over which a signature held, if one did.
    pub form: Option<SignedForm>,
    /// The id of the key that the signature names.
    pub kid: Option<String>,
    /// JSON pointers to what could have been added or changed after signing. At most 64 are named.
    pub uncovered: Vec<String>,
}

/// Whether a card's signature can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SignatureStatus {
    /// The card has no signature.
    #[default]
    Unsigned,
    /// A pinned key signed the card.
    Verified,
    /// A pinned key signed it, but left out a security scheme's contents or every interface.
    Partial,
    /// The key is not pinned, or is no longer in force.
    UntrustedKey,
    /// The card has changed since it was signed, or the signature is not one that is accepted.
    Invalid,
}

impl fmt::Display for SignatureStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Signature {
    fn merit(&self) -> impl Ord + use<> {
        let rank = match (self.status, self.form) {
            (SignatureStatus::Verified, _) => 4,
            (SignatureStatus::Partial, _) => 3,
            (SignatureStatus::UntrustedKey, Some(_)) => 2,
            // Report a signature that is invalid before one whose key is unknown.
            (SignatureStatus::Invalid, _) => 1,
            _ => 0,
        };
        (rank, Reverse(self.uncovered.len()), Reverse(self.form.map(|form| form as u8)))
    }
}

impl Card {
    /// The best that the card's first 16 signatures show. `jku_keys` are those found at
    /// [`Card::key_urls`], which only the card itself vouches for.
    pub fn verify(&self, pinned: &KeySet, jku_keys: &KeySet) -> Signature {
        let json = parse(&self.bytes).unwrap_or_default();
        if is_empty(&json["signatures"]) {
            return Signature::default();
        }
        let failed = Signature { status: SignatureStatus::Invalid, ..Signature::default() };
        // Readers disagree on a repeated key, and RFC 8785 has no form for it.
        if !duplicates::find(&self.bytes).is_empty() {
            return failed;
        }
        let forms = FORMS.map(|form| Canonical::new(&json, form));
        let outcomes = (self.model.signatures.iter().take(MAX_SIGNATURES)).map(|jws| {
            check(jws, &json, &forms, pinned, jku_keys).unwrap_or_else(|| failed.clone())
        });
        outcomes.rev().max_by_key(Signature::merit).unwrap_or(failed)
    }

    /// The addresses at which the signatures say that their keys are: at most four, unchecked.
    pub fn key_urls(&self) -> Vec<String> {
        let signatures = self.model.signatures.iter().take(MAX_SIGNATURES);
        let mut urls =
            interfaces::distinct(signatures.filter_map(|s| Header::read(&s.protected)?.jku));
        urls.truncate(MAX_KEY_URLS);
        urls
    }

    /// The card without anything that `signature`, a result of [`Card::verify`], leaves uncovered.
    /// Fails if no signature held.
    pub fn covered(&self, signature: &Signature) -> Result<Self, Error> {
        let form = signature.form.ok_or_else(|| {
            invalid(format!("no signature covers the card: its status is {}", signature.status))
        })?;
        let mut json = parse(&self.bytes)?;
        let mut covered = Canonical::new(&json, form).covered;
        if let Some((members, signatures)) = covered.as_object_mut().zip(json.get_mut("signatures"))
        {
            members.insert("signatures".into(), signatures.take());
        }
        Self::read(covered.to_string())
    }
}

/// `None` if this is not a JWS of an accepted kind.
fn check(
    jws: &AgentCardSignature,
    card: &Value,
    forms: &[Canonical],
    pinned: &KeySet,
    jku_keys: &KeySet,
) -> Option<Signature> {
    let (header, signature) = (Header::read(&jws.protected)?, decode(&jws.signature)?);
    let knows = |keys: &KeySet| keys.named_by(&header).next().is_some();
    let signed_by = |keys: &KeySet| {
        let holds = |form: &&Canonical| {
            let input = format!("{}.{}", jws.protected, encode(&form.payload));
            keys.verify_jws(&jws.protected, input.as_bytes(), &signature)
        };
        knows(keys).then(|| forms.iter().find(holds))?
    };
    let (status, form) = match signed_by(pinned) {
        Some(form) if is_partial(card, form) => (SignatureStatus::Partial, Some(form)),
        Some(form) => (SignatureStatus::Verified, Some(form)),
        None => match signed_by(jku_keys) {
            None if knows(pinned) || knows(jku_keys) => (SignatureStatus::Invalid, None),
            form => (SignatureStatus::UntrustedKey, form),
        },
    };
    Some(Signature {
        status,
        form: form.map(|form| form.form),
        kid: header.kid.as_ref().map(|kid| format!("{kid:.200}")),
        uncovered: form.map(|form| form.uncovered.clone()).unwrap_or_default(),
    })
}

/// Compares the cards as the reader parses them, so that every spelling it accepts is checked.
fn is_partial(card: &Value, signed: &Canonical) -> bool {
    let (card, covered) = (Loose(card), Loose(&signed.covered));
    let hides_a_scheme = card.get("securitySchemes").members().any(|(name, scheme)| {
        !is_empty(scheme.0) && is_empty(&covered.get("securitySchemes").0[name])
    });
    hides_a_scheme
        || security::schemes(card) != security::schemes(covered)
        || (interfaces::usable(covered).is_empty() && !interfaces::usable(card).is_empty())
}

impl SigningKey {
    /// Appends a signature in the specification's form and, where that differs, in the SDKs'.
    ///
    /// A card that these forms would cover only in part, such as one of 0.3, is signed as a whole
    /// document instead and, if it has a `url`, in the form of the 0.3 Python SDK.
    pub fn sign(&self, card_json: &mut Value, jku: Option<&str>) -> Result<(), Error> {
        super::generation(Loose(card_json))?;
        let [spec, pruned, whole, python] = FORMS.map(|form| Canonical::new(card_json, form));
        let mut forms = match () {
            () if !is_partial(card_json, &spec) => vec![spec, pruned],
            () if python.covered.get("url").is_some() => vec![whole, python],
            () => vec![whole],
        };
        forms.dedup_by(|second, first| second.payload == first.payload);
        let mut signatures = match &card_json["signatures"] {
            Value::Null => Vec::new(),
            Value::Array(earlier) if earlier.len() + forms.len() <= MAX_SIGNATURES => {
                earlier.clone()
            }
            _ => {
                return Err(invalid(format!(
                    "`signatures` must be a list with room for two more of the {MAX_SIGNATURES} \
                     that are checked; remove the old ones"
                )));
            }
        };
        for form in forms {
            signatures.push(json!(self.sign_jws(&form.payload, jku)?));
        }
        card_json["signatures"] = signatures.into();
        Ok(())
    }
}
