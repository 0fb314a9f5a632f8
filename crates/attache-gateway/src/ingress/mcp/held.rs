//! A tool call that waits for approval. It has a task, by which its result is fetched later.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::*;
use attache_store::TaskKey;
use attache_transport::internal::Backoff;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::report::{self, state_word};
use super::request::McpRequest;
use crate::call::CallKind;
use crate::mcp::{McpResult, Method, Shape, text_block, to_json};
use crate::problem::store_failed;
use crate::tasks::{NamedTask, Stage, Tasks};

const READS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
const BETWEEN_NOTES: Duration = Duration::from_secs(5);

/// Gives the server's own result if that comes in time. The error says why there is none, or how to get it.
pub(super) async fn wait(
    mcp: &McpRequest,
    server: &str,
    mut task: Task,
    seconds: f64,
) -> Result<McpResult, String> {
    let (tasks, key) =
        (&mcp.services.calls.tasks, TaskKey { agent: server.into(), task: task.id.clone() });
    let follow = async {
        let (started, mut backoff, mut next_note) = (Instant::now(), READS, Instant::now());
        while !task.state().is_terminal() {
            if Instant::now() >= next_note {
                let state = if answer::awaits_approval(&task) {
                    "waiting for approval"
                } else {
                    "approved and running"
                };
                mcp.client.say(format!(
                    "task {} is {state} after {} s",
                    task.id,
                    started.elapsed().as_secs()
                ));
                next_note = Instant::now() + BETWEEN_NOTES;
            }
            backoff.sleep().await;
            // While the store is down, the task stays as it was last seen.
            if let Ok(Some(named)) = tasks.named.get(&key).await {
                task = named.as_task();
            }
        }
    };
    tokio::select! {
        () = follow => {}
        () = sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default()) => {}
        _ = mcp.wait_is_over() => {}
    }
    result_of(mcp, server, &task)
}

/// `get_task` and `cancel_task` for an MCP server, whose only tasks are these.
pub(super) async fn on_task(
    mcp: &McpRequest,
    tool: &'static str,
    server: &str,
    id: String,
    seconds: f64,
) -> McpResult {
    let (tasks, caller) =
        (Arc::clone(&mcp.services.calls.tasks), mcp.identity().caller.name.clone());
    let (key, (found, task)) =
        (TaskKey { agent: server.into(), task: id }, tokio::sync::oneshot::channel());
    let kind = CallKind::builtin(Some(tool), true, async move |_| {
        let _ = found.send(own_task(&tasks, &key, &caller, tool == "cancel_task").await?);
        Ok(McpResult::default())
    });
    let call = mcp.call_to(server);
    let result = match (mcp.call_tool(server, &call, kind).await, task.await) {
        (Ok(_), Ok(task)) if tool == "cancel_task" => Ok(McpResult::structured(
            json!({"agent": server, "taskId": task.id, "state": task.state().as_str()}),
        )),
        (Ok(_), Ok(task)) => Ok(match wait(mcp, server, task, seconds).await {
            Ok(result) if result.shape == Shape::Tool => result,
            // A prompt or a resource, which only a tool can fetch after its request has ended.
            Ok(other) => McpResult {
                blocks: vec![text_block(to_json(&other).as_str())],
                ..McpResult::default()
            },
            Err(why) => McpResult::tool_error(why),
        }),
        (failed, _) => failed,
    };
    report::outcome(result, &call)
}

async fn own_task(
    tasks: &Tasks,
    key: &TaskKey,
    caller: &str,
    cancels: bool,
) -> Result<Task, Error> {
    let record = tasks.store.task(&key.agent, &key.task).await.map_err(store_failed)?;
    let named =
        tasks.named.get(key).await?.filter(|_| record.is_some_and(|it| it.caller == caller));
    let named = named.ok_or_else(|| Error::task_not_found(&key.task))?;
    if !cancels {
        return Ok(named.as_task());
    }
    let canceled =
        named.ended(TaskState::Canceled, "The call was canceled while it waited for approval.");
    let cancel = |task: &mut NamedTask| {
        if task.is_held() {
            task.stage = Stage::Kept(Box::new(canceled.clone()));
        }
    };
    if tasks.named.update(key, cancel).await?.as_task() != canceled {
        return Err(Error::new(
            ErrorKind::TaskNotCancelable,
            "the call no longer waits for approval",
        ));
    }
    let task = Some(NamedTask::record(&canceled, &key.agent, caller));
    tasks
        .store
        .append(attache_store::Entry { task, ..Default::default() })
        .await
        .map_err(store_failed)?;
    Ok(canceled)
}

fn result_of(mcp: &McpRequest, server: &str, task: &Task) -> Result<McpResult, String> {
    let kept = task.artifacts.first().and_then(|artifact| match &artifact.parts.first()?.content {
        Some(Content::Data(result)) => {
            Method::NAMED.into_iter().find_map(|it| McpResult::read(it, result).ok())
        }
        _ => None,
    });
    if let Some(result) = kept {
        return Ok(report::for_revision(mcp, result));
    }
    let said = answer::message(task).map(|message| message.text());
    let said = said.unwrap_or_else(|| "The call has been approved, and is running.".into());
    let arguments = json!({"agent": server, "taskId": task.id, "waitSeconds": 50});
    Err(match task.state() {
        state if state.is_terminal() => {
            format!("{said} [Task {}: {}.]", task.id, state_word(state))
        }
        _ => format!("{said} To get its result, call get_task with {arguments}."),
    })
}
