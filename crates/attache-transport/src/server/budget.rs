//! Limits the memory that large request bodies take, for each caller and in the whole process.
//! `request_body` counts each body as it arrives, and as it is unpacked.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};

use super::fair_share::{Bound, FairShare, Holder, Shortage};

/// The budget, in bodies of the largest size allowed.
const BUDGET_IN_BODIES: usize = 16;
/// A lone caller gets twelve such bodies, and a second one three.
const CALLER_PERCENT: u8 = 75;
/// The start of each body is not counted, so that small calls still work when the budget is full.
const UNCOUNTED_BYTES: usize = 64 << 10;

static BUDGET: LazyLock<Arc<FairShare>> =
    LazyLock::new(|| FairShare::new(Bound::Percent(CALLER_PERCENT)));

/// One request's part of the budget. Dropping it gives that back.
#[derive(Default)]
pub struct Share {
    /// `None` on a server that does not tell its callers apart.
    caller: Option<Holder>,
    bytes: AtomicUsize,
}

impl Share {
    /// For a request of `caller`.
    pub fn of(caller: Holder) -> Self {
        Self { caller: Some(caller), bytes: AtomicUsize::new(0) }
    }

    /// How much is counted.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Counts bytes as they arrive. Trusting `Content-Length` would let a peer use up the budget
    /// without sending anything.
    pub(super) fn grow_to(&self, size: usize, largest: usize) -> Result<(), Error> {
        let more @ 1.. = size.saturating_sub(UNCOUNTED_BYTES + self.bytes()) else { return Ok(()) };
        let message = match BUDGET.take(self.caller, more, largest.saturating_mul(BUDGET_IN_BODIES))
        {
            Ok(()) => {
                self.bytes.fetch_add(more, Relaxed);
                return Ok(());
            }
            Err(Shortage::Share(_)) => {
                "this caller has its share of the memory for large requests; send this one again when another has ended"
            }
            Err(Shortage::Total) => {
                "the server is at its memory limit for large requests; send this one again"
            }
        };
        Err(Error::new(ErrorKind::RateLimited, message).with_retry_after(Duration::from_secs(1)))
    }

    pub(super) fn release(&self) {
        if let held @ 1.. = self.bytes.swap(0, Relaxed) {
            BUDGET.give_back(self.caller, held);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}
