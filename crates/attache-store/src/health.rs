//! Whether the store can be written.
//!
//! The engine reports the outcome of each kind of write here. The gateway asks before every call,
//! through `Store::health`, so a healthy answer costs one atomic load.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Result, StoreError};

/// The kinds of write that fail and recover independently.
#[derive(Clone, Copy)]
pub(crate) enum Component {
    JournalWrite,
    JournalSync,
    Database,
}

#[derive(Default)]
pub(crate) struct Health {
    /// Whether any of `faults` is set.
    is_failing: AtomicBool,
    /// The last error of each component that has not succeeded since.
    faults: Mutex<[Option<StoreError>; 3]>,
    has_failed: Notify,
}

impl Health {
    pub(crate) fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !self.is_failing() {
            return Ok(());
        }
        self.faults.lock().iter().flatten().next().cloned().map_or(Ok(()), Err)
    }

    /// Waits for `work`, but not while the store is known to be failing. `work` is not started then.
    pub(crate) async fn unless_failing<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut work = pin!(work);
        loop {
            let has_failed = self.has_failed.notified();
            self.check()?;
            tokio::select! {
                biased;
                outcome = &mut work => return outcome,
                () = has_failed => {}
            }
        }
    }

    /// Records how a write went, logs any change of health, and returns the outcome unchanged.
    pub(crate) fn report<T>(&self, component: Component, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() || self.is_failing() {
            let mut faults = self.faults.lock();
            faults[component as usize] = outcome.as_ref().err().cloned();
            let fault = faults.iter().flatten().next();
            match (self.is_failing.swap(fault.is_some(), Ordering::Relaxed), fault) {
                (false, Some(error)) => {
                    tracing::error!(%error, "the store cannot be written");
                    self.has_failed.notify_waiters();
                }
                (true, None) => tracing::info!("the store can be written again"),
                _ => {}
            }
        }
        outcome
    }

    /// Makes `check` fail without logging an error, since closing is not a fault.
    pub(crate) fn mark_closed(&self) {
        let mut faults = self.faults.lock();
        faults[Component::Database as usize] = Some(StoreError::closed());
        self.is_failing.store(true, Ordering::Relaxed);
        self.has_failed.notify_waiters();
    }
}
