//! Counts a request as an open call while its body arrives. Otherwise one caller could hold every
//! connection with bodies that it never finishes.

use std::time::Duration;

use attache_protocol::Error;
use attache_transport::internal::Holder;

use crate::access::Capacity;

/// Enough for a body that was sent with its head, so that its call is refused in its own dialect.
const WAIT_PAST_SHARE: Duration = Duration::from_millis(250);

/// Fails if `caller` has its share of the open calls, and the body does not come at once.
pub(super) async fn counted<F: Future>(
    capacity: &Capacity,
    caller: Option<Holder>,
    read: impl FnOnce() -> F,
) -> Result<F::Output, Error> {
    match caller.map(|caller| capacity.admit_caller(caller)).transpose() {
        Ok(_claim) => Ok(read().await),
        Err(refusal) => {
            Box::pin(tokio::time::timeout(WAIT_PAST_SHARE, read())).await.map_err(|_| refusal)
        }
    }
}
