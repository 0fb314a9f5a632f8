//! The verdicts on one interface, or on the agent as a whole, as they come in.

use std::collections::HashMap;

use attache_protocol::{Binding, Version};
use parking_lot::Mutex;

use super::catalogue::{CHECKS, Id};
use super::{Checked, Outcome};
use crate::secrets::Secrets;

const LONGEST_DETAIL: usize = 600;
const LONGEST_EXHIBIT: usize = 4000;

/// The order is that of weight: a pass replaces a skip, and a failure replaces both.
#[derive(Clone, Debug)]
pub(super) enum Verdict {
    Skip(String),
    Pass,
    Fail(String),
}

impl Verdict {
    pub(super) fn skip(reason: impl Into<String>) -> Self {
        Self::Skip(reason.into())
    }

    pub(super) fn unless(problem: Option<impl Into<String>>) -> Self {
        problem.map_or(Self::Pass, |problem| Self::Fail(problem.into()))
    }

    pub(super) fn require(holds: bool, problem: impl Into<String>) -> Self {
        Self::unless((!holds).then_some(problem))
    }

    pub(super) fn passed(&self) -> bool {
        matches!(self, Self::Pass)
    }

    fn weight(&self) -> u8 {
        match self {
            Self::Skip(_) => 0,
            Self::Pass => 1,
            Self::Fail(_) => 2,
        }
    }
}

/// A request and its answer, as text.
pub(super) type Exhibit = (String, String);

#[derive(Default)]
pub(super) struct Sheet(Mutex<HashMap<Id, (Verdict, Option<Exhibit>)>>);

impl Sheet {
    /// A check may be noted many times. The first of its weightiest verdicts stands.
    pub(super) fn note(&self, id: Id, verdict: Verdict, exhibit: impl FnOnce() -> Option<Exhibit>) {
        let mut verdicts = self.0.lock();
        if verdicts.get(&id).is_none_or(|(known, _)| known.weight() < verdict.weight()) {
            let exhibit = if matches!(verdict, Verdict::Fail(_)) { exhibit() } else { None };
            verdicts.insert(id, (verdict, exhibit));
        }
    }

    pub(super) fn skip(&self, ids: &[Id], reason: &str) {
        ids.iter().for_each(|id| self.note(*id, Verdict::skip(reason), || None));
    }

    pub(super) fn skip_area(&self, area: &str, reason: &str) {
        let within = CHECKS.iter().filter(|check| check.id.starts_with(area));
        within.for_each(|check| self.skip(&[check.key], reason));
    }

    pub(super) fn skip_rest(&self, reason: &str) {
        self.skip_area("", reason);
    }

    /// A row for each check that applies. `place` is the interface's index and binding.
    pub(super) fn rows(
        &self,
        place: Option<(usize, Binding)>,
        version: Version,
        secrets: &Secrets,
    ) -> Vec<Checked> {
        let (verdicts, (interface, binding)) = (self.0.lock(), place.unzip());
        // Cut after hiding, or the start of a secret could stay.
        let shown = |text: &str, longest: usize| match secrets.hide(text) {
            text if text.chars().count() > longest => format!("{text:.longest$}…"),
            text => text,
        };
        let rows = CHECKS.iter().filter_map(|check| {
            let (level, section) = check.rule(binding, version)?;
            let (verdict, exhibit) = verdicts.get(&check.key).map(|(v, e)| (v, e.as_ref())).unzip();
            let (result, detail) = match verdict {
                Some(Verdict::Pass) => (Outcome::Pass, ""),
                Some(Verdict::Fail(problem)) => (Outcome::Fail, problem.as_str()),
                Some(Verdict::Skip(reason)) => (Outcome::Skip, reason.as_str()),
                None => (Outcome::Skip, "the agent sent nothing to judge it by"),
            };
            let acts =
                check.acts.iter().filter(|id| version != Version::V0_3 && is_about(id, binding));
            Some(Checked {
                id: check.id.into(),
                area: check.area().into(),
                title: check.title.into(),
                level,
                section: section.into(),
                acts: acts.map(|id| (*id).into()).collect(),
                interface,
                binding,
                version,
                result,
                detail: shown(detail, LONGEST_DETAIL),
                accepted: None,
                findings: Vec::new(),
                fix: (result == Outcome::Fail).then(|| check.fix.into()),
                request: exhibit.flatten().map(|(request, _)| shown(request, LONGEST_EXHIBIT)),
                answer: exhibit.flatten().map(|(_, answer)| shown(answer, LONGEST_EXHIBIT)),
            })
        });
        rows.collect()
    }
}

/// An ACTS id that begins with a binding is about that one only.
fn is_about(acts: &str, binding: Option<Binding>) -> bool {
    match acts.split('-').next() {
        Some("JSONRPC") => binding == Some(Binding::JsonRpc),
        Some("REST") => binding == Some(Binding::HttpJson),
        Some("GRPC") => binding == Some(Binding::Grpc),
        _ => true,
    }
}
