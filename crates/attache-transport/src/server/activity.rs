//! What one connection is doing, so that the listener can close those that nobody is using.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// For the TLS handshake and the first request's head together.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Activity {
    /// How many requests have come, and how many of them have been answered to the end.
    begun: AtomicUsize,
    ended: AtomicUsize,
    is_http1: AtomicBool,
    evicted: Notify,
    /// Makes the connection finish its open requests, and take no more.
    pub(super) closing: CancellationToken,
}

impl Activity {
    pub(super) fn new(closing: CancellationToken) -> Arc<Self> {
        Arc::new(Self { closing, ..Self::default() })
    }

    pub(super) fn begin_request(self: &Arc<Self>, is_http1: bool) -> OpenRequest {
        self.is_http1.store(is_http1, Relaxed);
        self.begun.fetch_add(1, Relaxed);
        OpenRequest(Arc::clone(self))
    }

    pub(super) fn has_had_request(&self) -> bool {
        self.begun.load(Relaxed) > 0
    }

    /// The number of requests so far, if none is open.
    pub(super) fn idle_after(&self) -> Option<usize> {
        Some(self.begun.load(Relaxed)).filter(|begun| *begun == self.ended.load(Relaxed))
    }

    /// [`Activity::idle_after`], where the next byte can only be the start of a head.
    pub(super) fn awaits_head_after(&self) -> Option<usize> {
        self.idle_after().filter(|_| self.is_http1.load(Relaxed))
    }

    /// Has no effect on a connection that has sent a request.
    pub(super) fn evict_if_silent(&self) {
        self.evicted.notify_one();
    }

    /// Completes if the connection is evicted, or runs out of time, before its first request.
    pub(super) async fn stayed_silent(&self) {
        let _ = timeout(FIRST_REQUEST_TIMEOUT, self.evicted.notified()).await;
        if self.has_had_request() {
            std::future::pending::<()>().await;
        }
    }
}

/// Lives until the request's answer has ended.
pub(super) struct OpenRequest(Arc<Activity>);

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}
