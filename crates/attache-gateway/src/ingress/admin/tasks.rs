//! The routes by which an operator lists and cancels the tasks of an agent, whoever made them.

use attache_protocol::{ErrorKind, TaskState, Timestamp};
use attache_store::{Page, Receipt, TaskKey, TaskQuery, TaskRecord};
use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Api, By, Input, Name, Paging, Query, Shared};
use crate::call::cancel_for_operator;
use crate::problem::Problem;
use crate::tasks::{OPEN_STATES, replicas_of};

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /agents/{name}/tasks", "List the open tasks, latest change first", list).route(
        "POST /agents/{name}/cancel",
        "Cancel a task and those beneath it, and show the receipt",
        cancel,
    )
}

/// A task as the gateway last saw it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummary {
    pub id: String,
    pub caller: String,
    pub context_id: String,
    pub state: String,
    pub updated: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    caller: Option<String>,
    /// A state such as `working` or `completed`, in place of all the open ones.
    status: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// 100 unless given, and at most 1,000.
    limit: Option<usize>,
}

async fn list(
    services: Shared,
    Name(agent): Name,
    Query(Filter { caller, status, cursor, limit }): Query<Filter>,
) -> Answer<Page<TaskSummary>> {
    let entry = services.registry.require(&agent)?;
    let states = match status.as_deref().map(TaskState::from_name) {
        None => OPEN_STATES.into(),
        Some(TaskState::Other(name)) => {
            return Err(Problem::invalid(format!(
                "there is no status {name:?}; use submitted, working, input-required, auth-required, completed, failed, canceled or rejected"
            )));
        }
        Some(state) => vec![state],
    };
    let after = cursor.as_deref().map(read_cursor).transpose()?;
    let limit = Paging { cursor, limit }.limit();
    let query = TaskQuery { agent, states, after, limit: limit + 1, ..TaskQuery::default() };
    let mut records = match caller {
        Some(caller) => services.store.tasks(&TaskQuery { caller, ..query }).await?.0,
        None => services.store.tasks_of_any_caller(&query).await?,
    };
    let next = (records.len() > limit).then(|| {
        let last = &records[limit - 1];
        format!("{}.{}", last.updated.unix_millis(), last.id)
    });
    records.truncate(limit);
    let replicas = replicas_of(&services.calls.tasks, &entry, &records).await?;
    let summary = |(TaskRecord { id, caller, context_id, state, updated, .. }, replica)| {
        TaskSummary { replica, id, caller, context_id, state: state.to_string(), updated }
    };
    Ok(Json(Page { items: records.into_iter().zip(replicas).map(summary).collect(), next }))
}

fn read_cursor(cursor: &str) -> Result<(Timestamp, String), Problem> {
    let read = cursor.split_once('.').and_then(|(millis, id)| Some((millis.parse().ok()?, id)));
    let (millis, id) = read.ok_or_else(super::paging::bad_cursor)?;
    Ok((Timestamp::from_unix_millis(millis), id.into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cancellation {
    task: String,
    /// The token for an agent that gets its callers' own, or one traded for them.
    #[schemars(regex(pattern = "^[ -~]*$"))]
    bearer: Option<String>,
}

async fn cancel(
    services: Shared,
    by: By,
    Name(agent): Name,
    Input(Cancellation { task, bearer }): Input<Cancellation>,
) -> Answer<Receipt> {
    services.registry.require(&agent)?;
    let key = TaskKey { agent: agent.clone(), task: task.clone() };
    let receipt = cancel_for_operator(&services.calls, &by.name, key, bearer).await;
    let receipt = receipt.map_err(|error| match error.kind() {
        ErrorKind::TaskNotFound => error.into(),
        ErrorKind::Unauthenticated => {
            let mut problem = Problem::of_agent(error);
            problem.message += "; an operator gives such a token with --bearer";
            problem
        }
        _ => Problem::of_agent(error),
    })?;
    services.registry.record_change(&by.name, "task.cancel", &agent, Some(task)).await?;
    let stored = services.store.latest_receipt(&receipt).await?;
    stored.map(Json).ok_or_else(|| Problem::not_found("receipt", &receipt))
}
