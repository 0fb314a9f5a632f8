//! The memory that large request bodies may take together, in the whole process.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use hyper::body::Incoming;

use crate::framing::read_metered;

/// The budget, in bodies of the largest size allowed.
const LARGEST_BODIES: usize = 16;
/// So much of each body is not counted, so that large ones cannot shut out ordinary calls.
const FREE_BYTES: usize = 64 << 10;

static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// One request's part of the budget.
#[derive(Default)]
pub struct Share(AtomicUsize);

impl Share {
    /// Counts bytes as they arrive, since announcing a length costs a peer nothing.
    pub(super) fn grow_to(&self, size: usize, largest: usize) -> Result<(), Error> {
        let counted = size.saturating_sub(FREE_BYTES);
        let more = counted.saturating_sub(self.0.fetch_max(counted, Relaxed));
        if more == 0
            || TAKEN.fetch_add(more, Relaxed) + more <= largest.saturating_mul(LARGEST_BODIES)
        {
            return Ok(());
        }
        let message = "the server is at its memory limit for large requests; send this one again";
        Err(Error::new(ErrorKind::RateLimited, message).with_retry_after(Duration::from_secs(1)))
    }

    /// Reads a request that [`super::receive`] does not, and counts it.
    pub async fn read(&self, body: &mut Incoming, limit: usize) -> Result<Bytes, Error> {
        read_metered(body, limit, Duration::from_secs(15), |size| self.grow_to(size, limit)).await
    }

    pub(super) fn release(&self) {
        if let held @ 1.. = self.0.swap(0, Relaxed) {
            TAKEN.fetch_sub(held, Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}
