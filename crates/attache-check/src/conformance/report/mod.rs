//! The result of a run. Its JSON is what `attache check` prints and the admin API serves.

mod baseline;
mod html;
mod junit;

use std::fmt;

use attache_protocol::card::Interface;
use attache_protocol::{Binding, Timestamp, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use baseline::{Accepted, Baseline};

use super::AREAS;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(rename = "CheckLevel")]
pub enum Level {
    Must,
    Should,
    May,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Pass,
    Fail,
    Skip,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Says so if the agent refused the run's credential, or wanted one. What needed it was skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// The name on the card, if there is one.
    pub agent: Option<String>,
    pub card_url: Option<String>,
    pub time: Timestamp,
    pub duration_ms: u64,
    pub checker: String,
    pub protocol_versions: Vec<Version>,
    /// Whether messages were sent.
    pub prompted: bool,
    pub interfaces: Vec<Interface>,
    /// How many more the card lists than a run takes on.
    pub unchecked_interfaces: usize,
    pub summary: Tally,
    pub checks: Vec<Checked>,
}

/// One check on one interface, or on the agent as a whole.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Checked {
    pub id: String,
    pub area: String,
    pub title: String,
    pub level: Level,
    /// Of the specification at `version`.
    pub section: String,
    pub acts: Vec<String>,
    /// An index into the report's `interfaces`.
    pub interface: Option<usize>,
    pub binding: Option<Binding>,
    pub version: Version,
    pub result: Outcome,
    /// Why it failed or was skipped.
    pub detail: String,
    /// Of a failure that `--baseline` or `--ignore` keeps out of the exit status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Accepted>,
    /// Of a failed check of the card: the rule and the pointer of each of the linter's errors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    /// Those of the failed that are a MUST.
    pub failed_must: usize,
    pub skipped: usize,
    /// Those of the failed that are in the baseline or ignored.
    #[serde(default)]
    pub accepted: usize,
    /// Those of the accepted that are a MUST.
    #[serde(default)]
    pub accepted_must: usize,
}

impl Tally {
    pub(super) fn of<'a>(checks: impl IntoIterator<Item = &'a Checked>) -> Self {
        checks.into_iter().fold(Self::default(), |mut tally, check| {
            tally.passed += usize::from(check.result == Outcome::Pass);
            tally.skipped += usize::from(check.result == Outcome::Skip);
            tally.failed += usize::from(check.result == Outcome::Fail);
            tally.failed_must +=
                usize::from((check.result, check.level) == (Outcome::Fail, Level::Must));
            tally.accepted += usize::from(check.accepted.is_some());
            tally.accepted_must +=
                usize::from(check.accepted.is_some() && check.level == Level::Must);
            tally
        })
    }

    /// The failed MUSTs that are neither in the baseline nor ignored.
    pub fn new_must(&self) -> usize {
        self.failed_must.saturating_sub(self.accepted_must)
    }

    /// For a cell of the matrix: the worst result, and how many passed of those that were made.
    pub fn cell(&self) -> String {
        let word = match self {
            _ if self.new_must() > 0 => "FAIL",
            _ if self.failed > self.accepted => "warn",
            Self { failed: 1.., .. } => "known",
            Self { passed: 1.., .. } => "ok",
            Self { skipped: 1.., .. } => return "skip".into(),
            _ => return "-".into(),
        };
        format!("{word} {}/{}", self.passed, self.passed + self.failed)
    }
}

impl Report {
    /// The agent as a whole, and then each interface.
    pub fn places(&self) -> impl Iterator<Item = Option<usize>> + use<> {
        [None].into_iter().chain((0..self.interfaces.len()).map(Some))
    }

    /// A short name that no other of the report's places has.
    pub fn place_name(&self, place: Option<usize>) -> String {
        let Some((index, own)) = place.and_then(|index| Some((index, self.interfaces.get(index)?)))
        else {
            return "Card".into();
        };
        match self.interfaces.iter().filter(|other| other.dialect() == own.dialect()).count() {
            1 => own.dialect().to_string(),
            _ => format!("{} #{}", own.dialect(), index + 1),
        }
    }

    fn at(&self, place: Option<usize>) -> impl Iterator<Item = &Checked> {
        self.checks.iter().filter(move |check| check.interface == place)
    }

    /// A row for each area, with a tally for each of [`Self::places`].
    pub fn matrix(&self) -> impl Iterator<Item = (&'static str, Vec<Tally>)> {
        AREAS.into_iter().map(|area| {
            let tally = |place| Tally::of(self.at(place).filter(|check| check.area == area));
            (area, self.places().map(tally).collect())
        })
    }

    /// The failures, new ones and the gravest first, with those of one check together.
    pub fn failures(&self) -> Vec<&Checked> {
        let mut failed: Vec<_> =
            self.checks.iter().filter(|check| check.result == Outcome::Fail).collect();
        failed.sort_by_key(|check| (check.accepted.is_some(), check.level, &check.id));
        failed
    }

    /// Why the run says nothing of the agent's behaviour, if every interface turned the checker away.
    pub fn obstacle(&self) -> Option<&str> {
        let mut first_calls = self.checks.iter().filter(|check| check.id == "card.reachable");
        let first = first_calls.clone().next()?;
        first_calls.all(|check| check.result == Outcome::Skip).then_some(&first.detail)
    }

    /// Whether some interface answered well enough for its checks to be made.
    pub fn reached_an_interface(&self) -> bool {
        self.has_made("errors.get-missing")
    }

    /// Whether a prompt was given, and a refused credential kept it from every interface.
    pub fn prompt_was_refused(&self) -> bool {
        self.prompted && self.refused.is_some() && !self.has_made("task.send")
    }

    fn has_made(&self, id: &str) -> bool {
        self.checks.iter().any(|check| check.id == id && check.result != Outcome::Skip)
    }

    /// Such as `1.0 and 0.3`.
    pub fn versions(&self) -> String {
        self.protocol_versions.iter().map(Version::to_string).collect::<Vec<_>>().join(" and ")
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, failed, failed_must, skipped, accepted, .. } = self;
        write!(f, "{passed} passed, {failed} failed ({failed_must} MUST), {skipped} skipped")?;
        if *accepted > 0 {
            let (new, must) = (failed.saturating_sub(*accepted), self.new_must());
            write!(f, "; of the failed, {accepted} known and {new} new ({must} MUST)")?;
        }
        Ok(())
    }
}

/// Text for an element or an attribute of HTML or XML, which has no way to write most controls.
fn markup(text: impl fmt::Display) -> String {
    let is_unwritable =
        |c: char| c.is_control() && !"\n\t\r".contains(c) || matches!(c, '\u{fffe}' | '\u{ffff}');
    quick_xml::escape::escape(text.to_string().replace(is_unwritable, "\u{fffd}")).into_owned()
}
