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
use super::{Mandate, Webhook, place};
use crate::Gateway;
use crate::feeds::Subscriber;
use crate::gateway::ago;
use crate::pipeline::Upstream;
use crate::problem::store_failed;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Another gateway may be the one that changes the mandate, so it is read again and again.
const MANDATE_CHECK: Duration = Duration::from_secs(1);

pub(super) async fn run(gateway: Arc<Gateway>, watch: Watch) {
    let watcher = Watcher { gateway: &gateway, key: &watch.key, since: watch.since };
    if let Err(error) = watcher.watch().await {
        tracing::warn!(agent = watch.key.agent, %error, "following a task stopped, and starts again");
    }
}

#[derive(Clone, Copy)]
struct Watcher<'a> {
    gateway: &'a Arc<Gateway>,
    key: &'a TaskKey,
    since: Timestamp,
}

impl Watcher<'_> {
    async fn watch(self) -> Result<(), Error> {
        // The webhooks that are owed nothing more.
        let mut served = Vec::new();
        loop {
            let (queued, wake) = mpsc::channel(1);
            // A config that comes after the task's end must not wait for a dead webhook's outbox.
            let renewed = async {
                let ended = self.follow(queued, &mut served).await?;
                self.mandate_differs_from(ended.as_deref()).await
            };
            tokio::select! {
                biased;
                renewed = renewed => renewed?,
                delivered = self.deliver(wake) => break delivered?,
            }
        }
        // A config that came meanwhile has renewed the mandate, and the next watcher serves it.
        if let Some((Mandate { ended: true, .. }, sealed)) = self.gateway.mandate(self.key).await? {
            self.gateway.store.remove_watch(self.key, &sealed).await.map_err(store_failed)?;
        }
        Ok(())
    }

    /// Returns the sealed mandate once it has ended. Dropping `queued` tells the couriers.
    async fn follow(
        self,
        queued: mpsc::Sender<()>,
        served: &mut Vec<Webhook>,
    ) -> Result<Option<String>, Error> {
        let limit = self.gateway.settings.follow_for;
        loop {
            let mandate = match self.gateway.mandate(self.key).await? {
                Some((mandate, _)) if !mandate.ended => mandate,
                over => return Ok(over.map(|(_, sealed)| sealed)),
            };
            let left = self.since.unix_millis() - ago(limit.0).unix_millis();
            let left = Duration::from_millis(u64::try_from(left).unwrap_or(0));
            let mut cause = Error::new(ErrorKind::Timeout, "");
            let given_up = match timeout(left, self.persist(&queued, served, &mut cause)).await {
                Ok(Ok(())) => None,
                Ok(Err(gone)) if is_gone(&gone) => {
                    Some((gone, "gave up following: the task or its agent is gone".into()))
                }
                Ok(Err(error)) => return Err(error),
                Err(_) => Some((cause, format!("gave up following the task after {limit}"))),
            };
            if let Some((error, why)) = given_up {
                *served = self.gateway.webhooks(self.key).await?;
                report(self.gateway, self.key, &mandate.caller, &error, &why).await?;
            }
            let latest = self.gateway.mandate(self.key).await?.map_or(mandate, |(it, _)| it);
            let (headers, query) = Default::default();
            let ended = Mandate { headers, query, ended: true, ..latest.clone() };
            self.gateway.put_mandate(self.key, &ended).await?;
            // A config is stored before its mandate, so one whose mandate that replaced shows here.
            if self.gateway.webhooks(self.key).await?.iter().any(|it| !served.contains(it)) {
                self.gateway.put_mandate(self.key, &latest).await?;
            }
        }
    }

    /// Relays until the task has ended, through failures that may pass. `cause` keeps the latest.
    async fn persist(
        self,
        queued: &mpsc::Sender<()>,
        served: &mut Vec<Webhook>,
        cause: &mut Error,
    ) -> Result<(), Error> {
        let mut pause = FIRST_PAUSE;
        while let Some((mandate, sealed)) = self.gateway.mandate(self.key).await? {
            match self.relay(&mandate, queued, served).await {
                Err(error) if !is_gone(&error) => *cause = error,
                outcome => return outcome,
            }
            if !matches!(cause.kind(), ErrorKind::Unauthenticated | ErrorKind::PermissionDenied) {
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            } else if self.sealed_mandate().await?.as_ref() == Some(&sealed) {
                let why = "following is paused until the caller presents a new token";
                report(self.gateway, self.key, &mandate.caller, cause, why).await?;
                self.mandate_differs_from(Some(&sealed)).await?;
            }
        }
        Ok(())
    }

    async fn sealed_mandate(self) -> Result<Option<String>, Error> {
        Ok(self.gateway.mandate(self.key).await?.map(|(_, sealed)| sealed))
    }

    async fn mandate_differs_from(self, sealed: Option<&str>) -> Result<(), Error> {
        loop {
            sleep(MANDATE_CHECK).await;
            if self.sealed_mandate().await?.as_deref() != sealed {
                return Ok(());
            }
        }
    }

    async fn relay(
        self,
        mandate: &Mandate,
        queued: &mpsc::Sender<()>,
        served: &mut Vec<Webhook>,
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
            let mut webhooks = self.gateway.webhooks(self.key).await?;
            webhooks.retain(|webhook| !served.contains(webhook));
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
            if subscriber.is_done() {
                served.append(&mut webhooks);
            }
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

fn is_gone(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::TaskNotFound | ErrorKind::AgentNotFound)
}
