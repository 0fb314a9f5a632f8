//! The outbox: the notifications that wait for their webhooks, and the bounds on them.
//!
//! An event is stored once. Each webhook that waits for it has a small row in `notifications`, and
//! the event goes with the last of those. Running totals make a bound cost the same at any backlog.

use attache_protocol::Timestamp;

use crate::error::Result;
use crate::index::digest;
use crate::sql::{Db, params};
use crate::{Notification, Store, TaskKey};

/// About what an event's rows and index entries take besides its body.
const OVERHEAD: i64 = 256;
/// A webhook may always have this much waiting, so that one which keeps up is served even while
/// others fill the bound of its task or its caller.
const RESERVE: i64 = 64 << 10;

/// An event for some of a task's webhooks.
#[derive(Clone, Debug)]
pub struct OutboxEvent {
    pub key: TaskKey,
    pub caller: String,
    /// The ids of the configurations. One that is gone is skipped.
    pub configs: Vec<String>,
    pub sealed: String,
}

/// The most bytes that may wait.
#[derive(Clone, Copy, Debug)]
pub struct OutboxBounds {
    pub webhook: i64,
    pub task: i64,
    pub caller: i64,
}

/// What came of adding an event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Enqueued {
    /// The configurations for which there was no room.
    pub refused: Vec<String>,
    /// The bytes that wait for the task now.
    pub backlog: i64,
}

impl Store {
    /// How many notifications wait for their webhooks, and the bytes of their events.
    pub async fn push_backlog(&self) -> Result<(i64, i64)> {
        let sql = "SELECT (SELECT COUNT(*) FROM notifications) AS waiting,
            (SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM events) AS bytes";
        let row = self.read(move |db| db.one(sql, &[])).await?;
        Ok((row.int("waiting")?, row.int("bytes")?))
    }

    /// Adds an event for each of its webhooks that has room for it.
    pub async fn enqueue(&self, event: OutboxEvent, bounds: OutboxBounds) -> Result<Enqueued> {
        self.write(move |db| enqueue(db, event, bounds)).await
    }

    /// Adds a small notification whatever the bounds, in place of the webhook's earlier summary.
    pub async fn enqueue_summary(&self, key: &TaskKey, config: &str, sealed: &str) -> Result<()> {
        let (task, config, sealed) = (key.digest(), digest(config, ""), sealed.to_owned());
        let earlier = "DELETE FROM notifications WHERE task = ?1 AND config = ?2 AND summary = 1";
        let sql = "INSERT INTO notifications SELECT ?1, task, config, ?2, ?3, 0, 1
            FROM push_configs WHERE task = ?4 AND config = ?5";
        self.write(move |db| {
            db.send(earlier, params![&task, &config])?;
            let (number, now) = (db.next("serial")?, Timestamp::now().unix_millis());
            db.send(sql, params![number, now, &sealed, &task, &config])
        })
        .await
    }

    /// The ids of the task's configurations for which something waits.
    pub async fn waiting_configs(&self, key: &TaskKey) -> Result<Vec<String>> {
        let task = key.digest();
        let sql = "SELECT id FROM push_configs c WHERE task = ?1 AND EXISTS
            (SELECT 1 FROM notifications n WHERE n.task = c.task AND n.config = c.config)";
        let rows = self.read(move |db| db.query(sql, params![&task])).await?;
        rows.iter().map(|row| row.text("id")).collect()
    }

    /// The oldest notification that waits for this configuration.
    pub async fn next_notification(
        &self,
        key: &TaskKey,
        config: &str,
    ) -> Result<Option<Notification>> {
        let (task, config) = (key.digest(), digest(config, ""));
        let sql = "SELECT number, queued,
                COALESCE((SELECT e.sealed FROM events e WHERE e.number = n.event), sealed) AS sealed
            FROM notifications n WHERE task = ?1 AND config = ?2 ORDER BY number LIMIT 1";
        let row = self.read(move |db| db.first(sql, params![&task, &config])).await?;
        let Some(row) = row else { return Ok(None) };
        Ok(Some(Notification {
            number: row.int("number")?,
            queued: Timestamp::from_unix_millis(row.int("queued")?),
            sealed: row.text("sealed")?,
        }))
    }

    pub async fn remove_notification(&self, number: i64) -> Result<()> {
        let sql = "DELETE FROM notifications WHERE number = ?1 RETURNING task, config, event";
        let uncount = "UPDATE push_configs
            SET backlog = backlog - COALESCE((SELECT bytes FROM events WHERE number = ?3), 0)
            WHERE task = ?1 AND config = ?2";
        self.write(move |db| {
            let Some(row) = db.first(sql, params![number])? else { return Ok(()) };
            let (task, event) = (row.bytes("task")?, row.int("event")?);
            db.send(uncount, params![task, row.bytes("config")?, event])?;
            remove_unused_events(db, task, Some(event))
        })
        .await
    }
}

fn enqueue(db: &mut Db, event: OutboxEvent, bounds: OutboxBounds) -> Result<Enqueued> {
    // An agent's name is never empty, so a caller's digest is no task's.
    let (task, caller) = (event.key.digest(), digest("", &event.caller));
    let bytes = event.sealed.len() as i64 + OVERHEAD;
    let sql = "SELECT id, backlog,
            COALESCE((SELECT bytes FROM backlogs WHERE owner = ?1), 0) AS of_task,
            COALESCE((SELECT bytes FROM backlogs WHERE owner = ?2), 0) AS of_caller
        FROM push_configs WHERE task = ?1 ORDER BY id";
    let (mut outcome, mut accepted) = (Enqueued::default(), Vec::new());
    for row in db.query(sql, params![&task, &caller])? {
        let (id, own) = (row.text("id")?, row.int("backlog")? + bytes);
        outcome.backlog = row.int("of_task")?;
        let has_shared_room = outcome.backlog + bytes <= bounds.task
            && row.int("of_caller")? + bytes <= bounds.caller;
        if !event.configs.contains(&id) {
            continue;
        }
        if own <= bounds.webhook && (has_shared_room || own <= RESERVE) {
            accepted.push(digest(&id, ""));
        } else {
            outcome.refused.push(id);
        }
    }
    if accepted.is_empty() {
        return Ok(outcome);
    }
    let sql = "UPDATE head SET serial = serial + ?1 RETURNING serial";
    let last = db.one(sql, params![accepted.len() as i64])?.int("serial")?;
    let sql = "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5)";
    db.send(sql, params![last, &task, &caller, bytes, &event.sealed])?;
    let now = Timestamp::now().unix_millis();
    for (config, offset) in accepted.iter().zip(0_i64..) {
        let sql = "INSERT INTO notifications VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0)";
        db.send(sql, params![last - offset, &task, config, now, "", last])?;
        let sql = "UPDATE push_configs SET backlog = backlog + ?3 WHERE task = ?1 AND config = ?2";
        db.send(sql, params![&task, config, bytes])?;
    }
    count(db, [&task, &caller], bytes)?;
    outcome.backlog += bytes;
    Ok(outcome)
}

/// Adds `bytes`, which may be negative, to the totals of a task and its caller.
fn count(db: &mut Db, [task, caller]: [&[u8]; 2], bytes: i64) -> Result<()> {
    let sql = "INSERT INTO backlogs VALUES (?1, ?3), (?2, ?3)
        ON CONFLICT (owner) DO UPDATE SET bytes = backlogs.bytes + ?3";
    db.send(sql, params![task, caller, bytes])?;
    if bytes > 0 {
        return Ok(());
    }
    db.send("DELETE FROM backlogs WHERE owner IN (?1, ?2) AND bytes <= 0", params![task, caller])
}

/// Removes the task's events that no webhook waits for. `only` narrows that to one.
pub(crate) fn remove_unused_events(db: &mut Db, task: &[u8], only: Option<i64>) -> Result<()> {
    let unused = "NOT EXISTS (SELECT 1 FROM notifications WHERE event = events.number)
        RETURNING caller, bytes";
    let (column, value) = only.map_or(("task", task.into()), |number| ("number", number.into()));
    let removed =
        db.query(&format!("DELETE FROM events WHERE {column} = ?1 AND {unused}"), &[value])?;
    let mut freed = std::collections::HashMap::<_, i64>::new();
    for row in &removed {
        *freed.entry(row.bytes("caller")?).or_default() += row.int("bytes")?;
    }
    freed.into_iter().try_for_each(|(caller, bytes)| count(db, [task, caller], -bytes))
}
