//! Bindings, versions and their six combinations. A [`Dialect`] selects the codec for a call.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// The way in which calls travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
#[non_exhaustive]
pub enum Binding {
    /// `JSONRPC`
    JsonRpc,
    /// `HTTP+JSON`
    HttpJson,
    /// `GRPC`
    Grpc,
}

/// A version of the protocol. Patch numbers play no part in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
#[non_exhaustive]
pub enum Version {
    /// 0.3, which agents at 0.2 also understand.
    V0_3,
    /// 1.0
    V1_0,
}

/// A binding at a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dialect {
    /// How calls travel.
    pub binding: Binding,
    /// The version of the protocol.
    pub version: Version,
}

impl Dialect {
    /// Every dialect, the most preferred first.
    pub const ALL: &[Self] = &[
        Self::new(Binding::JsonRpc, Version::V1_0),
        Self::new(Binding::HttpJson, Version::V1_0),
        Self::new(Binding::Grpc, Version::V1_0),
        Self::new(Binding::JsonRpc, Version::V0_3),
        Self::new(Binding::HttpJson, Version::V0_3),
        Self::new(Binding::Grpc, Version::V0_3),
    ];

    /// `binding` at `version`.
    pub const fn new(binding: Binding, version: Version) -> Self {
        Self { binding, version }
    }
}

impl From<Binding> for &str {
    fn from(binding: Binding) -> Self {
        match binding {
            Binding::JsonRpc => "JSONRPC",
            Binding::HttpJson => "HTTP+JSON",
            Binding::Grpc => "GRPC",
        }
    }
}

impl From<Version> for &str {
    fn from(version: Version) -> Self {
        match version {
            Version::V0_3 => "0.3",
            Version::V1_0 => "1.0",
        }
    }
}

impl FromStr for Binding {
    type Err = Error;

    /// Ignores case and punctuation, and knows `REST` and `JSON-RPC 2.0`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let letters = text.replace(|c: char| !c.is_alphanumeric(), "").to_ascii_uppercase();
        match letters.as_str() {
            "JSONRPC" | "JSONRPC2" | "JSONRPC20" => Ok(Self::JsonRpc),
            "HTTPJSON" | "REST" => Ok(Self::HttpJson),
            "GRPC" => Ok(Self::Grpc),
            _ => Err(Error::new(
                ErrorKind::InvalidParams,
                format!("{text:?} is not a binding; use JSONRPC, HTTP+JSON or GRPC"),
            )),
        }
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut numbers = text.trim().splitn(3, '.');
        let (major, minor) = (numbers.next(), numbers.next());
        match (major, minor, numbers.next().is_none_or(|patch| patch.parse::<u32>().is_ok())) {
            (Some("1"), Some("0"), true) => Ok(Self::V1_0),
            (Some("0"), Some("3"), true) => Ok(Self::V0_3),
            _ => Err(Error::new(
                ErrorKind::VersionNotSupported,
                format!("A2A version {text:?} is not supported; use 1.0 or 0.3"),
            )),
        }
    }
}

impl TryFrom<String> for Binding {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|error: Error| error.message().to_owned())
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|error: Error| error.message().to_owned())
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad((*self).into())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad((*self).into())
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.binding, self.version)
    }
}
