//! The life of a call. Whatever it came in by, and whatever it goes to, it passes these stages.
//!
//! ```text
//! request   limit ▶ find contract ▶ authorize ▶ credentials ▶ (ownership ▶ links ▶ deduplicate) ▶ backend
//! response  store receipt ◀ check links ◀ (record task ◀ verify) ◀ repair ◀──────────────────── backend
//! ```
//!
//! The stages in brackets are about tasks and messages, which a tool call does not have.
//! `ingress` decodes and identifies before this, and encodes after it. The response stages are in
//! `response`, because events that outlive their call pass them too.

mod agent;
mod authorize;
mod capacity;
mod contract;
mod credentials;
mod deduplicate;
mod detached;
mod inbound;
mod late_answer;
mod list;
mod ownership;
mod receipt;
mod send;
mod state;
mod stream;
mod tool;
mod webhook;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::Error;
use attache_transport::Egress;
use tokio_util::sync::CancellationToken;

pub(crate) use capacity::Capacity;
pub(crate) use contract::{AgentResolver, no_such_agent, no_such_tool};
use detached::Detached;
pub(crate) use inbound::{CallKind, CallResult, InboundCall};
pub(crate) use receipt::Receipts;
use receipt::Recorder;
use state::{CallState, Outcome};

use crate::problem::store_failed;
use crate::registry::Cards;
use crate::tasks::{IdempotencyCache, Session, Tasks};

/// A call that is still open after this long gets a receipt, in case the gateway dies under it.
const OPEN_RECEIPT_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Calls {
    pub(crate) agents: AgentResolver,
    pub(crate) capacity: Capacity,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) idempotency: IdempotencyCache,
    pub(crate) receipts: Arc<Receipts>,
    pub(crate) cards: Arc<Cards>,
    /// For the addresses that callers put in their requests.
    pub(crate) egress: Egress,
    /// Cancelled when a gateway that is stopping cannot wait for its streams any longer.
    pub(crate) drain_expired: CancellationToken,
}

impl Calls {
    /// A call runs to its end even if its caller leaves, so that its task has an owner and a retry
    /// can find it.
    pub(crate) fn run(
        self: &Arc<Self>,
        inbound: InboundCall,
    ) -> impl Future<Output = Result<CallResult, Error>> + use<> {
        // The size of this future shows in the CPU time of a call. Hence the boxes, here and around
        // the rarer stages.
        let (calls, inbound) = (Arc::clone(self), Box::new(inbound));
        Detached::new(|| calls.run_with_receipt(inbound), self.tasks.background.tracker())
    }

    /// Every call leaves a receipt, refused ones too, and it is stored before the answer leaves.
    async fn run_with_receipt(
        self: Arc<Self>,
        mut inbound: Box<InboundCall>,
    ) -> Result<CallResult, Error> {
        let recorder = Recorder::begin(&self.receipts, &mut inbound);
        let mut state = CallState::default();
        let outcome = {
            let mut stages = pin!(self.stages(inbound, &recorder, &mut state));
            match tokio::time::timeout(OPEN_RECEIPT_AFTER, &mut stages).await {
                Ok(outcome) => outcome,
                Err(_) => tokio::join!(stages, recorder.open()).0,
            }
        };
        match outcome {
            Ok(Outcome::Stream(subscriber)) => {
                let drain_expired = self.drain_expired.child_token();
                Box::pin(stream::relay(subscriber, recorder, state, drain_expired)).await
            }
            Ok(Outcome::Whole(answer)) => {
                recorder.close_answered(state, &answer).await.map(|()| answer)
            }
            Err(error) => {
                let _ = recorder.close(state, Some(&error)).await;
                Err(error)
            }
        }
    }

    async fn stages(
        &self,
        inbound: Box<InboundCall>,
        recorder: &Recorder,
        state: &mut CallState,
    ) -> Result<Outcome, Error> {
        let InboundCall { agent, view, identity, mut call, mut kind, body, .. } = *inbound;
        let Tasks { store, access, responses, .. } = &*self.tasks;
        // The request counts against the memory for bodies until this call has freed it.
        state.body = body;

        let identity = identity?;
        // Rate-limit first, so that malformed requests count against the caller too.
        state.permit = Some((identity.caller.permit(store).await?, Arc::clone(&identity.caller)));
        let callers_share = self.capacity.admit_caller(identity.caller.holder)?;
        // A call that could leave no receipt must not reach the agent.
        store.health().map_err(store_failed)?;

        // Find the contract. An agent that the caller may not use looks absent, whatever was asked.
        if !kind.needs_contract(&agent) {
            return Box::pin(tool::without_backend(kind, None)).await;
        }
        let entry = self.agents.find(&agent, &identity, &mut state.detail).await;
        let entry = entry.map_err(|error| kind.if_absent(&agent, error))?;

        // Authorize, by the policy, the caller's rights and what the card offers.
        authorize::check(&self.agents.registry.policy(), &entry, &identity, &call, &mut kind)?;
        // Choose which of the caller's headers go on. The gateway's own keys never do.
        let last_event_id = call.header("last-event-id").map(str::to_owned);
        let mut agents_share = None;
        if kind.has_backend() {
            credentials::forward(&mut call, &entry, access.issuer.as_deref())?;
            // An agent that hangs must leave room for calls to the others.
            agents_share = Some(self.capacity.admit_to_agent(&entry.name)?);
        }

        let (mut request, answer_within) = match kind {
            CallKind::Agent { request, answer_within, .. } => (request?, answer_within),
            CallKind::Tool(request) => {
                return Box::pin(tool::call(&self.tasks, entry, &identity, &call, request, state))
                    .await;
            }
            builtin => return Box::pin(tool::without_backend(builtin, Some(entry))).await,
        };

        // The stages from here on are about tasks and messages, which only agents have.
        // The agent sees one client, so only the gateway can keep callers' tasks apart.
        state.task =
            ownership::check(store, &entry.name, &identity.caller.name, &mut request).await?;
        // The agent would fetch these URLs from inside its own network.
        responses.links.check_request(&self.egress, &request).await?;
        let session =
            Session::new(&self.tasks, entry, &identity.caller.name, identity.disclosure, call)?
                .made_with(&identity.caller)
                .holding([Some(callers_share), agents_share]);
        let push = webhook::take(&session, &mut request);
        // A message that is sent again must not start a second task. Its context is claimed at the
        // same time, because on PostgreSQL each of the two is a round trip.
        let (agent, task) = (&session.entry().name, state.task.as_ref());
        let ((), send) = tokio::try_join!(
            ownership::claim_context(store, agent, session.caller(), &request, task),
            deduplicate::check(&self.idempotency, &session, &request, push, &mut state.detail),
        )?;

        let (cards, identity, view) = (&*self.cards, &identity, &view);
        let agent_call = agent::AgentCall {
            session,
            send,
            answer_within,
            last_event_id,
            cards,
            identity,
            view,
            recorder,
            state,
        };
        agent_call.run(request).await
    }
}
