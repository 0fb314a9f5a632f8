//! One request and its response on an HTTP/1.1 connection. Writing and reading go on together,
//! because a server may answer before it has read the whole request.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use attache_protocol::Error;
use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_util::io::poll_write_buf;

use super::{Http1Body, head};
use crate::framing::{broken, not_http};

/// The limit for a head, for a chunk's size line and for trailers.
const MAX_FRAMING_BYTES: usize = 256 << 10;
const HEAD_READ_BYTES: usize = 4 << 10;

/// Sends `request` on `socket`, and returns once the head of the response has come.
pub fn http1_exchange<S: AsyncRead + AsyncWrite + Unpin>(
    socket: S,
    request: Request<Full<Bytes>>,
) -> impl Future<Output = Result<Response<Http1Body<S>>, Error>> {
    let (head, body) = request.into_parts();
    let body = body.into_inner().unwrap_or_default();
    let has_body = !body.is_empty();
    let unsent = Some(Bytes::from(head::write(&head, body.len())).chain(body));
    let mut connection =
        Box::new(Connection { socket, unsent, unread: Vec::new(), keep_alive: true });
    async move {
        let response = poll_fn(|context| connection.poll_head(context)).await?;
        let (framing, stays_open) = head::framing(&response).map_err(|error| not_http(&error))?;
        // A server that refuses a request without reading its body takes that for the next request.
        let may_be_unread = has_body && !response.status().is_success();
        connection.keep_alive &= stays_open && !may_be_unread;
        Ok(response.map(|()| Http1Body::new(framing, connection)))
    }
}

pub(super) struct Connection<S> {
    socket: S,
    /// What is left to write of the request.
    unsent: Option<Chain<Bytes, Bytes>>,
    /// Bytes that were received and are not yet parsed.
    pub(super) unread: Vec<u8>,
    /// Cleared when something rules out another request on this connection.
    keep_alive: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(bytes) = &mut self.unsent else { return Poll::Pending };
        while bytes.has_remaining() {
            if ready!(poll_write_buf(Pin::new(&mut self.socket), context, bytes))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_head(&mut self, context: &mut Context<'_>) -> Poll<Result<Response<()>, Error>> {
        loop {
            while !self.unread.is_empty()
                && let Some((response, length)) =
                    head::read(&self.unread).map_err(|error| not_http(&error))?
            {
                self.unread.drain(..length);
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    let problem = io::Error::other("it switches to another protocol");
                    return Poll::Ready(Err(not_http(&problem)));
                }
                if !response.status().is_informational() {
                    return Poll::Ready(Ok(response));
                }
            }
            if !ready!(self.poll_fill(context, HEAD_READ_BYTES)).map_err(|error| broken(&error))? {
                return Poll::Ready(Err(broken(&closed_early())));
            }
        }
    }

    /// Reads more into `unread`, and returns false at the end of the input. While it waits it holds
    /// no spare capacity, which keeps idle streams small.
    pub(super) fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        capacity: usize,
    ) -> Poll<io::Result<bool>> {
        if self.unread.len() > MAX_FRAMING_BYTES {
            let problem = "its HTTP framing is over the limit of 256 KiB";
            return Poll::Ready(Err(io::Error::other(problem)));
        }
        // A write error is not reported: a server that refuses a large request closes early, and
        // its answer explains more. If there is no answer, the read fails too.
        if let Poll::Ready(sent) = self.poll_send(context) {
            self.unsent = None;
            self.keep_alive &= sent.is_ok();
        }
        self.unread.reserve(capacity);
        let read = pin!(self.socket.read_buf(&mut self.unread)).poll(context);
        if read.is_pending() {
            self.unread.shrink_to_fit();
        }
        read.map_ok(|count| count > 0).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => closed_early(),
            _ => error,
        })
    }

    /// The socket, if the request was sent whole and nothing came after the response.
    pub(super) fn into_reusable(self) -> Option<S> {
        (self.keep_alive && self.unsent.is_none() && self.unread.is_empty()).then_some(self.socket)
    }
}

pub(super) fn closed_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed before the answer was complete")
}
