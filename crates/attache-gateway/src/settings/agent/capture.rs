//! For how long an agent's calls are captured.

use std::str::FromStr;
use std::time::Duration;

use attache_protocol::{Error, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::problem::invalid;
use crate::settings::{Expiry, Span};

const LONGEST: Duration = Duration::from_hours(24 * 7);

/// A length of time from now, such as `1h`, or the time at which capture ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "String")]
#[schemars(with = "String")]
pub enum CaptureTime {
    For(Span),
    Until(Timestamp),
}

impl CaptureTime {
    /// A length starts when an operator gives it. What is stored is its end.
    pub(crate) fn starting_now(self) -> Self {
        Self::Until(self.end())
    }

    pub(crate) fn end(self) -> Timestamp {
        match self {
            Self::For(Span(length)) => Expiry::after(length).0,
            Self::Until(end) => end,
        }
    }

    /// For settings that are about to be stored.
    pub(crate) fn check(self) -> Result<(), Error> {
        match self {
            _ if self.end() > Expiry::after(LONGEST).0 => {
                Err(invalid("`capture` may last for at most 7 days; give a shorter time"))
            }
            Self::For(_) => Err(invalid(format!(
                "in a file, a length would start again each time it is read; give `capture` the time at which it ends, such as \"{}\"",
                self.end()
            ))),
            Self::Until(_) => Ok(()),
        }
    }
}

impl FromStr for CaptureTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = text.parse().map(Self::For).or_else(|_| text.parse().map(Self::Until));
        time.map_err(|_| "give a length such as 1h, or a time such as 2030-01-31T09:00:00Z".into())
    }
}

impl TryFrom<String> for CaptureTime {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
