//! A loopback web server that notes what an agent sends to it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::card::Interface;
use attache_transport::Egress;
use attache_transport::internal::{Body, Listener, Range, classify, read_body};
use http::HeaderMap;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::secrets::header_lines;

/// Later visits are answered and forgotten.
const KEPT_BYTES: usize = 64 << 20;
const LARGEST_BODY: usize = 32 << 20;

pub(super) struct Visit {
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    pub(super) json: Value,
    pub(super) shown: String,
    bytes: usize,
}

pub(super) struct Receiver {
    pub(super) address: SocketAddr,
    visits: watch::Receiver<Vec<Arc<Visit>>>,
    server: AbortHandle,
}

impl Receiver {
    pub(super) async fn start(port: u16) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let (address, (sender, visits)) = (socket.local_addr()?, watch::channel(Vec::new()));
        let handler = move |request, _| receive(request, sender.clone());
        let server = tokio::spawn(Listener::new(socket).serve(handler, std::future::pending()));
        Ok(Self { address, visits, server: server.abort_handle() })
    }

    pub(super) fn was_reached(&self) -> bool {
        !self.visits.borrow().is_empty()
    }

    /// The visits to the path that ends in `name`, once one is `awaited` or the time is up.
    pub(super) async fn visits(
        &self,
        name: &str,
        patience: Duration,
        awaited: impl Fn(&Visit) -> bool,
    ) -> Vec<Arc<Visit>> {
        let is_ours = |visit: &&Arc<Visit>| visit.path.ends_with(name);
        let mut changes = self.visits.clone();
        let arrival = changes.wait_for(|all| all.iter().filter(is_ours).any(|one| awaited(one)));
        let _ = tokio::time::timeout(patience, arrival).await;
        self.visits.borrow().iter().filter(is_ours).cloned().collect()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// To an agent elsewhere, the receiver's address would mean a port of some other machine.
pub(super) async fn can_reach_loopback(egress: &Egress, agent: &Interface) -> bool {
    let Ok(url) = agent.http_url() else { return false };
    let addresses = egress.resolve(url.host_str().unwrap_or_default()).await.unwrap_or_default();
    !addresses.is_empty() && addresses.into_iter().all(|one| classify(one) == Range::Loopback)
}

async fn receive(
    request: http::Request<Incoming>,
    visits: watch::Sender<Vec<Arc<Visit>>>,
) -> http::Response<Body> {
    let (head, mut body) = request.into_parts();
    let body = read_body(&mut body, LARGEST_BODY, Duration::from_secs(5)).await.unwrap_or_default();
    let (path, text) = (head.uri.path().to_owned(), String::from_utf8_lossy(&body));
    let shown = format!("{} {path}\n{}\n{text:.16000}", head.method, header_lines(&head.headers));
    let json = serde_json::from_slice(&body).unwrap_or_default();
    let visit = Visit { path, headers: head.headers, json, shown, bytes: body.len() + (16 << 10) };
    visits.send_modify(|all| {
        if all.iter().map(|visit| visit.bytes).sum::<usize>() < KEPT_BYTES {
            all.push(visit.into());
        }
    });
    http::Response::new(Body::default())
}

#[cfg(test)]
mod tests {
    use attache_protocol::Dialect;

    use super::*;

    #[tokio::test]
    async fn only_an_agent_on_loopback_is_offered_the_receiver() {
        let cases: [(&'static [&str], bool); 5] = [
            (&["127.0.0.1", "::1"], true),
            (&["127.0.0.1", "203.0.113.7"], false),
            (&["10.0.0.7"], false),
            (&["203.0.113.7"], false),
            (&[], false),
        ];
        for (addresses, expected) in cases {
            let egress = Egress::default().with_resolver(Arc::new(move |_| {
                Box::pin(
                    async move { Ok(addresses.iter().map(|one| one.parse().unwrap()).collect()) },
                )
            }));
            let agent = Interface::new("http://agent.test/", Dialect::ALL[0]);
            assert_eq!(can_reach_loopback(&egress, &agent).await, expected, "{addresses:?}");
        }
    }
}
