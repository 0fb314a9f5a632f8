//! Who owns each task and context, and what state each task is in.
//!
//! This file looks up tasks. `rows` is their form in the database, `list` pages through them,
//! `contexts` decides who owns a context, `retry_keys` remembers recent sends, and `named` holds
//! the tasks that the gateway names. `rows`, `list` and `retry_keys` are SQLite's; PostgreSQL's
//! counterparts are in `shared`.
//!
//! A recent change is only in the log, so a lookup reads both the log and the database. It reads
//! the log first: an entry leaves the log only after the database has it, so none is missed.

mod contexts;
mod list;
pub(crate) mod named;
pub(crate) mod retry_keys;
pub(crate) mod rows;

use crate::error::Result;
use crate::index::{Filters, Space, hash};
use crate::sql::Access;
use crate::{Store, TaskQuery, TaskRecord, shared};

impl Store {
    /// The record of a task. Its time is kept to the millisecond.
    pub async fn task(&self, agent: &str, id: &str) -> Result<Option<TaskRecord>> {
        let key = hash(agent, id);
        let recent = self.engine.log.lock().task(key, agent, id);
        if self.is_ruled_out(Space::Tasks, key) {
            return Ok(recent);
        }
        // Boxed to keep this future small: the task of an ordinary send is new, and ends above.
        Ok(match (recent, Box::pin(self.stored_task(agent, id)).await?) {
            // A task keeps its first caller.
            (Some(recent), Some(stored)) => Some(TaskRecord { caller: stored.caller, ..recent }),
            (recent, stored) => recent.or(stored),
        })
    }

    /// A page of the tasks that are not gone, and how many match in all.
    pub async fn tasks(&self, query: &TaskQuery) -> Result<(Vec<TaskRecord>, usize)> {
        let query = query.clone();
        self.flush().await?;
        let list = if self.is_shared() { shared::tasks::list } else { list::list };
        self.read(move |db| list(db, &query)).await
    }

    /// A page of the agent's tasks in `query.states`. Its caller, context and `since` are not used.
    pub async fn tasks_of_any_caller(&self, query: &TaskQuery) -> Result<Vec<TaskRecord>> {
        let query = TaskQuery { context_id: None, ..query.clone() };
        self.flush().await?;
        let list =
            if self.is_shared() { shared::tasks::of_any_caller } else { list::of_any_caller };
        self.read(move |db| list(db, &query)).await
    }

    async fn stored_task(&self, agent: &str, id: &str) -> Result<Option<TaskRecord>> {
        if let Some(shared) = &self.engine.shared {
            return shared::tasks::look_up(&self.engine, shared, agent, id).await;
        }
        self.load_filters(Space::Tasks).await?;
        let (agent, id) = (agent.to_owned(), id.to_owned());
        self.look_up(move |db| {
            let found = db.transaction(Access::Read, |db| rows::task(db, &agent, &id))?;
            Ok(found.map(|(_, task)| task))
        })
        .await
    }

    /// Whether the Bloom filters show, without a query, that the database does not have the key.
    fn is_ruled_out(&self, space: Space, key: u64) -> bool {
        self.engine.filters.as_ref().is_some_and(|filters| !filters.may_hold(space, key))
    }

    /// Reads the Bloom filters of a space into memory, the first time that they are needed.
    async fn load_filters(&self, space: Space) -> Result<()> {
        if self.engine.filters.as_ref().is_some_and(|filters| !filters.is_loaded(space)) {
            self.engine.writer.run(move |db| Filters::load(db, space)).await?;
        }
        Ok(())
    }
}
