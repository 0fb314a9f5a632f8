//! The index on SQLite, as a small log-structured merge tree.
//!
//! The postings of each batch are written as one sorted run, cut into pages by hash. Small runs are
//! merged into larger ones, so that a lookup has few to read.

use super::{Space, TARGET, filters};
use crate::error::Result;
use crate::sql::{Db, params};

const POSTINGS_PER_PAGE: usize = 256;
const RUNS_PER_MERGE: usize = 8;
const MAX_SMALL_RUNS: usize = 48;
/// Runs under the same limit are merged. The last limit bounds the time that one merge takes.
const TIERS: [usize; 5] = [1 << 7, 1 << 10, 1 << 13, 1 << 16, 1 << 19];
/// Bounds the memory that a merge takes.
const POSTINGS_PER_SLICE: usize = 1 << 15;

#[derive(Clone, Copy)]
pub(crate) struct Run {
    number: i64,
    size: usize,
    /// The highest target.
    newest: i64,
}

impl Run {
    /// The number of the page for a posting: the run's number, then the first bits of the hash. A
    /// larger run uses more bits, so that pages stay about the same size.
    fn page(self, posting: u64) -> i64 {
        let bits = (self.size / POSTINGS_PER_PAGE).max(1).ilog2();
        self.number << 24 | (posting >> 32 >> (32 - bits)) as i64
    }

    fn read(self, db: &mut Db, low: u64, high: u64, into: &mut Vec<u64>) -> Result<()> {
        let sql = "SELECT postings FROM run_pages WHERE number BETWEEN ?1 AND ?2 ORDER BY number";
        for row in db.query(sql, params![self.page(low), self.page(high)])? {
            let postings =
                row.bytes("postings")?.as_chunks().0.iter().map(|p| u64::from_le_bytes(*p));
            into.extend(postings.filter(|posting| (low..=high).contains(posting)));
        }
        Ok(())
    }

    fn delete(self, db: &mut Db) -> Result<()> {
        let pages = params![self.page(0), self.page(u64::MAX)];
        db.execute("DELETE FROM run_pages WHERE number BETWEEN ?1 AND ?2", pages)?;
        db.execute("DELETE FROM run_filters WHERE run = ?1", params![self.number])?;
        db.execute("DELETE FROM runs WHERE number = ?1", params![self.number]).map(drop)
    }
}

/// Newest first.
pub(crate) fn list(db: &mut Db, space: Space) -> Result<Vec<Run>> {
    let sql = "SELECT number, size, newest FROM runs WHERE space = ?1 ORDER BY number DESC";
    let rows = db.query(sql, params![space as i64])?;
    rows.iter()
        .map(|row| {
            let size = row.int("size")? as usize;
            Ok(Run { number: row.int("number")?, size, newest: row.int("newest")? })
        })
        .collect()
}

/// Calls `take` with the postings of `runs` in sorted order, one range of hashes at a time.
pub(crate) fn merged(
    db: &mut Db,
    runs: &[Run],
    mut take: impl FnMut(&mut Db, &[u64]) -> Result<()>,
) -> Result<()> {
    let size: usize = runs.iter().map(|run| run.size).sum();
    let bits = (size / POSTINGS_PER_SLICE).max(1).ilog2();
    let mut postings = Vec::new();
    for slice in 0..1_u64 << bits {
        let low = slice << 32 << (32 - bits);
        postings.clear();
        for run in runs {
            run.read(db, low, low | u64::MAX >> bits, &mut postings)?;
        }
        postings.sort();
        take(db, &postings)?;
    }
    Ok(())
}

/// Writes a new run and its Bloom filter.
struct Builder {
    run: Run,
    filter: Option<Vec<u8>>,
}

impl Builder {
    fn start(db: &mut Db, space: Space, size: usize, newest: i64) -> Result<Self> {
        let sql = "INSERT INTO runs (space, size, newest) VALUES (?1, ?2, ?3) RETURNING number";
        let number = db.one(sql, params![space as i64, size as i64, newest])?.int("number")?;
        let filter = (space != Space::Receipts).then(|| filters::empty(size));
        Ok(Self { run: Run { number, size, newest }, filter })
    }

    fn write(&mut self, db: &mut Db, postings: &[u64]) -> Result<()> {
        for page in postings.chunk_by(|a, b| self.run.page(*a) == self.run.page(*b)) {
            let bytes: Vec<_> = page.iter().map(|posting| posting.to_le_bytes()).collect();
            let values = params![self.run.page(page[0]), bytes.as_flattened()];
            db.execute("INSERT INTO run_pages VALUES (?1, ?2)", values)?;
        }
        if let Some(bits) = &mut self.filter {
            postings.iter().for_each(|posting| filters::insert(bits, *posting));
        }
        Ok(())
    }

    fn finish(self, db: &mut Db) -> Result<()> {
        let Some(bits) = &self.filter else { return Ok(()) };
        db.execute("INSERT INTO run_filters VALUES (?1, ?2)", params![self.run.number, bits])?;
        Ok(())
    }
}

pub(super) fn add(db: &mut Db, space: Space, sorted: &[u64]) -> Result<()> {
    let newest = sorted.iter().map(|posting| posting & TARGET).max().unwrap_or(0);
    let mut builder = Builder::start(db, space, sorted.len(), newest as i64)?;
    builder.write(db, sorted)?;
    builder.finish(db)?;
    let mut runs = list(db, space)?;
    for limit in TIERS {
        let small = &runs[..runs.iter().take_while(|run| run.size <= limit).count()];
        let is_peer = |run: &&Run| limit == TIERS[0] || run.size > limit / RUNS_PER_MERGE;
        // Only the newest runs are merged, to keep runs in the order of their targets. Smaller runs
        // among them are merged too, or they would be stuck behind a larger one and pile up.
        if small.iter().filter(is_peer).count() >= RUNS_PER_MERGE || small.len() >= MAX_SMALL_RUNS {
            let size = small.iter().map(|run| run.size).sum();
            let mut builder = Builder::start(db, space, size, small[0].newest)?;
            merged(db, small, |db, postings| builder.write(db, postings))?;
            builder.finish(db)?;
            small.iter().try_for_each(|run| run.delete(db))?;
            runs = list(db, space)?;
        }
    }
    Ok(())
}

/// Gives each run of contexts a Bloom filter. Format 1 had them only for tasks.
pub(crate) fn add_context_filters(db: &mut Db) -> Result<()> {
    for run in list(db, Space::Contexts)? {
        let mut bits = filters::empty(run.size);
        merged(db, &[run], |_, postings| {
            postings.iter().for_each(|posting| filters::insert(&mut bits, *posting));
            Ok(())
        })?;
        Builder { run, filter: Some(bits) }.finish(db)?;
    }
    Ok(())
}

/// The targets of `hash` under `below` in the newest run that has any, highest first.
pub(super) fn find(db: &mut Db, space: Space, hash: u64, below: i64) -> Result<Vec<i64>> {
    let Ok(highest) = u64::try_from(below.saturating_sub(1)) else { return Ok(Vec::new()) };
    let low = hash & !TARGET;
    let mut postings = Vec::new();
    for run in list(db, space)? {
        if !db.filters.as_ref().is_some_and(|filters| filters.rules_out(space, run.number, hash)) {
            run.read(db, low, low | highest.min(TARGET), &mut postings)?;
        }
        if !postings.is_empty() {
            break;
        }
    }
    Ok(postings.iter().rev().map(|posting| (posting & TARGET) as i64).collect())
}

pub(super) fn prune(db: &mut Db, space: Space, below: i64) -> Result<()> {
    list(db, space)?.iter().filter(|run| run.newest < below).try_for_each(|run| run.delete(db))
}
