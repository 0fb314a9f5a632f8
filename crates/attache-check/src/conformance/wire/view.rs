//! The few things that checks read from a result, in whichever dialect it is.
//!
//! These look past spelling, which `shape` judges, so that one fault fails one check.

use attache_protocol::Timestamp;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Task,
    Message,
    Status,
    Artifact,
    Unknown,
}

/// The key that wraps each, and the `kind` that marks it in 0.3 JSON-RPC.
const KINDS: [(Kind, &str, &str); 4] = [
    (Kind::Task, "task", "task"),
    (Kind::Message, "message", "message"),
    (Kind::Status, "statusUpdate", "status-update"),
    (Kind::Artifact, "artifactUpdate", "artifact-update"),
];

/// What an event or the result of a send holds.
pub(crate) fn payload(event: &Value) -> (Kind, &Value) {
    let found = KINDS.into_iter().find_map(|(kind, key, mark)| match event.get(key) {
        Some(inner @ Value::Object(_)) => Some((kind, inner)),
        _ => (event["kind"] == mark).then_some((kind, event)),
    });
    found.unwrap_or((Kind::Unknown, event))
}

pub(crate) fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub(crate) fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

/// The task that an event is of.
pub(crate) fn task_id(event: &Value) -> &str {
    let (kind, inner) = payload(event);
    text(inner, if kind == Kind::Task { "id" } else { "taskId" })
}

/// The state of a task or an event, spelt as in 0.3 JSON-RPC. Empty if it has none.
pub(crate) fn state(event: &Value) -> String {
    let name = text(&payload(event).1["status"], "state").trim_start_matches("TASK_STATE_");
    name.to_ascii_lowercase().replace('_', "-").replace("cancelled", "canceled")
}

pub(crate) fn has_ended(event: &Value) -> bool {
    matches!(&*state(event), "completed" | "failed" | "canceled" | "rejected")
}

/// Whether the task has ended or waits for its caller.
pub(crate) fn is_settled(event: &Value) -> bool {
    has_ended(event) || matches!(&*state(event), "input-required" | "auth-required")
}

pub(crate) fn status_time(event: &Value) -> Option<Timestamp> {
    text(&payload(event).1["status"], "timestamp").parse().ok()
}

/// A push config without the wrapper that 0.3 gives it.
pub(crate) fn config(result: &Value) -> &Value {
    result.get("pushNotificationConfig").unwrap_or(result)
}
