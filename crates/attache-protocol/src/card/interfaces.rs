//! Reads a card's interfaces: the addresses at which its agent can be called, and their dialects.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::Loose;
use crate::{AgentInterface, Binding, Dialect, Error, ErrorKind, Version};

/// An address at which one dialect is spoken.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Interface {
    /// As the card gives it. For gRPC it may be a bare `host:port`.
    pub url: String,
    /// How calls travel to this address.
    pub binding: Binding,
    /// The version of the protocol that is spoken there.
    pub version: Version,
    /// Goes in every request (§8.3.2).
    pub tenant: Option<String>,
}

impl Interface {
    /// An interface without a tenant.
    pub fn new(url: impl Into<String>, dialect: Dialect) -> Self {
        Self { url: url.into(), binding: dialect.binding, version: dialect.version, tenant: None }
    }

    /// The binding and the version together.
    pub fn dialect(&self) -> Dialect {
        Dialect::new(self.binding, self.version)
    }

    /// The address as an `http` or `https` URL. A bare gRPC address uses TLS on port 443 only.
    pub fn http_url(&self) -> Result<Url, Error> {
        let port = self.url.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        let text = match self.url.split_once("://") {
            _ if self.binding != Binding::Grpc => self.url.clone(),
            Some(("grpc", rest)) => format!("http://{rest}"),
            Some(("grpcs", rest)) => format!("https://{rest}"),
            None if port == Some(443) => format!("https://{}", self.url),
            None if port.is_some() => format!("http://{}", self.url),
            _ => self.url.clone(),
        };
        let is_template = text.contains(|c: char| c.is_whitespace() || "{}<>$".contains(c));
        let has_host = text.split_once("://").is_some_and(|(_, rest)| !rest.starts_with('/'));
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.filter(|_| has_host && !is_template).ok_or_else(|| {
            // A query may hold a key.
            let shown = format!("{:.200}", self.url.split('?').next().unwrap_or_default());
            let message = format!("{shown:?} is not an absolute http or https URL");
            Error::new(ErrorKind::InvalidCard, message)
        })
    }
}

impl From<&Interface> for AgentInterface {
    fn from(interface: &Interface) -> Self {
        Self::default()
            .with_url(&interface.url)
            .with_protocol_binding(interface.binding.to_string())
            .with_protocol_version(interface.version.to_string())
            .with_tenant(interface.tenant.clone().unwrap_or_default())
    }
}

/// One place in a card that names an address, usable or not.
pub(super) struct Declared<'a> {
    /// The entry, or `/url`.
    pub(super) pointer: String,
    /// The entry, or the card.
    pub(super) source: Loose<'a>,
    pub(super) url: String,
    pub(super) binding: String,
    version: (u32, u32),
    tenant: String,
}

impl Declared<'_> {
    pub(super) fn url_pointer(&self) -> String {
        if self.pointer == "/url" { self.pointer.clone() } else { format!("{}/url", self.pointer) }
    }

    pub(super) fn binding_pointer(&self) -> String {
        if self.pointer == "/url" {
            format!("/{}", self.source.spelling("preferredTransport"))
        } else if self.source.get("protocolBinding").is_present() {
            format!("{}/{}", self.pointer, self.source.spelling("protocolBinding"))
        } else {
            format!("{}/transport", self.pointer)
        }
    }

    pub(super) fn has_url(&self) -> bool {
        !self.url.is_empty()
    }

    pub(super) fn interface(&self) -> Result<Interface, String> {
        if self.binding.is_empty() {
            return Err("it names no binding".into());
        }
        let binding = self.binding.parse().map_err(|error: Error| error.message().to_owned())?;
        let version = match self.version {
            (0, _) => Version::V0_3,
            (1, _) => Version::V1_0,
            (major, minor) => return Err(format!("A2A version {major}.{minor} is not known")),
        };
        let tenant =
            Some(self.tenant.clone()).filter(|t| !t.is_empty() && version == Version::V1_0);
        let interface = Interface { url: self.url.clone(), binding, version, tenant };
        interface.http_url().map_err(|error| error.message().to_owned())?;
        Ok(interface)
    }

    /// In the model's terms. A custom binding keeps its own name.
    pub(super) fn to_model(&self) -> AgentInterface {
        let (major, minor) = self.version.max((0, 3));
        AgentInterface::default()
            .with_protocol_binding(
                self.binding.parse().map_or(self.binding.clone(), |b: Binding| b.to_string()),
            )
            .with_protocol_version(format!("{major}.{minor}"))
            .with_url(&self.url)
            .with_tenant(&self.tenant)
    }
}

/// `supportedInterfaces`, then `url`, then `additionalInterfaces`. The last two are 0.3's,
/// whatever version the card claims: an agent that has moved on has the first.
pub(super) fn declared(card: Loose<'_>) -> impl Iterator<Item = Declared<'_>> {
    let entries = move |key: &'static str, fallback: (u32, u32)| {
        card.get(key).indexed().map(move |(index, entry)| Declared {
            pointer: match card.get(key).0 {
                Value::Array(_) => format!("/{}/{index}", card.spelling(key)),
                _ => format!("/{}", card.spelling(key)),
            },
            source: entry,
            url: entry.get("url").text(),
            binding: entry.get("protocolBinding").or(entry.get("transport")).text(),
            version: entry.get("protocolVersion").version().unwrap_or(fallback),
            tenant: entry.get("tenant").text(),
        })
    };
    let preferred = card.get("preferredTransport").optional_text().filter(|name| !name.is_empty());
    let main = card.get("url").optional_text().map(|url| Declared {
        pointer: "/url".into(),
        source: card,
        url,
        binding: preferred.unwrap_or_else(|| Binding::JsonRpc.to_string()),
        version: (0, 3),
        tenant: String::new(),
    });
    let claimed = card.get("protocolVersion").version().filter(|(major, _)| *major == 0);
    entries("supportedInterfaces", claimed.unwrap_or((1, 0)))
        .chain(main)
        .chain(entries("additionalInterfaces", (0, 3)))
}

/// Limited, so that a card cannot make its reader probe any number of addresses.
const MAX_INTERFACES: usize = 32;

pub(super) fn usable(card: Loose<'_>) -> Vec<Interface> {
    distinct(declared(card).filter_map(|entry| entry.interface().ok()))
}

pub(super) fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if kept.len() < MAX_INTERFACES && !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
