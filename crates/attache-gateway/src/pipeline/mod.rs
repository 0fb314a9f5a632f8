//! The life of a call. Whatever it came in by, it passes these stages in this order.

mod admit;
mod detached;
mod files;
mod list;
mod ownership;
mod recorder;
mod retry;
mod send;
mod stream;
mod tool;
mod upstream;
mod verify;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::*;
use attache_store::{Leg, TaskRecord};
use attache_transport::Call;
use attache_transport::internal::{Progress, Reply};

pub(crate) use admit::no_such_agent;
use detached::Detached;
pub(crate) use files::FileGuard;
use recorder::{Findings, Recorder};
pub(crate) use recorder::{compat_mode, new_receipt};
pub(crate) use retry::Retries;
pub(crate) use send::Sending;
pub(crate) use tool::{ToolCall, no_such_tool};
pub(crate) use upstream::{Upstream, hide, without_secrets};
pub(crate) use verify::{DataSchema, Verifier};

use crate::access::Identity;
use crate::feeds::Subscriber;
use crate::problem::store_failed;
use crate::web::Entrance;
use crate::{Disclosure, Gateway};

/// A call that is still open after this long gets a record, in case the gateway dies under it.
const OPENING_RECORD_AFTER: Duration = Duration::from_secs(1);

/// A call as it came in. One that could not be read or identified still leaves a receipt.
pub(crate) struct Arrival {
    pub(crate) agent: String,
    pub(crate) entrance: Entrance,
    pub(crate) identity: Result<Identity, Error>,
    pub(crate) call: Call,
    pub(crate) inbound: Leg,
    pub(crate) operation: Option<Operation>,
    pub(crate) request: Result<Request, Error>,
}

#[allow(clippy::large_enum_variant)]
enum Outcome {
    Whole(Response),
    Stream(Box<Subscriber>),
}

impl Gateway {
    /// The call runs to its end even if its caller leaves, so that its task has an owner and a
    /// retry can find it.
    pub(crate) fn call(
        self: &Arc<Self>,
        arrival: Arrival,
    ) -> impl Future<Output = Result<Reply, Error>> + use<> {
        // An `async fn` keeps each argument twice, and the size of this future shows in the CPU
        // time of a call. Hence the boxes, here and around the rarer stages.
        let (gateway, arrival) = (Arc::clone(self), Box::new(arrival));
        Detached::new(|| gateway.run_and_record(arrival), self.loose_ends.clone())
    }

    async fn run_and_record(self: Arc<Self>, mut arrival: Box<Arrival>) -> Result<Reply, Error> {
        let recorder = Recorder::begin(&self, &mut arrival);
        let mut findings = Findings::default();
        let outcome = {
            let mut stages = pin!(self.stages(arrival, &mut findings));
            match tokio::time::timeout(OPENING_RECORD_AFTER, &mut stages).await {
                Ok(outcome) => outcome,
                Err(_) => tokio::join!(stages, recorder.open()).0,
            }
        };
        match outcome {
            Ok(Outcome::Stream(subscriber)) => {
                Box::pin(stream::relay(subscriber, recorder, findings)).await
            }
            Ok(Outcome::Whole(response)) => {
                recorder.note_losses(&response);
                recorder.close(findings, None).await.map(|()| Reply::One(response))
            }
            Err(error) => {
                let _ = recorder.close(findings, Some(&error)).await;
                Err(error)
            }
        }
    }

    async fn stages(
        self: &Arc<Self>,
        arrival: Box<Arrival>,
        findings: &mut Findings,
    ) -> Result<Outcome, Error> {
        let Arrival { agent, entrance, identity, call, request, .. } = *arrival;
        let identity = identity?;
        // Before anything that costs more, and for broken requests too.
        findings.permit = Some((identity.caller.permit()?, Arc::clone(&identity.caller)));
        // A call that could leave no receipt must not reach the agent.
        self.store.health().map_err(store_failed)?;
        // A broken gRPC request does not get as far as naming its agent.
        if let ("", Err(error)) = (agent.as_str(), &request) {
            return Err(error.clone());
        }
        // An agent that the caller may not use must look absent whatever was asked of it.
        let entry = self.visible_agent(&agent, &identity, &mut findings.detail).await?;
        let mut request = request?;
        self.admit(&entry, &identity, &call, &mut request)?;
        let last_event_id = call.header("last-event-id").map(str::to_owned);
        let upstream = Upstream::for_call(self, entry, &identity, call)?;
        // The agent sees one client, so only the gateway can keep callers apart.
        findings.known = upstream.authorize(&request).await?;
        // The agent would fetch these from inside its own network.
        self.files.check_request(self.http.egress(), &request).await?;
        let touched = findings.known.as_ref().map(|task| task.id.clone());
        let changes_task = request.send().is_some() || request.operation() == Operation::CancelTask;

        let outcome = match request {
            Request::SendMessage(send) => upstream.send(send, findings).await.map(Outcome::Whole),
            Request::SendStreamingMessage(send) => {
                Box::pin(upstream.send_streaming(send, findings)).await.map(Outcome::Stream)
            }
            Request::SubscribeToTask(subscribe) => {
                Box::pin(upstream.subscribe(subscribe, last_event_id, findings))
                    .await
                    .map(Outcome::Stream)
            }
            Request::GetTask(_) | Request::CancelTask(_) => {
                Box::pin(upstream.one_task(request, findings)).await.map(Outcome::Whole)
            }
            Request::ListTasks(list) => {
                Box::pin(upstream.list(list)).await.map(Response::Tasks).map(Outcome::Whole)
            }
            Request::GetExtendedAgentCard(_) => {
                Box::pin(upstream.extended_card(request, &identity, &entrance))
                    .await
                    .map(Response::Card)
                    .map(Outcome::Whole)
            }
            push => Box::pin(upstream.manage_push(push)).await.map(Outcome::Whole),
        }?;
        if let Some(task) = touched {
            // Whoever follows the task gets the credential that has just worked, and looks again.
            Box::pin(upstream.tell_followers(&task, changes_task)).await?;
        }
        Ok(outcome)
    }
}

impl Upstream {
    async fn one_task(&self, request: Request, findings: &mut Findings) -> Result<Response, Error> {
        let history = if let Request::GetTask(get) = &request { get.history_length } else { None };
        let mut task = self.ask_for_task(request).await?;
        self.accept_task(&mut task, history, &[], findings).await?;
        Ok(Response::Task(task))
    }

    /// Checks a task that is about to be a caller's answer, and notes it for the receipt and the store.
    async fn accept_task(
        &self,
        task: &mut Task,
        history: Option<i32>,
        modes: &[String],
        findings: &mut Findings,
    ) -> Result<(), Error> {
        let mut verifier = Verifier::new(self, findings.known.as_ref(), modes);
        verifier.check_task(task);
        findings.progress = Progress::default();
        findings.progress.note_task(task);
        let change: Option<TaskRecord> = self
            .task_change(&mut findings.known, (&task.id, &task.context_id), task.status.as_ref())
            .await?;
        findings.entry.task = change.or(findings.entry.task.take());
        if self.fills() {
            task.limit_history(history);
        }
        verifier.conclude(&mut findings.violations)
    }

    /// Where the caller's own credential is forwarded, the agent decides who may see it (§13.3).
    async fn extended_card(
        &self,
        request: Request,
        identity: &Identity,
        entrance: &Entrance,
    ) -> Result<AgentCard, Error> {
        let (entry, public) = (self.entry(), &self.entry().terms()?.card);
        if identity.disclosure == Disclosure::Public
            && !(entry.spec.forward_auth && public.has_extended_card())
        {
            let kind = if identity.is_anonymous() {
                ErrorKind::Unauthenticated
            } else {
                ErrorKind::PermissionDenied
            };
            return Err(Error::new(
                kind,
                "the extended card needs a gateway key made with `--disclose extended`",
            ));
        }
        let card = match public.has_extended_card() {
            true => match self.ask_once(request).await? {
                Response::Card(card) => card,
                _ => return Err(upstream::wrong_answer()),
            },
            false => AgentCard::clone(public),
        };
        self.gateway().extended_card(entry, &card, identity.disclosure, entrance)
    }
}
