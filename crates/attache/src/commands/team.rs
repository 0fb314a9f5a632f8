//! `attache team`: the teams that share a gateway.

use attache_gateway::Team;
use serde_json::json;

use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::Output;
use crate::runtime;

/// Manage teams, whose operators see and change only their own agents and keys
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache team create finance\n  attache operator create ada --role admin --team finance"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a team
    #[command(after_help = "Example:\n  attache team create finance")]
    Create {
        /// The team's name
        name: String,
    },
    /// List the teams
    #[command(after_help = "Example:\n  attache team list")]
    List,
    /// Remove a team that has no agents, keys or operators
    #[command(after_help = "Example:\n  attache team remove finance")]
    Remove {
        /// The team's name
        name: String,
    },
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let admin = args.connection.open()?;
    runtime::block_on(async {
        match args.command {
            Command::Create { name } => {
                let team: Team = admin.post(&["teams"], &json!({"name": name})).await?;
                out.result(&team, || out.field("Team", &team.name));
            }
            Command::List => {
                let teams: Vec<Team> = admin.list(&["teams"], &(), usize::MAX).await?;
                let rows = teams.iter().map(|team| [team.name.clone(), team.created.to_string()]);
                out.result(&teams, || {
                    out.table(
                        ["NAME", "CREATED"],
                        rows,
                        "There are no teams. Make one with `attache team create NAME`.",
                    )
                });
            }
            Command::Remove { name } => {
                admin.delete(&["teams", &name]).await?;
                out.result(&json!({"name": name, "removed": true}), || out.field("Removed", &name));
            }
        }
        Ok(())
    })
}
