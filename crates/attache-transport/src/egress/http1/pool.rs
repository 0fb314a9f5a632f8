//! Keeps HTTP/1.1 connections between calls, and closes those that have waited too long.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderMap, HeaderName, Uri};
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::runtime::Handle;
use tokio_util::either::Either;

use super::Http1Body;
use crate::call::Owner;
use crate::egress::connector::Socket;

/// Uvicorn and Node close idle connections after 5 s, so no connection is kept for longer than this.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Servers count their idle time-outs in whole seconds: gunicorn's is 2 s, and it does not say so.
pub(crate) const SAFE_IDLE_TIME: Duration = Duration::from_millis(800);
const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// How long a connection may have been idle and still be used. A send that is written just as the
/// agent closes cannot be repeated safely, so this side gives the connection up first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IdleLimit {
    /// The server has not said. A read can take the risk, because it can be repeated.
    Unknown,
    Known(Duration),
}

impl IdleLimit {
    /// By the headers of the last response. `is_forwarded` is whether a forward proxy sent them.
    pub(crate) fn after(headers: &HeaderMap, is_forwarded: bool) -> Self {
        let words = |name| {
            let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
            values.flat_map(|value| value.split(',')).map(str::trim)
        };
        // tinyproxy closes the connection after each response, without saying so.
        if is_forwarded && !words(CONNECTION).any(|word| word.eq_ignore_ascii_case("keep-alive")) {
            return Self::Known(Duration::ZERO);
        }
        let hint =
            words(KEEP_ALIVE).filter_map(|word| word.split_once('=')).find_map(|(name, value)| {
                value
                    .trim()
                    .parse::<u32>()
                    .ok()
                    .filter(|_| name.trim().eq_ignore_ascii_case("timeout"))
            });
        hint.map_or(Self::Unknown, |seconds| {
            Self::Known((SAFE_IDLE_TIME * seconds).min(IDLE_TIMEOUT))
        })
    }

    fn allows(self, idle: Duration, is_read: bool) -> bool {
        idle < match self {
            Self::Known(limit) => limit,
            Self::Unknown if is_read => IDLE_TIMEOUT,
            Self::Unknown => SAFE_IDLE_TIME,
        }
    }
}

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
    idle: Vec<(Socket, PoolKey, IdleLimit, Instant)>,
    has_cleanup_task: bool,
}

impl IdlePool {
    /// The most recently used connection for `wanted` that is still usable.
    pub(crate) fn take(&self, wanted: &PoolKey, is_read: bool) -> Option<Socket> {
        loop {
            let (mut socket, _, limit, since) = {
                let idle = &mut self.0.lock().idle;
                idle.remove(idle.iter().rposition(|(_, key, ..)| key.matches(wanted))?)
            };
            // Bytes that came between two calls would be read as the answer to the second.
            if limit.allows(since.elapsed(), is_read) && is_open_and_silent(&mut socket) {
                return Some(socket);
            }
        }
    }

    fn put(self: &Arc<Self>, socket: Socket, key: PoolKey, limit: IdleLimit) {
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
        state.idle.push((socket, key, limit, Instant::now()));
    }

    /// Returns whether any connections are left.
    fn close_expired(&self) -> bool {
        let mut state = self.0.lock();
        state.idle.retain(|(.., limit, since)| limit.allows(since.elapsed(), true));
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
    limit: IdleLimit,
    is_accepted: bool,
}

impl PooledBody {
    pub(crate) fn new(
        body: Http1Body<Socket>,
        pool: &Arc<IdlePool>,
        key: PoolKey,
        limit: IdleLimit,
    ) -> Self {
        Self { body, pool: Arc::clone(pool), key, limit, is_accepted: false }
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
            && self.limit != IdleLimit::Known(Duration::ZERO)
            && let Some(socket) = self.body.take_reusable_socket()
        {
            self.pool.put(socket, std::mem::take(&mut self.key), self.limit);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_takes_only_a_connection_that_the_server_is_not_about_to_close() {
        // The longest idle times, in tenths of a second, for a read and for a send.
        for (header, is_forwarded, expected) in [
            (("server", "gunicorn"), false, [40, 8]),
            (("keep-alive", "timeout=5"), false, [40, 40]),
            (("keep-alive", "max=100, Timeout = 2"), false, [16, 16]),
            (("keep-alive", "timeout=4294967295"), false, [40, 40]),
            (("keep-alive", "timeout=0"), false, [0, 0]),
            (("keep-alive", "timeout=soon, max=1"), false, [40, 8]),
            (("via", "1.1 tinyproxy"), true, [0, 0]),
            (("connection", "Keep-Alive"), true, [40, 8]),
        ] {
            let headers = [(header.0.parse().unwrap(), header.1.parse().unwrap())];
            let limit = IdleLimit::after(&headers.into_iter().collect(), is_forwarded);
            let longest = |is_read| {
                (0..100).filter(|n| limit.allows(Duration::from_millis(n * 100), is_read)).count()
            };
            assert_eq!([true, false].map(longest), expected, "{header:?}");
        }
    }
}
