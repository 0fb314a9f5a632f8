//! Limits on how often and how much. Each gateway counts for itself, but for a caller's rate
//! where they share a store: see `shared_rate`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use attache_protocol::{Error, ErrorKind};
use attache_store::Store;
use parking_lot::Mutex;

use super::shared_rate::SharedRate;
use crate::problem::store_failed;
use crate::settings::Rights;

/// Even a caller without a limit of its own must leave room for the others.
const MAX_OPEN_CALLS: u32 = 20_000;
const FAILED_LOGINS_A_MINUTE: u32 = 600;
const MAX_TRACKED: usize = 10_000;

/// Refills evenly over a minute. It holds the moment at which it will be full again.
#[derive(Default)]
struct Bucket(Option<Instant>);

impl Bucket {
    /// Takes one, or says how long until there is one.
    fn take(&mut self, per_minute: u32) -> Result<(), Duration> {
        let (now, minute) = (Instant::now(), Duration::from_mins(1));
        let full = self.0.map_or(now, |full| full.max(now)) + minute / per_minute;
        if full > now + minute {
            return Err(full - (now + minute));
        }
        self.0 = Some(full);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.0.is_none_or(|full| full <= Instant::now())
    }
}

fn too_many(message: String, wait: Duration) -> Error {
    Error::new(ErrorKind::RateLimited, message)
        .with_retry_after(Duration::from_secs(wait.as_secs() + 1))
}

#[derive(Default)]
pub(super) struct Usage {
    open: AtomicU32,
    bucket: Mutex<Bucket>,
    shared: SharedRate,
}

/// One open call.
pub(crate) struct Permit(Arc<Usage>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Usage {
    pub(super) async fn permit(
        self: &Arc<Self>,
        caller: &str,
        rights: &Rights,
        store: &Store,
    ) -> Result<Permit, Error> {
        let (already_open, permit) =
            (self.open.fetch_add(1, Ordering::Relaxed), Permit(Arc::clone(self)));
        let most = rights.concurrency.map_or(MAX_OPEN_CALLS, Into::into);
        if already_open >= most {
            return Err(too_many(
                format!("this caller is at its limit of {most} open calls"),
                Duration::ZERO,
            ));
        }
        if let Some(rate) = rights.rate {
            let taken = match store.is_shared() {
                true => {
                    Box::pin(self.shared.take(store, caller, rate)).await.map_err(store_failed)?
                }
                false => self.bucket.lock().take(rate.get()),
            };
            taken.map_err(|wait| {
                too_many(format!("this caller is at its limit of {rate} calls a minute"), wait)
            })?;
        }
        Ok(permit)
    }
}

/// By caller, so that a new key or token does not start the count again.
#[derive(Default)]
pub(super) struct Usages(Mutex<HashMap<String, Arc<Usage>>>);

impl Usages {
    pub(super) fn of(&self, caller: &str) -> Arc<Usage> {
        let mut usages = self.0.lock();
        if usages.len() >= MAX_TRACKED && usages.len() == usages.capacity() {
            usages
                .retain(|_, usage| Arc::strong_count(usage) > 1 || !usage.bucket.lock().is_full());
        }
        Arc::clone(usages.entry(caller.into()).or_default())
    }
}

/// Keeps a flood of refused credentials from filling the store with receipts.
#[derive(Default)]
pub(crate) struct FailedLogins(Mutex<HashMap<IpAddr, Bucket>>);

impl FailedLogins {
    /// Fails once `peer` has had too many. A good credential from it is never counted or refused.
    pub(crate) fn count(&self, peer: IpAddr) -> Result<(), Error> {
        let mut peers = self.0.lock();
        if peers.len() >= MAX_TRACKED {
            peers.clear();
        }
        let taken = peers.entry(peer).or_default().take(FAILED_LOGINS_A_MINUTE);
        taken.map_err(|wait| {
            too_many("too many refused credentials have come from this address".into(), wait)
        })
    }
}
