//! Opening and closing the store: its files and threads, migration, and recovery after a crash.
//!
//! `Store::open` and `Store::close` come here. Everything that touches a file runs on the writer's
//! thread or on tokio's blocking pool.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use attache_protocol::Timestamp;

use crate::engine::{self, Engine};
use crate::error::{Result, StoreError};
use crate::log::Journal;
use crate::shared::{inbox, upkeep};
use crate::sql::postgres_url::Server;
use crate::sql::sqlite::private_file;
use crate::sql::{Access, Db, Location, params, schema};
use crate::{Options, chain, maintenance};

pub(crate) async fn open(options: Options) -> Result<Arc<Engine>> {
    let engine = blocking(move || new_engine(&options)).await?;
    let own = Arc::clone(&engine);
    let started = engine.writer.run(move |db| {
        recover(&own, db)?;
        maintenance::start(&own)
    });
    if let Err(error) = started.await {
        release(&engine).await;
        return Err(error);
    }
    Ok(engine)
}

pub(crate) async fn close(engine: &Arc<Engine>) -> Result<()> {
    if std::mem::replace(&mut engine.log.lock().closed, true) {
        return Ok(());
    }
    let [first, second] = [engine, engine].map(Arc::clone);
    let flush = move |db: &mut Db| {
        first.sync();
        first.flush(db)
    };
    let finished = async {
        engine.flusher().run(flush).await?;
        engine.writer.run(move |db| finish(&second, db)).await
    };
    let finished = finished.await;
    release(engine).await;
    finished
}

/// Runs file I/O that cannot go to the store's own threads, because they are not running.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::new)?
}

/// Blocks: it locks the folder or reads TLS certificates, and starts threads.
fn new_engine(options: &Options) -> Result<Arc<Engine>> {
    let (location, journal, gateway) = match &options.database_url {
        Some(url) => (Location::Postgres(Arc::new(Server::parse(url)?)), None, random_id()?),
        None => {
            let (path, journal) = open_folder(&options.data)?;
            (Location::Sqlite(path, Arc::default()), Some(journal), 0)
        }
    };
    Engine::new(location, journal, gateway, options.sync_each_answer).map(Arc::new)
}

/// Never 0, which is the id of an SQLite store's gateway and the holder of a free lease.
fn random_id() -> Result<i64> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new())
        .map_err(|_| StoreError::new("the system gave no random numbers"))?;
    Ok(i64::from_le_bytes(bytes.expose()) | 1)
}

fn open_folder(folder: &Path) -> Result<(PathBuf, Journal)> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|error| StoreError::file(folder, error))?;
    // SQLite reads a relative path that starts with `file:` as a URI.
    let folder = std::path::absolute(folder).map_err(|error| StoreError::file(folder, error))?;
    let (journal, path) = (Journal::open(&folder)?, folder.join("attache.db"));
    private_file(&path, false).map_err(|error| StoreError::file(&path, error))?;
    Ok((path, journal))
}

/// Migrates the database, replays the journal, and closes the receipts that a crash left open.
fn recover(engine: &Engine, db: &mut Db) -> Result<()> {
    schema::migrate(db)?;
    let stored = db.first("SELECT applied FROM gateways WHERE id = ?1", params![engine.gateway])?;
    let mut applied = stored.map_or(Ok(0), |row| row.int("applied"))?;
    if let Some(journal) = &engine.journal {
        for segment in [applied + 1, applied + 2] {
            let bytes = journal.read(segment)?;
            if !bytes.is_empty() {
                // The journal does not say when its tasks were stored, so they count from now.
                engine::apply(db, engine.gateway, segment, Timestamp::now().unix_millis(), &bytes)?;
                applied = segment;
            }
        }
        journal.clear()?;
    }
    engine.log.lock().start_at(applied + 1);
    let sql = "SELECT COALESCE(MAX(revision), 0) AS revision FROM documents";
    engine.revision.store(db.one(sql, &[])?.int("revision")?, Ordering::Relaxed);
    if db.is_shared() {
        return upkeep::heartbeat(engine, db);
    }
    db.transaction(Access::Write, |db| chain::interrupt(db, engine.gateway))
}

/// Once the log is stored: closes open receipts, frees the leases, and signs a checkpoint.
fn finish(engine: &Engine, db: &mut Db) -> Result<()> {
    if db.is_shared() {
        inbox::drain(db)?;
    }
    db.transaction(Access::Write, |db| {
        chain::interrupt(db, engine.gateway)?;
        if db.is_shared() {
            db.execute("DELETE FROM gateways WHERE id = ?1", params![engine.gateway])?;
        }
        maintenance::checkpoint(engine, db)
    })?;
    engine.journal.as_ref().map_or(Ok(()), |journal| journal.clear())
}

/// Stops the threads, fails whoever still waits, and unlocks the folder.
async fn release(engine: &Arc<Engine>) {
    for pool in engine.pools() {
        pool.stop().await;
    }
    engine.announce(Err(StoreError::closed()));
    engine.health.mark_closed();
    let engine = Arc::clone(engine);
    // If this fails, the lock still goes when the last handle to the store is dropped.
    blocking(move || engine.journal.as_ref().map_or(Ok(()), Journal::unlock)).await.ok();
}
