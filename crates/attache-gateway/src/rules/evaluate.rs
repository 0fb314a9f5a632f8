//! Applies rules to a request, or to one answer as a whole.

use std::sync::Arc;

use attache_store::{Receipt, RuleMatch};
use bytes::Bytes;
use futures_util::future::join_all;

use super::input::Input;
use super::scan::Scanner;
use super::{Content, Rule, Subject};
use crate::settings::Action;

/// The rules that a call has matched, and why some could not be evaluated.
#[derive(Clone, Default)]
pub(crate) struct Matches {
    rules: Vec<Arc<Rule>>,
    /// By the name of the rule.
    failures: Vec<(String, String)>,
}

impl Matches {
    pub(crate) fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.failures.is_empty()
    }

    pub(super) fn add(&mut self, rule: &Arc<Rule>) {
        if self.rules.iter().all(|known| known.body.name != rule.body.name) {
            self.rules.push(Arc::clone(rule));
        }
    }

    fn add_failure(&mut self, rule: &str, why: String) {
        if self.failures.iter().all(|(known, _)| known != rule) {
            self.failures.push((rule.into(), why));
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.rules.iter().for_each(|rule| self.add(rule));
        other.failures.iter().for_each(|(rule, why)| self.add_failure(rule, why.clone()));
    }

    /// Whether a rule goes on matching after `outcome`. One that only records does not guess.
    fn counts(&mut self, rule: &Rule, what: &str, outcome: Result<bool, String>) -> bool {
        outcome.unwrap_or_else(|why| {
            let name = &rule.body.name;
            self.add_failure(name, format!("the {what} of rule {name} failed: {why:.200}"));
            rule.body.action != Action::Flag
        })
    }

    pub(super) fn condition_holds(&mut self, rule: &Rule, input: &Input<'_>) -> bool {
        let outcome = match &rule.when {
            _ if rule.is_unreadable => Err("this gateway is too old to read it".into()),
            Some(when) => when.holds(input),
            None => return true,
        };
        self.counts(rule, "condition", outcome)
    }

    pub(crate) fn with_action(&self, action: Action) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.iter().filter(move |rule| rule.body.action == action)
    }

    /// What the caller is told of the rules with this action, if any matched.
    pub(crate) fn explain(&self, action: Action, otherwise: &str) -> Option<String> {
        let explain = |rule: &Arc<Rule>| match self
            .failures
            .iter()
            .any(|(name, _)| *name == rule.body.name)
        {
            true => {
                format!("{}; the rule could not be checked, and so counts", rule.explain(otherwise))
            }
            false => rule.explain(otherwise),
        };
        self.with_action(action).map(explain).reduce(|first, second| format!("{first}; {second}"))
    }

    pub(crate) fn listed(&self) -> Vec<RuleMatch> {
        let listed = |rule: &Arc<Rule>| RuleMatch {
            name: rule.body.name.clone(),
            action: rule.body.action.name().into(),
        };
        self.rules.iter().map(listed).collect()
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = &str> {
        self.failures.iter().map(|(_, why)| why.as_str())
    }

    pub(crate) fn write_in(&self, receipt: &mut Receipt) {
        let new =
            Vec::from_iter(self.listed().into_iter().filter(|it| !receipt.rules.contains(it)));
        receipt.rules.extend(new);
        let details = Vec::from_iter(receipt.detail.as_deref().into_iter().chain(self.failures()));
        receipt.detail = (!details.is_empty()).then(|| details.join("; "));
    }
}

/// Finds the rules that match, and redacts `content` for those that say so. The cheapest test of a
/// rule comes first, and each sees the content as it came.
pub(crate) async fn evaluate(
    mut rules: Vec<&Arc<Rule>>,
    subject: &Subject<'_>,
    content: &mut Content<'_>,
) -> Matches {
    let mut matches = Matches::default();
    {
        let input = Input::new(subject, content);
        rules.retain(|rule| matches.condition_holds(rule, &input));
    }
    let mut scanner = Scanner::new(rules.iter().copied(), false);
    if !scanner.is_empty() {
        content.scan(&mut scanner);
        rules.retain(|rule| {
            rule.matchers.is_empty() || scanner.matched().any(|it| Arc::ptr_eq(it, rule))
        });
    }
    if rules.iter().any(|rule| rule.guard.is_some()) {
        let input = Bytes::from(Input::new(subject, content).for_guard());
        let asked = Vec::from_iter(rules.iter().map(|rule| ask_guard(rule, input.clone())));
        let mut answers = join_all(asked).await.into_iter();
        rules.retain(|rule| {
            answers.next().is_some_and(|answer| matches.counts(rule, "guard", answer))
        });
    }
    rules.into_iter().for_each(|rule| matches.add(rule));
    let mut scanner = Scanner::new(matches.with_action(Action::Redact), true);
    if !scanner.is_empty() {
        content.scan(&mut scanner);
    }
    matches
}

async fn ask_guard(rule: &Rule, input: Bytes) -> Result<bool, String> {
    match &rule.guard {
        Some(guard) => guard.matches(input).await,
        None => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use attache_protocol::SendMessageRequest;
    use serde_json::json;

    use super::super::RuleSet;
    use super::*;

    async fn applied(rules: &str, message: serde_json::Value) -> (Vec<String>, serde_json::Value) {
        let set = RuleSet::for_tests(&format!("rules = [{rules}]")).unwrap();
        let mut send: SendMessageRequest =
            serde_json::from_str(&json!({"message": message}).to_string()).unwrap();
        let matches = evaluate(
            set.all().iter().collect(),
            &Subject::for_tests(),
            &mut Content::Send(&mut send),
        )
        .await;
        let mut shown = json!(send)["message"].take();
        shown.as_object_mut().unwrap().retain(|field, _| message.get(field).is_some());
        (matches.listed().into_iter().map(|it| it.name).collect(), shown)
    }

    #[tokio::test]
    async fn text_data_metadata_and_textual_files_are_redacted() {
        let message = |it: &str, second_key: &str, encoded: &str| {
            json!({"metadata": {"to": [it]}, "parts": [
                {"text": format!("ask {it}")},
                {"text": "Thanks"},
                {"data": {it: 1, second_key: 12345678901234567890_u64, "note": format!("\"{it}\"\n")}},
                {"raw": encoded, "mediaType": "image/png"},
                {"raw": "AGFAYi5jbw=="},
            ]})
        };
        let rule = r"{name = 'a', pattern = '[ac]@b\.co', action = 'redact'}";
        let (names, redacted) = applied(rule, message("a@b.co", "c@b.co", "YUBiLmNv")).await;
        assert_eq!(
            (names, redacted),
            (vec!["a".into()], message("[redacted]", "[redacted] 2", "W3JlZGFjdGVkXQ=="))
        );
    }

    #[tokio::test]
    async fn a_match_is_found_across_parts_and_in_a_part_alone() {
        let parts = |texts: &[&str]| json!({"parts": Vec::from_iter(texts.iter().map(|it| json!({"text": it})))});
        let rule = "{name = 'a', detect = ['card-number'], action = 'redact'}";
        let given = parts(&["4111 1111", " 1111 1111 and", "4242424242424242", "x"]);
        assert_eq!(applied(rule, given).await.1, parts(&["[redacted]", " and", "[redacted]", "x"]));
    }

    #[tokio::test]
    async fn every_rule_sees_the_original_and_a_failure_matches_unless_it_only_flags() {
        let rules = "{name = 'a', pattern = 'x', action = 'redact'}, {name = 'b', when = 'text == \"x\"', action = 'flag'},
            {name = 'c', when = 'data[0] > 1', action = 'flag'}, {name = 'd', when = 'data[0] > 1', action = 'approve'},
            {name = 'e', when = 'true', pattern = 'y', action = 'deny'}";
        assert_eq!(applied(rules, json!({"parts": [{"text": "x"}]})).await.0, ["a", "b", "d"]);
    }
}
