//! The `Store` handle: opening, health, appending, and reading receipts.
//!
//! Its other methods are beside the tables that they use. They all reach the database through
//! `read`, `write` and `look_up` here, which run the work on the store's own threads.

use std::path::PathBuf;
use std::sync::Arc;

use attache_protocol::card::SigningKey;

use crate::engine::Engine;
use crate::error::{Result, StoreError};
use crate::log::frame::Frame;
use crate::sql::{Access, Db, Pool};
use crate::{Entry, Page, Receipt, ReceiptFilter, chain, lifecycle};

/// Where the store is and how it writes.
///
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
        Ok(Self { engine: lifecycle::open(options).await? })
    }

    /// Whether other gateways may be using the store.
    pub fn is_shared(&self) -> bool {
        self.engine.journal.is_none()
    }

    /// Fails while the store cannot be written, or while its background jobs keep panicking. It
    /// keeps trying, and recovers by itself.
    pub fn health(&self) -> Result<()> {
        self.engine.health.check()?;
        self.engine.clock_supervisor.check()?;
        self.engine.pools().try_for_each(Pool::check)
    }

    /// Stores what is pending, closes open receipts as interrupted, and frees the leases.
    pub async fn close(&self) -> Result<()> {
        lifecycle::close(&self.engine).await
    }

    /// Stores an entry. It takes its place in the order at once, and is stored even if the future
    /// is dropped. Once the future returns `Ok`, the entry survives the death of the process.
    ///
    /// After an error the entry is normally still held, and is stored when the store recovers.
    pub fn append(&self, mut entry: Entry) -> impl Future<Output = Result<()>> + Send + use<> {
        // JSON has no NaN or infinity, and a receipt with `null` there could not be read back.
        if let Some(receipt) = entry.receipt.as_mut().filter(|r| !r.duration_ms.is_finite()) {
            receipt.duration_ms = 0.0;
        }
        let engine = Arc::clone(&self.engine);
        let pushed = engine.push(|log| log.push(Frame::of(&entry), entry.receipt.as_ref()));
        async move { engine.wait_until_stored(pushed?.1).await }
    }

    /// A page of receipts, the last stored first. `since` is inclusive and `until` is not.
    pub async fn receipts(&self, filter: &ReceiptFilter) -> Result<Page<Receipt>> {
        let filter = filter.clone();
        self.flush().await?;
        self.read(move |db| chain::search::list(db, &filter)).await
    }

    /// The receipt with this id. If there are two, the later one.
    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        let id = id.to_owned();
        self.flush().await?;
        self.read(move |db| chain::search::by_id(db, &id)).await
    }

    /// From now on, checkpoints and exports are signed with this key.
    pub fn sign_with(&self, key: Arc<SigningKey>) {
        *self.engine.signing_key.lock() = Some(key);
    }

    /// A page of the export. Each item is one line, without its line break.
    pub async fn export(&self, cursor: Option<&str>) -> Result<Page<String>> {
        let key = self.engine.signing_key.lock().clone().ok_or_else(|| {
            StoreError::new("an export must be signed, and the store has not been given a key")
        })?;
        let cursor = cursor.map(String::from);
        if cursor.is_none() {
            self.flush().await?;
        }
        self.read(move |db| chain::export::page(db, &key, cursor.as_deref())).await
    }

    /// Moves every entry so far into the database, so that a query sees it.
    pub(crate) async fn flush(&self) -> Result<()> {
        if self.engine.log.lock().is_empty() {
            return Ok(());
        }
        let engine = Arc::clone(&self.engine);
        self.engine.writer.run(move |db| engine.flush(db)).await
    }

    /// Runs `work` in a read transaction, on a reader's thread.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.engine.readers.run(|db| db.transaction(Access::Read, work)).await
    }

    /// Runs `work` in a write transaction, on the writer's thread.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.engine.writer.run(|db| db.transaction(Access::Write, work)).await
    }

    /// Runs a few reads by key that a call waits for. `work` begins a transaction if it needs one.
    pub(crate) async fn look_up<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.engine.lookups.as_ref().unwrap_or(&self.engine.readers).run(work).await
    }
}
