//! Replaces the gateway's policy.

use attache_store::{Kind, Store, Swap};
use serde_json::{Map, Value, json};

use super::fields;
use crate::audit::change;
use crate::problem::Problem;
use crate::registry::{POLICY_DOCUMENT, Registry};
use crate::settings::Policy;

pub(crate) async fn set_policy(
    store: &Store,
    registry: &Registry,
    by: &str,
    policy: &Policy,
) -> Result<(), Problem> {
    policy.check_lists()?;
    loop {
        let old = store.document(Kind::Setting, POLICY_DOCUMENT).await?;
        let changed =
            fields::of_policy(&Policy::from_stored(old.as_deref(), &Policy::default()).0, policy);
        let change =
            change(by, "policy.set", POLICY_DOCUMENT, Some(json!(policy).to_string()), changed);
        let new = Some(document_with(old.as_deref(), policy));
        if store
            .swap_all(
                vec![Swap { kind: Kind::Setting, name: POLICY_DOCUMENT.into(), old, new }],
                vec![change],
            )
            .await?
        {
            return registry.reload_policy().await;
        }
    }
}

/// The fields of a newer gateway stay.
pub(super) fn document_with(old: Option<&str>, policy: &Policy) -> String {
    let mut fields: Map<String, Value> =
        old.and_then(|old| serde_json::from_str(old).ok()).unwrap_or_default();
    fields.extend(json!(policy).as_object().cloned().unwrap_or_default());
    Value::from(fields).to_string()
}
