//! The last request stage for an A2A agent: it chooses what carries out each operation.

use std::time::Duration;

use attache_protocol::*;
use attache_transport::internal::{Follower, Reply, TaskSource};

use super::deduplicate::PreparedSend;
use super::{CallState, Outcome, Recorder, list, send};
use crate::access::Identity;
use crate::registry::Cards;
use crate::response::ResponsePath;
use crate::settings::{CardView, Disclosure};
use crate::tasks::{Sending, Session, Subscriber, manage_push, wrong_answer};

pub(super) struct AgentCall<'a> {
    pub(super) session: Session,
    pub(super) send: PreparedSend,
    pub(super) answer_within: Option<Duration>,
    pub(super) last_event_id: Option<String>,
    pub(super) cards: &'a Cards,
    pub(super) identity: &'a Identity,
    pub(super) view: &'a CardView,
    pub(super) recorder: &'a Recorder,
    pub(super) state: &'a mut CallState,
}

impl AgentCall<'_> {
    pub(super) async fn run(mut self, request: Box<Request>) -> Result<Outcome, Error> {
        let about = self.state.task.as_ref().map(|task| task.id.clone());
        let changes_task = request.send().is_some() || request.operation() == Operation::CancelTask;
        self.session.enter_context_of(self.state.task.as_ref()).await?;
        self.send.sending.begin();
        let whole = |response| Outcome::Whole(super::CallResult::Agent(Reply::One(response)));
        let mut outcome = match *request {
            Request::SendMessage(send) => send::unary(&mut self, send.into()).await.map(whole),
            Request::SendStreamingMessage(send) => {
                Box::pin(send::streaming(&mut self, send.into())).await.map(Outcome::Stream)
            }
            Request::SubscribeToTask(subscribe) => {
                Box::pin(self.subscribe(subscribe)).await.map(Outcome::Stream)
            }
            Request::GetTask(_) | Request::CancelTask(_) => {
                Box::pin(self.one_task(request)).await.map(whole)
            }
            Request::ListTasks(list) => {
                Box::pin(list::list(&self.session, list, &mut self.state.findings))
                    .await
                    .map(Response::Tasks)
                    .map(whole)
            }
            Request::GetExtendedAgentCard(_) => {
                Box::pin(self.extended_card(request)).await.map(whole)
            }
            push => Box::pin(manage_push(&self.session, push)).await.map(whole),
        };
        if let Err(error) = &mut outcome {
            self.session.redact_error(error, &mut self.state.findings);
        }
        let task = about.as_deref().unwrap_or(&self.state.progress.task_id);
        self.state.upstream_task_id = self.session.upstream_task_id(task);
        if let Some(task) = about.filter(|_| outcome.is_ok()) {
            if self.session.entry().spec.judges_callers() {
                Box::pin(self.session.share_credential(&task)).await?;
            }
            if changes_task {
                self.session.tasks().wake_followers(&self.session.key(&task));
            }
        }
        outcome
    }

    /// Passes a whole answer through the response stages, and notes it for the receipt and the store.
    pub(super) async fn accept(
        &mut self,
        path: &mut ResponsePath,
        answer: &mut StreamResponse,
    ) -> Result<(), Error> {
        let mut checked = path.check(answer, self.session.take_repairs()).await;
        if checked.is_ok() {
            checked = path.apply_rules(answer).await;
        }
        self.state.progress = Default::default();
        // A digest of what a rule keeps from the caller could be guessed at.
        match checked.is_err() && path.has_rules() {
            true => self.state.progress.note_status(answer),
            false => self.state.progress.note(answer),
        }
        self.state.findings.merge(&path.findings);
        self.state.entry.task = path.task.take_change().or(self.state.entry.task.take());
        checked
    }

    async fn one_task(&mut self, request: Box<Request>) -> Result<Response, Error> {
        let history = if let Request::GetTask(get) = &*request { get.history_length } else { None };
        let is_cancel = request.operation() == Operation::CancelTask;
        let Response::Task(task) = self.session.ask_once(request).await? else {
            return Err(wrong_answer());
        };
        let (mut path, mut answer) =
            (self.session.response_path(self.state.task.take(), &[]), Event::Task(task).into());
        let accepted = self.accept(&mut path, &mut answer).await;
        let Some(Event::Task(mut task)) = answer.payload else { return Err(wrong_answer()) };
        match accepted {
            // The agent has canceled the task, and an error would say that it had not.
            Err(refusal) if is_cancel => task = path.without_content(&task, refusal)?,
            accepted => accepted?,
        }
        task.limit_history(history.filter(|_| self.session.fills_gaps()));
        Ok(Response::Task(task))
    }

    async fn subscribe(
        &mut self,
        request: SubscribeToTaskRequest,
    ) -> Result<Box<Subscriber>, Error> {
        let (id, session, known) = (request.id.clone(), &self.session, self.state.task.take());
        if !session.fills_gaps() {
            let Reply::Stream(events) =
                session.ask(Request::SubscribeToTask(request).into()).await?
            else {
                return Err(wrong_answer());
            };
            let (follower, path) =
                (Follower::passive(session.clone(), events), session.response_path(known, &[]));
            return Ok(Subscriber::first_of(session, (follower, None), path, Sending::default()));
        }
        let last_event_id = self.last_event_id.as_deref();
        if let Some(resumed) = last_event_id.and_then(|last| Subscriber::resume(session, &id, last))
        {
            self.state.delivery = Some(attache_store::Delivery::Resubscribe);
            return session.confirm_task_access(&id).await.map(|()| resumed);
        }
        let subscriber = Subscriber::join(session, &id, known).await?;
        // A caller that lost its stream gets the end of it, even if the task has ended since.
        if last_event_id.is_some() {
            return Ok(subscriber.until_settled());
        }
        if subscriber.progress.state.is_terminal() {
            let message =
                format!("task {id} has ended, so there is nothing to subscribe to; get it instead");
            return Err(Error::new(ErrorKind::UnsupportedOperation, message));
        }
        Ok(subscriber)
    }

    /// Where the caller's own credential is forwarded, the agent decides who may see it (§13.3).
    async fn extended_card(&self, request: Box<Request>) -> Result<Response, Error> {
        let (entry, level) = (self.session.entry(), self.identity.disclosure);
        let public = &entry.routing()?.card;
        if level == Disclosure::Public && !(entry.spec.forwards() && public.has_extended_card()) {
            let kind = if self.identity.is_anonymous() {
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
            true => match self.session.ask_once(request).await? {
                Response::Card(card) => card,
                _ => return Err(wrong_answer()),
            },
            false => AgentCard::clone(public),
        };
        self.cards.extended_card(entry, &card, level, self.view).map(Response::Card)
    }
}
