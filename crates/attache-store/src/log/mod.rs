//! The log: entries in memory on their way to the database.
//!
//! It has two numbered segments. New entries go into one while the `engine` applies the other to the
//! database. Lookups of tasks and contexts read both. On SQLite the `journal` has a copy on disk, for
//! recovery after a crash. `frame` is the encoding of an entry.

pub(crate) mod frame;
mod journal;

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use attache_protocol::Timestamp;
use frame::Frame;
pub(crate) use journal::Journal;

use crate::error::{Result, StoreError};
use crate::index::hash;
use crate::shared::sends::Settled;
use crate::{Receipt, TaskRecord};

/// A segment of this size is flushed to the database.
const FULL_BYTES: usize = 2 << 20;
/// A segment of this size shows that the database is not keeping up.
pub(crate) const BEHIND_BYTES: usize = 3 * FULL_BYTES;
/// Entries are refused beyond this size, which bounds memory while the database is unavailable.
const MAX_BYTES: usize = 64 << 20;

/// A segment's number, and an offset in it.
pub(crate) type Position = (i64, usize);

/// A hasher for keys that are hashes already.
#[derive(Default)]
pub(crate) struct IdentityHasher(u64);

impl Hasher for IdentityHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes));
    }
}

pub(crate) type ByHash<T> = HashMap<u64, T, BuildHasherDefault<IdentityHasher>>;

#[derive(Default)]
pub(crate) struct Segment {
    pub(crate) number: i64,
    pub(crate) bytes: Vec<u8>,
    /// The gateway's time when the last task was added. Retention of all its tasks counts from it.
    pub(crate) stored: i64,
    /// PostgreSQL only: the sends that have ended without an entry that says how.
    pub(crate) settled: Vec<Settled>,
    /// The offsets of each task's first frame, which names its caller, and of its last.
    tasks: ByHash<(u32, u32)>,
    /// The offset of the last frame that gives each context an owner.
    contexts: ByHash<u32>,
}

impl Segment {
    fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.settled.is_empty()
    }

    fn frame(&self, offset: u32) -> Option<Frame<'_>> {
        Frame::read(self.bytes.get(offset as usize..)?)
    }
}

#[derive(Default)]
pub(crate) struct Log {
    filling: Segment,
    applying: Option<Arc<Segment>>,
    /// An applied segment, kept to reuse its allocations.
    spare: Option<Segment>,
    /// How much of `filling` is in the journal.
    written: usize,
    /// Whether the journal file's cursor is at `written`, so that a write needs no seek.
    is_positioned: bool,
    /// The ids of the receipts that this process has opened and not yet closed.
    open_receipts: HashSet<String>,
    pub(crate) closed: bool,
}

impl Log {
    pub(crate) fn start_at(&mut self, segment: i64) {
        self.filling.number = segment;
    }

    pub(crate) fn end(&self) -> Position {
        (self.filling.number, self.filling.bytes.len())
    }

    pub(crate) fn has_open_receipt(&self, id: &str) -> bool {
        self.open_receipts.contains(id)
    }

    pub(crate) fn settle(&mut self, send: Settled) -> Result<()> {
        if self.closed {
            return Err(StoreError::closed());
        }
        self.filling.settled.push(send);
        Ok(())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.filling.bytes.len() >= FULL_BYTES
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.filling.is_empty() && self.applying.is_none()
    }

    /// The first segment that is not known to be in the database.
    pub(crate) fn oldest(&self) -> i64 {
        self.applying.as_ref().map_or(self.filling.number, |segment| segment.number)
    }

    pub(crate) fn push(&mut self, mut frame: Frame<'_>, receipt: Option<&Receipt>) -> Result<()> {
        if self.closed {
            return Err(StoreError::closed());
        }
        let Segment { number, bytes, stored, tasks, contexts, .. } = &mut self.filling;
        let start = bytes.len();
        if start > MAX_BYTES {
            return Err(StoreError::new(
                "the database is too far behind to take more; check its disk and its connection",
            ));
        }
        if let Some(summary) = &mut frame.receipt {
            summary.replaces = if summary.open {
                !self.open_receipts.insert(summary.id.into())
            } else {
                !self.open_receipts.is_empty() && self.open_receipts.remove(summary.id)
            };
        }
        frame.write(receipt, *number, bytes).inspect_err(|_| bytes.truncate(start))?;
        let offset = start as u32;
        if let Some(task) = frame.task {
            *stored = Timestamp::now().unix_millis();
            match tasks.entry(hash(task.agent, task.id)) {
                Slot::Occupied(mut slot) => slot.get_mut().1 = offset,
                Slot::Vacant(slot) => drop(slot.insert((offset, offset))),
            }
            contexts.insert(hash(task.agent, task.context), offset);
        }
        if let Some(claim) = frame.claim {
            contexts.insert(hash(claim.agent, claim.context), offset);
        }
        Ok(())
    }

    /// Writes all new entries to the journal, unless it already reaches `needed`.
    pub(crate) fn write(&mut self, journal: &Journal, needed: Position) -> Result<()> {
        let Segment { number, bytes, .. } = &self.filling;
        if needed <= (*number, self.written) {
            return Ok(());
        }
        if !std::mem::take(&mut self.is_positioned) {
            journal.seek(*number, self.written)?;
        }
        journal.write(*number, &bytes[self.written..])?;
        (self.written, self.is_positioned) = (bytes.len(), true);
        Ok(())
    }

    /// Writes and syncs what came after `synced`, and returns how far that reaches.
    pub(crate) fn sync(
        log: &parking_lot::Mutex<Self>,
        journal: &Journal,
        synced: Position,
    ) -> Result<Position> {
        let (oldest, end) = {
            let mut log = log.lock();
            let end = log.end();
            log.write(journal, end)?;
            (log.oldest(), end)
        };
        if end > synced {
            (oldest..=end.0).try_for_each(|segment| journal.sync(segment)).inspect_err(|_| {
                // After a failed sync the kernel may drop the dirty pages, so write them all again.
                let mut log = log.lock();
                (log.written, log.is_positioned) = (0, false);
            })?;
        }
        Ok(end)
    }

    /// The segment to apply next. It stays readable here until `applied` is called.
    pub(crate) fn take(&mut self, journal: Option<&Journal>) -> Result<Option<Arc<Segment>>> {
        if self.applying.is_none() && !self.filling.is_empty() {
            if let Some(journal) = journal {
                self.write(journal, self.end())?;
            }
            let number = self.filling.number + 1;
            let next = Segment { number, ..self.spare.take().unwrap_or_default() };
            self.applying = Some(Arc::new(std::mem::replace(&mut self.filling, next)));
            (self.written, self.is_positioned) = (0, false);
        }
        Ok(self.applying.clone())
    }

    pub(crate) fn applied(&mut self) {
        self.spare = self.applying.take().and_then(Arc::into_inner);
        self.spare.take_if(|spare| spare.bytes.len() > 2 * FULL_BYTES);
        if let Some(spare) = &mut self.spare {
            spare.bytes.clear();
            spare.settled.clear();
            spare.tasks.clear();
            spare.contexts.clear();
        }
    }

    /// Frees the buffers if the log is idle.
    pub(crate) fn shrink(&mut self) {
        if self.is_empty() {
            self.spare = None;
            self.filling = Segment { number: self.filling.number, ..Segment::default() };
            self.open_receipts.shrink_to_fit();
        }
    }

    /// Oldest first.
    fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.applying.as_deref().into_iter().chain([&self.filling])
    }

    /// The task's latest state in the log, with the caller of its earliest entry in the log.
    pub(crate) fn task(&self, key: u64, agent: &str, id: &str) -> Option<TaskRecord> {
        let mut frames = self
            .segments()
            .filter_map(|segment| Some((segment, segment.tasks.get(&key)?)))
            .flat_map(|(segment, (first, last))| [segment.frame(*first), segment.frame(*last)])
            .filter_map(|frame| frame?.task.filter(|task| task.agent == agent && task.id == id));
        let first = frames.next()?;
        Some(frame::Task { caller: first.caller, ..frames.next_back().unwrap_or(first) }.record())
    }

    /// The latest frame in the log that gives this context an owner.
    pub(crate) fn context(&self, key: u64) -> Option<Frame<'_>> {
        self.segments().rev().find_map(|segment| segment.frame(*segment.contexts.get(&key)?))
    }
}
