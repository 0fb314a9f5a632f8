//! `attache key`: callers' keys and their rights.

use std::num::NonZeroU32;

use attache_gateway::{Disclosure, KeyInfo, NewSecret, Quota, Rights, Tier};
use serde_json::{Value, json};

use crate::admin::Connection;
use crate::failure::Failure;
use crate::input::choice;
use crate::output::{Output, word};
use crate::runtime;

/// Manage the keys with which callers use a running gateway
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache key create ci --agent billing")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a caller and its key, which is shown once
    #[command(
        after_help = "Example:\n  attache key create ci --agent billing --min-tier probed --rate 600"
    )]
    Create {
        /// The caller, as receipts name it
        name: String,
        /// Allow only this agent (repeatable) [default: all]
        #[arg(long, value_name = "NAME")]
        agent: Vec<String>,
        /// Allow only agents of this tier or higher: listed, probed, verified or trusted
        #[arg(long, default_value = "listed", value_name = "TIER", value_parser = choice::<Tier>)]
        min_tier: Tier,
        /// Whether the caller also sees extended cards and skills
        #[arg(long, default_value = "public", value_name = "public|extended", value_parser = choice::<Disclosure>)]
        disclose: Disclosure,
        /// The most calls a minute
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
        /// The most calls and streams open at one time
        #[arg(long, value_name = "N")]
        concurrency: Option<NonZeroU32>,
        /// The key is this agent's own, and may act for whoever the agent is serving
        #[arg(long, value_name = "AGENT")]
        for_agent: Option<String>,
        /// Refuse the key unless it acts for someone
        #[arg(long, requires = "for_agent")]
        require_delegation: bool,
        /// Show and allow only these tools of MCP servers, such as 'files__read*' (repeatable) [default: all]
        #[arg(long, value_name = "SERVER__TOOL")]
        tool: Vec<String>,
        /// The most sends and tool calls in each hour, day or month, such as 1000/day
        #[arg(long, value_name = "N/PERIOD")]
        quota: Option<Quota>,
    },
    /// List the callers and their rights
    #[command(after_help = "Example:\n  attache key list")]
    List,
    /// Replace a caller's key; it keeps its rights and its tasks
    #[command(after_help = "Example:\n  attache key rotate ci")]
    Rotate {
        /// The caller
        name: String,
    },
    /// End a caller's key, its open streams and its webhooks
    #[command(after_help = "Example:\n  attache key revoke ci")]
    Revoke {
        /// The caller
        name: String,
    },
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let admin = args.connection.open()?;
    runtime::block_on(async {
        match args.command {
            Command::Create {
                name,
                agent,
                min_tier,
                disclose,
                rate,
                concurrency,
                for_agent,
                require_delegation,
                tool,
                quota,
            } => {
                let rights = Rights {
                    agents: Some(agent).filter(|agents| !agents.is_empty()),
                    min_tier,
                    disclose,
                    rate,
                    concurrency,
                    for_agent,
                    require_delegation,
                    tools: Some(tool).filter(|tools| !tools.is_empty()),
                    quota,
                };
                show_secret(
                    &admin.post(&["keys"], &json!({"name": name, "rights": rights})).await?,
                    out,
                );
                // It may be added later, so this is no error.
                let allowed = rights.agents.iter().flatten().map(|agent| (agent, "--agent"));
                for (agent, flag) in
                    allowed.chain(rights.for_agent.iter().map(|it| (it, "--for-agent")))
                {
                    if let Err(unknown) = admin.get::<Value>(&["agents", agent], &()).await {
                        out.note(format_args!("Warning: {}; check {flag}", unknown.message));
                    }
                }
            }
            Command::List => {
                let keys: Vec<KeyInfo> = admin.list(&["keys"], &(), usize::MAX).await?;
                let rows = keys.iter().map(|KeyInfo { name, created, rights, quota_used }| {
                    let agents =
                        rights.agents.as_ref().map_or("all".into(), |agents| agents.join(", "));
                    [
                        name.clone(),
                        agents,
                        word(&rights.min_tier),
                        word(&rights.disclose),
                        word(&rights.rate),
                        word(&rights.concurrency),
                        word(&rights.for_agent)
                            + if rights.require_delegation { " (required)" } else { "" },
                        rights.tools.as_ref().map_or("all".into(), |tools| tools.join(", ")),
                        rights
                            .quota
                            .map_or("-".into(), |it| format!("{} of {it}", word(quota_used))),
                        created.to_string(),
                    ]
                });
                let headings = [
                    "NAME",
                    "AGENTS",
                    "MIN TIER",
                    "DISCLOSE",
                    "RATE",
                    "CONCURRENCY",
                    "FOR AGENT",
                    "TOOLS",
                    "QUOTA",
                    "CREATED",
                ];
                out.result(&keys, || {
                    out.table(
                        headings,
                        rows,
                        "There are no keys. Make one with `attache key create NAME`.",
                    )
                });
            }
            Command::Rotate { name } => {
                show_secret(&admin.post(&["keys", &name, "rotate"], &()).await?, out)
            }
            Command::Revoke { name } => {
                show_revoked(&name, admin.delete(&["keys", &name]).await, out)?
            }
        }
        Ok(())
    })
}

pub(super) fn show_secret(secret: &NewSecret, out: Output) {
    out.result(secret, || {
        out.field("Name", &secret.name);
        out.field("Key", &secret.key);
        out.note("Keep it now: the gateway stores only its hash. It is sent as `Authorization: Bearer KEY`.");
    });
}

pub(super) fn show_revoked(
    name: &str,
    outcome: Result<(), Failure>,
    out: Output,
) -> Result<(), Failure> {
    outcome.map(|()| {
        out.result(&json!({"name": name, "revoked": true}), || out.field("Revoked", name))
    })
}
