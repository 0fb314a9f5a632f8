//! `attache agent tasks` and `attache agent cancel`: an agent's tasks, whoever made them.

use attache_gateway::TaskSummary;
use attache_store::Receipt;
use serde_json::json;

use crate::admin::Admin;
use crate::failure::Failure;
use crate::input::Secret;
use crate::output::{Output, state_word};

/// List an agent's open tasks, as the gateway last saw them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache agent tasks billing --caller ci")]
pub(super) struct List {
    /// The agent's name
    name: String,
    /// Only this caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only those in this state, such as working or completed
    #[arg(long, value_name = "STATE")]
    status: Option<String>,
    /// The most tasks to show
    #[arg(long, default_value = "1000", value_name = "N")]
    limit: usize,
}

/// Cancel any caller's task, and the open tasks beneath it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache agent cancel billing 7c9e6679-7425-40de-944b-e07fc1f90ae7"
)]
pub(super) struct Cancel {
    /// The agent's name
    name: String,
    /// The task's id
    task: String,
    /// A token, or @FILE, for an agent that gets its callers' own or one traded for them
    #[arg(long, value_name = "TOKEN")]
    bearer: Option<Secret>,
}

pub(super) async fn list(args: List, admin: &Admin, out: Output) -> Result<(), Failure> {
    let filter = json!({"caller": args.caller, "status": args.status});
    let tasks: Vec<TaskSummary> =
        admin.list(&["agents", &args.name, "tasks"], &filter, args.limit).await?;
    let rows = tasks.iter().map(|task| {
        [task.updated.to_string(), task.caller.clone(), state_word(&task.state), task.id.clone()]
    });
    out.result(&tasks, || {
        if tasks.iter().all(|task| task.replica.is_none()) {
            return out.table(["UPDATED", "CALLER", "STATE", "TASK"], rows, "No task matches.");
        }
        let rows = rows.zip(&tasks).map(|([updated, caller, state, id], task)| {
            [updated, caller, state, task.replica.clone().unwrap_or("-".into()), id]
        });
        out.table(["UPDATED", "CALLER", "STATE", "REPLICA", "TASK"], rows, "")
    });
    if tasks.len() == args.limit {
        out.note("There may be more; --limit shows them.");
    }
    Ok(())
}

pub(super) async fn cancel(args: Cancel, admin: &Admin, out: Output) -> Result<(), Failure> {
    let body = json!({"task": args.task, "bearer": args.bearer.as_ref().map(Secret::expose)});
    let receipt: Receipt = admin.post(&["agents", &args.name, "cancel"], &body).await?;
    out.result(&receipt, || {
        out.field("Task", &args.task);
        receipt.state.iter().for_each(|state| out.field("State", state_word(state)));
        receipt.detail.iter().for_each(|detail| out.field("Detail", detail));
        out.field("Receipt", &receipt.id);
    });
    Ok(())
}
