//! Compiles rules, and refuses those that could not do what they say.

use std::sync::Arc;
use std::time::Duration;

use attache_transport::Egress;
use serde::Deserialize;
use serde_json::Value;

use super::Content;
use super::condition::Condition;
use super::detectors::matchers_of;
use super::guard::Guard;
use super::matcher::Matcher;
use crate::settings::{Action, RuleBody, RulesFile, Side, check_name, line_and_column};

pub(crate) const MAX_RULES: usize = 500;
const MAX_FIELD_BYTES: usize = 8192;
const USUAL_EXPIRY: Duration = Duration::from_hours(24);

pub(crate) struct Rule {
    pub(crate) body: RuleBody,
    pub(super) when: Option<Condition>,
    pub(super) matchers: Vec<Arc<Matcher>>,
    pub(super) guard: Option<Guard>,
    /// A newer gateway stored it. It counts as a condition that fails.
    pub(super) is_unreadable: bool,
}

/// What is wrong with a field of a rule, and at which byte of its value.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) field: &'static str,
    pub(super) offset: Option<usize>,
    pub(super) message: String,
}

impl Fault {
    pub(super) fn of(field: &'static str, message: impl Into<String>) -> Self {
        Self { field, offset: None, message: message.into() }
    }

    pub(super) fn at(field: &'static str, offset: usize, message: impl Into<String>) -> Self {
        Self { offset: Some(offset), ..Self::of(field, message) }
    }

    fn describe(self, index: usize, rule: &RuleBody, file: Option<&RulesFile>) -> String {
        let Self { field, offset, message } = self;
        let value = if field == "when" { &rule.when } else { &rule.pattern };
        let before =
            value.as_deref().zip(offset).map(|(text, at)| &text[..text.floor_char_boundary(at)]);
        let name = format!("{:.64}", rule.name);
        match (file, before) {
            (Some(file), _) => {
                let place = file.place_in(index, field, before.unwrap_or_default());
                format!("{place}: rule {name:?}, `{field}`: {message}")
            }
            (None, Some(before)) => {
                format!("rule {name:?}, `{field}`, {}: {message}", line_and_column(before))
            }
            (None, None) => format!("rule {name:?}, `{field}`: {message}"),
        }
    }
}

impl Rule {
    fn compile(body: &RuleBody, egress: &Egress) -> Result<Self, Fault> {
        check_fields(body)?;
        let mut matchers =
            Vec::from_iter(body.detect.iter().flat_map(|it| matchers_of(*it)).cloned());
        matchers
            .extend(body.pattern.as_deref().map(Matcher::of_pattern).transpose()?.map(Arc::new));
        let guard = body.guard.as_ref().map(|url| Guard::new(url, body.timeout, egress));
        let rule = Self {
            when: body.when.as_deref().map(Condition::compile).transpose()?,
            guard: guard.transpose()?,
            body: body.clone(),
            matchers,
            is_unreadable: false,
        };
        if (body.on, body.action) == (Side::Response, Action::Redact) && rule.reads_each_answer() {
            let field = if rule.guard.is_some() { "guard" } else { "when" };
            return Err(Fault::of(
                field,
                "redaction must be the same for every piece of an answer, so it cannot depend on a guard, or on text, data or files; use `pattern`, or the action `deny`",
            ));
        }
        Ok(rule)
    }

    /// Stands for a stored rule that this version cannot apply. Dropping it would let through what
    /// it was written to stop.
    fn unreadable(stored: &Value) -> Self {
        let action = Action::deserialize(&stored["action"]).ok().filter(|it| *it != Action::Redact);
        let body = RuleBody {
            name: stored["name"].as_str().unwrap_or("unreadable").into(),
            on: Side::deserialize(&stored["on"]).unwrap_or_default(),
            action: action.unwrap_or(Action::Deny),
            ..RuleBody::default()
        };
        Self { body, when: None, matchers: Vec::new(), guard: None, is_unreadable: true }
    }

    /// Whether its outcome for an answer depends on more than the call and its detectors.
    pub(super) fn reads_each_answer(&self) -> bool {
        self.guard.is_some() || self.when.as_ref().is_some_and(|when| when.reads.content)
    }

    pub(crate) fn expiry(&self) -> Duration {
        self.body.expires.map_or(USUAL_EXPIRY, |span| span.0)
    }

    /// The rule's message with its name, for the caller.
    pub(crate) fn explain(&self, otherwise: &str) -> String {
        let RuleBody { name, message, .. } = &self.body;
        format!("{} (rule {name})", message.as_deref().unwrap_or(otherwise))
    }
}

fn check_fields(body: &RuleBody) -> Result<(), Fault> {
    check_name(&body.name).map_err(|error| Fault::of("name", error.message()))?;
    let texts = [("when", &body.when), ("pattern", &body.pattern), ("message", &body.message)];
    for (field, text) in texts {
        if text.as_ref().is_some_and(|text| text.len() > MAX_FIELD_BYTES) {
            return Err(Fault::of(
                field,
                format!("it is over the limit of {MAX_FIELD_BYTES} bytes"),
            ));
        }
    }
    let scans = !body.detect.is_empty() || body.pattern.is_some();
    let faults = [
        (
            !scans && body.when.is_none() && body.guard.is_none(),
            "name",
            "the rule has nothing to match; give it `when`, `detect`, `pattern` or `guard`, or `when = 'true'` for every call",
        ),
        (
            body.action == Action::Redact && !scans,
            "action",
            "`redact` needs `detect` or `pattern`, to say what is taken out",
        ),
        (
            (body.on, body.action) == (Side::Response, Action::Approve),
            "action",
            "only a request can wait for approval; use `deny`, `redact` or `flag` on a response",
        ),
        (
            body.expires.is_some() && !matches!(body.action, Action::Approve | Action::Flag),
            "expires",
            "only a request that waits for approval expires; leave it out",
        ),
        (
            body.timeout.is_some() && body.guard.is_none(),
            "timeout",
            "it is the time that a guard has, and this rule has none; for approvals use `expires`",
        ),
    ];
    let first = faults.into_iter().find(|(is_so, ..)| *is_so);
    first.map_or(Ok(()), |(_, field, message)| Err(Fault::of(field, message)))
}

/// All the rules, in their order.
#[derive(Default)]
pub(crate) struct RuleSet {
    all: Vec<Arc<Rule>>,
    /// Chains then carry their first caller's claims, which costs a write.
    pub(crate) reads_inherited_claims: bool,
    pub(crate) has_response_rules: bool,
}

impl RuleSet {
    /// Whether a rule may redact or refuse something on this side for what it says.
    pub(crate) fn screens_content(&self, side: Side) -> bool {
        self.all.iter().any(|rule| {
            rule.body.on == side
                && matches!(rule.body.action, Action::Deny | Action::Redact)
                && (!rule.matchers.is_empty() || rule.reads_each_answer() || rule.is_unreadable)
        })
    }

    /// The error describes the first mistake, by its place in `file` if the rules come from one.
    pub(crate) fn compile(
        bodies: &[RuleBody],
        file: Option<&RulesFile>,
        egress: &Egress,
    ) -> Result<Self, String> {
        if bodies.len() > MAX_RULES {
            return Err(format!("there are {} rules, and the limit is {MAX_RULES}", bodies.len()));
        }
        let compile = |(index, body): (usize, &RuleBody)| {
            let rule = match bodies[..index].iter().any(|earlier| earlier.name == body.name) {
                true => Err(Fault::of("name", "an earlier rule has this name; choose another")),
                false => Rule::compile(body, egress),
            };
            rule.map_err(|fault| fault.describe(index, body, file))
        };
        bodies.iter().enumerate().map(compile).collect::<Result<_, _>>().map(Self::of)
    }

    pub(super) fn from_stored(stored: Vec<Value>, egress: &Egress) -> Self {
        let compile = |stored: Value| {
            let body = RuleBody::deserialize(&stored).map_err(|error| error.to_string());
            let rule = body.and_then(|it| Rule::compile(&it, egress).map_err(|it| it.message));
            rule.unwrap_or_else(|cause| {
                let rule = Rule::unreadable(&stored);
                tracing::error!(
                    rule = rule.body.name,
                    cause,
                    "a stored rule cannot be read, and counts as failing; upgrade attache"
                );
                rule
            })
        };
        Self::of(stored.into_iter().map(compile).collect())
    }

    fn of(rules: Vec<Rule>) -> Self {
        let inherits = |rule: &Rule| {
            rule.guard.is_some() || rule.when.as_ref().is_some_and(|it| it.reads.inherited_claims)
        };
        Self {
            reads_inherited_claims: rules.iter().any(inherits),
            has_response_rules: rules.iter().any(|rule| rule.body.on == Side::Response),
            all: rules.into_iter().map(Arc::new).collect(),
        }
    }

    pub(crate) fn all(&self) -> &[Arc<Rule>] {
        &self.all
    }

    /// The rules for a request. One that is no send or tool call has no content, and passes only
    /// those that ask which operation it is.
    pub(crate) fn about(&self, content: &Content<'_>) -> Vec<&Arc<Rule>> {
        let starts_work = !matches!(content, Content::Nothing);
        let asks_operation = |rule: &Rule| {
            rule.body.action != Action::Approve
                && rule.when.as_ref().is_some_and(|it| it.reads.operation)
        };
        self.on(Side::Request).filter(|rule| starts_work || asks_operation(rule)).collect()
    }

    pub(super) fn on(&self, side: Side) -> impl Iterator<Item = &Arc<Rule>> + Send {
        self.all.iter().filter(move |rule| rule.body.on == side)
    }

    pub(crate) fn unreadable(&self) -> usize {
        self.all.iter().filter(|rule| rule.is_unreadable).count()
    }

    #[cfg(test)]
    pub(super) fn for_tests(toml: &str) -> Result<Self, String> {
        let rules: std::collections::BTreeMap<String, Vec<RuleBody>> =
            toml::from_str(toml).unwrap();
        Self::compile(&rules["rules"], None, &Egress::default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_that_could_not_do_what_it_says_is_refused() {
        for (fields, cause) in [
            ("action = 'deny'", "nothing to match"),
            ("action = 'redact', when = 'true'", "needs `detect` or `pattern`"),
            ("action = 'approve', on = 'response', when = 'true'", "only a request can wait"),
            ("action = 'deny', when = 'true', expires = '1h'", "`expires`"),
            ("action = 'deny', pattern = 'ab(c'", "`pattern`, line 1, column 3"),
            ("action = 'redact', pattern = 'a*'", "empty text"),
            ("action = 'deny', guard = 'ftp://x'", "http or https"),
            ("action = 'deny', guard = 'http://a:b@x'", "password"),
            (
                "action = 'redact', on = 'response', pattern = 'a', when = 'text == \"\"'",
                "every piece",
            ),
            (
                "action = 'flag', when = 'true'}, {name = 'a', action = 'flag', when = 'true'",
                "earlier rule",
            ),
        ] {
            let error =
                RuleSet::for_tests(&format!("rules = [{{name = 'a', {fields}}}]")).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_rule_from_a_newer_gateway_stops_calls_and_hides_no_other() {
        let newer = json!({"name": "a", "action": "redact", "detect": ["passport"]});
        let known = json!({"name": "b", "action": "flag", "when": "true"});
        let set = RuleSet::from_stored(vec![newer, known], &Egress::default());
        let actions = Vec::from_iter(set.all().iter().map(|rule| rule.body.action));
        assert_eq!((actions, set.unreadable()), (vec![Action::Deny, Action::Flag], 1));
    }
}
