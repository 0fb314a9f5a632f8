//! `attache receipts`: lists, draws, exports and verifies receipts.

mod content;
mod export;
mod tree;

use std::path::PathBuf;

use attache_gateway::Span;
use attache_protocol::{ErrorKind, Timestamp};
use attache_store::{CallSide, Leg, Receipt, ReceiptFilter};

use crate::admin::Connection;
use crate::failure::Failure;
use crate::input::choice;
use crate::output::{Output, state_word, word};
use crate::runtime;

const STATES: [&str; 8] = [
    "submitted",
    "working",
    "input-required",
    "auth-required",
    "completed",
    "failed",
    "canceled",
    "rejected",
];

/// Read the record of each call
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache receipts list --agent billing --error --since 1h")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one in a process")]
enum Command {
    /// List receipts, newest first
    #[command(
        after_help = "Example:\n  attache receipts list --caller ci --error TaskNotFoundError --since 2026-01-31"
    )]
    List {
        /// Only calls to this agent
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// Only calls by this caller
        #[arg(long, value_name = "NAME")]
        caller: Option<String>,
        /// Only calls to this team's agents, or by its callers
        #[arg(long, value_name = "TEAM")]
        team: Option<String>,
        /// Only calls about this task
        #[arg(long, visible_alias = "task-id", value_name = "ID")]
        task: Option<String>,
        /// Only the chain that began with this receipt
        #[arg(long, value_name = "ID")]
        root: Option<String>,
        /// Only calls that failed, or that failed with this error
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "any", value_parser = error_names(), hide_possible_values = true)]
        error: Option<String>,
        /// Only calls that ended in an error, or with a task that had failed or was rejected
        #[arg(long)]
        failed: bool,
        /// Only calls in which this version was spoken, such as 0.3
        #[arg(long, value_name = "VERSION")]
        version: Option<String>,
        /// Where that version was spoken: inbound or upstream [default: either]
        #[arg(long, requires = "version", value_name = "SIDE", value_parser = choice::<CallSide>)]
        side: Option<CallSide>,
        /// Only calls that left their task in this state
        #[arg(long, value_name = "STATE", value_parser = STATES)]
        state: Option<String>,
        /// Only calls that matched a rule, or that matched this one
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "any")]
        rule: Option<String>,
        /// Only from this time (UTC unless it says otherwise), or this long ago, such as 15m
        #[arg(long, value_name = "TIME", value_parser = moment)]
        since: Option<Timestamp>,
        /// Only until this time, or this long ago
        #[arg(long, value_name = "TIME", value_parser = moment)]
        until: Option<Timestamp>,
        /// The most receipts to show
        #[arg(long, default_value = "50", value_name = "N")]
        limit: usize,
    },
    /// Show one receipt
    #[command(
        after_help = "Example:\n  attache receipts show 019b5651-7c6e-7d52-a0c1-3f6f2f6f7b10"
    )]
    Show {
        /// The receipt's whole id
        id: String,
        /// Also show what was said, if the agent has --capture on
        #[arg(long)]
        content: bool,
    },
    /// Draw the whole chain of delegation that a call is in
    #[command(
        after_help = "Example:\n  attache receipts tree 019b5651-7c6e-7d52-a0c1-3f6f2f6f7b10"
    )]
    Tree {
        /// The id of any receipt of the chain
        #[arg(required_unless_present = "agent")]
        id: Option<String>,
        /// Take the latest message to this agent, in place of an id
        #[arg(long, value_name = "NAME", conflicts_with = "id")]
        agent: Option<String>,
    },
    /// Write every receipt as JSON Lines, with the signed checkpoints between them
    #[command(
        after_help = "Example:\n  attache receipts export > receipts.jsonl\n  attache receipts export --after 52000 --follow"
    )]
    Export {
        /// Begin after the receipt with this `seq`
        #[arg(long, value_name = "SEQ")]
        after: Option<u64>,
        /// Go on writing new receipts until it is stopped
        #[arg(long)]
        follow: bool,
    },
    /// Check an export for edited, removed or reordered receipts, without a gateway
    #[command(
        after_help = "Example:\n  curl -O http://127.0.0.1:7700/.well-known/jwks.json\n  attache receipts verify receipts.jsonl --jwks jwks.json"
    )]
    Verify {
        /// What `receipts export` wrote
        file: PathBuf,
        /// The gateway's public keys
        #[arg(long, value_name = "FILE")]
        jwks: PathBuf,
    },
}

/// A misspelt name would look as if no call had failed that way.
fn error_names() -> clap::builder::PossibleValuesParser {
    let others = ["InterruptedError", "PushDeliveryError", "PushOmissionError", "any"];
    clap::builder::PossibleValuesParser::new(ErrorKind::all().map(ErrorKind::name).chain(others))
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let ago = |Span(length)| {
        Timestamp::from_unix_millis(Timestamp::now().unix_millis() - length.as_millis() as i64)
    };
    text.parse()
        .or_else(|_| text.parse().map(ago))
        .map_err(|_| "give a time such as 2026-01-31T09:30:00Z, or a length such as 15m".into())
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let admin = || args.connection.open();
    runtime::block_on(async {
        match args.command {
            Command::List {
                agent,
                caller,
                team,
                task,
                root,
                error,
                failed,
                version,
                side,
                state,
                rule,
                since,
                until,
                limit,
            } => {
                let filter = ReceiptFilter {
                    agent,
                    caller,
                    team,
                    task,
                    root,
                    error,
                    failed: failed.then_some(true),
                    version,
                    side,
                    state,
                    rule,
                    since,
                    until,
                    ..ReceiptFilter::default()
                };
                let receipts: Vec<Receipt> = admin()?.list(&["receipts"], &filter, limit).await?;
                let headings = [
                    "TIME",
                    "CALLER",
                    "AGENT",
                    "OPERATION",
                    "INBOUND",
                    "UPSTREAM",
                    "OUTCOME",
                    "MS",
                    "ID",
                ];
                out.result(&receipts, || {
                    out.table(headings, receipts.iter().map(row), "No receipt matches.")
                });
            }
            Command::Show { id, content } => {
                let receipt: Receipt = admin()?.get(&["receipts", &id], &()).await?;
                if content {
                    return content::run(&receipt, &admin()?, out).await;
                }
                out.result(&receipt, || show(&receipt, out));
            }
            Command::Tree { id, agent } => {
                let admin = admin()?;
                let receipt = match id {
                    Some(id) => admin.get(&["receipts", &id], &()).await?,
                    None => tree::latest_send(&agent.unwrap_or_default(), &admin).await?,
                };
                tree::run(receipt, &admin, out).await?;
            }
            Command::Export { after, follow } => {
                export::export(&admin()?, after, follow, out).await?
            }
            Command::Verify { file, jwks } => export::verify(&file, &jwks, out)?,
        }
        Ok(())
    })
}

fn dialect(leg: &Option<Leg>) -> String {
    leg.as_ref().map_or("-".into(), |leg| format!("{} {}", leg.binding, leg.version))
}

fn outcome(receipt: &Receipt) -> String {
    match (&receipt.error, &receipt.state) {
        (Some(error), _) => error.name.clone(),
        _ if receipt.open => "open".into(),
        (None, Some(state)) => state_word(state),
        (None, None) => "ok".into(),
    }
}

fn row(receipt: &Receipt) -> [String; 9] {
    [
        receipt.time.to_string(),
        word(&receipt.caller),
        receipt.agent.clone(),
        word(&receipt.operation),
        dialect(&receipt.inbound),
        dialect(&receipt.upstream),
        outcome(receipt),
        format!("{:.1}", receipt.duration_ms),
        receipt.id.clone(),
    ]
}

fn show(receipt: &Receipt, out: Output) {
    let labels = [
        "Time",
        "Caller",
        "Agent",
        "Operation",
        "Inbound",
        "Upstream",
        "Outcome",
        "Milliseconds",
        "Receipt",
    ];
    labels.into_iter().zip(row(receipt)).for_each(|(label, value)| out.field(label, value));
    out.field("Delivery", word(&receipt.delivery));
    if let Some(error) = &receipt.error {
        let [from, to] =
            [&error.upstream, &error.inbound].map(|code| code.as_ref().map_or("none".into(), word));
        out.field("Error code", format_args!("{from} from the agent, {to} to the caller"));
    }
    let single = [
        ("Agent's team", &receipt.team),
        ("Caller's team", &receipt.caller_team),
        ("On behalf of", &receipt.on_behalf_of),
        ("Approver", &receipt.approver),
        ("Parent", &receipt.parent),
        ("Root", &receipt.root),
        ("Depth", &receipt.depth.map(|depth| depth.to_string())),
        ("Replica", &receipt.replica),
        ("Tool", &receipt.tool),
        ("Detail", &receipt.detail),
        ("Task", &receipt.task_id),
        ("Context", &receipt.context_id),
        ("Card hash", &receipt.card_hash),
        ("Trace", &receipt.trace_id),
    ];
    for (label, value) in single {
        value.iter().for_each(|value| out.field(label, value));
    }
    for (label, values) in [
        ("Extension", &receipt.extensions),
        ("Lost", &receipt.losses),
        ("Violation", &receipt.violations),
    ] {
        values.iter().for_each(|value| out.field(label, value));
    }
    for rule in &receipt.rules {
        out.field("Rule", format_args!("{} ({})", rule.name, rule.action));
    }
    for artifact in &receipt.artifacts {
        out.field(
            "Artifact",
            format_args!("{}, {} bytes, SHA-256 {}", artifact.id, artifact.bytes, artifact.sha256),
        );
    }
}
