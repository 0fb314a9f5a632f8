//! The store's periodic work, driven by the `store-clock` thread.
//!
//! Twice a second the clock syncs the journal, and hands the store's threads their rounds. On SQLite
//! that is one round, which flushes the log, signs a checkpoint and retries after a failure.
//! PostgreSQL's rounds are in `shared::upkeep`.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::error::Result;
use crate::health::Component;
use crate::shared::upkeep;
use crate::sql::{Access, Db, Pool, no_thread};
use crate::{chain, panics};

/// A power cut may lose one second of calls. Half of it is this wait, and half is for the disk.
const TICK: Duration = Duration::from_millis(500);
pub(crate) const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);

/// Work that recurs, and the pool that does it.
struct Round {
    pool: fn(&Engine) -> &Pool,
    work: Arc<Mutex<Work>>,
}

type Work = dyn FnMut(&Engine, &mut Db) + Send;

impl Round {
    fn queue(&self, engine: &Arc<Engine>) {
        // A round that is queued or running holds a second reference. Do not queue another.
        if Arc::strong_count(&self.work) == 1 {
            let (own, work) = (Arc::clone(engine), Arc::clone(&self.work));
            (self.pool)(engine).spawn(move |db| {
                if !own.log.lock().closed {
                    work.lock()(&own, db);
                }
            });
        }
    }
}

/// Starts the clock. It has its own thread, so that a long transaction never delays a sync.
pub(crate) fn start(engine: &Arc<Engine>) -> Result<()> {
    let rounds = match engine.shared {
        None => vec![Round { pool: Engine::flusher, work: Arc::new(Mutex::new(sqlite_work())) }],
        Some(_) => vec![
            Round { pool: Engine::flusher, work: Arc::new(Mutex::new(upkeep::heartbeats())) },
            Round { pool: |it| &it.writer, work: Arc::new(Mutex::new(upkeep::chain_work())) },
        ],
    };
    let mut due = Instant::now() + TICK;
    let tick = move |engine: &Arc<Engine>| {
        engine.sync();
        // The clock is also woken early, by callers that wait for a sync.
        if Instant::now() >= due {
            due = Instant::now() + TICK;
            rounds.iter().for_each(|round| round.queue(engine));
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

fn sqlite_work() -> impl FnMut(&Engine, &mut Db) + Send {
    let mut last_checkpoint = Instant::now();
    move |engine, db| {
        let must_sign = last_checkpoint.elapsed() >= CHECKPOINT_EVERY;
        let must_test = engine.health.is_failing();
        if !(must_sign || must_test) {
            return;
        }
        let outcome = panics::catch("store maintenance", || {
            if must_sign {
                engine.log.lock().shrink();
            }
            engine.flush(db)?;
            db.transaction(Access::Write, |db| {
                if must_test {
                    // Only a write that succeeds shows that a failure is over.
                    db.next("serial")?;
                }
                if must_sign { checkpoint(engine, db) } else { Ok(()) }
            })
        });
        // A checkpoint that failed stays due, so that health does not recover without it.
        if engine.health.report(Component::Database, outcome.flatten()).is_ok() && must_sign {
            last_checkpoint = Instant::now();
        }
    }
}

/// Signs the end of the hash chain, if the store has been given a key.
pub(crate) fn checkpoint(engine: &Engine, db: &mut Db) -> Result<()> {
    let key = engine.signing_key.lock().clone();
    key.map_or(Ok(()), |key| chain::export::checkpoint(db, &key))
}
