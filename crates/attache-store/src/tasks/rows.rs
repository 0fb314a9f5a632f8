//! Task rows: how tasks and contexts are kept in SQLite, in the table `holdings`.
//!
//! A row holds up to 64 tasks that share an agent, a caller and a state, and that were stored in
//! one batch. The `index` leads from an id to its row. A task is in exactly one row: storing it again
//! moves it to a new one. So the row's `stored` column is when each of its tasks was last stored.
//!
//! Pruning a task leaves its context in the row, so that the context keeps its owner.

use std::collections::hash_map::Entry as Slot;

use serde::{Deserialize, Serialize};

use crate::TaskRecord;
use crate::error::Result;
use crate::index::{self, Space, hash};
use crate::log::ByHash;
use crate::log::frame::{Claim, Frame, Task};
use crate::sql::{Db, Row, params};

const ITEMS_PER_ROW: usize = 64;

/// What all the items of a row share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Group<'a> {
    agent: &'a str,
    pub(crate) caller: &'a str,
    state: &'a str,
    gone: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Item<'a> {
    /// The task's id and the agent's timestamp. `None` if the item only records a context's owner.
    task: Option<(&'a str, i64)>,
    context: &'a str,
}

/// The `body` column. Part of the stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskRow<'a> {
    #[serde(borrow)]
    pub(crate) group: Group<'a>,
    items: Vec<Item<'a>>,
}

pub(crate) fn load(db: &mut Db, number: i64) -> Result<Option<Row>> {
    db.first("SELECT body, stored FROM holdings WHERE number = ?1", params![number])
}

impl<'a> TaskRow<'a> {
    pub(crate) fn read(row: &'a Row) -> Result<Self> {
        Ok(postcard::from_bytes(row.bytes("body")?)?)
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task<'a>> {
        let Group { agent, caller, state, gone } = self.group;
        self.items.iter().filter_map(move |item| {
            let (id, updated) = item.task?;
            Some(Task { agent, id, caller, context: item.context, state, updated, gone })
        })
    }

    /// The contexts that the row gives an owner without a task.
    pub(crate) fn claims(&self) -> impl Iterator<Item = Claim<'a>> {
        let Group { agent, caller, .. } = self.group;
        let bare = self.items.iter().filter(|item| item.task.is_none());
        bare.map(move |item| Claim { agent, context: item.context, caller })
    }

    /// `stored` is the time of a new row. A row that exists keeps its own.
    fn save(&mut self, db: &mut Db, number: i64, stored: i64) -> Result<()> {
        self.items.retain(|item| item.task.is_some() || !item.context.is_empty());
        if self.items.is_empty() {
            return db.send("DELETE FROM holdings WHERE number = ?1", params![number]);
        }
        let times = || self.tasks().map(|task| task.updated);
        let tasks = times().count() as i64;
        let sql =
            "INSERT INTO holdings VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (number)
            DO UPDATE SET tasks = ?4, listed = ?5, oldest = ?6, newest = ?7, body = ?8";
        let body = Vec::with_capacity(self.items.len() * 96);
        db.send(
            sql,
            params![
                number,
                &index::digest(self.group.agent, self.group.caller),
                state_code(self.group.state),
                tasks,
                if self.group.gone { 0 } else { tasks },
                times().min().unwrap_or(0),
                times().max().unwrap_or(0),
                &postcard::to_io(self, body)?,
                stored,
            ],
        )?;
        Ok(())
    }
}

/// The `state` column, which lets a list skip rows without reading their bodies.
pub(crate) fn state_code(state: &str) -> i64 {
    hash(state, "") as i64
}

/// The task, and the number of its row.
pub(crate) fn task(db: &mut Db, agent: &str, id: &str) -> Result<Option<(i64, TaskRecord)>> {
    index::search(db, Space::Tasks, hash(agent, id), i64::MAX, |db, number| {
        let Some(row) = load(db, number)? else { return Ok(None) };
        let found = TaskRow::read(&row)?.tasks().find(|task| task.id == id && task.agent == agent);
        Ok(found.map(|task| (number, task.record())))
    })
}

/// Whether the claim's caller is among the context's owners. `None` if it has none.
pub(crate) fn owns(db: &mut Db, claim: Claim<'_>) -> Result<Option<bool>> {
    let mut taken = None;
    let key = hash(claim.agent, claim.context);
    let own = index::search(db, Space::Contexts, key, i64::MAX, |db, number| {
        let Some(row) = load(db, number)? else { return Ok(None) };
        let TaskRow { group, items } = TaskRow::read(&row)?;
        if group.agent != claim.agent || items.iter().all(|item| item.context != claim.context) {
            return Ok(None);
        }
        taken = Some(false);
        Ok((group.caller == claim.caller).then_some(true))
    })?;
    Ok(own.or(taken))
}

/// The last state of a task in a batch, and the contexts that it had before that.
pub(crate) struct Latest<'a> {
    key: u64,
    pub(crate) task: Task<'a>,
    pub(crate) earlier_contexts: Vec<&'a str>,
}

/// Reduces a batch to one entry for each task, which keeps the task's first caller.
pub(crate) fn latest<'a>(frames: &[Frame<'a>]) -> Vec<Latest<'a>> {
    let mut all: Vec<Latest<'a>> = Vec::with_capacity(frames.len());
    let mut places = ByHash::<usize>::with_capacity_and_hasher(frames.len(), Default::default());
    for task in frames.iter().filter_map(|frame| frame.task) {
        let key = hash(task.agent, task.id);
        // Linear probing, since two tasks may have the same hash.
        for slot in (0..).map(|step| key.wrapping_add(step)) {
            match places.entry(slot) {
                Slot::Vacant(slot) => {
                    slot.insert(all.len());
                    all.push(Latest { key, task, earlier_contexts: Vec::new() });
                    break;
                }
                Slot::Occupied(slot) => {
                    let Latest { task: known, earlier_contexts, .. } = &mut all[*slot.get()];
                    if (known.agent, known.id) == (task.agent, task.id) {
                        earlier_contexts
                            .extend(Some(known.context).filter(|old| *old != task.context));
                        *known = Task { caller: known.caller, ..task };
                        break;
                    }
                }
            }
        }
    }
    all
}

/// Removes a task that is being stored again, and returns its caller. If its context has changed,
/// the old one stays in the row, so that it keeps its owner.
fn remove_from_old_row(db: &mut Db, new: &Task<'_>) -> Result<Option<String>> {
    let Some((number, old)) = task(db, new.agent, new.id)? else { return Ok(None) };
    let Some(row) = load(db, number)? else { return Ok(None) };
    let mut task_row = TaskRow::read(&row)?;
    for item in &mut task_row.items {
        if item.task.is_some_and(|(id, _)| id == new.id) {
            let context = if item.context == new.context { "" } else { item.context };
            *item = Item { task: None, context };
        }
    }
    task_row.save(db, number, row.int("stored")?)?;
    Ok(Some(old.caller))
}

/// Stores the tasks and claims of a batch in new rows. `stored` is the batch's time by the
/// gateway's clock, and `last` is the last row number given out.
pub(crate) fn apply(db: &mut Db, frames: &[Frame<'_>], stored: i64, last: &mut i64) -> Result<()> {
    let tasks = latest(frames);
    let known = index::known_tasks(db, tasks.iter().map(|task| task.key).collect());
    let mut owners = Vec::with_capacity(tasks.len());
    for Latest { key, task, .. } in &tasks {
        owners.push(if known.binary_search(key).is_ok() {
            remove_from_old_row(db, task)?
        } else {
            None
        });
    }

    let mut items = Vec::with_capacity(tasks.len());
    for (Latest { key, task, earlier_contexts }, owner) in tasks.iter().zip(&owners) {
        let caller = owner.as_deref().unwrap_or(task.caller);
        let group = Group { agent: task.agent, caller, state: task.state, gone: task.gone };
        let item = Item { task: Some((task.id, task.updated)), context: task.context };
        items.push((group, item, *key));
        items.extend(
            earlier_contexts.iter().map(|context| (group, Item { task: None, context }, 0)),
        );
    }
    for Claim { agent, context, caller } in frames.iter().filter_map(|frame| frame.claim) {
        let group = Group { agent, caller, state: "", gone: false };
        items.push((group, Item { task: None, context }, 0));
    }
    items.sort_by(|a, b| a.0.cmp(&b.0));

    let (mut by_task, mut by_context) = (Vec::new(), Vec::new());
    for row in items.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(ITEMS_PER_ROW)) {
        *last = index::next_target(*last)?;
        for (group, item, key) in row {
            by_task.extend(item.task.map(|_| index::posting(*key, *last)));
            if !item.context.is_empty() {
                by_context.push(index::posting(hash(group.agent, item.context), *last));
            }
        }
        let items = row.iter().map(|(_, item, _)| *item).collect();
        TaskRow { group: row[0].0, items }.save(db, *last, stored)?;
    }
    index::add(db, Space::Tasks, by_task)?;
    index::add(db, Space::Contexts, by_context)
}

/// Removes some of the tasks last stored before `before`, and returns whether there were any.
pub(crate) fn prune(db: &mut Db, before: i64) -> Result<bool> {
    let sql = "SELECT body, number, stored FROM holdings WHERE tasks > 0 AND stored < ?1 LIMIT 128";
    let rows = db.query(sql, params![before])?;
    for row in &rows {
        let mut task_row = TaskRow::read(row)?;
        for item in &mut task_row.items {
            item.task = None;
        }
        task_row.save(db, row.int("number")?, row.int("stored")?)?;
    }
    Ok(!rows.is_empty())
}

/// The number of the oldest row that has a task, or of the next row if there is none.
pub(crate) fn first_with_tasks(db: &mut Db) -> Result<i64> {
    // `+ 0` makes the planner use the index of rows with tasks, and not walk the primary key.
    let sql = "SELECT COALESCE((SELECT MIN(number + 0) FROM holdings WHERE tasks > 0),
        head.holdings + 1) AS first FROM head";
    db.one(sql, &[])?.int("first")
}
