//! Cancels the open tasks beneath a canceled one.
//!
//! The calls beneath it are queued in the store before the cancellation is answered. The gateway
//! that queued them tries first. Any gateway takes over what that one leaves, or could not do yet.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Operation, Task, TaskState, Timestamp};
use attache_store::{DueCancel, Entry, Receipt, TaskKey, TaskRecord};
use attache_transport::internal::is_outage;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{CallStatus, Child, Position, place, token};
use crate::call::Calls;
use crate::call::cancel::{OwnCall, cancel_task};
use crate::problem::{internal, store_failed};
use crate::registry;
use crate::settings::ago;
use crate::tasks::{Session, find_by_message};

/// How long the answer to a cancellation waits for those beneath it.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const TRY_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a try, so that no second gateway begins one meanwhile.
const LEASE: Duration = Duration::from_secs(15);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// With the waits between them, these tries last about three minutes.
const MAX_TRIES: u32 = 10;
const AT_ONCE: usize = 16;

/// What came of one try to cancel a call's task.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// The call has no open task.
    Nothing,
    Canceled,
    /// The agent is at work on the call, and has not named its task.
    Unnamed,
    /// The call was cut off before the agent named a task, and the agent's list does not help.
    Unknown,
    Failed {
        will_retry: bool,
    },
}

/// Returns what the receipt of the call that canceled `task` says of those beneath it.
// Boxed, because it makes calls, whose future would otherwise contain itself.
pub(in crate::call) fn cancel_beneath<'a>(
    calls: &'a Arc<Calls>,
    receipt: &'a Receipt,
    task: &'a str,
) -> BoxFuture<'a, Option<String>> {
    Box::pin(async move {
        let due = match queue(calls, receipt, task).await {
            Ok(due) if due.is_empty() => return None,
            Ok(due) => due,
            Err(error) => {
                tracing::warn!(receipt = receipt.id, %error, "the tasks beneath a canceled one were not found");
                return Some(
                    "the tasks beneath it were not canceled, because the store failed".into(),
                );
            }
        };
        let (done, outcomes) = tokio::sync::oneshot::channel();
        let own = Arc::clone(calls);
        calls.tasks.background.spawn_call(async move { drop(done.send(try_all(&own, due).await)) });
        match timeout(ANSWER_WITHIN, outcomes).await {
            Ok(Ok(outcomes)) => summary(&outcomes),
            _ => Some("the tasks beneath it are still being canceled".into()),
        }
    })
}

/// For a stream that ends as canceled. It waits first, so that a `CancelTask` that caused that end
/// is the one to queue the calls, and can report on them.
pub(in crate::call) fn cancel_beneath_later(calls: &Arc<Calls>, receipt: Receipt, task: String) {
    let own = Arc::clone(calls);
    calls.tasks.background.spawn_call(async move {
        sleep(CHECK_EVERY).await;
        cancel_beneath(&own, &receipt, &task).await;
    });
}

async fn queue(calls: &Calls, receipt: &Receipt, task: &str) -> Result<Vec<DueCancel>, Error> {
    let store = &calls.chains.store;
    if !store.has_delegated(&receipt.agent).await.map_err(store_failed)? {
        return Ok(Vec::new());
    }
    let key = TaskKey { agent: receipt.agent.clone(), task: task.into() };
    let mut parents = store.sends_of_task(&key).await.map_err(store_failed)?;
    // A send that ends as canceled has not stored its receipt yet.
    parents.push(receipt.id.clone());
    let cause = serde_json::to_string(&Position::beneath(receipt)).map_err(internal)?;
    // One who asks to cancel wants what failed before tried again. A cancellation from above does not.
    let is_from_above = receipt.inbound.is_none() && receipt.parent.is_some();
    let again =
        receipt.operation.as_deref() == Some(Operation::CancelTask.name()) && !is_from_above;
    store.cancel_beneath(parents, cause, again, LEASE).await.map_err(store_failed)
}

/// The job that tries again, and forgets the calls whose tokens have expired.
pub(crate) async fn keep_canceling(calls: Arc<Calls>) {
    let (store, mut next_pruning) = (&calls.chains.store, Instant::now());
    loop {
        sleep(CHECK_EVERY).await;
        // These fail only while the store is down, which `/readyz` reports.
        try_all(&calls, store.due_cancels(LEASE).await.unwrap_or_default()).await;
        if Instant::now() >= next_pruning
            && store.forget_delegations(ago(token::LIFETIME)).await.is_ok()
        {
            next_pruning += Duration::from_hours(1);
        }
    }
}

/// From the top down, so that an agent hears of its own cancellation before it sees its subtasks end.
async fn try_all(calls: &Arc<Calls>, due: Vec<DueCancel>) -> Vec<Outcome> {
    let open = |due: DueCancel| {
        Some((calls.chains.vault.open::<Child>(&place(&due.id), &due.sealed).ok()?, due))
    };
    let mut children: Vec<_> = due.into_iter().filter_map(open).collect();
    children.sort_by_key(|(child, _)| child.depth);
    let (tried, mut outcomes) = (Mutex::default(), Vec::new());
    for level in children.chunk_by(|(a, _), (b, _)| a.depth == b.depth) {
        let tries =
            Vec::from_iter(level.iter().map(|(child, due)| try_one(calls, child, due, &tried)));
        outcomes.extend(stream::iter(tries).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
    }
    outcomes
}

/// `tried` keeps a task that got several messages from being canceled once for each.
async fn try_one(
    calls: &Arc<Calls>,
    child: &Child,
    due: &DueCancel,
    tried: &Mutex<HashSet<TaskKey>>,
) -> Outcome {
    // The lease may have run out while others were tried, and the call be another gateway's by now.
    if !calls.chains.store.renew_cancel(due, LEASE).await.unwrap_or(false) {
        return Outcome::Failed { will_retry: true };
    }
    let done = timeout(TRY_TIMEOUT, cancel(calls, child, due, tried)).await;
    let done = done.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "")));
    let outcome = done.unwrap_or_else(|error| {
        let will_retry = is_outage(&error) && due.tries < MAX_TRIES;
        let error = error.kind().name();
        tracing::warn!(
            agent = due.agent,
            receipt = due.id,
            error,
            will_retry,
            "a task beneath a canceled one was not canceled"
        );
        Outcome::Failed { will_retry }
    });
    let is_left = matches!(outcome, Outcome::Unnamed | Outcome::Failed { will_retry: true });
    let wait = is_left.then(|| Duration::from_secs(1 << (due.tries - 1).min(5)));
    // Waiting for a name must leave tries for the cancellation.
    let tries = if outcome == Outcome::Unnamed { due.tries.min(MAX_TRIES / 2) } else { due.tries };
    // If this fails, the lease ends by itself and the call is tried again.
    let _ = calls.chains.store.release_cancel(&due.id, tries, wait).await;
    outcome
}

async fn cancel(
    calls: &Arc<Calls>,
    child: &Child,
    due: &DueCancel,
    tried: &Mutex<HashSet<TaskKey>>,
) -> Result<Outcome, Error> {
    let Some(message) = &child.message else { return Ok(Outcome::Nothing) };
    let CallStatus { mut is_open, was_cut_off, task } = calls.chains.status_of(&due.id).await?;
    if let Some(task) = task.or(child.task.clone()) {
        let key = TaskKey { agent: due.agent.clone(), task };
        // The agent does not hear of the cancellation of a task that only the gateway has named.
        is_open = calls
            .tasks
            .named
            .get(&key)
            .await?
            .is_some_and(|it| it.is_waiting() && it.upstream_id.is_empty());
        let outcome = cancel_known(calls, child, due, key, tried).await?;
        if !is_open {
            return Ok(outcome);
        }
    } else if !is_open && !was_cut_off {
        return Ok(Outcome::Nothing);
    }
    let session = child.owner.session(&calls.tasks, &agent_of(calls, child, due)?)?;
    match find_by_message(&session, message).await {
        Ok(Some(task)) => {
            cancel_known(calls, child, due, adopt(&session, task).await?, tried).await
        }
        _ if is_open => Ok(Outcome::Unnamed),
        Ok(None) => Ok(Outcome::Nothing),
        Err(error) if is_outage(&error) => Err(error),
        Err(_) => {
            tracing::warn!(
                agent = due.agent,
                receipt = due.id,
                "a call beneath a canceled task may have left a task whose id is unknown"
            );
            Ok(Outcome::Unknown)
        }
    }
}

fn agent_of(calls: &Calls, child: &Child, due: &DueCancel) -> Result<Arc<registry::Entry>, Error> {
    let entry = calls.chains.registry.get(&due.agent);
    let entry = entry.filter(|entry| entry.spec.address() == child.address);
    entry.ok_or_else(|| Error::new(ErrorKind::AgentNotFound, "the agent was removed or moved"))
}

async fn cancel_known(
    calls: &Arc<Calls>,
    child: &Child,
    due: &DueCancel,
    key: TaskKey,
    tried: &Mutex<HashSet<TaskKey>>,
) -> Result<Outcome, Error> {
    let record = calls.chains.store.task(&key.agent, &key.task).await.map_err(store_failed)?;
    let is_open = |record: TaskRecord| {
        record.caller == child.owner.caller && !record.gone && !record.state.is_terminal()
    };
    if !record.is_some_and(is_open) || !tried.lock().insert(key.clone()) {
        return Ok(Outcome::Nothing);
    }
    agent_of(calls, child, due)?;
    let own = OwnCall {
        position: serde_json::from_str(&due.cause).ok(),
        operator: None,
        reason: "the gateway canceled the task, because one above it was canceled".into(),
        principal: None,
    };
    cancel_task(calls, key, &child.owner, own).await.1.map(|()| Outcome::Canceled)
}

/// Gives a task that was found in the agent's list to its caller, unless it has an owner.
async fn adopt(session: &Session, task: Task) -> Result<TaskKey, Error> {
    let key = session.key(&task.id);
    if session.tasks().store.task(&key.agent, &key.task).await.map_err(store_failed)?.is_none() {
        let record = TaskRecord {
            agent: key.agent.clone(),
            id: task.id,
            caller: session.caller().into(),
            context_id: task.context_id,
            state: TaskState::Working,
            updated: Timestamp::now(),
            gone: false,
        };
        session.store(Entry { task: Some(record), ..Entry::default() }).await?;
    }
    Ok(key)
}

fn summary(outcomes: &[Outcome]) -> Option<String> {
    let kinds = [
        (Outcome::Canceled, "canceled"),
        (Outcome::Failed { will_retry: false }, "could not be canceled"),
        (
            Outcome::Failed { will_retry: true },
            "could not be canceled yet, and will be tried again",
        ),
        (Outcome::Unnamed, "not yet named by the agent, and to be canceled then"),
        (Outcome::Unknown, "perhaps still running, under an id that the agent never gave"),
    ];
    let counted = kinds.iter().filter_map(|(kind, words)| {
        let count = outcomes.iter().filter(|outcome| *outcome == kind).count();
        (count > 0).then(|| format!("{count} {words}"))
    });
    let counted = Vec::from_iter(counted).join("; ");
    (!counted.is_empty()).then(|| format!("tasks beneath it: {counted}"))
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    #[test]
    fn the_summary_counts_only_open_tasks() {
        let outcomes = [Canceled, Nothing, Failed { will_retry: false }, Canceled];
        let expected = "tasks beneath it: 2 canceled; 1 could not be canceled";
        assert_eq!((summary(&outcomes).as_deref(), summary(&[Nothing])), (Some(expected), None));
    }
}
