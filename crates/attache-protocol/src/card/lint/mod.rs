//! Lints a card: finds what is wrong with it, and says how to fix that. `rules` lists the rules,
//! and the other modules apply them.

mod endpoints;
mod meaning;
mod rules;
mod shape;
mod wrapped;

use std::fmt::{self, Display};

use serde::Serialize;

use super::{Generation, Interface, Loose, duplicates, generation, interfaces, parse};
use crate::losses::At;
use rules::Rule;
pub use wrapped::Wrapped;

/// Limits the findings of each rule, so that a report stays readable and shows every rule.
const MAX_FINDINGS_PER_RULE: usize = 25;

/// The result of [`lint`].
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Lint {
    /// The version whose shape the card has, or `None` if the input is not a card.
    pub generation: Option<Generation>,
    /// Whether the card has an interface that can be called.
    pub usable: bool,
    /// The interfaces that can be called, in the card's order.
    pub interfaces: Vec<Interface>,
    /// The most serious first.
    pub findings: Vec<Finding>,
}

/// One problem in a card.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// The id of the rule that the card breaks.
    pub rule: &'static str,
    /// How serious that is.
    pub level: Level,
    /// A JSON pointer to the field, or to where it is missing.
    pub pointer: String,
    /// The section of the 1.0 specification that the rule comes from.
    pub section: &'static str,
    /// What is wrong.
    pub message: String,
    /// What to change.
    pub fix: String,
}

/// How serious a [`Finding`] is. The most serious sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "_schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// The card breaks the specification.
    Error,
    /// Some clients will misread it.
    Warning,
    /// Advice that no client depends on.
    Info,
}

impl Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Checks a card of any generation against the version whose shape it has. Takes any bytes.
pub fn lint(bytes: &[u8]) -> Lint {
    let mut lint = Lint::default();
    let read = parse(bytes).map_err(|error| (rules::INVALID_JSON, error)).and_then(|json| {
        Ok((generation(Loose(&json)).map_err(|error| (rules::NOT_A_CARD, error))?, json))
    });
    let (generation, json) = match read {
        Ok(read) => read,
        Err((rule, error)) => {
            let inside: Vec<_> =
                wrapped::cards_in(bytes).into_iter().map(|it| it.pointer).collect();
            let fix = match &inside[..] {
                [only] if !only.is_empty() => format!("serve the card at {only} by itself"),
                [_, _, ..] => {
                    format!("lint one card at a time; there are some at {}", inside.join(", "))
                }
                _ => rule.fix.into(),
            };
            lint.report_with_fix(rule, At::Root, error.message(), fix);
            return lint;
        }
    };
    let card = Loose(&json);
    lint.generation = Some(generation);
    lint.interfaces = interfaces::usable(card);
    lint.usable = !lint.interfaces.is_empty();
    for pointer in duplicates::find(bytes).iter().filter(|pointer| pointer.starts_with('/')) {
        lint.report(
            rules::DUPLICATE_KEY,
            pointer,
            "this key is given twice, and readers differ on which counts",
        );
    }
    shape::check(card, generation, &mut lint);
    endpoints::check(card, &mut lint);
    meaning::check(card, generation, &mut lint);
    lint.findings.sort_by_key(|finding| finding.level);
    lint
}

impl Lint {
    /// Whether any finding is at [`Level::Error`].
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.level == Level::Error)
    }

    fn report(&mut self, rule: Rule, at: impl Display, message: impl Display) {
        self.report_with_fix(rule, at, message, rule.fix);
    }

    fn report_with_fix(
        &mut self,
        rule: Rule,
        at: impl Display,
        message: impl Display,
        fix: impl Display,
    ) {
        if self.findings.iter().filter(|f| f.rule == rule.id).count() < MAX_FINDINGS_PER_RULE {
            self.findings.push(Finding {
                rule: rule.id,
                level: rule.level,
                pointer: at.to_string(),
                section: rule.section,
                message: format!("{:.400}", message.to_string()),
                fix: fix.to_string(),
            });
        }
    }
}

/// Whether the card is held to 1.0's rules, and not to 0.3's.
fn is_current(card: Loose<'_>) -> bool {
    card.get("supportedInterfaces").is_present()
}
