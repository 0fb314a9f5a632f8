//! Exports the hash chain as JSON Lines, with the signed checkpoints that `verify` checks.
//!
//! A checkpoint signs the chain's hash at one point. `maintenance` stores one periodically, and each
//! export gets a fresh one at its start and at its end.

use attache_protocol::Timestamp;
use attache_protocol::card::SigningKey;
use serde::{Deserialize, Serialize};

use super::{Block, Hash, Head, first_block, link, read_hash};
use crate::Page;
use crate::error::{Result, StoreError};
use crate::sql::{Db, params};

pub(super) const FORMAT: &str = "attache-receipts/1";
const LINES_PER_PAGE: usize = 2000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    Start,
    Periodic,
    End,
}

/// Says that the chain's hash was `chain` after `seq` receipts.
#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) format: String,
    pub(super) role: Role,
    pub(super) seq: i64,
    pub(super) chain: String,
    pub(super) time: Timestamp,
}

/// A JWS whose payload is the text of `checkpoint`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Signed {
    pub(super) checkpoint: Box<serde_json::value::RawValue>,
    pub(super) protected: String,
    pub(super) signature: String,
}

fn sign(key: &SigningKey, role: Role, seq: i64, chain: &Hash) -> Result<String> {
    let (format, chain, time) = (FORMAT.into(), hex::encode(chain), Timestamp::now());
    let checkpoint =
        serde_json::value::to_raw_value(&Checkpoint { format, role, seq, chain, time })?;
    let jws = key.sign_jws(checkpoint.get().as_bytes(), None).map_err(StoreError::new)?;
    let signed = Signed { checkpoint, protected: jws.protected, signature: jws.signature };
    Ok(serde_json::to_string(&signed)?)
}

/// Stores a checkpoint for the newest block, unless it has one.
pub(crate) fn checkpoint(db: &mut Db, key: &SigningKey) -> Result<()> {
    let head = Head::read(db)?;
    let sql = "SELECT COALESCE(MAX(block), 0) AS block FROM checkpoints";
    let signed = db.one(sql, &[])?.int("block")?;
    if head.blocks > signed && head.blocks >= first_block(db)? {
        let line = sign(key, Role::Periodic, head.receipts, &head.chain)?;
        db.execute("INSERT INTO checkpoints VALUES (?1, ?2)", params![head.blocks, &line])?;
    }
    Ok(())
}

/// The `seq` and `chain` fields, which replace a receipt's closing brace in an export.
pub(super) fn ending(seq: i64, chain: &Hash) -> String {
    format!(r#","seq":{seq},"chain":"{}"}}"#, hex::encode(chain))
}

/// The first page has no `cursor`, and begins after the receipt `after`, or with the oldest.
pub(crate) fn page(
    db: &mut Db,
    key: &SigningKey,
    cursor: Option<&str>,
    after: Option<i64>,
) -> Result<Page<String>> {
    let head = Head::read(db)?;
    let start = db.one("SELECT pruned, pruned_chain FROM head", &[])?;
    let (pruned, pruned_chain) = (start.int("pruned")?, read_hash(&start, "pruned_chain")?);
    let (mut items, after) = (Vec::new(), after.filter(|_| cursor.is_none()).unwrap_or(pruned));
    let mut number = if let Some(cursor) = cursor {
        let parsed = cursor.split_once('.').and_then(|(number, seq)| {
            Some((i64::from(number.parse::<u32>().ok()?), seq.parse::<i64>().ok()?))
        });
        let is_known = |(number, _): &(i64, i64)| (1..=head.blocks).contains(number);
        let (number, seq) = parsed.filter(is_known).ok_or_else(StoreError::bad_cursor)?;
        if seq < pruned {
            return Err(StoreError::bad_input(
                "receipts were pruned while they were being exported; start the export again",
            ));
        }
        number
    } else {
        check_start(after, pruned, head.receipts)?;
        let number = block_after(db, after, &head)?;
        let chain = match Block::load(db, number)? {
            _ if after == pruned => pruned_chain,
            Some(block) => {
                let before = block.text.lines().take((after - block.earlier).max(0) as usize);
                before.fold(block.previous, |chain, line| link(&chain, line.as_bytes()))
            }
            None => head.chain,
        };
        items.push(sign(key, Role::Start, after, &chain)?);
        number
    };
    while number <= head.blocks {
        // A missing block leaves a gap in the export, where verification finds it.
        if let Some(block) = Block::load(db, number)? {
            if items.len() >= LINES_PER_PAGE {
                return Ok(Page { items, next: Some(format!("{number}.{}", block.earlier)) });
            }
            items.extend(lines(&block).filter(|(seq, _)| *seq > after).map(|(_, line)| line));
        }
        let signed = db.first("SELECT line FROM checkpoints WHERE block = ?1", params![number])?;
        items.extend(signed.map(|row| row.text("line")).transpose()?);
        number += 1;
    }
    items.push(sign(key, Role::End, head.receipts, &head.chain)?);
    Ok(Page { items, next: None })
}

fn check_start(after: i64, pruned: i64, newest: i64) -> Result<()> {
    let problem = match after {
        _ if after < pruned => format!(
            "the receipts up to {pruned} have been pruned; go on with --after {pruned}, and raise --retention to keep them longer"
        ),
        _ if after > newest => format!(
            "the newest receipt is {newest}; give --after a `seq` from this gateway's export"
        ),
        _ => return Ok(()),
    };
    Err(StoreError::bad_input(problem))
}

/// The block that has the receipt after `seq`, found by halving, since `earlier` has no index.
fn block_after(db: &mut Db, seq: i64, head: &Head) -> Result<i64> {
    if seq >= head.receipts {
        return Ok(head.blocks + 1);
    }
    let sql = "SELECT earlier FROM blocks WHERE number >= ?1 ORDER BY number LIMIT 1";
    let (mut low, mut high) = (first_block(db)?, head.blocks);
    while low < high {
        let middle = low + (high - low + 1) / 2;
        if db.one(sql, params![middle])?.int("earlier")? <= seq {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    Ok(low)
}

/// Up to `most` of the receipts after `seq`, each with its own `seq`, as an export has them.
pub(crate) fn lines_after(db: &mut Db, seq: i64, most: usize) -> Result<Vec<(i64, String)>> {
    let (head, mut found) = (Head::read(db)?, Vec::new());
    for number in block_after(db, seq, &head)?..=head.blocks {
        found.extend(Block::load(db, number)?.iter().flat_map(lines).filter(|line| line.0 > seq));
        if found.len() >= most {
            break;
        }
    }
    found.truncate(most);
    Ok(found)
}

fn lines(block: &Block) -> impl Iterator<Item = (i64, String)> {
    let mut chain = block.previous;
    let mut lines = (block.earlier + 1..).zip(block.text.lines()).peekable();
    std::iter::from_fn(move || {
        let (seq, line) = lines.next()?;
        // Use the stored hash for a block's last line. Computing it would hide an edit of the block.
        chain = if lines.peek().is_some() { link(&chain, line.as_bytes()) } else { block.chain };
        Some((seq, [line.strip_suffix('}').unwrap_or(line), &ending(seq, &chain)].concat()))
    })
}
