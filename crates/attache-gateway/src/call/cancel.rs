//! Cancellations that the gateway makes itself: for an operator, or beneath a canceled task.
//!
//! Each is an ordinary call by the task's owner, so it passes every stage and leaves a receipt.

use std::sync::Arc;

use attache_protocol::{CancelTaskRequest, Error, Operation, Request};
use attache_store::{Store, StoreError, TaskKey};
use attache_transport::Call;
use serde::{Deserialize, Serialize};

use super::chain::Position;
use super::{CallKind, Calls, InboundCall};
use crate::backend::{Acting, Forwarded, Principal, with_forwarded};
use crate::problem::store_failed;
use crate::registry::Entry;
use crate::settings::Disclosure;
use crate::tasks::{Session, Tasks};

/// A task's caller, with what the agent needs to recognise it.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskOwner {
    pub(super) caller: String,
    pub(super) level: Disclosure,
    pub(super) forwarded: Forwarded,
    pub(super) principal: Option<Principal>,
}

impl TaskOwner {
    fn call(&self, entry: &Entry) -> Result<Call, Error> {
        let call = entry.with_required_extensions(Call::default());
        if entry.spec.forwards() { with_forwarded(call, &self.forwarded) } else { Ok(call) }
    }

    pub(super) fn session(&self, tasks: &Arc<Tasks>, entry: &Arc<Entry>) -> Result<Session, Error> {
        let session =
            Session::new(tasks, Arc::clone(entry), &self.caller, self.level, self.call(entry)?)?;
        Ok(session.made_for(self.principal.clone().map(Arc::new)))
    }
}

/// What a call that the gateway makes itself has in place of a caller's headers.
pub(crate) struct OwnCall {
    pub(super) position: Option<Position>,
    /// The receipt names this operator, and not the task's owner.
    pub(super) operator: Option<String>,
    pub(super) reason: String,
    pub(super) principal: Option<Arc<Principal>>,
}

/// Returns the id of the call's receipt, and its outcome.
pub(super) async fn cancel_task(
    calls: &Arc<Calls>,
    TaskKey { agent, task }: TaskKey,
    owner: &TaskOwner,
    own: OwnCall,
) -> (Option<String>, Result<(), Error>) {
    let call = calls.agents.registry.get(&agent).map(|entry| owner.call(&entry)).transpose();
    let call = match call {
        Ok(call) => call.unwrap_or_default(),
        Err(error) => return (None, Err(error)),
    };
    let (notes, principal) = (call.notes_only(), owner.principal.clone().map(Arc::new));
    let request = Ok(Request::CancelTask(CancelTaskRequest::default().with_id(task)).into());
    let answer = calls.run(InboundCall {
        agent,
        view: Default::default(),
        identity: Ok(calls.tasks.access.owner(&owner.caller, owner.level)),
        call,
        origin: super::Origin::Gateway(Box::new(OwnCall { principal, ..own })),
        body: None,
        kind: CallKind::Agent {
            operation: Some(Operation::CancelTask),
            request,
            answer_within: None,
        },
    });
    let outcome = answer.await.map(drop);
    (notes.receipt(), outcome)
}

/// Returns the id of the receipt. `bearer` is for an agent that wants its callers' own tokens.
pub(crate) async fn cancel_for_operator(
    calls: &Arc<Calls>,
    operator: &str,
    key: TaskKey,
    bearer: Option<String>,
) -> Result<String, Error> {
    let record = calls.tasks.store.task(&key.agent, &key.task).await.map_err(store_failed)?;
    let caller = record.ok_or_else(|| Error::task_not_found(&key.task))?.caller;
    let acting = acting_in(&calls.tasks.store, &key).await.map_err(store_failed)?;
    let header = bearer.iter().map(|token| ("authorization".into(), format!("Bearer {token}")));
    let owner = TaskOwner {
        level: calls.tasks.access.disclosure_of(&caller),
        forwarded: (header.collect(), Vec::new()),
        principal: Some(Principal { acting, token: bearer, is_callers_own: false }),
        caller,
    };
    let reason = format!("an operator asked to cancel this task of {}", owner.caller);
    let own = OwnCall { position: None, operator: Some(operator.into()), reason, principal: None };
    let (receipt, outcome) = cancel_task(calls, key, &owner, own).await;
    outcome.map(|()| receipt.unwrap_or_default())
}

/// Whom the task was made for. An agent that is told who asks may show it to nobody else.
async fn acting_in(store: &Store, key: &TaskKey) -> Result<Option<Acting>, StoreError> {
    // Receipt ids sort by time.
    let Some(first) = store.sends_of_task(key).await?.into_iter().min() else { return Ok(None) };
    let on_behalf_of = store.latest_receipt(&first).await?.and_then(|receipt| receipt.on_behalf_of);
    let both = store.agents_above(&first).await?.pop().zip(on_behalf_of);
    Ok(both.map(|(agent, on_behalf_of)| Acting { agent, on_behalf_of }))
}
