//! `attache logout`: ends the session of `attache login`.

use serde_json::json;

use crate::admin::Connection;
use crate::failure::{self, Failure};
use crate::output::Output;
use crate::runtime;

/// End the session of `attache login`, here and at the gateway
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache logout --server https://agents.example")]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let slot = args.connection.session_slot()?;
    let absent = || {
        Failure::usage(format!("there is no session for {}", slot.origin))
            .hint("name the gateway with --server")
    };
    let admin = args.connection.with_session()?.ok_or_else(absent)?;
    runtime::block_on(async {
        match admin.delete(&["sessions"]).await {
            Err(failure) if failure.code != failure::AUTH_FAILED => return Err(failure),
            _ => std::fs::remove_file(&slot.path)?,
        }
        out.result(&json!({"signedOut": slot.origin}), || out.field("Signed out", &slot.origin));
        Ok(())
    })
}
