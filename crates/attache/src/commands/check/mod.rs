//! `attache check`: the conformance checks against a live agent.

mod show;

use std::time::Duration;

use attache_check::conformance::{Plan, Subject};
use attache_protocol::card::Interface;
use attache_protocol::{AgentCard, Binding, ErrorKind, Version};
use attache_transport::internal::Reference;
use attache_transport::{ClientOptions, Egress};
use url::Url;

pub(super) use show::Files;

use super::card::trusted_keys;
use crate::failure::Failure;
use crate::input::{duration, read_file};
use crate::output::Output;
use crate::remote::Access;
use crate::runtime;

/// Test an agent against the A2A specification, on every interface that its card lists
#[derive(clap::Args)]
#[command(after_help = "\
Without --prompt no valid message is sent. The exit status is 1 if a MUST fails
that is neither in the baseline nor ignored.

Example:
  attache check localhost:9000
  attache check localhost:9000 --baseline baseline.json --ignore version.minor
  attache check agent.example --bearer @token.txt --prompt 'What can you do?' --html report.html")]
pub(crate) struct Args {
    /// A host, a base URL, a card's URL or a card file
    #[arg(value_name = "REF")]
    reference: String,
    /// Also make the checks that need a task, by sending this text several times on each interface
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    prompt: Option<String>,
    /// Check only this binding: JSONRPC, HTTP+JSON or GRPC (repeatable)
    #[arg(long, value_name = "BINDING", value_delimiter = ',')]
    transport: Vec<Binding>,
    /// Check only this version
    #[arg(long, value_name = "VERSION")]
    a2a_version: Option<Version>,
    /// The address to call in place of the card's
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The keys that signed the card [default: those at its own jku]
    #[arg(long, value_name = "FILE|URL")]
    jwks: Option<String>,
    /// Also check that the agent refuses the checker's loopback receiver as a webhook and as a file
    #[arg(long, requires = "prompt", conflicts_with = "receiver_url")]
    private_addresses: bool,
    /// The port on 127.0.0.1 that receives push notifications [default: a free one]
    #[arg(long, value_name = "PORT", requires = "prompt")]
    receiver_port: Option<u16>,
    /// An address by which the agent reaches that port, such as a tunnel's
    #[arg(long, value_name = "URL", requires = "receiver_port")]
    receiver_url: Option<Url>,
    /// The longest wait for an answer that takes no work
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5s")]
    timeout: Duration,
    /// The longest wait for the agent's work on one message
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "1m")]
    task_timeout: Duration,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    access: Access,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    runtime::block_on(check(args, out))
}

async fn check(args: Args, out: Output) -> Result<(), Failure> {
    let (access, reference) = (&args.access, args.reference.parse()?);
    if let Reference::File(path) = &reference {
        // A file that is not there is no fault of an agent's.
        read_file(path)?;
    }
    args.files.prepare()?;
    access.warn(out);
    let mut plan = Plan::new(access.http(Egress::default())?, access.call(&AgentCard::default())?);
    // Far enough to mean "never", near enough that a deadline cannot overflow.
    let bounded = |time: Duration| time.min(Duration::from_hours(24));
    (plan.timeout, plan.task_timeout) = (bounded(args.timeout), bounded(args.task_timeout));
    (plan.prompt, plan.private_addresses) = (args.prompt, args.private_addresses);
    (plan.receiver_port, plan.receiver_url) = (args.receiver_port.unwrap_or(0), args.receiver_url);
    plan.keys = trusted_keys(args.jwks.as_deref(), access).await?;
    if let Reference::Url(url) = &reference {
        // Most cards are public, so a login that has lapsed matters only later.
        plan.call = access.call_with_login(Some(url), None, &[], out).await.unwrap_or(plan.call);
    }

    let discovery = plan.discover(&reference).await;
    // Interfaces at an address that --endpoint does not stand for, or out of this machine's reach.
    let mut elsewhere = 0;
    let subject = match discovery.card() {
        Err(error) if error.kind() == ErrorKind::Unauthenticated => {
            return Err(access.explain(error.clone().into()));
        }
        Err(_) => None,
        Ok(card) => {
            let mut options = ClientOptions::default();
            (options.endpoint, options.bindings) = (args.endpoint, args.transport.clone());
            options.version = args.a2a_version;
            let mut subject = Subject::of(card.clone(), discovery.url(), &options);
            let none_left = || {
                Failure::usage("the card lists no such interface")
                    .hint("leave out --transport and --a2a-version")
            };
            match &mut subject.interfaces {
                Err(error) if error.kind() == ErrorKind::InvalidParams => {
                    return Err(error.clone().into());
                }
                Err(error)
                    if options.version.is_some()
                        && error.kind() == ErrorKind::VersionNotSupported =>
                {
                    return Err(none_left());
                }
                Err(_) => {}
                Ok(interfaces) => {
                    let is_wanted = |one: &Interface| {
                        (args.transport.is_empty() || args.transport.contains(&one.binding))
                            && args.a2a_version.is_none_or(|version| version == one.version)
                    };
                    interfaces.retain(is_wanted);
                    if interfaces.is_empty() {
                        return Err(none_left());
                    }
                    let wanted = card.interfaces().iter().filter(|one| is_wanted(one)).count();
                    elsewhere = wanted.saturating_sub(interfaces.len());
                    plan.call = access
                        .call_with_login(discovery.url(), Some(card), interfaces, out)
                        .await?;
                }
            }
            Some(subject)
        }
    };
    let mut report = plan.run(Some(&discovery), subject.as_ref(), &|line| out.note(line)).await?;
    report.unchecked_interfaces += elsewhere;
    args.files.conclude(&report, out)
}
