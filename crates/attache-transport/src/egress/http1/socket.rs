//! The socket under hyper's HTTP/1.1 connection. It keeps an answer readable in two cases where
//! hyper would give up, and lets the pool inspect the socket while hyper owns it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::either::Either;

use crate::egress::connector::Socket;

/// hyper holds one clone and the pool the other. Only one task uses them at a time.
#[derive(Clone)]
pub(super) struct SharedSocket(Arc<Mutex<(Socket, WriteState)>>);

#[derive(Clone, Copy, PartialEq)]
enum WriteState {
    NotStarted,
    Writing,
    Flushed,
    Failed,
}

impl SharedSocket {
    pub(super) fn new(socket: Socket) -> Self {
        Self(Arc::new(Mutex::new((socket, WriteState::NotStarted))))
    }

    pub(super) fn has_sent_everything(&self) -> bool {
        self.0.lock().1 == WriteState::Flushed
    }

    /// Whether the peer has neither sent anything nor closed. This asks the kernel, because
    /// Tokio's reads do not see bytes that arrived since its last poll for events.
    pub(super) fn is_open_and_silent(&self) -> bool {
        let guard = self.0.lock();
        let tcp = match &guard.0 {
            Either::Left(tcp) => tcp,
            Either::Right(tls) => tls.get_ref().0,
        };
        let peeked = SockRef::from(tcp).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl AsyncRead for SharedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut *self.0.lock() {
            // A server may answer as soon as it accepts, as an overloaded one does with a 503, and
            // hyper refuses bytes that precede its request. It writes that in this same poll.
            (_, WriteState::NotStarted) => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
            (socket, _) => Pin::new(socket).poll_read(context, buffer),
        }
    }
}

/// A write error is hidden from hyper, which would stop reading. A server that refuses a large
/// request closes early, and its answer says more than the error does. If there is no answer,
/// the read fails too.
impl AsyncWrite for SharedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (socket, state) = &mut *self.0.lock();
        if *state != WriteState::Failed {
            *state = WriteState::Writing;
            match ready!(Pin::new(socket).poll_write_vectored(context, slices)) {
                Ok(count) => return Poll::Ready(Ok(count)),
                Err(_) => *state = WriteState::Failed,
            }
        }
        Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (socket, state) = &mut *self.0.lock();
        if *state == WriteState::Writing {
            let flushed = ready!(Pin::new(socket).poll_flush(context));
            *state = if flushed.is_ok() { WriteState::Flushed } else { WriteState::Failed };
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().0).poll_shutdown(context)
    }
}
