//! Serves one accepted connection, with a time limit for each way in which a peer can stall it.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::HeaderValue;
use http::header::CONNECTION;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::backlog::Backlog;
use crate::framing::Body;
use crate::offload::Offloadable;

const PING_INTERVAL: Duration = Duration::from_secs(30);

/// What all connections of a listener have in common.
pub(super) struct Shared {
    pub(super) protocols: auto::Builder<TokioExecutor>,
    pub(super) tls: Option<super::listener::ServerTls>,
    pub(super) stall: Duration,
    pub(super) slow_head: Duration,
    /// One for each connection that may still be opened.
    pub(super) slots: Arc<Semaphore>,
    /// With fewer slots than this, an HTTP/1.1 connection is not kept after its answer.
    pub(super) few_slots: usize,
}

pub(super) fn protocols(keep_alive: Duration) -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // hyper starts this timer when the connection becomes idle. `TimedSocket` bounds the head itself.
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(keep_alive)
        .max_buf_size(256 << 10);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(16_384);
    builder
}

pub(super) struct Connection {
    pub(super) peer: SocketAddr,
    pub(super) shared: Arc<Shared>,
    pub(super) activity: Arc<Activity>,
    pub(super) stopped: CancellationToken,
}

impl Connection {
    pub(super) async fn serve<H, F>(self, tcp: TcpStream, handler: H)
    where
        H: Fn(http::Request<Incoming>, SocketAddr) -> F + Send + Sync + 'static,
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        tokio::select! {
            biased;
            outcome = self.serve_http(tcp, handler) => {
                if let Err(error) = outcome {
                    tracing::debug!(peer = %self.peer, %error, "connection ended");
                }
            }
            _ = poll_only_when_woken(self.stopped.run_until_cancelled(self.activity.stayed_silent())) => {}
        }
    }

    async fn serve_http<H, F>(
        &self,
        tcp: TcpStream,
        handler: H,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
    where
        H: Fn(http::Request<Incoming>, SocketAddr) -> F + Send + Sync + 'static,
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        tcp.set_nodelay(true)?;
        let Self { peer, shared, activity, .. } = self;
        let tcp = TimedSocket {
            tcp,
            shared: Arc::clone(shared),
            activity: Arc::clone(activity),
            stalled: None,
            head_after: None,
            slow_head: None,
        };
        let stream = match &shared.tls {
            Some(tls) => Either::Right(Box::new(Box::pin(tls.acceptor().accept(tcp)).await?)),
            None => Either::Left(tcp),
        };
        let backlog = Arc::new(Backlog::default());
        let service = service_fn(|request: http::Request<Incoming>| {
            let is_http1 = request.version() < http::Version::HTTP_2;
            let (answers, open) = (Arc::clone(&backlog), activity.begin_request(is_http1));
            let is_last = is_http1 && shared.slots.available_permits() < shared.few_slots;
            // Boxed, or every idle connection would hold memory for the handler's future.
            Offloadable::new(Box::pin(handler(request, *peer).map(move |mut response| {
                if is_last {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response.map(|body| answers.track(body, open)))
            })))
        });
        let mut connection = pin!(shared.protocols.serve_connection(TokioIo::new(stream), service));
        let mut is_closing = false;
        loop {
            let interrupted = async {
                tokio::select! {
                    () = backlog.stalled(shared.stall) => Err("the peer stopped reading"),
                    () = activity.closing.cancelled(), if !is_closing => Ok(()),
                }
            };
            tokio::select! {
                biased;
                outcome = &mut connection => return outcome,
                interrupted = poll_only_when_woken(interrupted) => interrupted.transpose()?,
            };
            connection.as_mut().graceful_shutdown();
            is_closing = true;
        }
    }
}

/// Gives `event` a waker of its own, so that it is not polled on every read and write of the
/// connection.
fn poll_only_when_woken<T>(event: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
    FuturesUnordered::from_iter([event]).into_future().map(|(outcome, _)| outcome)
}

/// A socket whose writes fail once the peer has read nothing for too long, and whose reads fail
/// once an HTTP/1.1 head has taken too long since its first byte.
struct TimedSocket {
    tcp: TcpStream,
    shared: Arc<Shared>,
    activity: Arc<Activity>,
    stalled: Option<Pin<Box<Sleep>>>,
    /// While a head is arriving, the number of requests before it.
    head_after: Option<usize>,
    /// Started only if a head does not come in one read.
    slow_head: Option<Pin<Box<Sleep>>>,
}

impl TimedSocket {
    fn check_deadline(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let deadline = self.stalled.get_or_insert_with(|| Box::pin(sleep(self.shared.stall)));
        deadline.poll_unpin(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for TimedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let awaited = self.activity.awaits_head_after();
        if self.head_after != awaited {
            (self.head_after, self.slow_head) = (None, None);
        }
        let read = Pin::new(&mut self.tcp).poll_read(cx, buffer);
        if read.is_ready() {
            self.head_after = awaited;
        } else if self.head_after.is_some() {
            let limit = self.shared.slow_head;
            let deadline = self.slow_head.get_or_insert_with(|| Box::pin(sleep(limit)));
            return deadline.poll_unpin(cx).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for TimedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write(cx, bytes);
        self.check_deadline(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write_vectored(cx, slices);
        self.check_deadline(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
