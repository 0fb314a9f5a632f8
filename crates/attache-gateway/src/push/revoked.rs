//! A caller that has lost its key must not go on hearing of its tasks by webhook.

use attache_protocol::TaskState::*;
use attache_store::{TaskKey, TaskQuery};

use crate::Gateway;
use crate::problem::Problem;

impl Gateway {
    pub(crate) async fn remove_webhooks_of(&self, caller: &str) -> Result<(), Problem> {
        for entry in self.registry.all() {
            let mut query = TaskQuery {
                agent: entry.name.clone(),
                caller: caller.into(),
                states: vec![Submitted, Working, InputRequired, AuthRequired, Unspecified],
                limit: 500,
                ..TaskQuery::default()
            };
            loop {
                let (open, _) = self.store.tasks(&query).await?;
                let Some(last) = open.last() else { break };
                query.after = Some((last.updated, last.id.clone()));
                for task in open {
                    self.remove_webhooks(&TaskKey { agent: task.agent, task: task.id }).await?;
                }
            }
        }
        self.watchers.changed.notify_one();
        Ok(())
    }

    async fn remove_webhooks(&self, key: &TaskKey) -> Result<(), Problem> {
        for (id, _) in self.store.push_configs(key).await? {
            self.store.remove_push_config(key, &id).await?;
        }
        if let Some(watch) = self.store.watch(key).await? {
            self.store.remove_watch(key, &watch.sealed).await?;
        }
        Ok(())
    }
}
