//! Answers a request that has one of the gateway's ids, or gives it the agent's ids instead.

use attache_protocol::*;
use attache_transport::internal::{Reply, task_has_ended};

use super::{CONTEXT_PREFIX, NamedTask, Stage, TASK_PREFIX};
use crate::problem::invalid;
use crate::tasks::Session;

/// Whether `request` has an id that the gateway may have given. It costs no I/O.
pub(in crate::tasks) fn applies_to(request: &Request) -> bool {
    let message = request.send().and_then(|send| send.message.as_ref());
    request.task_id().is_some_and(|id| id.starts_with(TASK_PREFIX))
        || message.is_some_and(|message| {
            is_named_context(&message.context_id)
                || message.reference_task_ids.iter().any(|id| id.starts_with(TASK_PREFIX))
        })
}

pub(in crate::tasks) fn is_named_context(id: &str) -> bool {
    id.starts_with(CONTEXT_PREFIX)
}

/// Returns the task if the gateway answers by itself. Otherwise `request` is ready for the agent.
pub(in crate::tasks) async fn route(
    session: &Session,
    request: &mut Request,
) -> Result<Option<Task>, Error> {
    let task = load(session, request.task_id().unwrap_or_default()).await?;
    let answer = match (task, &mut *request) {
        (None, _) => None,
        (Some(task), Request::GetTask(get)) => read(session, task, get).await?,
        (Some(task), Request::CancelTask(cancel)) => cancel_task(session, task, cancel).await?,
        (
            Some(NamedTask { stage: Stage::AtAgent, upstream_id, .. }),
            Request::SubscribeToTask(subscribe),
        ) => {
            subscribe.id = upstream_id;
            None
        }
        (Some(task), request) => {
            // Whoever wanted to subscribe polls instead.
            let unsupported =
                || Error::new(ErrorKind::UnsupportedOperation, "the task cannot be streamed now");
            let message = request
                .send_mut()
                .and_then(|send| send.message.as_mut())
                .ok_or_else(unsupported)?;
            message.task_id = hand_over(session, task).await?;
            None
        }
    };
    if let Some(message) = request.send_mut().and_then(|send| send.message.as_mut()) {
        route_context(session, message).await?;
        route_references(session, message).await?;
    }
    Ok(answer)
}

/// The named task with this id. From now on the session gives its ids to the agent's answers.
async fn load(session: &Session, id: &str) -> Result<Option<NamedTask>, Error> {
    if !id.starts_with(TASK_PREFIX) {
        return Ok(None);
    }
    let task = session.tasks().named.get(&session.key(id)).await?;
    if let Some(task) = &task {
        let mut aliases = session.aliases().lock();
        aliases.add_task(&task.id, &task.upstream_id);
        aliases.add_context(&task.context_id, task.context_at_agent());
    }
    Ok(task)
}

/// The task with which the gateway named this context.
pub(in crate::tasks) async fn load_context(
    session: &Session,
    id: &str,
) -> Result<Option<NamedTask>, Error> {
    let Some(uuid) = id.strip_prefix(CONTEXT_PREFIX) else { return Ok(None) };
    load(session, &format!("{TASK_PREFIX}{uuid}")).await
}

async fn read(
    session: &Session,
    task: NamedTask,
    get: &mut GetTaskRequest,
) -> Result<Option<Task>, Error> {
    get.id.clone_from(&task.upstream_id);
    let (own, may_have_moved_on): (_, fn(&Task, &Task) -> bool) = match task.stage {
        Stage::AtAgent => return Ok(None),
        Stage::Held(kept) | Stage::Kept(kept) => (*kept, |kept, now| now.state() != kept.state()),
        // The agent's copy of a settled task may lack the answer that the gateway is about to keep.
        Stage::Waiting { .. } => (task.submitted(), |_, now| {
            !now.state().is_settled() || now.state() == &TaskState::Canceled
        }),
    };
    if !own.state().is_terminal()
        && !get.id.is_empty()
        && let Ok(Reply::One(Response::Task(now))) =
            session.ask_agent(Request::GetTask(get.clone()).into()).await
        && may_have_moved_on(&own, &now)
    {
        return Ok(Some(now));
    }
    session.confirm_access().await.map(|()| Some(own))
}

async fn cancel_task(
    session: &Session,
    task: NamedTask,
    cancel: &mut CancelTaskRequest,
) -> Result<Option<Task>, Error> {
    session.confirm_access().await?;
    let why = "The task was canceled before the agent had named it. The agent is told as soon as it does, and may finish the work until then.";
    let canceled = task.ended(TaskState::Canceled, why);
    let unsent =
        task.ended(TaskState::Canceled, "The request was canceled while it waited for approval.");
    let change = |task: &mut NamedTask| match &task.stage {
        Stage::Held(_) => task.stage = Stage::Kept(Box::new(unsent.clone())),
        Stage::Waiting { .. } if task.upstream_id.is_empty() => {
            task.stage = Stage::Kept(Box::new(canceled.clone()))
        }
        Stage::Kept(kept) if !kept.state().is_terminal() => task.stage = Stage::AtAgent,
        _ => {}
    };
    let task = session.tasks().named.update(&session.key(&task.id), change).await?;
    match task.stage {
        Stage::Kept(kept) if *kept == canceled || *kept == unsent => Ok(Some(*kept)),
        Stage::Kept(_) => {
            Err(Error::new(ErrorKind::TaskNotCancelable, format!("task {} has ended", task.id)))
        }
        _ => {
            session.aliases().lock().add_task(&task.id, &task.upstream_id);
            cancel.id = task.upstream_id;
            Ok(None)
        }
    }
}

/// The agent's id of a task that is about to get another message, and so to change.
async fn hand_over(session: &Session, task: NamedTask) -> Result<String, Error> {
    match &task.stage {
        Stage::Kept(kept) if kept.state().is_terminal() => {
            Err(task_has_ended(&task.id, invalid("")))
        }
        Stage::Held(_) | Stage::Waiting { .. } if task.upstream_id.is_empty() => {
            Err(still_waiting(&task))
        }
        Stage::Kept(_) => {
            let key = session.key(&task.id);
            Ok(session
                .tasks()
                .named
                .update(&key, |task| task.stage = Stage::AtAgent)
                .await?
                .upstream_id)
        }
        _ => Ok(task.upstream_id),
    }
}

async fn route_context(session: &Session, message: &mut Message) -> Result<(), Error> {
    let Some(first) = load_context(session, &message.context_id).await? else { return Ok(()) };
    if first.context_at_agent().is_empty() {
        return Err(still_waiting(&first));
    }
    first.context_at_agent().clone_into(&mut message.context_id);
    Ok(())
}

/// A task that the agent never named cannot be referred to there, and the receipt says so.
async fn route_references(session: &Session, message: &mut Message) -> Result<(), Error> {
    for (index, id) in message.reference_task_ids.iter_mut().enumerate() {
        if let Some(task) = load(session, id).await? {
            *id = task.upstream_id;
            if id.is_empty() {
                session
                    .call()
                    .notes()
                    .losses
                    .add(format_args!("/message/referenceTaskIds/{index}"));
            }
        }
    }
    message.reference_task_ids.retain(|id| !id.is_empty());
    Ok(())
}

fn still_waiting(task: &NamedTask) -> Error {
    let what =
        if task.is_held() { "nobody has yet approved" } else { "the agent has not yet answered" };
    let message = format!(
        "{what} the message that began task {}; wait for that task, and then send this one",
        task.id
    );
    Error::new(ErrorKind::UnsupportedOperation, message)
}
