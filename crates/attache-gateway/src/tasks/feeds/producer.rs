//! Fills a feed. Each event passes the response stages before any subscriber can read it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Event, StreamResponse};
use attache_store::TaskKey;
use attache_transport::internal::{
    Failure, Followed, Follower, Offloadable, Progress, end_offload,
};
use tokio::time::{Instant, sleep};

use super::feed::{Feed, Item};
use crate::response::ResponsePath;
use crate::tasks::session::retired;
use crate::tasks::{Sending, Session};

/// How long a feed goes on without subscribers, and stays once it has ended, for one that comes back.
const LINGER: Duration = Duration::from_secs(30);

pub(super) struct Producer {
    pub(super) feed: Arc<Feed>,
    pub(super) session: Session,
    pub(super) follower: Follower<Session>,
    /// An event that was taken from the follower already.
    pub(super) first: Option<Box<Followed>>,
    pub(super) path: ResponsePath,
    /// What subscribers have been given, where rules make that differ from what the follower has had.
    pub(super) shown: Option<Box<Progress>>,
    pub(super) sending: Sending,
    /// Where the feed is listed, once its task is known.
    pub(super) key: Option<TaskKey>,
}

impl Producer {
    pub(super) fn start(self) {
        let tasks = Arc::clone(self.session.tasks());
        let mut producer = Box::new(self);
        let background = tasks.background.clone();
        let produce = async move {
            let (feed, entry) = (Arc::clone(&producer.feed), Arc::clone(producer.session.entry()));
            let outcome = tokio::select! {
                biased;
                outcome = Box::pin(producer.run()) => outcome,
                () = entry.state.ends_streams.cancelled() => {
                    Err(if entry.state.retired.is_cancelled() { retired(&entry) } else { entry.disabled_error() })
                }
                () = abandoned(&feed, entry.timeout()) => Err(Error::new(ErrorKind::Unavailable, "nobody was reading the stream")),
            };
            let Producer { session, mut sending, key, .. } = *producer;
            if let Err(error) = &outcome {
                sending.fail(&Failure::after_sending(error.clone()));
            }
            let is_worth_keeping = outcome.is_ok()
                && session.fills_gaps()
                && feed.may_be_resumed.load(Ordering::Relaxed)
                && !feed.memory_is_short();
            feed.end(outcome);
            drop((session, sending));
            let Some(key) = key else { return };
            if is_worth_keeping {
                // A new task waits, so that the memory of this larger one is freed.
                tokio::spawn(async move {
                    sleep(LINGER).await;
                    tasks.feeds.unlist(&key, &feed);
                });
            } else {
                tasks.feeds.unlist(&key, &feed);
            }
        };
        background.spawn_until_stop(Offloadable::new(Box::pin(produce)));
    }

    async fn run(&mut self) -> Result<(), Error> {
        loop {
            self.feed.wait_for_capacity().await;
            let next = match self.first.take() {
                Some(first) => Ok(Some(*first)),
                None => self.follower.next().await,
            };
            self.feed.note(self.follower.method, &self.path.findings);
            let followed = next.map_err(|error| self.session.sanitize_error(error))?;
            let has_ended = followed.is_none();
            let items = Box::pin(self.items_for(followed)).await;
            self.feed.note(self.follower.method, &self.path.findings);
            items?.into_iter().for_each(|item| self.feed.publish(item));
            if has_ended {
                return Ok(());
            }
            end_offload();
        }
    }

    /// `None` stands for the end of the stream, at which rules give up what they have held.
    async fn items_for(&mut self, followed: Option<Followed>) -> Result<Vec<Item>, Error> {
        if let Some(Followed { event, .. }) = &followed {
            self.check_event(event).await?;
        }
        let (progress, is_last) = (&self.follower.progress, self.follower.is_done());
        if !self.path.has_rules() {
            return Ok(Vec::from_iter(followed.map(|it| item(it, progress, is_last))));
        }
        let shown = self.shown.get_or_insert_with(|| {
            // Until now subscribers have had all that the follower has, but for this event.
            let mut shown = progress.clone();
            if let Some((id, before)) =
                followed.as_ref().and_then(|it| artifact_of(&it.event).zip(it.before.clone()))
            {
                shown.set_position(id, before);
            }
            Box::new(shown)
        });
        let ends = is_last || followed.is_none();
        let events = self.path.apply_rules_in_stream(followed.map(|it| it.event), ends).await?;
        let count = events.len();
        let note = |(event, number): (StreamResponse, usize)| {
            let before = artifact_of(&event).and_then(|id| shown.position(id)).cloned();
            shown.note(&event);
            item(Followed { event, before }, shown, is_last && number == count)
        };
        Ok(events.into_iter().zip(1..).map(note).collect())
    }

    async fn check_event(&mut self, event: &StreamResponse) -> Result<(), Error> {
        let (session, progress) = (&self.session, &self.follower.progress);
        let checked = self.path.check(event, session.take_repairs()).await;
        if self.key.is_none() && self.path.task.known().is_some_and(|it| it.id == progress.task_id)
        {
            let key = self.key.insert(session.key(&progress.task_id));
            self.feed.name_task(&key.task);
            session.tasks().feeds.list(key.clone(), &self.feed);
        }
        self.sending.store_event(session, event, &mut self.path).await.and(checked)
    }
}

/// `after` has noted the event.
fn item(Followed { event, before }: Followed, after: &Progress, is_last: bool) -> Item {
    let position = artifact_of(&event).and_then(|id| after.position(id));
    let chunk = position.map(|position| Box::new((before, position.clone())));
    Item { chunk, fingerprint: after.fingerprint(), is_last, event }
}

fn artifact_of(event: &StreamResponse) -> Option<&str> {
    match &event.payload {
        Some(Event::ArtifactUpdate(update)) => Some(&update.artifact.as_ref()?.artifact_id),
        _ => None,
    }
}

/// Completes once nobody has read the feed for a while. A send whose task is not known yet is
/// followed for the agent's whole `timeout`, so that a retry finds the task.
async fn abandoned(feed: &Feed, timeout: Duration) {
    let started = Instant::now();
    loop {
        feed.subscribers.closed().await;
        sleep(LINGER).await;
        if feed.subscribers.is_closed() && (feed.next_number() > 0 || started.elapsed() > timeout) {
            return;
        }
    }
}
