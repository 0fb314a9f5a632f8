//! Looks at each replica of an agent: whether DNS gives it, whether it is up, and what its card says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::card::Card;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::CardSource;
use crate::audit::notify;
use crate::backend::Backends;
use crate::registry::{Entry, Registry, Replica, content_hash};

/// A replica that is back, or new in DNS, gets work within this time.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 16;

/// Held while an agent's replicas are being probed, so that slow ones get no second probe meanwhile.
#[derive(Default)]
struct Probing(tokio::sync::Mutex<()>);

pub(crate) async fn keep_probing_replicas(
    (registry, backends, interval): (Arc<Registry>, Backends, Duration),
) {
    loop {
        for entry in registry.all().into_iter().filter(|entry| entry.spec.replicas.is_some()) {
            let (probing, own) =
                (entry.state.cache.get_or_make(Probing::default), backends.clone());
            backends.background.spawn_until_stop(async move {
                if let Ok(_held) = probing.0.try_lock() {
                    probe_replicas(&own, &entry).await;
                }
            });
        }
        sleep(interval.min(LONGEST_INTERVAL)).await;
    }
}

/// A lookup that fails leaves the addresses as they are.
pub(crate) async fn look_up_replicas(entry: &Entry) {
    let Some(spec) = entry.spec.replicas.as_ref().filter(|spec| spec.from_dns) else { return };
    let host = spec.own.as_ref().and_then(|url| url.host_str()).unwrap_or_default();
    if let Ok(Ok(addresses)) = timeout(LOOKUP_TIMEOUT, entry.state.egress.resolve(host)).await {
        entry.state.replicas.set_addresses(spec, &addresses, Instant::now());
    }
}

pub(super) async fn probe_replicas(backends: &Backends, entry: &Entry) {
    look_up_replicas(entry).await;
    let probe = async |replica: Replica| {
        if let Ok(agent) = backends.replica(entry, &replica) {
            note_fault(backends, entry, &replica.url, agent.fault(entry).await);
        }
    };
    stream::iter(entry.replicas()).for_each_concurrent(AT_ONCE, probe).await;
}

/// Takes note of what a probe or a call has found, and reports a change.
pub(crate) fn note_fault(backends: &Backends, entry: &Entry, replica: &str, fault: Option<String>) {
    if !entry.state.replicas.set_fault(replica, fault.clone()) {
        return;
    }
    match &fault {
        Some(cause) => tracing::warn!(agent = entry.name, replica, cause, "a replica is down"),
        None => tracing::info!(agent = entry.name, replica, "a replica is up again"),
    }
    let event =
        json!({"agent": entry.name, "replica": replica, "up": fault.is_none(), "detail": fault});
    backends.background.spawn_to_finish(notify(backends.store.clone(), "health", event));
}

/// A card that cannot be read leaves the last result in place.
pub(super) async fn compare_cards(backends: &Backends, entry: &Entry) {
    let Some(in_use) = entry.record.current.as_ref().filter(|_| entry.spec.replicas.is_some())
    else {
        return;
    };
    let (source, path) = (CardSource::of(entry, backends), url::Url::parse(&in_use.url).ok());
    let path = path.as_ref().filter(|url| url.has_host()).map_or("", url::Url::path);
    let expected = in_use.card().ok().as_ref().map(without_addresses);
    let compare = async |replica: Replica| {
        let Ok(agent) = backends.replica(entry, &replica) else { return };
        let url = format!("{}{path}", agent.replica_origin().unwrap_or_default());
        let Ok(card) = source.card_of_replica(&entry.record, &agent.http, &url).await else {
            return;
        };
        let differs = Some(without_addresses(&card)) != expected;
        if entry.state.replicas.set_card_differs(&replica.url, differs) && differs {
            tracing::warn!(
                agent = entry.name,
                replica = replica.url,
                "a replica's card differs from the one in use"
            );
            let event = json!({"agent": entry.name, "replica": replica.url, "state": "differs"});
            notify(backends.store.clone(), "drift", event).await;
        }
    };
    let up = entry.replicas().into_iter().filter(|replica| replica.fault.is_none());
    stream::iter(up).for_each_concurrent(AT_ONCE, compare).await;
}

/// A hash of the card without its own origins, which each replica may fill in for itself.
fn without_addresses(card: &Card) -> String {
    let mut model = card.model().clone().with_signatures([]);
    let urls = Vec::from_iter(card.interfaces().iter().filter_map(|it| it.http_url().ok()));
    for interface in &mut model.supported_interfaces {
        let url = url::Url::parse(&interface.url).ok().filter(url::Url::has_host);
        interface.url = url.map(|url| url.path().into()).unwrap_or_default();
    }
    let erase = |text: String, url: &url::Url| {
        text.replace(&format!("{}/", url.origin().ascii_serialization()), "/")
    };
    content_hash(&urls.iter().fold(json!(model).to_string(), erase))
}
