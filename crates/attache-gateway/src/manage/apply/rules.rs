//! The part of a plan for rules. A file's rules replace those of the same names, and others stay.

use attache_store::Kind;
use serde_json::{Value, json};

use super::{Draft, PlannedAction};
use crate::manage::fields;
use crate::manage::rules::check_all;
use crate::problem::{Problem, internal};
use crate::rules::{MAX_RULES, RULES_DOCUMENT, Rules, StoredRules};
use crate::settings::RuleBody;

pub(super) async fn plan(
    rules: &Rules,
    wanted: &[RuleBody],
    prune: bool,
    draft: &mut Draft,
) -> Result<(), Problem> {
    check_all(rules, wanted.to_vec()).await?;
    let document = rules.store.document(Kind::Setting, RULES_DOCUMENT).await?;
    let stored = document.as_deref().map(serde_json::from_str::<StoredRules>).transpose();
    let mut stored = stored.map_err(internal)?.unwrap_or_default();
    let before = stored.rules.clone();
    let unwanted =
        stored.applied.iter().filter(|name| prune && wanted.iter().all(|rule| rule.name != **name));
    let removals = Vec::from_iter(unwanted.map(|name| (name.clone(), None)));
    for (name, new) in
        wanted.iter().map(|rule| (rule.name.clone(), Some(json!(rule)))).chain(removals)
    {
        let (place, end) =
            (stored.rules.iter().position(|rule| rule["name"] == name), stored.rules.len());
        let old = stored
            .rules
            .splice(place.map_or(end..end, |place| place..place + 1), new.clone())
            .next();
        if old == new {
            continue;
        }
        let action = PlannedAction::between(old.as_ref(), new.as_ref());
        draft.show(
            "rule",
            &name,
            action,
            fields::of_rule(&old.unwrap_or_default(), &new.unwrap_or(Value::Null)),
        );
        match action {
            PlannedAction::Add => stored.applied.push(name),
            PlannedAction::Remove => stored.applied.retain(|applied| *applied != name),
            PlannedAction::Update => {}
        }
    }
    if stored.rules.len() > MAX_RULES {
        return Err(Problem::invalid(format!(
            "with those in force there would be over {MAX_RULES} rules, which is the limit"
        )));
    }
    if stored.rules != before {
        draft.record("rules.set", RULES_DOCUMENT, None, fields::of_rules(&before, &stored.rules));
        draft.swap(Kind::Setting, RULES_DOCUMENT, document, Some(json!(stored).to_string()));
    }
    Ok(())
}
