//! Applies the rules on responses to one call's answer, or to its events in their order.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind, StreamResponse};

use super::holdback::Holdback;
use super::input::Input;
use super::scan::Scanner;
use super::{Content, Matches, Rule, RuleSet, Subject, evaluate};
use crate::mcp::McpResult;
use crate::settings::{Action, Side};

const WITHHELD: &str = "the answer is withheld: ";

pub(crate) struct AnswerRules {
    set: Arc<RuleSet>,
    /// The rules that must look at each event by itself.
    for_each_event: Vec<Arc<Rule>>,
    enforced: Holdback,
    /// It works on copies, since a rule that only records must not delay any text.
    flagged: Holdback,
    pub(crate) matches: Matches,
}

impl AnswerRules {
    pub(crate) fn new(set: Arc<RuleSet>, subject: &Subject<'_>) -> Self {
        let empty = || Holdback::new(Scanner::new([], false));
        let (for_each_event, matches, none) = Default::default();
        let mut rules =
            Self { set: none, for_each_event, enforced: empty(), flagged: empty(), matches };
        rules.follow(set, subject);
        rules
    }

    /// Takes on the rules in force, also in the middle of a stream.
    pub(crate) fn follow(&mut self, set: Arc<RuleSet>, subject: &Subject<'_>) {
        if Arc::ptr_eq(&set, &self.set) {
            return;
        }
        let (each, mut fixed): (Vec<_>, Vec<_>) =
            set.on(Side::Response).partition(|rule| rule.reads_each_answer());
        let input = Input::new(subject, &Content::Nothing);
        fixed.retain(|rule| self.matches.condition_holds(rule, &input));
        fixed
            .iter()
            .filter(|rule| rule.matchers.is_empty())
            .for_each(|rule| self.matches.add(rule));
        let (flags, others): (Vec<_>, Vec<_>) =
            fixed.into_iter().partition(|rule| rule.body.action == Action::Flag);
        (self.flagged.scanner, self.enforced.scanner) =
            (Scanner::new(flags, false), Scanner::new(others, true));
        self.for_each_event = each.into_iter().cloned().collect();
        self.set = set;
    }

    /// Whether a rule may keep something of the answer from its caller.
    pub(crate) fn may_withhold(&self) -> bool {
        !self.enforced.scanner.is_empty()
            || self.for_each_event.iter().any(|rule| rule.body.action == Action::Deny)
            || self.matches.with_action(Action::Deny).next().is_some()
    }

    /// Returns the events that can go out after this one. With `is_last`, nothing stays held.
    pub(crate) async fn next_event(
        &mut self,
        subject: &Subject<'_>,
        mut event: Option<StreamResponse>,
        is_last: bool,
    ) -> Result<Vec<StreamResponse>, Error> {
        if let Some(event) = &mut event {
            self.check_by_itself(subject, Content::Event(event)).await;
        }
        let mut out = Vec::new();
        if !self.flagged.scanner.is_empty() {
            // Text that is too long to hold is no reason to fail a call for a rule that only records.
            let pushed = event.clone().map_or(Ok(()), |copy| self.flagged.push(copy, &mut out));
            if is_last || pushed.is_err() {
                self.flagged.finish(&mut out);
            }
            out.clear();
        }
        event.map_or(Ok(()), |event| self.enforced.push(event, &mut out))?;
        if is_last {
            self.enforced.finish(&mut out);
        }
        self.verdict().map(|()| out)
    }

    pub(crate) async fn tool_result(
        &mut self,
        subject: &Subject<'_>,
        result: &mut McpResult,
    ) -> Result<(), Error> {
        self.check_by_itself(subject, Content::McpResult(result)).await;
        for scanner in [&mut self.flagged.scanner, &mut self.enforced.scanner] {
            if !scanner.is_empty() {
                Content::McpResult(result).scan(scanner);
            }
        }
        self.verdict()
    }

    /// An agent's error may quote its answer. What a rule would deny is redacted here too.
    pub(crate) fn redact_error(&mut self, error: &mut Error) {
        let (message, details) = error.texts_mut();
        for scanner in [&mut self.flagged.scanner, &mut self.enforced.scanner] {
            scanner.string(message);
            details.iter_mut().for_each(|detail| scanner.json(detail));
            scanner.matched().for_each(|rule| self.matches.add(rule));
        }
    }

    async fn check_by_itself(&mut self, subject: &Subject<'_>, mut content: Content<'_>) {
        if !self.for_each_event.is_empty() && !content.part_lists().is_empty() {
            let found = evaluate(self.for_each_event.iter().collect(), subject, &mut content).await;
            self.matches.merge(&found);
        }
    }

    fn verdict(&mut self) -> Result<(), Error> {
        let found = self.enforced.scanner.matched().chain(self.flagged.scanner.matched());
        found.for_each(|rule| self.matches.add(rule));
        let why = self.matches.explain(Action::Deny, "a rule of the gateway does not allow it");
        why.map_or(Ok(()), |why| {
            Err(Error::new(ErrorKind::PermissionDenied, format!("{WITHHELD}{why}")))
        })
    }
}

/// Whether a rule has refused an answer. Unlike the agent's own refusal, no credential helps.
pub(crate) fn is_withheld(error: &Error) -> bool {
    (error.kind(), error.received_as()) == (ErrorKind::PermissionDenied, None)
        && error.message().starts_with(WITHHELD)
}
