//! Replaces the gateway's rules.

use attache_store::{Kind, Swap};
use serde_json::{Value, json};

use super::fields;
use crate::audit::{SETTINGS_OPERATOR, change};
use crate::problem::{Problem, internal};
use crate::rules::{RULES_DOCUMENT, RuleSet, Rules, StoredRules};
use crate::settings::RuleBody;

pub(crate) async fn set_rules(
    rules: &Rules,
    by: &str,
    bodies: Vec<RuleBody>,
) -> Result<(), Problem> {
    let (store, new) = (&rules.store, Vec::from_iter(bodies.iter().map(|it| json!(it))));
    check_all(rules, bodies).await?;
    loop {
        let old = store.document(Kind::Setting, RULES_DOCUMENT).await?;
        let StoredRules { rules: before, mut applied, .. } =
            old.as_ref().and_then(|old| serde_json::from_str(old).ok()).unwrap_or_default();
        applied.retain(|name| new.iter().any(|rule| rule["name"] == *name));
        let text = Some(
            json!(StoredRules { rules: new.clone(), declared: by == SETTINGS_OPERATOR, applied })
                .to_string(),
        );
        if old == text {
            return Ok(());
        }
        let detail = Some(differences(&before, &new).to_string());
        let change =
            change(by, "rules.set", RULES_DOCUMENT, detail, fields::of_rules(&before, &new));
        let swap = Swap { kind: Kind::Setting, name: RULES_DOCUMENT.into(), old, new: text };
        if store.swap_all(vec![swap], vec![change]).await? {
            return rules.reload().await;
        }
    }
}

pub(super) async fn check_all(rules: &Rules, bodies: Vec<RuleBody>) -> Result<(), Problem> {
    let egress = rules.egress.clone();
    let compiled =
        tokio::task::spawn_blocking(move || RuleSet::compile(&bodies, None, &egress).map(drop));
    compiled.await.map_err(internal)?.map_err(Problem::invalid)
}

/// A rule that has changed is in both lists.
fn differences(old: &[Value], new: &[Value]) -> Value {
    let only_in = |these: &[Value], those: &[Value]| {
        Value::from_iter(these.iter().filter(|it| !those.contains(it)).map(fields::shown_rule))
    };
    json!({"added": only_in(new, old), "removed": only_in(old, new)})
}
