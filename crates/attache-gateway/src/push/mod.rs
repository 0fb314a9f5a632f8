//! Push notifications (§4.3.3, §13.2), done by the gateway: it keeps the configs, follows the task,
//! and delivers from an outbox in the store. The agent never learns of a webhook.

mod configs;
mod deliver;
mod revoked;
mod watcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, TaskPushNotificationConfig, Version};
use attache_store::TaskKey;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use crate::problem::store_failed;
use crate::{Disclosure, Gateway};

const LEASE_RENEWAL: Duration = Duration::from_secs(1);

/// A config as it is stored, sealed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Webhook {
    config: TaskPushNotificationConfig,
    /// That of the call that made it, and so of its payloads.
    version: Version,
}

/// What it takes to follow a task for its caller, stored sealed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Mandate {
    caller: String,
    level: Disclosure,
    extensions: Vec<String>,
    /// The caller's latest credentials, under `--forward-auth`. Emptied when the task ends.
    headers: Vec<(String, String)>,
    query: Vec<(String, String)>,
    /// Only deliveries are left.
    ended: bool,
}

/// What binds a task's sealed values to it.
fn place(key: &TaskKey) -> String {
    format!("{}/{}", key.agent, key.task)
}

#[derive(Default)]
pub(crate) struct Watchers {
    /// A watch was added or removed here.
    changed: Notify,
}

impl Gateway {
    /// Runs a watcher for each task whose lease this gateway holds, and no other.
    pub(crate) async fn keep_watch(self: Arc<Self>) {
        let mut running = HashMap::<TaskKey, (DropGuard, tokio::task::JoinHandle<()>)>::new();
        loop {
            // Without a renewal another gateway may take over, so the watchers stop.
            let leased = self.store.lease_watches().await.unwrap_or_default();
            let mut before = std::mem::take(&mut running);
            for watch in leased {
                let alive = before.remove(&watch.key).filter(|(_, task)| !task.is_finished());
                let key = watch.key.clone();
                let watcher = alive.unwrap_or_else(|| {
                    let stop = self.stopping.child_token();
                    let work = stop
                        .clone()
                        .run_until_cancelled_owned(watcher::run(Arc::clone(&self), watch));
                    (stop.drop_guard(), tokio::spawn(async { work.await.unwrap_or_default() }))
                });
                running.insert(key, watcher);
            }
            drop(before);
            let _ = tokio::time::timeout(LEASE_RENEWAL, self.watchers.changed.notified()).await;
        }
    }

    async fn webhooks(&self, key: &TaskKey) -> Result<Vec<Webhook>, Error> {
        let sealed = self.store.push_configs(key).await.map_err(store_failed)?;
        sealed.iter().map(|(_, sealed)| self.vault.open(&place(key), sealed)).collect()
    }

    /// The mandate, and its sealed form, by which a change to it is noticed.
    async fn mandate(&self, key: &TaskKey) -> Result<Option<(Mandate, String)>, Error> {
        let watch = self.store.watch(key).await.map_err(store_failed)?;
        watch
            .map(|watch| Ok((self.vault.open(&place(key), &watch.sealed)?, watch.sealed)))
            .transpose()
    }

    async fn put_mandate(&self, key: &TaskKey, mandate: &Mandate) -> Result<(), Error> {
        self.store
            .put_watch(key, &self.vault.seal(&place(key), mandate)?)
            .await
            .map_err(store_failed)
    }
}
