//! Each interface beside the others (§5.1).

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Findings;
use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::{self, items, text};
use crate::conformance::wire::{Answer, Ask, Class};

type Peer<'a> = (&'a Probe<'a>, &'a Findings);
type Answers = [(&'static str, Answer)];

pub(crate) async fn equivalence(probes: &[Probe<'_>], findings: &[Findings]) {
    let all: Vec<Peer<'_>> = probes.iter().zip(findings).collect();
    join_all(all.iter().map(|own| compare(*own, &all))).await;
}

async fn compare<'a>((probe, own): Peer<'a>, all: &[Peer<'a>]) {
    // The specification asks nothing across versions, and two tenants may be two agents.
    let is_peer = |other: &Probe<'_>| {
        let (ours, theirs) = (probe.interface, other.interface);
        let tenants = ours.tenant.as_ref().zip(theirs.tenant.as_ref());
        ours.binding != theirs.binding
            && ours.version == theirs.version
            && tenants.is_none_or(|(a, b)| a == b)
    };
    let peers: Vec<_> = all.iter().copied().filter(|(other, _)| is_peer(other)).collect();
    if peers.is_empty() {
        return probe
            .sheet
            .skip_area("equivalence.", "the card lists no other binding at this version");
    }
    agree(
        Id::SameErrors,
        (probe, own),
        &peers,
        |found| &found.errors,
        |a, b| a.class() == b.class() && a.reason().zip(b.reason()).is_none_or(|(a, b)| a == b),
    );
    agree(
        Id::SameAuth,
        (probe, own),
        &peers,
        |found| &found.anonymous,
        |a, b| a.may_be_denial() == b.may_be_denial(),
    );
    probe.sheet.skip(&[Id::SameErrors, Id::SameAuth], "no two bindings gave answers to compare");
    for (maker, found) in peers.iter().filter(|_| !own.errors.is_empty()) {
        let Some(task) = &found.task else { continue };
        let (answer, origin) =
            (probe.call(Ask::get(text(task, "id"))).await, maker.interface.dialect());
        let is_visible = answer.class() == Class::Served;
        let problem = format!("reading a task made on {origin} got {answer}");
        probe.note(Id::Visible, &answer, Verdict::require(is_visible, problem));
        if is_visible && view::has_ended(task) {
            let (here, there) = (essence(answer.result()), essence(task));
            let problem = format!("the task is {here} here, and {there} on {origin}");
            probe.note(Id::SameTask, &answer, Verdict::require(here == there, problem));
        }
    }
    probe.sheet.skip_area(
        "equivalence.",
        match probe.plan.prompt {
            None => "it needs a task; give --prompt TEXT",
            Some(_) => "no other binding has an ended task to read here",
        },
    );
}

/// Fails an interface that most of the others differ from, so that the odd one out is named.
fn agree(
    id: Id,
    (probe, own): Peer<'_>,
    peers: &[Peer<'_>],
    answers: fn(&Findings) -> &Answers,
    are_alike: fn(&Answer, &Answer) -> bool,
) {
    for (request, ours) in answers(own).iter().filter(|(_, ours)| ours.class().is_an_answer()) {
        let theirs = peers.iter().flat_map(|(_, found)| answers(found));
        let theirs =
            theirs.filter(|(same, answer)| same == request && answer.class().is_an_answer());
        let (alike, unlike): (Vec<_>, Vec<_>) =
            theirs.map(|(_, answer)| answer).partition(|answer| are_alike(ours, answer));
        let verdict = match unlike.first() {
            Some(other) if unlike.len() > alike.len() => Verdict::Fail(format!(
                "{request} got {ours} here, and {other} on {}",
                other.dialect
            )),
            _ if alike.is_empty() || id == Id::SameErrors && ours.refusal.is_none() => continue,
            _ => Verdict::Pass,
        };
        probe.sheet.note(id, verdict, || Some(ours.exhibit()));
    }
}

/// What every dialect can say of a task.
fn essence(task: &Value) -> Value {
    let artifacts = items(task, "artifacts").iter().map(|artifact| {
        let texts: Vec<_> =
            items(artifact, "parts").iter().map(|part| text(part, "text")).collect();
        json!([artifact["artifactId"], texts])
    });
    json!([task["id"], task["contextId"], view::state(task), artifacts.collect::<Vec<_>>()])
}
