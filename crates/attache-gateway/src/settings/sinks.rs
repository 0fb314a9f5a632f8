//! The `[[sinks]]` of the settings file.

use attache_protocol::Error;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::problem::invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EventKind {
    Receipt,
    Change,
    Approval,
    Drift,
    Health,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sink {
    /// Like the secret, it may name a file or a variable until the settings file has been read.
    pub(crate) url: String,
    pub(crate) secret: String,
    #[serde(default = "all_kinds")]
    pub(crate) events: Vec<EventKind>,
}

fn all_kinds() -> Vec<EventKind> {
    use EventKind::*;
    vec![Receipt, Change, Approval, Drift, Health]
}

impl Sink {
    /// What its cursor is kept under. A password or a key can be replaced without losing events.
    pub(crate) fn identity(&self) -> Option<String> {
        let url: Url = self.url.parse().ok()?;
        Some(format!("{}{}", url.origin().ascii_serialization(), url.path()))
    }

    /// The address, and the key that signs. The error quotes neither.
    pub(crate) fn check(&self) -> Result<(Url, Vec<u8>), Error> {
        let url =
            self.url.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("a sink's `url` is an http or https URL"))?;
        if self.events.is_empty() {
            return Err(invalid(
                "a sink with no `events` would get nothing; leave that out for all of them",
            ));
        }
        let key = STANDARD.decode(self.secret.strip_prefix("whsec_").unwrap_or(&self.secret));
        let problem = "a sink's `secret` is `whsec_` and at least 16 bytes in base64; `openssl rand -base64 32` makes those";
        Ok((url, key.ok().filter(|key| key.len() >= 16).ok_or_else(|| invalid(problem))?))
    }
}
