//! `attache mcp`: registers MCP servers, and bridges stdio clients to the gateway.

mod bridge;
mod formats;
mod import;

use attache_gateway::AgentKind;
use attache_store::Page;
use serde_json::{Value, json};

pub(super) use formats::format_of_servers;

use super::agent::{self, Flags};
use crate::admin::Connection;
use crate::failure::Failure;
use crate::input::Secret;
use crate::output::{Output, word};
use crate::runtime;

const FOR_AGENTS_ONLY: &str = "transport a2a_version endpoint host no_fill jwks data_schema enforce replica replicas_from_dns session_header";

fn for_servers(flag: clap::Arg) -> clap::Arg {
    let is_hidden = FOR_AGENTS_ONLY.split(' ').any(|id| flag.get_id() == id);
    flag.hide(is_hidden)
}

/// Register MCP servers, and offer a gateway's tools over standard input and output
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache mcp add http://localhost:8000/mcp --name files")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one in a process")]
enum Command {
    Add(Add),
    Import(import::Args),
    /// Log the gateway in to a registered server again
    #[command(after_help = "Example:\n  attache mcp login files", mut_args = for_servers)]
    Login {
        /// The server's name
        name: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Find the servers' tools by what they do
    #[command(after_help = "Example:\n  attache mcp search 'read a file'")]
    Search {
        /// Words about the work; none lists all tools
        words: Vec<String>,
        /// The most tools to show [default: 20]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Be an MCP server on standard input and output, with the tools of a running gateway
    #[command(
        after_help = "Example:\n  attache mcp stdio --server https://agents.example --key @key.txt"
    )]
    Stdio {
        /// A caller's key or JWT, or @FILE [default: call anonymously]
        #[arg(long, env = "ATTACHE_KEY", hide_env_values = true, value_name = "KEY")]
        key: Option<Secret>,
    },
}

/// Register a server by its URL, and log in if it asks for that; the `agent` commands then show, approve and remove it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache mcp add https://files.example/mcp --name files --bearer @token.txt",
    mut_args = for_servers
)]
struct Add {
    /// The server's MCP endpoint
    url: String,
    /// Its tools are offered as NAME__TOOL [default: made from the server's own name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    runtime::block_on(async {
        match args.command {
            Command::Add(Add { url, name, flags }) => {
                agent::add(AgentKind::Mcp, url, name, flags, &args.connection.open()?, out).await
            }
            Command::Import(import) => import::run(import, &args.connection.open()?, out).await,
            Command::Login { name, flags } => {
                agent::log_in_again(&name, flags, &args.connection.open()?, out).await
            }
            Command::Search { words, limit } => {
                let query = json!({"query": words.join(" "), "limit": limit});
                let found = args
                    .connection
                    .open()?
                    .get::<Page<Value>>(&["search", "tools"], &query)
                    .await?
                    .items;
                let rows = found.iter().map(|it| {
                    [word(&it["tool"]["name"]), format!("{:.80}", word(&it["tool"]["description"]))]
                });
                out.result(&found, || out.table(["TOOL", "DESCRIPTION"], rows, "No tool matches."));
                Ok(())
            }
            Command::Stdio { key } => bridge::run(args.connection.locate()?, key, out).await,
        }
    })
}
