//! Copies a whole SQLite store: to a backup file, or into an empty PostgreSQL database.
//!
//! A backup takes every table by itself. A new table must be added to the copy into PostgreSQL here.

use std::path::Path;

use crate::Store;
use crate::error::{Result, StoreError};
use crate::index::{self, Space, runs};
use crate::shared::import;
use crate::sql::sqlite::private_file;
use crate::sql::{Access, Cell, Db, Param, params};

/// The tables that are copied many rows at a time. `gateways` is not copied. The index, tasks and
/// sends are converted, because each database keeps them in its own way.
const TABLES: [&str; 21] = [
    "documents",
    "cards",
    "changes",
    "blocks",
    "checkpoints",
    "open_receipts",
    "push_configs",
    "watches",
    "notifications",
    "backlogs",
    "tallies",
    "delegations",
    "chain_calls",
    "quotas",
    "claims",
    "placements",
    "notices",
    "sessions",
    "key_uses",
    "captures",
    "sink_cursors",
];
const ROWS_PER_INSERT: i64 = 64;

impl Store {
    /// Writes a consistent snapshot of an SQLite store to a new file, while calls go on.
    pub async fn backup(&self, to: &Path) -> Result<()> {
        if self.is_shared() {
            return Err(StoreError::bad_input(
                "this store is in PostgreSQL; back it up with pg_dump",
            ));
        }
        self.flush().await?;
        let to = to.to_owned();
        self.engine.readers.run(move |db| backup(db, &to)).await
    }

    /// Copies this SQLite store into an empty PostgreSQL one, wholly or not at all.
    pub async fn copy_into(&self, other: &Self) -> Result<()> {
        if self.is_shared() || !other.is_shared() {
            return Err(StoreError::bad_input(
                "a store can be copied only from SQLite to PostgreSQL",
            ));
        }
        self.flush().await?;
        other.update_chain().await?;
        let mut source = self.engine.location.db();
        let fill = move |target: &mut Db| source.transaction(Access::Read, |db| copy(db, target));
        other.engine.writer.run(|target| target.transaction(Access::Bulk, fill)).await
    }
}

fn backup(db: &mut Db, to: &Path) -> Result<()> {
    let to = &std::path::absolute(to).map_err(|error| StoreError::file(to, error))?;
    let name = to.to_str().ok_or_else(|| StoreError::bad_input("give a path that is UTF-8"))?;
    let file = private_file(to, true).map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => {
            StoreError::bad_input(format!("{name} exists; give the backup a new name"))
        }
        _ => StoreError::file(to, error),
    })?;
    let written = db.execute("VACUUM INTO CAST(?1 AS TEXT)", params![name]);
    let written = written.map_err(|error| StoreError::new(format!("cannot write {name}: {error}")));
    written.and_then(|_| file.sync_all().map_err(|error| StoreError::file(to, error))).inspect_err(
        |_| {
            // Remove the partial file, so that nobody takes it for a backup.
            std::fs::remove_file(to).ok();
        },
    )
}

fn copy(source: &mut Db, target: &mut Db) -> Result<()> {
    let used = "SELECT blocks + holdings + serial + (SELECT COUNT(*) FROM open_receipts)
        + (SELECT COUNT(*) FROM push_configs) + (SELECT COUNT(*) FROM watches)
        + (SELECT COUNT(*) FROM tasks) + (SELECT COUNT(*) FROM contexts)
        + (SELECT COUNT(*) FROM named_tasks) AS used FROM head";
    if target.one(used, &[])?.int("used")? > 0 {
        return Err(StoreError::bad_input(
            "the PostgreSQL database already holds a store; give one that no gateway has used",
        ));
    }
    target.execute("DELETE FROM head", &[])?;
    for table in TABLES.into_iter().chain(["head"]) {
        copy_table(source, target, table, ROWS_PER_INSERT)?;
    }
    // One at a time, because a row can hold a whole answer of many megabytes.
    copy_table(source, target, "named_tasks", 1)?;
    copy_table(source, target, "approvals", 1)?;
    copy_table(source, target, "events", 1)?;
    crate::chain::interrupt(target, 0)?;
    import::tasks_and_sends(Some(source), target)?;
    let all = runs::list(source, Space::Receipts)?;
    runs::merged(source, &all, |_, postings| index::add(target, Space::Receipts, postings.to_vec()))
}

fn copy_table(source: &mut Db, target: &mut Db, table: &str, batch: i64) -> Result<()> {
    let select = format!(
        "SELECT rowid AS position, * FROM {table} WHERE rowid > ?1 ORDER BY rowid LIMIT ?2"
    );
    let mut after = i64::MIN;
    loop {
        let rows = source.query(&select, params![after, batch])?;
        let Some(last) = rows.last() else { return Ok(()) };
        after = last.int("position")?;
        let (mut values, mut tuples) = (Vec::new(), Vec::new());
        for row in &rows {
            let places = row.cells().skip(1).map(|(column, cell)| {
                values.push(match cell {
                    Cell::Int(value) => Param::Int(*value),
                    Cell::Bytes(bytes) => Param::Bytes(bytes),
                    // Only the hashes in `head` can be null, and empty means the same there.
                    Cell::Null => Param::Bytes(&[]),
                    Cell::Unsupported => return Err(cell.mismatch(column, "an integer or bytes")),
                });
                Ok(format!("?{}", values.len()))
            });
            tuples.push(format!("({})", places.collect::<Result<Vec<_>>>()?.join(", ")));
        }
        target.execute(&format!("INSERT INTO {table} VALUES {}", tuples.join(", ")), &values)?;
    }
}
