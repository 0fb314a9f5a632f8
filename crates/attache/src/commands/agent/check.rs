//! `attache agent check`: a conformance run by the gateway, kept as evidence.

use attache_check::conformance::Report;
use serde_json::json;

use crate::admin::Admin;
use crate::commands::check::Files;
use crate::failure::Failure;
use crate::output::Output;

/// Have the gateway test an agent against the specification, and keep the result as evidence
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache agent check billing --prompt 'What can you do?'")]
pub(super) struct Args {
    name: String,
    /// Also make the checks that need a task, by sending this text several times on each interface
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Make scheduled runs like this one: with its prompt, or without any
    #[arg(long)]
    schedule: bool,
    /// Make no scheduled runs after this one, until --schedule
    #[arg(long, conflicts_with = "schedule")]
    no_schedule: bool,
    /// Show the latest report, and make no new run
    #[arg(long, conflicts_with_all = ["prompt", "schedule", "no_schedule"])]
    last: bool,
    #[command(flatten)]
    files: Files,
}

pub(super) async fn run(args: Args, admin: &Admin, out: Output) -> Result<(), Failure> {
    args.files.prepare()?;
    let path = ["agents", &args.name, "check"];
    let report: Report = if args.last {
        admin.get(&path, &()).await?
    } else {
        out.note(format_args!("Checking {}", args.name));
        let schedule = (args.schedule || args.no_schedule).then_some(args.schedule);
        admin.post(&path, &json!({"prompt": args.prompt, "schedule": schedule})).await?
    };
    args.files.conclude(&report, out)
}
