//! The calls that agents make to serve other calls, and the queue of those that are to be canceled.
//!
//! A row is written before its call is sent, so a cancellation finds a call that has no receipt yet.
//! The first call of a chain has no row, and so costs nothing here.

use std::num::NonZeroU32;
use std::time::Duration;

use attache_protocol::Timestamp;

use crate::Store;
use crate::error::Result;
use crate::sql::{Db, Row, params};

const ROWS_AT_ONCE: i64 = 1024;
const DUE: &str = "id, agent, sealed, canceled_by, cancel_tries";

/// A send or a tool call that has a parent. Calls are named by the ids of their receipts.
#[derive(Clone, Debug, Default)]
pub struct Delegation {
    pub id: String,
    pub parent: String,
    pub root: String,
    pub agent: String,
    pub parent_agent: String,
    /// What it takes to cancel the call's task.
    pub sealed: String,
}

/// A call whose task is to be canceled. Whoever gets it has it until its lease ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueCancel {
    pub id: String,
    pub agent: String,
    pub sealed: String,
    /// As it was given to [`Store::cancel_beneath`].
    pub cause: String,
    /// This one included.
    pub tries: u32,
}

impl Store {
    /// Returns false, and stores nothing, if the chain has had `max_calls` already.
    pub async fn add_delegation(
        &self,
        call: Delegation,
        max_calls: Option<NonZeroU32>,
    ) -> Result<bool> {
        let Delegation { id, parent, root, agent, parent_agent, sealed } = call;
        let now = Timestamp::now().unix_millis();
        // The count begins at 2, because the chain's first call is one of its calls.
        let count = "INSERT INTO chain_calls (root, calls, stored) VALUES (?1, 2, ?2)
            ON CONFLICT (root) DO UPDATE SET calls = chain_calls.calls + 1, stored = ?2
            WHERE chain_calls.calls < ?3";
        let insert = "INSERT INTO delegations VALUES (?1, ?2, ?3, ?4, ?5, 0, 0, ?6, ?7)";
        self.write_rows(move |db| {
            if let Some(most) = max_calls.map(|most| i64::from(most.get()))
                && (most == 1 || db.execute(count, params![&root, now, most])? == 0)
            {
                return Ok(false);
            }
            db.send(insert, params![&id, &parent, &agent, &parent_agent, now, "", &sealed])?;
            Ok(true)
        })
        .await
    }

    /// The agents that were called on the way to this call, the chain's first one first.
    pub async fn agents_above(&self, id: &str) -> Result<Vec<String>> {
        let sql = "WITH RECURSIVE above (parent, parent_agent, steps) AS (
                SELECT parent, parent_agent, 0 FROM delegations WHERE id = ?1
                UNION ALL SELECT next.parent, next.parent_agent, steps + 1
                FROM delegations AS next JOIN above ON next.id = above.parent)
            SELECT parent_agent FROM above ORDER BY steps DESC";
        let id = id.to_owned();
        let rows = self.read(move |db| db.query(sql, params![&id])).await?;
        rows.iter().map(|row| row.text("parent_agent")).collect()
    }

    /// Whether a task above this call has been canceled.
    pub async fn is_canceled_from_above(&self, id: &str) -> Result<bool> {
        self.exists("SELECT stored FROM delegations WHERE id = ?1 AND length(canceled_by) > 0", id)
            .await
    }

    /// Whether any call to this agent has a child.
    pub async fn has_delegated(&self, agent: &str) -> Result<bool> {
        self.exists("SELECT stored FROM delegations WHERE parent_agent = ?1 LIMIT 1", agent).await
    }

    async fn exists(&self, sql: &'static str, key: &str) -> Result<bool> {
        let key = key.to_owned();
        self.read(move |db| Ok(db.first(sql, params![&key])?.is_some())).await
    }

    /// Queues every call beneath `parents` that has never been queued, and leases them to the caller.
    /// With `again` it also queues those that have left the queue.
    pub async fn cancel_beneath(
        &self,
        parents: Vec<String>,
        cause: String,
        again: bool,
        lease: Duration,
    ) -> Result<Vec<DueCancel>> {
        let sql = format!(
            "WITH RECURSIVE beneath (id) AS (
                SELECT id FROM delegations WHERE parent = ?1
                UNION ALL SELECT next.id FROM delegations AS next JOIN beneath ON next.parent = beneath.id)
            UPDATE delegations SET canceled_by = ?2, cancel_due = ?3, cancel_tries = 1
            WHERE id IN (SELECT id FROM beneath)
            AND (length(canceled_by) = 0 OR ?4 = 1 AND cancel_due = 0) RETURNING {DUE}"
        );
        self.write_rows(move |db| {
            let mut rows = Vec::new();
            for parent in &parents {
                rows.extend(
                    db.query(&sql, params![parent, &cause, after(lease), i64::from(again)])?,
                );
            }
            rows.iter().map(due_cancel).collect()
        })
        .await
    }

    /// Leases some of the queued calls whose time has come.
    pub async fn due_cancels(&self, lease: Duration) -> Result<Vec<DueCancel>> {
        // The condition is repeated so that PostgreSQL checks it again on a row that it waited for.
        let sql = format!(
            "UPDATE delegations SET cancel_due = ?2, cancel_tries = cancel_tries + 1
            WHERE id IN (SELECT id FROM delegations WHERE cancel_due > 0 AND cancel_due <= ?1 LIMIT ?3)
            AND cancel_due > 0 AND cancel_due <= ?1 RETURNING {DUE}"
        );
        self.write_rows(move |db| {
            let rows =
                db.query(&sql, params![after(Duration::ZERO), after(lease), ROWS_AT_ONCE])?;
            rows.iter().map(due_cancel).collect()
        })
        .await
    }

    /// Begins a lease anew. Returns false if it has passed to someone else.
    pub async fn renew_cancel(&self, due: &DueCancel, lease: Duration) -> Result<bool> {
        let (id, tries) = (due.id.clone(), i64::from(due.tries));
        let sql = "UPDATE delegations SET cancel_due = ?3
            WHERE id = ?1 AND cancel_tries = ?2 AND cancel_due > 0";
        self.write_rows(move |db| Ok(db.execute(sql, params![&id, tries, after(lease)])? > 0)).await
    }

    /// Ends a lease. The call comes due again after `wait`, or leaves the queue if there is none.
    pub async fn release_cancel(&self, id: &str, tries: u32, wait: Option<Duration>) -> Result<()> {
        let (id, tries, due) = (id.to_owned(), i64::from(tries), wait.map_or(0, after));
        let sql = "UPDATE delegations SET cancel_due = ?3, cancel_tries = ?2
            WHERE id = ?1 AND cancel_due > 0";
        self.write_rows(move |db| db.send(sql, params![&id, tries, due])).await
    }

    /// Keeps the sealed claims of a chain's first caller.
    pub async fn put_claims(&self, digest: [u8; 16], sealed: String) -> Result<()> {
        let sql = "INSERT INTO claims VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        let digest = digest.to_vec();
        self.write_rows(move |db| db.send(sql, params![&digest, after(Duration::ZERO), &sealed]))
            .await
    }

    pub async fn claims(&self, digest: [u8; 16]) -> Result<Option<String>> {
        let (sql, digest) = ("SELECT sealed FROM claims WHERE digest = ?1", digest.to_vec());
        let row = self.read(move |db| db.first(sql, params![&digest])).await?;
        row.map(|row| row.text("sealed")).transpose()
    }

    /// Removes the calls that were made before `before`, and the counts of chains idle since then.
    /// Claims are stored anew only once a day, so they stay a day longer.
    pub async fn forget_delegations(&self, before: Timestamp) -> Result<()> {
        let before = before.unix_millis();
        for (table, key, before) in [
            ("delegations", "id", before),
            ("chain_calls", "root", before),
            ("claims", "digest", before - 86_400_000),
        ] {
            let forget = move |db: &mut Db| {
                let sql = format!(
                    "DELETE FROM {table} WHERE {key} IN (SELECT {key} FROM {table} WHERE stored < ?1 LIMIT ?2)"
                );
                db.execute(&sql, params![before, ROWS_AT_ONCE])
            };
            while self.write_rows(forget).await? == ROWS_AT_ONCE as u64 {}
        }
        Ok(())
    }
}

fn after(wait: Duration) -> i64 {
    Timestamp::now().unix_millis() + wait.as_millis() as i64
}

fn due_cancel(row: &Row) -> Result<DueCancel> {
    Ok(DueCancel {
        id: row.text("id")?,
        agent: row.text("agent")?,
        sealed: row.text("sealed")?,
        cause: row.text("canceled_by")?,
        tries: row.int("cancel_tries")? as u32,
    })
}
