//! Calls to agents over HTTP/1.1, on hyper's connection type.
//!
//! hyper's pooled client runs each connection in a task of its own, and handing every request and
//! answer between two tasks costs CPU time. Here the call's own task polls the connection: first in
//! [`send`], and then through the [`Http1Body`]. Between calls a connection waits in
//! the [`IdlePool`], and nothing polls it.

mod body;
mod pool;
mod socket;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Body as _;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::task::coop::unconstrained;

pub(super) use body::Http1Body;
pub(super) use pool::{IDLE_TIMEOUT, IdlePool};
use socket::SharedSocket;

use super::SendError;
use super::connector::Connector;
use crate::framing::broken;

/// The limit for an answer's head. It also bounds the read buffer, which hyper keeps at its
/// largest size while a stream is idle.
const MAX_BUFFER_BYTES: usize = 64 << 10;

type Origin = (Option<Scheme>, Option<Authority>);

/// Sends `request` on an idle connection or a new one, and returns once the head has come.
pub(super) async fn send(
    connector: &Connector,
    pool: &Arc<IdlePool>,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Http1Body>, SendError> {
    let uri = prepare(&mut request);
    let has_body = !request.body().is_end_stream();
    loop {
        let idle = pool.take(&uri);
        let is_reused = idle.is_some();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Box::pin(Connection::open(connector, &uri))
                .await
                .map_err(|error| SendError { error, unsent: true })?,
        };
        let mut answer = pin!(connection.sender.try_send_request(request));
        let answer = poll_fn(|context| {
            connection.drive(context);
            poll_without_waker(|context| answer.as_mut().poll(context))
        });
        match answer.await {
            Ok(response) => {
                let pool = allows_reuse(&response, has_body).then(|| Arc::clone(pool));
                return Ok(response.map(|body| Http1Body::new(body, connection, pool)));
            }
            // hyper returns the request if it saw the connection close before it wrote anything.
            Err(mut failure) => match failure.take_message() {
                Some(unsent) if is_reused => request = unsent,
                unsent => {
                    let error = describe(&failure.into_error());
                    return Err(SendError { error, unsent: unsent.is_some() });
                }
            },
        }
    }
}

/// Does what hyper's connection type leaves to its user, and returns the absolute URI.
fn prepare(request: &mut Request<Full<Bytes>>) -> Uri {
    let path = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let uri = std::mem::replace(request.uri_mut(), path);
    let is_empty_post = request.method() == Method::POST && request.body().is_end_stream();
    let headers = request.headers_mut();
    // The framing must come from the body, whatever headers the caller has added.
    for name in [CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    if is_empty_post {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    if let Some(host) = uri.authority().and_then(|it| HeaderValue::from_str(it.as_str()).ok()) {
        headers.entry(HOST).or_insert(host);
    }
    uri
}

/// Two cases in which hyper would keep a connection whose next message may be misread.
fn allows_reuse<B>(response: &Response<B>, request_has_body: bool) -> bool {
    // A server that refuses a request without reading its body takes that for the next request.
    let may_be_unread = request_has_body && !response.status().is_success();
    // With both headers, a proxy and the agent may disagree on where the answer ends (RFC 9112 §6.3).
    let has = |name| response.headers().contains_key(name);
    !(may_be_unread || has(TRANSFER_ENCODING) && has(CONTENT_LENGTH))
}

fn describe(error: &hyper::Error) -> Error {
    if error.is_parse_too_large() {
        let message = format!(
            "the connection broke: the answer's head is over the limit of {} KiB or 100 headers",
            MAX_BUFFER_BYTES >> 10
        );
        return Error::new(ErrorKind::Unavailable, message);
    }
    broken(error)
}

/// Polls one of the channels by which hyper's connection hands over the answer.
///
/// They make progress only inside [`Connection::drive`], so they need no waker, and with one the
/// task would wake itself and be polled once more for nothing. Tokio's cooperative budget is
/// lifted because it returns `Pending` and then relies on the waker.
fn poll_without_waker<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    pin!(unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

/// Both halves of hyper's connection, and the socket under them.
struct Connection {
    origin: Origin,
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has finished.
    driver: Option<http1::Connection<TokioIo<SharedSocket>, Full<Bytes>>>,
    socket: SharedSocket,
}

impl Connection {
    async fn open(connector: &Connector, uri: &Uri) -> Result<Box<Self>, Error> {
        let socket = SharedSocket::new(connector.open(uri).await?);
        let (sender, driver) = http1::Builder::new()
            // Writes a large body from where it is, without copying it into a buffer.
            .writev(true)
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(socket.clone()))
            .await
            .map_err(|error| broken(&error))?;
        let origin = (uri.scheme().cloned(), uri.authority().cloned());
        Ok(Box::new(Self { origin, sender, driver: Some(driver), socket }))
    }

    /// Lets hyper read and write. It reports errors through the answer or its body.
    fn drive(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.poll_without_shutdown(context).is_ready());
    }

    /// Whether the request was sent whole, the answer has ended, and hyper has read nothing after it.
    fn is_idle(&self) -> bool {
        self.driver.is_some() && self.sender.is_ready() && self.socket.has_sent_everything()
    }
}
