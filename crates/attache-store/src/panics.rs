//! Keeps the store's threads alive when a job panics.
//!
//! A panic is logged and becomes an error for whoever waits for the job. Each pool of threads, and
//! the clock, has a `Supervisor`, which fails `Store::health` when panics keep coming.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Result, StoreError};

/// So many panics, with no job between them that ran to its end, count as a lasting fault.
const MAX_IN_A_ROW: u32 = 3;
/// An unhealthy gateway refuses calls, so no job may come to show that the fault is over. It
/// therefore also ends by itself, this long after the last panic.
const FAULT_LASTS: Duration = Duration::from_secs(10);

/// Runs `job`, and turns a panic into an error.
///
/// The store stays usable afterwards: its locks do not poison, a transaction rolls back, and a
/// segment stays in the log until it is committed.
pub(crate) fn catch<T>(name: &str, job: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(job)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown");
        tracing::error!(job = name, cause, "a job of the store panicked");
        // The cause may quote stored data, so it goes only to the log.
        StoreError::new(format!("{name} panicked; this is a bug in attache, see the gateway's log"))
    })
}

/// Catches and counts the panics of one thread, or of one pool of threads.
pub(crate) struct Supervisor {
    name: &'static str,
    in_a_row: AtomicU32,
    last_panic: Mutex<Option<Instant>>,
}

impl Supervisor {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, in_a_row: AtomicU32::new(0), last_panic: Mutex::new(None) }
    }

    /// Fails only if the job panics.
    pub(crate) fn run<T>(&self, job: impl FnOnce() -> T) -> Result<T> {
        let outcome = catch(self.name, job);
        if outcome.is_err() {
            *self.last_panic.lock() = Some(Instant::now());
            self.in_a_row.fetch_add(1, Ordering::Relaxed);
        } else {
            self.in_a_row.store(0, Ordering::Relaxed);
        }
        outcome
    }

    /// Fails while jobs keep panicking.
    pub(crate) fn check(&self) -> Result<()> {
        let is_recent = |time: Instant| time.elapsed() < FAULT_LASTS;
        if self.in_a_row.load(Ordering::Relaxed) < MAX_IN_A_ROW
            || !self.last_panic.lock().is_some_and(is_recent)
        {
            return Ok(());
        }
        Err(StoreError::new(format!(
            "{} keeps panicking; this is a bug in attache, see the gateway's log",
            self.name
        )))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;

    use super::*;
    use crate::sql::Db;
    use crate::{Entry, Options, Receipt, Store, maintenance};

    async fn open() -> (Store, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { data: folder.path().into(), ..Options::default() };
        (Store::open(options).await.unwrap(), folder)
    }

    async fn wait_for_health(store: &Store, is_healthy: bool) {
        let start = Instant::now();
        while store.health().is_ok() != is_healthy {
            assert!(start.elapsed() < Duration::from_secs(60), "{:?}", store.health());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    #[test]
    fn a_fault_ends_when_the_panics_are_long_past() {
        let supervisor = Supervisor::new("test");
        for _ in 0..MAX_IN_A_ROW {
            supervisor.check().unwrap();
            supervisor.run(|| panic!("a bug")).unwrap_err();
        }
        supervisor.check().unwrap_err();
        *supervisor.last_panic.lock() = Some(Instant::now() - FAULT_LASTS);
        supervisor.check().unwrap();
    }

    #[tokio::test]
    async fn the_writer_survives_a_panic_and_rolls_its_transaction_back() {
        let (store, _folder) = open().await;
        let job = |db: &mut Db| -> Result<()> { panic!("secret {}", db.next("serial")?) };
        let error = store.write(job).await.unwrap_err().to_string();
        assert!(error.contains("store-writer panicked") && !error.contains("secret"), "{error}");
        store.health().unwrap();
        assert_eq!(store.write(|db| db.next("serial")).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn readers_that_keep_panicking_fail_health_until_a_job_ends() {
        let (store, _folder) = open().await;
        // More panics than there are threads.
        for _ in 0..8 {
            store.read(|_| -> Result<()> { panic!("a bug") }).await.unwrap_err();
        }
        let error = store.health().unwrap_err().to_string();
        assert!(error.contains("store-reader keeps panicking"), "{error}");
        assert_eq!(store.receipt("none").await.unwrap(), None);
        store.health().unwrap();
    }

    #[tokio::test]
    async fn the_clock_survives_panics() {
        let (store, _folder) = open().await;
        let engine = Arc::downgrade(&store.engine);
        let is_broken = Arc::new(AtomicBool::new(true));
        let tick = {
            let is_broken = Arc::clone(&is_broken);
            move |_: &_| {
                assert!(!is_broken.load(Ordering::Relaxed));
                Instant::now() + Duration::from_millis(50)
            }
        };
        // The store's own clock shares the supervisor, and resets its count twice a second. So this
        // one is woken often enough to panic many times in between.
        let clock = std::thread::spawn(move || maintenance::run_clock(&engine, tick));
        let start = Instant::now();
        while store.health().is_ok() {
            assert!(start.elapsed() < Duration::from_secs(60));
            clock.thread().unpark();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        is_broken.store(false, Ordering::Relaxed);
        wait_for_health(&store, true).await;
        store.close().await.unwrap();
        clock.join().expect("the clock ends with the store, and not by a panic");
    }

    /// The panic is an overflow, which only a build with debug assertions checks.
    #[cfg(debug_assertions)]
    #[tokio::test]
    async fn a_flush_that_panics_fails_health_and_loses_nothing() {
        let (store, _folder) = open().await;
        let set_receipts = |count: i64| {
            let sql = "UPDATE head SET receipts = ?1";
            store.write(move |db| db.send(sql, crate::sql::params![count]))
        };
        set_receipts(i64::MAX).await.unwrap();
        let receipt = Receipt { id: "r".into(), ..Receipt::default() };
        store
            .append(Entry { receipt: Some(receipt.clone().into()), ..Entry::default() })
            .await
            .unwrap();
        store.receipt("r").await.unwrap_err();
        assert!(store.health().unwrap_err().to_string().contains("panicked"));

        set_receipts(0).await.unwrap();
        wait_for_health(&store, true).await;
        assert_eq!(store.receipt("r").await.unwrap(), Some(receipt));
    }
}
