//! Serves one accepted connection, with a time limit for each way in which a peer can stall it.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::backlog::Backlog;
use crate::framing::Body;

/// For the TLS handshake and the first request's head together.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// For each later head, and so also how long an idle HTTP/1.1 connection is kept.
const NEXT_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(30);

static PROTOCOLS: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(NEXT_REQUEST_TIMEOUT)
        .max_buf_size(256 << 10);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(16_384);
    builder
});

/// Tracks whether a connection has sent its first request. Until then the listener may evict it.
#[derive(Default)]
pub(super) struct FirstRequest {
    arrived: AtomicBool,
    evicted: Notify,
}

impl FirstRequest {
    pub(super) fn has_arrived(&self) -> bool {
        self.arrived.load(Ordering::Relaxed)
    }

    /// Has no effect on a connection that has sent a request.
    pub(super) fn evict(&self) {
        self.evicted.notify_one();
    }

    async fn timed_out_or_evicted(&self) {
        let _ = timeout(FIRST_REQUEST_TIMEOUT, self.evicted.notified()).await;
        if self.has_arrived() {
            std::future::pending::<()>().await;
        }
    }
}

pub(super) struct Connection {
    pub(super) peer: SocketAddr,
    pub(super) first_request: Arc<FirstRequest>,
    pub(super) stall: Duration,
    pub(super) draining: CancellationToken,
    pub(super) stopped: CancellationToken,
}

impl Connection {
    pub(super) async fn serve<H, F>(self, tcp: TcpStream, tls: Option<TlsAcceptor>, handler: H)
    where
        H: Fn(http::Request<Incoming>, SocketAddr) -> F + Send + Sync + 'static,
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        tokio::select! {
            biased;
            outcome = self.serve_http(tcp, tls, handler) => {
                if let Err(error) = outcome {
                    tracing::debug!(peer = %self.peer, %error, "connection ended");
                }
            }
            _ = poll_only_when_woken(self.stopped.run_until_cancelled(self.first_request.timed_out_or_evicted())) => {}
        }
    }

    async fn serve_http<H, F>(
        &self,
        tcp: TcpStream,
        tls: Option<TlsAcceptor>,
        handler: H,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
    where
        H: Fn(http::Request<Incoming>, SocketAddr) -> F + Send + Sync + 'static,
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        tcp.set_nodelay(true)?;
        let tcp = WriteTimeout { tcp, limit: self.stall, stalled: None };
        let stream = match tls {
            Some(tls) => Either::Right(Box::new(Box::pin(tls.accept(tcp)).await?)),
            None => Either::Left(tcp),
        };
        let (first_request, peer) = (Arc::clone(&self.first_request), self.peer);
        let backlog = Arc::new(Backlog::default());
        let answers = Arc::clone(&backlog);
        let service = service_fn(move |request| {
            let answers = Arc::clone(&answers);
            first_request.arrived.store(true, Ordering::Relaxed);
            // Boxed, or every idle connection would hold memory for the handler's future.
            Box::pin(
                handler(request, peer)
                    .map(|response| Ok::<_, Infallible>(response.map(|body| answers.track(body)))),
            )
        });
        let mut connection = pin!(PROTOCOLS.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            outcome = &mut connection => return outcome,
            stalled = poll_only_when_woken(self.draining.run_until_cancelled(backlog.stalled(self.stall))) => {
                if stalled.flatten().is_some() {
                    return Err("the peer stopped reading".into());
                }
            }
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}

/// Gives `event` a waker of its own, so that it is not polled on every read and write of the
/// connection.
fn poll_only_when_woken<T>(event: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
    FuturesUnordered::from_iter([event]).into_future().map(|(outcome, _)| outcome)
}

/// A socket whose writes fail once the peer has read nothing for too long.
struct WriteTimeout {
    tcp: TcpStream,
    limit: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl WriteTimeout {
    fn check_deadline(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let deadline = self.stalled.get_or_insert_with(|| Box::pin(sleep(self.limit)));
        deadline.poll_unpin(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_read(cx, buffer)
    }
}

impl AsyncWrite for WriteTimeout {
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
