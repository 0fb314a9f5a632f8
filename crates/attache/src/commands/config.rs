//! `attache config`: checks and shows the settings of `serve`, without a gateway.

use std::collections::BTreeMap;
use std::path::PathBuf;

use attache_gateway::{Settings, check_settings, shown_settings};
use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches};
use serde::Serialize;
use serde_json::{Value, json};

use super::serve;
use crate::failure::Failure;
use crate::output::{Output, word};

/// Check a settings file, or show the settings that `serve` would have
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache config check attache.toml\n  attache config show --config attache.toml"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one in a process")]
enum Command {
    /// Find the mistakes in a settings file; it reads the files and variables that it names, and calls nothing
    #[command(after_help = "Example:\n  attache config check attache.toml")]
    Check {
        /// A TOML file, as for `serve --config`
        file: PathBuf,
    },
    /// Show each setting that `serve` would have with the same flags and variables, and where it comes from
    #[command(
        after_help = "Example:\n  attache config show --config attache.toml --listen 0.0.0.0:7700"
    )]
    Show(Given),
}

/// The flags of `serve`, with whether each came from the command line or from its variable.
struct Given {
    flags: serve::Args,
    sources: BTreeMap<String, Source>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Flag,
    Env,
    File,
    Default,
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let source = |id: &clap::Id| match matches.value_source(id.as_str())? {
            ValueSource::CommandLine => Some((key_of(id.as_str()), Source::Flag)),
            ValueSource::EnvVariable => Some((key_of(id.as_str()), Source::Env)),
            _ => None,
        };
        Ok(Self {
            flags: serve::Args::from_arg_matches(matches)?,
            sources: matches.ids().filter_map(source).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::Args for Given {
    fn augment_args(command: clap::Command) -> clap::Command {
        serve::Args::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        serve::Args::augment_args_for_update(command)
    }
}

/// The key in the file of the setting that a flag gives.
fn key_of(flag: &str) -> String {
    flag.replace("oidc_", "oidc.").replace("file_host", "file_hosts").replace('_', "-")
}

#[derive(Serialize)]
struct Row {
    name: String,
    value: Value,
    source: Source,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    match args.command {
        Command::Check { file } => {
            let settings = Settings::read(&file)?;
            check_settings(&settings).map_err(Failure::from)?;
            out.result(&json!({"file": file, "valid": true}), || {
                out.field("Valid", file.display())
            });
        }
        Command::Show(Given { flags, mut sources }) => {
            let of_agents = sources.get("agent").copied();
            sources.extend(
                flags.agent_names().filter_map(|name| Some((format!("agents.{name}"), of_agents?))),
            );
            let settings = flags.settings()?;
            let row = |(name, value): (String, Value)| {
                let is_in_file = settings.is_in_file(&name);
                let source = sources.get(&name).copied().unwrap_or(if is_in_file {
                    Source::File
                } else {
                    Source::Default
                });
                Row { name, value, source }
            };
            let rows = Vec::from_iter(shown_settings(&settings).into_iter().map(row));
            let cells =
                rows.iter().map(|row| [row.name.clone(), word(&row.source), word(&row.value)]);
            out.result(&rows, || out.table(["SETTING", "FROM", "VALUE"], cells, ""));
        }
    }
    Ok(())
}
