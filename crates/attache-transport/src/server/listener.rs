//! Accepts connections. When it runs out of them it closes those that have sent no request, so
//! that silent peers cannot lock out real callers.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use hyper::body::Incoming;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, FirstRequest};
use crate::egress::{certificates, private_key, provider};
use crate::framing::Body;

const MAX_CONNECTIONS: u32 = 60_000;
/// Connections that have not yet sent a request. Past this, the oldest is closed.
const MAX_AWAITING_REQUEST: usize = 4096;
/// The time that streams get, once the drain has run out, to send the error with which they end.
const LAST_EVENT_TIME: Duration = Duration::from_secs(2);

/// A server's certificate and key.
#[derive(Clone)]
pub struct ServerTls(TlsAcceptor);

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
        Ok(Self(Arc::new(config).into()))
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
    /// How long open calls may go on after the signal to stop.
    pub drain: Duration,
    /// Cancelled if calls are still open after that time. The handler must then end its streams.
    pub drain_expired: CancellationToken,
    /// How long a peer may leave its answers unread.
    pub stall: Duration,
}

impl Listener {
    /// A listener without TLS.
    pub fn new(socket: TcpListener) -> Self {
        Self {
            socket,
            tls: None,
            drain: Duration::from_secs(5),
            drain_expired: CancellationToken::new(),
            stall: Duration::from_mins(1),
        }
    }

    /// Calls `handler` for each request until `shutdown` completes, and then drains.
    pub async fn serve<H, F>(self, handler: H, shutdown: impl Future<Output = ()>)
    where
        H: Fn(http::Request<Incoming>, SocketAddr) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        let (draining, stopped) = (CancellationToken::new(), CancellationToken::new());
        // Also ends the connections when this future is dropped.
        let _stop_on_exit = stopped.clone().drop_guard();
        let mut awaiting_request = VecDeque::<Arc<FirstRequest>>::new();
        let mut shutdown = pin!(shutdown);
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                () = &mut shutdown => break,
            };
            let admitted = accepted.ok().zip(Arc::clone(&slots).try_acquire_owned().ok());
            let keep =
                if admitted.is_some() { MAX_AWAITING_REQUEST } else { awaiting_request.len() / 2 };
            while awaiting_request.len() > keep
                || awaiting_request.front().is_some_and(|oldest| oldest.has_arrived())
            {
                awaiting_request.pop_front().inspect(|oldest| oldest.evict());
            }
            let Some(((tcp, peer), slot)) = admitted else {
                // Out of slots or file descriptors, some of which the evictions free.
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let first_request = Arc::new(FirstRequest::default());
            awaiting_request.push_back(Arc::clone(&first_request));
            let tls = self.tls.as_ref().map(|tls| tls.0.clone());
            let connection = Connection {
                peer,
                first_request,
                stall: self.stall,
                draining: draining.child_token(),
                stopped: stopped.child_token(),
            };
            let handler = handler.clone();
            tokio::spawn(async move {
                connection.serve(tcp, tls, handler).await;
                drop(slot);
            });
        }
        drop(self.socket);
        awaiting_request.iter().for_each(|first_request| first_request.evict());
        draining.cancel();
        let mut all_closed = pin!(slots.acquire_many(MAX_CONNECTIONS));
        if timeout(self.drain, &mut all_closed).await.is_err() {
            self.drain_expired.cancel();
            let _ = timeout(LAST_EVENT_TIME, all_closed).await;
        }
    }
}
