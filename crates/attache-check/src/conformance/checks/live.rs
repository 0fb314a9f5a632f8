//! A task that is started without waiting, watched by subscribers and webhooks, and canceled.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::push::Webhooks;
use super::stream::Subscribers;
use super::task::{Work, judge_send, read};
use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::receiver::Receiver;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::{self, text};
use crate::conformance::wire::{Ask, Class, NOT_CANCELABLE, UNSUPPORTED};

/// A send that returns a settled task after longer than this has waited for it.
const AT_ONCE: Duration = Duration::from_secs(2);
const BETWEEN_READS: Duration = Duration::from_millis(250);
const TOO_QUICK: &str =
    "the task ended first; it takes a prompt that runs longer or asks for input";

/// Returns the task if it has ended.
pub(super) async fn task(
    work: &mut Work<'_>,
    receiver: Option<&Receiver>,
    is_local: bool,
) -> Option<Value> {
    let probe = work.probe;
    let mut webhooks = Webhooks::new(probe, receiver, is_local);
    let mut sent =
        probe.call(Ask::start(work.message(), webhooks.as_ref().map(Webhooks::inline))).await;
    if let Some(refused) =
        webhooks.take_if(|_| sent.refusal.is_some() && sent.class() != Class::Busy)
    {
        let again = probe.call(Ask::start(work.message(), None)).await;
        if again.class() == Class::Served {
            refused.note_refusal(&sent);
        }
        sent = again;
    }
    judge_send(probe, &sent);
    let id = work.adopt(&sent)?;
    let started = Instant::now();
    let mut task = read(probe, &id, sent.result()).await?;
    let verdict = match view::is_settled(sent.result()) {
        false => Verdict::Pass,
        true if sent.elapsed < AT_ONCE + started.elapsed() * 10 => {
            Verdict::skip("the task settled at once; it takes a prompt that runs longer")
        }
        true => Verdict::Fail(format!(
            "the send took {:.1?}, and returned a task that was {}",
            sent.elapsed,
            view::state(sent.result())
        )),
    };
    probe.note(Id::Immediate, &sent, verdict);

    let subscribers = Subscribers::open(probe, &id).await;
    if let Some(webhooks) = &mut webhooks {
        webhooks.manage(&id).await;
    }
    let was_canceled = cancel(probe, &id).await;
    let deadline =
        Instant::now() + if was_canceled { probe.plan.timeout } else { probe.work_time() };
    // A canceled task no longer waits for its caller, whatever it last said.
    let is_stale = |task: &Value| was_canceled && !view::has_ended(task);
    while let Some(now) = read(probe, &id, if is_stale(&task) { &Value::Null } else { &task }).await
    {
        task = now;
        let waits_for_us = view::is_settled(&task) && !was_canceled;
        if view::has_ended(&task) || waits_for_us || Instant::now() > deadline {
            break;
        }
        sleep(BETWEEN_READS).await;
    }
    let deliveries = async {
        if let Some(webhooks) = &webhooks {
            webhooks.judge_deliveries(&task).await;
        }
    };
    tokio::join!(subscribers.judge(&task, TOO_QUICK), deliveries);
    Some(task).filter(view::has_ended)
}

/// Whether the agent took the request.
async fn cancel(probe: &Probe<'_>, id: &str) -> bool {
    let answer = probe.call(Ask::cancel(id)).await;
    let verdict = match answer.class() {
        Class::Served => {
            Verdict::require(text(answer.result(), "id") == id, "the result is not the task")
        }
        _ if answer.is(&NOT_CANCELABLE) || answer.is(&UNSUPPORTED) => {
            Verdict::skip(format!("the task had ended or cannot be canceled ({answer})"))
        }
        _ => Verdict::Fail(format!("got {answer}")),
    };
    probe.note(Id::Cancel, &answer, verdict);
    answer.class() == Class::Served
}
