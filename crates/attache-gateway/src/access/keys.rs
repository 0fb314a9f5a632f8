//! Callers' keys and operators' tokens as they are stored and looked up. Only the hash of each secret is kept.

use std::collections::{HashMap, HashSet};

use attache_protocol::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::settings::Rights;
use crate::vault::fingerprint;

pub(crate) const KEY_PREFIX: &str = "atk_";
pub(crate) const OPERATOR_PREFIX: &str = "ato_";
pub(crate) const FIRST_OPERATOR: &str = "admin";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyInfo {
    pub name: String,
    pub created: Timestamp,
    pub rights: Rights,
    /// In the present hour, day or month. Only a list of keys has it.
    #[serde(default, rename = "quotaUsed", skip_serializing_if = "Option::is_none")]
    pub quota_used: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Metrics,
    ReadOnly,
    Approver,
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OperatorInfo {
    pub name: String,
    pub created: Timestamp,
    pub role: Role,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSecret<T> {
    sha256: String,
    pub(crate) info: T,
    /// Unset if an operator made it by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) made_by: Option<MadeBy>,
}

/// What made a key from a file, and so may remove it when the file no longer has it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MadeBy {
    Apply,
    Settings,
}

impl<T> StoredSecret<T> {
    pub(crate) fn new(secret: &str, info: T) -> Self {
        Self { sha256: hex::encode(fingerprint(secret)), info, made_by: None }
    }

    pub(crate) fn with_secret(self, secret: &str) -> Self {
        Self { made_by: self.made_by, ..Self::new(secret, self.info) }
    }

    /// A record that cannot be read may hold a limit that this version would not apply, so its
    /// secret is refused.
    pub(super) fn read(name: &str, document: &str) -> Option<Self>
    where
        T: DeserializeOwned,
    {
        let read = serde_json::from_str(document).inspect_err(|cause| {
            tracing::error!(name, %cause, "a record cannot be read, so its secret is refused here");
        });
        read.ok()
    }

    pub(crate) fn hash(&self) -> [u8; 32] {
        hex::FromHex::from_hex(&self.sha256).unwrap_or_default()
    }
}

/// The secrets of one kind in memory, so that one can be changed without touching the others.
pub(super) struct Secrets<T> {
    by_hash: HashMap<[u8; 32], T>,
    hashes: HashMap<String, [u8; 32]>,
    unreadable: HashSet<String>,
}

impl<T> Default for Secrets<T> {
    fn default() -> Self {
        Self { by_hash: HashMap::new(), hashes: HashMap::new(), unreadable: HashSet::new() }
    }
}

impl<T> Secrets<T> {
    pub(super) fn get(&self, hash: &[u8; 32]) -> Option<&T> {
        self.by_hash.get(hash)
    }

    pub(super) fn named(&self, name: &str) -> Option<&T> {
        self.by_hash.get(self.hashes.get(name)?)
    }

    pub(super) fn unreadable(&self) -> usize {
        self.unreadable.len()
    }

    /// Takes on what the store has under `name`. Returns the holder of a secret that this ends.
    /// `holder` also gets the former one, if the secret is the same.
    pub(super) fn set<I: DeserializeOwned>(
        &mut self,
        name: &str,
        document: Option<&str>,
        holder: impl FnOnce(I, Option<T>) -> T,
    ) -> Option<T> {
        let stored = document.and_then(|document| StoredSecret::<I>::read(name, document));
        self.unreadable.remove(name);
        self.unreadable.extend((document.is_some() && stored.is_none()).then(|| name.into()));
        let is_same = self.hashes.get(name).copied() == stored.as_ref().map(StoredSecret::hash);
        let mut former = self.hashes.remove(name).and_then(|hash| self.by_hash.remove(&hash));
        if let Some(stored) = stored {
            self.hashes.insert(name.into(), stored.hash());
            self.by_hash.insert(stored.hash(), holder(stored.info, former.take_if(|_| is_same)));
        }
        former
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_ends_only_the_secret_that_it_replaces() {
        let mut secrets = Secrets::default();
        let mut set = |name, document: Option<String>| {
            secrets.set(name, document.as_deref(), |number: u8, _| number)
        };
        let stored =
            |secret, number: u8| serde_json::to_string(&StoredSecret::new(secret, number)).ok();
        assert_eq!([set("a", stored("one", 1)), set("b", stored("two", 2))], [None, None]);
        assert_eq!(set("a", stored("one", 1)), None);
        assert_eq!(set("a", stored("three", 3)), Some(1));
        assert_eq!(set("c", stored("four", 4)), None);
        assert_eq!([set("b", None), set("c", Some("[]".into()))], [Some(2), Some(4)]);
        let found =
            ["one", "two", "three", "four"].map(|it| secrets.get(&fingerprint(it)).copied());
        assert_eq!((found, secrets.unreadable()), ([None, None, Some(3), None], 1));
    }
}
