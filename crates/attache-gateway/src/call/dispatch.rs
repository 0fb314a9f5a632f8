//! The request stages after a call is admitted, which differ between an agent and a tool.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, Request};
use attache_transport::Call;
use attache_transport::internal::Claim;

use super::agent::AgentCall;
use super::approval::hold::Hold;
use super::approval::send::Approved;
use super::{CallState, Calls, Outcome, Recorder, deduplicate, ownership, quota, tool, webhook};
use crate::access::Identity;
use crate::backend::{Principal, ServerRequest, Target};
use crate::registry::Entry;
use crate::response::Asked;
use crate::settings::{CardView, Quota};
use crate::tasks::{Session, Tasks};

/// A call that its caller may make.
pub(super) struct Admitted<'a> {
    pub(super) entry: Arc<Entry>,
    pub(super) call: Call,
    pub(super) principal: Option<Arc<Principal>>,
    pub(super) asked: Asked,
    /// Set if the call must wait for approval.
    pub(super) hold: Option<Box<Hold>>,
    pub(super) approved: Option<&'a Approved>,
    pub(super) quota: Option<Quota>,
}

/// What a call to an agent needs of its caller.
pub(super) struct AgentsCaller<'a> {
    pub(super) identity: &'a Identity,
    pub(super) view: &'a CardView,
    pub(super) shares: [Option<Claim>; 2],
    pub(super) last_event_id: Option<String>,
    pub(super) answer_within: Option<Duration>,
}

impl Admitted<'_> {
    pub(super) async fn call_agent(
        self,
        calls: &Calls,
        from: AgentsCaller<'_>,
        mut request: Box<Request>,
        recorder: &Recorder,
        state: &mut CallState,
    ) -> Result<Outcome, Error> {
        let Self { entry, call, principal, asked, hold, approved, quota } = self;
        let AgentsCaller { identity, view, shares, last_event_id, answer_within } = from;
        let (Tasks { store, responses, .. }, caller) = (&*calls.tasks, &identity.caller);
        // The agent sees one client, so only the gateway can keep callers' tasks apart.
        state.task = ownership::check(store, &entry.name, &caller.name, &mut request).await?;
        // The agent would fetch these URLs from inside its own network.
        responses.links.check_request(&calls.egress, &request).await?;
        let session = Session::new(&calls.tasks, entry, &caller.name, identity.disclosure, call)?
            .made_with(caller)
            .made_for(principal)
            .answering(asked)
            .holding(shares);
        let push = webhook::take(&session, &mut request);
        // A message that is sent again must not start a second task. Its context is claimed at the
        // same time, because on PostgreSQL each of the two is a round trip.
        let (agent, task) = (&session.entry().name, state.task.as_ref());
        let idempotency = Some(&calls.idempotency).filter(|it| !it.is_off() && approved.is_none());
        let ((), send) = tokio::try_join!(
            ownership::claim_context(store, agent, session.caller(), &request, task),
            deduplicate::check(idempotency, &session, &request, push, &mut state.detail),
        )?;
        let is_new = send.first.is_none();
        if let Some(quota) = quota.filter(|_| is_new) {
            Box::pin(quota::count(store, &caller.name, quota)).await?;
        }

        let cards = &*calls.cards;
        let agent_call = AgentCall {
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
        match (hold.filter(|_| is_new), approved) {
            (Some(hold), _) => Box::pin(hold.send(agent_call, *request)).await,
            (_, Some(approved)) => Box::pin(approved.send(agent_call, *request)).await,
            _ => agent_call.run(request).await,
        }
    }

    pub(super) async fn call_tool(
        self,
        tasks: &Tasks,
        identity: &Identity,
        request: Box<ServerRequest>,
        recorder: &Recorder,
        state: &mut CallState,
    ) -> Result<Outcome, Error> {
        let Self { entry, call, principal, asked, hold, approved, quota } = self;
        let (caller, level, principal) =
            (&identity.caller.name, identity.disclosure, principal.as_deref());
        let target = Target { entry: &entry, caller, level, call: &call, principal };
        if let Some(quota) = quota {
            quota::count(&tasks.store, caller, quota).await?;
        }
        match (hold, approved) {
            (Some(hold), _) => hold.tool_call(tasks, recorder, *request, state).await,
            (_, Some(it)) => {
                it.tool_call(tasks, recorder, (&entry, target, request, asked), state).await
            }
            _ => tool::call(tasks, &entry, target, request, asked, state).await,
        }
    }
}
