//! Follows one task into the outbox, and runs a delivery for each webhook that has something in it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::*;
use attache_store::{TaskKey, Watch};
use attache_transport::internal::{Backoff, get_task};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::deliver::{deliver_all, report};
use super::queue::{Queue, is_unusable};
use super::webhooks::{WatchRecord, Webhook};
use super::{Notifier, Webhooks};
use crate::problem::store_failed;
use crate::registry::Entry;
use crate::response::Asked;
use crate::settings::ago;
use crate::tasks::{Session, Subscriber};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// One bad answer may be an accident, so the task is asked for this often before a summary must do.
const UNUSABLE_TRIES: u32 = 3;
/// Another gateway may be the one that changes the watch record, so it is read again and again.
const RECORD_CHECK: Duration = Duration::from_secs(1);

pub(super) async fn run(notifier: Arc<Notifier>, watch: Watch) {
    let watcher = Watcher {
        notifier: &notifier,
        webhooks: &notifier.tasks.webhooks,
        key: &watch.key,
        since: watch.since,
    };
    if let Err(error) = watcher.watch().await {
        tracing::warn!(agent = watch.key.agent, %error, "following a task stopped, and starts again");
    }
}

#[derive(Clone, Copy)]
struct Watcher<'a> {
    notifier: &'a Arc<Notifier>,
    webhooks: &'a Webhooks,
    key: &'a TaskKey,
    since: Timestamp,
}

impl Watcher<'_> {
    async fn watch(self) -> Result<(), Error> {
        // The webhooks for which the task's last event has been queued.
        let mut finished_for = Vec::new();
        loop {
            let (queued, wake) = mpsc::channel(1);
            // A config that comes after the task's end must not wait for a dead webhook's outbox.
            let renewed = async {
                let ended = self.follow(queued, &mut finished_for).await?;
                self.record_differs_from(ended.as_deref()).await
            };
            tokio::select! {
                biased;
                renewed = renewed => renewed?,
                delivered = self.deliver(wake) => break delivered?,
            }
        }
        // A config that came meanwhile has renewed the record, and the next watcher serves it.
        if let Some((WatchRecord { ended: true, .. }, sealed)) =
            self.webhooks.watch(self.key).await?
        {
            self.webhooks.store.remove_watch(self.key, &sealed).await.map_err(store_failed)?;
        }
        Ok(())
    }

    /// Returns the sealed record once it has ended. Dropping `queued` tells the deliveries.
    async fn follow(
        self,
        queued: mpsc::Sender<()>,
        finished_for: &mut Vec<Webhook>,
    ) -> Result<Option<String>, Error> {
        let limit = self.notifier.follow_for;
        loop {
            let record = match self.webhooks.watch(self.key).await? {
                Some((record, _)) if !record.ended => record,
                over => return Ok(over.map(|(_, sealed)| sealed)),
            };
            let left = self.since.unix_millis() - ago(limit.0).unix_millis();
            let left = Duration::from_millis(u64::try_from(left).unwrap_or(0));
            let mut cause = Error::new(ErrorKind::Timeout, "");
            let given_up =
                match timeout(left, self.relay_with_retries(&queued, finished_for, &mut cause))
                    .await
                {
                    Ok(Ok(())) => None,
                    Ok(Err(gone)) if is_gone(&gone) => {
                        Some((gone, "gave up following: the task or its agent is gone".into()))
                    }
                    Ok(Err(error)) => return Err(error),
                    Err(_) => Some((cause, format!("gave up following the task after {limit}"))),
                };
            if let Some((error, why)) = given_up {
                *finished_for = self.webhooks.of_task(self.key).await?;
                report(self.notifier, self.key, &record.caller, &error, &why).await?;
            }
            let latest = self.webhooks.watch(self.key).await?.map_or(record, |(it, _)| it);
            let (headers, query, principal) = Default::default();
            let ended = WatchRecord { headers, query, principal, ended: true, ..latest.clone() };
            self.webhooks.put_watch(self.key, &ended).await?;
            // The write above may have replaced the record of a config that was added meanwhile.
            // A config is stored before its record, so such a one shows here.
            if self.webhooks.of_task(self.key).await?.iter().any(|it| !finished_for.contains(it)) {
                self.webhooks.put_watch(self.key, &latest).await?;
            }
        }
    }

    /// Relays until the task has ended, through failures that may pass. `cause` keeps the latest.
    async fn relay_with_retries(
        self,
        queued: &mpsc::Sender<()>,
        finished_for: &mut Vec<Webhook>,
        cause: &mut Error,
    ) -> Result<(), Error> {
        let (mut backoff, mut unusable, mut last_told) = (RETRIES, 0, TaskState::default());
        while let Some((record, sealed)) = self.webhooks.watch(self.key).await? {
            match self.relay(&record, queued, finished_for, &mut last_told).await {
                Err(error) if !is_gone(&error) => *cause = error,
                outcome => return outcome,
            }
            unusable = if is_unusable(cause) { unusable + 1 } else { 0 };
            if unusable >= UNUSABLE_TRIES
                && self.end_by_record(&record, cause, finished_for).await?
            {
                break;
            }
            if unusable > 0
                || !matches!(cause.kind(), ErrorKind::Unauthenticated | ErrorKind::PermissionDenied)
            {
                backoff.sleep().await;
            } else if self.sealed_record().await?.as_ref() == Some(&sealed) {
                let why = "following is paused until the caller presents a new token";
                report(self.notifier, self.key, &record.caller, cause, why).await?;
                self.record_differs_from(Some(&sealed)).await?;
            }
        }
        Ok(())
    }

    /// A task that has grown too large to be read again still ends. If the gateway has seen that
    /// end, as in its caller's own stream, the webhooks are told of it.
    async fn end_by_record(
        self,
        record: &WatchRecord,
        cause: &Error,
        finished_for: &mut Vec<Webhook>,
    ) -> Result<bool, Error> {
        let task = self.webhooks.store.task(&self.key.agent, &self.key.task).await;
        let ended = task.map_err(store_failed)?.filter(|task| task.state.is_terminal());
        let Some(task) = ended else { return Ok(false) };
        let mut webhooks = self.webhooks.of_task(self.key).await?;
        webhooks.retain(|webhook| !finished_for.contains(webhook));
        Queue::new(self.notifier, self.key, &record.caller)
            .end_unread(&task, &webhooks, cause)
            .await?;
        finished_for.append(&mut webhooks);
        Ok(true)
    }

    async fn sealed_record(self) -> Result<Option<String>, Error> {
        Ok(self.webhooks.watch(self.key).await?.map(|(_, sealed)| sealed))
    }

    async fn record_differs_from(self, sealed: Option<&str>) -> Result<(), Error> {
        loop {
            sleep(RECORD_CHECK).await;
            if self.sealed_record().await?.as_deref() != sealed {
                return Ok(());
            }
        }
    }

    async fn relay(
        self,
        record: &WatchRecord,
        queued: &mpsc::Sender<()>,
        finished_for: &mut Vec<Webhook>,
        last_told: &mut TaskState,
    ) -> Result<(), Error> {
        let is_same_agent = |entry: &Arc<Entry>| {
            record
                .address
                .as_ref()
                .map_or(!entry.record.has_moved, |it| *it == entry.spec.address())
        };
        let entry = self.notifier.registry.get(&self.key.agent).filter(is_same_agent);
        let entry = entry.ok_or_else(|| {
            Error::new(ErrorKind::AgentNotFound, "the agent was removed or moved")
        })?;
        let call = record.call(entry.spec.forwards())?;
        let session =
            Session::new(&self.notifier.tasks, entry, &record.caller, record.level, call)?
                .made_for(record.principal.clone().map(Arc::new))
                .answering(Asked {
                    operation: Operation::SubscribeToTask.name(),
                    asker: record.asker.clone(),
                });
        let capacity = &self.notifier.tasks.capacity;
        let session = session.holding(capacity.admit(&record.caller, &self.key.agent)?);
        let room = capacity.admit_followed(&record.caller);
        let mut subscriber = match room {
            Some(_) => Subscriber::join(&session, &self.key.task, None).await?.until_terminal(),
            None => self.settled_task(&session, last_told).await?,
        };
        let mut queue = Queue::new(self.notifier, self.key, &record.caller);
        while let Some(numbered) = subscriber.next().await? {
            let mut webhooks = self.webhooks.of_task(self.key).await?;
            webhooks.retain(|webhook| !finished_for.contains(webhook));
            queue.add(numbered.event, &webhooks, &mut subscriber).await?;
            let _ = queued.try_send(());
            last_told.clone_from(&subscriber.progress.state);
            if room.is_none() && !last_told.is_terminal() {
                return Err(no_room());
            }
            if subscriber.is_done() {
                finished_for.append(&mut webhooks);
            }
        }
        Ok(())
    }

    /// Without room to follow the task, it is read now and then, and passed on when it has settled.
    async fn settled_task(
        self,
        session: &Session,
        last_told: &TaskState,
    ) -> Result<Box<Subscriber>, Error> {
        let known = self.webhooks.store.task(&self.key.agent, &self.key.task).await;
        let known = known.map_err(store_failed)?;
        session.enter_context_of(known.as_ref()).await?;
        let task = get_task(session, &self.key.task, None).await?;
        if !task.state().is_settled() || task.state().is_interrupted() && task.state() == last_told
        {
            return Err(no_room());
        }
        let mut path = session.response_path(known, &[]);
        let task = session.check_task(&mut path, task, &mut Default::default()).await?;
        let mut subscriber = Subscriber::of_one(session, Event::Task(task).into());
        subscriber.findings = path.findings;
        Ok(subscriber)
    }

    /// Returns when nothing more will be queued and the outbox is empty. A dead webhook delays no other.
    async fn deliver(self, mut wake: mpsc::Receiver<()>) -> Result<(), Error> {
        let (mut deliveries, mut busy, mut more_may_come) =
            (FuturesUnordered::new(), HashSet::new(), true);
        loop {
            let waiting = self.webhooks.store.waiting_configs(self.key).await;
            for id in
                waiting.map_err(store_failed)?.into_iter().filter(|id| busy.insert(id.clone()))
            {
                // Spawned, so that a delivery goes on while this loop waits for the store.
                let (notifier, key) = (Arc::clone(self.notifier), self.key.clone());
                let work = async move { deliver_all(&notifier, &key, &id).await.map(|()| id) };
                deliveries.push(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work)));
            }
            tokio::select! {
                Some(finished) = deliveries.next() => drop(busy.remove(&finished.map_err(crate::problem::internal)??)),
                woken = wake.recv(), if more_may_come => more_may_come = woken.is_some(),
                else => return Ok(()),
            }
        }
    }
}

fn no_room() -> Error {
    Error::new(ErrorKind::RateLimited, "the caller has its share of the tasks that are followed")
}

fn is_gone(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::TaskNotFound | ErrorKind::AgentNotFound)
}
