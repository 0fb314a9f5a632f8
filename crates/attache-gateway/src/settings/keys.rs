//! Callers' keys and teams as the settings file declares them, and as `apply` sends them.

use std::borrow::Cow;

use attache_protocol::{Error, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::{Rights, check_name};
use crate::problem::invalid;

const SECRET_PATTERN: &str = "^atk_[A-Za-z0-9_-]{32,200}$";

/// A key's rights, with a few other fields beside them.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct KeyBody {
    #[serde(flatten)]
    pub rights: Rights,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// Without it, the gateway makes one for a new key, and an existing key keeps its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

// With `flatten`, serde would let a misspelt right pass.
impl<'de> Deserialize<'de> for KeyBody {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(from)?;
        let mut text = |name: &str| {
            let given =
                serde_json::from_value::<Option<String>>(fields.remove(name).unwrap_or_default());
            given.map_err(|_| D::Error::custom(format!("a key's `{name}` is text, in quotes")))
        };
        let (secret, team, expires) = (text("secret")?, text("team")?, text("expires")?);
        let expires = expires.map(|time| time.parse()).transpose();
        let expires = expires.map_err(|_| {
            D::Error::custom("a declared key `expires` at a time, such as \"2030-01-31T00:00:00Z\"")
        })?;
        Ok(Self {
            secret,
            team,
            expires,
            rights: serde_json::from_value(Value::from(fields)).map_err(D::Error::custom)?,
        })
    }
}

impl JsonSchema for KeyBody {
    fn schema_name() -> Cow<'static, str> {
        "DeclaredKey".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Rights::json_schema(generator);
        if let Some(fields) = schema.get_mut("properties") {
            fields["team"] = json!({"type": ["string", "null"]});
            fields["expires"] = json!({"type": ["string", "null"], "format": "date-time"});
            fields["secret"] = json!({"type": ["string", "null"], "pattern": SECRET_PATTERN});
        }
        schema
    }
}

impl KeyBody {
    pub(crate) fn check(&self, name: &str) -> Result<(), Error> {
        let Self { rights, secret, team, .. } = self;
        let mut names = rights.agents.iter().flatten().chain(&rights.for_agent).chain(team);
        check_name(name).and_then(|()| names.try_for_each(|agent| check_name(agent)))?;
        if name.eq_ignore_ascii_case("anonymous") {
            return Err(invalid("`anonymous` is the caller without a key; choose another name"));
        }
        if rights.require_delegation && rights.for_agent.is_none() {
            return Err(invalid(
                "--require-delegation needs --for-agent, since only an agent's key can act for someone",
            ));
        }
        if let Some(pattern) = rights.tools.iter().flatten().find(|it| !it.contains("__")) {
            return Err(invalid(format!(
                "{:?} names no server; write a tool as SERVER__TOOL, such as 'files__read*'",
                format!("{pattern:.100}")
            )));
        }
        let is_key =
            |secret: &String| regex::Regex::new(SECRET_PATTERN).is_ok_and(|it| it.is_match(secret));
        if !secret.iter().all(is_key) {
            return Err(invalid(
                "a key's `secret` is `atk_` and 32 to 200 random letters and digits; `echo atk_$(openssl rand -hex 24)` makes one",
            ));
        }
        Ok(())
    }
}

/// A team has nothing to set yet but its name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamBody {}
