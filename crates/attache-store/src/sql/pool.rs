//! Threads that each own a database connection, so that no query blocks the async runtime.
//!
//! The store has a pool for writes, one for reads, one for lookups by key and, on PostgreSQL, one for
//! the log. A job that panics fails, and its thread goes on to the next.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{Db, Location};
use crate::error::{Result, StoreError};
use crate::panics::Supervisor;

/// On PostgreSQL a job that has waited this long for a thread is refused, so that waits do not add up.
const LONGEST_QUEUE: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce(&mut Db, &Supervisor) + Send>;

pub(crate) struct Pool {
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
    /// Each thread holds a receiver for as long as it runs.
    running: watch::Sender<()>,
    supervisor: Arc<Supervisor>,
}

impl Pool {
    pub(crate) fn start(name: &'static str, threads: usize, location: &Location) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        let running = watch::Sender::new(());
        let supervisor = Arc::new(Supervisor::new(name));
        for _ in 0..threads {
            let supervisor = Arc::clone(&supervisor);
            let (queue, alive, mut db) = (Arc::clone(&queue), running.subscribe(), location.db());
            let work = move || {
                let next = || queue.lock().recv();
                while let Ok(job) = next() {
                    job(&mut db, &supervisor);
                }
                // Close the connection before `stop` learns that this thread has ended.
                drop((db, alive));
            };
            std::thread::Builder::new().name(name.into()).spawn(work).map_err(no_thread)?;
        }
        Ok(Self { jobs: Mutex::new(Some(jobs)), running, supervisor })
    }

    /// Queues the job at once. It runs even if the future is dropped.
    pub(crate) fn run<T, F>(&self, job: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Db) -> Result<T> + Send + 'static,
    {
        let ((reply, answer), queued) = (oneshot::channel(), Instant::now());
        self.queue(Box::new(move |db, supervisor| {
            if db.is_shared() && queued.elapsed() > LONGEST_QUEUE {
                return drop(reply.send(Err(too_busy())));
            }
            reply.send(supervisor.run(|| job(db)).flatten()).ok();
        }));
        async { answer.await.map_err(|_| StoreError::closed())? }
    }

    /// Queues a job that nobody waits for.
    pub(crate) fn spawn(&self, job: impl FnOnce(&mut Db) + Send + 'static) {
        self.queue(Box::new(|db, supervisor| drop(supervisor.run(|| job(db)))));
    }

    /// Drops the job once the pool has stopped.
    fn queue(&self, job: Job) {
        if let Some(jobs) = &*self.jobs.lock() {
            jobs.send(job).ok();
        }
    }

    /// Fails while the pool's jobs keep panicking.
    pub(crate) fn check(&self) -> Result<()> {
        self.supervisor.check()
    }

    /// Finishes the queued jobs and closes the connections.
    pub(crate) async fn stop(&self) {
        self.jobs.lock().take();
        self.running.closed().await;
    }
}

fn too_busy() -> StoreError {
    StoreError::new(format!(
        "PostgreSQL has not got to this request within {} s; check its load and its locks",
        LONGEST_QUEUE.as_secs()
    ))
}

pub(crate) fn no_thread(error: std::io::Error) -> StoreError {
    StoreError::new(format!("cannot start a thread: {error}; raise the limit on processes"))
}
