//! One call on an HTTP/1.1 connection, parsed by `httparse` and driven by the caller's own task.
//!
//! hyper's client hands each request to a task of the connection, which shows in the CPU time of a
//! call, and keeps 24 KB of buffers, however idle a stream is.

mod body;
mod head;
mod idle;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use attache_protocol::Error;
use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http::{Request, Response, Uri};
use http_body_util::Full;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio_util::io::poll_write_buf;

pub(super) use body::Http1Body;
pub(super) use idle::{IDLE_HTTP1, Idle};

use super::connector::Socket;
use crate::framing::{broken, not_http};

/// For a head, or for what lies between two chunks.
const MOST_FRAMING_BYTES: usize = 256 << 10;
const HEAD_READ_BYTES: usize = 4 << 10;

/// The connection goes to `idle` once the answer has been read to its end.
pub(super) fn exchange(
    socket: Socket,
    request: Request<Full<Bytes>>,
    idle: &Arc<Idle>,
) -> impl Future<Output = Result<Response<Http1Body>, Error>> + use<> {
    let (head, body) = request.into_parts();
    let body = body.into_inner().unwrap_or_default();
    let has_body = !body.is_empty();
    let unsent = Some(Bytes::from(head::write(&head, body.len())).chain(body));
    let home = Some((Arc::clone(idle), head.uri));
    let mut wire = Box::new(Wire { socket, unsent, unread: Vec::new(), home });
    async move {
        let response = poll_fn(|context| wire.poll_head(context)).await?;
        let (framing, stays_open) = head::framing(&response).map_err(|error| not_http(&error))?;
        // A server that refuses a request unread would take its body for the next request.
        let may_be_unread = has_body && !response.status().is_success();
        wire.home.take_if(|_| may_be_unread || !stays_open);
        Ok(response.map(|()| Http1Body::new(framing, wire)))
    }
}

struct Wire {
    socket: Socket,
    unsent: Option<Chain<Bytes, Bytes>>,
    unread: Vec<u8>,
    /// Unset when the connection is unfit for another call.
    home: Option<(Arc<Idle>, Uri)>,
}

impl Wire {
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
                if !response.status().is_informational() {
                    return Poll::Ready(Ok(response));
                }
            }
            if !ready!(self.poll_more(context, HEAD_READ_BYTES)).map_err(|error| broken(&error))? {
                return Poll::Ready(Err(broken(&closed_early())));
            }
        }
    }

    /// False at the end. It waits without a buffer.
    fn poll_more(&mut self, context: &mut Context<'_>, room: usize) -> Poll<io::Result<bool>> {
        if self.unread.len() > MOST_FRAMING_BYTES {
            let problem = "its HTTP framing is over the limit of 256 KiB";
            return Poll::Ready(Err(io::Error::other(problem)));
        }
        // A server may answer before it has read everything, so writing goes on beside reading.
        // If a write fails, the answer says more than that does.
        if let Poll::Ready(sent) = self.poll_send(context) {
            self.unsent = None;
            self.home.take_if(|_| sent.is_err());
        }
        self.unread.reserve(room);
        let read = pin!(self.socket.read_buf(&mut self.unread)).poll(context);
        if read.is_pending() {
            self.unread.shrink_to_fit();
        }
        read.map_ok(|count| count > 0).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => closed_early(),
            _ => error,
        })
    }

    fn release(self) {
        if let Some((idle, uri)) =
            self.home.filter(|_| self.unsent.is_none() && self.unread.is_empty())
        {
            idle.keep(self.socket, uri);
        }
    }
}

fn closed_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed before the answer was complete")
}
