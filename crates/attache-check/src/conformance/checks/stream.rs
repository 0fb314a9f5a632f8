//! Streamed sends and subscriptions (§3.1.2, §3.1.6, §3.5.2).

use std::time::Duration;

use attache_protocol::Request;
use futures_util::future::join_all;
use serde_json::Value;

use super::events;
use super::task::Work;
use crate::conformance::catalogue::Id;
use crate::conformance::probe::{Probe, WAIT_LONGER};
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::{self, Kind, payload};
use crate::conformance::wire::{Answer, Ask, Class, End};

/// A stream may stay open while its task waits for the caller, so it is not watched for long.
const WHILE_INTERRUPTED: Duration = Duration::from_millis(500);

fn is_last(event: &Value) -> bool {
    view::has_ended(event) || payload(event).0 == Kind::Message && view::task_id(event).is_empty()
}

pub(super) async fn send(work: &mut Work<'_>) {
    let probe = work.probe;
    let mut stream =
        probe.call(Ask::new(Request::SendStreamingMessage(work.message().into()))).await;
    let first = payload(stream.result()).0;
    let verdict = match first {
        Kind::Task | Kind::Message => Verdict::Pass,
        Kind::Status | Kind::Artifact => {
            Verdict::require(!probe.is_current(), "the stream begins with an update")
        }
        Kind::Unknown => Verdict::Fail(format!("got {stream}, and no event of a known kind")),
    };
    probe.note(Id::FirstEvent, &stream, verdict);
    if first == Kind::Unknown {
        return;
    }
    work.adopt(&stream);
    // In 0.3, messages may come between a task's events.
    let is_lone_message = first == Kind::Message && probe.is_current();
    probe
        .follow(&mut stream, probe.work_time(), |event| {
            is_lone_message || is_last(event) || view::is_settled(event)
        })
        .await;
    let is_over = is_lone_message || stream.results.iter().any(is_last);
    probe
        .follow(&mut stream, if is_over { probe.plan.timeout } else { WHILE_INTERRUPTED }, |_| {
            false
        })
        .await;
    judge_order(probe, &stream);
    events::judge(&stream.results).for_each(|(id, verdict)| probe.note(id, &stream, verdict));
    let is_settled = is_over || stream.results.iter().any(view::is_settled);
    let verdict = match &stream.end {
        End::Broken(cause) => Verdict::Fail(cause.clone()),
        _ if stream.refusal.is_some() => Verdict::skip(format!("the stream ended with {stream}")),
        End::Closed if is_settled => Verdict::Pass,
        End::Closed => Verdict::skip("the stream closed before its task settled"),
        _ if is_over => Verdict::Fail(format!(
            "the stream is still open {:?} after its last event",
            probe.plan.timeout
        )),
        _ if is_settled => {
            Verdict::skip("the task waits for its caller, and its stream may stay open")
        }
        _ => Verdict::skip(format!("the task did not end in time; {WAIT_LONGER}")),
    };
    probe.note(Id::StreamCloses, &stream, verdict);
    let last = stream.results.last().filter(|last| payload(last).0 == Kind::Status);
    if let Some(last) = last.filter(|_| stream.end == End::Closed && is_settled) {
        let problem = format!("the stream closed on {} without final: true", view::state(last));
        probe.note(Id::Final, &stream, Verdict::require(payload(last).1["final"] == true, problem));
    }
}

fn judge_order(probe: &Probe<'_>, stream: &Answer) {
    let events = &stream.results;
    let ids: Vec<_> = events.iter().map(view::task_id).filter(|id| !id.is_empty()).collect();
    let updates = events.iter().filter(|event| payload(event).0 == Kind::Status);
    let mut after_end = events.iter().skip_while(|event| !view::has_ended(event)).skip(1);
    let flaw = match () {
        () if ids.windows(2).any(|pair| pair[0] != pair[1]) => {
            Some("the events are of more than one task")
        }
        // The end may be told again, as by a last snapshot (§11.7).
        () if after_end.any(|event| !view::has_ended(event)) => {
            Some("an update follows the task's end")
        }
        () if !updates.filter_map(view::status_time).is_sorted() => {
            Some("a status update is older than the one before it")
        }
        () => None,
    };
    probe.note(Id::EventOrder, stream, Verdict::unless(flaw));
}

/// Subscriptions to one task, from before it is canceled.
pub(super) struct Subscribers<'a> {
    probe: &'a Probe<'a>,
    streams: Vec<Answer>,
}

impl<'a> Subscribers<'a> {
    pub(super) async fn open(probe: &'a Probe<'a>, task: &str) -> Self {
        let mut streams = Vec::new();
        if probe.card.streams() && !probe.is_current() {
            // 0.3 need not send anything, not even its headers, until the task changes.
            let briefly = Ask::subscribe(task).with(|ask| ask.patience = Some(WHILE_INTERRUPTED));
            streams.push(probe.call(briefly).await);
        } else if probe.card.streams() {
            streams.push(probe.call(Ask::subscribe(task)).await);
            if streams[0].class() == Class::Served {
                streams.push(probe.call(Ask::subscribe(task)).await);
                // A third comes and leaves.
                probe.call(Ask::subscribe(task)).await;
            }
        }
        Self { probe, streams }
    }

    pub(super) async fn judge(mut self, task: &Value, too_quick: &str) {
        let (probe, all) = (self.probe, [Id::Snapshot, Id::Resubscribe, Id::Broadcast]);
        let Some(first) = self.streams.first() else { return };
        if first.class().is_callers_error()
            && view::has_ended(task)
            && view::state(task) != "canceled"
        {
            return probe.sheet.skip(&all, too_quick);
        }
        let problem = format!("got {first}, and not the task first");
        probe.note(
            Id::Snapshot,
            first,
            Verdict::require(payload(first.result()).0 == Kind::Task, problem),
        );
        if !view::has_ended(task) {
            return probe.sheet.skip(&all, "the task could not be brought to an end");
        }
        if first.status == 0 && first.class() == Class::Silent {
            return probe
                .sheet
                .skip(&all, "the agent does not begin its answer until the task changes");
        }
        let reads =
            self.streams.iter_mut().map(|one| probe.follow(one, probe.plan.timeout, |_| false));
        join_all(reads).await;
        let first = &self.streams[0];
        let verdict = match &first.end {
            // An error is one way to tell of a task that failed.
            _ if first.refusal.is_some() && view::state(task) == "failed" => {
                Verdict::skip(format!("the subscription ended with {first}"))
            }
            _ if first.refusal.is_some() => Verdict::Fail(format!("the subscription got {first}")),
            End::Closed if first.results.iter().any(view::has_ended) => Verdict::Pass,
            End::Closed if first.results.last().is_some_and(view::is_settled) => {
                Verdict::skip("the subscription closed when the task needed its caller")
            }
            // 0.3 leaves open what a subscriber learns of what happened before it came.
            End::Closed if first.results.is_empty() && !probe.is_current() => {
                Verdict::skip(too_quick)
            }
            End::Closed => {
                Verdict::Fail("the stream closed without the task's terminal state".into())
            }
            End::Broken(cause) => Verdict::Fail(cause.clone()),
            _ => Verdict::Fail(format!(
                "the stream is still open {:?} after the task ended",
                probe.plan.timeout
            )),
        };
        probe.note(Id::Resubscribe, first, verdict);
        if first.class() == Class::Served {
            judge_order(probe, first);
            let of_messages = events::judge(&first.results).filter(|(id, _)| *id == Id::OneMessage);
            of_messages.for_each(|(id, verdict)| probe.note(id, first, verdict));
        }
        self.judge_broadcast();
    }

    fn judge_broadcast(&self) {
        let updates = |stream: &Answer| -> Vec<Value> {
            stream.results.iter().filter(|event| payload(event).0 != Kind::Task).cloned().collect()
        };
        let [first, second] = &self.streams[..] else { return };
        let (earlier, later) = (updates(first), updates(second));
        let verdict = match () {
            () if second.refusal.is_some() => {
                Verdict::skip(format!("a second subscriber got {second}"))
            }
            () if view::has_ended(second.result()) => {
                Verdict::skip("the task ended before the second subscriber came")
            }
            () if earlier.is_empty() && later.is_empty() => {
                Verdict::skip("the subscribers got no update")
            }
            () => Verdict::require(
                !later.is_empty() && earlier.ends_with(&later)
                    || !earlier.is_empty() && later.ends_with(&earlier),
                format!(
                    "the first subscriber got {} updates, and the second {} that are not their end",
                    earlier.len(),
                    later.len()
                ),
            ),
        };
        self.probe.note(Id::Broadcast, second, verdict);
    }
}
