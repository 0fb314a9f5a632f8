//! Keeps HTTP/1.1 connections between calls, and closes those that have waited too long.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Uri;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::runtime::Handle;
use tokio_util::either::Either;

use super::Http1Body;
use crate::call::Owner;
use crate::egress::connector::Socket;

/// Uvicorn and Node close idle connections after 5 s. A send that is written just as the agent
/// closes cannot be repeated safely, so this side gives the connection up first.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Which requests may share a connection: those to the same origin with the same owner.
#[derive(Default)]
pub(crate) struct PoolKey {
    pub(crate) uri: Uri,
    pub(crate) owner: Option<Owner>,
}

impl PoolKey {
    fn matches(&self, other: &Self) -> bool {
        (self.owner, self.uri.scheme(), self.uri.authority())
            == (other.owner, other.uri.scheme(), other.uri.authority())
    }
}

#[derive(Default)]
pub(crate) struct IdlePool(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the time at which it became idle, oldest first.
    idle: Vec<(Socket, PoolKey, Instant)>,
    has_cleanup_task: bool,
}

impl IdlePool {
    /// The most recently used connection for `wanted` that is still usable.
    pub(crate) fn take(&self, wanted: &PoolKey) -> Option<Socket> {
        loop {
            let (mut socket, _, since) = {
                let idle = &mut self.0.lock().idle;
                idle.remove(idle.iter().rposition(|(_, key, _)| key.matches(wanted))?)
            };
            // Bytes that came between two calls would be read as the answer to the second.
            if since.elapsed() < IDLE_TIMEOUT && is_open_and_silent(&mut socket) {
                return Some(socket);
            }
        }
    }

    fn put(self: &Arc<Self>, socket: Socket, key: PoolKey) {
        let mut state = self.0.lock();
        if !state.has_cleanup_task {
            // A body can be dropped outside a runtime. Its connection is then closed.
            let Ok(runtime) = Handle::try_current() else { return };
            let pool = Arc::downgrade(self);
            runtime.spawn(async move {
                loop {
                    tokio::time::sleep(IDLE_TIMEOUT).await;
                    if !pool.upgrade().is_some_and(|pool| pool.close_expired()) {
                        return;
                    }
                }
            });
            state.has_cleanup_task = true;
        }
        state.idle.push((socket, key, Instant::now()));
    }

    /// Returns whether any connections are left.
    fn close_expired(&self) -> bool {
        let mut state = self.0.lock();
        state.idle.retain(|(.., since)| since.elapsed() < IDLE_TIMEOUT);
        state.idle.shrink_to_fit();
        state.has_cleanup_task = !state.idle.is_empty();
        state.has_cleanup_task
    }
}

/// Whether the peer has neither sent anything nor closed. This asks the kernel, because Tokio's
/// reads do not see bytes that arrived since it last polled for events.
fn is_open_and_silent(socket: &mut Socket) -> bool {
    let would_block = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
    let tcp = match socket {
        Either::Left(tcp) => tcp,
        Either::Right(tls) => {
            let (tcp, session) = tls.get_mut();
            // rustls may have decrypted more than the response took.
            if !io::Read::read(&mut session.reader(), &mut [0]).is_err_and(would_block) {
                return false;
            }
            tcp
        }
    };
    SockRef::from(&*tcp).peek(&mut [MaybeUninit::uninit()]).is_err_and(would_block)
}

/// A body that returns its connection to the pool when it is dropped.
pub(crate) struct PooledBody {
    body: Http1Body<Socket>,
    pool: Arc<IdlePool>,
    key: PoolKey,
    is_accepted: bool,
}

impl PooledBody {
    pub(crate) fn new(body: Http1Body<Socket>, pool: &Arc<IdlePool>, key: PoolKey) -> Self {
        Self { body, pool: Arc::clone(pool), key, is_accepted: false }
    }

    /// Records whether what was read so far answers the request that was sent. The connection is
    /// reused only if it does. Otherwise the real answer may still come, and reach the next caller.
    pub(crate) fn set_accepted(&mut self, is_accepted: bool) {
        self.is_accepted = is_accepted;
    }
}

impl Drop for PooledBody {
    fn drop(&mut self) {
        if self.is_accepted
            && let Some(socket) = self.body.take_reusable_socket()
        {
            self.pool.put(socket, std::mem::take(&mut self.key));
        }
    }
}

impl Body for PooledBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
