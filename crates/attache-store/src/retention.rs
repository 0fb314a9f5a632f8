//! Pruning: removes what is older than the operator's retention period.
//!
//! Each module deletes its own rows. This one puts the steps in order, and cuts them into short
//! transactions so that calls go on meanwhile. All times are by the gateway's clock.

use attache_protocol::Timestamp;

use crate::error::Result;
use crate::index::{self, Filters, Space};
use crate::tasks::{named, retry_keys, rows};
use crate::{Store, chain, push, shared};

/// Bounds how much of PostgreSQL's index one transaction prunes.
const RECEIPTS_PER_SLICE: i64 = 16_384;

impl Store {
    /// Removes what the gateway last stored before `before`: receipts, task records, retry keys,
    /// delegations, placements, notices, and the push configurations and named tasks that are no longer
    /// in use. What a sink has yet to get stays. Returns how many receipts went.
    pub async fn prune(&self, before: Timestamp) -> Result<u64> {
        self.update_chain().await?;
        let sql = "SELECT receipts - pruned AS stored FROM head";
        let stored = self.read(|db| db.one(sql, &[])?.int("stored")).await?;
        let slices = if self.is_shared() { stored / RECEIPTS_PER_SLICE + 1 } else { 1 };
        let (mut receipts, millis) = (0, before.unix_millis());
        while let removed @ 1.. = self.write(move |db| chain::prune(db, before)).await? {
            receipts += removed;
        }
        if receipts > 0 {
            self.prune_index(Space::Receipts, self.read(chain::first_block).await?, slices).await?;
        }
        if self.is_shared() {
            while self.write_rows(move |db| shared::tasks::prune(db, millis)).await? {}
        } else {
            self.prune_task_rows(millis).await?;
        }
        self.write(move |db| push::prune(db, millis)).await?;
        self.forget_delegations(before).await?;
        self.prune_placements(millis).await?;
        self.prune_notices(millis).await?;
        // After the task records, so that a named task goes in the same pass as its record.
        named::prune(self, millis).await?;
        Ok(receipts)
    }

    async fn prune_task_rows(&self, before: i64) -> Result<()> {
        let mut had_tasks = false;
        while self.write(move |db| rows::prune(db, before)).await? {
            had_tasks = true;
        }
        if had_tasks {
            self.prune_index(Space::Tasks, self.read(rows::first_with_tasks).await?, 1).await?;
            self.engine.writer.run(Filters::refresh).await?;
        }
        while self.write(move |db| retry_keys::prune(db, before)).await? {}
        Ok(())
    }

    async fn prune_index(&self, space: Space, below: i64, slices: i64) -> Result<()> {
        for slice in 0..slices {
            self.write(move |db| index::prune(db, space, below, slice, slices)).await?;
        }
        Ok(())
    }
}
