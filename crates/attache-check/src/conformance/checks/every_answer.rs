//! What holds of every answer, whichever check asked for it.

use attache_protocol::Binding;
use http::header::WWW_AUTHENTICATE;
use serde_json::Value;

use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::shape::{Inspection, inspect};
use crate::conformance::wire::{Answer, Class, Refusal};

pub(crate) fn observe(probe: &Probe<'_>, answer: &Answer) {
    let note = |id, verdict| probe.sheet.note(id, verdict, || Some(answer.exhibit()));
    if answer.status == 401 {
        let has_challenge = answer.headers.contains_key(WWW_AUTHENTICATE);
        note(Id::Challenge, Verdict::require(has_challenge, "a 401 came without WWW-Authenticate"));
    }
    // These may come from a proxy or a router before the agent, in any form.
    let is_unrouted = answer.class() == Class::NotFound && answer.is_off_route;
    if answer.obstacle().is_some() || answer.status == 0 || is_unrouted {
        return;
    }
    let (kind, binding) = (answer.media_type(), answer.dialect.binding);
    let labelled = format!("the answer to {} has the type {kind:?}", answer.operation);
    if answer.operation.is_streaming() {
        if answer.status == 200 && (answer.is_stream() || answer.refusal.is_none()) {
            note(Id::StreamType, Verdict::require(answer.is_stream(), labelled));
        }
    } else if answer.refusal.is_some() || !answer.result().is_null() {
        let is_own = kind == "application/a2a+json";
        let is_json = kind == "application/json"
            || is_own && binding == Binding::HttpJson && probe.is_current();
        note(Id::AnswerType, Verdict::require(is_json, &labelled));
        if answer.result().as_object().is_some_and(|members| !members.is_empty()) {
            note(Id::A2aAnswer, Verdict::require(is_own, labelled));
        }
    }
    for envelope in &answer.envelopes {
        note(Id::Envelope, Verdict::unless(envelope_flaw(answer, envelope)));
    }
    if let Some(refusal) = &answer.refusal {
        note(Id::ErrorBody, Verdict::unless(error_flaw(probe, answer, refusal)));
        if !refusal.details.is_null() {
            let is_typed = |details: &Vec<Value>| details.iter().all(is_typed);
            let problem = format!("the details are {}", refusal.details);
            note(
                Id::DetailTypes,
                Verdict::require(refusal.details.as_array().is_some_and(is_typed), problem),
            );
        }
    }
    if answer.refusal.is_some() || !answer.results.is_empty() {
        let problem = format!("the answer to {} has half of a surrogate pair", answer.operation);
        note(Id::ValidText, Verdict::require(!answer.has_invalid_text, problem));
    }
    let mut found = Inspection::default();
    for result in answer.results.iter().filter(|_| !answer.is_tainted) {
        inspect(answer.dialect, answer.operation, result, &mut found);
    }
    for (id, flaw) in found.0 {
        note(
            id,
            Verdict::unless(
                flaw.map(|flaw| format!("in the answer to {}, {flaw}", answer.operation)),
            ),
        );
    }
}

/// An `ErrorInfo` whose metadata is not all strings is no ProtoJSON of its type.
fn is_typed(detail: &Value) -> bool {
    let mut metadata = detail["metadata"].as_object().into_iter().flat_map(|all| all.values());
    let fits =
        |name: &str| !name.ends_with("/google.rpc.ErrorInfo") || metadata.all(Value::is_string);
    detail["@type"].as_str().is_some_and(fits)
}

fn envelope_flaw(answer: &Answer, envelope: &Value) -> Option<String> {
    // A request that could not be read has no id to repeat.
    let is_unread = matches!(answer.code(), Some(-32700 | -32600));
    let has_id = |id: &Value| *id == answer.rpc_id || id.is_null() && is_unread;
    let flaw = match (envelope.get("result"), envelope.get("error")) {
        _ if envelope["jsonrpc"] != "2.0" => "lacks jsonrpc: \"2.0\"",
        _ if !envelope.get("id").is_some_and(has_id) => {
            "lacks the request's id, or null for a request that cannot be read"
        }
        (Some(_), Some(_)) => "has both result and error",
        (None, None) => "has neither result nor error",
        _ => return None,
    };
    Some(format!("an answer {flaw}"))
}

fn error_flaw(probe: &Probe<'_>, answer: &Answer, refusal: &Refusal) -> Option<String> {
    let (object, is_rest) = (&refusal.object, answer.dialect.binding == Binding::HttpJson);
    let flaw = match () {
        () if !object.is_object() => "is not a JSON object",
        // 0.3 asks only for JSON.
        () if is_rest && !probe.is_current() => return None,
        () if refusal.code.is_none() => "has no numeric code",
        () if is_rest && object["error"]["code"].as_i64() != refusal.code => {
            "lacks error.code with its HTTP status"
        }
        () if refusal.message().is_none() => "has no message",
        () => return None,
    };
    Some(format!("the error in the answer to {} {flaw}", answer.operation))
}
