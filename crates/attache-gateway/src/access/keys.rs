//! Callers' keys and operators' tokens. Each is shown once, and only its hash is kept.

use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_store::Kind;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Rights;
use crate::Gateway;
use crate::problem::{Problem, internal};
use crate::registry::check_name;
use crate::vault::{fingerprint, new_secret};

pub(crate) const KEY_PREFIX: &str = "atk_";
pub(crate) const OPERATOR_PREFIX: &str = "ato_";
const FIRST_OPERATOR: &str = "admin";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyInfo {
    pub name: String,
    pub created: Timestamp,
    pub rights: Rights,
}

/// Each role can do all that the ones before it can.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Metrics,
    ReadOnly,
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OperatorInfo {
    pub name: String,
    pub created: Timestamp,
    pub role: Role,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewSecret {
    pub name: String,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored<T> {
    sha256: String,
    pub(super) info: T,
}

impl<T> Stored<T> {
    pub(super) fn hash(&self) -> [u8; 32] {
        hex::FromHex::from_hex(&self.sha256).unwrap_or_default()
    }
}

/// Who is using the admin API.
#[derive(Clone)]
pub(crate) struct Operator {
    pub(crate) name: String,
    pub(crate) role: Role,
}

impl From<&OperatorInfo> for Operator {
    fn from(info: &OperatorInfo) -> Self {
        Self { name: info.name.clone(), role: info.role }
    }
}

/// The word for a kind of secret in messages and in the record of changes, and its prefix.
fn terms(kind: Kind) -> (&'static str, &'static str) {
    if kind == Kind::Key { ("key", KEY_PREFIX) } else { ("operator", OPERATOR_PREFIX) }
}

impl Gateway {
    pub(crate) fn operator(&self, token: Option<&str>) -> Result<Operator, Error> {
        self.holder_of(token.map(|token| self.behind_session(token).unwrap_or(fingerprint(token))))
    }

    pub(super) fn holder_of(&self, hash: Option<[u8; 32]>) -> Result<Operator, Error> {
        if hash == Some(self.access.admin_token) {
            return Ok(Operator { name: FIRST_OPERATOR.into(), role: Role::Admin });
        }
        hash.and_then(|hash| self.access.known.read().operators.get(&hash).cloned()).ok_or_else(|| {
            let message = "this needs an operator token, such as the one in `admin.token` in the gateway's data folder";
            Error::new(ErrorKind::Unauthenticated, message)
        })
    }

    pub(crate) async fn create_key(
        &self,
        by: &str,
        name: &str,
        rights: Rights,
    ) -> Result<NewSecret, Problem> {
        if name.eq_ignore_ascii_case(super::caller::ANONYMOUS) {
            return Err(Problem::conflict(
                "`anonymous` is the caller without a key; choose another name",
            ));
        }
        rights.agents.iter().flatten().try_for_each(|agent| check_name(agent))?;
        let detail = serde_json::to_string(&rights).ok();
        let info = KeyInfo { name: name.into(), created: Timestamp::now(), rights };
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
        let stored: Stored<KeyInfo> = serde_json::from_str(&old).map_err(internal)?;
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
        let (noun, prefix) = terms(kind);
        let key = new_secret(prefix)?;
        let document =
            serde_json::to_string(&Stored { sha256: hex::encode(fingerprint(&key)), info })
                .map_err(internal)?;
        if !self.store.swap(kind, name, old, Some(&document)).await? {
            return Err(Problem::conflict(format!(
                "the {noun} {name:?} exists already; revoke it first, or choose another name"
            )));
        }
        self.reload_access().await?;
        let action = format!("{noun}.{}", if old.is_some() { "rotate" } else { "create" });
        self.record_change(by, &action, name, detail).await?;
        Ok(NewSecret { name: name.into(), key })
    }

    pub(crate) async fn revoke(&self, by: &str, kind: Kind, name: &str) -> Result<(), Problem> {
        let (noun, _) = terms(kind);
        loop {
            let old = self
                .store
                .document(kind, name)
                .await?
                .ok_or_else(|| Problem::not_found(noun, name))?;
            if self.store.swap(kind, name, Some(&old), None).await? {
                self.reload_access().await?;
                self.record_change(by, &format!("{noun}.revoke"), name, None).await?;
                return if kind == Kind::Key {
                    self.remove_webhooks_of(name).await
                } else {
                    Ok(())
                };
            }
        }
    }

    pub(crate) async fn secrets<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Problem> {
        Ok(self.documents::<Stored<T>>(kind).await?.into_iter().map(|stored| stored.info).collect())
    }
}
