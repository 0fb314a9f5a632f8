//! The `attache` binary: its arguments, its output and the demo agent.
//!
//! This library is internal. It exists for the binary and its tests, and may change in any release.

mod admin;
mod commands;
mod defaults;
pub mod demo;
mod failure;
mod input;
mod oauth;
mod output;
mod remote;
mod render;
mod runtime;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use commands::Command;
use failure::Failure;
use output::{Format, Output};

/// A gateway, registry and command line for A2A agents.
#[derive(Parser)]
#[command(
    name = "attache",
    version,
    disable_version_flag = true,
    after_help = "\
Example:
  attache serve --demo &
  attache send -a localhost:7700/agents/modern 'echo hello'
  attache receipts list

Exit status: 0 done, 1 failed, 2 usage, 3 unreachable, 4 authentication, 5 timeout"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The format of results
    #[arg(short, long, global = true, value_enum, default_value = "text", value_name = "FORMAT")]
    #[arg(display_order = 900)]
    output: Format,
    /// Print the version
    #[arg(short = 'v', short_alias = 'V', long, action = clap::ArgAction::Version)]
    version: (),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let unparsed = Output::new(if asks_for_json(&arguments) { Format::Json } else { Format::Text });
    let parser = match defaults::apply(Cli::command(), &arguments) {
        Ok(parser) => parser,
        Err(failure) => return failure.report(unparsed),
    };
    match parser.try_get_matches_from(&arguments).and_then(|found| Cli::from_arg_matches(&found)) {
        Ok(Cli { command, output, .. }) => {
            let out = Output::new(output);
            command.run(out).map_or_else(|failure| failure.report(out), |()| ExitCode::SUCCESS)
        }
        Err(error) if error.use_stderr() && unparsed.is_json() => {
            Failure::from(error).report(unparsed)
        }
        Err(error) => error.exit(),
    }
}

/// For arguments that could not be parsed, whose error must still come in the format asked for.
fn asks_for_json(arguments: &[OsString]) -> bool {
    arguments.windows(2).any(|pair| (pair[0] == "-o" || pair[0] == "--output") && pair[1] == "json")
        || arguments.iter().any(|one| one == "-ojson" || one == "-o=json" || one == "--output=json")
}
