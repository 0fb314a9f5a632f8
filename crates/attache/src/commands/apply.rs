//! `attache apply`: makes a running gateway's agents, keys, teams, policy and rules those of a file.

use std::path::PathBuf;

use attache_gateway::{ApplyOptions, Plan, Settings, Wanted, check_rules};
use http::Method;

use super::changes::old_and_new;
use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::{Output, word};
use crate::runtime;

const APPLIED: [&str; 6] = ["agents", "mcp", "keys", "teams", "policy", "rules"];

/// Apply a settings file's agents, MCP servers, keys, teams, policy and rules: all of them, or none
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache apply fleet.toml --dry-run\n  attache apply fleet.toml --prune"
)]
pub(crate) struct Args {
    /// A TOML file, as for `serve --config`
    file: PathBuf,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove what an earlier `apply` made, and the file no longer has
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let Args { file, dry_run, prune, connection } = args;
    let Settings { agents, keys, teams, policy, rules, mut keys_in_file, .. } =
        Settings::read(&file)?;
    // Here a mistake can be given with its line in the file.
    rules.iter().try_for_each(check_rules)?;
    let wanted = Wanted {
        agents,
        keys,
        teams,
        policy,
        rules: rules.and_then(|file| file.rules).unwrap_or_default(),
    };
    // A template that has failed often leaves an empty file.
    if prune && !keys_in_file.iter().any(|key| APPLIED.contains(&key.as_str())) {
        return Err(Failure::usage(format!(
            "{} declares nothing, so --prune would remove all that was applied",
            file.display()
        ))
        .hint("if that is meant, put the line [agents] in it"));
    }
    keys_in_file.retain(|key| !APPLIED.contains(&key.as_str()));
    if !keys_in_file.is_empty() {
        out.note(format_args!(
            "Only `serve` reads these, so they are not applied: {}",
            keys_in_file.join(", ")
        ));
    }
    runtime::block_on(async {
        let plan: Plan = connection
            .open()?
            .call(Method::POST, &["apply"], &ApplyOptions { dry_run, prune }, &wanted)
            .await?;
        out.result(&plan, || show(&plan, dry_run, out));
        Ok(())
    })
}

fn show(plan: &Plan, dry_run: bool, out: Output) {
    for change in &plan.changes {
        out.line(format_args!("{} {} {}", word(&change.action), change.kind, change.name));
        change.fields.iter().for_each(|field| out.line(format_args!("  {}", old_and_new(field))));
    }
    match (plan.changes.len(), dry_run) {
        (0, _) => out.line("Nothing to change."),
        (count, true) => out.line(format_args!(
            "Changes planned: {count}. Run it without --dry-run to apply them."
        )),
        (count, false) => out.line(format_args!("Changes applied: {count}.")),
    }
    for made in &plan.keys {
        out.field(&format!("Key of {}", made.name), format_args!("{} (shown only now)", made.key));
    }
}
