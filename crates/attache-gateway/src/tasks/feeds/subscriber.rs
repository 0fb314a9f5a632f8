//! One reader of a task's events, who gets every byte of every artifact once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use attache_protocol::*;
use attache_store::TaskRecord;
use attache_transport::internal::{
    Followed, Follower, Method, Numbered, Progress, get_task, offload_if_large,
};
use tokio::sync::watch;

use super::estimated_size;
use super::feed::{Feed, Item, Taken};
use super::producer::Producer;
use crate::problem::store_failed;
use crate::response::{Findings, ResponsePath};
use crate::tasks::{Sending, Session};

/// The id of an event that is in no buffer. A client that comes back with it gets a snapshot.
const UNBUFFERED_ID: &str = "0";

struct Cursor {
    feed: Arc<Feed>,
    /// The number of the next item.
    next: u64,
    /// The subscriber has had exactly what the feed had before `next`. One that began with a
    /// snapshot of its own may be ahead of the feed, or behind it.
    in_step: bool,
    /// Items before this one may be older than that snapshot.
    snapshot_at: u64,
    _registration: watch::Receiver<()>,
}

impl Cursor {
    fn new(session: &Session, feed: Arc<Feed>, next: u64, in_step: bool) -> Self {
        // A call through MCP, or one of the gateway's own, has no dialect.
        feed.may_be_resumed.fetch_or(session.call().dialect().is_some(), Ordering::Relaxed);
        Self {
            snapshot_at: feed.next_number(),
            _registration: feed.subscribers.subscribe(),
            feed,
            next,
            in_step,
        }
    }
}

pub(crate) struct Subscriber {
    pub(crate) session: Session,
    cursor: Option<Cursor>,
    /// Events that come before the feed's next, already noted in `progress`.
    ready: VecDeque<StreamResponse>,
    known: Option<TaskRecord>,
    method: Method,
    /// Does not stop when the task needs its caller.
    until_terminal: bool,
    pub(crate) progress: Progress,
    pub(crate) findings: Findings,
}

impl Subscriber {
    fn new(session: &Session, cursor: Option<Cursor>) -> Box<Self> {
        let (ready, known, progress, findings) = Default::default();
        Box::new(Self {
            session: session.clone(),
            cursor,
            ready,
            known,
            method: Method::Stream,
            until_terminal: false,
            progress,
            findings,
        })
    }

    /// Starts a feed from a stream that has just been opened, and of which `first` has been read.
    pub(crate) fn first_of(
        session: &Session,
        (follower, first): (Follower<Session>, Option<Box<Followed>>),
        mut path: ResponsePath,
        sending: Sending,
    ) -> Box<Self> {
        let feed = Feed::new(session);
        let subscriber = Self::new(session, Some(Cursor::new(session, Arc::clone(&feed), 0, true)));
        let (session, shown) = (session.clone(), path.has_rules().then(Box::default));
        Producer { feed, session, follower, first, path, shown, sending, key: None }.start();
        subscriber
    }

    pub(crate) fn of_one(session: &Session, event: StreamResponse) -> Box<Self> {
        let mut subscriber = Self::new(session, None);
        subscriber.queue(event);
        subscriber
    }

    /// Begins with the task as the agent shows it to this caller, and shares its feed from there.
    pub(crate) async fn join(
        session: &Session,
        id: &str,
        known: Option<TaskRecord>,
    ) -> Result<Box<Self>, Error> {
        let known = match known {
            None => {
                session.tasks().store.task(&session.entry().name, id).await.map_err(store_failed)?
            }
            known => known,
        };
        session.enter_context_of(known.as_ref()).await?;
        let mut subscriber = Self::new(session, None);
        (subscriber.known, subscriber.progress.task_id) = (known, id.into());
        let task = subscriber.attach().await?;
        subscriber.queue(Event::Task(task).into());
        Ok(subscriber)
    }

    /// Goes on after the event that a client last had, if what followed is still in a buffer.
    pub(crate) fn resume(session: &Session, id: &str, last_event_id: &str) -> Option<Box<Self>> {
        let (feed_id, number) = last_event_id.split_once('-')?;
        let (feed_id, next) =
            (u64::from_str_radix(feed_id, 16).ok()?, number.parse::<u64>().ok()?.checked_add(1)?);
        let feed = session
            .tasks()
            .feeds
            .find(&session.key(id), |feed| feed.id == feed_id && feed.continues_from(next))?;
        let mut subscriber = Self::new(session, Some(Cursor::new(session, feed, next, true)));
        subscriber.progress.task_id = id.into();
        Some(subscriber)
    }

    /// Ends with the snapshot if the task already needs its caller, as the lost stream would have.
    pub(crate) fn until_settled(mut self: Box<Self>) -> Box<Self> {
        self.cursor.take_if(|_| self.progress.state.is_settled());
        self
    }

    pub(crate) fn until_terminal(mut self: Box<Self>) -> Box<Self> {
        self.until_terminal = true;
        self
    }

    pub(crate) fn is_done(&self) -> bool {
        self.cursor.is_none() && self.ready.is_empty()
    }

    /// How the events were obtained. Also brings `findings` up to date.
    pub(crate) fn method(&mut self) -> Method {
        if let Some(Cursor { feed, .. }) = &self.cursor {
            let (method, findings) = feed.report();
            self.method = self.method.max(method);
            self.findings.merge(&findings);
            if let Some(id) = feed.task_id().filter(|_| self.progress.task_id.is_empty()) {
                self.progress.task_id.clone_from(id);
            }
        }
        self.method
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Numbered>, Error> {
        loop {
            offload_if_large(self.ready.front().map_or(0, estimated_size)).await;
            if let Some(event) = self.ready.pop_front() {
                return Ok(Some(Numbered { event, id: Some(UNBUFFERED_ID.into()) }));
            }
            let Some(cursor) = &mut self.cursor else { return Ok(None) };
            let (number, in_step) = (cursor.next, cursor.in_step);
            match cursor.feed.take(number).await {
                Taken::Item(item) => {
                    // It is about to be copied and encoded.
                    offload_if_large(estimated_size(&item.event)).await;
                    cursor.next += 1;
                    let place = format!("{:x}-{number}", cursor.feed.id);
                    if in_step || Box::pin(self.needs(&item, number)).await? {
                        self.note(&item);
                        // Only a subscriber that has all that the feed had may resume from this id.
                        let is_level = in_step || self.progress.fingerprint() == item.fingerprint;
                        let id = Some(if is_level { place } else { UNBUFFERED_ID.into() });
                        return Ok(Some(Numbered { event: item.event.clone(), id }));
                    }
                }
                Taken::End(Ok(())) if in_step && !self.until_terminal => self.detach(),
                Taken::End(Err(error)) => {
                    self.detach();
                    return Err(error);
                }
                Taken::End(Ok(())) | Taken::Missed => Box::pin(self.catch_up()).await?,
            }
        }
    }

    fn note(&mut self, item: &Item) {
        match (&item.event.payload, item.chunk.as_deref()) {
            // The producer has hashed it already.
            (
                Some(Event::ArtifactUpdate(TaskArtifactUpdateEvent {
                    artifact: Some(artifact),
                    ..
                })),
                Some((_, position)),
            ) => {
                self.progress.set_position(&artifact.artifact_id, position.clone());
                self.progress.note_status(&item.event);
            }
            _ => self.progress.note(&item.event),
        }
        if item.is_last && (!self.until_terminal || self.progress.state.is_terminal()) {
            self.detach();
        }
    }

    /// Whether an item is the next thing for a subscriber that is not in step. If it shows a gap,
    /// the subscriber catches up instead.
    async fn needs(&mut self, item: &Item, number: u64) -> Result<bool, Error> {
        let may_be_old = self.cursor.as_ref().is_some_and(|cursor| number < cursor.snapshot_at);
        let has_gap = match (&item.event.payload, item.chunk.as_deref()) {
            (Some(Event::ArtifactUpdate(update)), Some((before, after))) => {
                let id = update.artifact.as_ref().map_or("", |artifact| &artifact.artifact_id);
                match self.progress.position(id) {
                    _ if !after.is_whole => true,
                    had if had == before.as_ref() => return Ok(true),
                    // The snapshot had it. If it had another version, the task's end shows that.
                    Some(had) if had == after || had.bytes > after.bytes => return Ok(false),
                    _ if !update.append => return Ok(true),
                    _ => true,
                }
            }
            (Some(Event::StatusUpdate(TaskStatusUpdateEvent { status: Some(status), .. })), _) => {
                let is_old = !self.progress.is_news(status)
                    && (may_be_old || status.state.is_settled() || self.progress.is_past(status));
                let is_level = self.progress.fingerprint() == item.fingerprint;
                if is_old || is_level || !status.state.is_settled() {
                    return Ok(!is_old);
                }
                // The agent's store may have lagged when the snapshot was read, with no later chunk to show it.
                let task = get_task(&self.session, &self.progress.task_id, None).await?;
                let task = self.check(task.with_status(status.clone())).await?.0;
                self.queue_missing(&task, Some(&item.event));
                return Ok(false);
            }
            (Some(Event::Task(task)), _) => task.state().is_terminal(),
            _ => return Ok(!may_be_old),
        };
        if has_gap {
            self.catch_up().await?;
        }
        Ok(false)
    }

    async fn catch_up(&mut self) -> Result<(), Error> {
        let task = self.attach().await?;
        self.queue_missing(&task, None);
        self.cursor.take_if(|_| task.state().is_terminal());
        Ok(())
    }

    /// Queues what `task` has and the subscriber lacks. `update` stands for the change of status.
    fn queue_missing(&mut self, task: &Task, update: Option<&StreamResponse>) {
        for event in self.progress.catch_up(task) {
            let ends = event.status().is_some_and(|status| {
                status.state.is_terminal() || status.state.is_settled() && !self.until_terminal
            });
            let is_that_update = |update: &&StreamResponse| event.status() == update.status();
            let event = update.filter(is_that_update).cloned().unwrap_or(event);
            self.queue(event);
            if ends {
                self.detach();
            }
        }
    }

    fn queue(&mut self, event: StreamResponse) {
        self.progress.note(&event);
        self.ready.push_back(event);
    }

    fn detach(&mut self) {
        self.method();
        self.cursor = None;
    }

    /// Passes a task that this subscriber has read through the response stages.
    pub(crate) async fn check(&mut self, task: Task) -> Result<(Task, ResponsePath), Error> {
        let mut path = self.session.response_path(self.known.clone(), &[]);
        let task = self.session.check_task(&mut path, task, &mut self.findings).await?;
        self.known = path.task.known().cloned();
        Ok((task, path))
    }

    /// Reads the task, and attaches to its feed so that nothing after that reading is missed.
    async fn attach(&mut self) -> Result<Task, Error> {
        let (session, id) = (self.session.clone(), self.progress.task_id.clone());
        let (feeds, key) = (&session.tasks().feeds, session.key(&id));
        let running = feeds.find(&key, Feed::is_running).map(|feed| {
            let next = feed.next_number();
            Cursor::new(&self.session, feed, next, false)
        });
        let task = get_task(&session, &id, None).await?;
        // A new feed follows on from the task as the agent has it, not as rules have left it.
        let follower =
            running.is_none().then(|| Box::new(Follower::after(session.detached(), &task)));
        let (task, mut path) = self.check(task).await?;
        self.detach();
        if task.state().is_terminal() {
            return Ok(task);
        }
        let Some(follower) = follower else {
            self.cursor = running.map(|it| Cursor { snapshot_at: it.feed.next_number(), ..it });
            return Ok(task);
        };
        // The feed may outlive this call, so it has a session of its own.
        let session = follower.source().clone();
        let feed = Feed::new(&session);
        self.cursor = Some(match feeds.list_unless_running(key.clone(), &feed) {
            Some(other) => Cursor::new(&self.session, other, 0, false),
            None => {
                let cursor = Cursor::new(&self.session, Arc::clone(&feed), 0, false);
                let mut shown = path.has_rules().then(Box::<Progress>::default);
                shown.iter_mut().for_each(|shown| shown.note_task(&task));
                let (follower, sending, key) = (*follower, Sending::default(), Some(key));
                Producer { feed, session, follower, first: None, path, shown, sending, key }
                    .start();
                cursor
            }
        });
        Ok(task)
    }
}
