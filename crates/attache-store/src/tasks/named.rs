//! Tasks that the gateway names itself, because it had to answer before the agent named one.
//!
//! Each is one row of text that the gateway has encrypted. The row is written straight to the
//! database, not through the log, so that a compare-and-swap holds between gateways. The task's
//! owner and state are in an ordinary `TaskRecord` with the same key.

use std::sync::Arc;

use attache_protocol::Timestamp;

use super::rows;
use crate::engine::Engine;
use crate::error::Result;
use crate::sql::{Db, params};
use crate::{Store, TaskKey, index, shared};

/// Few, because deleting a row of many megabytes holds up other writes.
const ROWS_PER_PRUNE: i64 = 32;

/// A place in the order of pruning: the `stored` and `task` columns of a row.
type Cursor = (i64, Vec<u8>);

impl Store {
    /// The sealed text of a task that the gateway named.
    pub async fn named_task(&self, key: &TaskKey) -> Result<Option<String>> {
        let task = key.digest();
        let sql = "SELECT sealed FROM named_tasks WHERE task = ?1";
        self.read(move |db| {
            db.first(sql, params![&task])?.map(|row| row.text("sealed")).transpose()
        })
        .await
    }

    /// Stores `new` only if the sealed text still is `old`, and returns whether it did. `None`
    /// stands for no row. The change is on disk when this returns `true`, and a request that
    /// waited for approval under this task is gone.
    pub async fn swap_named_task(
        &self,
        key: &TaskKey,
        old: Option<&str>,
        new: &str,
    ) -> Result<bool> {
        let (key, old, new) = (key.clone(), old.map(String::from), new.to_owned());
        let now = Timestamp::now().unix_millis();
        self.write_rows(move |db| {
            let task = key.digest();
            let changed = match &old {
                None => db.execute(
                    "INSERT INTO named_tasks VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING",
                    params![&task, now, &key.agent, &key.task, &new],
                ),
                Some(old) => db.execute(
                    "UPDATE named_tasks SET stored = ?2, sealed = ?3
                        WHERE task = ?1 AND sealed = ?4",
                    params![&task, now, &new, old],
                ),
            };
            let has_changed = changed? > 0;
            if has_changed && old.is_some() {
                db.send("DELETE FROM approvals WHERE task = ?1", params![&task])?;
            }
            Ok(has_changed)
        })
        .await
    }
}

/// Removes the rows last written before `before` that have neither a task record nor a watch.
pub(crate) async fn prune(store: &Store, before: i64) -> Result<()> {
    let mut cursor = Some((i64::MIN, Vec::new()));
    while let Some(after) = cursor {
        let engine = Arc::clone(&store.engine);
        cursor = store.write(move |db| prune_batch(&engine, db, before, &after)).await?;
    }
    Ok(())
}

/// Returns where to go on, since rows that are still in use stay behind.
fn prune_batch(
    engine: &Engine,
    db: &mut Db,
    before: i64,
    after: &Cursor,
) -> Result<Option<Cursor>> {
    let old = "SELECT stored, task, agent, id FROM named_tasks
        WHERE stored < ?1 AND (stored, task) > (?2, ?3) ORDER BY stored, task LIMIT ?4";
    let delete = "DELETE FROM named_tasks WHERE task = ?1 AND stored < ?2
        AND NOT EXISTS (SELECT 1 FROM watches WHERE watches.task = ?1)
        AND NOT EXISTS (SELECT 1 FROM approvals WHERE approvals.task = ?1)";
    let found = db.query(old, params![before, after.0, &after.1, ROWS_PER_PRUNE])?;
    for row in &found {
        let (agent, id) = (row.text("agent")?, row.text("id")?);
        // A record that was appended since pruning began is only in the log.
        let is_logged = engine.log.lock().task(index::hash(&agent, &id), &agent, &id).is_some();
        let is_stored = match db.is_shared() {
            true => shared::tasks::exists(db, &agent, &id)?,
            false => rows::task(db, &agent, &id)?.is_some(),
        };
        if !is_logged && !is_stored {
            db.send(delete, params![row.bytes("task")?, before])?;
        }
    }
    found.last().map(|row| Ok((row.int("stored")?, row.bytes("task")?.to_vec()))).transpose()
}
