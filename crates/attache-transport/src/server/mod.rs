//! Serves an agent in every dialect on one port.
//!
//! `listener` accepts connections and `connection` runs each. For a request, `receive` decodes it,
//! the [`Agent`] answers, and `respond` encodes the answer. The gateway uses the same parts.

mod activity;
mod address;
mod backlog;
mod budget;
mod card;
mod connection;
mod eviction;
mod fair_share;
mod grpc_request;
mod health;
mod listener;
mod per_address;
mod receive;
mod request_body;
mod respond;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use attache_protocol::card::Interface;
use attache_protocol::{AgentCard, Dialect, Error, ErrorKind, Response};
use futures_util::FutureExt;
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use address::{TrustedProxies, address_group};
pub use budget::Share;
pub use card::{ServedCard, asks_for_10, interfaces_at, is_card_path};
pub use fair_share::{Bound, Claim, FairShare, Holder, Shortage};
pub use health::Health;
pub use listener::{Listener, ServerTls};
pub use receive::{Inbound, is_grpc, receive, receive_with};
pub use request_body::read_request;
pub use respond::Responder;

use crate::agent::Reply;
use crate::framing::Body;
use crate::{Agent, Call, Limits};

/// Serves an [`Agent`] and its card: JSON-RPC at `/`, HTTP+JSON under it, and gRPC on the same port.
#[derive(Debug)]
pub struct Server<A> {
    agent: A,
    card: AgentCard,
    dialects: Vec<Dialect>,
    public_url: Option<String>,
    limits: Limits,
    tls: Option<ServerTls>,
    drain_expired: CancellationToken,
}

impl<A: Agent> Server<A> {
    /// The server fills in the card's interfaces, unless it has some.
    pub fn new(card: AgentCard, agent: A) -> Self {
        Self {
            agent,
            card,
            dialects: Dialect::ALL.to_vec(),
            public_url: None,
            limits: Limits::default(),
            tls: None,
            drain_expired: CancellationToken::new(),
        }
    }

    /// Speaks only these dialects, and lists them in this order.
    #[must_use]
    pub fn dialects(mut self, dialects: impl IntoIterator<Item = Dialect>) -> Self {
        self.dialects = dialects.into_iter().collect();
        self
    }

    /// The URL at which clients reach the server, where that is not its listener's address.
    #[must_use]
    pub fn public_url(mut self, url: impl Into<String>) -> Self {
        self.public_url = Some(url.into());
        self
    }

    /// Changes the largest and most deeply nested requests to accept.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Serves every binding over TLS only, with a certificate chain and its private key in PEM.
    ///
    /// The card then has `https` addresses. Set [`Server::public_url`] too if the certificate is
    /// for a host name, because the default is the listener's IP address.
    pub fn tls(mut self, certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self, Error> {
        self.tls = Some(ServerTls::from_pem(certificate_pem, key_pem)?);
        Ok(self)
    }

    /// Serves until `shutdown` completes, and then gives open calls a few seconds to end. A
    /// stream that is still open after that ends with an `Unavailable` error.
    pub async fn serve(
        mut self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let base =
            self.public_url.clone().unwrap_or(format!("{scheme}://{}", listener.local_addr()?));
        let mut listener = Listener::new(listener);
        listener.tls = self.tls.take();
        listener.drain_expired = self.drain_expired.clone();
        if self.card.supported_interfaces.is_empty() {
            let base = base.parse().map_err(|error| {
                io::Error::other(format!("the public URL is not valid: {error}"))
            })?;
            let interfaces: Vec<Interface> = interfaces_at(&base, &self.dialects);
            self.card.supported_interfaces = interfaces.iter().map(Into::into).collect();
        }
        let served = ServedCard::new(&self.card, |_| Ok(())).map_err(io::Error::other)?;
        let server = Arc::new((self, served, Health::new(|| true, listener.draining.clone())));
        let handler = move |request: http::Request<Incoming>, peer: SocketAddr| {
            let server = Arc::clone(&server);
            async move {
                match request.uri().path() {
                    path if is_card_path(request.method(), path) => {
                        server.1.respond(&request, "max-age=300")
                    }
                    path if Health::serves(path) => server.2.answer(request, peer.ip()).await,
                    _ => server.0.answer(request).await,
                }
            }
        };
        listener.serve(handler, shutdown).await;
        Ok(())
    }

    async fn answer(&self, request: http::Request<Incoming>) -> http::Response<Body> {
        let Inbound { responder, call, request, share: _share, .. } =
            receive(request, 0, &self.limits).await;
        let reply = match request {
            Ok(request) => {
                responder.within_deadline(self.run(responder.dialect(), &call, *request)).await
            }
            Err(error) => Err(error),
        };
        responder.respond(&call, reply)
    }

    async fn run(
        &self,
        dialect: Dialect,
        call: &Call,
        request: attache_protocol::Request,
    ) -> Result<Reply, Error> {
        if !self.dialects.contains(&dialect) {
            let offered: Vec<_> = self.dialects.iter().map(Dialect::to_string).collect();
            let has_binding = self.dialects.iter().any(|offer| offer.binding == dialect.binding);
            let kind = if has_binding {
                ErrorKind::VersionNotSupported
            } else {
                ErrorKind::MethodNotFound
            };
            return Err(Error::new(
                kind,
                format!("this agent speaks {}, not {dialect}", offered.join(", ")),
            ));
        }
        self.card.admit(&request, call.extensions())?;
        let mut reply = self.agent.dispatch(call, request).await?;
        if let Reply::One(Response::Card(card)) = &mut reply
            && card.supported_interfaces.is_empty()
        {
            card.supported_interfaces.clone_from(&self.card.supported_interfaces);
        }
        Ok(match reply {
            Reply::Stream(events) => {
                let expired = self.drain_expired.child_token().cancelled_owned();
                Reply::Stream(events.until(expired.map(|()| shutting_down())))
            }
            whole => whole,
        })
    }
}

/// Ends a stream that outlasts the drain. A stream that was just closed could pass for complete.
pub fn shutting_down() -> Error {
    let message = "the server is shutting down before the task has ended; subscribe again";
    Error::new(ErrorKind::Unavailable, message)
}
