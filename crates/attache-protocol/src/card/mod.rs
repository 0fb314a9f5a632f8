//! Agent Cards as people publish them: of any generation, and often not quite valid.

mod canonical;
mod clients;
mod convert;
mod duplicates;
mod fields;
mod interfaces;
mod keys;
mod lint;
mod loose;
mod normalize;
mod pkcs8;
mod security;
mod signature;
mod signing_key;
mod write;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use canonical::SignedForm;
#[doc(hidden)]
pub use clients::{ClientVerdict, client_verdicts};
pub use convert::convert;
pub use interfaces::Interface;
pub use keys::KeySet;
#[doc(hidden)]
pub use lint::Wrapped;
pub use lint::{Finding, Level, Lint, lint};
use loose::Loose;
pub(crate) use normalize::normalize;
pub use signature::{Signature, SignatureStatus};
pub use signing_key::SigningKey;
pub use write::{Form, Written, write};
pub(crate) use write::{VERSION_03, interfaces_for_03};

use crate::{AgentCard, Error, ErrorKind};

/// The version of the protocol whose shape a card has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum Generation {
    /// 1.0, with `supportedInterfaces`.
    #[serde(rename = "1.0")]
    V1_0,
    /// 0.3, with `url` and `preferredTransport`.
    #[serde(rename = "0.3")]
    V0_3,
    /// 0.2 or older.
    #[serde(rename = "0.2")]
    V0_2,
    /// Both 1.0 and an older one.
    #[serde(rename = "hybrid")]
    Hybrid,
}

impl std::fmt::Display for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A published card: its own bytes, and what they mean in the 1.0 model.
#[derive(Clone, Debug)]
pub struct Card {
    bytes: Bytes,
    generation: Generation,
    model: AgentCard,
    interfaces: Vec<Interface>,
}

impl Card {
    /// Reads a card of any version. It fails only if the input is not a card at all; see
    /// [`Card::check_usable`] for a card that cannot be called.
    pub fn read(bytes: impl Into<Bytes>) -> Result<Self, Error> {
        let bytes = bytes.into();
        let json = parse(&bytes)?;
        let generation = generation(Loose(&json))?;
        let interfaces = interfaces::usable(Loose(&json));
        Ok(Self { model: normalize(&json), bytes, generation, interfaces })
    }

    /// The card exactly as it was published.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Every flow of the OAuth scheme `name`, of which the model keeps only one.
    #[doc(hidden)]
    pub fn oauth_flows(&self, name: &str) -> Vec<crate::Flow> {
        let json = serde_json::from_slice(keys::without_bom(self.bytes())).unwrap_or_default();
        let mut schemes = Loose(&json).get("securitySchemes").members();
        let entry = schemes.find(|(known, _)| *known == name);
        entry.map_or(Vec::new(), |(_, entry)| security::all_flows(entry).collect())
    }

    /// The version of the protocol whose shape the card has.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// The card in 1.0 terms, without fields that no version defines.
    pub fn model(&self) -> &AgentCard {
        &self.model
    }

    /// The interfaces that can be called, in the card's order.
    pub fn interfaces(&self) -> &[Interface] {
        &self.interfaces
    }

    /// Says why the card has no interface that can be called, if that is so.
    pub fn check_usable(&self) -> Result<(), Error> {
        if !self.interfaces.is_empty() {
            return Ok(());
        }
        let json = parse(&self.bytes)?;
        let problems: Vec<_> = interfaces::declared(Loose(&json))
            .filter_map(|entry| Some(format!("{}: {}", entry.pointer, entry.interface().err()?)))
            .take(5)
            .collect();
        Err(invalid(if problems.is_empty() {
            "the card gives no endpoint: it needs `supportedInterfaces` (in 0.3, `url`)".to_owned()
        } else {
            format!("the card has no usable interface ({})", problems.join("; "))
        }))
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidCard, message)
}

fn parse(bytes: &[u8]) -> Result<Value, Error> {
    let text = crate::codec::json_text(bytes, 127);
    let text =
        text.map_err(|error| invalid(format!("the card cannot be read: {}", error.message())))?;
    serde_json::from_str(text).map_err(|error| {
        let is_page = text.trim_start().starts_with('<');
        invalid(if is_page {
            "this is a web page, not an Agent Card".into()
        } else {
            format!("the card is not valid JSON: {error}")
        })
    })
}

fn generation(card: Loose<'_>) -> Result<Generation, Error> {
    let has = |key| card.get(key).is_present();
    let capabilities = card.get("capabilities");
    let marks =
        ["supportedInterfaces", "preferredTransport", "defaultInputModes", "defaultOutputModes"];
    let is_card = marks.into_iter().any(has)
        || ["streaming", "pushNotifications"].iter().any(|key| capabilities.get(key).is_present())
        || (card.get("skills").0.is_array() && (has("url") || has("capabilities")));
    if !card.get("name").0.is_string() {
        return Err(invalid("this is not an Agent Card: it is not an object with a `name`".into()));
    }
    if !is_card {
        let missing = "interfaces, default input or output modes, A2A capabilities or skills";
        return Err(invalid(format!("this is not an Agent Card: it has no {missing}")));
    }
    let has_old_interfaces = has("preferredTransport") || has("additionalInterfaces");
    Ok(match card.get("protocolVersion").version() {
        _ if has("supportedInterfaces") && (has("url") || has_old_interfaces) => Generation::Hybrid,
        _ if has("supportedInterfaces") => Generation::V1_0,
        Some(version) if version >= (1, 0) => Generation::Hybrid,
        Some(version) if version >= (0, 3) => Generation::V0_3,
        None if has_old_interfaces || has("signatures") => Generation::V0_3,
        _ => Generation::V0_2,
    })
}
