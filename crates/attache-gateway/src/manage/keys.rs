//! Makes, rotates and revokes callers' keys and operators' tokens. Each secret is shown once.

use std::sync::Arc;

use attache_protocol::Timestamp;
use attache_store::{Kind, Store};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::{
    ANONYMOUS, Access, FIRST_OPERATOR, KEY_PREFIX, KeyInfo, OPERATOR_PREFIX, OperatorInfo, Role,
    StoredSecret,
};
use crate::audit::record_change;
use crate::problem::{Problem, internal};
use crate::registry::Registry;
use crate::settings::{Rights, check_name};
use crate::tasks::Webhooks;
use crate::vault::new_secret;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewSecret {
    pub name: String,
    pub key: String,
}

/// The word for a kind of secret in messages and in the record of changes, and its prefix.
fn noun_and_prefix(kind: Kind) -> (&'static str, &'static str) {
    if kind == Kind::Key { ("key", KEY_PREFIX) } else { ("operator", OPERATOR_PREFIX) }
}

pub(crate) struct KeyManager {
    pub(crate) store: Store,
    pub(crate) access: Arc<Access>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) webhooks: Arc<Webhooks>,
}

impl KeyManager {
    pub(crate) async fn create_key(
        &self,
        by: &str,
        name: &str,
        rights: Rights,
    ) -> Result<NewSecret, Problem> {
        if name.eq_ignore_ascii_case(ANONYMOUS) {
            return Err(Problem::conflict(
                "`anonymous` is the caller without a key; choose another name",
            ));
        }
        let mut agents = rights.agents.iter().flatten().chain(&rights.for_agent);
        agents.try_for_each(|agent| check_name(agent))?;
        if rights.require_delegation && rights.for_agent.is_none() {
            return Err(Problem::invalid(
                "--require-delegation needs --for-agent, since only an agent's key can act for someone",
            ));
        }
        if let Some(pattern) = rights.tools.iter().flatten().find(|it| !it.contains("__")) {
            return Err(Problem::invalid(format!(
                "{:?} names no server; write a tool as SERVER__TOOL, such as 'files__read*'",
                format!("{pattern:.100}")
            )));
        }
        let detail = serde_json::to_string(&rights).ok();
        let info =
            KeyInfo { name: name.into(), created: Timestamp::now(), rights, quota_used: None };
        self.issue(by, Kind::Key, name, info, None, detail).await
    }

    pub(crate) async fn create_operator(
        &self,
        by: &str,
        name: &str,
        role: Role,
    ) -> Result<NewSecret, Problem> {
        if name.eq_ignore_ascii_case(FIRST_OPERATOR) {
            return Err(Problem::conflict(
                "`admin` is the token in the data folder; choose another name",
            ));
        }
        let info = OperatorInfo { name: name.into(), created: Timestamp::now(), role };
        self.issue(by, Kind::Operator, name, info, None, serde_json::to_string(&role).ok()).await
    }

    /// The old key stops working at once. The caller keeps its rights and its tasks.
    pub(crate) async fn rotate_key(&self, by: &str, name: &str) -> Result<NewSecret, Problem> {
        let old = self
            .store
            .document(Kind::Key, name)
            .await?
            .ok_or_else(|| Problem::not_found("key", name))?;
        let stored: StoredSecret<KeyInfo> = serde_json::from_str(&old).map_err(internal)?;
        self.issue(
            by,
            Kind::Key,
            name,
            KeyInfo { created: Timestamp::now(), ..stored.info },
            Some(&old),
            None,
        )
        .await
    }

    async fn issue(
        &self,
        by: &str,
        kind: Kind,
        name: &str,
        info: impl Serialize,
        old: Option<&str>,
        detail: Option<String>,
    ) -> Result<NewSecret, Problem> {
        check_name(name)?;
        let (noun, prefix) = noun_and_prefix(kind);
        let key = new_secret(prefix)?;
        let document = serde_json::to_string(&StoredSecret::new(&key, info)).map_err(internal)?;
        if !self.store.swap(kind, name, old, Some(&document)).await? {
            return Err(Problem::conflict(format!(
                "the {noun} {name:?} exists already; revoke it first, or choose another name"
            )));
        }
        self.access.reload(kind, name).await?;
        let action = format!("{noun}.{}", if old.is_some() { "rotate" } else { "create" });
        record_change(&self.store, by, &action, name, detail).await?;
        Ok(NewSecret { name: name.into(), key })
    }

    pub(crate) async fn revoke(&self, by: &str, kind: Kind, name: &str) -> Result<(), Problem> {
        let (noun, _) = noun_and_prefix(kind);
        loop {
            let old = self
                .store
                .document(kind, name)
                .await?
                .ok_or_else(|| Problem::not_found(noun, name))?;
            if self.store.swap(kind, name, Some(&old), None).await? {
                self.access.reload(kind, name).await?;
                record_change(&self.store, by, &format!("{noun}.revoke"), name, None).await?;
                return if kind == Kind::Key {
                    // A new key of the same name must not inherit what this one asked for.
                    self.store.expire_requests_of(name).await?;
                    Ok(self.webhooks.remove_all_of(name, &self.registry).await?)
                } else {
                    Ok(())
                };
            }
        }
    }

    pub(crate) async fn secrets<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Problem> {
        self.access.stored(kind).await
    }
}
