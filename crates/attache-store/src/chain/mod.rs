//! The hash chain of receipts: each closed receipt is hashed with the one before it.
//!
//! This file writes and prunes the chain. Receipts are kept as compressed lines of JSON, up to 128 to
//! a block, and the `index` leads to the blocks. Open receipts still change, so they are in a table
//! of their own. `search` reads receipts, `export` signs and writes them, and `verify` checks that.

pub(crate) mod export;
pub(crate) mod search;
pub(crate) mod verify;

use attache_protocol::Timestamp;

use crate::error::{Result, StoreError};
use crate::index::{self, Space, hash};
use crate::log::frame::{Frame, Summary};
use crate::sql::{Db, Row, params};
use crate::{EventSource, Failure, Receipt, sinks};

const RECEIPTS_PER_BLOCK: usize = 128;

pub(crate) type Hash = [u8; 32];

/// The hash of the chain after one more receipt.
fn link(previous: &Hash, receipt: &[u8]) -> Hash {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    context.update(previous);
    context.update(receipt);
    to_hash(context.finish().as_ref())
}

/// Bytes of another length give zeros, which verification then reports as an edit.
fn to_hash(bytes: &[u8]) -> Hash {
    bytes.try_into().unwrap_or_default()
}

/// The hash chain starts from zeros, which `head` holds as null.
fn read_hash(head: &Row, column: &str) -> Result<Hash> {
    Ok(head.optional_bytes(column)?.map_or_else(Hash::default, to_hash))
}

/// A key under which the index lists a receipt.
#[derive(Clone, Copy)]
enum Label<'a> {
    Id(&'a str),
    Task(&'a str),
    Root(&'a str),
    Team(&'a str),
    Error(&'a str),
    Agent(&'a str),
    Caller(&'a str),
    Both { agent: &'a str, caller: &'a str },
}

const ANY_ERROR: &str = "any";

impl Label<'_> {
    fn hash(self) -> u64 {
        match self {
            Self::Id(id) => hash("#i", id),
            Self::Task(id) => hash("#t", id),
            Self::Root(id) => hash("#r", id),
            Self::Team(name) => hash("#m", name),
            Self::Error(name) => hash("#e", name),
            Self::Agent(name) => hash("#a", name),
            Self::Caller(name) => hash("#c", name),
            Self::Both { agent, caller } => hash(agent, caller),
        }
    }
}

/// The labels of the fields that follow a receipt's id, which a frame's summary lacks. They are found
/// without parsing the JSON.
fn labels_in<'a>(json: &'a [u8], id: &str) -> [Option<Label<'a>>; 3] {
    let mut rest = json.get(r#"{"id":""#.len() + id.len()..).unwrap_or_default();
    let mut take = |start: &str| {
        let value = rest.strip_prefix(start.as_bytes())?;
        let (text, after) = value.split_at(value.iter().position(|byte| *byte == b'"')?);
        rest = after;
        str::from_utf8(text).ok()
    };
    [
        take(r#"","root":""#).map(Label::Root),
        take(r#"","team":""#).map(Label::Team),
        take(r#"","callerTeam":""#).map(Label::Team),
    ]
}

/// The row of `head`: the newest end of the chain, and the last number given to a task row.
pub(crate) struct Head {
    pub(crate) blocks: i64,
    pub(crate) receipts: i64,
    chain: Hash,
    pub(crate) task_rows: i64,
}

impl Head {
    pub(crate) fn read(db: &mut Db) -> Result<Self> {
        let row = db.one("SELECT blocks, receipts, chain, holdings FROM head", &[])?;
        let chain = read_hash(&row, "chain")?;
        Ok(Self {
            blocks: row.int("blocks")?,
            receipts: row.int("receipts")?,
            chain,
            task_rows: row.int("holdings")?,
        })
    }

    pub(crate) fn write(&self, db: &mut Db) -> Result<()> {
        let sql = "UPDATE head SET blocks = ?1, receipts = ?2, chain = ?3, holdings = ?4";
        db.send(sql, params![self.blocks, self.receipts, &self.chain, self.task_rows])
    }

    /// Adds closed receipts to the chain.
    fn extend(&mut self, db: &mut Db, receipts: &[(&Summary<'_>, &[u8])]) -> Result<()> {
        let (mut postings, mut lines) = (Vec::with_capacity(receipts.len() * 3), Vec::new());
        for block in receipts.chunks(RECEIPTS_PER_BLOCK) {
            self.blocks = index::next_target(self.blocks)?;
            let mut add_posting =
                |label: Label<'_>| postings.push(index::posting(label.hash(), self.blocks));
            let (previous, mut last_pair) = (self.chain, None);
            lines.clear();
            for (receipt, json) in block {
                self.chain = link(&self.chain, json);
                lines.extend_from_slice(json);
                lines.push(b'\n');
                add_posting(Label::Id(receipt.id));
                receipt.task.into_iter().for_each(|id| add_posting(Label::Task(id)));
                labels_in(json, receipt.id).into_iter().flatten().for_each(&mut add_posting);
                if let Some(name) = receipt.error {
                    add_posting(Label::Error(name));
                    add_posting(Label::Error(ANY_ERROR));
                }
                let (agent, caller) = (receipt.agent, receipt.caller);
                if last_pair.replace((agent, caller)) != Some((agent, caller)) {
                    add_posting(Label::Agent(agent));
                    if let Some(caller) = caller {
                        add_posting(Label::Caller(caller));
                        add_posting(Label::Both { agent, caller });
                    }
                }
            }
            let times = || block.iter().map(|(receipt, _)| receipt.time);
            let (oldest, newest) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
            let packed = lz4_flex::compress_prepend_size(&lines);
            db.send(
                "INSERT INTO blocks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                params![
                    self.blocks,
                    self.receipts,
                    oldest,
                    newest,
                    &previous,
                    &self.chain,
                    &packed
                ],
            )?;
            self.receipts += block.len() as i64;
        }
        index::add(db, Space::Receipts, postings)
    }

    /// Stores the receipts of a batch, each with the id of its gateway. Open ones wait outside the
    /// chain, since they will change.
    pub(crate) fn apply<'a>(
        &mut self,
        db: &mut Db,
        frames: impl ExactSizeIterator<Item = (i64, &'a Frame<'a>)>,
    ) -> Result<()> {
        let mut closed = Vec::with_capacity(frames.len());
        let mut open = std::collections::HashMap::new();
        for (gateway, frame) in frames {
            let Some(receipt) = &frame.receipt else { continue };
            if receipt.open {
                let stored = open.get(receipt.id).map_or(receipt.replaces, |(_, _, _, was)| *was);
                open.insert(receipt.id, (closed.len(), gateway, frame.json, stored));
                continue;
            }
            // A short stream opens and closes within one batch, and then needs no row at all.
            if receipt.replaces && open.remove(receipt.id).is_none_or(|(.., stored)| stored) {
                db.send("DELETE FROM open_receipts WHERE id = ?1", params![receipt.id])?;
            }
            closed.push((receipt, frame.json));
        }
        for (id, (place, gateway, json, _)) in open {
            let block = self.blocks + place.div_ceil(RECEIPTS_PER_BLOCK) as i64;
            let sql = "INSERT INTO open_receipts VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT (id) DO UPDATE SET body = ?5";
            db.send(sql, params![id, gateway, block, self.receipts + place as i64, json])?;
        }
        self.extend(db, &closed)
    }
}

/// Closes the receipts that a gateway left open, with `InterruptedError`.
pub(crate) fn interrupt(db: &mut Db, gateway: i64) -> Result<()> {
    let sql = "SELECT body FROM open_receipts WHERE gateway = ?1 ORDER BY earlier, id";
    let mut receipts = Vec::new();
    for row in db.query(sql, params![gateway])? {
        let error = Failure { name: "InterruptedError".into(), upstream: None, inbound: None };
        // Edited as JSON, so that the fields of a newer gateway's receipt are kept.
        let mut fields: serde_json::Map<_, _> = serde_json::from_slice(row.bytes("body")?)?;
        fields.shift_remove("open");
        fields.insert("error".into(), serde_json::to_value(error)?);
        fields.insert("detail".into(), "the gateway stopped before the call ended".into());
        let json = serde_json::to_vec(&fields)?;
        let receipt: Receipt = serde_json::from_slice(&json)?;
        receipts.push((json, receipt));
    }
    if receipts.is_empty() {
        return Ok(());
    }
    let summaries: Vec<_> = receipts.iter().map(|(_, receipt)| Summary::of(receipt)).collect();
    let lines: Vec<_> = summaries.iter().zip(receipts.iter().map(|(json, _)| &json[..])).collect();
    let mut head = Head::read(db)?;
    head.extend(db, &lines)?;
    head.write(db)?;
    db.send("DELETE FROM open_receipts WHERE gateway = ?1", params![gateway])
}

struct Block {
    /// How many receipts came before this block.
    earlier: i64,
    previous: Hash,
    chain: Hash,
    text: String,
}

impl Block {
    fn load(db: &mut Db, number: i64) -> Result<Option<Self>> {
        Self::load_within(db, number, (i64::MIN, i64::MAX))
    }

    /// `None` also if all its receipts are earlier or all are later than these times.
    fn load_within(db: &mut Db, number: i64, (since, until): (i64, i64)) -> Result<Option<Self>> {
        let sql = "SELECT earlier, previous, chain, lines FROM blocks
            WHERE number = ?1 AND newest >= ?2 AND oldest <= ?3";
        let Some(row) = db.first(sql, params![number, since, until])? else { return Ok(None) };
        let text = lz4_flex::decompress_size_prepended(row.bytes("lines")?)
            .map_err(StoreError::damaged)?;
        Ok(Some(Self {
            earlier: row.int("earlier")?,
            previous: to_hash(row.bytes("previous")?),
            chain: to_hash(row.bytes("chain")?),
            text: String::from_utf8(text).map_err(StoreError::damaged)?,
        }))
    }
}

/// The number of the oldest block, or of the next one if there is none.
pub(crate) fn first_block(db: &mut Db) -> Result<i64> {
    let sql = "SELECT COALESCE((SELECT MIN(number) FROM blocks), blocks + 1) AS first FROM head";
    db.one(sql, &[])?.int("first")
}

/// Removes some receipts from the old end, stopping at the first that is not before `before`, or
/// that a sink has yet to get. Returns how many.
pub(crate) fn prune(db: &mut Db, before: Timestamp) -> Result<u64> {
    #[derive(serde::Deserialize)]
    struct Dated {
        time: Timestamp,
    }
    let delivered = sinks::delivered_to_all(db, EventSource::Receipts)?;
    let sql = "SELECT number, earlier, newest FROM blocks ORDER BY number LIMIT 128";
    // Prune up to the last block that is old as a whole, or else within the first block.
    let mut number = None;
    for row in db.query(sql, &[])? {
        let is_old = row.int("newest")? < before.unix_millis() && row.int("earlier")? < delivered;
        if is_old || number.is_none() {
            number = Some(row.int("number")?);
        }
        if !is_old {
            break;
        }
    }
    let Some(number) = number else { return Ok(0) };
    let Some(block) = Block::load(db, number)? else { return Ok(0) };
    let (mut pruned, mut chain, mut rest) = (block.earlier, block.previous, block.text.as_str());
    while let Some((line, after)) = rest.split_once('\n')
        && pruned < delivered
        && serde_json::from_str::<Dated>(line)?.time < before
    {
        (pruned, chain, rest) = (pruned + 1, link(&chain, line.as_bytes()), after);
    }
    if pruned == block.earlier {
        return Ok(0);
    }
    let kept = number + i64::from(rest.is_empty());
    db.send("DELETE FROM blocks WHERE number < ?1", params![kept])?;
    db.send("DELETE FROM checkpoints WHERE block < ?1", params![kept])?;
    db.send(
        "UPDATE blocks SET earlier = ?2, previous = ?3, lines = ?4 WHERE number = ?1",
        params![number, pruned, &chain, &lz4_flex::compress_prepend_size(rest.as_bytes())],
    )?;
    let earlier = db.one("SELECT pruned FROM head", &[])?.int("pruned")?;
    db.send("UPDATE head SET pruned = ?1, pruned_chain = ?2", params![pruned, &chain])?;
    Ok(pruned.abs_diff(earlier))
}
