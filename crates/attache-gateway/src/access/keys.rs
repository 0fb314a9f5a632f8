//! Callers' keys and operators' tokens as they are stored. Only the hash of each secret is kept.

use attache_protocol::Timestamp;
use schemars::JsonSchema;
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

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSecret<T> {
    sha256: String,
    pub(crate) info: T,
}

impl<T> StoredSecret<T> {
    pub(crate) fn new(secret: &str, info: T) -> Self {
        Self { sha256: hex::encode(fingerprint(secret)), info }
    }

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
