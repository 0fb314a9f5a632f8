//! Sequences of events that make clients lose an answer, and that the gateway therefore repairs.

use std::collections::HashSet;

use serde_json::Value;

use crate::conformance::catalogue::Id;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::{self, Kind, items, payload, text};

/// Verdicts on the stream of a new task. A check has none if the events cannot show its fault.
pub(super) fn judge(events: &[Value]) -> impl Iterator<Item = (Id, Verdict)> {
    let has = |wanted| events.iter().any(|event| payload(event).0 == wanted);
    let has_chunks = has(Kind::Artifact);
    let begins_with_update =
        events.first().is_some_and(|it| matches!(payload(it).0, Kind::Status | Kind::Artifact));
    let checks = [
        (Id::TaskFirst, true, begins_with_update, "the stream begins with an update"),
        (
            Id::OneMessage,
            true,
            has(Kind::Message) && events.len() > 1,
            "a Message is not the stream's only event",
        ),
        (
            Id::FirstChunk,
            has_chunks,
            continues_nothing(events),
            "an artifact's first chunk has append: true",
        ),
        (
            Id::LateContent,
            events.iter().any(ends_send),
            has_late_content(events),
            "content follows the event at which clients stop reading",
        ),
        (
            Id::LastSnapshot,
            has_chunks && events.iter().any(view::has_ended),
            ends_in_empty_snapshot(events),
            "the last Task has none of the artifacts that were streamed",
        ),
    ];
    let seen = checks.into_iter().filter(|(_, is_seen, ..)| *is_seen);
    seen.map(|(id, _, is_faulty, problem)| (id, Verdict::require(!is_faulty, problem)))
}

fn continues_nothing(events: &[Value]) -> bool {
    let mut begun = HashSet::new();
    events.iter().map(payload).any(|(kind, event)| {
        begun.extend(items(event, "artifacts").iter().map(|it| text(it, "artifactId")));
        kind == Kind::Artifact
            && begun.insert(text(&event["artifact"], "artifactId"))
            && event["append"] == true
    })
}

fn ends_send(event: &Value) -> bool {
    match payload(event) {
        (Kind::Status, update) => view::is_settled(event) || update["final"] == true,
        _ => view::has_ended(event),
    }
}

fn has_late_content(events: &[Value]) -> bool {
    let said = |event| &payload(event).1["status"]["message"]["parts"];
    let mut ending: Option<&Value> = None;
    for event in events {
        let Some(last) = ending else {
            ending = Some(event).filter(|event| ends_send(event));
            continue;
        };
        if matches!(payload(event).0, Kind::Artifact | Kind::Message) {
            return true;
        }
        let says_more = !said(event).is_null() && said(event) != said(last);
        if says_more && (view::has_ended(last) || view::state(event) == view::state(last)) {
            return true;
        }
        // A task that waited may go on, as it does once it has been given a credential.
        if !view::has_ended(last) && payload(event).0 == Kind::Status {
            ending = Some(event).filter(|event| ends_send(event));
        }
    }
    false
}

fn ends_in_empty_snapshot(events: &[Value]) -> bool {
    let mut after_chunk = events.iter().skip_while(|event| payload(event).0 != Kind::Artifact);
    after_chunk.any(|event| {
        let (kind, task) = payload(event);
        kind == Kind::Task && view::has_ended(event) && items(task, "artifacts").is_empty()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The checks that a stream fails. Each word is an event.
    fn failed(stream: &str) -> Vec<Id> {
        let status = |state: &str| json!({"status": {"state": state}});
        let chunk = |append| json!({"artifact": {"artifactId": "a"}, "append": append});
        let events = stream.split(' ').map(|word| match word {
            "task" => json!({"task": status("TASK_STATE_WORKING")}),
            "empty" => json!({"task": status("TASK_STATE_COMPLETED")}),
            "whole" => json!({"task": {"status": {"state": "completed"}, "artifacts": [{}]}}),
            "message" => json!({"message": {}}),
            "chunk" => json!({"artifactUpdate": chunk(false)}),
            "more" => json!({"artifactUpdate": chunk(true)}),
            "final" => json!({"kind": "status-update", "status": {}, "final": true}),
            "afterword" => json!({"statusUpdate":
                {"status": {"state": "completed", "message": {"parts": [{"text": "x"}]}}}}),
            state => json!({"statusUpdate": status(state)}),
        });
        let events: Vec<_> = events.collect();
        judge(&events).filter(|(_, verdict)| !verdict.passed()).map(|(id, _)| id).collect()
    }

    #[test]
    fn each_fault_fails_its_own_check() {
        for (stream, expected) in [
            ("working completed", Id::TaskFirst),
            ("message message", Id::OneMessage),
            ("task message completed", Id::OneMessage),
            ("task more completed", Id::FirstChunk),
            ("task completed chunk", Id::LateContent),
            ("task input-required chunk", Id::LateContent),
            ("task final chunk", Id::LateContent),
            ("task completed afterword", Id::LateContent),
            ("task chunk empty", Id::LastSnapshot),
            ("task chunk completed empty", Id::LastSnapshot),
        ] {
            assert_eq!(failed(stream), [expected], "{stream}");
        }
    }

    #[test]
    fn sound_streams_fail_none() {
        for stream in [
            "message",
            "task empty",
            "task chunk more completed whole",
            "task afterword afterword",
            "task auth-required working chunk completed",
        ] {
            assert_eq!(failed(stream), [], "{stream}");
        }
    }
}
