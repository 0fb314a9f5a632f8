//! The record of who changed what, which `attache changes` shows, and the notices that sinks get.

use attache_protocol::Timestamp;
use attache_store::{Change, FieldChange, Store};
use serde::Serialize;
use serde_json::{Value, json};

use crate::problem::Problem;

/// The name under which changes that come from flags and the settings file are recorded.
pub(crate) const SETTINGS_OPERATOR: &str = "(settings)";

pub(crate) fn change(
    operator: &str,
    action: &str,
    subject: &str,
    detail: Option<String>,
    fields: Vec<FieldChange>,
) -> Change {
    let (operator, action, subject) = (operator.into(), action.into(), subject.into());
    Change { time: Timestamp::now(), operator, action, subject, detail, fields, team: None }
}

/// A change that this team's operators may see.
pub(crate) fn of_team(team: Option<&str>, change: Change) -> Change {
    Change { team: team.map(Into::into), ..change }
}

pub(crate) async fn record_change(
    store: &Store,
    operator: &str,
    action: &str,
    subject: &str,
    detail: Option<String>,
) -> Result<(), Problem> {
    Ok(store.record_change(&change(operator, action, subject, detail, Vec::new())).await?)
}

/// The fields in which two objects differ, as `shown` gives them. What is not set is null.
pub(crate) fn changed_fields(
    old: &impl Serialize,
    new: &impl Serialize,
    shown: impl Fn(&str, &Value) -> Value,
) -> Vec<FieldChange> {
    let (old, new, mut fields) = (json!(old), json!(new), Vec::<FieldChange>::new());
    for name in [&new, &old].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()) {
        if old[name] != new[name] && fields.iter().all(|field| field.name != *name) {
            fields.push(FieldChange {
                name: name.clone(),
                from: shown(name, &old[name]),
                to: shown(name, &new[name]),
            });
        }
    }
    fields
}

/// For [`changed_fields`] of what holds no secret.
pub(crate) fn plainly(_: &str, value: &Value) -> Value {
    value.clone()
}

/// Stores an event for sinks. What it tells of has happened, so a failure here fails nothing else.
pub(crate) async fn notify(store: Store, kind: &'static str, mut event: Value) {
    event["time"] = json!(Timestamp::now());
    if let Err(error) = store.add_notice(kind, event.to_string()).await {
        tracing::warn!(%error, kind, "an event for sinks could not be stored");
    }
}
