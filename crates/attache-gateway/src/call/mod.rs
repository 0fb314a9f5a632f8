//! The life of a call. Whatever it came in by, and whatever it goes to, it passes these stages.
//!
//! ```text
//! request   limit ▶ find contract ▶ authorize ▶ credentials ▶ chain ▶ (ownership ▶ links ▶ deduplicate) ▶ backend
//! response  store receipt ◀ check links ◀ (record task ◀ verify) ◀ repair ◀──────────────────────────── backend
//! ```
//!
//! The stages in brackets are about tasks and messages, which a tool call does not have.
//! `ingress` decodes and identifies before this, and encodes after it. The response stages are in
//! `response`, because events that outlive their call pass them too.

mod agent;
mod authorize;
mod cancel;
mod chain;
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

pub(crate) use cancel::cancel_for_operator;
use chain::Child;
pub(crate) use chain::cascade::keep_canceling;
pub(crate) use chain::{Chains, Tokens};
pub(crate) use contract::{AgentResolver, no_such_agent, no_such_tool};
use detached::Detached;
pub(crate) use inbound::{CallKind, CallResult, InboundCall, Origin};
pub(crate) use receipt::Receipts;
use receipt::Recorder;
use state::{CallState, Outcome};

use crate::backend::Target;
use crate::problem::store_failed;
use crate::registry::Cards;
use crate::tasks::{IdempotencyCache, Session, Tasks};

/// A call that is still open after this long gets a receipt, in case the gateway dies under it.
const OPEN_RECEIPT_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Calls {
    pub(crate) agents: AgentResolver,
    pub(crate) chains: Chains,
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
        // The token comes first, because the receipt and the span both name the parent.
        let link = inbound.identity.as_ref().ok().and_then(|_| self.chains.link(&inbound.call));
        let recorder = Recorder::begin(&self.receipts, &mut inbound, link.as_deref());
        let mut state = CallState::default();
        let outcome = {
            let mut stages = pin!(self.stages(inbound, link, &recorder, &mut state));
            match tokio::time::timeout(OPEN_RECEIPT_AFTER, &mut stages).await {
                Ok(outcome) => outcome,
                Err(_) => tokio::join!(stages, recorder.open()).0,
            }
        };
        match outcome {
            Ok(Outcome::Stream(subscriber)) => {
                Box::pin(stream::relay(subscriber, recorder, state, self)).await
            }
            Ok(Outcome::Whole(answer)) => {
                let (receipt, task) = (&recorder.receipt, &state.progress);
                if !task.task_id.is_empty()
                    && chain::has_canceled(receipt, &task.state, state.entry.task.is_some())
                {
                    let beneath =
                        chain::cascade::cancel_beneath(&self, receipt, &task.task_id).await;
                    state.add_detail(beneath);
                }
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
        link: Option<Box<chain::Link>>,
        recorder: &Recorder,
        state: &mut CallState,
    ) -> Result<Outcome, Error> {
        let InboundCall { agent, view, identity, mut call, mut kind, body, origin } = *inbound;
        let Tasks { store, access, responses, capacity, .. } = &*self.tasks;
        // The request counts against the memory for bodies until this call has freed it.
        state.body = body;

        let identity = identity?;
        // Rate-limit first, so that malformed requests count against the caller too.
        state.permit = Some((identity.caller.permit(store).await?, Arc::clone(&identity.caller)));
        let callers_share = capacity.admit_caller(identity.caller.holder)?;
        // A call that could leave no receipt must not reach the agent.
        store.health().map_err(store_failed)?;
        // An agent that sends back its token may act for whoever it is serving.
        if (link.is_some() || identity.caller.rights.require_delegation)
            && let Some(name) =
                Box::pin(self.chains.on_behalf_of(link.as_deref(), &identity)).await?
        {
            recorder.on_behalf_of.get_or_init(|| name);
        }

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
        let (mut agents_share, mut principal) = (None, None);
        if kind.has_backend() {
            principal = match origin {
                Origin::Gateway(own) => own.principal,
                Origin::Caller(_) => {
                    credentials::principal(&call, &entry, &identity, recorder.on_behalf_of.get())
                }
            };
            credentials::forward(&mut call, &entry, access.issuer.as_deref())?;
            // An agent that hangs must leave room for calls to the others.
            agents_share = Some(capacity.admit_to_agent(&entry.name)?);
            // Keep the chain within its limits, and give the agent the token for its own calls.
            if let Some(link) = link {
                let child = Child::of(&kind, &link, &entry, &identity, &call, principal.as_deref());
                Box::pin(self.chains.admit(&link, &recorder.receipt, &identity, child)).await?;
            }
            self.chains.give_token(recorder, kind.starts_work(), &mut call);
        }

        let (mut request, answer_within) = match kind {
            CallKind::Agent { request, answer_within, .. } => (request?, answer_within),
            CallKind::Tool(request) => {
                let (caller, level) = (&identity.caller.name, identity.disclosure);
                let target = Target {
                    entry: &entry,
                    caller,
                    level,
                    call: &call,
                    principal: principal.as_deref(),
                };
                return Box::pin(tool::call(&self.tasks, &entry, target, request, state)).await;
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
                .made_for(principal)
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
