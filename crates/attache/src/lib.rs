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
    let parser = match defaults::apply(commands::with_grouped_help(Cli::command()), &arguments) {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The command in a line of an example, without what the shell would take for itself.
    fn words_of(line: &str) -> Option<Vec<String>> {
        let command = line[line.find("attache ")?..].split(['>', '&', '|', ')']).next()?;
        // An @FILE is read while it is parsed.
        let words = shlex::split(command).unwrap().into_iter();
        Some(words.map(|word| word.trim_start_matches('@').into()).collect())
    }

    fn check_examples(command: &clap::Command, above: &[&str]) -> usize {
        let path = [above, &[command.get_name()]].concat();
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let lines = help.lines().skip_while(|line| !line.starts_with("Example"));
        let examples: Vec<_> =
            lines.filter(|line| line.starts_with("  ")).filter_map(words_of).collect();
        let is_own = |words: &Vec<String>| words.iter().take(path.len()).eq(path.iter());
        assert!(examples.iter().any(is_own), "{path:?} has no example of itself");
        for words in examples {
            if let Err(error) = Cli::try_parse_from(&words) {
                panic!("{words:?}: {error}");
            }
        }
        1 + command.get_subcommands().map(|below| check_examples(below, &path)).sum::<usize>()
    }

    #[test]
    fn the_help_lists_every_command() {
        let help = commands::with_grouped_help(Cli::command()).render_help().to_string();
        for command in Cli::command().get_subcommands() {
            assert!(help.contains(&format!("\n  {} ", command.get_name())), "{command}");
        }
    }

    #[test]
    fn every_commands_help_has_an_example_that_it_accepts() {
        assert!(check_examples(&Cli::command(), &[]) > 50);
    }
}
