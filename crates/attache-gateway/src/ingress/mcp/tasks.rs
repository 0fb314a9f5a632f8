//! `get_task`, `list_tasks` and `cancel_task`.

use std::sync::Arc;

use attache_protocol::*;
use attache_store::TaskQuery;
use attache_transport::Call;
use attache_transport::internal::Reply;
use serde::Deserialize;
use serde_json::{Value, json};

use super::agent_question::ask_or_report;
use super::held;
use super::report::{self, Window};
use super::request::McpRequest;
use super::wait::Wait;
use crate::access::Identity;
use crate::call::CallKind;
use crate::ingress::Services;
use crate::mcp::McpResult;
use crate::problem::{invalid, store_failed};

const DEFAULT_PAGE_SIZE: i32 = 20;
/// How many agents a list asks when it names none.
const MAX_AGENTS: usize = 5;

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
pub(super) async fn get(mcp: &McpRequest, given: OneTask) -> Result<McpResult, Error> {
    if given.offset > 0 && given.artifact_id.is_empty() {
        return Err(invalid("'offset' needs 'artifactId'"));
    }
    if is_server(mcp, &given.agent) {
        return Ok(
            held::on_task(mcp, "get_task", &given.agent, given.task_id, given.wait_seconds).await
        );
    }
    let (agent, mut headers) = (&given.agent, mcp.headers_for(&given.agent));
    let fills_gaps = mcp.services.registry.get(agent).is_none_or(|entry| !entry.spec.no_fill);
    let request = if given.wait_seconds > 0.0 && fills_gaps {
        // With this header, a subscription gives the task even if that has ended.
        headers.insert("last-event-id", 0.into());
        Request::SubscribeToTask(SubscribeToTaskRequest::default().with_id(given.task_id))
    } else {
        Request::GetTask(GetTaskRequest::default().with_id(given.task_id))
    };
    let (call, mut wait) = (Call::from_headers(headers), Wait::new(mcp, agent, given.wait_seconds));
    let failure = wait.follow(&call, request.into()).await.err();
    let window = Window { artifact: given.artifact_id, offset: given.offset, ..Window::default() };
    Ok(ask_or_report(mcp, agent, wait, failure, &window, &call))
}

fn is_server(mcp: &McpRequest, name: &str) -> bool {
    mcp.services.registry.get(name).is_some_and(|entry| entry.is_server())
}

pub(super) async fn cancel(mcp: &McpRequest, given: OneTask) -> McpResult {
    if is_server(mcp, &given.agent) {
        return held::on_task(mcp, "cancel_task", &given.agent, given.task_id, 0.0).await;
    }
    let (agent, call) = (&given.agent, mcp.call_to(&given.agent));
    let request = Request::CancelTask(CancelTaskRequest::default().with_id(given.task_id));
    let mut wait = Wait::new(mcp, agent, 0.0);
    let failure = wait.follow(&call, request.into()).await.err();
    let window = Window { after_cancel: true, ..Window::default() };
    report::answer(mcp, agent, wait.into_answer(), failure, &window, &call)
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
pub(super) async fn list(mcp: &McpRequest, given: Listing) -> Result<McpResult, Error> {
    if !given.agent.is_empty() {
        let (page, call) = list_at(mcp, &given.agent, &given).await;
        return Ok(report::outcome(page.map(McpResult::structured), &call));
    }
    if !given.page_token.is_empty() {
        return Err(invalid("'pageToken' needs the 'agent' whose list it continues"));
    }
    // This is a call of its own, which has ended before the lists count against the caller's limits.
    let (services, identity, context) =
        (Arc::clone(&mcp.services), mcp.identity().clone(), given.context_id.clone());
    let (call, (found, used)) = (mcp.call_to(""), tokio::sync::oneshot::channel());
    let kind = CallKind::builtin(Some("list_tasks"), false, async move |_| {
        let _ = found.send(agents_used(&services, &identity, &context).await?);
        Ok(McpResult::default())
    });
    if let Err(error) = mcp.call_tool("", &call, kind).await {
        return Ok(report::outcome(Err(error), &call));
    }
    let used = used.await.unwrap_or_default();
    let (mut tasks, mut total, mut more) = (Vec::new(), 0, Vec::new());
    for (index, agent) in used.iter().enumerate() {
        let page = match index < MAX_AGENTS {
            true => list_at(mcp, agent, &given).await.0.unwrap_or_default(),
            false => Value::Null,
        };
        tasks.extend(page["tasks"].as_array().into_iter().flatten().cloned());
        total += page["totalSize"].as_u64().unwrap_or(0);
        more.extend((page["nextPageToken"] != "").then_some(agent));
    }
    tasks.sort_by(|a, b| b["updated"].as_str().cmp(&a["updated"].as_str()));
    let merged = json!({"tasks": tasks, "totalSize": total, "agentsWithMore": more, "receiptId": call.receipt()});
    Ok(report::outcome(Ok(McpResult::structured(merged)), &call))
}

async fn list_at(mcp: &McpRequest, agent: &str, given: &Listing) -> (Result<Value, Error>, Call) {
    let request = ListTasksRequest::default()
        .with_status(given.state.as_deref().map(TaskState::from_name).unwrap_or_default())
        .with_context_id(&given.context_id)
        .with_page_size(given.page_size.unwrap_or(DEFAULT_PAGE_SIZE))
        .with_page_token(&given.page_token);
    let call = mcp.call_to(agent);
    let page = mcp.ask(agent, &call, Request::ListTasks(request).into(), None).await.map(|reply| {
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
async fn agents_used(
    services: &Services,
    identity: &Identity,
    context: &str,
) -> Result<Vec<String>, Error> {
    let (caller, mut used) = (&identity.caller, Vec::new());
    for entry in services.registry.all() {
        if entry.is_server() || !caller.may_use(&entry) {
            continue;
        }
        let query = TaskQuery {
            agent: entry.name.clone(),
            caller: caller.name.clone(),
            context_id: Some(context.to_owned()).filter(|id| !id.is_empty()),
            limit: 1,
            ..TaskQuery::default()
        };
        used.extend(services.store.tasks(&query).await.map_err(store_failed)?.0);
    }
    used.sort_by_key(|latest| std::cmp::Reverse(latest.updated));
    Ok(used.into_iter().map(|latest| latest.agent).collect())
}
