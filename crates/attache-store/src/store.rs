//! The `Store` handle: opening, health, appending, and reading receipts.
//!
//! Its other methods are beside the tables that they use. They all reach the database through
//! `read`, `write`, `write_rows` and `look_up` here, which run the work on the store's own threads.

use std::path::PathBuf;
use std::sync::Arc;

use attache_protocol::card::SigningKey;

use crate::engine::Engine;
use crate::error::{Result, StoreError};
use crate::log::frame::Frame;
use crate::shared::inbox;
use crate::sql::{Access, Db, Pool};
use crate::{Entry, Page, Receipt, ReceiptFilter, TaskKey, chain, lifecycle};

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
        let pushed = engine.push(|log| log.push(Frame::of(&entry), entry.receipt.as_deref()));
        async move { engine.wait_until_stored(pushed?.1).await }
    }

    /// A page of receipts, the last stored first. `since` is inclusive and `until` is not.
    pub async fn receipts(&self, filter: &ReceiptFilter) -> Result<Page<Receipt>> {
        let filter = filter.clone();
        self.update_chain().await?;
        self.read(move |db| chain::search::list(db, &filter)).await
    }

    /// The receipt with this id. If there are two, the later one.
    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        let id = id.to_owned();
        self.update_chain().await?;
        self.read(move |db| chain::search::by_id(db, &id)).await
    }

    /// Like `receipt`, for a call to wait on: it does not need PostgreSQL's write lock.
    pub async fn latest_receipt(&self, id: &str) -> Result<Option<Receipt>> {
        let id = id.to_owned();
        self.flush().await?;
        self.read(move |db| {
            match inbox::receipts_about(db, &id)?.into_iter().rfind(|it| it.id == id) {
                None => chain::search::by_id(db, &id),
                found => Ok(found),
            }
        })
        .await
    }

    /// The ids of the receipts of a task's messages. It does not need PostgreSQL's write lock.
    pub async fn sends_of_task(&self, key: &TaskKey) -> Result<Vec<String>> {
        let TaskKey { agent, task } = key.clone();
        self.flush().await?;
        self.read(move |db| {
            let is_send = |receipt: &Receipt| {
                (&receipt.agent, receipt.task_id.as_ref()) == (&agent, Some(&task))
                    && receipt.is_send()
            };
            let (agent, task) = (Some(agent.clone()), task.clone());
            let mut receipts = inbox::receipts_about(db, &task)?;
            let mut filter =
                ReceiptFilter { agent, task: Some(task), limit: Some(1000), ..Default::default() };
            loop {
                let page = chain::search::list(db, &filter)?;
                receipts.extend(page.items);
                receipts.retain(is_send);
                filter.cursor = page.next;
                if filter.cursor.is_none() {
                    return Ok(receipts.into_iter().map(|receipt| receipt.id).collect());
                }
            }
        })
        .await
    }

    /// Whether a gateway is still at the call with this receipt. Unlike `receipt`, this never waits
    /// for the hash chain, so on PostgreSQL it may learn of the call's end a second late.
    pub async fn is_open(&self, id: &str) -> Result<bool> {
        let is_open_here = self.engine.log.lock().has_open_receipt(id);
        if is_open_here || !self.is_shared() {
            return Ok(is_open_here);
        }
        let id = id.to_owned();
        self.read(move |db| inbox::may_be_open(db, &id)).await
    }

    /// From now on, checkpoints and exports are signed with this key.
    pub fn sign_with(&self, key: Arc<SigningKey>) {
        *self.engine.signing_key.lock() = Some(key);
    }

    /// A page of the export. Each item is one line, without its line break.
    pub async fn export(&self, cursor: Option<&str>) -> Result<Page<String>> {
        self.export_after(None, cursor).await
    }

    /// The same for the receipts after the one with this `seq`.
    pub async fn export_after(
        &self,
        seq: Option<i64>,
        cursor: Option<&str>,
    ) -> Result<Page<String>> {
        let key = self.engine.signing_key.lock().clone().ok_or_else(|| {
            StoreError::new("an export must be signed, and the store has not been given a key")
        })?;
        let cursor = cursor.map(String::from);
        if cursor.is_none() {
            self.update_chain().await?;
        }
        self.read(move |db| chain::export::page(db, &key, cursor.as_deref(), seq)).await
    }

    /// Moves every entry so far into the database, so that a query sees it.
    pub(crate) async fn flush(&self) -> Result<()> {
        if self.engine.log.lock().is_empty() {
            return Ok(());
        }
        let engine = Arc::clone(&self.engine);
        self.run(self.engine.flusher(), move |db| engine.flush(db)).await
    }

    /// Like `flush`, and brings every gateway's stored receipts into the hash chain.
    pub(crate) async fn update_chain(&self) -> Result<()> {
        self.flush().await?;
        if self.is_shared() { self.run(&self.engine.writer, inbox::drain).await } else { Ok(()) }
    }

    /// Runs `work` in a read transaction, on a reader's thread.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(&self.engine.readers, |db| db.transaction(Access::Read, work)).await
    }

    /// Runs `work` under the write lock, on the writer's thread.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(&self.engine.writer, |db| db.transaction(Access::Write, work)).await
    }

    /// Runs writes that are right whatever other gateways write meanwhile. On PostgreSQL they wait
    /// neither for the write lock nor behind those that do.
    pub(crate) async fn write_rows<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pool = if self.is_shared() { &self.engine.readers } else { &self.engine.writer };
        self.run(pool, |db| db.transaction(Access::Rows, work)).await
    }

    /// Runs a few statements by key. `work` begins a transaction if it needs one.
    pub(crate) async fn look_up<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(&self.engine.lookups, work).await
    }

    /// Nobody waits for a PostgreSQL that is known to be down. SQLite can be read with a full disk.
    async fn run<T: Send + 'static>(
        &self,
        pool: &Pool,
        job: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.is_shared() {
            return pool.run(job).await;
        }
        Box::pin(self.engine.health.unless_failing(async { pool.run(job).await })).await
    }
}
