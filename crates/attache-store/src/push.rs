//! What push notifications need: webhook configurations and watches. Their queue is the `outbox`.
//!
//! A watch marks a task that a gateway follows in the background. On PostgreSQL each watch is leased
//! to one gateway at a time, so that only one follows the task and delivers its notifications.

use std::collections::HashSet;

use attache_protocol::Timestamp;

use crate::error::Result;
use crate::index::digest;
use crate::outbox::remove_unused_events;
use crate::sql::{Db, Row, params};
use crate::{Store, TaskKey, Watch};

const LEASE_MILLIS: i64 = 5000;

fn watch(row: &Row) -> Result<Watch> {
    Ok(Watch {
        key: TaskKey { agent: row.text("agent")?, task: row.text("id")? },
        since: Timestamp::from_unix_millis(row.int("since")?),
        sealed: row.text("sealed")?,
    })
}

impl Store {
    pub async fn put_push_config(&self, key: &TaskKey, id: &str, sealed: &str) -> Result<()> {
        let (task, id, sealed) = (key.digest(), id.to_owned(), sealed.to_owned());
        let sql = "INSERT INTO push_configs VALUES (?1, ?2, ?3, ?4, ?5, 0)
            ON CONFLICT (task, config) DO UPDATE SET stored = ?3, sealed = ?5";
        let (config, now) = (digest(&id, ""), Timestamp::now().unix_millis());
        self.write_rows(move |db| db.send(sql, params![&task, &config, now, &id, &sealed])).await
    }

    /// The id and the sealed text of each of a task's configurations, sorted by id.
    pub async fn push_configs(&self, key: &TaskKey) -> Result<Vec<(String, String)>> {
        let task = key.digest();
        let sql = "SELECT id, sealed FROM push_configs WHERE task = ?1 ORDER BY id";
        let rows = self.read(move |db| db.query(sql, params![&task])).await?;
        rows.iter().map(|row| Ok((row.text("id")?, row.text("sealed")?))).collect()
    }

    /// Removes a configuration and its queued notifications.
    pub async fn remove_push_config(&self, key: &TaskKey, id: &str) -> Result<()> {
        let (task, config) = (key.digest(), digest(id, ""));
        self.write(move |db| {
            let both = params![&task, &config];
            db.send("DELETE FROM notifications WHERE task = ?1 AND config = ?2", both)?;
            db.send("DELETE FROM push_configs WHERE task = ?1 AND config = ?2", both)?;
            remove_unused_events(db, &task, None)
        })
        .await
    }

    /// Adds or updates a watch. One that exists keeps its `since` and its lease.
    pub async fn put_watch(&self, key: &TaskKey, sealed: &str) -> Result<()> {
        let (key, sealed, now) = (key.clone(), sealed.to_owned(), Timestamp::now().unix_millis());
        let sql = "INSERT INTO watches VALUES (?1, 0, ?2, ?3, ?4, ?5)
            ON CONFLICT (task) DO UPDATE SET sealed = ?5";
        self.write_rows(move |db| {
            let task = key.digest();
            db.send(sql, params![&task, now, &key.agent, &key.task, &sealed])
        })
        .await
    }

    pub async fn watch(&self, key: &TaskKey) -> Result<Option<Watch>> {
        let task = key.digest();
        let sql = "SELECT agent, id, since, sealed FROM watches WHERE task = ?1";
        self.read(move |db| db.first(sql, params![&task])).await?.as_ref().map(watch).transpose()
    }

    /// Removes the watch and its task's notifications, unless it has changed from `sealed`.
    pub async fn remove_watch(&self, key: &TaskKey, sealed: &str) -> Result<bool> {
        let (task, sealed) = (key.digest(), sealed.to_owned());
        self.write(move |db| {
            let sql = "DELETE FROM watches WHERE task = ?1 AND sealed = ?2";
            let removed = db.execute(sql, params![&task, &sealed])? > 0;
            if removed {
                db.send("DELETE FROM notifications WHERE task = ?1", params![&task])?;
                db.send("UPDATE push_configs SET backlog = 0 WHERE task = ?1", params![&task])?;
                remove_unused_events(db, &task, None)?;
            }
            Ok(removed)
        })
        .await
    }

    /// Renews this gateway's leases for five seconds, takes the free ones, and returns all it has.
    pub async fn lease_watches(&self) -> Result<Vec<Watch>> {
        let gateway = self.engine.gateway;
        let rows = if self.is_shared() {
            let sql = "SELECT agent, id, since, sealed FROM attache_lease(?1, ?2)";
            self.look_up(move |db| db.call(sql, params![gateway, LEASE_MILLIS])).await?
        } else {
            let sql = "SELECT agent, id, since, sealed FROM watches";
            self.read(move |db| db.query(sql, &[])).await?
        };
        rows.iter().map(watch).collect()
    }
}

/// Removes old configurations, except those of tasks that are still followed.
pub(crate) fn prune(db: &mut Db, before: i64) -> Result<()> {
    let configs = "DELETE FROM push_configs WHERE stored < ?1
        AND NOT EXISTS (SELECT 1 FROM watches WHERE watches.task = push_configs.task)";
    let orphans = "DELETE FROM notifications WHERE NOT EXISTS (SELECT 1 FROM push_configs c
        WHERE c.task = notifications.task AND c.config = notifications.config) RETURNING task";
    db.send(configs, params![before])?;
    let removed = db.query(orphans, &[])?;
    let tasks = removed.iter().map(|row| row.bytes("task")).collect::<Result<HashSet<_>>>()?;
    tasks.into_iter().try_for_each(|task| remove_unused_events(db, task, None))
}
