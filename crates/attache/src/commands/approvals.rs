//! `attache approvals`: the requests that rules hold for a person.

use attache_gateway::{Approval, Decision};
use serde_json::json;

use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::Output;
use crate::runtime;

/// Decide the requests that wait for approval
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache approvals list")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List them, the oldest first
    #[command(after_help = "Example:\n  attache approvals list")]
    List,
    /// Show who asked, for whom, the rule and the exact request
    #[command(
        after_help = "Example:\n  attache approvals show attache-task-7c9e6679-7425-40de-944b-e07fc1f90ae7"
    )]
    Show {
        /// As the list gives it. It is also the id of the caller's task
        id: String,
    },
    /// Send the request to its agent
    #[command(
        after_help = "Example:\n  attache approvals approve attache-task-7c9e6679-7425-40de-944b-e07fc1f90ae7"
    )]
    Approve {
        /// As the list gives it
        id: String,
    },
    /// Reject the request
    #[command(
        after_help = "Example:\n  attache approvals deny attache-task-7c9e6679-7425-40de-944b-e07fc1f90ae7 --reason 'Not this month.'"
    )]
    Deny {
        /// As the list gives it
        id: String,
        /// What the caller is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let admin = args.connection.open()?;
    runtime::block_on(async {
        match args.command {
            Command::List => list(&admin.list(&["approvals"], &(), usize::MAX).await?, out),
            Command::Show { id } => show(&admin.get(&["approvals", &id], &()).await?, out),
            Command::Approve { id } => {
                decided(&admin.post(&["approvals", &id, "approve"], &()).await?, out)
            }
            Command::Deny { id, reason } => decided(
                &admin.post(&["approvals", &id, "deny"], &json!({"reason": reason})).await?,
                out,
            ),
        }
        Ok(())
    })
}

fn list(waiting: &[Approval], out: Output) {
    let rows = waiting.iter().map(|one| {
        [
            one.id.clone(),
            one.caller.clone(),
            one.on_behalf_of.clone().unwrap_or("-".into()),
            one.tool.as_ref().map_or(one.agent.clone(), |tool| format!("{}__{tool}", one.agent)),
            Vec::from_iter(one.rules.iter().map(|rule| &*rule.name)).join(", "),
            one.expires.to_string(),
        ]
    });
    out.result(&waiting, || {
        out.table(
            ["ID", "CALLER", "FOR", "AGENT", "RULES", "EXPIRES"],
            rows,
            "No request waits for approval.",
        )
    });
}

fn show(one: &Approval, out: Output) {
    out.result(one, || {
        out.field("Id", &one.id);
        out.field("Caller", &one.caller);
        one.on_behalf_of.iter().for_each(|name| out.field("On behalf of", name));
        out.field("Agent", &one.agent);
        out.field("Operation", &one.operation);
        one.tool.iter().for_each(|tool| out.field("Tool", tool));
        for rule in &one.rules {
            let message = rule.message.as_ref().map(|message| format!(": {message}"));
            out.field("Rule", format_args!("{}{}", rule.name, message.unwrap_or_default()));
        }
        out.field("Asked", one.created);
        out.field("Expires", one.expires);
        out.field("Receipt", &one.receipt_id);
        out.line("Request:");
        // As JSON, which escapes what a terminal would hide or act on, and drops nothing.
        out.json(&one.request);
    });
}

fn decided(decision: &Decision, out: Output) {
    out.result(decision, || {
        out.field(if decision.approved { "Approved and sent" } else { "Denied" }, &decision.id);
        out.field("Receipt", &decision.receipt_id);
    });
}
