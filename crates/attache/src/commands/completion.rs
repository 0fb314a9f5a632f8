//! `attache completion`: scripts for shells.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::Cli;
use crate::failure::Failure;
use crate::output::Output;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(attache completion bash)")]
pub(crate) struct Args {
    shell: Shell,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "attache", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.result(&json!({"script": script}), || out.line(&script));
    Ok(())
}
