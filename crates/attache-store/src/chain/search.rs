//! Finds receipts by id or by filter, the last stored first.
//!
//! The index narrows a search to some blocks, and each line of those is then checked against the
//! filter. Open receipts come from their own table, and are merged into the order.

use attache_protocol::TaskState;

use super::{ANY_ERROR, Block, Head, Label, first_block};
use crate::error::{Result, StoreError};
use crate::index::{self, Space};
use crate::sql::{Db, params};
use crate::{CallSide, Page, Receipt, ReceiptFilter};

const ANY_RULE: &str = "any";

/// A receipt's position in a list, which is also the cursor. An open receipt sorts directly after
/// the closed one that was newest when it opened.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    seq: i64,
    /// Empty for a closed receipt.
    open_id: String,
    block: i64,
}

impl Place {
    fn parse(cursor: &str) -> Option<Self> {
        let (block, rest) = cursor.split_once('.')?;
        let (seq, open_id) = rest.split_once('.')?;
        let block = block.parse::<u32>().ok()?.into();
        Some(Self {
            seq: seq.parse().ok().filter(|seq| *seq >= 0)?,
            open_id: open_id.into(),
            block,
        })
    }

    /// Whether the closed receipt numbered `seq` is older than this position.
    fn is_after(&self, seq: i64) -> bool {
        (seq, "") < (self.seq, self.open_id.as_str())
    }
}

struct Search<'a> {
    filter: &'a ReceiptFilter,
    /// Text that a matching line must hold, which is quicker to look for than to parse the line.
    needles: Vec<String>,
    /// The filter's state, as receipts spell it.
    state: Option<String>,
    from: Place,
    wanted: usize,
}

type Found = Vec<(Place, Receipt)>;

impl Search<'_> {
    fn read(&self, line: &str) -> Result<Option<Receipt>> {
        if !self.needles.iter().all(|needle| line.contains(needle)) {
            return Ok(None);
        }
        let receipt: Receipt = serde_json::from_str(line)?;
        let ReceiptFilter { agent, caller, task, root, error, since, until, .. } = self.filter;
        let failure = receipt.error.as_ref();
        let matches = agent.as_ref().is_none_or(|agent| *agent == receipt.agent)
            && self.filter.team.as_ref().is_none_or(|team| receipt.concerns(team))
            && (caller.is_none() || *caller == receipt.caller)
            && (task.is_none() || *task == receipt.task_id)
            && root
                .as_ref()
                .is_none_or(|root| root == receipt.root.as_ref().unwrap_or(&receipt.id))
            && error.as_ref().is_none_or(|name| {
                failure.is_some_and(|failure| name == ANY_ERROR || *name == failure.name)
            })
            && self.filter.failed.is_none_or(|failed| failed == receipt.has_failed())
            && self.has_version(&receipt)
            && (self.state.is_none() || self.state == receipt.state)
            && self.filter.rule.as_ref().is_none_or(|name| {
                receipt.rules.iter().any(|rule| name == ANY_RULE || *name == rule.name)
            })
            && since.is_none_or(|since| receipt.time >= since)
            && until.is_none_or(|until| receipt.time < until);
        Ok(matches.then_some(receipt))
    }

    fn has_version(&self, receipt: &Receipt) -> bool {
        let Some(version) = &self.filter.version else { return true };
        [(CallSide::Inbound, &receipt.inbound), (CallSide::Upstream, &receipt.upstream)]
            .into_iter()
            .filter(|(side, _)| self.filter.side.is_none_or(|wanted| wanted == *side))
            .any(|(_, leg)| leg.as_ref().is_some_and(|leg| leg.version == *version))
    }

    /// The label that is likely to lead to the fewest blocks.
    fn label(&self) -> Option<Label<'_>> {
        let ReceiptFilter { agent, caller, task, error, .. } = self.filter;
        let by_name = match (agent.as_deref(), caller.as_deref()) {
            (Some(agent), Some(caller)) => Some(Label::Both { agent, caller }),
            (agent, caller) => agent.map(Label::Agent).or(caller.map(Label::Caller)),
        };
        let by_name = by_name.or(self.filter.team.as_deref().map(Label::Team));
        task.as_deref().map(Label::Task).or(error.as_deref().map(Label::Error)).or(by_name)
    }

    /// The filter's times in milliseconds.
    fn times(&self) -> (i64, i64) {
        let ReceiptFilter { since, until, .. } = self.filter;
        (
            since.map_or(i64::MIN, |time| time.unix_millis()),
            until.map_or(i64::MAX, |time| time.unix_millis()),
        )
    }

    /// The first and the last block that may hold a match, if any may.
    fn range(&self, db: &mut Db) -> Result<Option<(i64, i64)>> {
        let ReceiptFilter { since, until, .. } = self.filter;
        if since.is_none() && until.is_none() {
            return Ok(Some((first_block(db)?, Head::read(db)?.blocks.min(self.from.block))));
        }
        let (since, until) = self.times();
        // `+ 0` makes the planner use the index on time, and not walk the primary key.
        let sql = "SELECT MIN(number + 0) AS first, MAX(number + 0) AS last FROM blocks
            WHERE newest >= ?1 AND oldest <= ?2";
        let row = db.one(sql, params![since, until])?;
        let range = row.optional_int("first")?.zip(row.optional_int("last")?);
        Ok(range.map(|(first, last)| (first, last.min(self.from.block))))
    }

    /// The newest matches in the hash chain, newest first.
    fn closed(&self, db: &mut Db) -> Result<Found> {
        let Some(root) = &self.filter.root else { return self.closed_under(db, self.label()) };
        // A chain's first call does not name a root, so it is listed only under its own id.
        let mut found = self.closed_under(db, Some(Label::Root(root)))?;
        found.extend(self.closed_under(db, Some(Label::Id(root)))?);
        found.sort_by(|(a, _), (b, _)| b.cmp(a));
        found.dedup_by(|(a, _), (b, _)| a == b);
        Ok(found)
    }

    fn closed_under(&self, db: &mut Db, label: Option<Label<'_>>) -> Result<Found> {
        let Some((first, last)) = self.range(db)? else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        let mut visit = |db: &mut Db, number: i64| {
            if number < first {
                return Ok(Some(()));
            }
            // A long call is stored far from its start, so the range has blocks of other times too.
            let Some(block) = Block::load_within(db, number, self.times())? else {
                return Ok(None);
            };
            let lines: Vec<_> = (block.earlier + 1..).zip(block.text.lines()).collect();
            for (seq, line) in lines.into_iter().rev().filter(|(seq, _)| self.from.is_after(*seq)) {
                let place = Place { seq, open_id: String::new(), block: number };
                found.extend(self.read(line)?.map(|receipt| (place, receipt)));
                if found.len() == self.wanted {
                    return Ok(Some(()));
                }
            }
            Ok(None)
        };
        if let Some(label) = label {
            index::search(db, Space::Receipts, label.hash(), last + 1, visit)?;
        } else {
            (first..=last).rev().find_map(|number| visit(db, number).transpose()).transpose()?;
        }
        Ok(found)
    }

    /// The open receipts that follow the closed one numbered `lowest`, or a later one.
    fn open(&self, db: &mut Db, lowest: i64) -> Result<Found> {
        let sql = "SELECT earlier, id, block, body FROM open_receipts
            WHERE (earlier, id) < (?1, ?2) AND earlier >= ?3
            ORDER BY earlier DESC, id DESC LIMIT 256";
        let (mut found, mut from) = (Vec::new(), self.from.clone());
        while found.len() < self.wanted {
            let rows = db.query(sql, params![from.seq, &from.open_id, lowest])?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                from = Place {
                    seq: row.int("earlier")?,
                    open_id: row.text("id")?,
                    block: row.int("block")?,
                };
                found.extend(self.read(&row.text("body")?)?.map(|receipt| (from.clone(), receipt)));
            }
        }
        Ok(found)
    }
}

pub(crate) fn list(db: &mut Db, filter: &ReceiptFilter) -> Result<Page<Receipt>> {
    let from = match &filter.cursor {
        Some(cursor) => Place::parse(cursor).ok_or_else(StoreError::bad_cursor)?,
        None => Place { seq: i64::MAX, open_id: String::new(), block: i64::MAX },
    };
    let limit = filter.limit.unwrap_or(50).clamp(1, 1000);
    let state = filter.state.as_deref().map(|name| TaskState::from_name(name).to_string());
    let ReceiptFilter { agent, caller, task, root, team, version, .. } = filter;
    let texts = [agent, caller, task, root, team, version, &state].into_iter().flatten();
    let mut needles = texts.map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    needles.extend(filter.error.as_ref().map(|_| r#""error":{"#.to_owned()));
    needles.extend(filter.rule.as_ref().map(|_| r#""rules":["#.to_owned()));
    let search = Search { filter, needles, state, from, wanted: limit + 1 };

    let mut found = search.closed(db)?;
    let lowest = found.get(limit).map_or(0, |(place, _)| place.seq);
    found.extend(search.open(db, lowest)?);
    found.sort_by(|(a, _), (b, _)| b.cmp(a));
    let next = (found.len() > limit).then(|| {
        let Place { block, seq, open_id } = &found[limit - 1].0;
        format!("{block}.{seq}.{open_id}")
    });
    Ok(Page { items: found.into_iter().take(limit).map(|(_, receipt)| receipt).collect(), next })
}

pub(crate) fn by_id(db: &mut Db, id: &str) -> Result<Option<Receipt>> {
    if let Some(row) = db.first("SELECT body FROM open_receipts WHERE id = ?1", params![id])? {
        return Ok(Some(serde_json::from_slice(row.bytes("body")?)?));
    }
    let start = format!(r#"{{"id":{},"#, serde_json::to_string(id)?);
    index::search(db, Space::Receipts, Label::Id(id).hash(), i64::MAX, |db, number| {
        let Some(block) = Block::load(db, number)? else { return Ok(None) };
        let line = block.text.lines().rfind(|line| line.starts_with(&start));
        Ok(line.map(serde_json::from_str).transpose()?)
    })
}
