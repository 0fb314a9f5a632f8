//! Recent sends on PostgreSQL, so that a message which is repeated at another gateway runs once.
//!
//! A gateway reserves a send before it calls the agent. The outcome travels in the log: with the
//! task's entry if there is one, and else by `Store::settle_send`.

use std::time::Duration;

use super::batch::at_place;
use super::upkeep::HEARTBEAT_TIMEOUT;
use crate::Store;
use crate::error::Result;
use crate::sql::{Db, Param, Row, params};

const ROWS_PER_PRUNE: i64 = 4096;

/// One gateway's try at one send.
#[derive(Clone, Copy, Debug)]
pub struct SendTicket {
    pub key: [u8; 16],
    /// Differs between the tries of a gateway, so that giving up one cannot end the next.
    pub number: i64,
}

/// What came of a send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendOutcome {
    /// The id of its task.
    Task(String),
    /// Anything else, as text that the gateway has encrypted.
    Sealed(String),
}

/// How a send stands when a gateway asks for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendState {
    /// It is new, and now this gateway's to send.
    Reserved,
    /// Another gateway is sending it.
    UnderWay,
    /// The gateway that was sending it has stopped.
    Abandoned,
    Settled(SendOutcome),
}

pub(super) type Asked = (SendTicket, Duration);

/// A send that has ended. It has no outcome if it was given up, and may then be sent again.
pub(crate) type Settled = (SendTicket, Option<SendOutcome>);

impl Store {
    /// Reserves a send, unless a gateway has had it within `window`. A gateway may hold only one
    /// ticket for a key at a time. On SQLite there is no other gateway, so every send is reserved.
    pub async fn reserve_send(&self, ticket: SendTicket, window: Duration) -> Result<SendState> {
        let Some(shared) = &self.engine.shared else { return Ok(SendState::Reserved) };
        shared.sends.ask(&self.engine, (ticket, window)).await
    }

    /// Ends a reservation soon, without waiting. `None` lets the message be sent again.
    pub fn settle_send(&self, ticket: SendTicket, outcome: Option<SendOutcome>) {
        if self.is_shared() {
            // This fails only once the store is closed, and the send then counts as abandoned.
            self.engine.push(|log| log.settle((ticket, outcome))).ok();
        }
    }

    /// Removes the shared sends that ended more than `window` ago.
    pub async fn forget_sends(&self, window: Duration) -> Result<()> {
        let sql = "WITH old AS (
                SELECT key FROM recent_sends WHERE reserved < (SELECT attache_now() - ?1)
                AND COALESCE(settled, (SELECT seen FROM gateways WHERE id = gateway), reserved)
                    < (SELECT attache_now() - ?1)
                LIMIT ?2 FOR UPDATE SKIP LOCKED)
            DELETE FROM recent_sends WHERE key = ANY (ARRAY (SELECT key FROM old))";
        let forget = move |db: &mut Db| db.execute(sql, params![millis(window), ROWS_PER_PRUNE]);
        while self.is_shared() && self.write_rows(forget).await? == ROWS_PER_PRUNE as u64 {}
        Ok(())
    }
}

/// At most a century, so that no sum with it overflows.
fn millis(window: Duration) -> i64 {
    window.min(Duration::from_hours(100 * 365 * 24)).as_millis() as i64
}

pub(super) fn reserve_all(db: &mut Db, gateway: i64, asked: &[Asked]) -> Result<Vec<SendState>> {
    let keys: Vec<_> = asked.iter().map(|(ticket, _)| ticket.key.to_vec()).collect();
    let (tickets, windows): (Vec<_>, Vec<_>) =
        asked.iter().map(|(ticket, window)| (ticket.number, millis(*window))).unzip();
    let sql = "SELECT place, task_id, sealed, heard FROM attache_reserve(?1, ?2, ?3, ?4)";
    let values =
        params![gateway, Param::Blobs(&keys), Param::Ints(&tickets), Param::Ints(&windows)];
    let mut states = vec![SendState::Reserved; asked.len()];
    for row in db.call(sql, values)? {
        *at_place(&mut states, &row)? = state(&row)?;
    }
    Ok(states)
}

fn state(row: &Row) -> Result<SendState> {
    let has = |column| row.optional_bytes(column).map(|it| it.is_some_and(|it| !it.is_empty()));
    let is_recent = |heard: i64| heard < millis(HEARTBEAT_TIMEOUT);
    Ok(if has("task_id")? {
        SendState::Settled(SendOutcome::Task(row.text("task_id")?))
    } else if has("sealed")? {
        SendState::Settled(SendOutcome::Sealed(row.text("sealed")?))
    } else if row.optional_int("heard")?.is_some_and(is_recent) {
        SendState::UnderWay
    } else {
        SendState::Abandoned
    })
}
