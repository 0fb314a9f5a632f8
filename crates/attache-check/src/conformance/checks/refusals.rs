//! Requests that the agent has to refuse, and that make it do no work.

use serde_json::Value;

use super::Findings;
use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::wire::*;

pub(super) async fn without_a_task(probe: &Probe<'_>, plain: &Answer, findings: &mut Findings) {
    let unknown = new_id();
    let edited = |ask: Ask, edit: fn(&mut Value)| ask.with(|ask| ask.edit = Some(edit));

    let cancel = probe.call(Ask::cancel(&unknown)).await;
    probe.expect(Id::CancelMissing, &cancel, &NOT_FOUND);

    probe.refuses(Id::BadJson, Ask::not_json(), &NOT_JSON).await;
    let no_calls = Ask::empty_send().with(|ask| ask.body = Some("[]"));
    probe.refuses(Id::BadRequest, no_calls, &NOT_A_REQUEST).await;
    let old_rpc = edited(Ask::get(&unknown), |json| json["jsonrpc"] = "1.0".into());
    probe.refuses(Id::BadRequest, old_rpc, &NOT_A_REQUEST).await;
    let no_method = edited(Ask::get(&unknown), |json| json["method"] = "NoSuchMethod".into());
    probe.refuses(Id::BadMethod, no_method, &NO_METHOD).await;

    let later_field = edited(Ask::cancel(&unknown), |json| {
        parameters(json)["fieldOfALaterVersion"] = true.into();
    });
    probe.makes_no_difference(Id::UnknownField, later_field, &cancel).await;
    let own_type = Some(("content-type", Some("application/a2a+json")));
    let labelled = Ask::cancel(&unknown).with(|ask| ask.header = own_type);
    probe.makes_no_difference(Id::A2aRequest, labelled, &cancel).await;
    let required = probe.card.extensions().iter().filter(|extension| extension.required);
    let uris =
        required.map(|extension| extension.uri.clone()).chain([format!("urn:uuid:{unknown}")]);
    let extended = Ask::get(&unknown).with(|ask| ask.extensions = Some(uris.collect()));
    probe.makes_no_difference(Id::ExtensionUnknown, extended, plain).await;

    capabilities(probe, &unknown, false).await;
    findings.errors.push(("canceling an unknown task", cancel));
    if probe.is_current() {
        let list = probe.call(Ask::list(&unknown, Some(-1), "")).await;
        findings.errors.push(("a negative page size", list));
    }
}

/// What the card does not declare is refused as such (§3.3.4). Of a task that does not exist, an
/// agent may as well say that.
pub(super) async fn capabilities(probe: &Probe<'_>, task: &str, exists: bool) {
    let (streams, pushes) = (probe.card.streams(), probe.card.pushes());
    let offers = [
        (streams, Ask::subscribe(task), Id::StreamAbsent, &UNSUPPORTED, Id::SubscribeMissing),
        (pushes, Ask::get_config(task, &new_id()), Id::PushAbsent, &NO_PUSH, Id::PushMissing),
    ];
    for (is_declared, ask, undeclared, refusal, missing) in offers {
        if is_declared {
            probe.sheet.skip(
                &[undeclared],
                "the card declares the capability, so the agent need not refuse it",
            );
            if !exists {
                probe.refuses(missing, ask, &NOT_FOUND).await;
            }
        } else if probe.has(undeclared) {
            let answer = probe.call(ask).await;
            if !exists && answer.class() == Class::NotFound {
                probe.sheet.skip(
                    &[undeclared],
                    "the agent looks for the task first, so it takes one; give --prompt TEXT",
                );
            } else {
                probe.expect(undeclared, &answer, refusal);
            }
        }
    }
}
