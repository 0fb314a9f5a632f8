use attache_protocol::{Binding, Dialect, Error, ErrorKind, Version};
use attache_store::Kind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::problem::{Problem, internal};
use crate::{Gateway, Tier};

pub(super) const DOCUMENT: &str = "policy";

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
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            min_tier: Tier::Listed,
            bindings: vec![Binding::JsonRpc, Binding::HttpJson, Binding::Grpc],
            versions: vec![Version::V1_0, Version::V0_3],
            require_signature: false,
        }
    }
}

impl Policy {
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

impl Gateway {
    pub(crate) async fn set_policy(&self, by: &str, policy: &Policy) -> Result<(), Problem> {
        if policy.bindings.is_empty() || policy.versions.is_empty() {
            return Err(Problem::invalid(
                "the policy must allow at least one binding and one version",
            ));
        }
        let document = serde_json::to_string(policy).map_err(internal)?;
        loop {
            let old = self.store.document(Kind::Setting, DOCUMENT).await?;
            if self.store.swap(Kind::Setting, DOCUMENT, old.as_deref(), Some(&document)).await? {
                self.reload_access().await?;
                return self.record_change(by, "policy.set", DOCUMENT, Some(document)).await;
            }
        }
    }
}
