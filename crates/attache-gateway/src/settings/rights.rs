//! What a caller may do, as a key or the `[oidc]` settings give it.

use std::fmt;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

/// How much of an agent a caller is shown (§13.3).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Disclosure {
    #[default]
    Public,
    Extended,
}

impl Disclosure {
    pub(crate) const ALL: [Self; 2] = [Self::Public, Self::Extended];
}

/// What an operator may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Metrics,
    ReadOnly,
    Approver,
    Admin,
}

/// What a caller may do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rights {
    /// All of them, if unset.
    #[schemars(inner(regex(pattern = super::NAME_PATTERN), length(max = 64)))]
    pub agents: Option<Vec<String>>,
    #[serde(alias = "min-tier")]
    pub min_tier: Tier,
    pub disclose: Disclosure,
    /// Calls a minute, which may come all at once.
    #[serde(deserialize_with = "limit")]
    pub rate: Option<NonZeroU32>,
    /// Calls and streams open at one time.
    #[serde(deserialize_with = "limit")]
    pub concurrency: Option<NonZeroU32>,
    /// The agent whose key this is. With a delegation token, it acts for whoever that agent serves.
    #[serde(alias = "for-agent", skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = super::NAME_PATTERN), length(max = 64))]
    pub for_agent: Option<String>,
    /// Refuse a call that acts for nobody.
    #[serde(alias = "require-delegation", skip_serializing_if = "std::ops::Not::not")]
    pub require_delegation: bool,
    /// The only tools of MCP servers that it sees, as `SERVER__TOOL`, where `*` stands for anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(inner(regex(pattern = "__")))]
    pub tools: Option<Vec<String>>,
    /// Sends and tool calls for each hour, day or month.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<super::Quota>,
}

impl Rights {
    pub(crate) fn allows_tool(&self, server: &str, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|patterns| {
            let name = format!("{server}__{tool}");
            patterns.iter().any(|pattern| fits(pattern, &name))
        })
    }
}

/// Whether `name` is `pattern`, with any text in place of each `*`.
pub(crate) fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1))
        })
        .is_some()
}

/// To JSON Schema, and to some writers of JSON, `60.0` is an integer.
pub(super) fn limit<'de, D: Deserializer<'de>>(from: D) -> Result<Option<NonZeroU32>, D::Error> {
    let whole = |number: f64| {
        let exact = NonZeroU32::new(number as u32).filter(|whole| f64::from(whole.get()) == number);
        exact.ok_or_else(|| D::Error::custom("expected a whole number from 1 to 4294967295"))
    };
    Option::deserialize(from)?.map(whole).transpose()
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Listed,
    Probed,
    Verified,
    Trusted,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, expected) in [
            ("files__read_file", true),
            ("files__read", false),
            ("files__read*", true),
            ("*__*_file", true),
            ("files__read_file*file", false),
            ("file__*", false),
        ] {
            assert_eq!(super::fits(pattern, "files__read_file"), expected, "{pattern}");
        }
    }
}
