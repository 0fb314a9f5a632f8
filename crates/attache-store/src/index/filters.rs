//! Bloom filters over the SQLite index, so that looking up a new task or context needs no query.
//!
//! Each run of tasks or contexts has one, stored beside it. They are split-block filters: a hash sets
//! eight bits within one block of 32 bytes. PostgreSQL has none, since other gateways add to it.

use std::sync::Arc;

use parking_lot::RwLock;

use super::Space;
use crate::error::Result;
use crate::sql::{Db, params};

const BLOCK_BYTES: usize = 32;
const BYTES_PER_KEY: usize = 2;
/// Each filter adds its own false matches, and most runs are small. So this many keys of a run count
/// twice, which makes a small run's false matches rare for little memory.
const DOUBLED_KEYS: usize = 1 << 16;

/// The bit that a hash sets in each 32-bit word of its block.
fn mask(hash: u64) -> [u32; 8] {
    let mixed = (hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|word| 1 << (mixed >> (24 + 5 * word) & 31))
}

/// The bytes of a hash's block. Blocks are in the order of hashes, so that sorted postings fill a
/// filter from front to back.
fn block(hash: u64, bytes: usize) -> std::ops::Range<usize> {
    let start = (((hash >> 32) * (bytes / BLOCK_BYTES) as u64) >> 32) as usize * BLOCK_BYTES;
    start..start + BLOCK_BYTES
}

pub(super) fn empty(keys: usize) -> Vec<u8> {
    vec![0; ((keys + keys.min(DOUBLED_KEYS)) * BYTES_PER_KEY).next_multiple_of(BLOCK_BYTES)]
}

pub(super) fn insert(bits: &mut [u8], hash: u64) {
    let block = block(hash, bits.len());
    for (word, bit) in bits[block].as_chunks_mut().0.iter_mut().zip(mask(hash)) {
        *word = (u32::from_le_bytes(*word) | bit).to_le_bytes();
    }
}

fn holds(bits: &[u8], hash: u64, mask: &[u32; 8]) -> bool {
    // No early exit: without branches, the CPU can read several filters at once.
    bits.get(block(hash, bits.len())).is_none_or(|block| {
        let words = block.as_chunks().0.iter().zip(mask);
        words.fold(0, |missing, (word, bit)| missing | bit & !u32::from_le_bytes(*word)) == 0
    })
}

/// The number of each run, with its filter.
type ByRun = Vec<(i64, Arc<[u8]>)>;

/// The filters in memory, by `Space`. Those of a space are read on first use, so a gateway pays
/// memory only for what it looks up.
#[derive(Default)]
pub(crate) struct Filters([RwLock<Option<ByRun>>; Space::ALL.len()]);

impl Filters {
    fn of(&self, space: Space) -> &RwLock<Option<ByRun>> {
        &self.0[space as usize]
    }

    pub(crate) fn is_loaded(&self, space: Space) -> bool {
        self.of(space).read().is_some()
    }

    /// `false` only if the hash is certainly not in the index. `true` until the filters are loaded.
    pub(crate) fn may_hold(&self, space: Space, hash: u64) -> bool {
        let mask = mask(hash);
        self.of(space).read().as_ref().is_none_or(|filters| {
            // `count` and not `any`, so that the CPU can fetch from all the filters at once.
            filters.iter().filter(|(_, bits)| holds(bits, hash, &mask)).count() > 0
        })
    }

    /// Drops the hashes that no filter holds. Sort them first, so that each filter is read in order.
    pub(super) fn retain(&self, space: Space, hashes: &mut Vec<u64>) {
        let Some(filters) = self.of(space).read().clone() else { return };
        let mut probes: Vec<_> = hashes.iter().map(|hash| (*hash, mask(*hash), false)).collect();
        for (_, bits) in &filters {
            probes.iter_mut().for_each(|(hash, mask, hit)| *hit |= holds(bits, *hash, mask));
        }
        *hashes = probes.iter().filter(|(_, _, hit)| *hit).map(|(hash, ..)| *hash).collect();
    }

    /// Whether this run certainly does not have the hash.
    pub(super) fn rules_out(&self, space: Space, run: i64, hash: u64) -> bool {
        let filters = self.of(space).read();
        let filter = filters.iter().flatten().find(|(number, _)| *number == run);
        filter.is_some_and(|(_, bits)| !holds(bits, hash, &mask(hash)))
    }

    /// Brings the filters up to date with the database: those of tasks, which every flush needs,
    /// and those of contexts if they are in use. Only the writer calls this, outside a transaction.
    pub(crate) fn refresh(db: &mut Db) -> Result<()> {
        if db.filters.as_ref().is_some_and(|filters| filters.is_loaded(Space::Contexts)) {
            Self::load(db, Space::Contexts)?;
        }
        Self::load(db, Space::Tasks)
    }

    /// Reads the filters of a space that are not in memory yet, and drops those of deleted runs.
    /// Only the writer calls this, outside a transaction.
    pub(crate) fn load(db: &mut Db, space: Space) -> Result<()> {
        let Some(filters) = db.filters.clone() else { return Ok(()) };
        let known = filters.of(space).read().clone().unwrap_or_default();
        let mut fresh = Vec::new();
        for row in db.query("SELECT number FROM runs WHERE space = ?1", params![space as i64])? {
            let run = row.int("number")?;
            let bits = match known.iter().find(|(number, _)| *number == run) {
                Some((_, bits)) => Arc::clone(bits),
                None => {
                    let sql = "SELECT bits FROM run_filters WHERE run = ?1";
                    db.one(sql, params![run])?.bytes("bits")?.into()
                }
            };
            fresh.push((run, bits));
        }
        *filters.of(space).write() = Some(fresh);
        Ok(())
    }
}
