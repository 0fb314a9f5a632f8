//! Callers' rate limits on PostgreSQL: one token bucket for each caller, from which all gateways draw.

use std::num::NonZeroU32;
use std::time::Duration;

use super::batch::at_place;
use crate::Store;
use crate::error::Result;
use crate::index::digest;
use crate::sql::{Db, Param};

const MINUTE_NANOS: i64 = 60_000_000_000;

/// What a gateway got from a caller's bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Granted {
    pub calls: u32,
    /// How long until the bucket has one more.
    pub wait: Duration,
}

pub(super) struct Asked {
    caller: Vec<u8>,
    per_minute: NonZeroU32,
    wanted: u32,
}

impl Store {
    /// Takes up to `wanted` calls from the caller's bucket. SQLite has no buckets, and grants all.
    pub async fn take_calls(
        &self,
        caller: &str,
        per_minute: NonZeroU32,
        wanted: u32,
    ) -> Result<Granted> {
        let Some(shared) = &self.engine.shared else {
            return Ok(Granted { calls: wanted, wait: Duration::ZERO });
        };
        shared
            .rates
            .ask(&self.engine, Asked { caller: digest(caller, ""), per_minute, wanted })
            .await
    }
}

pub(super) fn take_all(db: &mut Db, asked: &[Asked]) -> Result<Vec<Granted>> {
    let callers: Vec<_> = asked.iter().map(|one| one.caller.clone()).collect();
    let numbers =
        |one: &Asked| (MINUTE_NANOS / i64::from(one.per_minute.get()), i64::from(one.wanted));
    let (costs, wanted): (Vec<_>, Vec<_>) = asked.iter().map(numbers).unzip();
    let sql = "SELECT place, granted, wait FROM attache_take(?1, ?2, ?3)";
    let mut all = vec![Granted::default(); asked.len()];
    for row in db.call(sql, &[Param::Blobs(&callers), Param::Ints(&costs), Param::Ints(&wanted)])? {
        let wait = Duration::from_nanos(row.int("wait")? as u64);
        *at_place(&mut all, &row)? = Granted { calls: row.int("granted")? as u32, wait };
    }
    Ok(all)
}

/// Removes the buckets that are full, since a missing one means the same.
pub(super) fn prune(db: &mut Db) -> Result<()> {
    let sql = "DELETE FROM rates WHERE caller_digest = ANY (ARRAY (SELECT caller_digest FROM rates
        WHERE full_at < (SELECT attache_now() * 1000000) FOR UPDATE SKIP LOCKED))";
    db.send(sql, &[])
}
