//! The jobs that run for as long as the gateway does.

use std::sync::Arc;
use std::time::Duration;

use attache_store::Store;
use tokio::time::sleep;

use super::sync::{Outdated, sync};
use crate::ingress::Services;
use crate::settings::{Settings, Span, ago};
use crate::tasks::Notifier;

pub(super) fn start(services: &Arc<Services>, notifier: Arc<Notifier>, settings: &Settings) {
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
    let probing =
        (Arc::clone(&services.registry), calls.tasks.backends.clone(), settings.probe_interval.0);
    supervise!("probe replicas", probing, crate::monitor::keep_probing_replicas);
    supervise!("follow draining replicas", calls.tasks, crate::tasks::keep_draining);
    supervise!("push notifications", notifier, Notifier::keep_watching);
    supervise!("cancel subtasks", calls, crate::call::keep_canceling);
    supervise!("expire approvals", calls, crate::call::approval::keep_expiring);
    supervise!("delete captures", calls, crate::call::keep_deleting_captures);
    supervise!("store traffic", telemetry, crate::telemetry::Telemetry::keep_storing_traffic);
    supervise!(
        "forget old sends",
        calls.idempotency,
        crate::tasks::IdempotencyCache::keep_evicting
    );
    for issuer in access.issuers.iter().chain(services.provider.iter().map(|it| &it.issuer)) {
        supervise!("fetch the issuer's keys", issuer, crate::access::Issuer::keep_keys_fresh);
    }
    if settings.embeddings_url.is_some() {
        supervise!("embed the registry", services.search, crate::search::Search::keep_embedding);
    }
    if store.is_shared() {
        supervise!("sync with other gateways", (Arc::clone(services), Outdated::default()), sync);
    }
    if let Some(Span(retention)) = settings.retention {
        supervise!("prune", (store.clone(), retention), prune);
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
