//! The body of an answer. It owns the connection, polls it while the body is read, and returns it
//! to the pool when it is dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::{Connection, IdlePool, poll_without_waker};

pub(crate) struct Http1Body {
    incoming: Incoming,
    /// `None` only while the body is being dropped.
    connection: Option<Box<Connection>>,
    /// `None` if the answer's head rules out another call on the connection.
    pool: Option<Arc<IdlePool>>,
    is_accepted: bool,
}

impl Http1Body {
    pub(super) fn new(
        incoming: Incoming,
        connection: Box<Connection>,
        pool: Option<Arc<IdlePool>>,
    ) -> Self {
        Self { incoming, connection: Some(connection), pool, is_accepted: false }
    }

    /// Records whether what was read so far answers the request that was sent. The connection is
    /// reused only if it does. Otherwise the real answer may still come, and reach the next caller.
    pub(crate) fn set_accepted(&mut self, is_accepted: bool) {
        self.is_accepted = is_accepted;
    }
}

impl Body for Http1Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { incoming, connection, .. } = self.get_mut();
        let mut next =
            || poll_without_waker(|context| Pin::new(&mut *incoming).poll_frame(context));
        match (next(), connection) {
            (Poll::Pending, Some(connection)) => {
                connection.drive(context);
                next()
            }
            (frame, _) => frame,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

impl Drop for Http1Body {
    fn drop(&mut self) {
        let Some(pool) = self.pool.take().filter(|_| self.is_accepted) else { return };
        // A stream's reader stops at the final event, when the end of the body has usually come too.
        let has_ended = self.is_end_stream() || {
            let next = poll_without_waker(|context| Pin::new(&mut *self).poll_frame(context));
            matches!(next, Poll::Ready(None))
        };
        if let Some(connection) = self.connection.take().filter(|it| has_ended && it.is_idle()) {
            pool.put(connection);
        }
    }
}
