//! One reader of a task's events, who gets every byte of every artifact once.

use std::collections::VecDeque;
use std::sync::Arc;

use attache_protocol::*;
use attache_store::{Entry, TaskRecord};
use attache_transport::internal::{Follower, Method, Numbered, Progress};
use tokio::sync::watch;

use super::feed::{Feed, Item, Taken};
use super::pump::Pump;
use crate::pipeline::{Sending, Upstream, Verifier};

/// The id of an event that is in no buffer. A client that comes back with it gets a snapshot.
const NO_PLACE: &str = "0";

struct Seat {
    feed: Arc<Feed>,
    /// The number of the next item.
    cursor: u64,
    /// The subscriber has had exactly what the feed had before `cursor`. One that began with a
    /// snapshot of its own may be ahead of the feed, or behind it.
    in_step: bool,
    /// Items before this one may be older than that snapshot.
    horizon: u64,
    _attendance: watch::Receiver<()>,
}

impl Seat {
    fn new(feed: Arc<Feed>, cursor: u64, in_step: bool) -> Self {
        Self {
            horizon: feed.next_number(),
            _attendance: feed.audience.subscribe(),
            feed,
            cursor,
            in_step,
        }
    }
}

pub(crate) struct Subscriber {
    upstream: Upstream,
    seat: Option<Seat>,
    /// Events that come before the feed's next, already noted in `progress`.
    ready: VecDeque<StreamResponse>,
    known: Option<TaskRecord>,
    way: Method,
    /// Does not stop when the task needs its caller.
    outlasts_turns: bool,
    pub(crate) progress: Progress,
    pub(crate) violations: Vec<String>,
}

impl Subscriber {
    fn new(upstream: &Upstream, seat: Option<Seat>) -> Box<Self> {
        let (ready, known, progress, violations) = Default::default();
        Box::new(Self {
            upstream: upstream.clone(),
            seat,
            ready,
            known,
            way: Method::Stream,
            outlasts_turns: false,
            progress,
            violations,
        })
    }

    /// Starts a feed from a stream that has just been opened.
    pub(crate) fn lead(
        upstream: &Upstream,
        follower: Follower<Upstream>,
        known: Option<TaskRecord>,
        modes: &[String],
        sending: Sending,
    ) -> Box<Self> {
        let feed = Feed::new(upstream);
        let subscriber = Self::new(upstream, Some(Seat::new(Arc::clone(&feed), 0, true)));
        let verifier = Verifier::new(upstream, known.as_ref(), modes);
        Pump { feed, upstream: upstream.clone(), follower, verifier, known, sending, key: None }
            .start();
        subscriber
    }

    pub(crate) fn of_one(upstream: &Upstream, event: StreamResponse) -> Box<Self> {
        let mut subscriber = Self::new(upstream, None);
        subscriber.queue(event);
        subscriber
    }

    /// Begins with the task as the agent shows it to this caller, and shares its feed from there.
    pub(crate) async fn join(
        upstream: &Upstream,
        id: &str,
        known: Option<TaskRecord>,
    ) -> Result<Box<Self>, Error> {
        let mut subscriber = Self::new(upstream, None);
        (subscriber.known, subscriber.progress.task_id) = (known, id.into());
        let task = subscriber.take_seat().await?;
        subscriber.queue(Event::Task(task).into());
        Ok(subscriber)
    }

    /// Goes on after the event that a client last had, if what followed is still in a buffer.
    pub(crate) fn resume(upstream: &Upstream, id: &str, last_event_id: &str) -> Option<Box<Self>> {
        let (feed_id, number) = last_event_id.split_once('-')?;
        let (feed_id, cursor) =
            (u64::from_str_radix(feed_id, 16).ok()?, number.parse::<u64>().ok()?.checked_add(1)?);
        let feed = upstream
            .gateway()
            .feeds
            .find(&upstream.key(id), |feed| feed.id == feed_id && feed.continues_from(cursor))?;
        let mut subscriber = Self::new(upstream, Some(Seat::new(feed, cursor, true)));
        subscriber.progress.task_id = id.into();
        Some(subscriber)
    }

    /// Ends with the snapshot if the task already needs its caller, as the lost stream would have.
    pub(crate) fn until_settled(mut self: Box<Self>) -> Box<Self> {
        self.seat.take_if(|_| self.progress.state.is_settled());
        self
    }

    pub(crate) fn until_terminal(mut self: Box<Self>) -> Box<Self> {
        self.outlasts_turns = true;
        self
    }

    pub(crate) fn is_done(&self) -> bool {
        self.seat.is_none() && self.ready.is_empty()
    }

    /// How the events were obtained. Also brings `violations` up to date.
    pub(crate) fn way(&mut self) -> Method {
        if let Some((way, violations)) = self.seat.as_ref().map(|seat| seat.feed.report()) {
            self.way = self.way.max(way);
            let new: Vec<_> =
                violations.into_iter().filter(|rule| !self.violations.contains(rule)).collect();
            self.violations.extend(new);
        }
        self.way
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Numbered>, Error> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(Some(Numbered { event, id: Some(NO_PLACE.into()) }));
            }
            let Some(seat) = &mut self.seat else { return Ok(None) };
            let (number, in_step) = (seat.cursor, seat.in_step);
            match seat.feed.take(number).await {
                Taken::Item(item) => {
                    seat.cursor += 1;
                    let place = format!("{:x}-{number}", seat.feed.id);
                    if in_step || Box::pin(self.needs(&item, number)).await? {
                        self.note(&item);
                        // Going on from this place is right only for one who has what the feed had.
                        let is_level = in_step || self.progress.fingerprint() == item.fingerprint;
                        let id = Some(if is_level { place } else { NO_PLACE.into() });
                        return Ok(Some(Numbered { event: item.event.clone(), id }));
                    }
                }
                Taken::End(Ok(())) if in_step && !self.outlasts_turns => self.leave(),
                Taken::End(Err(error)) => {
                    self.leave();
                    return Err(error);
                }
                Taken::End(Ok(())) | Taken::Missed => Box::pin(self.catch_up()).await?,
            }
        }
    }

    fn note(&mut self, item: &Item) {
        match (&item.event.payload, item.chunk.as_deref()) {
            // The pump has hashed it already.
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
        if item.is_last && (!self.outlasts_turns || self.progress.state.is_terminal()) {
            self.leave();
        }
    }

    /// Whether an item is the next thing for a subscriber that is not in step. If it shows a gap,
    /// the subscriber catches up instead.
    async fn needs(&mut self, item: &Item, number: u64) -> Result<bool, Error> {
        let may_be_old = self.seat.as_ref().is_some_and(|seat| number < seat.horizon);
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
                let task = self.upstream.get_task(&self.progress.task_id, Some(1)).await?;
                self.queue_missing(&task.with_status(status.clone()), Some(&item.event));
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
        let task = self.take_seat().await?;
        self.queue_missing(&task, None);
        self.seat.take_if(|_| task.state().is_terminal());
        Ok(())
    }

    /// Queues what `task` has and the subscriber lacks. `update` stands for the change of status.
    fn queue_missing(&mut self, task: &Task, update: Option<&StreamResponse>) {
        for event in self.progress.catch_up(task) {
            let ends = event.status().is_some_and(|status| {
                status.state.is_terminal() || status.state.is_settled() && !self.outlasts_turns
            });
            let event = update.filter(|_| event.status().is_some()).cloned().unwrap_or(event);
            self.queue(event);
            if ends {
                self.leave();
            }
        }
    }

    fn queue(&mut self, event: StreamResponse) {
        self.progress.note(&event);
        self.ready.push_back(event);
    }

    fn leave(&mut self) {
        self.way();
        self.seat = None;
    }

    /// Reads the task, and sits down at its feed so that nothing after that reading is missed.
    async fn take_seat(&mut self) -> Result<Task, Error> {
        let (upstream, id) = (self.upstream.clone(), self.progress.task_id.clone());
        let (feeds, key) = (&upstream.gateway().feeds, upstream.key(&id));
        let running = feeds.find(&key, Feed::is_running).map(|feed| {
            let cursor = feed.next_number();
            Seat::new(feed, cursor, false)
        });
        let task = upstream.get_task(&id, None).await?;
        let mut verifier = Verifier::new(&upstream, self.known.as_ref(), &[]);
        verifier.check_snapshot(&task);
        let change = upstream
            .task_change(&mut self.known, (&task.id, &task.context_id), task.status.as_ref())
            .await?;
        upstream.store(Entry { task: change, ..Entry::default() }).await?;
        verifier.conclude(&mut self.violations)?;
        self.leave();
        if task.state().is_terminal() {
            return Ok(task);
        }
        if let Some(seat) = running {
            self.seat = Some(Seat { horizon: seat.feed.next_number(), ..seat });
            return Ok(task);
        }
        // The feed may outlive this call, so it has a way of its own to the agent.
        let source = upstream.apart();
        let feed = Feed::new(&source);
        self.seat = Some(match feeds.list_unless_running(key.clone(), &feed) {
            Some(other) => Seat::new(other, 0, false),
            None => {
                let seat = Seat::new(Arc::clone(&feed), 0, false);
                let (follower, known) =
                    (Follower::after(source.clone(), &task), self.known.clone());
                Pump {
                    feed,
                    upstream: source,
                    follower,
                    verifier,
                    known,
                    sending: Sending::default(),
                    key: Some(key),
                }
                .start();
                seat
            }
        });
        Ok(task)
    }
}
