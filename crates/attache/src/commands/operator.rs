//! `attache operator`: tokens for the admin API.

use attache_gateway::{OperatorInfo, Role};
use serde_json::json;

use super::key::{show_revoked, show_secret};
use crate::admin::Connection;
use crate::failure::Failure;
use crate::input::choice;
use crate::output::{Output, word};
use crate::runtime;

/// Manage the tokens with which operators use the admin API
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache operator create dashboard --role read-only")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a named token, which is shown once
    #[command(after_help = "Example:\n  attache operator create deploys --role admin")]
    Create {
        /// The operator, as the record of changes names it
        name: String,
        /// What the token may do
        #[arg(long, value_name = "admin|approver|read-only|metrics", value_parser = choice::<Role>)]
        role: Role,
    },
    /// List the tokens, other than the one in the data folder
    #[command(after_help = "Example:\n  attache operator list")]
    List,
    /// End a token
    #[command(after_help = "Example:\n  attache operator revoke deploys")]
    Revoke {
        /// The operator
        name: String,
    },
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let admin = args.connection.open()?;
    runtime::block_on(async {
        match args.command {
            Command::Create { name, role } => show_secret(
                &admin.post(&["operators"], &json!({"name": name, "role": role})).await?,
                out,
            ),
            Command::List => {
                let operators: Vec<OperatorInfo> =
                    admin.list(&["operators"], &(), usize::MAX).await?;
                let rows = operators
                    .iter()
                    .map(|one| [one.name.clone(), word(&one.role), one.created.to_string()]);
                out.result(&operators, || {
                    out.table(
                        ["NAME", "ROLE", "CREATED"],
                        rows,
                        "There is only the token in the data folder.",
                    )
                });
            }
            Command::Revoke { name } => {
                show_revoked(&name, admin.delete(&["operators", &name]).await, out)?
            }
        }
        Ok(())
    })
}
