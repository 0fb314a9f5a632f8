//! Tasks and contexts, many to a row. A row holds those of one caller at one agent in one state.
//!
//! A task is in exactly one row: a change takes it out of the old one. What stays behind of a
//! pruned task is its context, which is how context owners outlive pruning.

use std::collections::hash_map::Entry as Slot;

use serde::{Deserialize, Serialize};

use crate::TaskRecord;
use crate::error::Result;
use crate::index::{self, Space, hash};
use crate::log::ByHash;
use crate::log::frame::{Claim, Frame, Task};
use crate::sql::{Db, Row, params};

const ITEMS_PER_ROW: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Group<'a> {
    agent: &'a str,
    pub(crate) caller: &'a str,
    state: &'a str,
    gone: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Item<'a> {
    /// Its id and when it changed. `None` for a context alone.
    task: Option<(&'a str, i64)>,
    context: &'a str,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Holding<'a> {
    #[serde(borrow)]
    pub(crate) group: Group<'a>,
    items: Vec<Item<'a>>,
}

pub(crate) fn load(db: &mut Db, number: i64) -> Result<Option<Row>> {
    db.first("SELECT body, stored FROM holdings WHERE number = ?1", params![number])
}

impl<'a> Holding<'a> {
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

pub(crate) fn state_code(state: &str) -> i64 {
    hash(state, "") as i64
}

/// The task, and the number of its row.
pub(crate) fn task(db: &mut Db, agent: &str, id: &str) -> Result<Option<(i64, TaskRecord)>> {
    index::search(db, Space::Tasks, hash(agent, id), i64::MAX, |db, number| {
        let Some(row) = load(db, number)? else { return Ok(None) };
        let found = Holding::read(&row)?.tasks().find(|task| task.id == id && task.agent == agent);
        Ok(found.map(|task| (number, task.record())))
    })
}

/// Whether the claim's caller is among the context's owners. `None` if it has none.
pub(crate) fn owns(db: &mut Db, claim: Claim<'_>) -> Result<Option<bool>> {
    let mut taken = None;
    let key = hash(claim.agent, claim.context);
    let own = index::search(db, Space::Contexts, key, i64::MAX, |db, number| {
        let Some(row) = load(db, number)? else { return Ok(None) };
        let Holding { group, items } = Holding::read(&row)?;
        if group.agent != claim.agent || items.iter().all(|item| item.context != claim.context) {
            return Ok(None);
        }
        taken = Some(false);
        Ok((group.caller == claim.caller).then_some(true))
    })?;
    Ok(own.or(taken))
}

/// The last state of a task in a batch, and the contexts that it had before that.
struct Latest<'a> {
    key: u64,
    task: Task<'a>,
    left: Vec<&'a str>,
}

fn latest<'a>(frames: &[Frame<'a>]) -> Vec<Latest<'a>> {
    let mut all: Vec<Latest<'a>> = Vec::with_capacity(frames.len());
    let mut places = ByHash::<usize>::with_capacity_and_hasher(frames.len(), Default::default());
    for task in frames.iter().filter_map(|frame| frame.task) {
        let key = hash(task.agent, task.id);
        // Another task with the same hash moves this one to the next free slot.
        for slot in (0..).map(|step| key.wrapping_add(step)) {
            match places.entry(slot) {
                Slot::Vacant(slot) => {
                    slot.insert(all.len());
                    all.push(Latest { key, task, left: Vec::new() });
                    break;
                }
                Slot::Occupied(slot) => {
                    let Latest { task: known, left, .. } = &mut all[*slot.get()];
                    if (known.agent, known.id) == (task.agent, task.id) {
                        left.extend(Some(known.context).filter(|old| *old != task.context));
                        *known = Task { caller: known.caller, ..task };
                        break;
                    }
                }
            }
        }
    }
    all
}

/// Takes a task out of its row, and returns its caller.
fn take_out(db: &mut Db, new: &Task<'_>) -> Result<Option<String>> {
    let Some((number, old)) = task(db, new.agent, new.id)? else { return Ok(None) };
    let Some(row) = load(db, number)? else { return Ok(None) };
    let mut holding = Holding::read(&row)?;
    for item in &mut holding.items {
        if item.task.is_some_and(|(id, _)| id == new.id) {
            let context = if item.context == new.context { "" } else { item.context };
            *item = Item { task: None, context };
        }
    }
    holding.save(db, number, row.int("stored")?)?;
    Ok(Some(old.caller))
}

/// Stores the tasks and claims of a batch in new rows. `stored` is the batch's time by the
/// gateway's clock, and `last` is the last row number given out.
pub(crate) fn apply(db: &mut Db, frames: &[Frame<'_>], stored: i64, last: &mut i64) -> Result<()> {
    let tasks = latest(frames);
    let known = index::known_tasks(db, tasks.iter().map(|task| task.key).collect())?;
    let mut owners = Vec::with_capacity(tasks.len());
    for Latest { key, task, .. } in &tasks {
        owners.push(if known.binary_search(key).is_ok() { take_out(db, task)? } else { None });
    }

    let mut items = Vec::with_capacity(tasks.len());
    for (Latest { key, task, left }, owner) in tasks.iter().zip(&owners) {
        let caller = owner.as_deref().unwrap_or(task.caller);
        let group = Group { agent: task.agent, caller, state: task.state, gone: task.gone };
        let item = Item { task: Some((task.id, task.updated)), context: task.context };
        items.push((group, item, *key));
        items.extend(left.iter().map(|context| (group, Item { task: None, context }, 0)));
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
        Holding { group: row[0].0, items }.save(db, *last, stored)?;
    }
    index::add(db, Space::Tasks, by_task)?;
    index::add(db, Space::Contexts, by_context)
}

/// Removes some of the tasks last stored before `before`, and returns whether there were any.
pub(crate) fn prune(db: &mut Db, before: i64) -> Result<bool> {
    let sql = "SELECT body, number, stored FROM holdings WHERE tasks > 0 AND stored < ?1 LIMIT 128";
    let rows = db.query(sql, params![before])?;
    for row in &rows {
        let mut holding = Holding::read(row)?;
        for item in &mut holding.items {
            item.task = None;
        }
        holding.save(db, row.int("number")?, row.int("stored")?)?;
    }
    Ok(!rows.is_empty())
}
