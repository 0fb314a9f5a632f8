//! Tasks and contexts belong to the caller that made them (§13.1).

use attache_protocol::{Error, ErrorKind, Request, TaskState, TaskStatus, Timestamp};
use attache_store::{Entry, TaskRecord};

use super::Upstream;
use crate::problem::{invalid, store_failed};

impl Upstream {
    /// Returns the record of the task that the request is about.
    pub(super) async fn authorize(&self, request: &Request) -> Result<Option<TaskRecord>, Error> {
        let task = match request.task_id() {
            Some(id) => Some(self.own_task(id).await?),
            None => None,
        };
        let Some(message) = request.send().and_then(|send| send.message.as_ref()) else {
            return Ok(task);
        };
        if message.reference_task_ids.len() > 256 {
            return Err(invalid("message.referenceTaskIds is over the limit of 256 tasks"));
        }
        for id in &message.reference_task_ids {
            self.own_task(id).await?;
        }
        let context = &message.context_id;
        if context.is_empty() || task.as_ref().is_some_and(|task| task.context_id == *context) {
            return Ok(task);
        }
        // Claimed before the agent is called, or two callers could enter a new context together.
        match self.gateway().store.claim_context(&self.entry().name, context, self.caller()).await {
            Ok(true) => Ok(task),
            Ok(false) => Err(invalid(format!(
                "the context id {context:?} is taken; choose another, or leave it out"
            ))),
            Err(error) => Err(store_failed(error)),
        }
    }

    /// Another caller's task gets the very answer of one that does not exist.
    async fn own_task(&self, id: &str) -> Result<TaskRecord, Error> {
        let record =
            self.gateway().store.task(&self.entry().name, id).await.map_err(store_failed)?;
        record
            .filter(|record| record.caller == self.caller())
            .ok_or_else(|| Error::task_not_found(id))
    }

    /// The record to store now that the agent has shown a task, unless `known` is up to date.
    pub(crate) async fn task_change(
        &self,
        known: &mut Option<TaskRecord>,
        (id, context): (&str, &str),
        status: Option<&TaskStatus>,
    ) -> Result<Option<TaskRecord>, Error> {
        if id.is_empty() {
            return Ok(None);
        }
        if known.as_ref().is_none_or(|known| known.id != id) {
            let stored =
                self.gateway().store.task(&self.entry().name, id).await.map_err(store_failed)?;
            // An agent that recognises a message id, or reuses task ids, would hand over a stranger's task.
            if stored.as_ref().is_some_and(|stored| stored.caller != self.caller()) {
                let message =
                    "the agent answered with the id of a task that belongs to another caller";
                return Err(Error::new(ErrorKind::InvalidAgentResponse, message));
            }
            *known = stored;
        }
        let old = known.as_ref();
        let state = status
            .map(|status| &status.state)
            .or(old.map(|old| &old.state))
            .unwrap_or(&TaskState::Submitted);
        let unchanged = old.filter(|old| old.state == *state).map(|old| old.updated);
        let stated = status
            .and_then(|status| status.timestamp)
            .map(|time| Timestamp::from_unix_millis(time.unix_millis()));
        let record = TaskRecord {
            agent: self.entry().name.clone(),
            id: id.into(),
            caller: self.caller().into(),
            context_id: old
                .map(|old| &*old.context_id)
                .filter(|known| !known.is_empty())
                .unwrap_or(context)
                .into(),
            state: state.clone(),
            updated: stated.or(unchanged).unwrap_or_else(Timestamp::now),
            gone: false,
        };
        Ok((old != Some(&record)).then(|| known.insert(record).clone()))
    }

    /// Stores something other than a receipt.
    pub(crate) async fn store(&self, entry: Entry) -> Result<(), Error> {
        if entry.task.is_none() && entry.context_id.is_none() {
            return Ok(());
        }
        self.gateway().store.append(entry).await.map_err(store_failed)
    }
}
