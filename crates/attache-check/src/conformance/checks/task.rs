//! The life of a task (§3.1, §3.4). Everything here needs a prompt.

use std::time::Duration;

use attache_protocol::{Binding, Content, Message, Part, Request};
use serde_json::Value;

use super::{auth, history, live, refusals, stream};
use crate::conformance::catalogue::Id;
use crate::conformance::probe::{Probe, WAIT_LONGER};
use crate::conformance::receiver::{Receiver, can_reach_loopback};
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::{self, Kind, text};
use crate::conformance::wire::*;

/// How long an agent that took a file's address is watched for fetching it.
const FETCH_TIME: Duration = Duration::from_secs(2);

/// The tasks that one interface is given, all in one context.
pub(super) struct Work<'a> {
    pub(super) probe: &'a Probe<'a>,
    prompt: &'a str,
    pub(super) context: String,
    pub(super) tasks: Vec<String>,
}

impl Work<'_> {
    pub(super) fn message(&self) -> Message {
        Message::user(new_id(), [Part::text(self.prompt)]).with_context_id(&self.context)
    }

    /// Notes the task that a new message led to, if it led to one.
    pub(super) fn adopt(&mut self, answer: &Answer) -> Option<String> {
        let id = Some(view::task_id(answer.result()).to_owned()).filter(|id| !id.is_empty())?;
        if view::payload(answer.result()).0 == Kind::Message {
            return None;
        }
        if !self.tasks.is_empty() {
            let problem = format!("two new messages led to the task {id}");
            self.probe.note(
                Id::UniqueIds,
                answer,
                Verdict::require(!self.tasks.contains(&id), problem),
            );
        }
        self.tasks.push(id.clone());
        Some(id)
    }

    /// Makes a send that should come to nothing, and cancels the task if it starts one.
    async fn try_send(&self, ask: Ask) -> Answer {
        let answer = self.probe.call(ask.with(|ask| ask.is_tainted = true)).await;
        self.clear_away(&answer).await;
        answer
    }

    pub(super) async fn clear_away(&self, answer: &Answer) {
        let (id, is_new) =
            (view::task_id(answer.result()), |id| !self.tasks.iter().any(|own| own == id));
        if !id.is_empty() && is_new(id) && !view::has_ended(answer.result()) {
            self.probe.call(Ask::cancel(id).with(|ask| ask.is_tainted = true)).await;
        }
    }
}

/// Returns a task that was made, as it was last read.
pub(super) async fn lifecycle(
    probe: &Probe<'_>,
    prompt: &str,
    receiver: Option<&Receiver>,
) -> Option<Value> {
    probe.expect_tasks();
    let mut work = Work { probe, prompt, context: new_id(), tasks: Vec::new() };
    let sent = blocking(&mut work).await;
    if !matches!(sent.class(), Class::Served | Class::Silent | Class::Crashed) {
        probe.sheet.skip_area("task.", &format!("the prompt got {sent}"));
        return None;
    }
    let mut task = match work.adopt(&sent) {
        Some(id) => first_task(&work, &id, sent.result()).await,
        None => None,
    };
    if probe.card.streams() {
        stream::send(&mut work).await;
    }
    let is_local = can_reach_loopback(probe.plan.http.egress(), probe.interface).await;
    let last = live::task(&mut work, receiver, is_local).await;
    history::lists(&work).await;
    odd_messages(&work, receiver.filter(|_| is_local)).await;
    if let Some(last) = last.filter(|_| !task.as_ref().is_some_and(view::has_ended)) {
        ended(&work, &last).await;
        task = Some(last);
    }
    // Leaves nothing running or waiting at the agent.
    for id in &work.tasks {
        let read = probe.call(Ask::get(id)).await;
        if read.class() == Class::Served && !view::has_ended(read.result()) {
            probe.call(Ask::cancel(id)).await;
        }
    }
    task
}

async fn blocking(work: &mut Work<'_>) -> Answer {
    let probe = work.probe;
    let ask = |work: &Work<'_>| Ask::new(Request::SendMessage(work.message().into()));
    let mut sent = probe.call(ask(work)).await;
    let was_refused = sent.class().is_callers_error();
    if was_refused {
        work.context.clear();
        sent = probe.call(ask(work)).await;
    }
    if sent.class() == Class::Silent {
        // Whether the agent is slow or hangs shows in the send that does not wait.
        probe.sheet.skip(&[Id::Blocking], &format!("there was {sent}; {WAIT_LONGER}"));
        return sent;
    }
    let (kind, inner) = judge_send(probe, &sent);
    if kind == Kind::Task {
        let problem = format!("the send returned while the task was {}", view::state(inner));
        probe.note(Id::Blocking, &sent, Verdict::require(view::is_settled(inner), problem));
    }
    let context = text(inner, "contextId");
    if !context.is_empty() {
        let problem =
            format!("the message had the context {}, and the answer has {context}", work.context);
        probe.note(
            Id::Context,
            &sent,
            Verdict::require(was_refused || context == work.context, problem),
        );
    }
    work.context = context.into();
    sent
}

pub(super) fn judge_send<'a>(probe: &Probe<'_>, sent: &'a Answer) -> (Kind, &'a Value) {
    let (kind, inner) = view::payload(sent.result());
    let verdict = match kind {
        Kind::Message => Verdict::Pass,
        Kind::Task => Verdict::require(
            !text(inner, "id").is_empty() && !view::state(inner).is_empty(),
            "the task has no id or no state",
        ),
        _ if sent.class() == Class::Served => {
            Verdict::Fail("the result is neither a task nor a message".into())
        }
        // An agent may want other input than this text.
        _ if sent.class() == Class::Refused && !sent.is(&NO_METHOD) => {
            Verdict::skip(format!("the agent refuses the prompt with {sent}"))
        }
        _ => Verdict::Fail(format!("got {sent}")),
    };
    probe.note(Id::Send, sent, verdict);
    (kind, inner)
}

/// The task as it is now. It has to be the one that was `known`, in the same state if that had ended.
pub(super) async fn read(probe: &Probe<'_>, id: &str, known: &Value) -> Option<Value> {
    let answer = probe.call(Ask::get(id)).await;
    let (now, was) = (view::state(answer.result()), view::state(known));
    let verdict = match text(answer.result(), "id") == id {
        true => Verdict::require(
            !view::has_ended(known) || now == was,
            format!("the task ended as {was}, and now is {now}"),
        ),
        // Only a task that waits for its caller cannot have ended and been purged (§3.3.2).
        false if answer.is(&NOT_FOUND) && (view::has_ended(known) || !view::is_settled(known)) => {
            Verdict::skip("the task is gone, as one that has ended may be")
        }
        false => {
            Verdict::Fail(format!("reading the task {id} got {answer}, which is not that task"))
        }
    };
    let task = verdict.passed().then(|| answer.result().clone());
    probe.note(Id::Get, &answer, verdict);
    task
}

async fn first_task(work: &Work<'_>, id: &str, sent: &Value) -> Option<Value> {
    let probe = work.probe;
    let mut task = read(probe, id, sent).await?;
    auth::task_is_private(probe, id).await;
    refusals::capabilities(probe, id, true).await;
    if view::state(&task) == "input-required" {
        task = follow_up(work, id, &task).await?;
    } else {
        probe.sheet.skip(
            &[Id::FollowUp, Id::Mismatch],
            "it takes a prompt that makes the agent ask for input",
        );
    }
    if view::is_settled(&task) {
        history::lengths(probe, &task).await;
    }
    if view::has_ended(&task) {
        ended(work, &task).await;
    }
    Some(task)
}

async fn follow_up(work: &Work<'_>, id: &str, task: &Value) -> Option<Value> {
    let probe = work.probe;
    let reply = |context: &str| {
        Ask::new(Request::SendMessage(
            work.message().with_task_id(id).with_context_id(context).into(),
        ))
    };
    if probe.has(Id::Mismatch) {
        let answer = probe.call(reply(&new_id())).await;
        let problem = format!("a message with another context than its task's got {answer}");
        probe.note(
            Id::Mismatch,
            &answer,
            Verdict::require(answer.class().is_callers_error(), problem),
        );
        if answer.class() == Class::Served {
            probe.sheet.skip(&[Id::FollowUp], "the task went on with a message of another context");
            return read(probe, id, task).await;
        }
    }
    // 0.3 does not say that the context may be left out.
    let answer =
        probe.call(reply(if probe.is_current() { "" } else { text(task, "contextId") })).await;
    let (kind, inner) = view::payload(answer.result());
    let verdict = match answer.class() {
        Class::Silent => Verdict::skip(format!("there was {answer}; {WAIT_LONGER}")),
        Class::Served if kind != Kind::Task => Verdict::skip("the agent answered with a message"),
        Class::Served => Verdict::require(
            text(inner, "id") == id && inner["contextId"] == task["contextId"],
            "the answer is of another task or context",
        ),
        _ => Verdict::Fail(format!("the follow-up got {answer}")),
    };
    probe.note(Id::FollowUp, &answer, verdict);
    read(probe, id, task).await
}

/// What an ended task refuses.
async fn ended(work: &Work<'_>, task: &Value) {
    let (probe, id) = (work.probe, text(task, "id"));
    if probe.card.streams() {
        probe.refuses(Id::SubscribeEnded, Ask::subscribe(id), &UNSUPPORTED).await;
    }
    // Canceling twice may succeed (§3.3.1).
    if view::state(task) != "canceled" {
        probe.refuses(Id::CancelEnded, Ask::cancel(id), &NOT_CANCELABLE).await;
    }
    let late = work.try_send(Ask::start(work.message().with_task_id(id), None)).await;
    probe.expect(Id::SendEnded, &late, &UNSUPPORTED);
}

/// Messages that an agent should refuse, but might act on.
async fn odd_messages(work: &Work<'_>, receiver: Option<&Receiver>) {
    let probe = work.probe;
    let with_part = |part: Part| {
        let mut message = work.message();
        message.parts.push(part);
        Ask::start(message, None)
    };
    let mut refused = vec![
        (Id::NoMessage, Ask::empty_send(), &INVALID),
        (Id::SendMissing, Ask::start(work.message().with_task_id(new_id()), None), &NOT_FOUND),
        (Id::NoParts, Ask::start(work.message().with_parts([]), None), &INVALID),
    ];
    if probe.card.extensions().iter().any(|extension| extension.required) {
        let without =
            Ask::start(work.message(), None).with(|ask| ask.extensions = Some(Vec::new()));
        refused.push((Id::ExtensionRequired, without, &NEEDS_EXTENSION));
    }
    for (id, ask, wanted) in refused {
        if probe.has(id) {
            probe.expect(id, &work.try_send(ask).await, wanted);
        }
    }

    let mut file = Part::default().with_media_type("application/x-attache-check");
    file.content = Some(Content::Raw(vec![0x00, 0xfb, 0xff].into()));
    let mut ask = with_part(file);
    // At 0.3 the client encodes these bytes once more than the proto says, as the SDKs expect.
    ask.swap = match probe.interface.binding {
        _ if probe.is_current() => None,
        Binding::HttpJson => Some((b"QVB2Lw==", b"APv/")),
        Binding::Grpc => Some((b"APv/", b"\x00\xfb\xff\xfe")),
        _ => None,
    };
    let answer = work.try_send(ask).await;
    match answer.class() {
        Class::Served => {
            let is_taken = matches!(view::payload(answer.result()).0, Kind::Task | Kind::Message);
            let problem = "the result is neither a task nor a message";
            probe.note(Id::OddPart, &answer, Verdict::require(is_taken, problem));
        }
        // §3.3.2 also counts it among the errors of validation.
        _ if answer.is(&INVALID) => probe.note(Id::OddPart, &answer, Verdict::Pass),
        _ => probe.expect(Id::OddPart, &answer, &WRONG_TYPE),
    }

    if !probe.plan.private_addresses || !probe.has(Id::PrivateFile) {
        return;
    }
    let Some(receiver) = receiver else {
        return probe
            .sheet
            .skip(&[Id::PrivateFile], "the agent is not on this machine, where the receiver is");
    };
    let (name, mut file) = (new_id(), Part::default().with_media_type("text/plain"));
    file.content = Some(Content::Url(format!("http://{}/{name}", receiver.address)));
    let answer = probe.call(with_part(file)).await;
    let wait = if answer.class() == Class::Served { FETCH_TIME } else { Duration::ZERO };
    let verdict = match receiver.visits(&name, wait, |_| true).await.is_empty() {
        false => Verdict::Fail("the agent fetched a file from a loopback address".into()),
        true if answer.class().is_callers_error() => Verdict::Pass,
        true => Verdict::skip(format!(
            "the address was neither refused nor fetched within {FETCH_TIME:?}"
        )),
    };
    probe.note(Id::PrivateFile, &answer, verdict);
    work.clear_away(&answer).await;
}
