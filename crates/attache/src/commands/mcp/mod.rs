//! `attache mcp`: registers MCP servers, and bridges stdio clients to the gateway.

mod bridge;

use attache_gateway::AgentKind;

use super::agent::{self, Flags};
use crate::admin::Connection;
use crate::failure::Failure;
use crate::input::Secret;
use crate::output::Output;
use crate::runtime;

const FOR_AGENTS_ONLY: [&str; 8] =
    ["transport", "a2a_version", "endpoint", "host", "no_fill", "jwks", "data_schema", "enforce"];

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

/// Register a Streamable HTTP server; the `agent` commands then show, approve and remove it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache mcp add https://files.example/mcp --name files --bearer @token.txt",
    mut_args = |flag| match FOR_AGENTS_ONLY.contains(&flag.get_id().as_str()) {
        true => flag.hide(true),
        false => flag,
    }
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
            Command::Stdio { key } => bridge::run(args.connection.locate()?, key, out).await,
        }
    })
}
