//! Replaces the gateway's policy.

use attache_store::{Kind, Store};
use serde_json::{Map, Value, json};

use crate::audit::record_change;
use crate::problem::Problem;
use crate::registry::{POLICY_DOCUMENT, Registry};
use crate::settings::Policy;

pub(crate) async fn set_policy(
    store: &Store,
    registry: &Registry,
    by: &str,
    policy: &Policy,
) -> Result<(), Problem> {
    if policy.bindings.is_empty() || policy.versions.is_empty() {
        return Err(Problem::invalid("the policy must allow at least one binding and one version"));
    }
    let given = json!(policy);
    loop {
        let old = store.document(Kind::Setting, POLICY_DOCUMENT).await?;
        // The fields of a newer gateway stay.
        let mut fields: Map<String, Value> =
            old.as_deref().and_then(|old| serde_json::from_str(old).ok()).unwrap_or_default();
        fields.extend(given.as_object().cloned().unwrap_or_default());
        let new = Value::from(fields).to_string();
        if store.swap(Kind::Setting, POLICY_DOCUMENT, old.as_deref(), Some(&new)).await? {
            registry.reload_policy().await?;
            return record_change(
                store,
                by,
                "policy.set",
                POLICY_DOCUMENT,
                Some(given.to_string()),
            )
            .await;
        }
    }
}
