//! Accepts connections within its limits, and drains them when the server stops.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use hyper::body::Incoming;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::address::TrustedProxies;
use super::connection::{Connection, Shared, protocols};
use super::eviction::{OpenConnections, SWEEP_INTERVAL};
use super::per_address::AddressLimit;
use crate::egress::{certificates, private_key, provider};
use crate::framing::Body;

/// The time that streams get, once the drain has run out, to send the error with which they end.
const LAST_EVENT_TIME: Duration = Duration::from_secs(2);

/// A server's certificate and key. Clones share them.
#[derive(Clone)]
pub struct ServerTls(Arc<parking_lot::RwLock<TlsAcceptor>>);

impl ServerTls {
    /// Reads a certificate chain and its private key, and offers HTTP/2 and HTTP/1.1.
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, Error> {
        let invalid = |error| {
            Error::new(
                ErrorKind::InvalidParams,
                format!("the TLS certificate and key cannot be used: {error}"),
            )
        };
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(invalid)?.with_no_client_auth();
        let mut config = builder
            .with_single_cert(certificates(certificate)?, private_key(key)?)
            .map_err(invalid)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(TlsAcceptor::from(Arc::new(config)).into())))
    }

    /// New connections get the certificate of `other`, and open ones go on.
    #[doc(hidden)]
    pub fn replace_with(&self, other: &Self) {
        *self.0.write() = other.acceptor();
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.read().clone()
    }
}

impl std::fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ServerTls")
    }
}

/// HTTP/1.1 and HTTP/2 on one socket.
pub struct Listener {
    socket: TcpListener,
    /// If set, every connection must use TLS.
    pub tls: Option<ServerTls>,
    /// Cancelled at the signal to stop.
    pub draining: CancellationToken,
    /// How long open calls may go on after that signal.
    pub drain: Duration,
    /// Cancelled if calls are still open after that time. The handler must then end its streams.
    pub drain_expired: CancellationToken,
    /// How long a peer may leave its answers unread.
    pub stall: Duration,
    /// How long an idle HTTP/1.1 connection is kept.
    pub keep_alive: Duration,
    /// How long the head of a later HTTP/1.1 request may take, from its first byte.
    pub slow_head: Duration,
    /// Further connections wait in the kernel's queue, while unused ones are closed.
    pub max_connections: u32,
    /// In place of a share of `max_connections`.
    pub max_per_address: Option<usize>,
    /// These have no limit of their own.
    pub trusted_proxies: TrustedProxies,
}

impl Listener {
    /// Longer than the 60 s of common load balancers. One that sends a request just as this side
    /// closes answers 502.
    pub const KEEP_ALIVE: Duration = Duration::from_secs(75);

    /// A listener without TLS.
    pub fn new(socket: TcpListener) -> Self {
        Self {
            socket,
            tls: None,
            draining: CancellationToken::new(),
            drain: Duration::from_secs(5),
            drain_expired: CancellationToken::new(),
            stall: Duration::from_mins(1),
            keep_alive: Self::KEEP_ALIVE,
            slow_head: Duration::from_secs(30),
            max_connections: 60_000,
            max_per_address: None,
            trusted_proxies: TrustedProxies::default(),
        }
    }

    /// Calls `handler` for each request until `shutdown` completes, and then drains.
    pub async fn serve<H, F>(self, handler: H, shutdown: impl Future<Output = ()>)
    where
        H: Fn(http::Request<Incoming>, SocketAddr) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        let capacity = self.max_connections as usize;
        let shared = Arc::new(Shared {
            protocols: protocols(self.keep_alive),
            tls: self.tls,
            stall: self.stall,
            slow_head: self.slow_head,
            slots: Arc::new(Semaphore::new(capacity)),
            few_slots: capacity / 32,
        });
        let stopped = CancellationToken::new();
        // Also ends the connections when this future is dropped.
        let _stop_on_exit = stopped.clone().drop_guard();
        let mut open = OpenConnections::default();
        let mut addresses = AddressLimit::new(self.max_per_address, capacity, self.trusted_proxies);
        let mut shutdown = pin!(shutdown);
        loop {
            let (tcp, peer, slot) = tokio::select! {
                accepted = accept(&self.socket, &shared.slots, &mut open) => accepted,
                () = &mut shutdown => break,
            };
            let connection = Connection {
                peer,
                shared: Arc::clone(&shared),
                activity: Activity::new(self.draining.child_token()),
                stopped: stopped.child_token(),
            };
            let Some(claim) = addresses.admit(peer.ip()) else {
                addresses.refuse(connection, tcp, slot);
                continue;
            };
            open.add(&connection.activity);
            let handler = handler.clone();
            tokio::spawn(async move {
                connection.serve(tcp, handler).await;
                drop((claim, slot));
            });
        }
        drop(self.socket);
        open.evict_silent();
        self.draining.cancel();
        let mut all_closed = pin!(shared.slots.acquire_many(self.max_connections));
        if timeout(self.drain, &mut all_closed).await.is_err() {
            self.drain_expired.cancel();
            let _ = timeout(LAST_EVENT_TIME, all_closed).await;
        }
    }
}

/// Takes a slot first, so that a connection for which there is none waits its turn.
async fn accept(
    socket: &TcpListener,
    slots: &Arc<Semaphore>,
    open: &mut OpenConnections,
) -> (TcpStream, SocketAddr, OwnedSemaphorePermit) {
    loop {
        if slots.available_permits() == 0 {
            open.make_room();
        }
        let Ok(Ok(slot)) = timeout(SWEEP_INTERVAL, Arc::clone(slots).acquire_owned()).await else {
            continue;
        };
        if let Ok((tcp, peer)) = socket.accept().await {
            return (tcp, peer, slot);
        }
        // The usual cause is that the process is out of file descriptors.
        open.make_room();
        sleep(Duration::from_millis(10)).await;
    }
}
