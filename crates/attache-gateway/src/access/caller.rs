use std::num::NonZeroU32;
use std::sync::Arc;

use attache_protocol::Error;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use tokio_util::sync::CancellationToken;

pub(crate) use super::throttle::Permit;
use super::throttle::{Usage, Usages};
use crate::Tier;

pub(super) const ANONYMOUS: &str = "anonymous";

/// How much of an agent a caller is shown (§13.3).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Disclosure {
    #[default]
    Public,
    Extended,
}

/// What a caller may do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rights {
    /// All of them, if unset.
    #[schemars(inner(regex(pattern = crate::registry::NAME_PATTERN), length(max = 64)))]
    pub agents: Option<Vec<String>>,
    #[serde(alias = "min-tier")]
    pub min_tier: Tier,
    pub disclose: Disclosure,
    /// Calls a minute, which may come all at once.
    #[serde(deserialize_with = "limit")]
    pub rate: Option<NonZeroU32>,
    /// Calls and streams open at one time.
    #[serde(deserialize_with = "limit")]
    pub concurrency: Option<NonZeroU32>,
}

/// To JSON Schema, and to some writers of JSON, `60.0` is an integer.
fn limit<'de, D: Deserializer<'de>>(from: D) -> Result<Option<NonZeroU32>, D::Error> {
    let whole = |number: f64| {
        let exact = NonZeroU32::new(number as u32).filter(|whole| f64::from(whole.get()) == number);
        exact.ok_or_else(|| D::Error::custom("expected a whole number from 1 to 4294967295"))
    };
    Option::deserialize(from)?.map(whole).transpose()
}

pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) rights: Rights,
    /// Ends the streams of a key that is revoked or rotated.
    pub(crate) revoked: CancellationToken,
    usage: Arc<Usage>,
}

impl Caller {
    pub(super) fn new(name: &str, rights: Rights, usages: &Usages) -> Self {
        Self {
            name: name.into(),
            rights,
            revoked: CancellationToken::new(),
            usage: usages.of(name),
        }
    }

    pub(crate) fn may_use(&self, agent: &str) -> bool {
        self.rights.agents.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == agent))
    }

    /// Counts a call against the caller's limits.
    pub(crate) fn permit(&self) -> Result<Permit, Error> {
        self.usage.permit(&self.rights)
    }
}
