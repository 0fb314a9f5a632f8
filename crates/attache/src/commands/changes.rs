//! `attache changes`: who changed what at a gateway, and when.

use attache_store::Change;

use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::Output;
use crate::runtime;

/// Show who changed agents, keys and policy, and when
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
                change.detail.unwrap_or_default(),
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
