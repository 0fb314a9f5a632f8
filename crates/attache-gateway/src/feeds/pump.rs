//! Fills a feed. Each event is checked, and its task's owner stored, before anyone can read it.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Event};
use attache_store::{TaskKey, TaskRecord};
use attache_transport::internal::{Followed, Follower};
use tokio::time::{Instant, sleep};

use super::feed::{Feed, Item};
use crate::pipeline::{Sending, Upstream, Verifier};

/// How long a feed goes on without subscribers, and stays once it has ended, for one that comes back.
const LINGER: Duration = Duration::from_secs(30);

pub(super) struct Pump {
    pub(super) feed: Arc<Feed>,
    pub(super) upstream: Upstream,
    pub(super) follower: Follower<Upstream>,
    pub(super) verifier: Verifier,
    pub(super) known: Option<TaskRecord>,
    pub(super) sending: Sending,
    /// Where the feed is listed, once its task is known.
    pub(super) key: Option<TaskKey>,
}

impl Pump {
    pub(super) fn start(self) {
        let gateway = Arc::clone(self.upstream.gateway());
        let mut pump = Box::new(self);
        Arc::clone(&gateway).in_background(async move {
            let (feed, patience) = (Arc::clone(&pump.feed), pump.upstream.entry().timeout());
            let outcome = tokio::select! {
                biased;
                outcome = Box::pin(pump.run()) => outcome,
                () = abandoned(&feed, patience) => Err(Error::new(ErrorKind::Unavailable, "nobody was reading the stream")),
            };
            let Pump { upstream, mut sending, key, .. } = *pump;
            outcome.as_ref().err().inspect(|error| sending.fail(&upstream, error));
            let is_worth_keeping = outcome.is_ok() && upstream.fills() && !feed.memory_is_short();
            feed.end(outcome);
            drop((upstream, sending));
            let Some(key) = key else { return };
            if is_worth_keeping {
                // Only this little is held meanwhile.
                tokio::spawn(async move {
                    sleep(LINGER).await;
                    gateway.feeds.unlist(&key, &feed);
                });
            } else {
                gateway.feeds.unlist(&key, &feed);
            }
        });
    }

    async fn run(&mut self) -> Result<(), Error> {
        let mut violations = Vec::new();
        loop {
            self.feed.has_room().await;
            let next = self.follower.next().await;
            self.feed.note(self.follower.method, &violations);
            let Some(followed) = next.map_err(|error| self.upstream.explain(error))? else {
                return Ok(());
            };
            let item = Box::pin(self.examine(followed, &mut violations)).await;
            self.feed.note(self.follower.method, &violations);
            self.feed.publish(item?);
        }
    }

    async fn examine(
        &mut self,
        Followed { event, before }: Followed,
        violations: &mut Vec<String>,
    ) -> Result<Item, Error> {
        let (upstream, progress) = (&self.upstream, &self.follower.progress);
        self.verifier.check_event(&event);
        // While a task works, the time of its latest status is not worth a write.
        let status = event
            .status()
            .filter(|status| self.known.as_ref().is_none_or(|known| known.state != status.state));
        let is_news =
            status.is_some() || self.known.as_ref().is_none_or(|known| known.id != event.ids().0);
        let change = if is_news {
            upstream.task_change(&mut self.known, event.ids(), event.status()).await?
        } else {
            None
        };
        if self.key.is_none() && !progress.task_id.is_empty() {
            upstream
                .gateway()
                .feeds
                .list(self.key.insert(upstream.key(&progress.task_id)).clone(), &self.feed);
        }
        // A send is remembered with its task's record, changed or not.
        let change = change.or_else(|| self.sending.is_new().then(|| self.known.clone())?);
        self.sending.note(upstream, &event, change).await?;
        self.verifier.conclude(violations)?;
        upstream.gateway().files.check_event(upstream.entry(), &event).await?;
        let chunk = match &event.payload {
            Some(Event::ArtifactUpdate(update)) => update
                .artifact
                .as_ref()
                .and_then(|artifact| progress.position(&artifact.artifact_id)),
            _ => None,
        };
        Ok(Item {
            chunk: chunk.map(|position| Box::new((before, position.clone()))),
            fingerprint: progress.fingerprint(),
            is_last: self.follower.is_done(),
            event,
        })
    }
}

/// A send whose task is not known yet gets the agent's whole `patience`, so that a retry finds the task.
async fn abandoned(feed: &Feed, patience: Duration) {
    let started = Instant::now();
    loop {
        feed.audience.closed().await;
        sleep(LINGER).await;
        if feed.audience.is_closed() && (feed.next_number() > 0 || started.elapsed() > patience) {
            return;
        }
    }
}
