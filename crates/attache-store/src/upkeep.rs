//! What happens without being asked: recovery, syncs, checkpoints, and finding dead gateways.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use attache_protocol::Timestamp;
use parking_lot::Mutex;

use crate::chain;
use crate::engine::{self, Engine, Part};
use crate::error::Result;
use crate::sql::{Access, Db, no_thread, params, schema};

/// Half of the second that is promised, leaving the other half to the disk.
const TICK: Duration = Duration::from_millis(500);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);
/// A gateway is dead after this long a silence, if the one that judges was connected throughout.
const SILENCE: Duration = Duration::from_secs(5);
const FORGET_AFTER_MILLIS: i64 = 30 * 24 * 60 * 60 * 1000;

/// Migrates the database, and finishes what the process before this one left.
pub(crate) fn start(engine: &Arc<Engine>, db: &mut Db) -> Result<()> {
    schema::migrate(db)?;
    let stored = db.first("SELECT applied FROM gateways WHERE id = ?1", params![engine.gateway])?;
    let mut applied = stored.map_or(Ok(0), |row| row.int("applied"))?;
    if let Some(journal) = &engine.journal {
        for segment in [applied + 1, applied + 2] {
            let bytes = journal.read(segment)?;
            if !bytes.is_empty() {
                // The journal does not say when its tasks were stored, so they count from now.
                let now = Timestamp::now().unix_millis();
                engine::apply(db, engine.gateway, segment, now, &bytes)?;
                applied = segment;
            }
        }
        journal.clear()?;
    }
    engine.log.lock().start_at(applied + 1);
    db.transaction(Access::Write, |db| {
        let sql = "SELECT COALESCE(MAX(revision), 0) AS revision FROM documents";
        let revision = db.one(sql, &[])?.int("revision")?;
        engine.revision.store(revision, Ordering::Relaxed);
        chain::interrupt(db, engine.gateway)?;
        if db.is_shared() { report_alive(engine, db).map(drop) } else { Ok(()) }
    })?;
    let weak = Arc::downgrade(engine);
    let clock = std::thread::Builder::new().name("store-clock".into()).spawn(move || run(&weak));
    engine.clock.set(clock.map_err(no_thread)?.thread().clone()).ok();
    Ok(())
}

/// Leaves nothing for the next process, or for another gateway, to wait for.
pub(crate) fn finish(engine: &Engine, db: &mut Db) -> Result<()> {
    engine.sync();
    engine.flush(db)?;
    db.transaction(Access::Write, |db| {
        chain::interrupt(db, engine.gateway)?;
        if db.is_shared() {
            db.execute("DELETE FROM gateways WHERE id = ?1", params![engine.gateway])?;
        }
        checkpoint(engine, db)
    })?;
    engine.journal.as_ref().map_or(Ok(()), |journal| journal.clear())
}

/// Has its own thread, so that a long transaction never delays a sync.
fn run(engine: &Weak<Engine>) {
    let start = Instant::now();
    let chores = Arc::new(Mutex::new(Chores { signed: start, reported: start, connected: start }));
    let mut due = start + TICK;
    loop {
        std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
        let Some(engine) = engine.upgrade().filter(|engine| !engine.log.lock().closed) else {
            return;
        };
        engine.sync();
        if Instant::now() >= due {
            due = Instant::now() + TICK;
            // A second holder is a round that has not ended.
            if Arc::strong_count(&chores) == 1 {
                let (own, chores) = (Arc::clone(&engine), Arc::clone(&chores));
                engine.writer.spawn(move |db| chores.lock().round(&own, db));
            }
        }
    }
}

struct Chores {
    signed: Instant,
    reported: Instant,
    /// Since when this gateway has reported without a gap. What held it up may have held up others.
    connected: Instant,
}

impl Chores {
    fn round(&mut self, engine: &Engine, db: &mut Db) {
        let must_sign = self.signed.elapsed() >= CHECKPOINT_EVERY;
        let must_probe = db.is_shared() || engine.unwell.load(Ordering::Relaxed);
        if engine.log.lock().closed || !(must_sign || must_probe) {
            return;
        }
        if must_sign {
            self.signed = Instant::now();
            engine.log.lock().shrink();
        }
        let outcome = engine.flush(db).and_then(|()| {
            db.transaction(Access::Write, |db| {
                if must_probe {
                    let now = report_alive(engine, db)?;
                    if std::mem::replace(&mut self.reported, Instant::now()).elapsed() > 4 * TICK {
                        self.connected = Instant::now();
                    }
                    if db.is_shared() && self.connected.elapsed() >= SILENCE {
                        bury_the_dead(db, now)?;
                    }
                }
                if must_sign { checkpoint(engine, db) } else { Ok(()) }
            })
        });
        if engine.report(Part::Database, outcome).is_err() {
            self.connected = Instant::now();
        }
    }
}

fn checkpoint(engine: &Engine, db: &mut Db) -> Result<()> {
    let key = engine.key.lock().clone();
    key.map_or(Ok(()), |key| chain::export::checkpoint(db, &key))
}

/// Returns the database's time.
fn report_alive(engine: &Engine, db: &mut Db) -> Result<i64> {
    let now = db.now()?;
    let sql = "INSERT INTO gateways VALUES (?1, 0, ?2, 0) ON CONFLICT (id) DO UPDATE SET seen = ?2";
    db.execute(sql, params![engine.gateway, now]).map(|_| now)
}

fn bury_the_dead(db: &mut Db, now: i64) -> Result<()> {
    let sql = "SELECT id FROM gateways WHERE seen < ?1
        AND EXISTS (SELECT 1 FROM open_receipts WHERE gateway = gateways.id)";
    for row in db.query(sql, params![now - SILENCE.as_millis() as i64])? {
        chain::interrupt(db, row.int("id")?)?;
    }
    db.execute("DELETE FROM gateways WHERE seen < ?1", params![now - FORGET_AFTER_MILLIS]).map(drop)
}
