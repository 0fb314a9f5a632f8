//! `attache agent`: the registry, through the admin API.

mod check;
mod flags;
pub(super) mod import;
mod login;
mod replica;
mod server_login;
mod show;
mod tasks;

use attache_gateway::{AgentKind, Contract, Disclosure, PendingChange, SearchQuery, Tier};
use attache_protocol::card::SignatureStatus;
use attache_protocol::{Binding, Version};
use attache_store::{CardVersion, Page};
use http::Method;
use serde_json::{Value, json};

pub(super) use flags::Flags;
use flags::field_of;

use crate::admin::{Admin, Connection};
use crate::failure::Failure;
use crate::input::choice;
use crate::output::Output;
use crate::runtime;

/// Manage the agents of a running gateway
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache agent add http://localhost:9000 --name billing\n  attache agent show billing"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one in a process")]
enum Command {
    /// Register an agent
    #[command(
        after_help = "Example:\n  attache agent add billing.example --name billing --bearer @token.txt"
    )]
    Add {
        /// A host, a base URL, a card's URL or a card file
        url: String,
        /// The name in the gateway's URLs [default: made from the card's name]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    Import(import::Args),
    /// List the agents and MCP servers
    #[command(after_help = "Example:\n  attache agent list -o json")]
    List,
    /// Show an agent's contract and the evidence for it
    #[command(after_help = "Example:\n  attache agent show billing")]
    Show {
        /// The agent's name
        name: String,
    },
    /// Find agents by what their cards say
    #[command(after_help = "Example:\n  attache agent search 'refund invoice' --tier probed")]
    Search(Search),
    /// Print compact JSON that tells a harness what an agent is for
    #[command(after_help = "Example:\n  attache agent manifest billing --budget 2000")]
    Manifest {
        /// The agent's name
        name: String,
        /// The most bytes to print
        #[arg(long, default_value = "4096", value_name = "BYTES")]
        budget: usize,
        /// Whose view of the skills to give
        #[arg(long, default_value = "public", value_name = "public|extended", value_parser = choice::<Disclosure>)]
        disclose: Disclosure,
    },
    /// Change an agent's settings
    #[command(after_help = "Example:\n  attache agent update billing --timeout 1h --unset host")]
    Update {
        /// The agent's name
        name: String,
        /// Read the card from here from now on
        #[arg(long)]
        url: Option<String>,
        /// Return a setting to its default, by the name of its flag (repeatable)
        #[arg(long, value_name = "FLAG", value_parser = field_of)]
        unset: Vec<String>,
        #[command(flatten)]
        flags: Flags,
    },
    Replica(replica::Args),
    /// Let another team's callers use a team's agent
    #[command(
        after_help = "Example:\n  attache agent share billing --with support\n  attache agent share billing --with support --remove"
    )]
    Share {
        /// The agent's name
        name: String,
        /// A team, or '*' for all teams and for anonymous callers
        #[arg(long, value_name = "TEAM")]
        with: String,
        /// End the sharing
        #[arg(long)]
        remove: bool,
    },
    /// Read the card and the pinned keys again now, and probe
    #[command(after_help = "Example:\n  attache agent refresh billing")]
    Refresh {
        /// The agent's name
        name: String,
    },
    Check(check::Args),
    /// Show the change of card that waits for approval
    #[command(after_help = "Example:\n  attache agent diff billing")]
    Diff {
        /// The agent's name
        name: String,
    },
    /// Trust the agent's card, adopting a change that waits
    #[command(after_help = "Example:\n  attache agent approve billing")]
    Approve {
        /// The agent's name
        name: String,
        /// Approve only if this is still the card's hash
        #[arg(long, value_name = "HASH")]
        card_hash: Option<String>,
    },
    /// List every version of the card; with -o json, their text too
    #[command(after_help = "Example:\n  attache agent versions billing")]
    Versions {
        /// The agent's name
        name: String,
    },
    Tasks(tasks::List),
    Cancel(tasks::Cancel),
    /// Refuse the agent's calls and end its streams at once; its contract stays
    #[command(after_help = "Example:\n  attache agent disable billing")]
    Disable {
        /// The agent's name
        name: String,
    },
    /// Take calls to a disabled agent again
    #[command(after_help = "Example:\n  attache agent enable billing")]
    Enable {
        /// The agent's name
        name: String,
    },
    /// Remove an agent; its receipts stay
    #[command(after_help = "Example:\n  attache agent remove billing")]
    Remove {
        /// The agent's name
        name: String,
    },
}

#[derive(clap::Args)]
struct Search {
    /// Words in names, skills and tags; none lists all that pass the filters
    words: Vec<String>,
    /// Only A2A agents, or only MCP servers
    #[arg(long, value_name = "a2a|mcp", value_parser = choice::<AgentKind>)]
    kind: Option<AgentKind>,
    /// Only agents that speak this binding
    #[arg(long, visible_alias = "transport")]
    binding: Option<Binding>,
    /// Only agents that speak this version
    #[arg(long, visible_alias = "version", value_name = "VERSION")]
    a2a_version: Option<Version>,
    /// Only agents with this kind of scheme: bearer, basic, apiKey, oauth2, openIdConnect, mtls or none
    #[arg(long, value_name = "SCHEME")]
    auth: Option<String>,
    /// Only agents that offer this extension
    #[arg(long, value_name = "URI")]
    extension: Option<String>,
    /// Only this status: unsigned, verified, partial, untrusted-key or invalid
    #[arg(long, value_name = "STATUS", value_parser = choice::<SignatureStatus>)]
    signature: Option<SignatureStatus>,
    /// Only this tier or higher: listed, probed, verified or trusted
    #[arg(long, visible_alias = "min-tier", value_parser = choice::<Tier>)]
    tier: Option<Tier>,
    /// Search only the skills that such a caller sees
    #[arg(long, value_name = "public|extended", value_parser = choice::<Disclosure>)]
    disclose: Option<Disclosure>,
    /// The most agents to show [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    runtime::block_on(async { execute(args.command, &args.connection.open()?, out).await })
}

pub(super) async fn add(
    kind: AgentKind,
    url: String,
    name: Option<String>,
    flags: Flags,
    admin: &Admin,
    out: Output,
) -> Result<(), Failure> {
    let mut port = flags.oauth.redirect_port;
    let mut fields = flags.fields(Some(url.clone()))?;
    fields.insert("kind".into(), json!(kind));
    if kind == AgentKind::Mcp {
        server_login::discover(&url, &mut fields, &mut port, out).await?;
    }
    login::complete(&mut fields, None, port, out).await?;
    fields.insert("name".into(), name.into());
    show::contract(&admin.post(&["agents"], &fields).await?, out);
    Ok(())
}

/// Gives a registered MCP server a new login.
pub(super) async fn log_in_again(
    name: &str,
    flags: Flags,
    admin: &Admin,
    out: Output,
) -> Result<(), Failure> {
    let (mut port, url) =
        (flags.oauth.redirect_port, admin.get::<Contract>(&["agents", name], &()).await?.card_url);
    let mut fields = flags.fields(None)?;
    server_login::discover(&url, &mut fields, &mut port, out).await?;
    if !fields.contains_key("clientId") {
        return Err(Failure::usage(format!("{url} names no OAuth server"))
            .hint("give --issuer and --client-id"));
    }
    login::complete(&mut fields, Some((admin, name)), port, out).await?;
    show::contract(&admin.call(Method::PATCH, &["agents", name], &(), &fields).await?, out);
    Ok(())
}

async fn execute(command: Command, admin: &Admin, out: Output) -> Result<(), Failure> {
    match command {
        Command::Add { url, name, flags } => {
            add(AgentKind::A2a, url, name, flags, admin, out).await?
        }
        Command::Import(args) => import::run(args, admin, out).await?,
        Command::List => {
            let contracts: Vec<Contract> = admin.list(&["agents"], &(), usize::MAX).await?;
            out.result(&contracts, || {
                show::table(
                    &contracts,
                    "There are no agents. Add one with `attache agent add URL`.",
                    out,
                )
            });
        }
        Command::Show { name } => show::contract(&admin.get(&["agents", &name], &()).await?, out),
        Command::Search(search) => {
            let Search {
                kind,
                binding,
                a2a_version: version,
                auth,
                extension,
                signature,
                tier,
                disclose,
                limit,
                words,
            } = search;
            let query = SearchQuery {
                cursor: None,
                query: words.join(" "),
                kind,
                binding,
                version,
                auth,
                extension,
                signature,
                tier,
                disclose,
                limit,
            };
            let found = admin.get::<Page<Value>>(&["search"], &query).await?.items;
            let contracts: Vec<Contract> =
                serde_json::from_value(json!(found)).map_err(Failure::other)?;
            out.result(&found, || show::table(&contracts, "No agent matches.", out));
        }
        Command::Manifest { name, budget, disclose } => {
            // One byte of the budget is for the line break.
            let query = json!({"budget": budget.saturating_sub(1), "disclose": disclose});
            out.json_line(&admin.get::<Value>(&["agents", &name, "manifest"], &query).await?);
        }
        Command::Update { name, url, unset, flags } => {
            let port = flags.oauth.redirect_port;
            let mut fields = flags.fields(url)?;
            login::complete(&mut fields, Some((admin, &name)), port, out).await?;
            fields.extend(unset.into_iter().map(|field| (field, Value::Null)));
            if fields.is_empty() {
                return Err(Failure::usage("there is nothing to change")
                    .hint("add --help for the settings"));
            }
            let contract = admin.call(Method::PATCH, &["agents", &name], &(), &fields).await?;
            show::contract(&contract, out);
            show::warn_if_declared(&contract, out);
        }
        Command::Share { name, with, remove } => {
            let contract: Contract = admin
                .post(&["agents", &name, "share"], &json!({"with": with, "remove": remove}))
                .await?;
            out.result(&contract, || show::team(&contract, out));
            show::warn_if_declared(&contract, out);
        }
        Command::Replica(args) => replica::run(args, admin, out).await?,
        Command::Refresh { name } => {
            show::contract(&admin.post(&["agents", &name, "refresh"], &()).await?, out)
        }
        Command::Check(args) => check::run(args, admin, out).await?,
        Command::Diff { name } => {
            let diff: Value = admin.get(&["agents", &name, "diff"], &()).await?;
            let pending: Option<PendingChange> =
                serde_json::from_value(diff["pendingChange"].clone()).map_err(Failure::other)?;
            out.result(&diff, || show::diff(&name, pending.as_ref(), out));
        }
        Command::Approve { name, card_hash } => {
            let query = json!({"cardHash": card_hash});
            show::contract(
                &admin.call(Method::POST, &["agents", &name, "approve"], &query, &()).await?,
                out,
            );
        }
        Command::Versions { name } => {
            let path = ["agents", &name, "versions"];
            let versions: Vec<CardVersion> = admin.list(&path, &(), usize::MAX).await?;
            let rows = versions
                .iter()
                .map(|version| [version.fetched_at.to_string(), version.hash.clone()]);
            out.result(&versions, || {
                out.table(["FIRST SEEN", "HASH"], rows, "The card has not been read yet.")
            });
        }
        Command::Tasks(args) => tasks::list(args, admin, out).await?,
        Command::Cancel(args) => tasks::cancel(args, admin, out).await?,
        Command::Disable { name } => {
            let contract: Contract = admin.post(&["agents", &name, "disable"], &()).await?;
            out.result(&contract, || out.field("Disabled", &name));
            out.note(format_args!("Its tasks go on; `attache agent tasks {name}` lists them."));
        }
        Command::Enable { name } => {
            let contract: Contract = admin.post(&["agents", &name, "enable"], &()).await?;
            out.result(&contract, || out.field("Enabled", &name));
        }
        Command::Remove { name } => {
            admin.delete(&["agents", &name]).await?;
            out.result(&json!({"name": name, "removed": true}), || out.field("Removed", &name));
        }
    }
    Ok(())
}
