//! The keys of recent sends on SQLite, with the task that each one made.
//!
//! The gateway recognises a retried send from memory. It refills that memory from here when it
//! starts. Each batch of the log is one row of the table `sends`.

use attache_protocol::Timestamp;

use crate::Store;
use crate::error::Result;
use crate::log::frame::Frame;
use crate::sql::{Db, params};

impl Store {
    /// The last `limit` retry keys from `since` on, with their tasks' ids, oldest first. There are none
    /// on PostgreSQL, where a gateway asks for each send with `reserve_send`.
    pub async fn recent_sends(
        &self,
        since: Timestamp,
        limit: usize,
    ) -> Result<Vec<([u8; 16], String, Timestamp)>> {
        if self.is_shared() {
            return Ok(Vec::new());
        }
        self.flush().await?;
        self.read(move |db| read(db, since.unix_millis(), limit)).await
    }
}

/// A retry key, the id of its task, and the time of the send. Part of the stored format.
type Sent<'a> = ([u8; 16], &'a str, i64);

/// Stores the retry keys of a batch.
pub(crate) fn apply(db: &mut Db, frames: &[Frame<'_>]) -> Result<()> {
    let pairs = frames.iter().filter_map(|frame| frame.retry.zip(frame.task));
    let sends: Vec<Sent<'_>> = pairs.map(|((key, time), task)| (key, task.id, time)).collect();
    let Some(newest) = sends.iter().map(|send| send.2).max() else { return Ok(()) };
    let body = postcard::to_io(&sends, Vec::with_capacity(sends.len() * 64))?;
    let number = db.next("serial")?;
    db.send("INSERT INTO sends VALUES (?1, ?2, ?3)", params![number, newest, &body])
}

pub(crate) fn read(
    db: &mut Db,
    since: i64,
    limit: usize,
) -> Result<Vec<([u8; 16], String, Timestamp)>> {
    let sql = "SELECT newest, number, body FROM sends WHERE newest >= ?1
        AND (newest, number) < (?2, ?3) ORDER BY newest DESC, number DESC LIMIT 16";
    let (mut found, mut below) = (Vec::new(), (i64::MAX, i64::MAX));
    while found.len() < limit {
        let rows = db.query(sql, params![since, below.0, below.1])?;
        if rows.is_empty() {
            break;
        }
        for row in rows {
            below = (row.int("newest")?, row.int("number")?);
            let sends: Vec<Sent<'_>> = postcard::from_bytes(row.bytes("body")?)?;
            for (key, task, time) in sends.into_iter().rev().filter(|send| send.2 >= since) {
                found.push((key, task.to_owned(), Timestamp::from_unix_millis(time)));
            }
        }
    }
    found.sort_by_key(|send| std::cmp::Reverse(send.2));
    found.truncate(limit);
    found.reverse();
    Ok(found)
}

/// Removes some of the rows that are older than `before`, and returns whether there were any.
pub(crate) fn prune(db: &mut Db, before: i64) -> Result<bool> {
    let sql = "DELETE FROM sends WHERE number IN
        (SELECT number FROM sends WHERE newest < ?1 LIMIT 256)";
    Ok(db.execute(sql, params![before])? > 0)
}
