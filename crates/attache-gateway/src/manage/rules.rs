//! Replaces the gateway's rules.

use attache_store::Kind;
use serde_json::{Value, json};

use crate::audit::{SETTINGS_OPERATOR, record_change};
use crate::problem::{Problem, internal};
use crate::rules::{RULES_DOCUMENT, RuleSet, Rules, StoredRules};
use crate::settings::RuleBody;

pub(crate) async fn set_rules(
    rules: &Rules,
    by: &str,
    bodies: Vec<RuleBody>,
) -> Result<(), Problem> {
    let (store, egress) = (&rules.store, rules.egress.clone());
    let new = StoredRules {
        rules: bodies.iter().map(|it| json!(it)).collect(),
        declared: by == SETTINGS_OPERATOR,
    };
    let compiled =
        tokio::task::spawn_blocking(move || RuleSet::compile(&bodies, None, &egress).map(drop));
    compiled.await.map_err(internal)?.map_err(Problem::invalid)?;
    let text = json!(new).to_string();
    loop {
        let old = store.document(Kind::Setting, RULES_DOCUMENT).await?;
        if old.as_ref() == Some(&text) {
            return Ok(());
        }
        if store.swap(Kind::Setting, RULES_DOCUMENT, old.as_deref(), Some(&text)).await? {
            rules.reload().await?;
            let old: StoredRules =
                old.and_then(|old| serde_json::from_str(&old).ok()).unwrap_or_default();
            let detail = differences(&old.rules, &new.rules).to_string();
            return record_change(store, by, "rules.set", RULES_DOCUMENT, Some(detail)).await;
        }
    }
}

/// A rule that has changed is in both lists.
fn differences(old: &[Value], new: &[Value]) -> Value {
    let only_in = |these: &[Value], those: &[Value]| {
        Value::from_iter(these.iter().filter(|it| !those.contains(it)).cloned())
    };
    json!({"added": only_in(new, old), "removed": only_in(old, new)})
}
