//! Rules as operators write them, in a file or to the admin API. The module `rules` compiles them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use attache_protocol::Error;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{NAME_PATTERN, Span, read_text, shown_setting, with_nearest_key};
use crate::problem::invalid;

/// A rule matches when all of `when`, `detect` or `pattern`, and `guard` that it has do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub struct RuleBody {
    #[schemars(regex(pattern = NAME_PATTERN), length(max = 64))]
    pub name: String,
    #[serde(default)]
    pub on: Side,
    /// A condition in CEL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detect: Vec<Detector>,
    /// A regular expression, looked for beside what `detect` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// The URL of a service that decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<String>,
    /// How long the guard has to answer. 2 seconds unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    pub action: Action,
    /// What the caller, and an approver, are told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// How long a request waits for approval. 24 hours unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Span>,
}

impl RuleBody {
    /// Without the query of its guard's URL.
    pub(crate) fn without_secrets(&self) -> Self {
        let guard = shown_setting("url", &self.guard.clone().into()).as_str().map(Into::into);
        Self { guard, ..self.clone() }
    }

    pub(crate) fn shown(&self) -> serde_json::Value {
        serde_json::json!(self.without_secrets())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    #[default]
    Request,
    Response,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Deny,
    Approve,
    Redact,
    Flag,
}

impl Action {
    pub(crate) fn name(self) -> &'static str {
        ["deny", "approve", "redact", "flag"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Detector {
    Secret,
    CardNumber,
    Email,
    Iban,
}

/// The `[[rules]]` of a TOML file, with the text that a mistake in them is looked up in.
#[derive(Clone)]
pub struct RulesFile {
    /// `None` if the file has no `rules`, which is not the same as an empty list.
    pub rules: Option<Vec<RuleBody>>,
    path: PathBuf,
    text: String,
}

/// The rest of a settings file is passed over.
#[derive(Deserialize)]
struct WithRules<T> {
    rules: Option<Vec<T>>,
}

impl RulesFile {
    /// Reads a file that must have rules. It may be a settings file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = Self::parse(path, read_text(path)?)?;
        if file.rules.is_none() {
            return Err(invalid(format!(
                "{} has no [[rules]]; begin each rule with that line, or write `rules = []` for none",
                path.display()
            )));
        }
        Ok(file)
    }

    pub(super) fn parse(path: &Path, text: String) -> Result<Self, Error> {
        let parsed = toml::from_str::<WithRules<RuleBody>>(&text);
        let file = Self { rules: None, path: path.into(), text };
        match parsed {
            Ok(WithRules { rules }) => Ok(Self { rules, ..file }),
            Err(error) => {
                let place = file.place(error.span().map_or(0, |span| span.start));
                Err(invalid(format!("{place}: {}", with_nearest_key(error.message()))))
            }
        }
    }

    /// Where in the file a field of a rule goes on after `before`, which is the start of its value.
    pub(crate) fn place_in(&self, rule: usize, field: &str, before: &str) -> String {
        type Fields = Spanned<BTreeMap<String, Spanned<IgnoredAny>>>;
        let rules = toml::from_str::<WithRules<Fields>>(&self.text).ok().and_then(|it| it.rules);
        let offset = rules.as_ref().and_then(|rules| rules.get(rule)).map(|fields| {
            let value = fields.get_ref().get(field).map(Spanned::span);
            value.map_or(fields.span().start, |span| {
                span.start + written_length(&self.text[span], before)
            })
        });
        self.place(offset.unwrap_or(0))
    }

    fn place(&self, offset: usize) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        format!("{}, {}", self.path.display(), line_and_column(before))
    }
}

/// How many bytes of a TOML string, with its quotes and escapes, stand for `before`.
fn written_length(written: &str, before: &str) -> usize {
    let long = ["'''", "\"\"\""].into_iter().find_map(|quotes| written.strip_prefix(quotes));
    let long =
        long.map(|rest| rest.strip_prefix("\r\n").or(rest.strip_prefix('\n')).unwrap_or(rest));
    let inside = long.or(written.strip_prefix(['\'', '"'])).unwrap_or(written);
    let rest = before.chars().try_fold(inside, |rest, next| Some(rest.split_once(next)?.1));
    written.len() - rest.unwrap_or(inside).len()
}

/// The place at which a text goes on after `before`.
pub(crate) fn line_and_column(before: &str) -> String {
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("line {}, column {column}", before.matches('\n').count() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_in_a_value_is_found_however_the_string_is_written() {
        for (value, place) in [
            (r#"'"é" == x'"#, "line 4, column 16"),
            (r#""\"é\" == x""#, "line 4, column 18"),
            ("'''\r\n\"é\" == x'''", "line 5, column 8"),
        ] {
            let text = format!("[[rules]]\nname = 'a'\naction = 'deny'\nwhen = {value}\n");
            let file = RulesFile::parse(Path::new("f"), text).unwrap();
            assert_eq!(file.place_in(0, "when", "\"é\" == "), format!("f, {place}"));
            assert_eq!(file.place_in(0, "guard", ""), "f, line 1, column 1");
        }
    }
}
