//! Limits the connections from one address, and tells a peer that is over the limit why.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{Binding, Dialect, Error, ErrorKind, Version};
use http::HeaderValue;
use http::header::CONNECTION;
use hyper::body::Incoming;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Responder;
use super::address::{TrustedProxies, address_group};
use super::connection::Connection;
use super::fair_share::{Bound, Claim, FairShare, Holder};
use crate::Call;
use crate::framing::{Body, grpc, media_type, read_body};

/// A load balancer that nobody has declared is one address too, so by default one may have most.
const DEFAULT_PERCENT: u8 = 95;
/// How long a connection that is over the limit is kept for its refusal.
const REFUSAL_TIME: Duration = Duration::from_secs(2);
const BETWEEN_WARNINGS: Duration = Duration::from_mins(1);

pub(super) struct AddressLimit {
    connections: Arc<FairShare>,
    capacity: usize,
    proxies: TrustedProxies,
    /// All local callers and health checks have one address, which one of them could use up.
    exempts_loopback: bool,
    /// One for each connection that may be kept for its refusal. Any more are closed at once.
    refusals: Arc<Semaphore>,
    warned: Option<Instant>,
}

impl AddressLimit {
    pub(super) fn new(most: Option<usize>, capacity: usize, proxies: TrustedProxies) -> Self {
        Self {
            connections: FairShare::new(most.map_or(Bound::Percent(DEFAULT_PERCENT), Bound::Fixed)),
            capacity,
            proxies,
            exempts_loopback: most.is_none(),
            refusals: Arc::new(Semaphore::new((capacity / 64).clamp(1, 64))),
            warned: None,
        }
    }

    /// `None` if `peer` is at its limit.
    pub(super) fn admit(&mut self, peer: IpAddr) -> Option<Claim> {
        let is_exempt = self.proxies.contains(peer)
            || self.exempts_loopback && peer.to_canonical().is_loopback();
        let holder = (!is_exempt).then(|| Holder::named(address_group(peer)));
        let claim = self.connections.claim(holder, self.capacity).ok();
        if claim.is_none() && self.warned.is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS) {
            self.warned = Some(Instant::now());
            tracing::warn!(
                address = %peer,
                "an address is at its limit of connections; if it is a proxy, name it with --trusted-proxy"
            );
        }
        claim
    }

    pub(super) fn refuse(
        &self,
        connection: Connection,
        tcp: TcpStream,
        slot: OwnedSemaphorePermit,
    ) {
        let Ok(refusal) = Arc::clone(&self.refusals).try_acquire_owned() else { return };
        let closing = connection.activity.closing.clone();
        let handler = move |request, _| {
            closing.cancel();
            too_many_connections(request)
        };
        tokio::spawn(async move {
            let _ = tokio::time::timeout(REFUSAL_TIME, connection.serve(tcp, handler)).await;
            drop((slot, refusal));
        });
    }
}

async fn too_many_connections(request: http::Request<Incoming>) -> http::Response<Body> {
    let (head, mut body) = request.into_parts();
    // Closing a socket with unread bytes resets it, and the peer may then lose the answer.
    let _ = read_body(&mut body, 64 << 10, REFUSAL_TIME / 2).await;
    let is_grpc = media_type(&head.headers).starts_with(grpc::MEDIA_TYPE);
    let binding = if is_grpc { Binding::Grpc } else { Binding::HttpJson };
    let message =
        "this address is at its limit of connections; use one of them again, or close one";
    let error =
        Error::new(ErrorKind::RateLimited, message).with_retry_after(Duration::from_secs(1));
    let mut response =
        Responder::new(Dialect::new(binding, Version::V1_0)).respond(&Call::default(), Err(error));
    if head.version < http::Version::HTTP_2 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit_all(limit: &mut AddressLimit, address: &str) -> Vec<Claim> {
        std::iter::from_fn(|| limit.admit(address.parse().unwrap())).collect()
    }

    #[test]
    fn by_default_a_remote_address_gets_most_connections_and_a_local_one_all() {
        for (address, admitted) in [("192.0.2.1", 950), ("127.0.0.1", 1000), ("::1", 1000)] {
            let mut limit = AddressLimit::new(None, 1000, TrustedProxies::default());
            assert_eq!(admit_all(&mut limit, address).len(), admitted, "{address}");
        }
    }

    #[test]
    fn a_set_limit_counts_ipv6_by_network_and_leaves_out_trusted_proxies() {
        let proxies = TrustedProxies::parse(&["10.0.0.1".into()]).unwrap();
        let mut limit = AddressLimit::new(Some(3), 100, proxies);
        let addresses = ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1", "127.0.0.1", "10.0.0.1"];
        let admitted = addresses.map(|address| admit_all(&mut limit, address));
        assert_eq!(admitted.map(|claims| claims.len()), [3, 0, 3, 3, 91]);
    }
}
