//! Tells a client when one of its lists has changed: on the stream of a GET, or of `subscriptions/listen`.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::Json;
use attache_transport::internal::{Body, Claim};
use futures_util::{StreamExt, stream};
use http::Response;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Endpoint;
use super::lists::offered_servers;
use super::reply::{KEEP_ALIVE, events};
use super::request::McpCaller;
use crate::access::sees;
use crate::ingress::error_response;
use crate::mcp::{List, notification, response, to_json};

/// Gathers a burst of changes into one notice.
const SETTLE: Duration = Duration::from_millis(200);
const KINDS: [&str; 3] = ["tools", "prompts", "resources"];

struct Listener {
    endpoint: Arc<Endpoint>,
    caller: McpCaller,
    /// The id of `subscriptions/listen`.
    subscription: Option<Json>,
    wanted: Vec<&'static str>,
    changes: watch::Receiver<u64>,
    _claim: Claim,
}

/// `subscription` is the request's id and its filter.
pub(super) fn stream(
    endpoint: &Arc<Endpoint>,
    caller: McpCaller,
    subscription: Option<(Json, Value)>,
) -> Response<Body> {
    let services = &endpoint.services;
    let _claim = match services.calls.tasks.capacity.admit_caller(caller.identity.caller.holder) {
        Ok(claim) => claim,
        Err(error) => return error_response(error),
    };
    let (subscription, filter) = subscription.unzip();
    let flag = |kind: &str| format!("{kind}ListChanged");
    let wanted = Vec::from_iter(
        KINDS.into_iter().filter(|kind| filter.as_ref().is_none_or(|it| it[flag(kind)] == true)),
    );
    let granted = Value::from_iter(wanted.iter().map(|kind| (flag(kind), true)));
    let changes = services.registry.server_changes.subscribe();
    let listener =
        Listener { endpoint: Arc::clone(endpoint), caller, subscription, wanted, changes, _claim };
    let first = filter.map(|_| {
        listener
            .notice("notifications/subscriptions/acknowledged", json!({"notifications": granted}))
    });
    let last = listener
        .subscription
        .as_ref()
        .map(|id| response(id, &Ok(to_json(&listener.marked(json!({"resultType": "complete"}))))));
    let known = listener.hashes();
    let later = stream::unfold((listener, known), async |(mut listener, known)| {
        let now = if listener.wait().await? { listener.hashes() } else { known.clone() };
        let changed =
            listener.wanted.iter().zip(known.iter().zip(&now)).filter(|(_, (old, new))| old != new);
        let mut notices = Vec::from_iter(changed.map(|(kind, _)| {
            Some(listener.notice(&format!("notifications/{kind}/list_changed"), json!({})))
        }));
        notices.resize(notices.len().max(1), None);
        Some((stream::iter(notices), (listener, now)))
    });
    events(stream::iter([first]).chain(later.flatten()).chain(stream::iter(last.map(Some))))
}

impl Listener {
    fn marked(&self, mut fields: Value) -> Value {
        if let Some(id) = &self.subscription {
            fields["_meta"] = json!({"io.modelcontextprotocol/subscriptionId": id});
        }
        fields
    }

    fn notice(&self, method: &str, params: Value) -> String {
        notification(method, &self.marked(params))
    }

    /// One for each wanted kind, of what this caller sees. So it hears nothing of a change to the rest.
    fn hashes(&self) -> Vec<u64> {
        let identity = &self.caller.identity;
        let servers = offered_servers(&self.endpoint.services.registry, identity);
        let of_kind = |kind: &&str| {
            let lists = List::ALL.into_iter().filter(|list| list.capability() == *kind);
            let items = lists.flat_map(|list| {
                servers.iter().flat_map(move |entry| {
                    entry.items(list).iter().filter(|item| sees(entry, item, identity))
                })
            });
            items.fold(0, |all, item| all ^ item.hash)
        };
        self.wanted.iter().map(of_kind).collect()
    }

    /// Returns whether the lists may have changed, or `None` if the stream must end.
    async fn wait(&mut self) -> Option<bool> {
        let has_changed = tokio::select! {
            changed = self.changes.changed() => changed.is_ok(),
            () = sleep(KEEP_ALIVE) => false,
            () = self.endpoint.draining.cancelled() => return None,
            () = self.caller.identity.caller.revoked.cancelled() => return None,
        };
        if has_changed {
            sleep(SETTLE).await;
            self.changes.mark_unchanged();
        }
        // The caller's rights may have changed too, or its token may have expired.
        let now = self
            .endpoint
            .services
            .access
            .identify(&self.caller.headers, self.caller.address, false)
            .await
            .ok()?;
        let before = std::mem::replace(&mut self.caller.identity, now);
        let (before, now) = (&before.caller, &self.caller.identity.caller);
        Some(has_changed || (&before.rights, &before.team) != (&now.rights, &now.team))
    }
}
