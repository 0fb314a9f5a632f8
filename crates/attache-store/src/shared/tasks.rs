//! Tasks and the owners of contexts on PostgreSQL: one row for each, which any gateway can write.
//!
//! SQLite packs many tasks into a row instead, which is smaller but needs a single writer.

use std::collections::HashMap;
use std::sync::Arc;

use attache_protocol::{TaskState, Timestamp};

use super::Shared;
use super::batch::at_place;
use crate::engine::Engine;
use crate::error::Result;
use crate::index::{digest, hash};
use crate::log::frame::{Claim, Task};
use crate::sql::{Db, Param, Row, params};
use crate::{TaskQuery, TaskRecord};

const ROWS_PER_PRUNE: i64 = 4096;
const RECORD: &str = "task, agent, id, caller, context_id, state, updated, gone";

/// The arguments of `attache_save_tasks`: a column for each field.
#[derive(Default)]
pub(super) struct Changes {
    /// The digests of the task, its holder and its context.
    digests: [Vec<Vec<u8>>; 3],
    /// `updated`, `stored` and `gone`.
    numbers: [Vec<i64>; 3],
    /// The state, the agent, the id, the caller and the context's id.
    texts: [Vec<Vec<u8>>; 5],
    /// The digests of a context, of its new owner, and of the task that brought it, if one did.
    owners: [Vec<Vec<u8>>; 3],
}

pub(super) fn push_row<T, const N: usize>(columns: &mut [Vec<T>; N], row: [T; N]) {
    columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
}

impl Changes {
    /// Each task may be added only once. `earlier_contexts` are those that it had before its last.
    pub(super) fn add_task(&mut self, task: &Task<'_>, earlier_contexts: &[&str], stored: i64) {
        let Task { agent, id, caller, context, state, updated, gone } = *task;
        let (key, holder) = (digest(agent, id), digest(agent, caller));
        for context in earlier_contexts.iter().chain([&context]).filter(|it| !it.is_empty()) {
            push_row(&mut self.owners, [digest(agent, context), holder.clone(), key.clone()]);
        }
        push_row(&mut self.digests, [key, holder, digest(agent, context)]);
        push_row(&mut self.numbers, [updated, stored, gone.into()]);
        push_row(&mut self.texts, [state, agent, id, caller, context].map(Vec::from));
    }

    pub(super) fn add_owner(&mut self, Claim { agent, context, caller }: Claim<'_>) {
        if !context.is_empty() {
            push_row(&mut self.owners, [digest(agent, context), digest(agent, caller), Vec::new()]);
        }
    }

    pub(super) fn params(&self) -> Vec<Param<'_>> {
        let numbers = self.numbers.iter().map(|column| Param::Ints(column));
        let rest = self.texts.iter().chain(&self.owners).map(|column| Param::Blobs(column));
        self.digests.iter().map(|column| Param::Blobs(column)).chain(numbers).chain(rest).collect()
    }
}

fn record(row: &Row) -> Result<TaskRecord> {
    Ok(TaskRecord {
        agent: row.text("agent")?,
        id: row.text("id")?,
        caller: row.text("caller")?,
        context_id: row.text("context_id")?,
        state: TaskState::from_name(&row.text("state")?),
        updated: Timestamp::from_unix_millis(row.int("updated")?),
        gone: row.int("gone")? != 0,
    })
}

pub(crate) async fn look_up(
    engine: &Arc<Engine>,
    shared: &Shared,
    agent: &str,
    id: &str,
) -> Result<Option<TaskRecord>> {
    shared.tasks.ask(engine, digest(agent, id)).await
}

pub(super) fn look_up_all(db: &mut Db, keys: &[Vec<u8>]) -> Result<Vec<Option<TaskRecord>>> {
    let rows =
        db.call(&format!("SELECT {RECORD} FROM attache_tasks(?1)"), &[Param::Blobs(keys)])?;
    let found = rows.iter().map(|row| Ok((row.bytes("task")?, record(row)?)));
    let found = found.collect::<Result<HashMap<_, _>>>()?;
    Ok(keys.iter().map(|key| found.get(&key[..]).cloned()).collect())
}

pub(crate) fn exists(db: &mut Db, agent: &str, id: &str) -> Result<bool> {
    Ok(db.first("SELECT gone FROM tasks WHERE task = ?1", params![&digest(agent, id)])?.is_some())
}

/// Whether the caller is among the context's owners. One that has none becomes the caller's.
pub(crate) async fn claim(engine: &Arc<Engine>, shared: &Shared, claim: Claim<'_>) -> Result<bool> {
    let Claim { agent, context, caller } = claim;
    let unstored = {
        let log = engine.log.lock();
        log.context(hash(agent, context)).map(|_| log.end())
    };
    // An entry that came first must get its context first.
    if let Some(end) = unstored {
        engine.wait_until_stored(end).await?;
    }
    shared.claims.ask(engine, [digest(agent, context), digest(agent, caller)]).await
}

pub(super) fn claim_all(db: &mut Db, claims: &[[Vec<u8>; 2]]) -> Result<Vec<bool>> {
    let mut columns = [Vec::new(), Vec::new()];
    claims.iter().for_each(|claim| push_row(&mut columns, claim.clone()));
    let sql = "SELECT attache_claim(?1, ?2) AS place";
    let mut owns = vec![false; claims.len()];
    for row in db.call(sql, &[Param::Blobs(&columns[0]), Param::Blobs(&columns[1])])? {
        *at_place(&mut owns, &row)? = true;
    }
    Ok(owns)
}

/// A page of the tasks that are not gone, and how many match in all.
pub(crate) fn list(db: &mut Db, query: &TaskQuery) -> Result<(Vec<TaskRecord>, usize)> {
    // Each statement is planned for its values, so a condition that is not asked for drops out.
    const MATCHES: &str = "FROM tasks WHERE gone = 0 AND holder = ?1 AND updated >= ?2
        AND (?3 = '' OR context = ?3) AND (cardinality(?4) = 0 OR state = ANY (?4))";
    let holder = digest(&query.agent, &query.caller);
    let since = query.since.map_or(i64::MIN, |since| since.unix_millis());
    let context = query.context_id.as_ref().map(|id| digest(&query.agent, id)).unwrap_or_default();
    let states = state_names(query);
    let matches = params![&holder, since, &context, Param::Blobs(&states)];
    let total = db.one(&format!("SELECT COUNT(*) AS total {MATCHES}"), matches)?.int("total")?;

    let (until, id, limit) = page_bounds(query);
    let sql = format!(
        "SELECT {RECORD} {MATCHES} AND updated <= ?5 AND (updated, id) < (?5, ?6)
        ORDER BY updated DESC, id DESC LIMIT ?7"
    );
    let page = db.query(&sql, &[&matches[..], params![until, id, limit]].concat())?;
    Ok((page.iter().map(record).collect::<Result<_>>()?, total as usize))
}

pub(crate) fn of_any_caller(db: &mut Db, query: &TaskQuery) -> Result<Vec<TaskRecord>> {
    let sql = format!(
        "SELECT {RECORD} FROM tasks WHERE gone = 0 AND agent = ?1 AND state = ANY (?2)
        AND updated <= ?3 AND (updated, id) < (?3, ?4) ORDER BY updated DESC, id DESC LIMIT ?5"
    );
    let (states, (until, id, limit)) = (state_names(query), page_bounds(query));
    let page = db.query(&sql, params![&query.agent, Param::Blobs(&states), until, id, limit])?;
    page.iter().map(record).collect()
}

fn state_names(query: &TaskQuery) -> Vec<Vec<u8>> {
    query.states.iter().map(|state| Vec::from(state.as_str())).collect()
}

/// The time and the id that the page's tasks come before, and how many it has.
fn page_bounds(query: &TaskQuery) -> (i64, &str, i64) {
    let (until, id) =
        query.after.as_ref().map_or((i64::MAX, ""), |(at, id)| (at.unix_millis(), id));
    (until, id, i64::try_from(query.limit).unwrap_or(i64::MAX))
}

/// Removes some of the tasks last stored before `before`, and returns whether there were any.
pub(crate) fn prune(db: &mut Db, before: i64) -> Result<bool> {
    let sql =
        "WITH old AS (SELECT task FROM tasks WHERE stored < ?1 LIMIT ?2 FOR UPDATE SKIP LOCKED)
        DELETE FROM tasks WHERE task = ANY (ARRAY (SELECT task FROM old))";
    Ok(db.execute(sql, params![before, ROWS_PER_PRUNE])? > 0)
}
