//! One unbroken stream of a task's events, whatever the agent offers and however often its
//! connection breaks: by its own stream, by subscribing again, or by polling.

mod poller;
mod progress;

use std::collections::VecDeque;
use std::time::Duration;

use attache_protocol::*;
use futures_util::stream;
use tokio::time::{Instant, timeout};

pub use poller::{Poller, get_task, is_outage};
use progress::status_update;
pub use progress::{Position, Progress};

use crate::agent::Reply;
use crate::failure::Failure;
use crate::{Call, Client, Events};

/// A task that waits for a person changes seldom.
const LONGEST_PAUSE_INTERRUPTED: Duration = Duration::from_secs(15);
/// A subscription's first event has normally come by the time that the call returns.
const SNAPSHOT_WAIT: Duration = Duration::from_millis(25);

/// The agent whose task is followed.
pub trait TaskSource: Send + Sync {
    fn ask(&self, request: Box<Request>) -> impl Future<Output = Result<Reply, Failure>> + Send;
    fn card(&self) -> &AgentCard;
    /// How long a task whose stream broke, and could not be had again, may stay unchanged.
    fn timeout(&self) -> Duration {
        Duration::MAX
    }
    /// How long the agent may be unreachable before following fails.
    fn longest_outage(&self) -> Duration {
        Duration::from_secs(30)
    }
    /// Completes when the task may have changed, which ends the pause between two polls.
    fn woken(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// How events were obtained, from the most direct to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    Stream,
    Resubscribe,
    Poll,
}

pub struct Followed {
    pub event: StreamResponse,
    /// For a chunk, where its artifact stood before it.
    pub before: Option<Position>,
}

enum Source {
    /// A stream that goes on exactly from what has been passed on.
    Live(Events),
    Polling,
    Broken,
    Ended,
}

pub struct Follower<O> {
    agent: O,
    source: Source,
    pub progress: Progress,
    pub method: Method,
    ready: VecDeque<StreamResponse>,
    /// Hashes of each artifact's last parts in a subscription's snapshot, until a chunk has come.
    snapshot_ends: Vec<u64>,
    /// An interruption that was there from the start does not end the stream.
    outlasts_interruption: bool,
    recovers: bool,
    poller: Poller,
    /// Since a stream broke, when the task last changed. An agent that crashed may leave it working.
    changed_after_break: Option<Instant>,
}

impl<O: TaskSource> Follower<O> {
    fn new(agent: O, source: Source) -> Self {
        let (progress, ready) = Default::default();
        Self {
            agent,
            source,
            progress,
            ready,
            snapshot_ends: Vec::new(),
            method: Method::Stream,
            outlasts_interruption: false,
            recovers: true,
            poller: Poller::default(),
            changed_after_break: None,
        }
    }

    /// Sends a message, once, and follows what comes of it.
    pub async fn send(agent: O, mut send: Box<SendMessageRequest>) -> Result<Self, Failure> {
        let continued =
            send.message.as_ref().map(|message| message.task_id.clone()).unwrap_or_default();
        let request = if agent.card().streams() {
            Box::new(Request::SendStreamingMessage(*send))
        } else {
            // An immediate answer to a follow-up could still show the question that it answers.
            send.configuration.get_or_insert_default().return_immediately = continued.is_empty();
            Box::new(Request::SendMessage(*send))
        };
        let reply = agent.ask(request).await?;
        let mut follower = Self::new(agent, Source::Polling);
        follower.progress.task_id = continued;
        match reply {
            Reply::Stream(events) => follower.source = Source::Live(events),
            Reply::One(Response::Sent(SendMessageResponse {
                payload: Some(Answer::Task(task)),
                ..
            })) => {
                follower.method = Method::Poll;
                follower.ready.extend(Self::replay(task));
            }
            Reply::One(Response::Sent(SendMessageResponse { payload: Some(message), .. })) => {
                follower.method = Method::Poll;
                follower.ready.push_back(message.into());
            }
            Reply::One(_) => return Err(Failure::MaybeApplied(not_the_task())),
        }
        Ok(follower)
    }

    /// Passes on a stream as it is, and does not recover it if it breaks.
    pub fn passive(agent: O, events: Events) -> Self {
        Self { recovers: false, ..Self::new(agent, Source::Live(events)) }
    }

    /// The agent that it follows.
    pub fn source(&self) -> &O {
        &self.agent
    }

    /// Whether the event that was last passed on is known to be the final one.
    pub fn is_done(&self) -> bool {
        matches!(self.source, Source::Ended) && self.ready.is_empty()
    }

    /// A task that has settled, as the stream that would have led to it; any other, as it is.
    fn replay(mut task: Task) -> Vec<StreamResponse> {
        if !task.state().is_settled() {
            return vec![Event::Task(task).into()];
        }
        let updates = Progress::default().catch_up(&task);
        // An answer in the history is among those updates.
        task.history.truncate(task.history.len() - answer::in_history(&task).len());
        let start = task
            .with_artifacts([])
            .with_status(TaskStatus::default().with_state(TaskState::Working));
        std::iter::once(Event::Task(start).into()).chain(updates).collect()
    }

    /// Follows on from `task`, which the follower's reader already has.
    pub fn after(agent: O, task: &Task) -> Self {
        let mut follower = Self::new(
            agent,
            if task.state().is_terminal() { Source::Ended } else { Source::Broken },
        );
        follower.progress.note_task(task);
        follower.outlasts_interruption = task.state().is_interrupted();
        follower
    }

    /// The next event; `None` once the task has ended or has come to need its caller.
    pub async fn next(&mut self) -> Result<Option<Followed>, Error> {
        loop {
            if self.ready.front().is_some_and(|event| self.ends_in_silence(event)) {
                Box::pin(self.look_for_answer()).await;
            }
            if let Some(event) = self.ready.pop_front() {
                return Ok(Some(self.pass_on(event)));
            }
            let step = match &mut self.source {
                Source::Ended => return Ok(None),
                Source::Live(events) => {
                    // An idle stream keeps no room for events.
                    self.ready = VecDeque::new();
                    let item = events.next().await;
                    self.take_live(item)
                }
                // Boxed, so that an idle stream keeps no room for the calls that recovery makes.
                _ => Box::pin(self.recover()).await,
            };
            if step.is_err() {
                self.source = Source::Ended;
            }
            step?;
        }
    }

    /// Whether `event` completes a task of whose answer the reader has had nothing.
    fn ends_in_silence(&self, event: &StreamResponse) -> bool {
        let is_silent = match &event.payload {
            Some(Event::Task(task)) => !answer::has_content(task),
            _ => event.status().is_some_and(|status| status.message.is_none()),
        };
        is_silent
            && self.recovers
            && matches!(self.source, Source::Live(_))
            && event.status().is_some_and(|status| status.state == TaskState::Completed)
            && !self.progress.has_content()
    }

    /// Some agents store an answer that they never stream. Others cannot get a task at all.
    async fn look_for_answer(&mut self) {
        let Some(id) = self.ready.front().map(|ending| ending.ids().0.to_owned()) else { return };
        self.source = Source::Polling;
        let Ok(task) = get_task(&self.agent, &id, None).await else { return };
        if !task.state().is_terminal() || !answer::has_content(&task) {
            return;
        }
        self.ready = match self.progress.state {
            TaskState::Unspecified => [Event::Task(task).into()].into(),
            _ => self.progress.catch_up(&task).into(),
        };
    }

    fn pass_on(&mut self, event: StreamResponse) -> Followed {
        let is_first = self.progress.state == TaskState::Unspecified;
        let mut before = None;
        let ends = match &event.payload {
            Some(Event::Message(_)) => is_first,
            Some(Event::Task(task)) => task.state().is_terminal(),
            Some(Event::StatusUpdate(update)) if codec::is_marked_final(update) => true,
            // An agent may keep its stream open while it waits for a credential (§7.6.1).
            Some(Event::StatusUpdate(_)) => {
                event.status().is_some_and(|status| match status.state {
                    TaskState::AuthRequired => !matches!(self.source, Source::Live(_)),
                    _ => status.state.is_settled(),
                })
            }
            Some(Event::ArtifactUpdate(TaskArtifactUpdateEvent {
                artifact: Some(chunk), ..
            })) => {
                before = self.progress.position(&chunk.artifact_id).cloned();
                false
            }
            _ => false,
        };
        if ends {
            self.source = Source::Ended;
        }
        self.progress.note(&event);
        self.outlasts_interruption &= event.status().is_none();
        self.poller.backoff.reset();
        Followed { event, before }
    }

    fn take_live(&mut self, item: Option<Result<StreamResponse, Error>>) -> Result<(), Error> {
        let waits_for_caller = self.progress.state.is_interrupted() && !self.outlasts_interruption;
        let cause = match item {
            // Some agents answer each subscription to a waiting task by repeating its question.
            Some(Ok(StreamResponse { payload: Some(Event::StatusUpdate(update)), .. }))
                if self.outlasts_interruption
                    && update.status.as_ref().is_some_and(|it| !self.progress.is_news(it)) =>
            {
                return Ok(());
            }
            Some(Ok(event)) if self.may_be_in_snapshot(&event) => {
                self.source = Source::Polling;
                return Ok(());
            }
            Some(Ok(event)) => {
                self.ready.push_back(event);
                return Ok(());
            }
            Some(Err(error)) if !poller::is_outage(&error) || !self.recovers => return Err(error),
            Some(Err(error)) => error,
            None if waits_for_caller || !self.recovers => {
                self.source = Source::Ended;
                return Ok(());
            }
            None => Error::new(
                ErrorKind::Unavailable,
                "the agent closed its stream before the task had ended",
            ),
        };
        if self.progress.task_id.is_empty() {
            return Err(cause);
        }
        (self.source, self.method) = (Source::Broken, self.method.max(Method::Resubscribe));
        self.poller.begin_outage(cause);
        self.changed_after_break = Some(Instant::now());
        Ok(())
    }

    /// The Python SDK takes its snapshot after it has begun to queue events, so a chunk can be in
    /// both. Only the task can tell that from a chunk that happens to repeat.
    fn may_be_in_snapshot(&mut self, event: &StreamResponse) -> bool {
        let Some(Event::ArtifactUpdate(update)) = &event.payload else { return false };
        let last = update.artifact.as_ref().and_then(|chunk| chunk.parts.last());
        let ends = std::mem::take(&mut self.snapshot_ends);
        !ends.is_empty() && last.is_some_and(|part| ends.contains(&progress::part_hash(part)))
    }

    async fn recover(&mut self) -> Result<(), Error> {
        let slow = self.outlasts_interruption.then_some(LONGEST_PAUSE_INTERRUPTED);
        self.poller.backoff.set_longest(slow.unwrap_or(poller::LONGEST_PAUSE));
        let is_broken =
            matches!(std::mem::replace(&mut self.source, Source::Polling), Source::Broken);
        if !is_broken || self.poller.is_in_outage() {
            self.poller.pause(&self.agent).await;
        }
        let read = if is_broken { self.subscribe().await } else { self.poll().await };
        match self.poller.unless_outage(&self.agent, read)? {
            Some(task) => self.take_task(&task),
            None => self.source = Source::Broken,
        }
        self.check_for_life()
    }

    fn check_for_life(&mut self) -> Result<(), Error> {
        let Some(changed) = &mut self.changed_after_break else { return Ok(()) };
        let limit = self.agent.timeout();
        if !self.ready.is_empty()
            || !matches!(self.source, Source::Polling)
            || self.outlasts_interruption
        {
            *changed = Instant::now();
        } else if changed.elapsed() > limit {
            let message = format!(
                "the agent's stream broke, and the task has not changed within the time-out of {limit:?}"
            );
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(())
    }

    async fn subscribe(&mut self) -> Result<Task, Error> {
        let request = Request::SubscribeToTask(
            SubscribeToTaskRequest::default().with_id(&self.progress.task_id),
        );
        if !is_safe_to_subscribe(self.agent.card()) {
            return self.poll().await;
        }
        let reply = match self.agent.ask(request.into()).await {
            // If the agent came back just in time for a poll, it would be polled from then on.
            Err(Failure::NotSent(error)) if is_outage(&error) => return Err(error),
            reply => reply,
        };
        // Without the task at its head, nothing says how a stream's chunks line up with those passed on.
        if let Ok(Reply::Stream(mut events)) = reply
            && let Ok(Some(Ok(first))) = timeout(SNAPSHOT_WAIT, events.next()).await
            && let Some(Event::Task(task)) = first.payload
            && task.id == self.progress.task_id
            && !task.artifacts.iter().any(|artifact| self.progress.is_ahead_of(artifact))
        {
            let ends =
                task.artifacts.iter().flat_map(|artifact| artifact.parts.iter().rev().take(4));
            self.snapshot_ends = ends.map(progress::part_hash).collect();
            self.source = Source::Live(events);
            return Ok(task);
        }
        self.poll().await
    }

    async fn poll(&mut self) -> Result<Task, Error> {
        let id = &self.progress.task_id;
        let mut task = get_task(&self.agent, id, Some(1)).await?;
        let has_said_more = task.status.as_ref().is_some_and(|it| self.progress.is_news(it))
            && self.was_cut_off_from(&task);
        let needs_history = task.state().is_settled() || has_said_more;
        if needs_history && task.artifacts.is_empty() && !task.history.is_empty() {
            // The answer may be in the history, and several messages long.
            task = get_task(&self.agent, id, None).await?;
        }
        self.method = Method::Poll;
        Ok(task)
    }

    /// Whether `task` may be giving its answer in status messages, some of which a break has cost.
    fn was_cut_off_from(&self, task: &Task) -> bool {
        self.changed_after_break.is_some()
            && *task.state() == TaskState::Working
            && task.artifacts.is_empty()
    }

    fn take_task(&mut self, task: &Task) {
        if self.was_cut_off_from(task) {
            self.ready.extend(self.progress.missed_messages(task));
        }
        self.ready.extend(self.progress.catch_up(task));
        let told = self.ready.back().is_some_and(|event| event.status().is_some());
        if task.state().is_settled() && !told && !self.outlasts_interruption {
            self.ready.push_back(status_update(task));
        }
    }

    fn into_events(self) -> Events
    where
        O: 'static,
    {
        Events::new(stream::try_unfold(self, |mut follower| async {
            Ok(follower.next().await?.map(|followed| (followed.event, follower)))
        }))
    }
}

/// The 0.3 Python SDK stores each chunk twice while a task has a subscriber, and nothing tells its
/// agents from other 0.3 agents. So those are polled.
fn is_safe_to_subscribe(card: &AgentCard) -> bool {
    card.streams()
        && card
            .supported_interfaces
            .iter()
            .any(|interface| !interface.protocol_version.starts_with("0."))
}

fn not_the_task() -> Error {
    Error::new(
        ErrorKind::InvalidAgentResponse,
        "the agent answered with something other than the task",
    )
}

impl TaskSource for (Client, Call) {
    async fn ask(&self, request: Box<Request>) -> Result<Reply, Failure> {
        self.0.call(&self.1, request).await
    }

    fn card(&self) -> &AgentCard {
        self.0.card()
    }

    fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// A gateway that restarts may first take 25 s to finish its other calls.
    fn longest_outage(&self) -> Duration {
        self.0.timeout.min(Duration::from_mins(1))
    }
}

impl Client {
    /// Sends a message and streams its task until that ends or needs its caller.
    ///
    /// An agent that cannot stream is polled. If the connection breaks, the stream goes on with no
    /// content missing or doubled, and without sending the message again.
    pub async fn send_and_follow(
        &self,
        call: &Call,
        request: SendMessageRequest,
    ) -> Result<Events, Error> {
        Ok(Follower::send((self.clone(), call.clone()), request.into()).await?.into_events())
    }

    /// Streams a task as it stands and then its updates, as [`Client::send_and_follow`] does.
    /// For a task that has ended, the task is the only event.
    pub async fn follow(&self, call: &Call, task_id: &str) -> Result<Events, Error> {
        let task =
            crate::Agent::get_task(self, call, GetTaskRequest::default().with_id(task_id)).await?;
        let updates = Follower::after((self.clone(), call.clone()), &task).into_events();
        Ok(Events::new(futures_util::StreamExt::chain(
            stream::iter([Ok(Event::Task(task).into())]),
            updates,
        )))
    }
}
