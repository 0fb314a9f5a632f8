//! The stage that notes whose a task is and how it stands (§13.1).

use attache_protocol::{Error, ErrorKind, Event, StreamResponse, TaskState, Timestamp};
use attache_store::{Store, TaskRecord};

use crate::problem::store_failed;

pub(crate) struct TaskRecorder {
    pub(super) caller: String,
    /// The task's record as it stands in the store, or will once the change is stored.
    known: Option<TaskRecord>,
    has_changed: bool,
}

impl TaskRecorder {
    pub(super) fn new(caller: &str, known: Option<TaskRecord>) -> Self {
        Self { caller: caller.into(), known, has_changed: false }
    }

    pub(crate) fn known(&self) -> Option<&TaskRecord> {
        self.known.as_ref()
    }

    /// The record, if it has changed since this was last called. It is not stored here, so that a
    /// call can store it in one write with its receipt.
    pub(crate) fn take_change(&mut self) -> Option<TaskRecord> {
        std::mem::take(&mut self.has_changed).then(|| self.known.clone())?
    }

    pub(super) async fn observe(
        &mut self,
        store: &Store,
        agent: &str,
        event: &StreamResponse,
    ) -> Result<(), Error> {
        let id = event.ids().0;
        if id.is_empty() {
            return Ok(());
        }
        if self.known.as_ref().is_none_or(|known| known.id != id) {
            let stored = store.task(agent, id).await.map_err(store_failed)?;
            self.adopt(stored)?;
        }
        self.update(agent, event);
        Ok(())
    }

    fn adopt(&mut self, stored: Option<TaskRecord>) -> Result<(), Error> {
        // An agent that reuses task ids would hand over another caller's task.
        if stored.as_ref().is_some_and(|stored| stored.caller != self.caller) {
            let message = "the agent answered with the id of a task that belongs to another caller";
            return Err(Error::new(ErrorKind::InvalidAgentResponse, message));
        }
        self.known = stored;
        Ok(())
    }

    fn update(&mut self, agent: &str, event: &StreamResponse) {
        let ((id, context), status, old) = (event.ids(), event.status(), self.known.as_ref());
        let state = status.map(|status| &status.state).or(old.map(|old| &old.state));
        let state = state.unwrap_or(&TaskState::Submitted);
        let same_state = old.filter(|old| old.state == *state);
        // While a task streams, the time of each update is not worth a write.
        if same_state.is_some() && !matches!(event.payload, Some(Event::Task(_))) {
            return;
        }
        let stated = status.and_then(|status| status.timestamp);
        let stated = stated.map(|time| Timestamp::from_unix_millis(time.unix_millis()));
        let first_context = old.map(|old| &*old.context_id).filter(|known| !known.is_empty());
        let record = TaskRecord {
            agent: agent.into(),
            id: id.into(),
            caller: self.caller.clone(),
            context_id: first_context.unwrap_or(context).into(),
            state: state.clone(),
            updated: stated.or(same_state.map(|old| old.updated)).unwrap_or_else(Timestamp::now),
            gone: false,
        };
        self.has_changed |= old != Some(&record);
        self.known = Some(record);
    }
}

#[cfg(test)]
mod tests {
    use attache_protocol::{TaskStatus, TaskStatusUpdateEvent};

    use super::*;

    fn update(state: TaskState) -> StreamResponse {
        let update = TaskStatusUpdateEvent::default().with_task_id("t").with_context_id("c");
        Event::StatusUpdate(update.with_status(TaskStatus::now(state))).into()
    }

    #[test]
    fn only_a_new_task_or_state_is_a_change() {
        let mut recorder = TaskRecorder::new("ada", None);
        let changes = [TaskState::Working, TaskState::Working, TaskState::Completed].map(|state| {
            recorder.update("a", &update(state));
            recorder.take_change().map(|record| (record.caller, record.state))
        });
        let of_ada = |state| Some(("ada".to_owned(), state));
        assert_eq!(changes, [of_ada(TaskState::Working), None, of_ada(TaskState::Completed)]);
    }

    #[test]
    fn another_callers_task_is_refused() {
        let mut ada = TaskRecorder::new("ada", None);
        ada.update("a", &update(TaskState::Working));
        let refused = TaskRecorder::new("bob", None).adopt(ada.take_change()).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidAgentResponse);
    }
}
