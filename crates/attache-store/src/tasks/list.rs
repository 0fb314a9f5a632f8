//! Lists the tasks at one agent on SQLite, latest first by the agent's timestamps.
//!
//! Each task row has the range of its timestamps and its count in columns, so a page and its total
//! need the bodies of only a few rows.

use super::rows::{self, TaskRow};
use crate::error::Result;

use crate::index::{self, Space};
use crate::log::frame::Task;
use crate::sql::{Db, Param, Row, params};
use crate::{TaskQuery, TaskRecord};

struct Listing<'a> {
    query: &'a TaskQuery,
    of_any_caller: bool,
    since: i64,
    page: Vec<TaskRecord>,
}

impl Listing<'_> {
    fn matches(&self, task: &Task<'_>) -> bool {
        let TaskQuery { agent, caller, context_id, states, .. } = self.query;
        (!task.gone && task.updated >= self.since && task.agent == agent)
            && (self.of_any_caller || task.caller == caller)
            && context_id.as_ref().is_none_or(|context| task.context == context)
            && (states.is_empty() || states.iter().any(|state| state.as_str() == task.state))
    }

    fn wants_state(&self, code: i64) -> bool {
        let states = &self.query.states;
        states.is_empty() || states.iter().any(|state| rows::state_code(state.as_str()) == code)
    }

    /// Adds what belongs on the page, and returns how many of the row's tasks match.
    fn add_row(&mut self, row: Option<Row>) -> Result<usize> {
        let Some(row) = row else { return Ok(0) };
        let tasks: Vec<_> =
            TaskRow::read(&row)?.tasks().filter(|task| self.matches(task)).collect();
        let after = self.query.after.as_ref().map(|(time, id)| (time.unix_millis(), id.as_str()));
        let is_after_cursor =
            |task: &&Task<'_>| after.is_none_or(|after| (task.updated, task.id) < after);
        self.page.extend(tasks.iter().filter(is_after_cursor).map(Task::record));
        self.page.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        self.page.truncate(self.query.limit);
        Ok(tasks.len())
    }

    /// Reads rows from the newest down, until no older one can have a task for the page.
    /// The rows are those that have `key` in `column`.
    fn fill(&mut self, db: &mut Db, column: &str, key: Param<'_>) -> Result<()> {
        let until = self.query.after.as_ref().map_or(i64::MAX, |(time, _)| time.unix_millis());
        let mut below = (i64::MAX, i64::MAX);
        let sql = format!(
            "SELECT newest, number, state FROM holdings
            WHERE listed > 0 AND {column} = ?1 AND (newest, number) < (?2, ?3) AND newest >= ?4
            AND oldest <= ?5 ORDER BY newest DESC, number DESC LIMIT 256"
        );
        loop {
            let rows = db.query(&sql, params![key, below.0, below.1, self.since, until])?;
            if rows.is_empty() {
                return Ok(());
            }
            for row in rows {
                below = (row.int("newest")?, row.int("number")?);
                let is_older = |last: &TaskRecord| below.0 < last.updated.unix_millis();
                if self.page.len() == self.query.limit && self.page.last().is_none_or(is_older) {
                    return Ok(());
                }
                if self.wants_state(row.int("state")?) {
                    self.add_row(rows::load(db, below.1)?)?;
                }
            }
        }
    }

    /// Counts the matches: from the `listed` column, except for rows that `since` cuts through.
    fn count(&self, db: &mut Db, holder: &[u8]) -> Result<usize> {
        let whole = "SELECT CAST(COALESCE(SUM(listed), 0) AS BIGINT) AS total FROM holdings
            WHERE listed > 0 AND holder = ?1 AND newest >= ?2 AND oldest >= ?2
            AND (?3 = 0 OR state = ?3)";
        let mut codes: Vec<_> =
            self.query.states.iter().map(|state| rows::state_code(state.as_str())).collect();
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
                total += TaskRow::read(&row)?.tasks().filter(|task| self.matches(task)).count();
            }
        }
        Ok(total)
    }
}

pub(crate) fn list(db: &mut Db, query: &TaskQuery) -> Result<(Vec<TaskRecord>, usize)> {
    let since = query.since.map_or(i64::MIN, |since| since.unix_millis());
    let mut listing = Listing { query, of_any_caller: false, since, page: Vec::new() };
    let mut total = 0;
    if let Some(context) = &query.context_id {
        let key = index::hash(&query.agent, context);
        index::search(db, Space::Contexts, key, i64::MAX, |db, number| {
            total += listing.add_row(rows::load(db, number)?)?;
            Ok(None::<()>)
        })?;
    } else {
        let holder = index::digest(&query.agent, &query.caller);
        listing.fill(db, "holder", Param::Bytes(&holder))?;
        total = listing.count(db, &holder)?;
    }
    Ok((listing.page, total))
}

pub(crate) fn of_any_caller(db: &mut Db, query: &TaskQuery) -> Result<Vec<TaskRecord>> {
    let mut listing = Listing { query, of_any_caller: true, since: i64::MIN, page: Vec::new() };
    for state in &query.states {
        listing.fill(db, "state", rows::state_code(state.as_str()).into())?;
    }
    Ok(listing.page)
}
