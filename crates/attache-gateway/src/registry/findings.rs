//! What one gateway of several has found of an agent: its probes, and why it cannot read the card.
//!
//! A failure may lie in the gateway's own network, so it stays in that gateway's memory. The shared
//! record holds only the probes that passed, which a gateway goes by until it has made its own.

use super::record::{Evidence, EvidenceKind, Record};

#[derive(Default)]
pub(crate) struct OwnFindings {
    /// The latest probes, with the hash of the card whose interfaces they tried.
    probes: Option<(String, Vec<Evidence>)>,
    pub(crate) card_problem: Option<Evidence>,
}

impl OwnFindings {
    pub(crate) fn set_probes(&mut self, probed: &Record, results: Vec<Evidence>) {
        self.probes = probed.card_hash().map(|card| (card.into(), results));
    }

    /// The probes of the record's card in use, if this gateway has made them.
    pub(crate) fn probes_of(&self, record: &Record) -> Option<&[Evidence]> {
        let (card, results) = self.probes.as_ref()?;
        (record.card_hash() == Some(card)).then_some(results)
    }

    /// Turns the shared record into this gateway's view of it.
    pub(super) fn apply_to(&self, record: &mut Record) {
        if let Some(results) = self.probes_of(record) {
            record.set_probes(results.to_vec());
        }
        record.forget(EvidenceKind::Card);
        record.evidence.extend(self.card_problem.clone());
    }
}

/// Whether the interface of `probe` passes in `all`, at its own version or at the other.
pub(crate) fn interface_works(probe: &Evidence, all: &[Evidence]) -> bool {
    all.iter().any(|other| is_same_interface(probe, other) && other.passed())
}

fn is_same_interface(one: &Evidence, other: &Evidence) -> bool {
    (&one.url, one.binding) == (&other.url, other.binding)
}

/// The probes for the shared record. An interface that fails here keeps another gateway's pass.
pub(crate) fn probes_to_share(stored: &Record, results: &[Evidence]) -> Vec<Evidence> {
    let stored: Vec<_> = stored.probes().cloned().collect();
    let fails_here = |old: &Evidence| {
        results.iter().any(|new| is_same_interface(old, new)) && !interface_works(old, results)
    };
    let kept = stored.iter().filter(|old| fails_here(old) && interface_works(old, &stored));
    let passed = results.iter().filter(|new| interface_works(new, results));
    passed.chain(kept).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(url: &str, passes: bool) -> Evidence {
        let outcome = if passes { Ok(None) } else { Err("refused".into()) };
        Evidence { url: Some(url.into()), ..Evidence::new(EvidenceKind::Probe, outcome) }
    }

    #[test]
    fn only_passes_are_shared_and_a_failure_removes_none() {
        let mut stored = Record::default();
        stored.set_probes(vec![probe("a", true), probe("b", false), probe("unlisted", true)]);
        let results = [probe("a", false), probe("b", true), probe("c", false)];
        let shared = probes_to_share(&stored, &results);
        let shared: Vec<_> = shared.iter().map(|it| (it.url.as_deref(), it.passed())).collect();
        assert_eq!(shared, [(Some("b"), true), (Some("a"), true)]);
    }
}
