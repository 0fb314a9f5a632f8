//! Threads that each own a connection, so that no query blocks the async runtime.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{Db, Location};
use crate::error::{Result, StoreError};

type Job = Box<dyn FnOnce(&mut Db) + Send>;

pub(crate) struct Pool {
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
    /// Each thread holds a receiver for as long as it runs.
    running: watch::Sender<()>,
}

impl Pool {
    pub(crate) fn start(name: &str, threads: usize, location: &Location) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        let running = watch::Sender::new(());
        for _ in 0..threads {
            let (queue, alive, mut db) = (Arc::clone(&queue), running.subscribe(), location.db());
            let work = move || {
                let next = || queue.lock().recv();
                while let Ok(job) = next() {
                    job(&mut db);
                }
                drop((db, alive));
            };
            std::thread::Builder::new().name(name.into()).spawn(work).map_err(no_thread)?;
        }
        Ok(Self { jobs: Mutex::new(Some(jobs)), running })
    }

    /// Queues the job at once. It runs even if the future is dropped.
    pub(crate) fn run<T, F>(&self, job: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Db) -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.spawn(move |db| drop(reply.send(job(db))));
        async { answer.await.map_err(|_| StoreError::closed())? }
    }

    /// Does nothing once the pool has stopped.
    pub(crate) fn spawn(&self, job: impl FnOnce(&mut Db) + Send + 'static) {
        if let Some(jobs) = &*self.jobs.lock() {
            jobs.send(Box::new(job)).ok();
        }
    }

    /// Finishes the queued jobs and closes the connections.
    pub(crate) async fn stop(&self) {
        self.jobs.lock().take();
        self.running.closed().await;
    }
}

pub(crate) fn no_thread(error: std::io::Error) -> StoreError {
    StoreError::new(format!("cannot start a thread: {error}; raise the limit on processes"))
}
