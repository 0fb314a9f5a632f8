//! Requests that wait for a person's approval, each beside the task that the gateway named for it.
//!
//! A decision is a change of that task, and `Store::swap_named_task` deletes the request in the same
//! transaction. So of two decisions only one counts, also across gateways.

use attache_protocol::Timestamp;

use crate::error::Result;
use crate::sql::{Row, params};
use crate::{Page, Store, TaskKey};

const COLUMNS: &str = "id, agent, caller, receipt, expires, summary";
const EXPIRED_AT_ONCE: i64 = 64;

/// A request that waits, without its content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub key: TaskKey,
    pub caller: String,
    /// The id of the receipt of the call that brought it.
    pub receipt: String,
    pub expires: Timestamp,
    /// Sealed, like the request.
    pub summary: String,
}

/// The most that one caller may have waiting.
#[derive(Clone, Copy, Debug)]
pub struct HeldBounds {
    pub requests: i64,
    pub bytes: i64,
}

fn held(row: &Row) -> Result<Held> {
    Ok(Held {
        key: TaskKey { agent: row.text("agent")?, task: row.text("id")? },
        caller: row.text("caller")?,
        receipt: row.text("receipt")?,
        expires: Timestamp::from_unix_millis(row.int("expires")?),
        summary: row.text("summary")?,
    })
}

impl Store {
    /// Stores a request and its named task together. Returns false if the caller is at its bounds.
    pub async fn hold(
        &self,
        held: Held,
        task: String,
        request: String,
        bounds: HeldBounds,
    ) -> Result<bool> {
        let Held { key, caller, receipt, expires, summary } = held;
        let (now, bytes) = (Timestamp::now().unix_millis(), request.len() as i64);
        let waiting =
            "SELECT COUNT(*) AS requests, CAST(COALESCE(SUM(bytes), 0) AS BIGINT) AS bytes
            FROM approvals WHERE caller = ?1";
        self.write_rows(move |db| {
            let (so_far, digest) = (db.one(waiting, params![&caller])?, key.digest());
            if so_far.int("requests")? >= bounds.requests || so_far.int("bytes")? >= bounds.bytes {
                return Ok(false);
            }
            db.send(
                "INSERT INTO named_tasks VALUES (?1, ?2, ?3, ?4, ?5)",
                params![&digest, now, &key.agent, &key.task, &task],
            )?;
            db.send(
                "INSERT INTO approvals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
                params![
                    &digest,
                    &key.task,
                    &key.agent,
                    &caller,
                    &receipt,
                    expires.unix_millis(),
                    bytes,
                    &summary,
                    &request
                ],
            )?;
            Ok(true)
        })
        .await
    }

    /// A page of what waits, the oldest first.
    pub async fn held_requests(&self, cursor: Option<&str>, limit: usize) -> Result<Page<Held>> {
        let sql =
            format!("SELECT {COLUMNS} FROM approvals WHERE receipt > ?1 ORDER BY receipt LIMIT ?2");
        let after = cursor.unwrap_or_default().to_owned();
        let rows = self.read(move |db| db.query(&sql, params![&after, limit as i64 + 1])).await?;
        let items = rows.iter().take(limit).map(held).collect::<Result<Vec<_>>>()?;
        let next = items.last().filter(|_| rows.len() > limit).map(|last| last.receipt.clone());
        Ok(Page { items, next })
    }

    /// The one that waits under this task id, with its sealed request.
    pub async fn held_request(&self, id: &str) -> Result<Option<(Held, String)>> {
        let (sql, id) =
            (format!("SELECT {COLUMNS}, request FROM approvals WHERE id = ?1"), id.to_owned());
        let row = self.read(move |db| db.first(&sql, params![&id])).await?;
        row.map(|row| Ok((held(&row)?, row.text("request")?))).transpose()
    }

    /// Some of those whose time is up.
    pub async fn expired_requests(&self) -> Result<Vec<Held>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM approvals WHERE expires <= ?1 ORDER BY expires LIMIT ?2"
        );
        let now = Timestamp::now().unix_millis();
        self.read(move |db| db.query(&sql, params![now, EXPIRED_AT_ONCE]))
            .await?
            .iter()
            .map(held)
            .collect()
    }

    /// Ends the time of all of a caller's requests.
    pub async fn expire_requests_of(&self, caller: &str) -> Result<()> {
        let (sql, caller) =
            ("UPDATE approvals SET expires = 0 WHERE caller = ?1", caller.to_owned());
        self.write_rows(move |db| db.send(sql, params![&caller])).await
    }
}
