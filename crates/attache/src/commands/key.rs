//! `attache key`: callers' keys and their rights.

use std::num::NonZeroU32;

use attache_gateway::{Disclosure, Expiry, KeyInfo, NewSecret, Quota, Span, Tier};
use http::Method;
use serde_json::{Map, Value, json};

use crate::admin::{Admin, Connection};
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
        #[command(flatten)]
        flags: Flags,
    },
    /// Change a key's rights, team or expiry; its secret stays
    #[command(
        after_help = "Example:\n  attache key update ci --rate 60 --expires 30d --unset quota"
    )]
    Update {
        /// The caller
        name: String,
        /// Return a setting to its default, by the name of its flag (repeatable)
        #[arg(long, value_name = "FLAG", value_parser = field_of)]
        unset: Vec<&'static str>,
        #[command(flatten)]
        flags: Flags,
    },
    /// List the callers and their rights
    #[command(after_help = "Example:\n  attache key list")]
    List,
    /// Replace a caller's key; it keeps its rights and its tasks
    #[command(after_help = "Example:\n  attache key rotate ci --grace 1h")]
    Rotate {
        /// The caller
        name: String,
        /// How long the old key goes on working [default: not at all]
        #[arg(long, value_name = "TIME")]
        grace: Option<Span>,
    },
    /// End a caller's key, its open streams and its webhooks
    #[command(after_help = "Example:\n  attache key revoke ci")]
    Revoke {
        /// The caller
        name: String,
    },
}

#[derive(clap::Args)]
struct Flags {
    /// The team that it belongs to. A new key is in the operator's own
    #[arg(long, value_name = "TEAM")]
    team: Option<String>,
    /// When it stops working: after a length such as 90d, or at a time [default: never]
    #[arg(long, value_name = "TIME")]
    expires: Option<Expiry>,
    /// Allow only this agent (repeatable) [default: all]
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
    /// Allow only agents of this tier or higher: listed, probed, verified or trusted [default: listed]
    #[arg(long, value_name = "TIER", value_parser = choice::<Tier>)]
    min_tier: Option<Tier>,
    /// Whether the caller also sees extended cards and skills [default: public]
    #[arg(long, value_name = "public|extended", value_parser = choice::<Disclosure>)]
    disclose: Option<Disclosure>,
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
    #[arg(long)]
    require_delegation: bool,
    /// Show and allow only these tools, prompts and resources of MCP servers, such as 'files__read*' (repeatable) [default: all]
    #[arg(long, value_name = "SERVER__TOOL")]
    tool: Vec<String>,
    /// The most sends and calls to MCP servers in each hour, day or month, such as 1000/day
    #[arg(long, value_name = "N/PERIOD")]
    quota: Option<Quota>,
}

impl Flags {
    /// Those that were given, as the admin API names them.
    fn fields(self) -> Map<String, Value> {
        let Self {
            team,
            expires,
            agent,
            min_tier,
            disclose,
            rate,
            concurrency,
            for_agent,
            require_delegation,
            tool,
            quota,
        } = self;
        let all = [
            json!(team),
            json!(expires),
            json!(agent),
            json!(min_tier),
            json!(disclose),
            json!(rate),
            json!(concurrency),
            json!(for_agent),
            json!(require_delegation),
            json!(tool),
            json!(quota),
        ];
        let given = FIELDS
            .iter()
            .zip(all)
            .filter(|(_, value)| ![json!(null), json!([]), json!(false)].contains(value));
        given.map(|(name, value)| (name.to_string(), value)).collect()
    }
}

/// In the order of the flags.
const FIELDS: [&str; 11] = [
    "team",
    "expires",
    "agents",
    "minTier",
    "disclose",
    "rate",
    "concurrency",
    "forAgent",
    "requireDelegation",
    "tools",
    "quota",
];

fn field_of(flag: &str) -> Result<&'static str, String> {
    let letters = |name: &str| name.replace('-', "").trim_end_matches('s').to_lowercase();
    let found = FIELDS.into_iter().find(|name| letters(name) == letters(flag));
    found.ok_or_else(|| "name a flag of `key create`, such as expires or rate".into())
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let admin = args.connection.open()?;
    runtime::block_on(async {
        match args.command {
            Command::Create { name, flags } => {
                let mut rights = flags.fields();
                let (team, expires) = (rights.remove("team"), rights.remove("expires"));
                let body =
                    json!({"name": name, "rights": rights, "team": team, "expires": expires});
                show_secret(&admin.post(&["keys"], &body).await?, out);
                warn_of_unknown_agents(&json!(rights), &admin, out).await;
            }
            Command::Update { name, unset, flags } => {
                let mut fields = flags.fields();
                fields.extend(unset.into_iter().map(|field| (field.into(), Value::Null)));
                if fields.is_empty() {
                    return Err(Failure::usage("there is nothing to change")
                        .hint("add --help for the settings"));
                }
                let key: KeyInfo =
                    admin.call(Method::PATCH, &["keys", &name], &(), &fields).await?;
                out.result(&key, || table(std::slice::from_ref(&key), out));
                warn_of_unknown_agents(&json!(fields), &admin, out).await;
            }
            Command::List => {
                let keys: Vec<KeyInfo> = admin.list(&["keys"], &(), usize::MAX).await?;
                out.result(&keys, || table(&keys, out));
            }
            Command::Rotate { name, grace } => {
                let query = json!({"grace": grace});
                show_secret(
                    &admin.call(Method::POST, &["keys", &name, "rotate"], &query, &()).await?,
                    out,
                )
            }
            Command::Revoke { name } => {
                show_revoked(&name, admin.delete(&["keys", &name]).await, out)?
            }
        }
        Ok(())
    })
}

/// An agent may be added later, so this is no error.
async fn warn_of_unknown_agents(rights: &Value, admin: &Admin, out: Output) {
    let allowed = rights["agents"].as_array().into_iter().flatten().map(|agent| (agent, "--agent"));
    for (agent, flag) in allowed.chain([(&rights["forAgent"], "--for-agent")]) {
        if let Some(agent) = agent.as_str()
            && let Err(unknown) = admin.get::<Value>(&["agents", agent], &()).await
        {
            out.note(format_args!("Warning: {}; check {flag}", unknown.message));
        }
    }
}

fn table(keys: &[KeyInfo], out: Output) {
    let all_or =
        |names: &Option<Vec<String>>| names.as_ref().map_or("all".into(), |it| it.join(", "));
    let rows = keys.iter().map(
        |KeyInfo { name, created, rights, team, expires, last_used, quota_used }| {
            [
                name.clone(),
                word(team),
                all_or(&rights.agents),
                word(&rights.min_tier),
                word(&rights.disclose),
                word(&rights.rate),
                word(&rights.concurrency),
                word(&rights.for_agent)
                    + if rights.require_delegation { " (required)" } else { "" },
                all_or(&rights.tools),
                rights.quota.map_or("-".into(), |it| format!("{} of {it}", word(quota_used))),
                created.to_string(),
                word(expires),
                word(last_used),
            ]
        },
    );
    let headings = [
        "NAME",
        "TEAM",
        "AGENTS",
        "MIN TIER",
        "DISCLOSE",
        "RATE",
        "CONCURRENCY",
        "FOR AGENT",
        "TOOLS",
        "QUOTA",
        "CREATED",
        "EXPIRES",
        "LAST USED",
    ];
    out.table(headings, rows, "There are no keys. Make one with `attache key create NAME`.");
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
