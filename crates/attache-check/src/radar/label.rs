//! From markers to the label of a file or a project.

use super::evidence::TEST_PATH;
use super::rules::{Era, Weight};
use super::scan::{Hit, Scan};
use super::{File, Label, Share, Status};

/// A generation that fewer than one in so many of a project's labelled files use is a leftover.
const LEFTOVER: usize = 10;

/// Drops the hints that firmer markers explain away.
///
/// 0.3 over gRPC and HTTP+JSON already had `TASK_STATE_WORKING` and `SendMessage`, so those mean
/// 1.0 unless the file or project shows that binding, or an old SDK, and nothing firmly 1.0.
/// Likewise some 1.0 SDKs keep old type names, which mean nothing beside a 1.0 marker.
pub(super) fn settle_hints(scans: &mut [Scan]) {
    let firmly_current = |hit: &Hit| !hit.is_old() && hit.weight == Weight::Firm;
    let explains = |hit: &Hit| {
        let rules = ["grpc-package", "rest-path", "state-cancelled", "sdk", "sdk-import"];
        hit.is_old() && rules.contains(&hit.rule)
    };
    let all = || scans.iter().flat_map(|scan| &scan.hits);
    let project_is_old = all().any(explains) && !all().any(firmly_current);
    for scan in scans {
        let is_current = scan.hits.iter().any(firmly_current);
        let is_old = project_is_old || scan.hits.iter().any(explains);
        if is_old && !is_current && !scan.framing.title_says_migration {
            scan.hits.retain(|hit| hit.is_old());
        } else if scan.uses_current() {
            scan.hits.retain(|hit| {
                !hit.is_old() || hit.weight != Weight::Hint || hit.rule == "rest-path"
            });
        }
    }
}

pub(super) fn of_era(era: Era) -> Label {
    match era {
        Era::Only02 => Label::V02,
        Era::Before1 | Era::Only03 => Label::V03,
        Era::Current => Label::V1,
    }
}

pub(super) fn of_file(scan: &Scan) -> Label {
    combine(scan.uses_current(), older(&[scan]))
}

/// Old spellings that are there on purpose do not make a 1.0 project mixed, nor do leftovers,
/// tests or comments. Only a mixed project has shares.
pub(super) fn of_project(scans: &[Scan], files: &[File]) -> (Label, Vec<Share>) {
    let current = files.iter().filter(|file| file.version.has_current()).count();
    let plainly_current = files.iter().any(|file| file.status == Some(Status::Current));
    let runs_current =
        scans.iter().flat_map(|scan| &scan.hits).any(|hit| hit.is_code && !hit.is_old());
    // Sentences go on calling a state `input-required`, whatever is sent.
    let counts = |scan: &Scan, hit: &Hit| match (scan.is_prose, hit.is_code) {
        _ if !runs_current => true,
        (true, is_code) => is_code || hit.rule != "state",
        (false, is_code) => is_code && !TEST_PATH.is_in(&scan.name),
    };
    let old: Vec<_> = (scans.iter().zip(files))
        .filter(|(scan, _)| scan.hits.iter().any(|hit| hit.is_old() && counts(scan, hit)))
        .filter(|(_, file)| file.is_outdated() || !plainly_current)
        .map(|(scan, _)| scan)
        .collect();
    let matters = |count: usize| count > 0 && count * LEFTOVER >= current + old.len();
    let older = older(&old).filter(|_| matters(old.len()));
    let shares = older.filter(|_| matters(current)).map(|older| {
        let all = current + old.len();
        let percent = (current * 100 + all / 2) / all;
        vec![
            Share { version: Label::V1, files: current, percent },
            Share { version: older, files: old.len(), percent: 100 - percent },
        ]
    });
    (combine(matters(current), older), shares.unwrap_or_default())
}

fn combine(current: bool, older: Option<Label>) -> Label {
    match (current, older) {
        (true, Some(_)) => Label::Mixed,
        (true, None) => Label::V1,
        (false, older) => older.unwrap_or(Label::None),
    }
}

/// Most spellings are shared by 0.2 and 0.3, so the files vote with those that only one has.
/// An SDK's version decides, then a card's, then the rest.
fn older(scans: &[&Scan]) -> Option<Label> {
    let vote = |counts: &dyn Fn(&Hit) -> bool| -> i64 {
        let has = |scan: &Scan, era| scan.hits.iter().any(|hit| hit.era == era && counts(hit));
        let lean = |scan| i64::from(has(scan, Era::Only03)) - i64::from(has(scan, Era::Only02));
        scans.iter().copied().map(lean).sum()
    };
    let new_paths = scans.iter().filter(|scan| scan.has_card_path).count() as i64;
    let by_sdk = vote(&|hit| hit.rule == "sdk");
    let is_02 = if new_paths > 0 {
        // That path came with 0.3, whose agents often keep the former path and card version.
        let spelled = vote(&|hit| hit.era == Era::Only03 || !hit.rule.starts_with("card-"));
        by_sdk <= 0 && spelled + new_paths <= 0
    } else {
        let votes = [by_sdk, vote(&|hit| hit.rule == "card-version"), vote(&|_| true)];
        votes.into_iter().find(|lean| *lean != 0).is_some_and(|lean| lean < 0)
    };
    let any = scans.iter().flat_map(|scan| &scan.hits).any(Hit::is_old);
    any.then_some(if is_02 { Label::V02 } else { Label::V03 })
}
