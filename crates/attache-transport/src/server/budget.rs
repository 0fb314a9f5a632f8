//! Limits the memory that large request bodies take together, in the whole process. `receive`
//! counts each body as it arrives.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use hyper::body::Incoming;

use crate::framing::read_metered;

/// The budget, in bodies of the largest size allowed.
const BUDGET_IN_BODIES: usize = 16;
/// The start of each body is not counted, so that small calls still work when the budget is full.
const UNCOUNTED_BYTES: usize = 64 << 10;

static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// One request's part of the budget. Dropping it gives that back.
#[derive(Default)]
pub struct Share(AtomicUsize);

impl Share {
    /// Counts bytes as they arrive. Trusting `Content-Length` would let a peer use up the budget
    /// without sending anything.
    pub(super) fn grow_to(&self, size: usize, largest: usize) -> Result<(), Error> {
        let counted = size.saturating_sub(UNCOUNTED_BYTES);
        let more = counted.saturating_sub(self.0.fetch_max(counted, Relaxed));
        if more == 0
            || BYTES_IN_USE.fetch_add(more, Relaxed) + more
                <= largest.saturating_mul(BUDGET_IN_BODIES)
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
            BYTES_IN_USE.fetch_sub(held, Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}
