use std::num::NonZeroU32;
use std::sync::Arc;

use attache_protocol::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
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
    pub agents: Option<Vec<String>>,
    #[serde(alias = "min-tier")]
    pub min_tier: Tier,
    pub disclose: Disclosure,
    /// Calls a minute, which may come all at once.
    pub rate: Option<NonZeroU32>,
    /// Calls and streams open at one time.
    pub concurrency: Option<NonZeroU32>,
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
