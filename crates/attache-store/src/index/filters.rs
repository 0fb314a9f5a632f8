//! A Bloom filter for each run of tasks, so that looking for a new task needs no query.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::error::Result;
use crate::sql::{Db, params};

const BLOCK_BYTES: usize = 32;
const BYTES_PER_KEY: usize = 2;

/// The bit that a hash sets in each 32-bit word of its block.
fn mask(hash: u64) -> [u32; 8] {
    let mixed = (hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|word| 1 << (mixed >> (24 + 5 * word) & 31))
}

/// Rises with the hash, so sorted postings fill a filter from front to back.
fn block(hash: u64, bytes: usize) -> std::ops::Range<usize> {
    let start = (((hash >> 32) * (bytes / BLOCK_BYTES) as u64) >> 32) as usize * BLOCK_BYTES;
    start..start + BLOCK_BYTES
}

pub(super) fn empty(keys: usize) -> Vec<u8> {
    vec![0; (keys * BYTES_PER_KEY).next_multiple_of(BLOCK_BYTES)]
}

pub(super) fn insert(bits: &mut [u8], hash: u64) {
    let block = block(hash, bits.len());
    for (word, bit) in bits[block].as_chunks_mut().0.iter_mut().zip(mask(hash)) {
        *word = (u32::from_le_bytes(*word) | bit).to_le_bytes();
    }
}

fn holds(bits: &[u8], hash: u64, mask: &[u32; 8]) -> bool {
    // No early exit: the reads of several filters then overlap.
    bits.get(block(hash, bits.len())).is_none_or(|block| {
        let words = block.as_chunks().0.iter().zip(mask);
        words.fold(0, |missing, (word, bit)| missing | bit & !u32::from_le_bytes(*word)) == 0
    })
}

type ByRun = Vec<(i64, Arc<[u8]>)>;

/// Read on first use, so a gateway that is not called does not pay for them.
#[derive(Default)]
pub(crate) struct Filters(RwLock<Option<ByRun>>);

impl Filters {
    /// `None` until the filters are read.
    pub(crate) fn may_hold(&self, hash: u64) -> Option<bool> {
        let (filters, mask) = (self.0.read(), mask(hash));
        let hits = filters.as_ref()?.iter().filter(|(_, bits)| holds(bits, hash, &mask));
        Some(hits.count() > 0)
    }

    /// Drops the hashes that no filter holds. Sorted ones read each filter from front to back.
    pub(super) fn retain(&self, hashes: &mut Vec<u64>) {
        let Some(filters) = self.0.read().clone() else { return };
        let mut probes: Vec<_> = hashes.iter().map(|hash| (*hash, mask(*hash), false)).collect();
        for (_, bits) in &filters {
            probes.iter_mut().for_each(|(hash, mask, hit)| *hit |= holds(bits, *hash, mask));
        }
        *hashes = probes.iter().filter(|(_, _, hit)| *hit).map(|(hash, ..)| *hash).collect();
    }

    pub(super) fn rules_out(&self, run: i64, hash: u64) -> bool {
        let filters = self.0.read();
        let filter = filters.iter().flatten().find(|(number, _)| *number == run);
        filter.is_some_and(|(_, bits)| !holds(bits, hash, &mask(hash)))
    }

    /// Catches up with what is committed. Only the writer calls this, outside a transaction.
    pub(crate) fn refresh(db: &mut Db) -> Result<()> {
        let Some(filters) = db.filters.clone() else { return Ok(()) };
        let known = filters.0.read().clone().unwrap_or_default();
        let mut fresh = Vec::new();
        for row in db.query("SELECT run FROM run_filters", &[])? {
            let run = row.int("run")?;
            let bits = match known.iter().find(|(number, _)| *number == run) {
                Some((_, bits)) => Arc::clone(bits),
                None => {
                    let sql = "SELECT bits FROM run_filters WHERE run = ?1";
                    db.one(sql, params![run])?.bytes("bits")?.into()
                }
            };
            fresh.push((run, bits));
        }
        *filters.0.write() = Some(fresh);
        Ok(())
    }
}
