//! Version negotiation (§3.6).

use attache_protocol::Binding;

use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::{Answer, Ask, NO_METHOD, NOT_FOUND, WRONG_VERSION, new_id};

pub(super) async fn negotiation(probe: &Probe<'_>, plain: &Answer) {
    let at = |version| Ask::get(&new_id()).version(version);
    if !probe.is_current() {
        return probe.makes_no_difference(Id::VersionAbsent, at(None), plain).await;
    }
    probe.refuses(Id::VersionUnknown, at(Some("99.0")), &WRONG_VERSION).await;
    probe.refuses(Id::VersionMinor, at(Some("1.999")), &WRONG_VERSION).await;
    probe.makes_no_difference(Id::VersionPatch, at(Some("1.0.1")), plain).await;

    // 0.3 has no such method or route, so any refusal will do but the one that shows a look-up.
    let bare = probe.call(at(None)).await;
    let is_rest = probe.interface.binding == Binding::HttpJson;
    let was_served = bare.is(&NOT_FOUND) && (!is_rest || bare.reason().is_some());
    let problem =
        format!("a 1.0 call without A2A-Version got {bare}, not a refusal of its version");
    probe.note(
        Id::VersionAbsent,
        &bare,
        Verdict::require(bare.class().is_callers_error() && !was_served, problem),
    );

    if was_served {
        probe.sheet.skip(&[Id::VersionQuery], "a call without a version is served too");
    } else {
        let in_query = at(None).with(|ask| ask.query = Some(("A2A-Version", "1.0")));
        probe.makes_no_difference(Id::VersionQuery, in_query, plain).await;
    }
    if probe.has(Id::VersionMethods) {
        let old =
            at(Some("1.0")).with(|ask| ask.edit = Some(|json| json["method"] = "tasks/get".into()));
        let answer = probe.call(old).await;
        // Appendix A lets a server go on taking the former requests.
        let copes = [&NO_METHOD, &WRONG_VERSION, &NOT_FOUND].iter().any(|error| answer.is(error));
        let problem = format!("tasks/get at 1.0 got {answer}, not -32601, -32009 or -32001");
        probe.note(Id::VersionMethods, &answer, Verdict::require(copes, problem));
    }
}
