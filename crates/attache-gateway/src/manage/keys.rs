//! Makes, changes, rotates and revokes callers' keys and operators' tokens. Each secret is shown once.

use std::sync::Arc;

use attache_protocol::Timestamp;
use attache_store::{Change, Kind, Store, Swap};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::teams::{noun, take_name};
use super::{fields, team_limits};
use crate::access::{
    ANONYMOUS, Access, FIRST_OPERATOR, KEY_PREFIX, KeyInfo, OPERATOR_PREFIX, Operator,
    OperatorInfo, StoredSecret,
};
use crate::audit::{change, of_team};
use crate::problem::{Problem, internal};
use crate::registry::Registry;
use crate::settings::{KeyBody, Role, Span, check_name};
use crate::tasks::Webhooks;
use crate::vault::new_secret;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewSecret {
    pub name: String,
    pub key: String,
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
        by: &Operator,
        name: &str,
        mut body: KeyBody,
    ) -> Result<NewSecret, Problem> {
        if name.eq_ignore_ascii_case(ANONYMOUS) {
            return Err(Problem::conflict(
                "`anonymous` is the caller without a key; choose another name",
            ));
        }
        body.team = team_limits::team_for(by, body.team)?;
        body.check(name)?;
        team_limits::check_key(by, &self.registry, None, &body)?;
        self.take_free_name(by, (Kind::Key, name), body.team.as_deref()).await?;
        let change = change(
            &by.name,
            "key.create",
            name,
            serde_json::to_string(&body.rights).ok(),
            fields::of_key(None, Some(&body)),
        );
        let info = KeyInfo::new(name, Timestamp::now(), &body);
        self.issue(
            Kind::Key,
            None,
            |secret| StoredSecret::new(secret, info),
            of_team(body.team.as_deref(), change),
        )
        .await
    }

    pub(crate) async fn create_operator(
        &self,
        by: &Operator,
        mut info: OperatorInfo,
    ) -> Result<NewSecret, Problem> {
        if info.name.eq_ignore_ascii_case(FIRST_OPERATOR) {
            return Err(Problem::conflict(
                "`admin` is the token in the data folder; choose another name",
            ));
        }
        info.team = team_limits::team_for(by, info.team)?;
        if info.role == Role::Metrics && info.team.is_some() {
            return Err(Problem::invalid(
                "the metrics are those of all teams, so their token can have no team",
            ));
        }
        check_name(&info.name)?;
        self.take_free_name(by, (Kind::Operator, &info.name), info.team.as_deref()).await?;
        let change = change(
            &by.name,
            "operator.create",
            &info.name,
            serde_json::to_string(&info.role).ok(),
            Vec::new(),
        );
        let change = of_team(info.team.as_deref(), change);
        self.issue(Kind::Operator, None, |secret| StoredSecret::new(secret, info), change).await
    }

    async fn take_free_name(
        &self,
        by: &Operator,
        (kind, name): (Kind, &str),
        team: Option<&str>,
    ) -> Result<(), Problem> {
        if self.store.document(kind, name).await?.is_some() {
            return Err(exists(kind, name));
        }
        take_name(&self.store, (kind, name), team, by.team.is_some()).await
    }

    async fn stored_key(&self, name: &str) -> Result<(String, StoredSecret<KeyInfo>), Problem> {
        let document = self
            .store
            .document(Kind::Key, name)
            .await?
            .ok_or_else(|| Problem::not_found("key", name))?;
        let stored = serde_json::from_str(&document).map_err(internal)?;
        Ok((document, stored))
    }

    /// Changes all of a key but its secret.
    pub(crate) async fn update_key(
        &self,
        by: &Operator,
        name: &str,
        changed: impl Fn(&KeyBody) -> Result<KeyBody, Problem>,
    ) -> Result<KeyInfo, Problem> {
        loop {
            let (document, mut stored) = self.stored_key(name).await?;
            let (old, new) = (stored.info.body(), changed(&stored.info.body())?);
            new.check(name)?;
            team_limits::check_key(by, &self.registry, Some(&old), &new)?;
            take_name(&self.store, (Kind::Key, name), new.team.as_deref(), by.team.is_some())
                .await?;
            stored.info = KeyInfo::new(name, stored.info.created, &new);
            let change = of_team(
                new.team.as_deref(),
                change(&by.name, "key.update", name, None, fields::of_key(Some(&old), Some(&new))),
            );
            let swap = Swap {
                kind: Kind::Key,
                name: name.into(),
                old: Some(document),
                new: Some(serde_json::json!(stored).to_string()),
            };
            if old == new || self.store.swap_all(vec![swap], vec![change]).await? {
                return self.access.reload(Kind::Key, name).await.map(|()| stored.info);
            }
        }
    }

    /// The old key stops working after `grace`, or at once. The caller keeps its rights and its tasks.
    pub(crate) async fn rotate_key(
        &self,
        by: &str,
        name: &str,
        grace: Option<Span>,
    ) -> Result<NewSecret, Problem> {
        let (old, mut stored) = self.stored_key(name).await?;
        if stored.info.expires.is_some_and(|end| end <= Timestamp::now()) {
            return Err(Problem::conflict(format!(
                "the key has expired, and so would its new secret; first run `attache key update {name} --expires 90d`"
            )));
        }
        stored.info.created = Timestamp::now();
        let detail = grace.map(|grace| format!("the old key works for {grace}"));
        let change = of_team(
            stored.info.team.as_deref(),
            change(by, "key.rotate", name, detail, Vec::new()),
        );
        self.issue(
            Kind::Key,
            Some(old),
            |secret| stored.with_secret(secret, grace.map(|it| it.0)),
            change,
        )
        .await
    }

    /// Makes a secret for the subject of `change`.
    async fn issue<T: Serialize>(
        &self,
        kind: Kind,
        old: Option<String>,
        stored: impl FnOnce(&str) -> StoredSecret<T>,
        change: Change,
    ) -> Result<NewSecret, Problem> {
        let (name, key) = (
            change.subject.clone(),
            new_secret(if kind == Kind::Key { KEY_PREFIX } else { OPERATOR_PREFIX })?,
        );
        let new = Some(serde_json::to_string(&stored(&key)).map_err(internal)?);
        if !self
            .store
            .swap_all(vec![Swap { kind, name: name.clone(), old, new }], vec![change])
            .await?
        {
            return Err(exists(kind, &name));
        }
        self.access.reload(kind, &name).await?;
        Ok(NewSecret { name, key })
    }

    /// The team of a key or an operator. It fails if there is none of this name.
    pub(crate) async fn team_of(&self, kind: Kind, name: &str) -> Result<Option<String>, Problem> {
        let document = self
            .store
            .document(kind, name)
            .await?
            .ok_or_else(|| Problem::not_found(noun(kind), name))?;
        Ok(team_in(&document))
    }

    pub(crate) async fn revoke(&self, by: &str, kind: Kind, name: &str) -> Result<(), Problem> {
        loop {
            let old = self
                .store
                .document(kind, name)
                .await?
                .ok_or_else(|| Problem::not_found(noun(kind), name))?;
            let change = of_team(
                team_in(&old).as_deref(),
                change(by, &format!("{}.revoke", noun(kind)), name, None, Vec::new()),
            );
            let swap = Swap { kind, name: name.into(), old: Some(old), new: None };
            if self.store.swap_all(vec![swap], vec![change]).await? {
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
        self.store.forget_key_use(name).await?;
        Ok(self.webhooks.remove_all_of(name, &self.registry).await?)
    }

    pub(crate) async fn secrets<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Problem> {
        self.access.stored(kind).await
    }
}

/// Read by itself, so that a record with other faults can still be revoked.
fn team_in(document: &str) -> Option<String> {
    serde_json::from_str::<serde_json::Value>(document).ok()?["info"]["team"]
        .as_str()
        .map(Into::into)
}

fn exists(kind: Kind, name: &str) -> Problem {
    Problem::conflict(format!(
        "the {} {name:?} exists already; choose another name, or if it is yours, revoke it first",
        noun(kind)
    ))
}
