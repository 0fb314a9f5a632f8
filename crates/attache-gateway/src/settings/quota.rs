//! How many sends and tool calls a caller has in each hour, day or month.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use attache_protocol::Timestamp;
use attache_store::QuotaPeriod;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Such as `1000/day`. The periods are those of the calendar, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Quota {
    pub(crate) calls: NonZeroU32,
    period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Period {
    Hour,
    Day,
    Month,
}

impl Quota {
    /// The period that a caller is in now.
    pub(crate) fn period_of(self, caller: &str) -> QuotaPeriod {
        let (name, ends) = (self.period.name(), self.period.end(Timestamp::now()));
        QuotaPeriod { caller: caller.into(), name, ends }
    }
}

impl Period {
    fn name(self) -> &'static str {
        ["hour", "day", "month"][self as usize]
    }

    /// When the period that `now` is in ends.
    fn end(self, now: Timestamp) -> Timestamp {
        const HOUR: i64 = 3_600_000;
        let now = now.unix_millis();
        let next_month = || {
            let today = Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(now)?).date();
            Offset::UTC.to_timestamp(today.last_of_month().tomorrow()?.at(0, 0, 0, 0))
        };
        Timestamp::from_unix_millis(match self {
            Self::Hour => now - now % HOUR + HOUR,
            Self::Day => now - now % (24 * HOUR) + 24 * HOUR,
            Self::Month => next_month().map_or(now, |start| start.as_millisecond()),
        })
    }
}

impl FromStr for Quota {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (calls, period) = text.split_once('/')?;
            let period = [Period::Hour, Period::Day, Period::Month]
                .into_iter()
                .find(|known| known.name() == period)?;
            let is_plain =
                calls.starts_with(|first| ('1'..='9').contains(&first)) && calls.len() <= 9;
            Some(Self { calls: calls.parse().ok().filter(|_| is_plain)?, period })
        };
        read().ok_or_else(|| {
            "expected a quota such as 1000/day: from 1 to 999999999 for each hour, day or month"
                .into()
        })
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.calls, self.period.name())
    }
}

impl TryFrom<String> for Quota {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Quota> for String {
    fn from(quota: Quota) -> Self {
        quota.to_string()
    }
}

impl JsonSchema for Quota {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Quota".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "pattern": "^[1-9][0-9]{0,8}/(hour|day|month)$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_ends_by_the_calendar() {
        let now = "2028-02-28T23:00:00Z".parse().unwrap();
        let ends = [Period::Hour, Period::Day, Period::Month].map(|it| it.end(now));
        let expected = ["2028-02-29T00:00:00Z", "2028-02-29T00:00:00Z", "2028-03-01T00:00:00Z"];
        assert_eq!(ends, expected.map(|text| text.parse().unwrap()));
    }

    #[test]
    fn only_a_whole_number_for_a_known_period_is_a_quota() {
        assert_eq!("1000/day".parse::<Quota>().unwrap().to_string(), "1000/day");
        for bad in ["1000", "0/day", "-1/day", "1.5/hour", "1/week", "1,000/day"] {
            assert!(bad.parse::<Quota>().is_err(), "{bad}");
        }
    }
}
