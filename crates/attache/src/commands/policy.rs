//! `attache policy`: the limits that hold for all callers.

use std::num::NonZeroU32;

use attache_gateway::{Policy, Tier};
use attache_protocol::{Binding, Version};
use http::Method;

use crate::admin::Connection;
use crate::failure::Failure;
use crate::input::choice;
use crate::output::{Output, word};
use crate::runtime;

/// Show or set the policy for all callers and agents of a running gateway
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache policy set --a2a-version 1.0 --min-tier probed")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the policy
    #[command(after_help = "Example:\n  attache policy show")]
    Show,
    /// Change the parts that are named, and leave the others
    #[command(after_help = "Example:\n  attache policy set --a2a-version 1.0 --require-signature")]
    Set {
        /// The lowest tier that may be called: listed, probed, verified or trusted
        #[arg(long, value_name = "TIER", value_parser = choice::<Tier>)]
        min_tier: Option<Tier>,
        /// Allow only these bindings, from callers and to agents (repeatable)
        #[arg(long, value_name = "BINDING")]
        transport: Vec<Binding>,
        /// Allow only these versions, from callers and to agents (repeatable)
        #[arg(long, value_name = "VERSION")]
        a2a_version: Vec<Version>,
        /// Call only agents whose card is signed by a pinned key
        #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
        require_signature: Option<bool>,
        /// How far beneath the first call of a chain another may be, up to 1000
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1000))]
        max_hops: Option<u32>,
        /// The most sends and tool calls in one chain, its first included
        #[arg(long, value_name = "N|none", value_parser = call_limit)]
        max_calls: Option<CallLimit>,
    },
}

#[derive(Clone)]
struct CallLimit(Option<NonZeroU32>);

fn call_limit(text: &str) -> Result<CallLimit, &'static str> {
    let most = (text != "none").then(|| text.parse()).transpose();
    most.map(CallLimit).map_err(|_| "give a number from 1 up, or `none` for no limit")
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let admin = args.connection.open()?;
    runtime::block_on(async {
        let mut policy: Policy = admin.get(&["policy"], &()).await?;
        if let Command::Set {
            min_tier,
            transport,
            a2a_version,
            require_signature,
            max_hops,
            max_calls,
        } = args.command
        {
            let wanted = Policy {
                min_tier: min_tier.unwrap_or(policy.min_tier),
                bindings: if transport.is_empty() { policy.bindings } else { transport },
                versions: if a2a_version.is_empty() { policy.versions } else { a2a_version },
                require_signature: require_signature.unwrap_or(policy.require_signature),
                max_hops: max_hops.unwrap_or(policy.max_hops),
                max_calls: max_calls.map_or(policy.max_calls, |limit| limit.0),
            };
            policy = admin.call(Method::PUT, &["policy"], &(), &wanted).await?;
        }
        out.result(&policy, || {
            out.field("Lowest tier", policy.min_tier);
            out.field("Bindings", policy.bindings.iter().map(word).collect::<Vec<_>>().join(", "));
            out.field("Versions", policy.versions.iter().map(word).collect::<Vec<_>>().join(", "));
            out.field("Signature required", policy.require_signature);
            out.field("Most hops in a chain", policy.max_hops);
            out.field(
                "Most calls in a chain",
                policy.max_calls.map_or("no limit".into(), |most| most.to_string()),
            );
        });
        Ok(())
    })
}
