//! Second tries for agents whose card, or whose error, does not say what is the case.
//!
//! Each follows a refusal, so no agent is given a message that it has already taken on.

use std::sync::atomic::Ordering;

use attache_protocol::answer::Collector;
use attache_protocol::*;

use super::{Client, Target};
use crate::agent::Reply;
use crate::failure::Failure;
use crate::{Call, Events};

/// Whether `operation` changes nothing at the agent, so that it may be sent twice.
pub fn is_read(operation: Operation) -> bool {
    use Operation::*;
    matches!(
        operation,
        GetTask
            | ListTasks
            | SubscribeToTask
            | GetTaskPushNotificationConfig
            | ListTaskPushNotificationConfigs
            | GetExtendedAgentCard
    )
}

/// Whether `error` is how an agent refuses a version that it does not speak.
pub fn refuses_version(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::VersionNotSupported | ErrorKind::MethodNotFound)
        || matches!(error.received_as(), Some("UNIMPLEMENTED"))
        || (error.kind(), error.received_as()) == (ErrorKind::InvalidAgentResponse, Some("404"))
}

/// Whether `error` says that the endpoint does not take the method. A web framework that checks
/// the method itself answers with an HTTP status, which JSON-RPC has no use for.
fn refuses_method(call: &Call, error: &Error) -> bool {
    let is_rpc = call.dialect_used().is_some_and(|dialect| dialect.binding == Binding::JsonRpc);
    error.kind() == ErrorKind::MethodNotFound
        || is_rpc && matches!(error.received_as(), Some("400" | "422"))
}

impl Client {
    pub(super) async fn after_refusal(
        &self,
        call: &Call,
        request: Box<Request>,
        refusal: Error,
    ) -> Result<Reply, Failure> {
        if refuses_version(&refusal) && self.switch_version(call).await {
            return self.exchange(self.targets(), call, &mut Some(request)).await;
        }
        match *request {
            Request::SendMessage(send) if self.card.streams() && refuses_method(call, &refusal) => {
                self.send_by_stream(call, send, refusal).await
            }
            request => Err(Failure::Refused(self.explain(call, &request, refusal).await)),
        }
    }

    /// Moves to the other version if the agent refuses the one on its card and speaks that.
    async fn switch_version(&self, call: &Call) -> bool {
        let Some(other) = &self.other_version else { return false };
        let is_spoken = async |targets| {
            // The task cannot exist, so nothing happens at the agent.
            let probed = self.get_task_at(targets, call, "attache-version-probe").await;
            probed.is_err_and(|error| error.kind() == ErrorKind::TaskNotFound)
        };
        let switches = !is_spoken(&self.targets).await && is_spoken(&other.targets).await;
        if switches {
            other.is_in_use.store(true, Ordering::Relaxed);
        }
        switches
    }

    async fn get_task_at(&self, targets: &[Target], call: &Call, id: &str) -> Result<Reply, Error> {
        let request =
            Request::GetTask(GetTaskRequest::default().with_id(id).with_history_length(1));
        Ok(self.exchange(targets, &call.again(), &mut Some(Box::new(request))).await?)
    }

    /// Some endpoints take only streamed sends.
    async fn send_by_stream(
        &self,
        call: &Call,
        send: SendMessageRequest,
        refusal: Error,
    ) -> Result<Reply, Failure> {
        let request = Box::new(Request::SendStreamingMessage(send));
        match self.exchange(self.targets(), call, &mut Some(request)).await {
            Ok(Reply::Stream(events)) => collect(events).await.map_err(Failure::MaybeApplied),
            Err(Failure::Refused(error)) if refuses_method(call, &error) => {
                Err(Failure::Refused(refusal))
            }
            other => other,
        }
    }

    /// 0.3 has no error for a message to a task that has ended, and its agents send a generic one.
    async fn explain(&self, call: &Call, request: &Request, refusal: Error) -> Error {
        let is_generic =
            matches!(
                refusal.kind(),
                ErrorKind::InvalidParams | ErrorKind::InvalidRequest | ErrorKind::Internal
            ) && call.dialect_used().is_some_and(|dialect| dialect.version == Version::V0_3);
        let Some(id) = request.send().and(request.task_id()).filter(|_| is_generic) else {
            return refusal;
        };
        match self.get_task_at(self.targets(), call, id).await {
            Ok(Reply::One(Response::Task(task))) if task.state().is_terminal() => {
                task_has_ended(id, refusal)
            }
            _ => refusal,
        }
    }
}

/// The error that 1.0 prescribes for a message to a task in a terminal state (§3.1.1).
pub fn task_has_ended(id: &str, refusal: Error) -> Error {
    let message = format!(
        "task {id} has ended and takes no more messages; send one with only its contextId to go on"
    );
    refusal.restated(ErrorKind::UnsupportedOperation, message)
}

/// The whole answer that a send's stream adds up to.
pub(super) async fn collect(mut events: Events) -> Result<Reply, Error> {
    let mut collector = Collector::default();
    while let Some(event) = events.next().await.transpose()? {
        collector.push(&event);
        let is_update = matches!(event.payload, Some(Event::StatusUpdate(_)));
        let has_ended =
            |task: &Task| task.state().is_terminal() || is_update && task.state().is_settled();
        if collector.task().is_some_and(has_ended) {
            break;
        }
    }
    let empty = || Error::new(ErrorKind::InvalidAgentResponse, "the agent's stream was empty");
    Ok(Reply::One(Response::Sent(collector.answer.ok_or_else(empty)?.into())))
}
