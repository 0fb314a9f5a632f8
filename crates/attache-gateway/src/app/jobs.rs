//! The jobs that run for as long as the gateway does.

use std::sync::Arc;
use std::time::Duration;

use attache_store::{Kind, Store};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::ingress::Services;
use crate::registry::POLICY_DOCUMENT;
use crate::settings::ago;
use crate::tasks::Notifier;

const SYNC_INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn start(
    services: &Arc<Services>,
    notifier: Arc<Notifier>,
    retention: Option<Duration>,
) {
    let Services { monitor, conformance, telemetry, calls, access, store, background, .. } =
        &**services;
    macro_rules! supervise {
        ($name:literal, $part:expr, $job:expr) => {{
            let part = $part.clone();
            background.supervise($name, move || $job(part.clone()));
        }};
    }
    supervise!("refresh agents", monitor, crate::monitor::Monitor::keep_agents_fresh);
    supervise!("store repair counts", monitor, crate::monitor::Monitor::keep_storing_repairs);
    supervise!("check agents", conformance, crate::monitor::Conformance::keep_agents_checked);
    supervise!("push notifications", notifier, Notifier::keep_watching);
    supervise!("store traffic", telemetry, crate::telemetry::Telemetry::keep_storing_traffic);
    supervise!("forget old sends", calls.retries, crate::tasks::Retries::keep_forgetting);
    if let Some(issuer) = &access.issuer {
        supervise!("fetch the issuer's keys", issuer, crate::access::Issuer::keep_keys_fresh);
    }
    if store.is_shared() {
        supervise!("sync with other gateways", (Arc::clone(services), Outdated::default()), sync);
    }
    if let Some(retention) = retention {
        supervise!("prune", (store.clone(), retention), prune);
    }
}

/// The documents that are known to have changed. They are kept outside the job, so that a restart
/// after a panic loses none.
type Outdated = Arc<Mutex<Vec<(Kind, String)>>>;

/// Takes on what other gateways change in a shared database.
async fn sync((services, outdated): (Arc<Services>, Outdated)) {
    loop {
        sleep(SYNC_INTERVAL).await;
        let changed = services.store.changed().await.unwrap_or_default();
        let due = {
            let mut outdated = outdated.lock();
            outdated.extend(changed);
            outdated.clone()
        };
        for document in due {
            // To the back first, so that one that panics does not keep the others waiting.
            outdated.lock().rotate_left(1);
            let reloaded = match &document {
                (Kind::Agent, name) => services.registry.reload(name).await,
                (Kind::Key | Kind::Operator, _) => services.access.reload().await,
                (Kind::Setting, name) if name == POLICY_DOCUMENT => {
                    services.registry.reload_policy().await
                }
                (Kind::Setting, _) => Ok(()),
            };
            // It fails only while the store is down, which `/readyz` reports.
            if reloaded.is_ok() {
                outdated.lock().pop();
            }
        }
    }
}

async fn prune((store, retention): (Store, Duration)) {
    loop {
        match store.prune(ago(retention)).await {
            Ok(0) => {}
            Ok(receipts) => tracing::info!(receipts, "pruned"),
            Err(error) => tracing::warn!(%error, "pruning failed"),
        }
        sleep((retention / 10).clamp(Duration::from_secs(1), Duration::from_hours(1))).await;
    }
}
