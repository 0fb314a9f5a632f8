//! The stage that applies the operators' rules on responses. Until there is one, it does nothing.

use std::sync::Arc;

use crate::registry::Entry;
use crate::rules::{AnswerRules, Asker, Rules, Subject};

/// What the rules know of the call that is answered.
#[derive(Clone, Default)]
pub(crate) struct Asked {
    pub(crate) operation: &'static str,
    pub(crate) asker: Option<Arc<Asker>>,
}

pub(super) struct RuleStage {
    asked: Asked,
    /// It stays once it is made, since it may hold text.
    rules: Option<Box<AnswerRules>>,
}

impl RuleStage {
    pub(super) fn new(asked: Asked) -> Self {
        Self { asked, rules: None }
    }

    /// `None` if there is nothing to apply. `about` adds what a tool call has.
    pub(super) fn prepare<'a>(
        &'a mut self,
        all: &Rules,
        (entry, caller): (&'a Entry, &'a str),
        about: impl FnOnce(Subject<'a>) -> Subject<'a>,
    ) -> Option<(&'a mut AnswerRules, Subject<'a>)> {
        let set = match self.rules {
            Some(_) => all.current(),
            None => all.in_force().filter(|set| set.has_response_rules)?,
        };
        let subject =
            about(Subject::new(entry, caller, self.asked.asker.as_deref(), self.asked.operation));
        let rules = self
            .rules
            .get_or_insert_with(|| Box::new(AnswerRules::new(Arc::clone(&set), &subject)));
        rules.follow(set, &subject);
        Some((rules, subject))
    }
}
