//! `get_task`, `list_tasks` and `cancel_task`.

use attache_protocol::*;
use attache_store::TaskQuery;
use attache_transport::Call;
use attache_transport::internal::Reply;
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::Visit;
use super::report::{self, Window};
use super::wait::Wait;
use crate::problem::{invalid, store_failed};

const DEFAULT_PAGE_SIZE: i32 = 20;
/// How many agents a list asks when it names none.
const MOST_AGENTS: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OneTask {
    agent: String,
    task_id: String,
    wait_seconds: f64,
    artifact_id: String,
    offset: usize,
}

/// The error is that of a bad argument. Any other is in the result.
pub(super) async fn get(visit: &Visit, given: OneTask) -> Result<CallToolResult, Error> {
    if given.offset > 0 && given.artifact_id.is_empty() {
        return Err(invalid("'offset' needs 'artifactId'"));
    }
    let (agent, mut headers) = (&given.agent, visit.headers_for(&given.agent));
    let fills = visit.gateway.registry.get(agent).is_none_or(|entry| !entry.spec.no_fill);
    let request = if given.wait_seconds > 0.0 && fills {
        // As one who lost a stream, which gets the task as it stands even if it has ended.
        headers.insert("last-event-id", 0.into());
        Request::SubscribeToTask(SubscribeToTaskRequest::default().with_id(given.task_id))
    } else {
        Request::GetTask(GetTaskRequest::default().with_id(given.task_id))
    };
    let (call, mut wait) =
        (Call::from_headers(headers), Wait::new(visit, agent, given.wait_seconds));
    let failure = wait.follow(&call, request).await.err();
    let window = Window { artifact: given.artifact_id, offset: given.offset, after_cancel: false };
    Ok(report::answer(visit, agent, wait.answer, failure, &window, &call))
}

pub(super) async fn cancel(visit: &Visit, given: OneTask) -> CallToolResult {
    let (agent, call) = (&given.agent, Call::from_headers(visit.headers_for(&given.agent)));
    let request = Request::CancelTask(CancelTaskRequest::default().with_id(given.task_id));
    let mut wait = Wait::new(visit, agent, 0.0);
    let failure = wait.follow(&call, request).await.err();
    let window = Window { after_cancel: true, ..Window::default() };
    report::answer(visit, agent, wait.answer, failure, &window, &call)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Listing {
    agent: String,
    context_id: String,
    state: Option<String>,
    page_size: Option<i32>,
    page_token: String,
}

/// The error is that of a bad argument. Any other is in the result.
pub(super) async fn list(visit: &Visit, given: Listing) -> Result<CallToolResult, Error> {
    if !given.agent.is_empty() {
        let (page, call) = list_at(visit, &given.agent, &given).await;
        return Ok(report::outcome(page.map(CallToolResult::structured), &call));
    }
    if !given.page_token.is_empty() {
        return Err(invalid("'pageToken' needs the 'agent' whose list it continues"));
    }
    let (mut looking, call) = visit.begin("", "list_tasks");
    let used = async {
        looking.admit()?;
        agents_used(visit, &given).await
    }
    .await;
    // Closed first, so that it does not count against the caller's open calls.
    let noted = used.as_ref().map(|_| CallToolResult::default()).map_err(Clone::clone);
    let used = match looking.close(noted).await.and(used) {
        Ok(used) => used,
        Err(error) => return Ok(report::outcome(Err(error), &call)),
    };
    let (mut tasks, mut total, mut more) = (Vec::new(), 0, Vec::new());
    for (index, agent) in used.iter().enumerate() {
        let page = match index < MOST_AGENTS {
            true => list_at(visit, agent, &given).await.0.unwrap_or_default(),
            false => Value::Null,
        };
        tasks.extend(page["tasks"].as_array().into_iter().flatten().cloned());
        total += page["totalSize"].as_u64().unwrap_or(0);
        more.extend((page["nextPageToken"] != "").then_some(agent));
    }
    tasks.sort_by(|a, b| b["updated"].as_str().cmp(&a["updated"].as_str()));
    let merged = json!({"tasks": tasks, "totalSize": total, "agentsWithMore": more, "receiptId": call.receipt()});
    Ok(report::outcome(Ok(CallToolResult::structured(merged)), &call))
}

async fn list_at(visit: &Visit, agent: &str, given: &Listing) -> (Result<Value, Error>, Call) {
    let request = ListTasksRequest::default()
        .with_status(given.state.as_deref().map(TaskState::from_name).unwrap_or_default())
        .with_context_id(&given.context_id)
        .with_page_size(given.page_size.unwrap_or(DEFAULT_PAGE_SIZE))
        .with_page_token(&given.page_token);
    let call = Call::from_headers(visit.headers_for(agent));
    let page = visit.ask(agent, &call, Request::ListTasks(request)).await.map(|reply| {
        let Reply::One(Response::Tasks(page)) = reply else { return Value::Null };
        let tasks = page.tasks.iter().map(|task| {
            json!({
                "agent": agent,
                "taskId": task.id,
                "contextId": task.context_id,
                "state": task.state().as_str(),
                "updated": task.status.as_ref().and_then(|status| status.timestamp),
            })
        });
        json!({
            "tasks": tasks.collect::<Vec<_>>(),
            "totalSize": page.total_size,
            "nextPageToken": page.next_page_token,
            "receiptId": call.receipt(),
        })
    });
    (page, call)
}

/// The agents at which the caller has tasks, the one with the latest first.
async fn agents_used(visit: &Visit, given: &Listing) -> Result<Vec<String>, Error> {
    let (caller, mut used) = (&visit.identity().caller, Vec::new());
    for entry in visit.gateway.registry.all() {
        if entry.is_server() || !caller.may_use(&entry.name) {
            continue;
        }
        let query = TaskQuery {
            agent: entry.name.clone(),
            caller: caller.name.clone(),
            context_id: Some(given.context_id.clone()).filter(|id| !id.is_empty()),
            limit: 1,
            ..TaskQuery::default()
        };
        used.extend(visit.gateway.store.tasks(&query).await.map_err(store_failed)?.0);
    }
    used.sort_by_key(|latest| std::cmp::Reverse(latest.updated));
    Ok(used.into_iter().map(|latest| latest.agent).collect())
}
