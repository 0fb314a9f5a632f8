//! The store's periodic work, driven by the `store-clock` thread.
//!
//! Twice a second the clock syncs the journal, and hands the writer a round of maintenance: flush
//! the log, sign a checkpoint, retry after a failure, and on PostgreSQL send this gateway's
//! heartbeat and clean up after gateways that have died.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::error::Result;
use crate::health::Component;
use crate::sql::{Access, Db, no_thread, params};
use crate::{chain, panics};

/// A power cut may lose one second of calls. Half of it is this wait, and half is for the disk.
const TICK: Duration = Duration::from_millis(500);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);
/// A gateway that sends no heartbeat for this long is taken for dead.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a dead gateway's row is kept. If it was only cut off, the row's `applied` keeps it
/// from storing a segment twice.
const FORGET_AFTER_MILLIS: i64 = 30 * 24 * 60 * 60 * 1000;

/// Starts the clock. It has its own thread, so that a long transaction never delays a sync.
pub(crate) fn start(engine: &Arc<Engine>) -> Result<()> {
    let now = Instant::now();
    let state = Maintenance { last_checkpoint: now, last_heartbeat: now, connected_since: now };
    let (state, mut due) = (Arc::new(Mutex::new(state)), now + TICK);
    let tick = move |engine: &Arc<Engine>| {
        engine.sync();
        // The clock is also woken early, by callers that wait for a sync.
        if Instant::now() >= due {
            due = Instant::now() + TICK;
            // A round that is queued or running holds a second reference. Do not queue another.
            if Arc::strong_count(&state) == 1 {
                let (own, state) = (Arc::clone(engine), Arc::clone(&state));
                engine.writer.spawn(move |db| state.lock().round(&own, db));
            }
        }
        due
    };
    let weak = Arc::downgrade(engine);
    let thread = std::thread::Builder::new().name("store-clock".into());
    let thread = thread.spawn(move || run_clock(&weak, tick)).map_err(no_thread)?;
    engine.clock.set(thread.thread().clone()).ok();
    Ok(())
}

/// Calls `tick` until the store is closed or dropped. `tick` returns when it is next due.
pub(crate) fn run_clock(engine: &Weak<Engine>, mut tick: impl FnMut(&Arc<Engine>) -> Instant) {
    let mut due = Instant::now() + TICK;
    loop {
        std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
        let Some(engine) = engine.upgrade().filter(|engine| !engine.log.lock().closed) else {
            return;
        };
        due = engine.clock_supervisor.run(|| tick(&engine)).unwrap_or_else(|error| {
            // Callers that wait for the sync get the error, or they would wait for ever.
            engine.announce(Err(error));
            Instant::now() + TICK
        });
    }
}

/// What one round of maintenance remembers for the next.
struct Maintenance {
    last_checkpoint: Instant,
    last_heartbeat: Instant,
    /// Since when this gateway's heartbeats have had no gap. An outage that stopped them may have
    /// stopped the other gateways' too, so none is taken for dead until a whole time-out later.
    connected_since: Instant,
}

impl Maintenance {
    fn round(&mut self, engine: &Engine, db: &mut Db) {
        let must_sign = self.last_checkpoint.elapsed() >= CHECKPOINT_EVERY;
        // On SQLite the heartbeat serves as a test write, to learn that a failure is over.
        let must_beat = db.is_shared() || engine.health.is_failing();
        if engine.log.lock().closed || !(must_sign || must_beat) {
            return;
        }
        let outcome = panics::catch("store maintenance", || {
            if must_sign {
                engine.log.lock().shrink();
            }
            engine.flush(db)?;
            db.transaction(Access::Write, |db| {
                if must_beat {
                    self.beat(engine, db)?;
                }
                if must_sign { checkpoint(engine, db) } else { Ok(()) }
            })
        });
        match engine.health.report(Component::Database, outcome.flatten()) {
            Err(_) => self.connected_since = Instant::now(),
            // A checkpoint that failed stays due, so that health does not recover without it.
            Ok(()) if must_sign => self.last_checkpoint = Instant::now(),
            Ok(()) => {}
        }
    }

    fn beat(&mut self, engine: &Engine, db: &mut Db) -> Result<()> {
        let now = heartbeat(engine, db)?;
        if std::mem::replace(&mut self.last_heartbeat, Instant::now()).elapsed() > 4 * TICK {
            self.connected_since = Instant::now();
        }
        if db.is_shared() && self.connected_since.elapsed() >= HEARTBEAT_TIMEOUT {
            clean_up_dead_gateways(db, now)?;
        }
        Ok(())
    }
}

/// Signs the end of the hash chain, if the store has been given a key.
pub(crate) fn checkpoint(engine: &Engine, db: &mut Db) -> Result<()> {
    let key = engine.signing_key.lock().clone();
    key.map_or(Ok(()), |key| chain::export::checkpoint(db, &key))
}

/// Records that this gateway is alive, and returns the database's time.
pub(crate) fn heartbeat(engine: &Engine, db: &mut Db) -> Result<i64> {
    let now = db.now()?;
    let sql = "INSERT INTO gateways VALUES (?1, 0, ?2, 0) ON CONFLICT (id) DO UPDATE SET seen = ?2";
    db.execute(sql, params![engine.gateway, now]).map(|_| now)
}

/// Closes the open receipts of gateways whose heartbeat has stopped, and deletes very old ones.
fn clean_up_dead_gateways(db: &mut Db, now: i64) -> Result<()> {
    let sql = "SELECT id FROM gateways WHERE seen < ?1
        AND EXISTS (SELECT 1 FROM open_receipts WHERE gateway = gateways.id)";
    for row in db.query(sql, params![now - HEARTBEAT_TIMEOUT.as_millis() as i64])? {
        chain::interrupt(db, row.int("id")?)?;
    }
    db.execute("DELETE FROM gateways WHERE seen < ?1", params![now - FORGET_AFTER_MILLIS]).map(drop)
}
