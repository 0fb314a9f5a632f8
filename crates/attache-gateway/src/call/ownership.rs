//! The stage that keeps tasks and contexts to the caller that made them (§13.1).

use attache_protocol::{Error, Message, Request};
use attache_store::{Store, TaskRecord};

use crate::problem::{invalid, store_failed};

const MAX_REFERENCES: usize = 256;

/// Returns the record of the task that the request is about.
pub(super) async fn check(
    store: &Store,
    agent: &str,
    caller: &str,
    request: &mut Request,
) -> Result<Option<TaskRecord>, Error> {
    // Another caller's task gets the very answer of one that does not exist.
    let own_task = async |id: &str| {
        let record = store.task(agent, id).await.map_err(store_failed)?;
        record.filter(|record| record.caller == caller).ok_or_else(|| Error::task_not_found(id))
    };
    let task = match request.task_id() {
        Some(id) => Some(own_task(id).await?),
        None => None,
    };
    let Some(message) = request.send_mut().and_then(|send| send.message.as_mut()) else {
        return Ok(task);
    };
    if message.reference_task_ids.len() > MAX_REFERENCES {
        return Err(invalid(format!(
            "message.referenceTaskIds is over the limit of {MAX_REFERENCES} tasks"
        )));
    }
    for id in &message.reference_task_ids {
        own_task(id).await?;
    }
    if let Some(task) = task.as_ref().filter(|task| !task.context_id.is_empty()) {
        keep_context(message, &task.context_id)?;
    }
    Ok(task)
}

/// Makes the context that a message names its caller's, unless it is another's. That must come
/// before the agent is called, or two callers could enter a new context together.
pub(super) async fn claim_context(
    store: &Store,
    agent: &str,
    caller: &str,
    request: &Request,
    task: Option<&TaskRecord>,
) -> Result<(), Error> {
    let message = request.send().and_then(|send| send.message.as_ref());
    let context = message.map_or("", |message| &message.context_id);
    let is_of_task = task.is_some_and(|task| task.context_id == context);
    if context.is_empty()
        || is_of_task
        || Box::pin(store.claim_context(agent, context, caller)).await.map_err(store_failed)?
    {
        return Ok(());
    }
    Err(invalid(format!("the context id {context:?} is taken; choose another, or leave it out")))
}

/// A follow-up stays in its task's context (§3.4.3). Some agents do not look that up themselves.
fn keep_context(message: &mut Message, context: &str) -> Result<(), Error> {
    if message.context_id.is_empty() {
        context.clone_into(&mut message.context_id);
    }
    if message.context_id == context {
        return Ok(());
    }
    Err(invalid(format!(
        "message.contextId is not that of task {}, which is {context:?}; give that one, or leave it out",
        message.task_id
    )))
}

#[cfg(test)]
mod tests {
    use attache_protocol::{ErrorKind, GetTaskRequest, Part, TaskState, Timestamp};
    use attache_store::{Entry, Options};

    use super::*;

    #[tokio::test]
    async fn a_task_and_its_context_are_only_its_callers() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Options { data: folder.path().into(), ..Options::default() })
            .await
            .unwrap();
        let [agent, id, caller, context_id] = ["a", "t", "ada", "c"].map(String::from);
        let (state, updated) = (TaskState::InputRequired, Timestamp::now());
        let task = Some(TaskRecord { agent, id, caller, context_id, state, updated, gone: false });
        store.append(Entry { task, ..Entry::default() }).await.unwrap();

        let send = |task: &str, context: &str| {
            let message = Message::user("m", [Part::text("hi")]);
            Request::SendMessage(message.with_task_id(task).with_context_id(context).into())
        };
        let mut follow_up = send("t", "");
        check(&store, "a", "ada", &mut follow_up).await.unwrap();
        assert_eq!(follow_up, send("t", "c"));
        for (caller, mut request, refusal) in [
            ("ada", send("t", "other"), ErrorKind::InvalidParams),
            ("bob", send("", "c"), ErrorKind::InvalidParams),
            ("bob", send("t", ""), ErrorKind::TaskNotFound),
            (
                "bob",
                Request::GetTask(GetTaskRequest::default().with_id("t")),
                ErrorKind::TaskNotFound,
            ),
        ] {
            let error = match check(&store, "a", caller, &mut request).await {
                Ok(task) => {
                    claim_context(&store, "a", caller, &request, task.as_ref()).await.unwrap_err()
                }
                Err(error) => error,
            };
            assert_eq!(error.kind(), refusal, "{request:?}");
        }
        store.close().await.unwrap();
    }
}
