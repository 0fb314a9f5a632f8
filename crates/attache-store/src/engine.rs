//! The write path: moves entries from the log to the journal and into the database.
//!
//! On SQLite a caller waits until its entry is in the journal, and the writer's thread flushes the
//! log to the database when a segment is full or a read needs it. On PostgreSQL there is no journal:
//! each entry asks the appender's thread for a flush, and its caller waits for the commit.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use attache_protocol::card::SigningKey;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::chain::Head;
use crate::error::{Result, StoreError};
use crate::health::{Component, Health};
use crate::index::Filters;
use crate::log::frame::Frame;
use crate::log::{BEHIND_BYTES, Journal, Log, Position};
use crate::panics::{self, Supervisor};
use crate::shared::{Shared, inbox};
use crate::sql::{Access, Db, Location, Pool, params};
use crate::tasks;

/// How far the log is safe on disk, and why the last try to get further failed, if it did.
#[derive(Default)]
struct Progress {
    durable: Position,
    failure: Option<StoreError>,
}

/// The state that all handles to a store, and its threads, share.
pub(crate) struct Engine {
    pub(crate) location: Location,
    /// This gateway's id in the database: random on PostgreSQL, and always 0 on SQLite.
    pub(crate) gateway: i64,
    pub(crate) log: Mutex<Log>,
    /// SQLite only. On PostgreSQL an answer waits for the commit.
    pub(crate) journal: Option<Journal>,
    /// SQLite only.
    pub(crate) filters: Option<Arc<Filters>>,
    /// PostgreSQL only.
    pub(crate) shared: Option<Shared>,
    /// One thread, which makes every write that needs the write lock.
    pub(crate) writer: Pool,
    pub(crate) readers: Pool,
    /// For lookups by key, so that a call never queues behind a backup or a long search.
    pub(crate) lookups: Pool,
    /// The thread that syncs the journal and schedules maintenance.
    pub(crate) clock: OnceLock<Thread>,
    pub(crate) clock_supervisor: Supervisor,
    pub(crate) health: Health,
    pub(crate) signing_key: Mutex<Option<Arc<SigningKey>>>,
    /// The last revision of a document that `Store::changed` has reported.
    pub(crate) revision: AtomicI64,
    pub(crate) keeps_notices: AtomicBool,
    sync_each_answer: bool,
    progress: watch::Sender<Progress>,
    /// Set while a flush is queued, so that many appends queue only one.
    flush_queued: AtomicBool,
}

impl Engine {
    /// Starts the pools of threads. They connect when they get their first job.
    pub(crate) fn new(
        location: Location,
        journal: Option<Journal>,
        gateway: i64,
        sync_each_answer: bool,
    ) -> Result<Self> {
        let filters = location.db().filters;
        let is_sqlite = journal.is_some();
        Ok(Self {
            writer: Pool::start("store-writer", 1, &location)?,
            readers: Pool::start("store-reader", 3, &location)?,
            keeps_notices: AtomicBool::new(false),
            lookups: Pool::start("store-lookup", if is_sqlite { 1 } else { 3 }, &location)?,
            shared: (!is_sqlite).then(|| Shared::new(&location, gateway)).transpose()?,
            location,
            gateway,
            journal,
            filters,
            sync_each_answer,
            log: Mutex::default(),
            clock: OnceLock::new(),
            clock_supervisor: Supervisor::new("store-clock"),
            health: Health::default(),
            signing_key: Mutex::default(),
            revision: AtomicI64::default(),
            progress: watch::Sender::default(),
            flush_queued: AtomicBool::default(),
        })
    }

    /// In the order in which to stop them: SQLite's last connection tidies up, and needs to write.
    pub(crate) fn pools(&self) -> impl Iterator<Item = &Pool> {
        let appender = self.shared.iter().map(|shared| &shared.appender);
        appender.chain([&self.lookups, &self.readers, &self.writer])
    }

    /// The one thread that may call `flush`.
    pub(crate) fn flusher(&self) -> &Pool {
        self.shared.as_ref().map_or(&self.writer, |shared| &shared.appender)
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
        // While the store is failing, leave the retries to the clock, or every call would cause one.
        if is_due && !self.health.is_failing() {
            self.flush_soon();
        }
        Ok(pushed)
    }

    fn flush_soon(self: &Arc<Self>) {
        if !self.flush_queued.swap(true, Ordering::AcqRel) {
            let engine = Arc::clone(self);
            self.flusher().spawn(move |db| {
                // On PostgreSQL an entry that arrives during this flush must queue the next one, so
                // the flag is cleared now. On SQLite that would flush a segment that is not full.
                engine.flush_queued.store(engine.journal.is_some(), Ordering::Release);
                // A failure reaches callers through `progress` and `health`.
                engine.flush(db).ok();
                if engine.journal.is_some() {
                    engine.flush_queued.store(false, Ordering::Release);
                }
            });
        }
    }

    /// Waits until the log up to `end` would survive the death of the process.
    pub(crate) async fn wait_until_stored(&self, end: Position) -> Result<()> {
        let Some(journal) = &self.journal else {
            return Box::pin(self.health.unless_failing(self.wait_until_durable(end))).await;
        };
        // Lets the calls that are ready add their entries, so that one write serves them all.
        // Unlike tokio's, this yield does not wait for the runtime to poll its sockets.
        futures_lite::future::yield_now().await;
        // This write is the one piece of file I/O that stays on the runtime's worker. It only
        // copies to the page cache, and never syncs. Handing it to another thread would cost
        // two thread wake-ups for each call, which is several times the write itself.
        let written = self.log.lock().write(journal, end);
        if written.is_err() {
            return self.health.report(Component::JournalWrite, written);
        }
        if end.1 > BEHIND_BYTES {
            // Back-pressure: the database is behind, so wait for the writer to finish its queue.
            Box::pin(self.writer.run(|_| Ok(()))).await?;
        }
        if self.sync_each_answer { Box::pin(self.wait_until_durable(end)).await } else { Ok(()) }
    }

    /// Waits until the log up to `end` is synced to the journal or committed to the database.
    async fn wait_until_durable(&self, end: Position) -> Result<()> {
        let mut progress = self.progress.subscribe();
        if let (Some(clock), Some(_)) = (self.clock.get(), &self.journal) {
            clock.unpark();
        }
        // A failure from before this wait is ignored, since the next attempt may succeed.
        let mut has_waited = false;
        loop {
            {
                let now = progress.borrow_and_update();
                match &now.failure {
                    _ if now.durable >= end => return Ok(()),
                    Some(error) if has_waited || self.log.lock().closed => {
                        return Err(error.clone());
                    }
                    _ => has_waited = true,
                }
            }
            progress.changed().await.map_err(|_| StoreError::closed())?;
        }
    }

    /// Tells those who wait how far the log is durable, or why it got no further.
    pub(crate) fn announce(&self, outcome: Result<Position>) {
        self.progress.send_modify(|progress| {
            progress.durable = progress.durable.max(*outcome.as_ref().unwrap_or(&(0, 0)));
            progress.failure = outcome.err();
        });
    }

    /// Syncs the journal to disk. Blocks, so only the clock and the writer call this.
    pub(crate) fn sync(&self) {
        let Some(journal) = &self.journal else { return };
        let synced = self.progress.borrow().durable;
        let outcome =
            self.health.report(Component::JournalSync, Log::sync(&self.log, journal, synced));
        if outcome.is_ok() {
            self.health.report(Component::JournalWrite, Ok(())).ok();
        }
        self.announce(outcome);
    }

    /// Moves all that the log holds now into the database. Only the `flusher` calls this.
    pub(crate) fn flush(&self, db: &mut Db) -> Result<()> {
        // A panic counts as a failed write: callers get an error, health fails, the clock retries.
        panics::catch("store flush", || self.flush_segments(db)).unwrap_or_else(|error| {
            let failed = self.health.report(Component::Database, Err(error.clone()));
            if self.journal.is_none() {
                self.announce(Err(error));
            }
            failed
        })
    }

    fn flush_segments(&self, db: &mut Db) -> Result<()> {
        let last = self.log.lock().end().0;
        loop {
            let taken = self.log.lock().take(self.journal.as_ref());
            let Some(segment) = taken? else { return Ok(()) };
            let number = segment.number;
            let applied = match self.shared {
                Some(_) => inbox::append(db, self.gateway, &segment),
                None => apply(db, self.gateway, number, segment.stored, &segment.bytes),
            };
            drop(segment);
            if applied.is_ok() {
                self.log.lock().applied();
            }
            // On PostgreSQL only a heartbeat ends a failure, since it also checks the format.
            if applied.is_err() || self.shared.is_none() {
                self.health.report(Component::Database, applied.clone()).ok();
            }
            if applied.is_ok() || self.journal.is_none() {
                self.announce(applied.clone().map(|()| (number + 1, 0)));
            }
            if applied.is_err() || number >= last {
                return applied;
            }
        }
    }
}

/// Stores a segment in SQLite, in one transaction. `stored` is the time from which its tasks are retained.
///
/// It does nothing if the segment is there already, as when the journal is replayed.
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
        head.apply(db, frames.iter().map(|frame| (gateway, frame)))?;
        tasks::rows::apply(db, &frames, stored, &mut head.task_rows)?;
        tasks::retry_keys::apply(db, &frames)?;
        head.write(db)
    })?;
    Filters::refresh(db)
}
