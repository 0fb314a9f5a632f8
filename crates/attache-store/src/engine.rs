//! Moves entries from the log to the disk and the database, and knows whether that is working.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use attache_protocol::card::SigningKey;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::chain::Head;
use crate::error::{Result, StoreError};
use crate::index::Filters;
use crate::log::frame::Frame;
use crate::log::{BEHIND_BYTES, Journal, Log, Position};
use crate::sql::{Access, Db, Location, Pool, params};
use crate::{holdings, owners};

#[derive(Clone, Copy)]
pub(crate) enum Part {
    JournalWrite,
    JournalSync,
    Database,
}

/// How far the log is safe on disk, and why the last try to get further failed, if it did.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) durable: Position,
    failure: Option<StoreError>,
}

pub(crate) struct Engine {
    pub(crate) location: Location,
    /// Random on PostgreSQL. An SQLite store has one gateway, whichever process that is.
    pub(crate) gateway: i64,
    pub(crate) log: Mutex<Log>,
    /// SQLite only. On PostgreSQL an answer waits for the commit.
    pub(crate) journal: Option<Journal>,
    pub(crate) filters: Option<Arc<Filters>>,
    /// SQLite only: a lookup by key takes less time than waking another thread.
    pub(crate) nearby: Mutex<Option<Db>>,
    pub(crate) writer: Pool,
    pub(crate) readers: Pool,
    pub(crate) sync_each_answer: bool,
    pub(crate) progress: watch::Sender<Progress>,
    pub(crate) flush_queued: AtomicBool,
    pub(crate) unwell: AtomicBool,
    pub(crate) faults: Mutex<[Option<StoreError>; 3]>,
    pub(crate) key: Mutex<Option<Arc<SigningKey>>>,
    /// The last revision of a document that `changed` has reported.
    pub(crate) revision: AtomicI64,
    pub(crate) clock: OnceLock<Thread>,
}

impl Engine {
    /// Notes how a part is doing, and passes the outcome on.
    pub(crate) fn report<T>(&self, part: Part, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() || self.unwell.load(Ordering::Relaxed) {
            let mut faults = self.faults.lock();
            faults[part as usize] = outcome.as_ref().err().cloned();
            let fault = faults.iter().flatten().next();
            match (self.unwell.swap(fault.is_some(), Ordering::Relaxed), fault) {
                (false, Some(error)) => tracing::error!(%error, "the store cannot be written"),
                (true, None) => tracing::info!("the store can be written again"),
                _ => {}
            }
        }
        outcome
    }

    /// Changes the log, and returns where it then ends.
    pub(crate) fn push<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Log) -> Result<T>,
    ) -> Result<(T, Position)> {
        let mut log = self.log.lock();
        let pushed = (change(&mut log)?, log.end());
        let is_due = self.journal.is_none() || log.is_full();
        drop(log);
        // After a failure the clock tries again, at its own pace.
        let is_resting = self.journal.is_some() && self.unwell.load(Ordering::Relaxed);
        if is_due && !is_resting {
            self.flush_soon();
        }
        Ok(pushed)
    }

    fn flush_soon(self: &Arc<Self>) {
        if !self.flush_queued.swap(true, Ordering::AcqRel) {
            let engine = Arc::clone(self);
            self.writer.spawn(move |db| {
                // On SQLite the next segment fills meanwhile, and asks for its own flush.
                engine.flush_queued.store(engine.journal.is_some(), Ordering::Release);
                // A failure reaches callers through `progress` and `faults`.
                engine.flush(db).ok();
                if engine.journal.is_some() {
                    engine.flush_queued.store(false, Ordering::Release);
                }
            });
        }
    }

    /// Waits until the log up to `end` would outlast the process.
    pub(crate) async fn settle(&self, end: Position) -> Result<()> {
        if let Some(journal) = &self.journal {
            // Lets the calls that are ready add their entries, so that one write serves them all.
            // Unlike tokio's, this yield does not wait for the runtime to poll its sockets.
            futures_lite::future::yield_now().await;
            let written = self.log.lock().write(journal, end);
            if written.is_err() {
                return self.report(Part::JournalWrite, written);
            }
            if end.1 > BEHIND_BYTES {
                // Waiting for the writer's next free moment slows callers to its pace.
                Box::pin(self.writer.run(|_| Ok(()))).await?;
            }
            if !self.sync_each_answer {
                return Ok(());
            }
        }
        Box::pin(self.durable(end)).await
    }

    async fn durable(&self, end: Position) -> Result<()> {
        let mut progress = self.progress.subscribe();
        if let (Some(clock), Some(_)) = (self.clock.get(), &self.journal) {
            clock.unpark();
        }
        let mut is_news = false;
        loop {
            {
                let now = progress.borrow_and_update();
                match &now.failure {
                    _ if now.durable >= end => return Ok(()),
                    Some(error) if is_news || self.log.lock().closed => return Err(error.clone()),
                    _ => is_news = true,
                }
            }
            progress.changed().await.map_err(|_| StoreError::closed())?;
        }
    }

    pub(crate) fn announce(&self, outcome: Result<Position>) {
        self.progress.send_modify(|progress| {
            progress.durable = progress.durable.max(*outcome.as_ref().unwrap_or(&(0, 0)));
            progress.failure = outcome.err();
        });
    }

    /// Puts the journal on disk.
    pub(crate) fn sync(&self) {
        let Some(journal) = &self.journal else { return };
        let synced = self.progress.borrow().durable;
        let outcome = self.report(Part::JournalSync, Log::sync(&self.log, journal, synced));
        if outcome.is_ok() {
            self.report(Part::JournalWrite, Ok(())).ok();
        }
        self.announce(outcome);
    }

    /// Moves all that the log holds now into the database. Only the writer calls this.
    pub(crate) fn flush(&self, db: &mut Db) -> Result<()> {
        let last = self.log.lock().end().0;
        loop {
            let taken = self.log.lock().take(self.journal.as_ref());
            let Some(segment) = taken? else { return Ok(()) };
            let number = segment.number;
            let applied = apply(db, self.gateway, number, segment.stored, &segment.bytes);
            drop(segment);
            if applied.is_ok() {
                self.log.lock().applied();
            }
            let applied = self.report(Part::Database, applied);
            if applied.is_ok() || self.journal.is_none() {
                self.announce(applied.clone().map(|()| (number + 1, 0)));
            }
            if applied.is_err() || number >= last {
                return applied;
            }
        }
    }
}

/// Stores a segment, unless a commit whose answer was lost has stored it.
pub(crate) fn apply(
    db: &mut Db,
    gateway: i64,
    segment: i64,
    stored: i64,
    bytes: &[u8],
) -> Result<()> {
    let frames: Vec<_> = Frame::all(bytes).collect();
    Filters::refresh(db)?;
    db.transaction(Access::Write, |db| {
        let sql = "INSERT INTO gateways VALUES (?1, ?2, 0, 0)
            ON CONFLICT (id) DO UPDATE SET applied = ?2 WHERE gateways.applied < ?2";
        if db.execute(sql, params![gateway, segment])? == 0 {
            return Ok(());
        }
        let mut head = Head::read(db)?;
        head.apply(db, gateway, &frames)?;
        holdings::apply(db, &frames, stored, &mut head.holdings)?;
        owners::add_sends(db, &frames)?;
        head.write(db)
    })?;
    Filters::refresh(db)
}
