//! The four ways in which signers turn a card into a payload, and what each of them leaves out.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{self, Field, Kind, Presence};
use super::{Loose, VERSION_03};
use crate::losses::{At, Losses, MAX_LOSSES};

/// The canonical form of a card that a signature was made over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum SignedForm {
    /// §8.4.1: the fields that 1.0 defines.
    #[serde(rename = "spec")]
    Spec,
    /// The same with everything empty removed, as the official 1.0 SDKs sign.
    #[serde(rename = "pruned")]
    Pruned,
    /// The whole document but for its `signatures`.
    #[serde(rename = "whole")]
    Whole,
    /// The fields that 0.3 defines, as its Python SDK signs.
    #[serde(rename = "python-0.3")]
    Python03,
}

impl std::fmt::Display for SignedForm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A card as one form sees it.
pub(super) struct Canonical {
    pub(super) form: SignedForm,
    /// The card that the payload stands for. Nothing in it can change without the payload changing.
    pub(super) covered: Value,
    pub(super) uncovered: Vec<String>,
    pub(super) payload: Vec<u8>,
}

impl Canonical {
    pub(super) fn new(card: &Value, form: SignedForm) -> Self {
        let mut card = card.clone();
        card.as_object_mut().map(|members| members.shift_remove("signatures"));
        let mut walk = Projection { prunes: form != SignedForm::Spec, left_out: Vec::new() };
        let mut project = |fields| walk.value(&card, Kind::Record(fields), &At::Root);
        let covered = match form {
            SignedForm::Spec | SignedForm::Pruned => project(fields::CARD).unwrap_or_default(),
            SignedForm::Python03 => project(fields::CARD_03).unwrap_or_default(),
            SignedForm::Whole => card,
        };
        let payload = match form {
            SignedForm::Python03 => python_payload(covered.clone()),
            // A `Value` holds nothing that RFC 8785 cannot write.
            _ => serde_json_canonicalizer::to_vec(&covered).unwrap_or_default(),
        };
        let mut uncovered = Losses::default();
        walk.left_out.iter().for_each(|pointer| uncovered.add(pointer));
        Self { form, covered, uncovered: uncovered.as_slice().to_vec(), payload }
    }
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    }
}

/// Keeps the fields of one version, and notes the rest.
struct Projection {
    prunes: bool,
    left_out: Vec<String>,
}

impl Projection {
    fn leave_out(&mut self, at: &At<'_>) {
        if self.left_out.len() <= MAX_LOSSES {
            self.left_out.push(at.to_string());
        }
    }

    /// `None` for a value that pruning removes. One of the wrong type is kept whole, and so covered.
    fn value(&mut self, value: &Value, kind: Kind, at: &At<'_>) -> Option<Value> {
        let kind = kind.resolved(value);
        let inner =
            if let Kind::List(inner) | Kind::Map(inner) = kind { *inner } else { Kind::Object };
        let noted = self.left_out.len();
        let kept = match (value, kind) {
            (Value::Object(_), Kind::Record(fields)) => self.record(value, fields, at).into(),
            (Value::Object(members), _) => (members.iter())
                .filter_map(|(key, member)| Some((key, self.value(member, inner, &at.key(key))?)))
                .collect(),
            (Value::Array(items), _) => (items.iter().enumerate())
                .filter_map(|(index, item)| self.value(item, inner, &at.index(index)))
                .collect(),
            _ => value.clone(),
        };
        // Python does not sign a scheme's `type`, which only the other fields then imply.
        let has_only_type = matches!(kind, Kind::Record(_))
            && kept.as_object().is_some_and(|kept| kept.keys().eq(["type"]));
        if self.prunes && (is_empty(&kept) || has_only_type) {
            self.left_out.truncate(noted);
            self.leave_out(at);
            return None;
        }
        Some(kept)
    }

    fn record(
        &mut self,
        record: &Value,
        fields: &'static [Field],
        at: &At<'_>,
    ) -> Map<String, Value> {
        let mut kept = Map::new();
        for (key, member) in Loose(record).members().filter(|(_, member)| member.is_present()) {
            // Of two spellings, the payload takes the one that the reader does.
            let field = fields::find(fields, key).filter(|f| Loose(record).spelling(f.0) == **key);
            let Some(&Field(name, kind, presence)) = field else {
                self.leave_out(&at.key(key));
                continue;
            };
            // Such a field says no more than its absence, so no signature needs to cover it.
            let says_nothing = *member.0 == kind.default_value()
                && (presence == Presence::Implicit || (self.prunes && is_empty(member.0)));
            if !says_nothing {
                kept.extend(self.value(member.0, kind, &at.key(key)).map(|v| (name.into(), v)));
            }
        }
        for Field(name, kind, presence) in fields {
            if *presence == Presence::Required && !self.prunes {
                kept.entry(*name).or_insert_with(|| kind.default_value());
            }
        }
        kept
    }
}

/// The SDK leaves out its model's defaults, and writes with `json.dumps` where RFC 8785 is due.
fn python_payload(mut card: Value) -> Vec<u8> {
    if let Some(members) = card.as_object_mut() {
        members.retain(|key, value| match key.as_str() {
            "protocolVersion" => *value != VERSION_03,
            "preferredTransport" => *value != "JSONRPC",
            _ => true,
        });
    }
    let schemes = card.get_mut("securitySchemes").and_then(Value::as_object_mut);
    for scheme in schemes.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
        scheme.shift_remove("type");
    }
    card.sort_all_objects();
    let mut payload = Vec::new();
    let _ = card.serialize(&mut serde_json::Serializer::with_formatter(&mut payload, PythonJson));
    payload
}

struct PythonJson;

impl serde_json::ser::Formatter for PythonJson {
    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => to.write_all(&[byte]),
            _ => write!(to, "\\u{unit:04x}"),
        })
    }

    /// Rust and Python turn to an exponent at the same sizes, but spell it differently.
    fn write_f64<W: io::Write + ?Sized>(&mut self, to: &mut W, number: f64) -> io::Result<()> {
        let text = format!("{number:?}");
        match text.split_once('e').and_then(|(digits, e)| Some((digits, e.parse::<i32>().ok()?))) {
            Some((digits, exponent)) => write!(to, "{digits}e{exponent:+03}"),
            None => to.write_all(text.as_bytes()),
        }
    }
}
