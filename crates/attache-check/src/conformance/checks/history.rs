//! History lengths, lists and paging (§3.1.4, §3.2.4).

use attache_protocol::{Binding, GetTaskRequest, Request};
use serde_json::Value;

use super::task::Work;
use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::{self, items, text};
use crate::conformance::wire::{Answer, Ask, Class, INVALID, new_id};

fn ids(page: &Answer) -> Vec<&str> {
    items(page.result(), "tasks").iter().map(|task| text(task, "id")).collect()
}

/// Lists a context that cannot exist, so that no task of the caller's gets into a report.
pub(super) async fn without_a_task(probe: &Probe<'_>) {
    if !probe.is_current() {
        return;
    }
    let page = probe.call(Ask::list(&new_id(), Some(1), "")).await;
    if page.class() != Class::Served {
        probe.note(Id::List, &page, Verdict::Fail(format!("got {page}")));
        let rest = [Id::LastPage, Id::PageSize, Id::ListArtifacts, Id::ListOrder, Id::Paging];
        return probe.sheet.skip(&rest, "tasks cannot be listed");
    }
    if !ids(&page).is_empty() {
        let verdict = Verdict::Fail("the list of an unknown context has a task".into());
        let withheld = "(left out: it holds a task that is not the checker's)".to_owned();
        return probe.sheet.note(Id::List, verdict, || Some((page.exhibit().0, withheld)));
    }
    // In protobuf, an empty page may be an empty message.
    let is_page = ["tasks", "nextPageToken"].iter().any(|key| page.result().get(key).is_some());
    if is_page || probe.interface.binding == Binding::Grpc {
        probe.note(Id::List, &page, Verdict::Pass);
    }
    let token = page.result().get("nextPageToken");
    let problem = format!("nextPageToken is {}", token.map_or("missing".into(), Value::to_string));
    probe.note(
        Id::LastPage,
        &page,
        Verdict::require(token.is_some_and(|token| token == ""), problem),
    );
    probe.refuses(Id::PageSize, Ask::list(&new_id(), Some(-1), ""), &INVALID).await;
}

/// `task` is settled, and has the history that the agent gives unasked.
pub(super) async fn lengths(probe: &Probe<'_>, task: &Value) {
    let whole = items(task, "history");
    for (id, length) in [(Id::HistoryZero, 0), (Id::HistoryLimit, 1)] {
        if whole.len() <= length {
            probe.sheet.skip(
                &[id],
                &format!(
                    "the task's history has only {} of the {} messages that it takes",
                    whole.len(),
                    length + 1
                ),
            );
        } else if probe.has(id) {
            let mut get = GetTaskRequest::default().with_id(text(task, "id"));
            get.history_length = Some(length as i32);
            let answer = probe.call(Ask::new(Request::GetTask(get))).await;
            let given = items(answer.result(), "history");
            let is_latest = |one: &Value| {
                whole.last().is_some_and(|last| last["messageId"] == one["messageId"])
            };
            let verdict = match answer.class() {
                Class::Served if given.len() > length => {
                    Verdict::Fail(format!("the history has {} entries", given.len()))
                }
                Class::Served => {
                    Verdict::require(given.iter().all(is_latest), "the message is not the latest")
                }
                _ => Verdict::Fail(format!("got {answer}")),
            };
            probe.note(id, &answer, verdict);
        }
    }
}

pub(super) async fn lists(work: &Work<'_>) {
    let probe = work.probe;
    if !probe.is_current() || work.context.is_empty() || work.tasks.is_empty() {
        return;
    }
    let all = probe.call(Ask::list(&work.context, None, "")).await;
    let (tasks, listed) = (items(all.result(), "tasks"), ids(&all));
    if tasks.iter().any(|task| text(task, "contextId") != work.context) {
        let verdict = Verdict::Fail("the list has a task of another context".into());
        return probe.sheet.note(Id::List, verdict, || Some((all.exhibit().0, String::new())));
    }
    // Only the first task is sure to be in the context: a later one may have been given another.
    let first = probe.call(Ask::get(&work.tasks[0])).await;
    if first.class() != Class::NotFound {
        let problem = format!("the list of the context lacks its task {} ({all})", work.tasks[0]);
        probe.note(Id::List, &all, Verdict::require(listed.contains(&&*work.tasks[0]), problem));
    }
    let verdict = match () {
        () if tasks.iter().any(|task| task.get("artifacts").is_some()) => {
            Verdict::Fail("a listed task has the field artifacts".into())
        }
        () if tasks.is_empty() || items(first.result(), "artifacts").is_empty() => {
            Verdict::skip("it takes a listed task that has an artifact")
        }
        () => Verdict::Pass,
    };
    probe.note(Id::ListArtifacts, &all, verdict);
    if tasks.len() < 2 || !tasks.iter().all(view::is_settled) {
        return probe
            .sheet
            .skip(&[Id::ListOrder, Id::Paging], "it takes two tasks that no longer change");
    }
    let times: Option<Vec<_>> = tasks.iter().rev().map(view::status_time).collect();
    probe.note(
        Id::ListOrder,
        &all,
        match times {
            Some(times) => {
                Verdict::require(times.is_sorted(), "a task comes before one that changed later")
            }
            None => Verdict::skip("the tasks have no timestamps"),
        },
    );
    paging(work, &listed).await;
}

async fn paging(work: &Work<'_>, listed: &[&str]) {
    let (mut seen, mut token) = (Vec::<String>::new(), String::new());
    let mut wanted = listed.to_vec();
    wanted.sort_unstable();
    // The last page may be an empty one.
    for turn in 0..=listed.len().min(10) {
        let page = work.probe.call(Ask::list(&work.context, Some(1), &token)).await;
        seen.extend(ids(&page).into_iter().map(String::from));
        seen.sort_unstable();
        token = text(page.result(), "nextPageToken").into();
        let verdict = match page.class() {
            Class::Served if ids(&page).len() > 1 => {
                Verdict::Fail("a page is longer than its pageSize".into())
            }
            Class::Served if !token.is_empty() && turn < listed.len() => continue,
            Class::Served => Verdict::require(
                token.is_empty() && seen == wanted,
                format!("pages of one gave {seen:?}, and the whole list {wanted:?}"),
            ),
            _ => Verdict::Fail(format!("a page got {page}")),
        };
        return work.probe.note(Id::Paging, &page, verdict);
    }
}
