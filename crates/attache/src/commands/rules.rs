//! `attache rules`: what may be asked and answered.

use std::path::PathBuf;

use attache_gateway::{RuleBody, RulesFile, Sample, Side, Tier, Trial, check_rules, try_rules};
use attache_protocol::{Json, Operation, Part};
use http::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::admin::Connection;
use crate::failure::Failure;
use crate::input::choice;
use crate::output::{Output, word};
use crate::runtime;

/// List, replace or try the rules on what is asked and answered
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache rules test rules.toml --agent billing --data '{\"amount\": 5000}'"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the rules of a running gateway
    #[command(after_help = "Example:\n  attache rules list")]
    List {
        #[command(flatten)]
        connection: Connection,
    },
    /// Replace all rules of a running gateway by those of a file
    #[command(after_help = "Example:\n  attache rules set rules.toml")]
    Set {
        /// A TOML file with [[rules]], such as the settings file
        file: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
    /// Show what a file of rules would do to a sample call, without a gateway
    #[command(
        after_help = "Example:\n  attache rules test rules.toml --agent billing --text 'refund order 12'"
    )]
    Test(Box<Test>),
}

#[derive(clap::Args)]
struct Test {
    /// A TOML file with [[rules]], such as the settings file. Its guards are really asked
    file: PathBuf,
    /// The agent or MCP server that is called
    #[arg(long, value_name = "NAME")]
    agent: String,
    /// Who calls
    #[arg(long, default_value = "anonymous", value_name = "NAME")]
    caller: String,
    /// A text part (repeatable)
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    text: Vec<String>,
    /// A data part (repeatable)
    #[arg(long, value_name = "JSON", value_parser = json::<Json>)]
    data: Vec<Json>,
    /// Take the text and data for the answer, and apply the rules on responses
    #[arg(long)]
    response: bool,
    /// Call this tool of the server
    #[arg(long, value_name = "NAME", conflicts_with = "operation")]
    tool: Option<String>,
    /// The tool's arguments
    #[arg(long, requires = "tool", value_name = "JSON", value_parser = json::<Map<String, Value>>)]
    arguments: Option<Map<String, Value>>,
    /// The A2A operation [default: SendMessage]
    #[arg(long, value_name = "NAME", value_parser = operation)]
    operation: Option<String>,
    /// Whom the caller acts for
    #[arg(long, value_name = "NAME")]
    on_behalf_of: Option<String>,
    /// The JWT claims of the caller, or of whom it acts for
    #[arg(long, value_name = "JSON", value_parser = json::<Map<String, Value>>)]
    claims: Option<Map<String, Value>>,
    /// How far beneath the first call of its chain it is
    #[arg(long, default_value = "0", value_name = "N")]
    depth: u32,
    /// The team of the caller, and of whom it acts for
    #[arg(long, value_name = "TEAM")]
    caller_team: Option<String>,
    /// The agent's team
    #[arg(long, value_name = "TEAM")]
    agent_team: Option<String>,
    /// The agent's tier
    #[arg(long, default_value = "listed", value_name = "TIER", value_parser = choice::<Tier>)]
    tier: Tier,
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"{error}; give JSON such as '{{"amount": 5000}}'"#))
}

fn operation(name: &str) -> Result<String, String> {
    let known = Vec::from_iter(Operation::all().map(Operation::name));
    if known.contains(&name) {
        Ok(name.into())
    } else {
        Err(format!("give one of {}", known.join(", ")))
    }
}

#[derive(Deserialize)]
struct RuleList {
    rules: Vec<RuleBody>,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    runtime::block_on(async {
        let RuleList { rules } = match args.command {
            Command::Test(test) => return run_test(*test, out).await,
            Command::List { connection } => connection.open()?.get(&["rules"], &()).await?,
            Command::Set { file, connection } => {
                let file = RulesFile::read(&file)?;
                // The gateway checks them too, but cannot name the line of a mistake.
                check_rules(&file)?;
                let body = json!({"rules": file.rules});
                connection.open()?.call(Method::PUT, &["rules"], &(), &body).await?
            }
        };
        let rows = rules
            .iter()
            .map(|rule| [rule.name.clone(), word(&rule.on), word(&rule.action), tests_of(rule)]);
        out.result(&rules, || {
            out.table(["NAME", "ON", "ACTION", "MATCHES"], rows, "There are no rules.")
        });
        Ok(())
    })
}

fn tests_of(rule: &RuleBody) -> String {
    let found = Vec::from_iter(
        rule.detect.iter().map(word).chain(rule.pattern.iter().map(|it| format!("/{it}/"))),
    );
    let tests = [
        rule.when
            .as_ref()
            .map(|when| format!("when {}", Vec::from_iter(when.split_whitespace()).join(" "))),
        (!found.is_empty()).then(|| format!("finds {}", found.join(" or "))),
        rule.guard.as_ref().map(|url| format!("asks {url}")),
    ];
    Vec::from_iter(tests.into_iter().flatten()).join("; ")
}

async fn run_test(test: Test, out: Output) -> Result<(), Failure> {
    let has_content = !test.text.is_empty() || !test.data.is_empty();
    if test.tool.is_some() && has_content && !test.response {
        return Err(Failure::usage("a tool call has no text or data")
            .hint("give --arguments, or --response to try them as its result"));
    }
    let sample = Sample {
        agent: test.agent,
        agent_team: test.agent_team,
        caller_team: test.caller_team,
        tier: test.tier,
        caller: test.caller,
        on_behalf_of: test.on_behalf_of,
        claims: test.claims,
        depth: test.depth,
        operation: test.operation,
        tool: test.tool,
        arguments: attache_protocol::JsonObject::new(&test.arguments.unwrap_or_default())?,
        side: if test.response { Side::Response } else { Side::Request },
        parts: test
            .text
            .into_iter()
            .map(Part::text)
            .chain(test.data.into_iter().map(Part::data))
            .collect(),
    };
    let trial = try_rules(&RulesFile::read(&test.file)?, sample).await?;
    out.result(&trial, || show(&trial, out));
    Ok(())
}

fn show(trial: &Trial, out: Output) {
    out.field("Outcome", trial.outcome);
    trial
        .rules
        .iter()
        .for_each(|rule| out.field("Rule", format_args!("{} ({})", rule.name, rule.action)));
    trial.message.iter().for_each(|message| out.field("Message", message));
    trial.failures.iter().for_each(|why| out.field("Failure", why));
    if trial.outcome == "deny" || trial.rules.iter().all(|rule| rule.action != "redact") {
        return;
    }
    Some(&trial.text)
        .filter(|it| !it.is_empty())
        .into_iter()
        .for_each(|text| out.field("Text", text));
    trial.data.iter().for_each(|data| out.field("Data", data));
    if trial.arguments.as_str() != "{}" {
        out.field("Arguments", trial.arguments.as_str());
    }
}
