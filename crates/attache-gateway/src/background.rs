//! Work that runs beside the calls: jobs that last as long as the gateway, and single tasks.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use attache_transport::internal::Backoff;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

/// A job counts as failing after this many panics in a row.
const PANICS_UNTIL_FAILING: u32 = 3;
/// A job that has run this long since its last panic has recovered.
const RECOVERED_AFTER: Duration = Duration::from_mins(2);
const RESTART: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

/// Clones share the same jobs and tasks.
#[derive(Clone, Default)]
pub(crate) struct Background {
    stopping: CancellationToken,
    /// The tasks that the gateway waits for before it exits.
    tracker: TaskTracker,
    /// The calls that go on after their caller has had an answer.
    calls: TaskTracker,
    failing: Arc<Mutex<BTreeSet<&'static str>>>,
}

impl Background {
    /// Runs a job until the gateway stops, and starts it again whenever it panics.
    pub(crate) fn supervise<F>(&self, name: &'static str, job: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let failing = Arc::clone(&self.failing);
        self.spawn_until_stop(async move {
            let (mut panics, mut backoff) = (0, RESTART);
            loop {
                let mut run = Box::pin(AssertUnwindSafe(job()).catch_unwind());
                let outcome = match timeout(RECOVERED_AFTER, &mut run).await {
                    Ok(outcome) => outcome,
                    Err(_) => {
                        failing.lock().remove(name);
                        (panics, backoff) = (0, RESTART);
                        run.await
                    }
                };
                if outcome.is_ok() {
                    return;
                }
                tracing::error!(job = name, "a background job panicked, and starts again");
                panics += 1;
                if panics >= PANICS_UNTIL_FAILING {
                    failing.lock().insert(name);
                }
                backoff.sleep().await;
            }
        });
    }

    /// The names of the jobs that keep panicking.
    pub(crate) fn failing_jobs(&self) -> Vec<&'static str> {
        self.failing.lock().iter().copied().collect()
    }

    /// Runs `work`, and drops it when the gateway stops.
    pub(crate) fn spawn_until_stop(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// [`Background::spawn_until_stop`] for work that is given as long to end as an open call is.
    pub(crate) fn spawn_call(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.calls.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    pub(crate) async fn drain_calls(&self, deadline: Instant) {
        self.calls.close();
        let _ = timeout_at(deadline, self.calls.wait()).await;
    }

    /// Runs `work` to its end. A gateway that is stopping waits a few seconds for it.
    pub(crate) fn spawn_to_finish<F>(&self, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.tracker.spawn(work)
    }

    /// For work that may have to be handed over later, as [`Background::spawn_to_finish`] does.
    pub(crate) fn tracker(&self) -> TaskTracker {
        self.tracker.clone()
    }

    /// A token that is cancelled when the gateway stops, or earlier by its holder.
    pub(crate) fn stop_token(&self) -> CancellationToken {
        self.stopping.child_token()
    }

    /// Stops all jobs when it is dropped.
    pub(crate) fn stop_on_drop(&self) -> DropGuard {
        self.stopping.clone().drop_guard()
    }

    /// Waits for the tasks that must finish, for at most `limit`.
    pub(crate) async fn drain(&self, limit: Duration) {
        self.tracker.close();
        let _ = timeout(limit, self.tracker.wait()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::time::sleep;

    use super::*;

    /// Supervises a job that panics in its first `panics` runs, and counts its runs.
    fn flaky_job(background: &Background, name: &'static str, panics: u32) -> Arc<AtomicU32> {
        let runs = Arc::new(AtomicU32::new(0));
        let counter = Arc::clone(&runs);
        background.supervise(name, move || {
            let run = counter.fetch_add(1, Ordering::Relaxed);
            async move {
                assert!(run >= panics, "a planned panic");
                std::future::pending().await
            }
        });
        runs
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_restarts_after_a_panic_and_is_reported_only_while_that_persists() {
        let background = Background::default();
        let (once, often) = (flaky_job(&background, "once", 1), flaky_job(&background, "often", 5));
        sleep(Duration::from_secs(10)).await;
        assert_eq!([once, often].map(|runs| runs.load(Ordering::Relaxed)), [2, 6]);
        assert_eq!(background.failing_jobs(), ["often"]);
        sleep(RECOVERED_AFTER).await;
        assert!(background.failing_jobs().is_empty());
    }
}
