//! Detects a peer that has stopped reading its responses, so that `connection` can close it. In
//! HTTP/2 the socket does not show that: the peer can withhold flow-control credit and still
//! answer pings.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::body::{Frame, SizeHint};

use super::activity::OpenRequest;
use crate::framing::Body;

/// Counts the response data of one connection that its peer has not yet read.
#[derive(Default)]
pub(super) struct Backlog {
    waiting: AtomicUsize,
    has_progressed: AtomicBool,
}

impl Backlog {
    pub(super) fn track(self: Arc<Self>, body: Body, request: OpenRequest) -> TrackedBody {
        TrackedBody { body, ready: Some(PendingWrite::on(&self)), backlog: self, _request: request }
    }

    /// Completes once answers have waited for one to two periods, and no byte of any was taken.
    pub(super) async fn stalled(&self, period: Duration) {
        loop {
            tokio::time::sleep(period).await;
            if self.waiting.load(Relaxed) > 0 && !self.has_progressed.swap(false, Relaxed) {
                return;
            }
        }
    }
}

/// Counts in the backlog for as long as it lives.
struct PendingWrite(Arc<Backlog>);

impl PendingWrite {
    fn on(backlog: &Arc<Backlog>) -> Self {
        if backlog.waiting.load(Relaxed) == 0 {
            backlog.has_progressed.store(true, Relaxed);
        }
        backlog.waiting.fetch_add(1, Relaxed);
        Self(Arc::clone(backlog))
    }
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

pub(super) struct TrackedBody {
    body: Body,
    backlog: Arc<Backlog>,
    /// Unset while the body has no data ready, because that wait is not the peer's fault.
    ready: Option<PendingWrite>,
    _request: OpenRequest,
}

impl hyper::body::Body for TrackedBody {
    type Data = Chunk;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Infallible>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        self.ready =
            matches!(polled, Poll::Ready(Some(_))).then(|| PendingWrite::on(&self.backlog));
        polled.map_ok(|frame| frame.map_data(|bytes| Chunk(bytes, PendingWrite::on(&self.backlog))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(super) struct Chunk(Bytes, PendingWrite);

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.0
    }

    fn advance(&mut self, count: usize) {
        self.1.0.has_progressed.store(true, Relaxed);
        self.0.advance(count);
    }
}
