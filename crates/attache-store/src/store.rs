use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use attache_protocol::Timestamp;
use attache_protocol::card::SigningKey;
use parking_lot::Mutex;

use crate::engine::{Engine, Part};
use crate::error::{Result, StoreError};
use crate::index::{self, Filters, Space};
use crate::log::Journal;
use crate::log::frame::Frame;
use crate::sql::postgres_url::Server;
use crate::sql::sqlite::private_file;
use crate::sql::{Access, Db, Location, Pool, params};
use crate::{Entry, Page, Receipt, ReceiptFilter, chain, holdings, named_tasks, push, upkeep};

/// Bounds how much of PostgreSQL's index one transaction prunes.
const RECEIPTS_PER_SLICE: i64 = 16_384;

/// Not `Debug`, because the URL may hold a password.
#[derive(Clone, Default)]
pub struct Options {
    /// The folder of an SQLite store.
    pub data: PathBuf,
    /// Use this PostgreSQL database, and not SQLite.
    pub database_url: Option<String>,
    /// Wait for the disk before each answer. On PostgreSQL every answer waits for its commit.
    pub sync_each_answer: bool,
}

/// A handle to the store. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(crate) engine: Arc<Engine>,
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("shared", &self.is_shared()).finish_non_exhaustive()
    }
}

impl Store {
    /// Creates or migrates the store, and recovers what a crash left.
    pub async fn open(options: Options) -> Result<Self> {
        let (location, journal, gateway) = match &options.database_url {
            Some(url) => (Location::Postgres(Arc::new(Server::parse(url)?)), None, random_id()?),
            None => {
                let (path, journal) = open_folder(&options.data)?;
                (Location::Sqlite(path, Arc::default()), Some(journal), 0)
            }
        };
        let nearby = Some(location.db()).filter(|db| !db.is_shared());
        let engine = Arc::new(Engine {
            writer: Pool::start("store-writer", 1, &location)?,
            readers: Pool::start("store-reader", if nearby.is_some() { 3 } else { 6 }, &location)?,
            filters: nearby.as_ref().and_then(|db| db.filters.clone()),
            nearby: Mutex::new(nearby),
            location,
            gateway,
            journal,
            sync_each_answer: options.sync_each_answer,
            log: Mutex::default(),
            progress: Default::default(),
            flush_queued: Default::default(),
            unwell: Default::default(),
            faults: Mutex::default(),
            key: Mutex::default(),
            revision: Default::default(),
            clock: Default::default(),
        });
        let store = Self { engine: Arc::clone(&engine) };
        if let Err(error) = store.engine.writer.run(move |db| upkeep::start(&engine, db)).await {
            store.release().await;
            return Err(error);
        }
        Ok(store)
    }

    /// Whether other gateways may be using the store.
    pub fn is_shared(&self) -> bool {
        self.engine.journal.is_none()
    }

    /// Fails while the store cannot be written. It keeps trying, and recovers by itself.
    pub fn health(&self) -> Result<()> {
        if !self.engine.unwell.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.engine.faults.lock().iter().flatten().next().cloned().map_or(Ok(()), Err)
    }

    /// Stores what is pending, closes open receipts as interrupted, and frees the leases.
    pub async fn close(&self) -> Result<()> {
        if std::mem::replace(&mut self.engine.log.lock().closed, true) {
            return Ok(());
        }
        let engine = Arc::clone(&self.engine);
        let finished = self.engine.writer.run(move |db| upkeep::finish(&engine, db)).await;
        self.release().await;
        finished
    }

    async fn release(&self) {
        let engine = &self.engine;
        engine.nearby.lock().take();
        engine.readers.stop().await;
        engine.writer.stop().await;
        engine.announce(Err(StoreError::closed()));
        engine.unwell.store(true, Ordering::Relaxed);
        engine.faults.lock()[Part::Database as usize] = Some(StoreError::closed());
        engine.journal.iter().for_each(Journal::release);
    }

    /// Stores an entry. It takes its place in the order at once, and is stored even if the future
    /// is dropped. Once the future returns `Ok`, the entry outlasts the process.
    ///
    /// After an error the entry is normally still held, and is stored when the store recovers.
    pub fn append(&self, mut entry: Entry) -> impl Future<Output = Result<()>> + Send + use<> {
        if let Some(receipt) = entry.receipt.as_mut().filter(|r| !r.duration_ms.is_finite()) {
            receipt.duration_ms = 0.0;
        }
        let engine = Arc::clone(&self.engine);
        let pushed = engine.push(|log| log.push(Frame::of(&entry), entry.receipt.as_ref()));
        async move { engine.settle(pushed?.1).await }
    }

    /// The last stored first. `since` is inclusive and `until` is not.
    pub async fn receipts(&self, filter: &ReceiptFilter) -> Result<Page<Receipt>> {
        let filter = filter.clone();
        self.flush().await?;
        self.read(move |db| chain::search::list(db, &filter)).await
    }

    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        let id = id.to_owned();
        self.flush().await?;
        self.read(move |db| chain::search::by_id(db, &id)).await
    }

    /// From now on, checkpoints and exports are signed with this key.
    pub fn sign_with(&self, key: Arc<SigningKey>) {
        *self.engine.key.lock() = Some(key);
    }

    /// A page of the export. Each item is one line, without its line break.
    pub async fn export(&self, cursor: Option<&str>) -> Result<Page<String>> {
        let key = self.engine.key.lock().clone().ok_or_else(|| {
            StoreError::new("an export must be signed, and the store has not been given a key")
        })?;
        let cursor = cursor.map(String::from);
        if cursor.is_none() {
            self.flush().await?;
        }
        self.read(move |db| chain::export::page(db, &key, cursor.as_deref())).await
    }

    /// Removes old receipts, tasks and push configurations, and returns how many receipts went.
    /// It works in short transactions, so calls go on meanwhile.
    pub async fn prune(&self, before: Timestamp) -> Result<u64> {
        self.flush().await?;
        let stored = self
            .read(|db| db.one("SELECT receipts - pruned AS stored FROM head", &[]))
            .await?
            .int("stored")?;
        let slices = if self.is_shared() { stored / RECEIPTS_PER_SLICE + 1 } else { 1 };
        let (mut receipts, millis) = (0, before.unix_millis());
        while let removed @ 1.. = self.write(move |db| chain::prune(db, before)).await? {
            receipts += removed;
        }
        if receipts > 0 {
            self.prune_index(Space::Receipts, self.read(chain::first_block).await?, slices).await?;
        }
        let mut had_tasks = false;
        while self.write(move |db| holdings::prune(db, millis)).await? {
            had_tasks = true;
        }
        if had_tasks {
            let sql = "SELECT COALESCE((SELECT MIN(number + 0) FROM holdings WHERE tasks > 0),
                head.holdings + 1) AS first FROM head";
            let first = self.read(move |db| db.one(sql, &[])).await?.int("first")?;
            self.prune_index(Space::Tasks, first, slices).await?;
            self.engine.writer.run(Filters::refresh).await?;
        }
        let sql = "DELETE FROM sends WHERE number IN
            (SELECT number FROM sends WHERE newest < ?1 LIMIT 256)";
        while self.write(move |db| db.execute(sql, params![millis])).await? > 0 {}
        self.write(move |db| push::prune(db, millis)).await?;
        named_tasks::prune(self, millis).await?;
        Ok(receipts)
    }

    async fn prune_index(&self, space: Space, below: i64, slices: i64) -> Result<()> {
        for slice in 0..slices {
            self.write(move |db| index::prune(db, space, below, slice, slices)).await?;
        }
        Ok(())
    }

    /// Puts every entry so far into the database.
    pub(crate) async fn flush(&self) -> Result<()> {
        if self.engine.log.lock().is_empty() {
            return Ok(());
        }
        let engine = Arc::clone(&self.engine);
        self.engine.writer.run(move |db| engine.flush(db)).await
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.engine.readers.run(|db| db.transaction(Access::Read, work)).await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.engine.writer.run(|db| db.transaction(Access::Write, work)).await
    }

    /// For a few reads by key. The work begins its own transaction.
    pub(crate) async fn look_up<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(db) = self.engine.nearby.lock().as_mut() {
            return work(db);
        }
        self.engine.readers.run(work).await
    }
}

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
