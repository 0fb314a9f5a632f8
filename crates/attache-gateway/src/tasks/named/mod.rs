//! Tasks that the gateway names, because it must answer before the agent has named one.
//!
//! The caller keeps the gateway's ids for good. This file stores what stands behind them, `route`
//! applies that to each request, and `call::late_answer` makes such a task and waits for its answer.

pub(super) mod route;

use attache_protocol::*;
use attache_store::{Store, TaskKey, TaskRecord};
use serde::{Deserialize, Serialize};

use crate::problem::store_failed;
use crate::vault::Vault;

pub(super) const TASK_PREFIX: &str = "attache-task-";
/// A context that the gateway names has the same UUID as its first task, whose row it shares.
const CONTEXT_PREFIX: &str = "attache-context-";

/// As it is stored, encrypted.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NamedTask {
    pub(crate) id: String,
    /// The context as the caller knows it.
    pub(crate) context_id: String,
    /// These two are empty until the agent has given them.
    pub(crate) upstream_id: String,
    pub(crate) upstream_context_id: String,
    pub(crate) stage: Stage,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Stage {
    /// Its request waits for approval. It is shown as this task meanwhile.
    Held(Box<Task>),
    /// A gateway waits for the agent's answer, for as long as this receipt is open.
    Waiting { receipt: String },
    /// The agent has the task, and is asked for it.
    AtAgent,
    /// The agent cannot give this again: it is a direct message, a failure, or more than it stores.
    Kept(Box<Task>),
}

impl NamedTask {
    /// `context_id` is the one that the caller gave, if any.
    pub(crate) fn new(context_id: &str, receipt: &str) -> Self {
        let uuid = uuid::Uuid::new_v4();
        Self {
            id: format!("{TASK_PREFIX}{uuid}"),
            context_id: if context_id.is_empty() {
                format!("{CONTEXT_PREFIX}{uuid}")
            } else {
                context_id.into()
            },
            upstream_id: String::new(),
            upstream_context_id: String::new(),
            stage: Stage::Waiting { receipt: receipt.into() },
        }
    }

    /// One whose request waits for approval, and the task that says so.
    pub(crate) fn held(
        context_id: &str,
        why: &str,
        expires: Timestamp,
    ) -> Result<(Self, Task), Error> {
        let named = Self::new(context_id, "");
        let mut task = named.ended(TaskState::AuthRequired, why);
        let mark =
            JsonObject::new(&serde_json::json!({answer::APPROVAL_KEY: {"expires": expires}}))?;
        if let Some(message) = task.status.as_mut().and_then(|status| status.message.as_mut()) {
            message.metadata = Some(mark);
        }
        Ok((Self { stage: Stage::Held(Box::new(task.clone())), ..named }, task))
    }

    /// The record of a task whose state the gateway has set.
    pub(crate) fn record(task: &Task, agent: &str, caller: &str) -> TaskRecord {
        let updated =
            task.status.as_ref().and_then(|it| it.timestamp).unwrap_or_else(Timestamp::now);
        TaskRecord {
            agent: agent.into(),
            id: task.id.clone(),
            caller: caller.into(),
            context_id: task.context_id.clone(),
            state: task.state().clone(),
            updated: Timestamp::from_unix_millis(updated.unix_millis()),
            gone: false,
        }
    }

    /// The context as the agent knows it. One that gave none gets the UUID, as if the caller chose it.
    pub(super) fn context_at_agent(&self) -> &str {
        match self.context_id.strip_prefix(CONTEXT_PREFIX) {
            Some(uuid)
                if self.upstream_context_id.is_empty() && !self.is_waiting() && !self.is_held() =>
            {
                uuid
            }
            _ => &self.upstream_context_id,
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting { .. })
    }

    pub(crate) fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held(_))
    }

    /// The task as far as the gateway itself knows it.
    pub(crate) fn as_task(&self) -> Task {
        match &self.stage {
            Stage::Held(task) | Stage::Kept(task) => Task::clone(task),
            Stage::Waiting { .. } | Stage::AtAgent => self.submitted(),
        }
    }

    /// The task as callers see it while the agent has said nothing.
    pub(crate) fn submitted(&self) -> Task {
        self.with_status(TaskStatus::default().with_state(TaskState::Submitted))
    }

    /// The task as the gateway ends it, with its own words on why.
    pub(crate) fn ended(&self, state: TaskState, why: &str) -> Task {
        let message = Message::agent(uuid::Uuid::new_v4().to_string(), [Part::text(why)]);
        self.with_status(
            TaskStatus::now(state)
                .with_message(message.with_task_id(&self.id).with_context_id(&self.context_id)),
        )
    }

    pub(crate) fn with_status(&self, status: TaskStatus) -> Task {
        Task::default().with_id(&self.id).with_context_id(&self.context_id).with_status(status)
    }

    /// Gives up waiting for the agent. `why` is shown only if the agent has not named its task.
    pub(crate) fn stop_waiting(&mut self, why: &str) {
        if self.is_waiting() {
            self.stage = match self.upstream_id.is_empty() {
                true => Stage::Kept(Box::new(self.ended(TaskState::Failed, why))),
                false => Stage::AtAgent,
            };
        }
    }
}

pub(crate) struct NamedTasks {
    pub(crate) store: Store,
    pub(crate) vault: Vault,
}

impl NamedTasks {
    pub(crate) async fn create(&self, agent: &str, task: &NamedTask) -> Result<(), Error> {
        let key = TaskKey { agent: agent.into(), task: task.id.clone() };
        let sealed = self.seal(&key, task)?;
        self.store.swap_named_task(&key, None, &sealed).await.map(drop).map_err(store_failed)
    }

    pub(crate) fn seal(&self, key: &TaskKey, task: &NamedTask) -> Result<String, Error> {
        self.vault.seal(&place(key), task)
    }

    /// `None` if this gateway's store did not name the task. Another gateway behind it may have.
    pub(crate) async fn get(&self, key: &TaskKey) -> Result<Option<NamedTask>, Error> {
        let Some((task, _)) = self.read(key).await? else { return Ok(None) };
        let Stage::Waiting { receipt } = &task.stage else { return Ok(Some(task)) };
        // The store closes the open receipts of a gateway that has stopped or died.
        if self.store.is_open(receipt).await.map_err(store_failed)? {
            return Ok(Some(task));
        }
        let why = "The gateway stopped before the agent answered. The agent may have done the work, but its answer is lost.";
        self.update(key, |task| task.stop_waiting(why)).await.map(Some)
    }

    /// Applies `change` to the latest version, and returns the result.
    pub(crate) async fn update(
        &self,
        key: &TaskKey,
        change: impl Fn(&mut NamedTask),
    ) -> Result<NamedTask, Error> {
        loop {
            let (mut task, old) =
                self.read(key).await?.ok_or_else(|| Error::task_not_found(&key.task))?;
            change(&mut task);
            let new = self.seal(key, &task)?;
            if self.store.swap_named_task(key, Some(&old), &new).await.map_err(store_failed)? {
                return Ok(task);
            }
        }
    }

    async fn read(&self, key: &TaskKey) -> Result<Option<(NamedTask, String)>, Error> {
        let sealed = self.store.named_task(key).await.map_err(store_failed)?;
        sealed.map(|sealed| Ok((self.vault.open(&place(key), &sealed)?, sealed))).transpose()
    }
}

fn place(key: &TaskKey) -> String {
    format!("named task {}/{}", key.agent, key.task)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_ends_fails_the_task_unless_the_agent_can_be_asked() {
        let mut unknown = NamedTask::new("", "receipt");
        let mut known = NamedTask { upstream_id: "theirs".into(), ..unknown.clone() };
        unknown.stop_waiting("why");
        known.stop_waiting("why");
        assert!(matches!(known.stage, Stage::AtAgent));
        let Stage::Kept(task) = &unknown.stage else { panic!("the task is not kept") };
        assert_eq!(
            (task.state(), &*answer::message(task).unwrap().text()),
            (&TaskState::Failed, "why")
        );
    }
}
