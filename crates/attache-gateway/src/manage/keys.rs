//! Makes, rotates and revokes callers' keys and operators' tokens. Each secret is shown once.

use std::sync::Arc;

use attache_protocol::Timestamp;
use attache_store::{Change, Kind, Store, Swap};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fields;
use crate::access::{
    ANONYMOUS, Access, FIRST_OPERATOR, KEY_PREFIX, KeyInfo, OPERATOR_PREFIX, OperatorInfo, Role,
    StoredSecret,
};
use crate::audit::change;
use crate::problem::{Problem, internal};
use crate::registry::Registry;
use crate::settings::{KeyBody, Rights, check_name};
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
        KeyBody { rights: rights.clone(), secret: None }.check(name)?;
        let change = change(
            by,
            "key.create",
            name,
            serde_json::to_string(&rights).ok(),
            fields::of_rights(None, Some(&rights)),
        );
        let info =
            KeyInfo { name: name.into(), created: Timestamp::now(), rights, quota_used: None };
        self.issue(Kind::Key, None, |secret| StoredSecret::new(secret, info), change).await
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
        let change =
            change(by, "operator.create", name, serde_json::to_string(&role).ok(), Vec::new());
        self.issue(Kind::Operator, None, |secret| StoredSecret::new(secret, info), change).await
    }

    /// The old key stops working at once. The caller keeps its rights and its tasks.
    pub(crate) async fn rotate_key(&self, by: &str, name: &str) -> Result<NewSecret, Problem> {
        let old = self
            .store
            .document(Kind::Key, name)
            .await?
            .ok_or_else(|| Problem::not_found("key", name))?;
        let mut stored: StoredSecret<KeyInfo> = serde_json::from_str(&old).map_err(internal)?;
        stored.info.created = Timestamp::now();
        let change = change(by, "key.rotate", name, None, Vec::new());
        self.issue(Kind::Key, Some(old), |secret| stored.with_secret(secret), change).await
    }

    /// Makes a secret for the subject of `change`.
    async fn issue<T: Serialize>(
        &self,
        kind: Kind,
        old: Option<String>,
        stored: impl FnOnce(&str) -> StoredSecret<T>,
        change: Change,
    ) -> Result<NewSecret, Problem> {
        let ((noun, prefix), name) = (noun_and_prefix(kind), change.subject.clone());
        check_name(&name)?;
        let key = new_secret(prefix)?;
        let new = Some(serde_json::to_string(&stored(&key)).map_err(internal)?);
        if !self
            .store
            .swap_all(vec![Swap { kind, name: name.clone(), old, new }], vec![change])
            .await?
        {
            return Err(Problem::conflict(format!(
                "the {noun} {name:?} exists already; revoke it first, or choose another name"
            )));
        }
        self.access.reload(kind, &name).await?;
        Ok(NewSecret { name, key })
    }

    pub(crate) async fn revoke(&self, by: &str, kind: Kind, name: &str) -> Result<(), Problem> {
        let (noun, _) = noun_and_prefix(kind);
        loop {
            let old = self
                .store
                .document(kind, name)
                .await?
                .ok_or_else(|| Problem::not_found(noun, name))?;
            let swap = Swap { kind, name: name.into(), old: Some(old), new: None };
            if self
                .store
                .swap_all(
                    vec![swap],
                    vec![change(by, &format!("{noun}.revoke"), name, None, Vec::new())],
                )
                .await?
            {
                return if kind == Kind::Key {
                    self.end_all_of(name).await
                } else {
                    self.access.reload(kind, name).await
                };
            }
        }
    }

    /// Follows the removal of a key. A new one of the same name must not inherit what it asked for.
    pub(super) async fn end_all_of(&self, name: &str) -> Result<(), Problem> {
        self.access.reload(Kind::Key, name).await?;
        self.store.expire_requests_of(name).await?;
        Ok(self.webhooks.remove_all_of(name, &self.registry).await?)
    }

    pub(crate) async fn secrets<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Problem> {
        self.access.stored(kind).await
    }
}
