//! The gateway's policy: which bindings, versions and tiers it allows, and how large a chain.

use std::num::NonZeroU32;

use attache_protocol::{Binding, Dialect, Error, ErrorKind, Version};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::Tier;

/// Rules for every caller and every agent. Bindings and versions are ruled on both sides of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    #[serde(alias = "min-tier")]
    pub min_tier: Tier,
    #[schemars(length(min = 1))]
    pub bindings: Vec<Binding>,
    #[schemars(length(min = 1))]
    pub versions: Vec<Version>,
    #[serde(alias = "require-signature")]
    pub require_signature: bool,
    /// How far beneath a chain's first call another may be.
    #[serde(alias = "max-hops", deserialize_with = "hops")]
    #[schemars(range(max = MAX_HOPS))]
    pub max_hops: u32,
    /// The sends and tool calls of one chain, its first included. Any number, if unset.
    #[serde(alias = "max-calls", deserialize_with = "super::rights::limit")]
    pub max_calls: Option<NonZeroU32>,
}

/// A deeper tree would be more than JSON readers take.
const MAX_HOPS: u32 = 1000;

fn hops<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let number = f64::deserialize(from)?;
    let whole =
        Some(number as u32).filter(|whole| f64::from(*whole) == number && *whole <= MAX_HOPS);
    whole.ok_or_else(|| D::Error::custom(format!("expected a whole number from 0 to {MAX_HOPS}")))
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            min_tier: Tier::Listed,
            bindings: vec![Binding::JsonRpc, Binding::HttpJson, Binding::Grpc],
            versions: vec![Version::V1_0, Version::V0_3],
            require_signature: false,
            max_hops: 16,
            max_calls: None,
        }
    }
}

impl Policy {
    /// Reads a stored policy field by field, since a newer gateway may have written it. A field that
    /// cannot be read stays as it is in `current`, and the text that comes back names it.
    pub(crate) fn from_stored(document: Option<&str>, current: &Self) -> (Self, Option<String>) {
        let Some(document) = document else { return (Self::default(), None) };
        let Ok(stored) = serde_json::from_str::<Map<String, Value>>(document) else {
            return (current.clone(), Some("it is not a JSON object".into()));
        };
        let (mut policy, mut unread) = (current.clone(), Vec::new());
        for (name, value) in stored {
            let mut changed = json!(policy);
            changed[&name] = value;
            match serde_json::from_value(changed) {
                Ok(read) => policy = read,
                Err(_) => unread.push(name),
            }
        }
        (policy, (!unread.is_empty()).then(|| format!("the fields {}", unread.join(", "))))
    }

    pub(crate) fn check_lists(&self) -> Result<(), Error> {
        if self.bindings.is_empty() || self.versions.is_empty() {
            return Err(crate::problem::invalid(
                "the policy must allow at least one binding and one version",
            ));
        }
        Ok(())
    }

    pub(crate) fn allows(&self, dialect: Dialect) -> bool {
        self.versions.contains(&dialect.version) && self.bindings.contains(&dialect.binding)
    }

    pub(crate) fn check(&self, dialect: Dialect) -> Result<(), Error> {
        if self.allows(dialect) {
            return Ok(());
        }
        let has_version = self.versions.contains(&dialect.version);
        let kind = if has_version {
            ErrorKind::UnsupportedOperation
        } else {
            ErrorKind::VersionNotSupported
        };
        Err(Error::new(
            kind,
            format!(
                "this gateway's policy has turned {dialect} off; use an interface that the agent's card lists"
            ),
        ))
    }
}
