//! The index: from the hash of an id to the numbers of the rows that may hold it.
//!
//! An entry is called a posting, and the row that it leads to is its target. Only half of the hash is
//! kept, so the caller must check each row. PostgreSQL has a table row for each posting. In SQLite
//! that would be a random write for each call, so there they are kept in sorted `runs`.

mod filters;
pub(crate) mod runs;

use std::hash::Hasher;

pub(crate) use filters::Filters;

use crate::error::{Result, StoreError};
use crate::sql::{Db, Param, params};

/// The separate indexes. Each is stored as its number.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Space {
    /// Leads to blocks of receipts.
    Receipts = 0,
    /// Leads to task rows, which only SQLite has.
    Tasks = 1,
    /// Leads to task rows, and is never pruned.
    Contexts = 2,
}

impl Space {
    pub(crate) const ALL: [Self; 3] = [Self::Receipts, Self::Tasks, Self::Contexts];

    fn key(self, hash: u64) -> i64 {
        (self as i64) << 32 | (hash >> 32) as i64
    }
}

/// A fast hash of two strings, which may collide. Part of the stored format.
pub(crate) fn hash(first: &str, second: &str) -> u64 {
    let mut hasher = siphasher::sip::SipHasher13::new_with_keys(first.len() as u64, 0);
    hasher.write(first.as_bytes());
    hasher.write(second.as_bytes());
    hasher.finish()
}

/// A hash of two strings that is safe to use as a primary key. Part of the stored format.
pub(crate) fn digest(first: &str, second: &str) -> Vec<u8> {
    let text = format!("{}:{first}{second}", first.len());
    ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref()[..16].to_vec()
}

/// The bits of a posting that hold its target.
const TARGET: u64 = u32::MAX as u64;

/// A posting: the hash's upper 32 bits, followed by the target's number.
pub(crate) fn posting(hash: u64, target: i64) -> u64 {
    hash & !TARGET | target as u64
}

/// The number after `last`, if a posting can hold it.
pub(crate) fn next_target(last: i64) -> Result<i64> {
    if last < TARGET as i64 {
        return Ok(last + 1);
    }
    Err(StoreError::new("the store has used all its row numbers; export it and start a new one"))
}

/// Adds postings whose targets are above all those that the space has.
pub(crate) fn add(db: &mut Db, space: Space, mut postings: Vec<u64>) -> Result<()> {
    if postings.is_empty() {
        return Ok(());
    }
    postings.sort_unstable();
    postings.dedup();
    if !db.is_shared() {
        return runs::add(db, space, &postings);
    }
    let (keys, targets): (Vec<_>, Vec<_>) =
        postings.iter().map(|posting| (space.key(*posting), (posting & TARGET) as i64)).unzip();
    let sql = "INSERT INTO postings SELECT * FROM unnest(?1, ?2)";
    db.send(sql, &[Param::Ints(&keys), Param::Ints(&targets)])
}

/// Some of the highest targets of `hash` under `below`, descending. Empty only if there are none.
pub(crate) fn find(db: &mut Db, space: Space, hash: u64, below: i64) -> Result<Vec<i64>> {
    if !db.is_shared() {
        return runs::find(db, space, hash, below);
    }
    let sql = "SELECT target FROM postings WHERE key = ?1 AND target < ?2
        ORDER BY target DESC LIMIT 256";
    db.query(sql, params![space.key(hash), below])?.iter().map(|row| row.int("target")).collect()
}

/// Visits the targets of `hash` under `below`, highest first, until a visit gives an answer.
pub(crate) fn search<T>(
    db: &mut Db,
    space: Space,
    hash: u64,
    mut below: i64,
    mut visit: impl FnMut(&mut Db, i64) -> Result<Option<T>>,
) -> Result<Option<T>> {
    loop {
        let targets = find(db, space, hash, below)?;
        let Some(lowest) = targets.last() else { return Ok(None) };
        below = *lowest;
        for target in targets {
            if let Some(answer) = visit(db, target)? {
                return Ok(Some(answer));
            }
        }
    }
}

/// Those of `hashes` that may be in the index of tasks, sorted.
pub(crate) fn known_tasks(db: &Db, mut hashes: Vec<u64>) -> Vec<u64> {
    hashes.sort_unstable();
    if let Some(filters) = &db.filters {
        filters.retain(Space::Tasks, &mut hashes);
    }
    hashes
}

/// Frees the postings whose targets are under `below`, in one of `slices` parts of the hashes.
pub(crate) fn prune(db: &mut Db, space: Space, below: i64, slice: i64, slices: i64) -> Result<()> {
    if !db.is_shared() {
        return runs::prune(db, space, below);
    }
    let start = |slice: i64| space.key(0) + (slice << 32) / slices;
    let sql = "DELETE FROM postings WHERE key >= ?1 AND key < ?2 AND target < ?3";
    db.send(sql, params![start(slice), start(slice + 1), below])
}
