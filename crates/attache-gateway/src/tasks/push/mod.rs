//! Push notifications (§4.3.3, §13.2), done by the gateway. The agent never learns of a webhook.
//!
//! `configs` answers callers and stores their `webhooks`. For each such task a `watcher` follows
//! the agent, `queue` puts its events in an outbox in the store, and `deliver` posts them.

mod configs;
mod deliver;
mod queue;
mod watcher;
mod webhooks;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::Error;
use attache_store::{Delivery, Entry, OutboxBounds, Receipt, TaskKey};
use attache_transport::internal::Http;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use configs::manage_push;
pub(super) use configs::{add_config, renew_credential};
pub(crate) use queue::outbox_bounds;
pub(crate) use webhooks::Webhooks;

use super::Tasks;
use crate::problem::store_failed;
use crate::registry::Registry;
use crate::settings::Span;
use crate::telemetry::{Telemetry, new_receipt};

const LEASE_RENEWAL: Duration = Duration::from_secs(1);

/// Follows the tasks that have webhooks, and delivers their notifications.
pub(crate) struct Notifier {
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) telemetry: Arc<Telemetry>,
    /// Under the gateway's egress policy, with no exceptions, since callers choose the addresses.
    pub(crate) http: Http,
    pub(crate) follow_for: Span,
    pub(crate) give_up_after: Span,
    pub(crate) bounds: OutboxBounds,
}

impl Notifier {
    /// Runs a watcher for each task whose lease this gateway holds, and no other.
    pub(crate) async fn keep_watching(self: Arc<Self>) {
        let mut running = HashMap::<TaskKey, AbortOnDropHandle<()>>::new();
        loop {
            // Without a renewal another gateway may take over, so the watchers stop.
            let leased = self.tasks.store.lease_watches().await.unwrap_or_default();
            let mut before = std::mem::take(&mut running);
            for watch in leased {
                // One that has failed or panicked is started again.
                let alive = before.remove(&watch.key).filter(|task| !task.is_finished());
                let key = watch.key.clone();
                let start =
                    || AbortOnDropHandle::new(tokio::spawn(watcher::run(Arc::clone(&self), watch)));
                running.insert(key, alive.unwrap_or_else(start));
            }
            drop(before);
            let _ =
                tokio::time::timeout(LEASE_RENEWAL, self.tasks.webhooks.changed.notified()).await;
        }
    }

    fn new_receipt(&self, key: &TaskKey, caller: &str) -> Receipt {
        Receipt {
            caller_team: self.tasks.access.team_of(caller, None),
            operation: Some("PushNotification".into()),
            delivery: Delivery::Push,
            task_id: Some(key.task.clone()),
            ..self.registry.describe_agent(new_receipt(&key.agent, Some(caller)))
        }
    }

    async fn store_receipt(&self, receipt: Receipt) -> Result<(), Error> {
        self.telemetry.end(&receipt, self.registry.get(&receipt.agent).is_some(), None);
        let entry = Entry { receipt: Some(receipt.into()), ..Entry::default() };
        self.tasks.store.append(entry).await.map_err(store_failed)
    }
}
