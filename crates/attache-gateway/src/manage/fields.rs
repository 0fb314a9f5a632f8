//! The old and new values of what operators change, for plans and the record of changes.

use attache_store::FieldChange;
use serde_json::{Value, json};

use crate::audit::{changed_fields, plainly};
use crate::settings::{AgentBody, KeyBody, Policy, RuleBody, shown_setting};

/// An agent that is not there has the defaults.
pub(super) fn of_agent(old: Option<&AgentBody>, new: Option<&AgentBody>) -> Vec<FieldChange> {
    let unset = json!(AgentBody::default());
    let given = |body: Option<&AgentBody>| {
        let mut fields = json!(body);
        fields
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|name, value| unset[name] != *value));
        fields
    };
    changed_fields(&given(old), &given(new), shown_setting)
}

pub(super) fn of_key(old: Option<&KeyBody>, new: Option<&KeyBody>) -> Vec<FieldChange> {
    let [old, new] = [old, new].map(|key| key.map(|key| KeyBody { secret: None, ..key.clone() }));
    changed_fields(&old, &new, plainly)
}

pub(super) fn of_policy(old: &Policy, new: &Policy) -> Vec<FieldChange> {
    changed_fields(old, new, plainly)
}

/// A stored rule is JSON, and null stands for none.
pub(super) fn of_rule(old: &Value, new: &Value) -> Vec<FieldChange> {
    let shown = |name: &str, value: &Value| {
        if name == "guard" { shown_setting("url", value) } else { value.clone() }
    };
    let mut fields = changed_fields(old, new, shown);
    fields.retain(|field| field.name != "name");
    fields
}

/// One field for each rule that differs, by its name.
pub(super) fn of_rules(old: &[Value], new: &[Value]) -> Vec<FieldChange> {
    let named = |rules: &[Value]| {
        Value::from_iter(
            rules.iter().map(|it| (it["name"].as_str().unwrap_or_default(), it.clone())),
        )
    };
    changed_fields(&named(old), &named(new), |_, rule| shown_rule(rule))
}

pub(super) fn shown_rule(rule: &Value) -> Value {
    serde_json::from_value(rule.clone()).map_or(rule.clone(), |rule: RuleBody| rule.shown())
}
