//! `attache changes`: who changed what at a gateway, and when.

use attache_store::{Change, FieldChange};

use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::Output;
use crate::runtime;

/// Show who changed agents, keys, rules and the policy, and when
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache changes --limit 10")]
pub(crate) struct Args {
    /// The most changes to show, newest first
    #[arg(long, default_value = "50", value_name = "N")]
    limit: usize,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    runtime::block_on(async {
        let changes: Vec<Change> =
            args.connection.open()?.list(&["changes"], &(), args.limit).await?;
        let rows = changes.iter().cloned().map(|change| {
            [
                change.time.to_string(),
                change.operator,
                change.action,
                change.subject,
                match &change.fields[..] {
                    [] => change.detail.unwrap_or_default(),
                    fields => Vec::from_iter(fields.iter().map(old_and_new)).join("; "),
                },
            ]
        });
        out.result(&changes, || {
            out.table(
                ["TIME", "OPERATOR", "ACTION", "SUBJECT", "DETAIL"],
                rows,
                "Nothing has been changed.",
            )
        });
        Ok(())
    })
}

pub(super) fn old_and_new(FieldChange { name, from, to }: &FieldChange) -> String {
    let shown = |value: &serde_json::Value| match value {
        serde_json::Value::Null => "(unset)".into(),
        value => value.to_string(),
    };
    format!("{name}: {} -> {}", shown(from), shown(to))
}
