//! One caller's tasks at one agent, read from as few rows of `holdings` as will do.

use crate::error::Result;
use crate::holdings::{self, Holding};
use crate::index::{self, Space};
use crate::log::frame::Task;
use crate::sql::{Db, Row, params};
use crate::{TaskQuery, TaskRecord};

struct Listing<'a> {
    query: &'a TaskQuery,
    since: i64,
    page: Vec<TaskRecord>,
}

impl Listing<'_> {
    fn matches(&self, task: &Task<'_>) -> bool {
        let TaskQuery { agent, caller, context_id, states, .. } = self.query;
        (!task.gone && task.updated >= self.since && task.agent == agent && task.caller == caller)
            && context_id.as_ref().is_none_or(|context| task.context == context)
            && (states.is_empty() || states.iter().any(|state| state.as_str() == task.state))
    }

    fn allows(&self, code: i64) -> bool {
        let states = &self.query.states;
        states.is_empty() || states.iter().any(|state| holdings::state_code(state.as_str()) == code)
    }

    /// Adds what belongs on the page, and returns how many of the row's tasks match.
    fn offer(&mut self, row: Option<Row>) -> Result<usize> {
        let Some(row) = row else { return Ok(0) };
        let tasks: Vec<_> =
            Holding::read(&row)?.tasks().filter(|task| self.matches(task)).collect();
        let after = self.query.after.as_ref().map(|(time, id)| (time.unix_millis(), id.as_str()));
        let is_due = |task: &&Task<'_>| after.is_none_or(|after| (task.updated, task.id) < after);
        self.page.extend(tasks.iter().filter(is_due).map(Task::record));
        self.page.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        self.page.truncate(self.query.limit);
        Ok(tasks.len())
    }

    fn fill(&mut self, db: &mut Db, holder: &[u8]) -> Result<()> {
        let until = self.query.after.as_ref().map_or(i64::MAX, |(time, _)| time.unix_millis());
        let mut below = (i64::MAX, i64::MAX);
        let sql = "SELECT newest, number, state FROM holdings
            WHERE listed > 0 AND holder = ?1 AND (newest, number) < (?2, ?3) AND newest >= ?4
            AND oldest <= ?5 ORDER BY newest DESC, number DESC LIMIT 256";
        loop {
            let rows = db.query(sql, params![holder, below.0, below.1, self.since, until])?;
            if rows.is_empty() {
                return Ok(());
            }
            for row in rows {
                below = (row.int("newest")?, row.int("number")?);
                let is_older = |last: &TaskRecord| below.0 < last.updated.unix_millis();
                if self.page.len() == self.query.limit && self.page.last().is_none_or(is_older) {
                    return Ok(());
                }
                if self.allows(row.int("state")?) {
                    self.offer(holdings::load(db, below.1)?)?;
                }
            }
        }
    }

    fn count(&self, db: &mut Db, holder: &[u8]) -> Result<usize> {
        let whole = "SELECT CAST(COALESCE(SUM(listed), 0) AS BIGINT) AS total FROM holdings
            WHERE listed > 0 AND holder = ?1 AND newest >= ?2 AND oldest >= ?2
            AND (?3 = 0 OR state = ?3)";
        let mut codes: Vec<_> =
            self.query.states.iter().map(|state| holdings::state_code(state.as_str())).collect();
        codes.sort_unstable();
        codes.dedup();
        let mut total = 0;
        for code in if codes.is_empty() { vec![0] } else { codes } {
            total += db.one(whole, params![holder, self.since, code])?.int("total")? as usize;
        }
        if self.query.since.is_some() {
            let partly = "SELECT body FROM holdings
                WHERE listed > 0 AND holder = ?1 AND newest >= ?2 AND oldest + 0 < ?2";
            for row in db.query(partly, params![holder, self.since])? {
                total += Holding::read(&row)?.tasks().filter(|task| self.matches(task)).count();
            }
        }
        Ok(total)
    }
}

pub(crate) fn list(db: &mut Db, query: &TaskQuery) -> Result<(Vec<TaskRecord>, usize)> {
    let since = query.since.map_or(i64::MIN, |since| since.unix_millis());
    let mut listing = Listing { query, since, page: Vec::new() };
    let mut total = 0;
    if let Some(context) = &query.context_id {
        let key = index::hash(&query.agent, context);
        index::search(db, Space::Contexts, key, i64::MAX, |db, number| {
            total += listing.offer(holdings::load(db, number)?)?;
            Ok(None::<()>)
        })?;
    } else {
        let holder = index::digest(&query.agent, &query.caller);
        listing.fill(db, &holder)?;
        total = listing.count(db, &holder)?;
    }
    Ok((listing.page, total))
}
