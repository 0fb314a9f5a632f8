//! The periodic work of a gateway on PostgreSQL, which `maintenance` starts twice a second.
//!
//! The heartbeat decides whether the gateway is healthy. The chain's work needs the write lock, and
//! calls go on while it fails: their receipts are safe in the inbox.

use std::time::{Duration, Instant};

use super::{Shared, inbox, rates};
use crate::engine::Engine;
use crate::error::Result;
use crate::health::Component;
use crate::maintenance::{CHECKPOINT_EVERY, checkpoint};
use crate::sql::{Access, Db, WRITE_LOCK, params, schema};
use crate::{chain, panics};

/// A gateway that sends no heartbeat for this long is taken for dead.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// A longer time between two heartbeats counts as an outage.
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// How long a dead gateway's row is kept. If it was only cut off, the row's `applied` keeps it
/// from storing a segment twice.
const FORGET_AFTER_MILLIS: i64 = 30 * 24 * 60 * 60 * 1000;

/// Records that this gateway is alive, and fails if the database has become too new for it.
pub(crate) fn heartbeat(engine: &Engine, db: &mut Db) -> Result<()> {
    let rows = db.call("SELECT attache_heartbeat(?1) AS format", params![engine.gateway])?;
    rows.iter().try_for_each(|row| schema::check_format(db, row.int("format")?))
}

/// The round of the appender's thread. It also retries a segment that could not be stored.
pub(crate) fn heartbeats() -> impl FnMut(&Engine, &mut Db) + Send {
    let mut last = Instant::now();
    move |engine, db| {
        let beat = || engine.flush(db).and_then(|()| heartbeat(engine, db));
        let beat = panics::catch("store heartbeat", beat).flatten();
        let has_gap = std::mem::replace(&mut last, Instant::now()).elapsed() > LONGEST_GAP;
        if (engine.health.report(Component::Database, beat).is_err() || has_gap)
            && let Some(shared) = &engine.shared
        {
            *shared.connected_since.lock() = Instant::now();
        }
    }
}

/// The round of the writer's thread.
pub(crate) fn chain_work() -> impl FnMut(&Engine, &mut Db) + Send {
    let (mut last_checkpoint, mut is_behind) = (Instant::now(), false);
    move |engine, db| {
        let Some(shared) = engine.shared.as_ref().filter(|_| !engine.health.is_failing()) else {
            return;
        };
        let mut work = || {
            let dead = dead_gateways(shared, db)?;
            // After the dead are known, so that the last receipts which they closed come first.
            inbox::drain(db)?;
            for gateway in dead {
                db.transaction(Access::Write, |db| chain::interrupt(db, gateway))?;
            }
            if last_checkpoint.elapsed() >= CHECKPOINT_EVERY {
                engine.log.lock().shrink();
                db.transaction(Access::Write, |db| checkpoint(engine, db))?;
                db.transaction(Access::Rows, forget)?;
                last_checkpoint = Instant::now();
            }
            Ok(())
        };
        let outcome: Result<()> = work();
        match (&outcome, std::mem::replace(&mut is_behind, outcome.is_err())) {
            (Err(error), false) => {
                tracing::warn!(%error, "receipts are stored, but cannot join the hash chain for now");
            }
            (Ok(()), true) => tracing::info!("receipts join the hash chain again"),
            _ => {}
        }
        if is_behind {
            // If this fails too, the next round tries again.
            free_the_write_lock(db).ok();
        }
    }
}

/// The gateways whose heartbeat has stopped while they had open receipts.
fn dead_gateways(shared: &Shared, db: &mut Db) -> Result<Vec<i64>> {
    if shared.connected_since.lock().elapsed() < HEARTBEAT_TIMEOUT {
        return Ok(Vec::new());
    }
    let sql = "SELECT id FROM gateways WHERE seen < (SELECT attache_now() - ?1)
        AND (SELECT TRUE FROM open_receipts WHERE gateway = gateways.id LIMIT 1)";
    let rows = db.query(sql, params![HEARTBEAT_TIMEOUT.as_millis() as i64])?;
    rows.iter().map(|row| row.int("id")).collect()
}

fn forget(db: &mut Db) -> Result<()> {
    let sql = "DELETE FROM gateways WHERE seen < (SELECT attache_now() - ?1)";
    db.send(sql, params![FORGET_AFTER_MILLIS])?;
    rates::prune(db)
}

/// Ends the session of a gateway that froze in the middle of a message while it held the lock. The
/// server's own time-outs do not cover that.
fn free_the_write_lock(db: &mut Db) -> Result<()> {
    let sql = "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND classid::BIGINT = ?1 >> 32 AND objid::BIGINT = ?1 & 4294967295
        AND wait_event_type = 'Client' AND state_change < now() - INTERVAL '20 seconds'";
    db.query(sql, params![WRITE_LOCK]).map(drop)
}
