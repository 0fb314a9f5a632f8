//! Callers' keys and operators' tokens as they are stored and looked up. Only the hash of each secret is kept.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use attache_protocol::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::settings::{Expiry, KeyBody, Rights, Role};
use crate::vault::fingerprint;

pub(crate) const KEY_PREFIX: &str = "atk_";
pub(crate) const OPERATOR_PREFIX: &str = "ato_";
pub(crate) const FIRST_OPERATOR: &str = "admin";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyInfo {
    pub name: String,
    pub created: Timestamp,
    pub rights: Rights,
    #[serde(default)]
    pub team: Option<String>,
    #[serde(default)]
    pub expires: Option<Timestamp>,
    /// When it last made a call. Only a list of keys has it.
    #[serde(default)]
    pub last_used: Option<Timestamp>,
    /// In the present hour, day or month. Only a list of keys has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota_used: Option<u32>,
}

impl KeyInfo {
    pub(crate) fn new(name: &str, created: Timestamp, body: &KeyBody) -> Self {
        let KeyBody { rights, team, expires, .. } = body.clone();
        Self {
            name: name.into(),
            created,
            rights,
            team,
            expires,
            last_used: None,
            quota_used: None,
        }
    }

    /// What an operator can set of it.
    pub(crate) fn body(&self) -> KeyBody {
        KeyBody {
            rights: self.rights.clone(),
            team: self.team.clone(),
            expires: self.expires,
            secret: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OperatorInfo {
    pub name: String,
    pub created: Timestamp,
    pub role: Role,
    #[serde(default)]
    pub team: Option<String>,
    #[serde(default)]
    pub expires: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSecret<T> {
    sha256: String,
    pub(crate) info: T,
    /// Unset if an operator made it by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) made_by: Option<MadeBy>,
    /// The hash of the secret before the last rotation, and the end of its grace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former: Option<(String, Timestamp)>,
}

/// What made a key or a team from a file, and so may remove it when the file no longer has it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MadeBy {
    Apply,
    Settings,
}

fn from_hex(hash: &str) -> [u8; 32] {
    hex::FromHex::from_hex(hash).unwrap_or_default()
}

impl<T> StoredSecret<T> {
    pub(crate) fn new(secret: &str, info: T) -> Self {
        Self { sha256: hex::encode(fingerprint(secret)), info, made_by: None, former: None }
    }

    /// The present secret goes on working for `grace`.
    pub(crate) fn with_secret(self, secret: &str, grace: Option<Duration>) -> Self {
        let former = grace.map(|grace| (self.sha256, Expiry::after(grace).0));
        Self { made_by: self.made_by, former, ..Self::new(secret, self.info) }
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
        from_hex(&self.sha256)
    }
}

/// The secrets of one kind in memory, so that one can be changed without touching the others.
pub(super) struct Secrets<T> {
    by_hash: HashMap<[u8; 32], T>,
    /// The present one of each name first.
    hashes: HashMap<String, Vec<[u8; 32]>>,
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
        self.by_hash.get(self.hashes.get(name)?.first()?)
    }

    pub(super) fn unreadable(&self) -> usize {
        self.unreadable.len()
    }

    /// Takes on what the store has under `name`, and returns the holders of the secrets that this ends.
    /// For each secret, `holder` gets the end of its grace, and the holder that it had before.
    pub(super) fn set<I: DeserializeOwned>(
        &mut self,
        name: &str,
        document: Option<&str>,
        holder: impl Fn(&I, Option<Timestamp>, Option<T>) -> T,
    ) -> Vec<T> {
        let stored = document.and_then(|document| StoredSecret::<I>::read(name, document));
        self.unreadable.remove(name);
        self.unreadable.extend((document.is_some() && stored.is_none()).then(|| name.into()));
        let mut ended = self.hashes.remove(name).unwrap_or_default();
        if let Some(stored) = stored {
            let former = stored.former.iter().filter(|(_, until)| *until > Timestamp::now());
            for (hash, until) in [(stored.hash(), None)]
                .into_iter()
                .chain(former.map(|(hash, until)| (from_hex(hash), Some(*until))))
            {
                ended.retain(|old| *old != hash);
                let new = holder(&stored.info, until, self.by_hash.remove(&hash));
                self.by_hash.insert(hash, new);
                self.hashes.entry(name.into()).or_default().push(hash);
            }
        }
        ended.iter().filter_map(|hash| self.by_hash.remove(hash)).collect()
    }
}

/// Who is using the admin API.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Operator {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// Without one, it is an operator of the whole gateway.
    pub(crate) team: Option<String>,
}

impl Operator {
    /// Whether something of this team is the operator's to see and change.
    pub(crate) fn manages(&self, team: Option<&str>) -> bool {
        self.team.is_none() || self.team.as_deref() == team
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_ends_only_the_secrets_that_it_replaces() {
        let mut secrets = Secrets::default();
        let mut set = |name, stored: Option<serde_json::Value>| {
            secrets
                .set(name, stored.map(|it| it.to_string()).as_deref(), |number: &u8, _, _| *number)
        };
        let stored =
            |secret, number: u8| Some(serde_json::json!(StoredSecret::new(secret, number)));
        for (name, secret, number) in
            [("a", "one", 1), ("b", "two", 2), ("a", "one", 1), ("c", "four", 4)]
        {
            assert!(set(name, stored(secret, number)).is_empty());
        }
        assert_eq!(set("a", stored("three", 3)), [1]);
        let with_grace =
            StoredSecret::new("two", 2).with_secret("five", Some(Duration::from_hours(1)));
        assert!(set("b", Some(serde_json::json!(with_grace))).is_empty());
        assert_eq!([set("b", None), set("c", Some(serde_json::json!([])))], [vec![2, 2], vec![4]]);
        let found =
            ["one", "two", "three", "four"].map(|it| secrets.get(&fingerprint(it)).copied());
        assert_eq!((found, secrets.unreadable()), ([None, None, Some(3), None], 1));
    }
}
