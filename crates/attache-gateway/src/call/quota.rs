//! The stage that counts a send or a tool call against its caller's quota.

use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_store::Store;

use crate::problem::store_failed;
use crate::settings::Quota;

pub(super) async fn count(store: &Store, caller: &str, quota: Quota) -> Result<(), Error> {
    let period = quota.period_of(caller);
    let ends = period.ends;
    if store.use_quota(period, quota.calls.get()).await.map_err(store_failed)? {
        return Ok(());
    }
    let message = format!(
        "this caller has used its quota of {quota} sends and tool calls; it begins anew at {ends}"
    );
    let seconds = (ends.unix_millis() - Timestamp::now().unix_millis()).max(0) / 1000 + 1;
    Err(Error::new(ErrorKind::RateLimited, message)
        .with_retry_after(Duration::from_secs(seconds as u64)))
}
