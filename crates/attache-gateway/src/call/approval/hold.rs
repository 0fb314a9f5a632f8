//! The stage that stores a request in place of sending it, and gives its caller a task that waits.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::*;
use attache_store::{Held, HeldBounds, Receipt, TaskKey};
use attache_transport::Call;
use attache_transport::internal::Reply;

use super::{Envelope, HeldCall, HeldRequest, Reason, Summary, request_place, summary_place};
use crate::access::Identity;
use crate::backend::{Principal, ServerRequest};
use crate::call::agent::AgentCall;
use crate::call::{CallResult, CallState, Outcome, Recorder};
use crate::mcp::Params;
use crate::problem::{internal, store_failed};
use crate::registry::Entry;
use crate::rules::Rule;
use crate::tasks::{FirstSend, NamedTask, Reservation, Subscriber, Tasks};

const BOUNDS: HeldBounds = HeldBounds { requests: 1000, bytes: 256 << 20 };

/// A call that rules want approved.
pub(in crate::call) struct Hold {
    rules: Vec<Arc<Rule>>,
    envelope: Envelope,
}

impl Hold {
    /// `call` has the headers for the agent by now. `token` is the one that it came with.
    pub(in crate::call) fn new(
        rules: Vec<Arc<Rule>>,
        entry: &Entry,
        identity: &Identity,
        call: &Call,
        principal: Option<Arc<Principal>>,
        token: Option<&str>,
    ) -> Box<Self> {
        let (headers, query) = call.to_send();
        let headers = headers.iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
        });
        let token = token.map(|token| ("attache-delegation".into(), token.into()));
        let envelope = Envelope {
            level: identity.disclosure,
            claims: identity.caller.claims.clone(),
            principal,
            headers: (headers.chain(token).collect(), query.to_vec()),
            extensions: call.extensions().to_vec(),
            address: entry.spec.address(),
        };
        Box::new(Self { rules, envelope })
    }

    pub(in crate::call) async fn send(
        self,
        mut call: AgentCall<'_>,
        request: Request,
    ) -> Result<Outcome, Error> {
        let streams = request.operation().is_streaming();
        let (Request::SendMessage(send) | Request::SendStreamingMessage(send)) = request else {
            return Err(internal("only a send is held"));
        };
        let context = String::from_iter(send.message.iter().map(|message| &*message.context_id));
        let (session, sending) = (&call.session, &mut call.send.sending);
        let request = HeldRequest::Send { send: Box::new(send), streams };
        let task =
            self.store(session.tasks(), call.recorder, &context, request, call.state).await?;
        let mut entry = std::mem::take(&mut call.state.entry);
        entry.retry_key = sending.reservation.as_mut().map(Reservation::key_for_entry);
        let stored = session.store(entry).await;
        if let Some(reservation) = sending.reservation.take() {
            reservation.settle(FirstSend::Task(task.id.as_str().into()));
        }
        stored?;
        sending.start_push(session, &task.id).await?;
        Ok(match streams {
            true => Outcome::Stream(Subscriber::of_one(session, Event::Task(task).into())),
            false => Outcome::Whole(CallResult::Agent(Reply::One(Response::Sent(
                Answer::Task(task).into(),
            )))),
        })
    }

    pub(in crate::call) async fn tool_call(
        self,
        tasks: &Tasks,
        recorder: &Recorder,
        request: ServerRequest,
        state: &mut CallState,
    ) -> Result<Outcome, Error> {
        let (params, abilities) = (request.params, request.client.declared);
        if params.method.completes() || params.answers.is_some() {
            let message = "a rule asks for approval of this, and a completion or an answer to a server's question cannot wait for that";
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        // The caller's `_meta` is left out, since the approver is not shown it.
        let Params { method, name, arguments, .. } = params;
        let request = HeldRequest::Tool {
            name,
            arguments: arguments.unwrap_or_default().into(),
            method,
            abilities,
        };
        let task = self.store(tasks, recorder, "", request, state).await?;
        Ok(Outcome::Whole(CallResult::HeldTool(task)))
    }

    /// Leaves the task's record in `state`, to be stored.
    async fn store(
        self,
        tasks: &Tasks,
        recorder: &Recorder,
        context: &str,
        request: HeldRequest,
        state: &mut CallState,
    ) -> Result<Task, Error> {
        let Self { rules, envelope } = self;
        let mut receipt = Receipt {
            on_behalf_of: recorder.on_behalf_of.get().cloned(),
            ..Receipt::clone(&recorder.receipt)
        };
        state.findings.write_in(&mut receipt);
        let wait = rules.iter().map(|rule| rule.expiry()).min().unwrap_or_default();
        let expires =
            Timestamp::from_unix_millis(Timestamp::now().unix_millis() + wait.as_millis() as i64);
        let why = Vec::from_iter(
            rules.iter().map(|rule| rule.explain("A rule of the gateway asks for it")),
        );
        let why = format!(
            "This request is waiting for approval: {}. It goes on by itself once it is approved, so do not send it again. It expires at {expires}.",
            why.join("; ")
        );
        let (named, task) = NamedTask::held(context, &why, expires)?;

        let key = TaskKey { agent: receipt.agent.clone(), task: named.id.clone() };
        let (caller, id) = (receipt.caller.clone().unwrap_or_default(), receipt.id.clone());
        let record = NamedTask::record(&task, &key.agent, &caller);
        let reason = |rule: &Arc<Rule>| Reason {
            name: rule.body.name.clone(),
            message: rule.body.message.clone(),
        };
        let event = serde_json::json!({
            "id": key.task, "agent": key.agent, "caller": caller, "state": "waiting", "receiptId": id,
            "onBehalfOf": receipt.on_behalf_of, "tool": receipt.tool, "expires": expires,
            "rules": Vec::from_iter(rules.iter().map(reason)),
        });
        let summary = Summary { receipt, rules: rules.iter().map(reason).collect() };
        let summary = tasks.vault.seal(&summary_place(&key), &summary)?;
        let request = tasks.vault.seal(&request_place(&key), &HeldCall { request, envelope })?;
        let (sealed, held) =
            (tasks.named.seal(&key, &named)?, Held { key, caller, receipt: id, expires, summary });
        if !tasks.store.hold(held, sealed, request, BOUNDS).await.map_err(store_failed)? {
            let message = format!(
                "this request needs approval, and its caller has {} requests or {} MiB waiting already; cancel some, or wait until they are decided",
                BOUNDS.requests,
                BOUNDS.bytes >> 20
            );
            return Err(Error::new(ErrorKind::RateLimited, message)
                .with_retry_after(Duration::from_mins(1)));
        }
        crate::audit::notify(tasks.store.clone(), "approval", event).await;
        recorder.name_task(&task.id);
        state.progress.note_task(&task);
        state.entry.task = Some(record);
        state.add_detail(Some("it waits for approval, and has not been sent".into()));
        Ok(task)
    }
}
