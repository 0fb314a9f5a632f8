//! Names a task for a caller that cannot wait, and takes the agent's answer when it comes.
//!
//! That answer passes the response stages and has a receipt of its own. `tasks::named` serves all
//! later requests about the task.

use attache_protocol::answer::{self, Collector};
use attache_protocol::*;
use attache_store::{Entry, TaskKey, TaskRecord};
use attache_transport::internal::{
    Failure, Followed, Follower, Offloadable, TaskSource, end_offload, get_task, is_outage,
};
use futures_util::future::BoxFuture;

use super::CallState;
use super::agent::AgentCall;
use crate::problem::store_failed;
use crate::response::ResponsePath;
use crate::tasks::{Aliases, NamedTask, Reservation, Session, Stage, estimated_size, wrong_answer};

/// A send that the agent has not answered yet.
pub(super) type PendingSend = BoxFuture<'static, Result<FirstResponse, Failure>>;

/// The agent's first event or whole answer, with the agent's own ids.
pub(super) struct FirstResponse {
    first: StreamResponse,
    /// `None` for a whole answer.
    rest: Option<Follower<Session>>,
}

impl FirstResponse {
    pub(super) fn of_stream((follower, first): (Follower<Session>, Followed)) -> Self {
        Self { first: first.event, rest: Some(follower) }
    }

    pub(super) fn of_whole(sent: Result<SendMessageResponse, Failure>) -> Result<Self, Failure> {
        let answer = sent?.payload.ok_or_else(|| Failure::MaybeApplied(wrong_answer()))?;
        Ok(Self { first: answer.into(), rest: None })
    }
}

/// What is still needed of a send after it has left.
pub(super) struct SendDetails {
    context_id: String,
    modes: Vec<String>,
}

impl SendDetails {
    pub(super) fn of(send: &SendMessageRequest) -> Self {
        let context_id = send.message.iter().map(|message| &*message.context_id).collect();
        let modes = send.configuration.iter().flat_map(|it| it.accepted_output_modes.clone());
        Self { context_id, modes: modes.collect() }
    }
}

/// Returns the task to answer with. It is stored by then, and the wait for `late` goes on behind it.
pub(super) async fn name_task(
    call: &mut AgentCall<'_>,
    request: SendDetails,
    late: PendingSend,
) -> Result<Task, Error> {
    let (session, mut recorder) = (call.session.clone(), call.recorder.continuation());
    let named = NamedTask::new(&request.context_id, &recorder.receipt.id);
    let task = named.submitted();
    let record = NamedTask::record(&task, &session.entry().name, session.caller());
    let mut state = CallState::default();
    state.progress.note_task(&task);
    recorder.note_ids(&state.progress);
    let retry_key = call.send.sending.reservation.as_mut().map(Reservation::key_for_entry);
    let stored = async {
        // The open receipt comes first, since a waiting task without one counts as lost.
        recorder.open().await?;
        session.tasks().named.create(&record.agent, &named).await?;
        session.store(Entry { task: Some(record), retry_key, ..Entry::default() }).await
    };
    if let Err(error) = stored.await {
        let _ = recorder.close(state, Some(&error)).await;
        return Err(error);
    }
    call.state.detail = Some("the agent had not named a task in time, so the gateway did".into());
    state.detail =
        Some("the agent's answer to a send for which the gateway had named the task".into());
    state.body = call.state.body.clone();
    state.findings.merge(&call.state.findings);
    let wait = async move {
        let outcome = wait_for(session, named, &request, late, &mut state).await;
        let _ = recorder.close(state, outcome.err().as_ref()).await;
    };
    call.session.tasks().background.spawn_call(Offloadable::new(Box::pin(wait)));
    Ok(task)
}

/// Takes the agent's answer for a task that is stored as waiting, and notes it in `state`.
pub(super) async fn wait_for(
    session: Session,
    named: NamedTask,
    request: &SendDetails,
    late: PendingSend,
    state: &mut CallState,
) -> Result<Task, Error> {
    let record = NamedTask::record(&named.submitted(), &session.entry().name, session.caller());
    let (key, path) = (session.key(&named.id), session.response_path(Some(record), &request.modes));
    let (aliases, answer) = Default::default();
    PendingTask { session, key, named, path, state, aliases, answer, has_failed: false }
        .run(late)
        .await
}

struct PendingTask<'a> {
    /// It works with the agent's ids, and `aliases` turns those into the gateway's.
    session: Session,
    key: TaskKey,
    named: NamedTask,
    aliases: Aliases,
    path: ResponsePath,
    state: &'a mut CallState,
    answer: Collector,
    /// The agent's stream ended in an error, or in an event that could not be read.
    has_failed: bool,
}

impl PendingTask<'_> {
    async fn run(mut self, late: PendingSend) -> Result<Task, Error> {
        let retired = self.session.entry().state.retired.clone();
        let read = retired.run_until_cancelled(self.read(late)).await.unwrap_or_else(|| {
            Err(Error::new(
                ErrorKind::AgentNotFound,
                "an operator has removed the agent, or given it another address",
            ))
        });
        let stored = self.conclude(&read).await;
        if self.path.has_rules() {
            self.note_as_shown().await;
        }
        self.state.findings.merge(&self.path.findings);
        self.state.upstream_task_id =
            Some(self.named.upstream_id.clone()).filter(|id| !id.is_empty());
        self.session.tasks().wake_followers(&self.key);
        read.and(stored).map(|()| self.named.as_task())
    }

    /// The answer is kept as it came, and rules apply to each read of it. Its receipt must have the
    /// digests of what such a read gives.
    async fn note_as_shown(&mut self) {
        let had = std::mem::take(&mut self.state.progress);
        if let Some(mut answer) = self.answer.answer.take().map(StreamResponse::from)
            && self.path.apply_rules(&mut answer).await.is_ok()
        {
            self.state.progress.note(&answer);
        }
        let progress = &mut self.state.progress;
        (progress.task_id, progress.context_id, progress.state) =
            (had.task_id, had.context_id, had.state);
    }

    /// Reads the answer until the task settles. A stream is not dropped earlier, since some agents
    /// would stop their work, and others can never give its result again.
    async fn read(&mut self, late: PendingSend) -> Result<(), Error> {
        let FirstResponse { first: mut event, mut rest } = late.await?;
        self.bind(&event).await?;
        if !self.named.is_waiting() {
            return self.cancel_at_agent(&event).await;
        }
        let mut bytes_left = self.session.tasks().backends.limits.message_bytes;
        loop {
            let size = estimated_size(&event);
            self.take(event).await?;
            let Some(follower) = &mut rest else { return Ok(()) };
            // Stop buffering at the message limit. Later reads then go to the agent.
            let Some(left) = bytes_left.checked_sub(size) else { return Ok(()) };
            end_offload();
            let next = follower.next().await.map_err(|error| self.session.sanitize_error(error));
            // After an outage the agent's own copy may be whole. After a fault it proves nothing.
            self.has_failed = next.as_ref().is_err_and(|error| !is_outage(error));
            let next = next?;
            let Some(next) = next else { return Ok(()) };
            (event, bytes_left) = (next.event, left);
        }
    }

    /// Stores the agent's ids beside the gateway's, and keeps them from other callers.
    async fn bind(&mut self, first: &StreamResponse) -> Result<(), Error> {
        let ((id, context), tasks) = (first.ids(), self.session.tasks());
        let (agent, caller) = (&self.key.agent, self.session.caller());
        if id.is_empty() {
            tasks.store.claim_context(agent, context, caller).await.map_err(store_failed)?;
        } else if let Some(known) = tasks.store.task(agent, id).await.map_err(store_failed)? {
            if known.caller != caller {
                let message =
                    "the agent answered with the id of a task that belongs to another caller";
                return Err(Error::new(ErrorKind::InvalidAgentResponse, message));
            }
        } else {
            // Lists leave out a task that is `gone`, so they show it only under the gateway's id.
            let hidden = |own: &TaskRecord| TaskRecord {
                id: id.into(),
                context_id: context.into(),
                gone: true,
                ..own.clone()
            };
            self.session
                .store(Entry { task: self.path.task.known().map(hidden), ..Entry::default() })
                .await?;
        }
        // An approved reply to a task that the gateway had named comes back under that task's id.
        let at_agent = self.session.upstream_task_id(id).unwrap_or_else(|| id.into());
        let bind = |task: &mut NamedTask| {
            (task.upstream_id, task.upstream_context_id) = (at_agent.clone(), context.into())
        };
        self.named = tasks.named.update(&self.key, bind).await?;
        self.aliases.add_task(&self.named.id, id);
        self.aliases.add_context(&self.named.context_id, context);
        Ok(())
    }

    /// Passes on a cancellation that came before the agent had named its task.
    async fn cancel_at_agent(&mut self, first: &StreamResponse) -> Result<(), Error> {
        let is_over = first.status().is_some_and(|status| status.state.is_terminal());
        if self.named.upstream_id.is_empty() || is_over {
            self.state.detail = Some(
                "the agent finished a task that had been canceled; its answer is dropped".into(),
            );
            return Ok(());
        }
        self.state.detail =
            Some("the agent named a task that had been canceled, and was told to cancel it".into());
        let cancel = CancelTaskRequest::default().with_id(&self.named.upstream_id);
        Ok(self.session.ask(Request::CancelTask(cancel).into()).await.map(drop)?)
    }

    async fn take(&mut self, mut event: StreamResponse) -> Result<(), Error> {
        self.aliases.restore_event(&mut event);
        if let Some(Event::Message(message)) =
            event.payload.take_if(|it| matches!(it, Event::Message(_)))
        {
            // The caller has been given a task, so a direct answer completes that.
            let message =
                message.with_task_id(&self.named.id).with_context_id(&self.named.context_id);
            let status = TaskStatus::now(TaskState::Completed).with_message(message);
            event = Event::Task(self.named.with_status(status)).into();
        }
        self.path.check(&event, self.session.take_repairs()).await?;
        self.state.progress.note(&event);
        self.answer.push(&event);
        Ok(())
    }

    /// Ends the wait in the store, and keeps the answer unless the agent can give it again.
    async fn conclude(&mut self, read: &Result<(), Error>) -> Result<(), Error> {
        let mut kept =
            self.answer.task().filter(|task| read.is_ok() && task.state().is_settled()).cloned();
        if let Some(task) = &mut kept {
            task.context_id.clone_from(&self.named.context_id);
            if self.agent_has(task).await {
                kept = None;
            }
        }
        let why =
            read.as_ref().err().map(|error| format!("The agent's answer did not arrive: {error}"));
        if let Some(why) = why.as_ref().filter(|_| self.has_failed) {
            kept = Some(self.named.ended(TaskState::Failed, why));
        }
        let end = |task: &mut NamedTask| match &kept {
            Some(kept) if task.is_waiting() => task.stage = Stage::Kept(Box::new(kept.clone())),
            _ => task.stop_waiting(why.as_deref().unwrap_or("The agent's answer named no task.")),
        };
        self.named = self.session.tasks().named.update(&self.key, end).await?;
        match &self.named.stage {
            Stage::Kept(task) => self.state.progress.state = task.state().clone(),
            _ if read.is_err() => return Ok(()),
            _ => {}
        }
        let state = self.state.progress.state.clone();
        self.state.entry.task =
            self.path.task.known().cloned().map(|known| TaskRecord { state, ..known });
        Ok(())
    }

    async fn agent_has(&self, task: &Task) -> bool {
        if self.named.upstream_id.is_empty() {
            return false;
        }
        let Ok(mut stored) = get_task(&self.session, &self.named.upstream_id, None).await else {
            return false;
        };
        self.aliases.restore_task(&mut stored);
        let said = |task: &Task| answer::message(task).map(|message| message.parts.clone());
        (stored.state(), &stored.artifacts, said(&stored))
            == (task.state(), &task.artifacts, said(task))
    }
}
