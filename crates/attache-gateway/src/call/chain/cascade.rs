//! Cancels the open tasks beneath a canceled one.
//!
//! The calls beneath it are queued in the store before the cancellation is answered. The gateway
//! that queued them tries first. Any gateway takes over what that one leaves, or could not do yet.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, TaskState, Timestamp};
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
use crate::settings::ago;
use crate::tasks::Session;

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
    store.cancel_beneath(parents, cause, LEASE).await.map_err(store_failed)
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
    // If this fails, the lease ends by itself and the call is tried again.
    let _ = calls.chains.store.release_cancel(&due.id, wait).await;
    outcome
}

async fn cancel(
    calls: &Arc<Calls>,
    child: &Child,
    due: &DueCancel,
    tried: &Mutex<HashSet<TaskKey>>,
) -> Result<Outcome, Error> {
    let (chains, agent) = (&calls.chains, &due.agent);
    let Some(message) = &child.message else { return Ok(Outcome::Nothing) };
    let CallStatus { is_open, task } = chains.status_of(&due.id).await?;
    let entry = chains.registry.get(agent).filter(|entry| entry.spec.address() == child.address);
    let task = match (task.or(child.task.clone()), &entry) {
        (Some(task), _) => task,
        (None, Some(entry)) if is_open => {
            match find_task(&child.owner.session(&calls.tasks, entry)?, message).await? {
                Some(task) => task,
                None => return Ok(Outcome::Unnamed),
            }
        }
        (None, _) => return Ok(Outcome::Nothing),
    };
    let record = chains.store.task(agent, &task).await.map_err(store_failed)?;
    let is_open = |record: TaskRecord| {
        record.caller == child.owner.caller && !record.gone && !record.state.is_terminal()
    };
    let key = TaskKey { agent: agent.clone(), task };
    if !record.is_some_and(is_open) || !tried.lock().insert(key.clone()) {
        return Ok(Outcome::Nothing);
    }
    if entry.is_none() {
        return Err(Error::new(ErrorKind::AgentNotFound, "the agent was removed or moved"));
    }
    let own = OwnCall {
        position: serde_json::from_str(&due.cause).ok(),
        operator: None,
        reason: "the gateway canceled the task, because one above it was canceled".into(),
        principal: None,
    };
    cancel_task(calls, key, &child.owner, own).await.1.map(|()| Outcome::Canceled)
}

/// An agent names its task only in its answer, but its list of tasks shows the task before that.
async fn find_task(session: &Session, message: &str) -> Result<Option<String>, Error> {
    let Some(task) = crate::tasks::find_by_message(session, message).await else { return Ok(None) };
    let (store, agent) = (&session.tasks().store, session.entry().name.clone());
    if store.task(&agent, &task.id).await.map_err(store_failed)?.is_none() {
        let record = TaskRecord {
            agent,
            id: task.id.clone(),
            caller: session.caller().into(),
            context_id: task.context_id,
            state: TaskState::Working,
            updated: Timestamp::now(),
            gone: false,
        };
        session.store(Entry { task: Some(record), ..Entry::default() }).await?;
    }
    Ok(Some(task.id))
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
