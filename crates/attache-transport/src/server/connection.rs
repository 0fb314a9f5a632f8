//! One connection, with a time limit on each way in which a peer can stall it.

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
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// For each later head, and so also how long an idle HTTP/1.1 connection is kept.
const NEXT_REQUEST: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(30);

static PROTOCOLS: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(NEXT_REQUEST)
        .max_buf_size(256 << 10);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(16_384);
    builder
});

/// A connection's standing until its first request.
#[derive(Default)]
pub(super) struct Newcomer {
    spoken: AtomicBool,
    evicted: Notify,
}

impl Newcomer {
    pub(super) fn has_spoken(&self) -> bool {
        self.spoken.load(Ordering::Relaxed)
    }

    /// Has no effect on a connection that has sent a request.
    pub(super) fn evict(&self) {
        self.evicted.notify_one();
    }

    async fn overstayed(&self) {
        let _ = timeout(FIRST_REQUEST, self.evicted.notified()).await;
        if self.has_spoken() {
            std::future::pending::<()>().await;
        }
    }
}

pub(super) struct Connection {
    pub(super) peer: SocketAddr,
    pub(super) newcomer: Arc<Newcomer>,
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
            outcome = self.speak(tcp, tls, handler) => {
                if let Err(error) = outcome {
                    tracing::debug!(peer = %self.peer, %error, "connection ended");
                }
            }
            _ = when_woken(self.stopped.run_until_cancelled(self.newcomer.overstayed())) => {}
        }
    }

    async fn speak<H, F>(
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
        let tcp = Impatient { tcp, patience: self.stall, stalled: None };
        let stream = match tls {
            Some(tls) => Either::Right(Box::new(Box::pin(tls.accept(tcp)).await?)),
            None => Either::Left(tcp),
        };
        let (newcomer, peer) = (Arc::clone(&self.newcomer), self.peer);
        let backlog = Arc::new(Backlog::default());
        let answers = Arc::clone(&backlog);
        let service = service_fn(move |request| {
            let answers = Arc::clone(&answers);
            newcomer.spoken.store(true, Ordering::Relaxed);
            // Boxed, or every idle connection would keep room for a call.
            Box::pin(
                handler(request, peer)
                    .map(|response| Ok::<_, Infallible>(response.map(|body| answers.watch(body)))),
            )
        });
        let mut connection = pin!(PROTOCOLS.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            outcome = &mut connection => return outcome,
            stalled = when_woken(self.draining.run_until_cancelled(backlog.stalled(self.stall))) => {
                if stalled.flatten().is_some() {
                    return Err("the peer stopped reading".into());
                }
            }
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}

/// Keeps a rare event from being polled each time that the connection has something to do.
fn when_woken<T>(event: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
    FuturesUnordered::from_iter([event]).into_future().map(|(outcome, _)| outcome)
}

/// A socket whose writes fail once the peer has read nothing for too long.
struct Impatient {
    tcp: TcpStream,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl Impatient {
    fn watch(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let deadline = self.stalled.get_or_insert_with(|| Box::pin(sleep(self.patience)));
        deadline.poll_unpin(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Impatient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write(cx, bytes);
        self.watch(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write_vectored(cx, slices);
        self.watch(cx, written)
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
