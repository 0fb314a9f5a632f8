//! The `final` flag of 0.3 on a task that has not settled.
//!
//! It ends the stream while the task goes on. 1.0 has no field for that, so the model keeps it as a
//! key in the update's metadata, by which a client behind a gateway knows to stop waiting.

use crate::{Json, JsonObject, TaskStatusUpdateEvent};

const KEY: &str = "attache/final";

/// Marks `update` as the last of its stream, unless its state says that already.
pub fn mark_final(update: &mut TaskStatusUpdateEvent) {
    if update.status.as_ref().is_some_and(|status| status.state.is_settled()) {
        return;
    }
    let mut members = without_mark(update).map(|rest| rest.members()).unwrap_or_default();
    members.push((KEY.into(), Json::new(&true).unwrap_or_default()));
    update.metadata = Some(JsonObject::from_members(&members));
}

/// Whether the agent ended its stream with `update` although the task has not settled.
pub fn is_marked_final(update: &TaskStatusUpdateEvent) -> bool {
    let metadata = update.metadata.as_ref().filter(|metadata| metadata.as_str().contains(KEY));
    metadata.is_some_and(|metadata| metadata.members().iter().any(|(key, _)| key == KEY))
}

/// The update's metadata as the agent wrote it.
pub(super) fn without_mark(update: &TaskStatusUpdateEvent) -> Option<JsonObject> {
    if !is_marked_final(update) {
        return update.metadata.clone();
    }
    let mut members = update.metadata.as_ref()?.members();
    members.retain(|(key, _)| key != KEY);
    (!members.is_empty()).then(|| JsonObject::from_members(&members))
}
