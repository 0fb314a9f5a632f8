//! Lengths of time in flags, settings and the admin API.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use attache_protocol::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A length of time as people write it: `90s`, `1h 30m`, `7d`, or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(extend("type" = ["string", "number"]))]
pub struct Span(#[schemars(with = "String")] pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds =
            text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let length = seconds.or_else(|| humantime::parse_duration(text).ok());
        let allowed = Duration::from_millis(1)..=Duration::from_hours(24 * 365 * 100);
        let length = length.filter(|length| allowed.contains(length));
        length
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a length of time such as 90s, 15m or 7d"))
    }
}

impl Span {
    /// For a setting that zero turns off.
    pub fn or_zero(text: &str) -> Result<Self, String> {
        let is_zero = humantime::parse_duration(text).is_ok_and(|length| length.is_zero());
        if is_zero { Ok(Self(Duration::ZERO)) } else { text.parse() }
    }
}

pub(super) fn span_or_zero<'de, D: Deserializer<'de>>(from: D) -> Result<Span, D::Error> {
    Span::or_zero(&written(from)?).map_err(serde::de::Error::custom)
}

fn written<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let written = serde_json::Value::deserialize(from)?;
    Ok(written.as_str().map_or_else(|| written.to_string(), str::to_owned))
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        written(from)?.parse().map_err(serde::de::Error::custom)
    }
}

/// When something ends, given as a time or as a length from now.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Expiry(pub Timestamp);

impl Expiry {
    pub(crate) fn after(length: Duration) -> Self {
        Self(Timestamp::from_unix_millis(
            Timestamp::now().unix_millis() + length.as_millis() as i64,
        ))
    }
}

impl FromStr for Expiry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text
            .parse()
            .map(|Span(length)| Self::after(length))
            .or_else(|_| text.parse().map(Self))
        {
            Ok(expiry) if expiry.0 > Timestamp::now() => Ok(expiry),
            Ok(_) => Err("that time has passed; give a later one, or a length such as 90d".into()),
            Err(_) => {
                Err("give a length such as 90d, or a time such as 2030-01-31T00:00:00Z".into())
            }
        }
    }
}

impl TryFrom<String> for Expiry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
