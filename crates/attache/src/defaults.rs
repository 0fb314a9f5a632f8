//! Defaults for `send`, `task` and `card get`, from `A2ACLI_*` variables and `.env` files.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

use crate::failure::Failure;
use crate::input::read_text;

const PREFIX: &str = "A2ACLI_";
/// The shape of the output and the content of a message are always the caller's explicit choice.
const EXPLICIT_ONLY: [&str; 6] = ["stream", "config", "text", "file", "data", "media-type"];

type Values = HashMap<String, String>;

/// Gives `parser` the defaults for the command that `arguments` name, if that command has any.
pub(crate) fn apply(parser: Command, arguments: &[OsString]) -> Result<Command, Failure> {
    let Ok(matches) = parser.clone().ignore_errors(true).try_get_matches_from(arguments) else {
        return Ok(parser);
    };
    let name = match matches.subcommand() {
        Some((name @ ("send" | "task"), _)) => name,
        Some((name @ "card", card)) if card.subcommand_name() == Some("get") => name,
        _ => return Ok(parser),
    };
    let innermost =
        std::iter::successors(Some(&matches), |outer| Some(outer.subcommand()?.1)).last();
    let explicit = innermost.and_then(|found| found.try_get_one::<PathBuf>("config").ok()?);
    let values = load(explicit)?;
    let parser = parser.mut_args(|flag| with_default(flag, &values));
    Ok(parser.mut_subcommand(name, |command| with_defaults(command, &values)))
}

fn with_defaults(command: Command, values: &Values) -> Command {
    let command = command.mut_args(|flag| with_default(flag, values));
    command.mut_subcommands(|inner| with_defaults(inner, values))
}

fn with_default(flag: Arg, values: &Values) -> Arg {
    let long = flag.get_long().filter(|long| !EXPLICIT_ONLY.contains(long));
    let variable = long.map(|long| format!("{PREFIX}{}", long.to_uppercase().replace('-', "_")));
    let Some(value) = variable.and_then(|name| values.get(&name)).filter(|value| !value.is_empty())
    else {
        return flag;
    };
    let is_switch = matches!(flag.get_action(), ArgAction::SetTrue);
    let flag = flag.default_value(value).required(false);
    if is_switch {
        flag.value_parser(BoolishValueParser::new())
    } else {
        flag.hide_default_value(true)
    }
}

/// Later sources win: the user's file, the nearest or the named file, the environment.
fn load(explicit: Option<&PathBuf>) -> Result<Values, Failure> {
    let global = env::home_dir().map(|home| home.join(".config/a2a-cli/.env"));
    let nearest = || {
        let here = env::current_dir().ok()?;
        here.ancestors().map(|folder| folder.join(".env")).find(|file| file.is_file())
    };
    let mut values = Values::new();
    let local = explicit.cloned().or_else(nearest);
    for file in global.filter(|file| file.is_file()).into_iter().chain(local) {
        read_into(&mut values, &file)?;
    }
    let variables = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    values.extend(variables.filter(|(name, _)| name.starts_with(PREFIX)));
    Ok(values)
}

/// A `.env` file is shared with other programs, whose lines are none of our business.
fn read_into(values: &mut Values, file: &Path) -> Result<(), Failure> {
    for (index, line) in read_text(file)?.lines().enumerate() {
        if !line.trim_start().trim_start_matches("export ").starts_with(PREFIX) {
            continue;
        }
        for entry in dotenvy::from_read_iter(line.as_bytes()) {
            // The parser's own message would show the line, which may hold a secret.
            values.extend([entry.map_err(|_| {
                let place = format!("{}, line {}", file.display(), index + 1);
                Failure::usage(format!("{place}: expected NAME=value, with quotes around spaces"))
            })?]);
        }
    }
    Ok(())
}
