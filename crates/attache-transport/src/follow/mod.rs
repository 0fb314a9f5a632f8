//! One unbroken stream of a task's events, whatever the agent offers and however often its
//! connection breaks: by its own stream, by subscribing again, or by polling.

mod progress;

use std::collections::VecDeque;
use std::time::Duration;

use attache_protocol::*;
use futures_util::stream;
use tokio::time::{Instant, timeout};

use progress::status_update;
pub use progress::{Position, Progress};

use crate::agent::{Relay, Reply};
use crate::{Call, Client, Events};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A task that waits for a person changes seldom.
const LONGEST_PAUSE_INTERRUPTED: Duration = Duration::from_secs(15);
/// How long an agent may be unreachable before the stream fails.
const OUTAGE: Duration = Duration::from_secs(30);

/// The agent whose task is followed.
pub trait Origin: Send + Sync + 'static {
    fn ask(&self, request: Request) -> impl Future<Output = Result<Reply, Error>> + Send;
    fn card(&self) -> &AgentCard;
    /// How long a task whose stream broke, and could not be had again, may stay unchanged.
    fn patience(&self) -> Duration {
        Duration::MAX
    }
    /// Completes when there is reason to think that the task has changed.
    fn stirred(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// How events were obtained, from the most direct to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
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
    origin: O,
    source: Source,
    pub progress: Progress,
    pub way: Way,
    ready: VecDeque<StreamResponse>,
    /// Hashes of each artifact's last parts in a subscription's snapshot, until a chunk has come.
    snapshot_ends: Vec<u64>,
    /// An interruption that was there from the start does not end the stream.
    outlasts_interruption: bool,
    mends: bool,
    pause: Duration,
    failing: Option<(Instant, Error)>,
    /// Since a stream broke, when the task last changed. An agent that crashed may leave it working.
    changed_after_break: Option<Instant>,
}

impl<O: Origin> Follower<O> {
    fn new(origin: O, source: Source) -> Self {
        let (progress, ready) = Default::default();
        Self {
            origin,
            source,
            progress,
            ready,
            snapshot_ends: Vec::new(),
            way: Way::Stream,
            outlasts_interruption: false,
            mends: true,
            pause: FIRST_PAUSE,
            failing: None,
            changed_after_break: None,
        }
    }

    /// Sends a message, once, and follows what comes of it.
    pub async fn send(origin: O, mut send: SendMessageRequest) -> Result<Self, Error> {
        let continued =
            send.message.as_ref().map(|message| message.task_id.clone()).unwrap_or_default();
        let request = if origin.card().streams() {
            Request::SendStreamingMessage(send)
        } else {
            // An immediate answer to a follow-up could still show the question that it answers.
            send.configuration.get_or_insert_default().return_immediately = continued.is_empty();
            Request::SendMessage(send)
        };
        let reply = origin.ask(request).await?;
        let mut follower = Self::new(origin, Source::Polling);
        follower.progress.task_id = continued;
        match reply {
            Reply::Stream(events) => follower.source = Source::Live(events),
            Reply::One(Response::Sent(SendMessageResponse {
                payload: Some(Answer::Task(task)),
                ..
            })) => {
                follower.way = Way::Poll;
                follower.ready.extend(Self::retell(task));
            }
            Reply::One(Response::Sent(SendMessageResponse { payload: Some(message), .. })) => {
                follower.way = Way::Poll;
                follower.ready.push_back(message.into());
            }
            Reply::One(_) => return Err(not_expected()),
        }
        Ok(follower)
    }

    /// Passes on a stream as it is, and mends nothing.
    pub fn passive(origin: O, events: Events) -> Self {
        Self { mends: false, ..Self::new(origin, Source::Live(events)) }
    }

    /// Whether the event that was last passed on is known to be the final one.
    pub fn is_done(&self) -> bool {
        matches!(self.source, Source::Ended) && self.ready.is_empty()
    }

    /// A task that has settled, as the stream that would have led to it; any other, as it is.
    fn retell(task: Task) -> Vec<StreamResponse> {
        if !task.state().is_settled() {
            return vec![Event::Task(task).into()];
        }
        let updates = Progress::default().catch_up(&task);
        let start = task
            .with_artifacts([])
            .with_status(TaskStatus::default().with_state(TaskState::Working));
        std::iter::once(Event::Task(start).into()).chain(updates).collect()
    }

    /// Follows on from `task`, which the follower's reader already has.
    pub fn after(origin: O, task: &Task) -> Self {
        let mut follower = Self::new(
            origin,
            if task.state().is_terminal() { Source::Ended } else { Source::Broken },
        );
        follower.progress.note_task(task);
        follower.outlasts_interruption = task.state().is_interrupted();
        follower
    }

    /// The next event; `None` once the task has ended or has come to need its caller.
    pub async fn next(&mut self) -> Result<Option<Followed>, Error> {
        loop {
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

    fn pass_on(&mut self, event: StreamResponse) -> Followed {
        let is_first = self.progress.state == TaskState::Unspecified;
        let mut before = None;
        let ends = match &event.payload {
            Some(Event::Message(_)) => is_first,
            Some(Event::Task(task)) => task.state().is_terminal(),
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
        self.pause = FIRST_PAUSE;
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
            Some(Err(error)) if !is_outage(&error) || !self.mends => return Err(error),
            Some(Err(error)) => error,
            None if waits_for_caller || !self.mends => {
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
        (self.source, self.way) = (Source::Broken, self.way.max(Way::Resubscribe));
        self.failing = Some((Instant::now(), cause));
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
        let read = match std::mem::replace(&mut self.source, Source::Polling) {
            Source::Broken => self.subscribe().await,
            _ => {
                self.wait().await;
                self.poll().await
            }
        };
        match (read, self.failing.take()) {
            (Ok(task), _) => self.take_task(&task),
            (Err(error), failing) if is_outage(&error) => {
                let (since, cause) = failing.unwrap_or((Instant::now(), error.clone()));
                if since.elapsed() > OUTAGE || error.kind() == ErrorKind::Timeout {
                    return Err(cause);
                }
                (self.source, self.failing) = (Source::Broken, Some((since, cause)));
            }
            // An agent that cannot say more of the task leaves the break as the thing to report.
            (Err(error), Some((_, cause))) if !is_about_access(&error) => return Err(cause),
            (Err(error), _) => return Err(error),
        }
        self.check_for_life()
    }

    fn check_for_life(&mut self) -> Result<(), Error> {
        let Some(changed) = &mut self.changed_after_break else { return Ok(()) };
        let patience = self.origin.patience();
        if !self.ready.is_empty()
            || !matches!(self.source, Source::Polling)
            || self.outlasts_interruption
        {
            *changed = Instant::now();
        } else if changed.elapsed() > patience {
            let message = format!(
                "the agent's stream broke, and the task has not changed within the time-out of {patience:?}"
            );
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(())
    }

    async fn subscribe(&mut self) -> Result<Task, Error> {
        if self.failing.is_some() {
            self.wait().await;
        }
        let request = Request::SubscribeToTask(
            SubscribeToTaskRequest::default().with_id(&self.progress.task_id),
        );
        // Without the task at its head, nothing says how a stream's chunks line up with those passed on.
        if is_safe_to_subscribe(self.origin.card())
            && let Ok(Reply::Stream(mut events)) = self.origin.ask(request).await
            && let Ok(Some(Ok(first))) = timeout(FIRST_PAUSE, events.next()).await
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
        let request =
            GetTaskRequest::default().with_id(&self.progress.task_id).with_history_length(1);
        match self.origin.ask(Request::GetTask(request)).await? {
            Reply::One(Response::Task(task)) if task.id == self.progress.task_id => {
                self.way = Way::Poll;
                Ok(task)
            }
            _ => Err(not_expected()),
        }
    }

    fn take_task(&mut self, task: &Task) {
        self.ready.extend(self.progress.catch_up(task));
        let told = self.ready.back().is_some_and(|event| event.status().is_some());
        if task.state().is_settled() && !told && !self.outlasts_interruption {
            self.ready.push_back(status_update(task));
        }
    }

    fn longest_pause(&self) -> Duration {
        if self.outlasts_interruption { LONGEST_PAUSE_INTERRUPTED } else { LONGEST_PAUSE }
    }

    async fn wait(&mut self) {
        let stirred = timeout(self.pause, self.origin.stirred()).await.is_ok();
        self.pause =
            if stirred { FIRST_PAUSE } else { (self.pause * 3 / 2).min(self.longest_pause()) };
    }

    fn into_events(self) -> Events {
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

fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::RateLimited)
}

fn is_about_access(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unauthenticated | ErrorKind::PermissionDenied | ErrorKind::GatewayCredential
    )
}

fn not_expected() -> Error {
    Error::new(
        ErrorKind::InvalidAgentResponse,
        "the agent answered with something other than the task",
    )
}

impl Origin for (Client, Call) {
    async fn ask(&self, request: Request) -> Result<Reply, Error> {
        self.0.relay(&self.1, request).await
    }

    fn card(&self) -> &AgentCard {
        self.0.card()
    }

    fn patience(&self) -> Duration {
        self.0.timeout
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
        Ok(Follower::send((self.clone(), call.clone()), request).await?.into_events())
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
