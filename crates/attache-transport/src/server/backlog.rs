//! Notices a peer that takes none of its answers. In HTTP/2 the socket does not show that: the
//! peer can withhold flow-control credit and still answer pings.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::body::{Frame, SizeHint};

use crate::framing::Body;

/// What waits for the peer of one connection.
#[derive(Default)]
pub(super) struct Backlog {
    waiting: AtomicUsize,
    moved: AtomicBool,
}

impl Backlog {
    pub(super) fn watch(self: Arc<Self>, body: Body) -> Watched {
        Watched { body, ready: Some(Waiting::on(&self)), backlog: self }
    }

    /// Completes once answers have waited for one to two periods, and no byte of any was taken.
    pub(super) async fn stalled(&self, period: Duration) {
        loop {
            tokio::time::sleep(period).await;
            if self.waiting.load(Relaxed) > 0 && !self.moved.swap(false, Relaxed) {
                return;
            }
        }
    }
}

struct Waiting(Arc<Backlog>);

impl Waiting {
    fn on(backlog: &Arc<Backlog>) -> Self {
        if backlog.waiting.load(Relaxed) == 0 {
            backlog.moved.store(true, Relaxed);
        }
        backlog.waiting.fetch_add(1, Relaxed);
        Self(Arc::clone(backlog))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Watched {
    body: Body,
    backlog: Arc<Backlog>,
    /// Unset while it is the body that has nothing to give.
    ready: Option<Waiting>,
}

impl hyper::body::Body for Watched {
    type Data = Chunk;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Infallible>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        self.ready = matches!(polled, Poll::Ready(Some(_))).then(|| Waiting::on(&self.backlog));
        polled.map_ok(|frame| frame.map_data(|bytes| Chunk(bytes, Waiting::on(&self.backlog))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(super) struct Chunk(Bytes, Waiting);

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.0
    }

    fn advance(&mut self, count: usize) {
        self.1.0.moved.store(true, Relaxed);
        self.0.advance(count);
    }
}
