//! `attache operator`: tokens for the admin API.

use attache_gateway::{Expiry, OperatorInfo, Role};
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
        /// Limit it to this team's agents, keys and receipts [default: the operator's own]
        #[arg(long, value_name = "TEAM")]
        team: Option<String>,
        /// When it stops working: after a length such as 90d, or at a time [default: never]
        #[arg(long, value_name = "TIME")]
        expires: Option<Expiry>,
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
            Command::Create { name, role, team, expires } => show_secret(
                &admin
                    .post(
                        &["operators"],
                        &json!({"name": name, "role": role, "team": team, "expires": expires}),
                    )
                    .await?,
                out,
            ),
            Command::List => {
                let operators: Vec<OperatorInfo> =
                    admin.list(&["operators"], &(), usize::MAX).await?;
                let rows = operators.iter().map(|one| {
                    [
                        one.name.clone(),
                        word(&one.role),
                        word(&one.team),
                        one.created.to_string(),
                        word(&one.expires),
                    ]
                });
                out.result(&operators, || {
                    out.table(
                        ["NAME", "ROLE", "TEAM", "CREATED", "EXPIRES"],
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
