//! Push configs, and the records of the tasks that are followed for them, in the store.

use attache_protocol::{Error, TaskPushNotificationConfig, TaskState, Version};
use attache_store::{Store, TaskKey, TaskQuery};
use attache_transport::Call;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::backend::{Principal, with_forwarded};
use crate::problem::store_failed;
use crate::registry::Registry;
use crate::settings::Disclosure;
use crate::tasks::Session;
use crate::vault::Vault;

/// A config as it is stored, encrypted.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Webhook {
    pub(super) config: TaskPushNotificationConfig,
    /// That of the call that made it, and so of its payloads.
    pub(super) version: Version,
}

/// What it takes to follow a task for its caller. It is stored encrypted.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct WatchRecord {
    pub(super) caller: String,
    pub(super) level: Disclosure,
    pub(super) extensions: Vec<String>,
    /// The caller's latest credentials, under `--forward-auth`. Emptied when the task ends.
    pub(super) headers: Vec<(String, String)>,
    pub(super) query: Vec<(String, String)>,
    #[serde(default)]
    pub(super) principal: Option<Principal>,
    /// What rules know of the caller.
    #[serde(default)]
    pub(super) asker: Option<std::sync::Arc<crate::rules::Asker>>,
    /// The agent's address, which is the only one that those credentials may go to.
    #[serde(default)]
    pub(super) address: Option<String>,
    /// The task is no longer followed, and only deliveries are left.
    pub(super) ended: bool,
}

impl WatchRecord {
    pub(super) fn of(session: &Session) -> Self {
        let (headers, query) = session.forwarded();
        Self {
            caller: session.caller().into(),
            level: session.level(),
            extensions: session.call().extensions().to_vec(),
            headers,
            query,
            principal: session.principal().as_deref().cloned(),
            asker: session.asked().asker,
            address: Some(session.entry().spec.address()),
            ended: false,
        }
    }

    /// `forwards` is whether the agent still gets callers' credentials.
    pub(super) fn call(&self, forwards: bool) -> Result<Call, Error> {
        let call = self.extensions.iter().fold(Call::default(), Call::with_extension);
        if !forwards {
            return Ok(call);
        }
        with_forwarded(call, &(self.headers.clone(), self.query.clone()))
    }
}

pub(crate) struct Webhooks {
    pub(super) store: Store,
    vault: Vault,
    /// Notified when a watch is added or removed at this gateway.
    pub(super) changed: Notify,
}

impl Webhooks {
    pub(crate) fn new(store: Store, vault: Vault) -> Self {
        Self { store, vault, changed: Notify::new() }
    }

    /// Encrypts a value so that it opens only for this task.
    pub(super) fn seal(&self, key: &TaskKey, value: &impl Serialize) -> Result<String, Error> {
        self.vault.seal(&place(key), value)
    }

    pub(super) fn open<T: DeserializeOwned>(
        &self,
        key: &TaskKey,
        sealed: &str,
    ) -> Result<T, Error> {
        self.vault.open(&place(key), sealed)
    }

    pub(super) async fn of_task(&self, key: &TaskKey) -> Result<Vec<Webhook>, Error> {
        let sealed = self.store.push_configs(key).await.map_err(store_failed)?;
        sealed.iter().map(|(_, sealed)| self.open(key, sealed)).collect()
    }

    /// The record, and its encrypted form, by which a change to it is noticed.
    pub(super) async fn watch(
        &self,
        key: &TaskKey,
    ) -> Result<Option<(WatchRecord, String)>, Error> {
        let watch = self.store.watch(key).await.map_err(store_failed)?;
        watch.map(|watch| Ok((self.open(key, &watch.sealed)?, watch.sealed))).transpose()
    }

    pub(super) async fn put_watch(&self, key: &TaskKey, record: &WatchRecord) -> Result<(), Error> {
        self.store.put_watch(key, &self.seal(key, record)?).await.map_err(store_failed)
    }

    /// Removes all of a task's webhooks with their outbox, and stops following it.
    pub(super) async fn remove_all(&self, key: &TaskKey) -> Result<(), Error> {
        for (id, _) in self.store.push_configs(key).await.map_err(store_failed)? {
            self.store.remove_push_config(key, &id).await.map_err(store_failed)?;
        }
        if let Some(watch) = self.store.watch(key).await.map_err(store_failed)? {
            self.store.remove_watch(key, &watch.sealed).await.map_err(store_failed)?;
            self.changed.notify_one();
        }
        Ok(())
    }

    /// A caller that has lost its key must not go on hearing of its open tasks by webhook.
    pub(crate) async fn remove_all_of(
        &self,
        caller: &str,
        registry: &Registry,
    ) -> Result<(), Error> {
        use TaskState::*;
        for entry in registry.all() {
            let mut query = TaskQuery {
                agent: entry.name.clone(),
                caller: caller.into(),
                states: vec![Submitted, Working, InputRequired, AuthRequired, Unspecified],
                limit: 500,
                ..TaskQuery::default()
            };
            loop {
                let (open, _) = self.store.tasks(&query).await.map_err(store_failed)?;
                let Some(last) = open.last() else { break };
                query.after = Some((last.updated, last.id.clone()));
                for task in open {
                    self.remove_all(&TaskKey { agent: task.agent, task: task.id }).await?;
                }
            }
        }
        Ok(())
    }
}

fn place(key: &TaskKey) -> String {
    format!("{}/{}", key.agent, key.task)
}
