//! The life of a call. Whatever it came in by, and whatever it goes to, it passes these stages.
//!
//! ```text
//! request   limit ▶ find contract ▶ authorize ▶ rules ▶ credentials ▶ chain ▶ (ownership ▶ links ▶ deduplicate) ▶ quota ▶ backend
//! response  store receipt ◀ rules ◀ check links ◀ (record task ◀ verify) ◀ repair ◀──────────────────────────────────── backend
//! ```
//!
//! The stages in brackets are about tasks and messages, which a tool call does not have. `dispatch`
//! runs the request stages from there on.
//! `ingress` decodes and identifies before this, and encodes after it. The response stages are in
//! `response`, because events that outlive their call pass them too.

mod agent;
pub(crate) mod approval;
mod authorize;
mod cancel;
mod capture;
mod chain;
mod contract;
mod credentials;
mod deduplicate;
mod detached;
mod dispatch;
mod inbound;
mod late_answer;
mod list;
mod ownership;
mod quota;
mod receipt;
mod rules;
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

use approval::hold::Hold;
pub(crate) use cancel::cancel_for_operator;
use capture::Capture;
pub use capture::{CapturedCall, CapturedSide};
pub(crate) use capture::{keep_deleting_captures, read_capture};
use chain::Child;
pub(crate) use chain::cascade::keep_canceling;
pub(crate) use chain::{Chains, ClaimStore, Tokens};
pub(crate) use contract::{AgentResolver, no_such_agent, not_listed};
pub(crate) use detached::Detached;
use dispatch::{Admitted, AgentsCaller};
pub(crate) use inbound::{CallKind, CallResult, InboundCall, Origin};
pub(crate) use receipt::Receipts;
use receipt::Recorder;
use state::{CallState, Outcome};

use crate::problem::store_failed;
use crate::registry::Cards;
use crate::response::Asked;
use crate::tasks::{IdempotencyCache, Tasks};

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
        let entry = entry.map_err(|error| kind.if_absent(error))?;
        if entry.spec.capture_until().is_some() && kind.has_backend() {
            recorder.capture.get_or_init(|| Capture::begin(self, &entry, &call, &kind));
        }

        // Authorize, by the policy, the caller's rights and what the card offers.
        authorize::check(&self.agents.registry.policy(), &entry, &identity, &call, &mut kind)?;
        if !kind.has_backend() {
            return Box::pin(tool::without_backend(kind, Some(entry))).await;
        }
        let (caller, on_behalf_of) = (&identity.caller, recorder.on_behalf_of.get());
        let (principal, approved) = match &origin {
            Origin::Caller(_) => {
                (credentials::principal(&call, &entry, &identity, on_behalf_of), None)
            }
            Origin::Gateway(own) => (own.principal.clone(), None),
            Origin::Approved(it) => {
                (it.check(&entry, on_behalf_of).map(|()| it.principal.clone())?, Some(&**it))
            }
        };

        // Apply the operators' rules. The cancellations that the gateway makes itself pass none.
        let mut asker = None;
        if link.is_some() || caller.claims.is_some() || caller.team.is_some() {
            asker =
                Some(Box::pin(self.chains.asker(link.as_deref(), &identity, on_behalf_of)).await?);
        }
        let mut ruled = rules::Ruled::default();
        if let Some(set) =
            responses.rules.in_force().filter(|_| !matches!(origin, Origin::Gateway(_)))
        {
            let who = (caller.name.as_str(), asker.as_deref());
            ruled =
                Box::pin(rules::check(&set, &self.chains, &entry, who, &mut kind, state)).await?;
        }
        recorder.capture.get().inspect(|capture| capture.note_allowed(&call, &kind));

        // Choose which of the caller's headers go on. The gateway's own keys never do.
        let last_event_id = call.header("last-event-id").map(str::to_owned);
        credentials::forward(&mut call, &entry, &access.issuers)?;
        let hold = (approved.is_none() && !ruled.want_approval.is_empty()).then(|| {
            let token = link.as_ref().map(|link| &*link.token);
            Hold::new(ruled.want_approval, &entry, &identity, &call, principal.clone(), token)
        });
        // An agent that hangs must leave room for calls to the others.
        let agents_share = capacity.admit_to_agent(&entry.name)?;
        // Keep the chain within its limits, and give the agent the token for its own calls.
        if let Some(link) = link {
            let child = Child::of(&kind, &link, &entry, &identity, &call, principal.as_deref());
            let admit =
                self.chains.admit(&link, &recorder.receipt, &identity, child, approved.is_some());
            Box::pin(admit).await?;
        }
        self.chains.give_token(recorder, kind.starts_work(), ruled.stored_claims, &mut call);
        // A request that was approved was counted when it was held.
        let quota = caller.rights.quota.filter(|_| kind.starts_work() && approved.is_none());

        let asked = Asked { operation: kind.operation_name(), asker };
        let admitted = Admitted { entry, call, principal, asked, hold, approved, quota };
        match kind {
            CallKind::Agent { request, answer_within, .. } => {
                let shares = [Some(callers_share), Some(agents_share)];
                let caller = AgentsCaller {
                    identity: &identity,
                    view: &view,
                    shares,
                    last_event_id,
                    answer_within,
                };
                admitted.call_agent(self, caller, request?, recorder, state).await
            }
            CallKind::Server(request) => {
                Box::pin(admitted.call_tool(&self.tasks, &identity, request, recorder, state)).await
            }
            builtin => Box::pin(tool::without_backend(builtin, Some(admitted.entry))).await,
        }
    }
}
