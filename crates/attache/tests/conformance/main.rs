//! Proves the conformance checker on an agent whose faults can be switched on one by one.

mod faults;
mod faulty;
mod front;
mod hard_cases;
mod manual;
mod restraint;

use std::collections::{BTreeSet, HashMap};

use attache_check::conformance::{CHECKS, Outcome, Report};
use futures_util::{StreamExt, stream};

use faulty::{Faulty, How};

/// The worst result of a check on any interface.
fn result(report: &Report, id: &str) -> Outcome {
    let has = |result| report.checks.iter().any(|check| check.id == id && check.result == result);
    [Outcome::Fail, Outcome::Pass].into_iter().find(|result| has(*result)).unwrap_or(Outcome::Skip)
}

#[test]
fn no_check_lacks_a_fault() {
    let checks: BTreeSet<_> = CHECKS.iter().map(|check| check.id).collect();
    assert_eq!(checks.len(), CHECKS.len(), "an id is used twice");
    assert_eq!(checks, faults::all().iter().map(|(id, ..)| *id).collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn each_check_passes_on_a_sound_agent_and_fails_on_its_fault() {
    let (faults, mut sound) = (faults::all(), HashMap::new());
    for (id, setup, _) in &faults {
        if !sound.contains_key(setup) {
            let report = Faulty::start(*setup, How::Sound).await.check(|_| {}).await;
            assert_eq!(report.summary.failed, 0, "{setup:?}: {:#?}", report.failures());
            sound.insert(*setup, report);
        }
        let rows: Vec<_> = sound[setup].checks.iter().filter(|check| check.id == *id).collect();
        assert_eq!(result(&sound[setup], id), Outcome::Pass, "{setup:?}: {rows:#?}");
    }
    let runs = stream::iter(faults).map(|(id, setup, how)| {
        tokio::spawn(async move { (id, Faulty::start(setup, how).await.check(|_| {}).await) })
    });
    let (mut runs, mut missed) = (runs.buffer_unordered(16), Vec::new());
    while let Some((id, report)) = runs.next().await.map(Result::unwrap) {
        match report.failures().into_iter().find(|check| check.id == id) {
            Some(check) => {
                let is_explained = !check.detail.is_empty() && check.fix.is_some();
                assert!(
                    is_explained && check.request.is_some() && check.answer.is_some(),
                    "{check:#?}"
                );
            }
            None => missed.extend(report.checks.into_iter().filter(|check| check.id == id)),
        }
    }
    assert!(missed.is_empty(), "faults that were not found: {missed:#?}");
}
