//! Sends and subscriptions: once only, and with the waiting, streaming and push that the agent lacks.

use std::time::Duration;

use attache_protocol::*;
use attache_store::{Delivery, Entry, TaskRecord};
use attache_transport::internal::{Follower, Reply};
use tokio::time::{Instant, sleep};

use super::recorder::Findings;
use super::retry::{First, Ticket};
use super::upstream::wrong_answer;
use super::{Upstream, Verifier};
use crate::feeds::Subscriber;

/// What is left to do for a send once the agent has said what came of it.
#[derive(Default)]
pub(crate) struct Sending {
    ticket: Option<Ticket>,
    push: Option<TaskPushNotificationConfig>,
}

impl Sending {
    /// Whether a retry would not yet find what came of the send.
    pub(crate) fn is_new(&self) -> bool {
        self.ticket.is_some()
    }

    /// Called with each event of the send's stream before anyone sees it, and with the task's new record.
    pub(crate) async fn note(
        &mut self,
        upstream: &Upstream,
        event: &StreamResponse,
        task: Option<TaskRecord>,
    ) -> Result<(), Error> {
        let ((id, context), mut entry) = (event.ids(), Entry { task, ..Entry::default() });
        let first = match &event.payload {
            _ if self.ticket.is_none() => None,
            Some(Event::Message(message)) => Some(First::message(message)),
            _ => (!id.is_empty()).then(|| First::Task(id.into())),
        };
        if let Some(First::Task(_)) = first {
            entry.retry_key = self.ticket.as_ref().map(|ticket| ticket.key);
        }
        if id.is_empty() && !context.is_empty() {
            let claimed = upstream
                .gateway()
                .store
                .claim_context(&upstream.entry().name, context, upstream.caller())
                .await;
            claimed.map_err(crate::problem::store_failed)?;
        }
        let stored = upstream.store(entry).await;
        if let Some((first, ticket)) = first.and_then(|first| Some((first, self.ticket.take()?))) {
            ticket.settle(first);
        }
        stored.and(self.start_push(upstream, id).await)
    }

    pub(crate) fn fail(&mut self, upstream: &Upstream, error: &Error) {
        if let Some((ticket, first)) = self.ticket.take().zip(First::failure(error, upstream)) {
            ticket.settle(first);
        }
    }

    async fn start_push(&mut self, upstream: &Upstream, task: &str) -> Result<(), Error> {
        let Some(config) = self.push.take_if(|_| !task.is_empty()) else { return Ok(()) };
        // Named after its task, so that a retry replaces it.
        let config =
            if config.id.is_empty() { config.with_id(task.replace('/', "-")) } else { config };
        Box::pin(upstream.add_push_config(config.with_task_id(task))).await.map(drop)
    }
}

const REPEAT: &str = "a repeat of an earlier message, which was not sent again";

impl Upstream {
    /// Returns what came of the first send, if this is a repeat.
    async fn prepare(
        &self,
        send: &mut SendMessageRequest,
        findings: &mut Findings,
    ) -> (Sending, Option<First>) {
        let configuration = send.configuration.as_mut().filter(|_| self.fills());
        // The agent never learns the webhook.
        let push = configuration
            .and_then(|configuration| configuration.task_push_notification_config.take());
        match self.gateway().retries.enter(self, send).await {
            Ok(ticket) => (Sending { ticket: Some(ticket), push }, None),
            Err(first) => {
                findings.detail = Some(REPEAT.into());
                (Sending { ticket: None, push }, Some(first))
            }
        }
    }

    async fn repeat(&self, first: First, history: Option<i32>) -> Result<Answer, Error> {
        match first {
            First::Task(id) => self.get_task(&id, history).await.map(Answer::Task),
            First::Message(message) => {
                self.confirm_access().await.map(|()| Answer::Message(Message::clone(&message)))
            }
            First::Unknown(error) => Err(error),
        }
    }

    /// Has the agent check a forwarded credential, where there is no task of the caller's to ask for.
    pub(super) async fn confirm_access(&self) -> Result<(), Error> {
        if !self.entry().spec.forward_auth {
            return Ok(());
        }
        match self.get_task(&uuid::Uuid::new_v4().to_string(), Some(0)).await {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Unauthenticated
                        | ErrorKind::PermissionDenied
                        | ErrorKind::Unavailable
                        | ErrorKind::Timeout
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn send(
        &self,
        mut send: SendMessageRequest,
        findings: &mut Findings,
    ) -> Result<Response, Error> {
        let (mut sending, first) = self.prepare(&mut send, findings).await;
        let wanted = send.configuration.clone().unwrap_or_default();
        // Notifications need the task's id, and must not wait for a call that may time out.
        if sending.push.is_some() && findings.known.is_none() {
            send.configuration.get_or_insert_default().return_immediately = true;
        }
        let answered = match first {
            Some(first) => Box::pin(self.repeat(first, wanted.history_length))
                .await
                .map(|answer| Response::Sent(answer.into())),
            None => self.ask_once(Request::SendMessage(send)).await,
        };
        let Response::Sent(mut sent) = answered.inspect_err(|error| sending.fail(self, error))?
        else {
            return Err(wrong_answer());
        };
        match &mut sent.payload {
            Some(Answer::Task(task)) => {
                findings.entry.retry_key = sending.ticket.as_ref().map(|ticket| ticket.key);
                let accepted = self
                    .accept_task(
                        task,
                        wanted.history_length,
                        &wanted.accepted_output_modes,
                        findings,
                    )
                    .await;
                // A send is remembered with its task's record, changed or not.
                if sending.is_new() && findings.entry.task.is_none() && accepted.is_ok() {
                    findings.entry.task.clone_from(&findings.known);
                }
                let first = match &accepted {
                    Ok(()) => Some(First::Task(task.id.as_str().into())),
                    Err(error) => First::failure(error, self),
                };
                findings.first = sending.ticket.take().zip(first);
                accepted?;
                let is_under_way =
                    matches!(task.state(), TaskState::Submitted | TaskState::Working);
                let waits = self.fills() && !wanted.return_immediately && is_under_way;
                if waits || sending.push.is_some() {
                    Box::pin(self.commit(findings)).await?;
                    sending.start_push(self, &task.id).await?;
                }
                if waits {
                    findings.delivery = Some(Delivery::Poll);
                    *task =
                        Box::pin(self.wait_until_settled(&task.id, wanted.history_length)).await?;
                    self.accept_task(
                        task,
                        wanted.history_length,
                        &wanted.accepted_output_modes,
                        findings,
                    )
                    .await?;
                }
            }
            Some(Answer::Message(message)) => {
                findings.first =
                    sending.ticket.take().map(|ticket| (ticket, First::message(message)));
                findings.progress.context_id.clone_from(&message.context_id);
                findings.progress.task_id.clone_from(&message.task_id);
                findings.entry.context_id =
                    Some(message.context_id.clone()).filter(|context| !context.is_empty());
                let mut verifier =
                    Verifier::new(self, findings.known.as_ref(), &wanted.accepted_output_modes);
                verifier.check_message(message);
                findings.entry.task = self
                    .task_change(&mut findings.known, (&message.task_id, &message.context_id), None)
                    .await?;
                verifier.conclude(&mut findings.violations)?;
            }
            _ => return Err(wrong_answer()),
        }
        Ok(Response::Sent(sent))
    }

    /// Stores the task's owner ahead of the receipt, since others are about to need it.
    async fn commit(&self, findings: &mut Findings) -> Result<(), Error> {
        self.store(std::mem::take(&mut findings.entry)).await?;
        if let Some((ticket, first)) = findings.first.take() {
            ticket.settle(first);
        }
        Ok(())
    }

    async fn wait_until_settled(&self, id: &str, history: Option<i32>) -> Result<Task, Error> {
        let patience = self.entry().timeout();
        let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(20));
        let mut last_answer = Instant::now();
        while Instant::now() < deadline {
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_secs(2));
            match self.get_task(id, history).await {
                Ok(task) if task.state().is_settled() => return Ok(task),
                Ok(_) => last_answer = Instant::now(),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::RateLimited)
                        && last_answer.elapsed() < Duration::from_secs(30) => {}
                Err(error) => return Err(error),
            }
        }
        let message = format!(
            "task {id} is still running after the agent's time-out of {patience:?}; get it or subscribe to it"
        );
        Err(Error::new(ErrorKind::Timeout, message))
    }

    pub(super) async fn send_streaming(
        &self,
        mut send: SendMessageRequest,
        findings: &mut Findings,
    ) -> Result<Box<Subscriber>, Error> {
        let (mut sending, first) = self.prepare(&mut send, findings).await;
        let wanted = send.configuration.clone().unwrap_or_default();
        findings.history = wanted.history_length.filter(|_| self.fills());
        if let Some(first) = first {
            findings.delivery = Some(Delivery::Resubscribe);
            return match first {
                First::Task(id) => {
                    let subscriber =
                        Subscriber::join(self, &id, findings.known.take()).await?.until_settled();
                    sending.start_push(self, &id).await.map(|()| subscriber)
                }
                other => Ok(Subscriber::of_one(self, self.repeat(other, None).await?.into())),
            };
        }
        let follower = match self.fills() {
            true => Follower::send(self.clone(), send).await.map_err(Error::from),
            false => self.follow_passively(Request::SendStreamingMessage(send)).await,
        };
        let follower = follower.inspect_err(|error| sending.fail(self, error))?;
        Ok(Subscriber::lead(
            self,
            follower,
            findings.known.take(),
            &wanted.accepted_output_modes,
            sending,
        ))
    }

    pub(super) async fn subscribe(
        &self,
        request: SubscribeToTaskRequest,
        last_event_id: Option<String>,
        findings: &mut Findings,
    ) -> Result<Box<Subscriber>, Error> {
        let id = request.id.clone();
        if !self.fills() {
            let follower = self.follow_passively(Request::SubscribeToTask(request)).await?;
            return Ok(Subscriber::lead(
                self,
                follower,
                findings.known.take(),
                &[],
                Sending::default(),
            ));
        }
        if let Some(resumed) =
            last_event_id.as_deref().and_then(|last| Subscriber::resume(self, &id, last))
        {
            findings.delivery = Some(Delivery::Resubscribe);
            return self.confirm_task_access(&id).await.map(|()| resumed);
        }
        let subscriber = Subscriber::join(self, &id, findings.known.take()).await?;
        // A caller that lost its stream is owed the end of it.
        if subscriber.progress.state.is_terminal() && last_event_id.is_none() {
            let message =
                format!("task {id} has ended, so there is nothing to subscribe to; get it instead");
            return Err(Error::new(ErrorKind::UnsupportedOperation, message));
        }
        Ok(if last_event_id.is_some() { subscriber.until_settled() } else { subscriber })
    }

    /// Under forwarded credentials, nothing is answered from the gateway's memory alone.
    pub(crate) async fn confirm_task_access(&self, id: &str) -> Result<(), Error> {
        if self.entry().spec.forward_auth {
            self.get_task(id, Some(1)).await.map(drop)
        } else {
            Ok(())
        }
    }

    async fn follow_passively(&self, request: Request) -> Result<Follower<Self>, Error> {
        match self.ask(request).await? {
            Reply::Stream(events) => Ok(Follower::passive(self.clone(), events)),
            Reply::One(_) => Err(wrong_answer()),
        }
    }
}
