//! How one replica of an agent is reached.

use std::collections::HashMap;
use std::sync::Arc;

use attache_protocol::Binding;
use attache_protocol::card::Interface;
use attache_transport::internal::Http;
use futures_util::FutureExt;
use parking_lot::Mutex;
use url::{Position, Url};

use super::A2aAgent;
use crate::registry::{Entry, Replica};

/// The backends of an entry's replicas, by their origins.
#[derive(Default)]
pub(super) struct ReplicaBackends(pub(super) Mutex<HashMap<String, Arc<A2aAgent>>>);

/// Turns the addresses of the agent's card into those of one replica.
pub(super) struct Relocation {
    /// The origin in the card that the replica's takes the place of.
    home: Option<url::Origin>,
    /// What requests name: the replica's origin, or for one from DNS the agent's own.
    origin: String,
    /// A host whose other ports lead to this replica too.
    host: Option<String>,
}

impl Relocation {
    pub(super) fn new(entry: &Entry, replica: &Replica) -> Self {
        let own = entry.spec.replicas.as_ref().and_then(|spec| spec.own.as_ref());
        let listed = entry.routing().map_or(&[][..], |routing| &routing.candidates);
        let mut urls =
            Vec::from_iter(listed.iter().filter_map(|it| Some((it.binding, it.http_url().ok()?))));
        // gRPC often has a port of its own, which a replica's URL says nothing of.
        urls.sort_by_key(|(binding, url)| {
            (own.map(Url::origin) != Some(url.origin()), *binding == Binding::Grpc)
        });
        let named = own.filter(|_| replica.address.is_some());
        Self {
            home: urls.first().map(|(_, url)| url.origin()),
            origin: named.map_or(replica.url.clone(), |own| own.origin().ascii_serialization()),
            host: named.and_then(Url::host_str).map(Into::into),
        }
    }

    pub(super) fn origin(&self) -> &str {
        &self.origin
    }

    /// `None` for an interface that would lead to another replica.
    pub(super) fn of(&self, interface: &Interface) -> Option<Interface> {
        let (url, mut moved) = (interface.http_url().ok()?, interface.clone());
        if Some(url.origin()) != self.home {
            return (url.host_str() == self.host.as_deref()).then_some(moved);
        }
        moved.url = format!("{}{}", self.origin, &url[Position::BeforePath..]);
        Some(moved)
    }

    /// Connections to the one address of a replica from DNS. TLS still checks the agent's name.
    pub(super) fn http(entry: &Entry, replica: &Replica, shared: &Http) -> Http {
        let Some(address) = replica.address else { return shared.clone() };
        let only_it = Arc::new(move |_: &str| std::future::ready(Ok(vec![address])).boxed());
        Http::new(shared.egress().clone().with_resolver(only_it), entry.spec.tls.clone())
    }
}
