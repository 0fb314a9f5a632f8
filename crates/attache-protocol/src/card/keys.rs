//! Public keys (RFC 7517), and the check of one JSON Web Signature (RFC 7515) against them.

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE_NO_PAD, URL_SAFE_PAD_INDIFFERENT};
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, ErrorKind, Timestamp};

const PUBLIC_MEMBERS: [&str; 13] =
    ["kty", "crv", "x", "y", "n", "e", "kid", "alg", "use", "key_ops", "nbf", "exp", "revoked"];
const ALGORITHMS: [&str; 8] =
    ["ES256", "ES384", "EdDSA", "Ed25519", "RS256", "RS384", "RS512", "PS256"];
/// Limits the work for one signature, because the key set may come from the card's own `jku`.
const MAX_KEYS_TRIED: usize = 8;
const MAX_HEADER_BYTES: usize = 16 * 1024;

/// Public keys. In JSON it is a JWKS.
///
/// A key that is revoked, has expired or is not for signatures stays in the set and verifies nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct KeySet {
    pub(super) keys: Vec<Value>,
}

impl KeySet {
    /// Reads a JWKS or one JWK. Private members, and keys of other types, are dropped.
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(without_bom(bytes))
            .map_err(|error| key_error(format!("this is not a JWKS or a JWK: {error}")))
    }

    /// Whether there are no keys at all. A set whose keys are all revoked is not empty.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Adds the keys of another set.
    pub fn extend(&mut self, other: Self) {
        self.keys.extend(other.keys);
    }

    /// Checks a signature over `signing_input`, which must begin with `protected_b64` and a dot.
    #[doc(hidden)]
    pub fn verify_jws(&self, protected_b64: &str, signing_input: &[u8], signature: &[u8]) -> bool {
        let rest = signing_input.strip_prefix(protected_b64.as_bytes());
        rest.is_some_and(|rest| rest.starts_with(b"."))
            && Header::read(protected_b64).is_some_and(|header| {
                self.named_by(&header)
                    .any(|key| verify(key, &header.alg, signing_input, signature).is_some())
            })
    }

    /// The keys in force that may have made a signature with this header.
    pub(super) fn named_by<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a Value> {
        let has_id = |key: &&Value| match (key["kid"].as_str(), &header.kid) {
            (Some(own), Some(wanted)) => own == wanted,
            _ => true,
        };
        self.keys.iter().filter(has_id).filter(|key| is_in_force(key)).take(MAX_KEYS_TRIED)
    }
}

impl TryFrom<Value> for KeySet {
    type Error = &'static str;

    fn try_from(json: Value) -> Result<Self, Self::Error> {
        let given = json["keys"].as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
        let public = |key: &Value| -> Value {
            PUBLIC_MEMBERS.iter().filter_map(|name| Some((*name, key.get(name)?.clone()))).collect()
        };
        let is_known = |key: &&Value| matches!(key["kty"].as_str(), Some("EC" | "OKP" | "RSA"));
        let keys: Vec<_> = given.iter().filter(is_known).map(public).collect();
        if keys.is_empty() && !given.is_empty() {
            return Err("it holds no key whose `kty` is EC, OKP or RSA");
        }
        Ok(Self { keys })
    }
}

fn is_in_force(key: &Value) -> bool {
    let now = Timestamp::now().unix_millis() as f64 / 1000.0;
    let holds = |name: &str, test: &dyn Fn(&Value) -> bool| key[name].is_null() || test(&key[name]);
    holds("use", &|purpose| purpose == "sig")
        && holds("key_ops", &|uses| {
            uses.as_array().is_some_and(|uses| uses.iter().any(|u| u == "verify" || u == "sign"))
        })
        && holds("revoked", &|revoked| revoked == false)
        && holds("nbf", &|start| start.as_f64().is_some_and(|start| start <= now))
        && holds("exp", &|end| end.as_f64().is_some_and(|end| now < end))
}

fn verify(key: &Value, alg: &str, input: &[u8], signature: &[u8]) -> Option<()> {
    let is_edwards = |name: &str| name.starts_with("Ed");
    if key["alg"].as_str().is_some_and(|own| own != alg && !(is_edwards(own) && is_edwards(alg))) {
        return None;
    }
    let member = |name: &str| decode(key[name].as_str()?);
    let on_curve = |algorithm| {
        let point = [vec![4], member("x")?, member("y")?].concat();
        UnparsedPublicKey::new(algorithm, point).verify(input, signature).ok()
    };
    let rsa = |padding| {
        // Some writers leave a sign byte in front.
        let number = |name| Some(member(name)?.into_iter().skip_while(|b| *b == 0).collect());
        let key = RsaPublicKeyComponents::<Vec<u8>> { n: number("n")?, e: number("e")? };
        key.verify(padding, input, signature).ok()
    };
    match (alg, key["kty"].as_str()?, key["crv"].as_str()) {
        ("ES256", "EC", Some("P-256")) => on_curve(&algorithms::ECDSA_P256_SHA256_FIXED),
        ("ES384", "EC", Some("P-384")) => on_curve(&algorithms::ECDSA_P384_SHA384_FIXED),
        ("EdDSA" | "Ed25519", "OKP", Some("Ed25519")) => {
            UnparsedPublicKey::new(&algorithms::ED25519, member("x")?).verify(input, signature).ok()
        }
        ("RS256", "RSA", _) => rsa(&algorithms::RSA_PKCS1_2048_8192_SHA256),
        ("RS384", "RSA", _) => rsa(&algorithms::RSA_PKCS1_2048_8192_SHA384),
        ("RS512", "RSA", _) => rsa(&algorithms::RSA_PKCS1_2048_8192_SHA512),
        ("PS256", "RSA", _) => rsa(&algorithms::RSA_PSS_2048_8192_SHA256),
        _ => None,
    }
}

/// A protected header that can be acted on.
#[derive(Deserialize)]
pub(super) struct Header {
    alg: String,
    pub(super) kid: Option<String>,
    pub(super) jku: Option<String>,
    crit: Option<Value>,
}

impl Header {
    /// Refuses `none`, shared secrets, and every critical extension, since none is understood.
    pub(super) fn read(protected: &str) -> Option<Self> {
        let json = decode(Some(protected).filter(|text| text.len() <= MAX_HEADER_BYTES)?)?;
        let header: Self = serde_json::from_slice(&json).ok()?;
        let is_sound = json.trim_ascii().starts_with(b"{") && header.crit.is_none();
        (is_sound && ALGORITHMS.contains(&header.alg.as_str())).then_some(header)
    }
}

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_PAD_INDIFFERENT.decode(text).ok()
}

pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub(super) fn key_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidParams, message)
}
