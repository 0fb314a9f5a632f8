//! The inbox: receipts that are stored on PostgreSQL, but not yet in the hash chain.
//!
//! The chain has one end, so only one gateway at a time can extend it. Calls do not wait for that.
//! They commit their receipts here, with their tasks, and any gateway moves them on afterwards.

use super::sends::{SendOutcome, SendTicket};
use super::tasks::{Changes, push_row};
use crate::Receipt;
use crate::chain::Head;
use crate::error::Result;
use crate::log::Segment;
use crate::log::frame::Frame;
use crate::sql::{Access, Db, Param, params, placeholders, schema};
use crate::tasks::rows;

/// The oldest format of the database whose gateways can read the frames that this one writes.
const FRAMES_FORMAT: i64 = 2;
/// These bound how long one transaction holds the write lock.
const MAX_ROWS: i64 = 4096;
const MAX_BYTES: i64 = 4 << 20;

/// Stores a segment of the log in one round trip. It does nothing if the segment is there already,
/// as after a commit whose reply was lost.
pub(crate) fn append(db: &mut Db, gateway: i64, segment: &Segment) -> Result<()> {
    let frames: Vec<_> = Frame::all(&segment.bytes).collect();
    let mut changes = Changes::default();
    for latest in rows::latest(&frames) {
        changes.add_task(&latest.task, &latest.earlier_contexts, segment.stored);
    }
    frames.iter().filter_map(|frame| frame.claim).for_each(|claim| changes.add_owner(claim));

    let (mut sends, mut tickets) = ([Vec::new(), Vec::new(), Vec::new()], Vec::new());
    let mut settle = |ticket: SendTicket, task: &str, sealed: &str| {
        push_row(&mut sends, [ticket.key.into(), task.into(), sealed.into()]);
        tickets.push(ticket.number);
    };
    for ((key, _), task) in frames.iter().filter_map(|frame| frame.retry.zip(frame.task)) {
        settle(SendTicket { key, number: 0 }, task.id, "");
    }
    for (ticket, outcome) in &segment.settled {
        match outcome {
            Some(SendOutcome::Task(id)) => settle(*ticket, id, ""),
            Some(SendOutcome::Sealed(text)) => settle(*ticket, "", text),
            None => settle(*ticket, "", ""),
        }
    }

    let has_receipts = frames.iter().any(|frame| frame.receipt.is_some());
    let receipts = if has_receipts { &segment.bytes[..] } else { &[] };
    let [keys, task_ids, sealed] = sends.each_ref().map(|column| Param::Blobs(column));
    let mut values = changes.params();
    values.extend([keys, Param::Ints(&tickets), task_ids, sealed]);
    values.extend(params![gateway, segment.number, FRAMES_FORMAT, receipts]);
    db.call(&format!("SELECT attache_append({})", placeholders(values.len())), &values).map(drop)
}

/// Moves into the chain all that the inbox holds now.
pub(crate) fn drain(db: &mut Db) -> Result<()> {
    let oldest = "SELECT number, gateway, frames, (SELECT MAX(number) FROM inbox) AS newest FROM (
            SELECT *, SUM(length(frames)) OVER (ORDER BY number) - length(frames) AS bytes_before
            FROM (SELECT * FROM inbox WHERE format <= ?1 ORDER BY number LIMIT ?2) AS first
        ) AS sized WHERE bytes_before < ?3 ORDER BY number";
    let mut until = None;
    loop {
        // Read before the lock is taken, so that a slow network does not hold up other gateways.
        let read = |db: &mut Db| db.query(oldest, params![schema::FORMAT, MAX_ROWS, MAX_BYTES]);
        let rows = db.transaction(Access::Read, read)?;
        let Some(last) = rows.last() else { return Ok(()) };
        db.transaction(Access::Write, |db| extend_chain(db, &rows))?;
        if last.int("number")? >= *until.get_or_insert(last.int("newest")?) {
            return Ok(());
        }
    }
}

fn extend_chain(db: &mut Db, rows: &[crate::sql::Row]) -> Result<()> {
    let numbers = rows.iter().map(|row| row.int("number")).collect::<Result<Vec<_>>>()?;
    // Another gateway may have moved some of them since they were read.
    let sql = "WITH taken AS (DELETE FROM inbox WHERE number = ANY (?1) RETURNING number)
        SELECT number FROM taken ORDER BY number";
    let taken = db.query(sql, &[Param::Ints(&numbers)])?;
    let taken = taken.iter().map(|row| row.int("number")).collect::<Result<Vec<_>>>()?;
    if taken.is_empty() {
        return Ok(());
    }
    let mut frames = Vec::new();
    for (row, _) in rows.iter().zip(numbers).filter(|(_, it)| taken.binary_search(it).is_ok()) {
        let gateway = row.int("gateway")?;
        frames.extend(Frame::all(row.bytes("frames")?).map(|frame| (gateway, frame)));
    }
    let mut head = Head::read(db)?;
    head.apply(db, frames.iter().map(|(gateway, frame)| (*gateway, frame)))?;
    head.write(db)
}

/// Whether the receipt is open. One that was closed within the last second may still count as open.
pub(crate) fn may_be_open(db: &mut Db, id: &str) -> Result<bool> {
    let sql = "SELECT 1::BIGINT AS open WHERE EXISTS (SELECT FROM open_receipts WHERE id = ?1)
        OR EXISTS (SELECT FROM inbox WHERE position(?1 IN frames) > 0)";
    Ok(db.first(sql, params![id])?.is_some())
}

/// The receipts in the inbox that have this id, or this as their task's, oldest first.
pub(crate) fn receipts_about(db: &mut Db, id: &str) -> Result<Vec<Receipt>> {
    if !db.is_shared() {
        return Ok(Vec::new());
    }
    let is_about = |frame: &Frame<'_>| {
        frame.receipt.as_ref().is_some_and(|receipt| receipt.id == id || receipt.task == Some(id))
    };
    let sql = "SELECT frames FROM inbox WHERE format <= ?2 AND position(?1 IN frames) > 0
        ORDER BY number";
    let mut found = Vec::new();
    for row in db.query(sql, params![id, schema::FORMAT])? {
        for frame in Frame::all(row.bytes("frames")?).filter(is_about) {
            found.push(serde_json::from_slice(frame.json)?);
        }
    }
    Ok(found)
}
