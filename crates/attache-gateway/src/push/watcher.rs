//! Follows one task into the outbox, and keeps a courier going for each webhook with something in it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::*;
use attache_store::{TaskKey, Watch};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::deliver::{Letter, courier, report};
use super::{Mandate, place};
use crate::Gateway;
use crate::feeds::Subscriber;
use crate::gateway::ago;
use crate::pipeline::Upstream;
use crate::problem::store_failed;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) async fn run(gateway: Arc<Gateway>, watch: Watch) {
    let (queued, wake) = mpsc::channel(1);
    let watcher = Watcher { gateway: &gateway, key: &watch.key };
    let finished = tokio::try_join!(watcher.follow(watch.since, queued), watcher.deliver(wake));
    let removed = async {
        // A config that came meanwhile has renewed the mandate, and the next watcher serves it.
        if let Some((_, sealed)) =
            gateway.mandate(&watch.key).await?.filter(|(mandate, _)| mandate.ended)
        {
            gateway.store.remove_watch(&watch.key, &sealed).await.map_err(store_failed)?;
        }
        Ok(())
    };
    if let Err(error) = finished.and(removed.await) {
        tracing::warn!(agent = watch.key.agent, %error, "following a task stopped, and starts again");
    }
}

#[derive(Clone, Copy)]
struct Watcher<'a> {
    gateway: &'a Arc<Gateway>,
    key: &'a TaskKey,
}

impl Watcher<'_> {
    /// Returns when the task has ended or has been given up. Dropping `queued` tells the couriers.
    async fn follow(self, since: Timestamp, queued: mpsc::Sender<()>) -> Result<(), Error> {
        let (limit, mut pause) = (self.gateway.settings.follow_for, Duration::from_millis(250));
        let mut told = None;
        while let Some((mandate, sealed)) =
            self.gateway.mandate(self.key).await?.filter(|(mandate, _)| !mandate.ended)
        {
            let left = Duration::from_millis(
                u64::try_from(since.unix_millis() - ago(limit.0).unix_millis()).unwrap_or(0),
            );
            let attempt = async {
                let outcome = self.relay(&mandate, &queued, &mut told).await;
                if let Err(error) = &outcome
                    && matches!(
                        error.kind(),
                        ErrorKind::Unauthenticated | ErrorKind::PermissionDenied
                    )
                {
                    report(
                        self.gateway,
                        self.key,
                        &mandate.caller,
                        error,
                        "following is paused until the caller presents a new token",
                    )
                    .await?;
                    while self
                        .gateway
                        .mandate(self.key)
                        .await?
                        .is_some_and(|(_, latest)| latest == sealed)
                    {
                        sleep(Duration::from_secs(1)).await;
                    }
                }
                outcome
            };
            let expired = || Err(Error::new(ErrorKind::Timeout, ""));
            match timeout(left, attempt)
                .await
                .map_or_else(|_| (true, expired()), |outcome| (false, outcome))
            {
                (_, Ok(())) => {}
                (true, Err(error)) => {
                    report(
                        self.gateway,
                        self.key,
                        &mandate.caller,
                        &error,
                        &format!("gave up following the task after {limit}"),
                    )
                    .await?
                }
                (_, Err(error))
                    if matches!(
                        error.kind(),
                        ErrorKind::TaskNotFound | ErrorKind::AgentNotFound
                    ) =>
                {
                    report(
                        self.gateway,
                        self.key,
                        &mandate.caller,
                        &error,
                        "gave up following: the task or its agent is gone",
                    )
                    .await?;
                }
                (_, Err(_)) => {
                    sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                    continue;
                }
            }
            // A config that was added during the last event is still owed the task's end.
            if self.gateway.mandate(self.key).await?.is_some_and(|(_, latest)| latest != sealed)
                && !left.is_zero()
                && self.owes(&told).await?
            {
                continue;
            }
            return self
                .gateway
                .put_mandate(
                    self.key,
                    &Mandate { headers: Vec::new(), query: Vec::new(), ended: true, ..mandate },
                )
                .await;
        }
        Ok(())
    }

    async fn owes(self, told: &Option<Told>) -> Result<bool, Error> {
        let webhooks = self.gateway.webhooks(self.key).await?;
        Ok(told
            .as_ref()
            .is_some_and(|told| webhooks.iter().any(|webhook| !told.contains(&webhook.config.id))))
    }

    async fn relay(
        self,
        mandate: &Mandate,
        queued: &mpsc::Sender<()>,
        told: &mut Option<Told>,
    ) -> Result<(), Error> {
        let entry = self
            .gateway
            .registry
            .get(&self.key.agent)
            .ok_or_else(|| crate::pipeline::no_such_agent(&self.key.agent))?;
        let upstream =
            Upstream::new(self.gateway, entry, &mandate.caller, mandate.level, mandate.call()?);
        let mut subscriber =
            Subscriber::join(&upstream, &self.key.task, None).await?.until_terminal();
        while let Some(numbered) = subscriber.next().await? {
            let webhooks = self.gateway.webhooks(self.key).await?;
            let event = Response::Event(numbered.event);
            // A 0.3 notification is the whole task, which is too much to send for every chunk.
            let whole = match &event {
                _ if webhooks.iter().all(|webhook| webhook.version != Version::V0_3) => None,
                Response::Event(StreamResponse { payload: Some(Event::Task(task)), .. }) => {
                    Some(task.clone())
                }
                Response::Event(update) if update.status().is_some() => {
                    let task = upstream.get_task(&self.key.task, None).await?;
                    Some(task.with_status(update.status().cloned().unwrap_or_default()))
                }
                _ => None,
            };
            let whole = whole.map(Response::Task);
            for webhook in &webhooks {
                let Some(payload) =
                    (if webhook.version == Version::V0_3 { whole.as_ref() } else { Some(&event) })
                else {
                    continue;
                };
                let letter = Letter::new(
                    &mandate.caller,
                    webhook.version,
                    payload,
                    &subscriber.progress,
                    upstream.call().dialect_used(),
                );
                let sealed = self.gateway.vault.seal(&place(self.key), &letter)?;
                self.gateway
                    .store
                    .enqueue(self.key, &webhook.config.id, &sealed)
                    .await
                    .map_err(store_failed)?;
            }
            *told = Some(webhooks.into_iter().map(|webhook| webhook.config.id).collect());
            let _ = queued.try_send(());
        }
        Ok(())
    }

    /// Returns when nothing more will be queued and the outbox is empty. A dead webhook delays no other.
    async fn deliver(self, mut wake: mpsc::Receiver<()>) -> Result<(), Error> {
        let (mut couriers, mut busy, mut more_may_come) =
            (FuturesUnordered::new(), HashSet::new(), true);
        loop {
            let waiting = async {
                let mut waiting = Vec::new();
                for (id, _) in self.gateway.store.push_configs(self.key).await? {
                    if !busy.contains(&id)
                        && self.gateway.store.next_notification(self.key, &id).await?.is_some()
                    {
                        waiting.push(id);
                    }
                }
                Ok(waiting)
            };
            for id in waiting.await.map_err(store_failed)? {
                busy.insert(id.clone());
                // A task of its own, so that it is never left waiting inside the store while this one asks.
                let (gateway, key) = (Arc::clone(self.gateway), self.key.clone());
                let work = async move { courier(&gateway, &key, &id).await.map(|()| id) };
                couriers.push(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work)));
            }
            tokio::select! {
                Some(finished) = couriers.next() => drop(busy.remove(&finished.map_err(crate::problem::internal)??)),
                woken = wake.recv(), if more_may_come => more_may_come = woken.is_some(),
                else => return Ok(()),
            }
        }
    }
}

/// The configs that were there for the latest event.
type Told = HashSet<String>;
