//! The parts of a message, in the order in which their flags were given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use attache_protocol::{Json, Part};
use attache_transport::Limits;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};

use crate::failure::Failure;
use crate::input::{unreadable, utf8};

/// A flag's name, its value's name, and its help.
const FLAGS: [(&str, &str, &str); 5] = [
    ("text", "TEXT", "Add a text part"),
    ("file", "PATH|URL", "Add a file: a local one is sent, a URL is passed on"),
    ("data", "PATH|-", "Add a data part from a JSON file, or from standard input"),
    (
        "parts",
        "JSON|@FILE",
        "Add A2A parts as written, with their metadata: a JSON array, or one part",
    ),
    ("media-type", "TYPE", "The media type of the part just before"),
];
const POSITIONAL: &str = "message";

/// Each flag with its value. clap's derive would lose the order between different flags.
pub(super) struct Parts(Vec<(&'static str, String)>);

impl clap::Args for Parts {
    fn augment_args(command: Command) -> Command {
        let flags = FLAGS.map(|(name, value, help)| {
            let flag = Arg::new(name).long(name).value_name(value).help(help);
            flag.action(ArgAction::Append).allow_hyphen_values(name == "text")
        });
        command.arg(Arg::new(POSITIONAL).value_name("TEXT").help("The message's text")).args(flags)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Parts {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for name in FLAGS.map(|(name, ..)| name).into_iter().chain([POSITIONAL]) {
            let values = matches.get_many::<String>(name).into_iter().flatten();
            let places = matches.indices_of(name).into_iter().flatten();
            given.extend(places.zip(values).map(|(place, value)| (place, (name, value.clone()))));
        }
        given.sort();
        Ok(Self(given.into_iter().map(|(_, flag)| flag).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parts| *self = parts)
    }
}

impl Parts {
    pub(super) fn read(self) -> Result<Vec<Part>, Failure> {
        let mut parts: Vec<Part> = Vec::new();
        for (flag, value) in self.0 {
            match flag {
                "media-type" => {
                    let problem =
                        "--media-type goes after the --text, --file or --data that it describes";
                    parts.last_mut().ok_or_else(|| Failure::usage(problem))?.media_type = value;
                }
                "file" => parts.push(file(&value)?),
                "data" => parts.push(data(&value)?),
                "parts" => parts.extend(written(&value)?),
                _ => parts.push(Part::text(value)),
            }
        }
        if parts.is_empty() {
            return Err(Failure::usage("the message is empty")
                .hint("give TEXT, --text, --file, --data or --parts"));
        }
        Ok(parts)
    }
}

fn file(source: &str) -> Result<Part, Failure> {
    let url = url::Url::parse(source).ok().filter(|_| source.contains("://"));
    let path = Path::new(url.as_ref().map_or(source, url::Url::path));
    let media_type = mime_guess::from_path(path).first_raw();
    if url.is_some() {
        return Ok(Part::default()
            .with_url(source)
            .with_media_type(media_type.unwrap_or_default()));
    }
    Ok(Part::default()
        .with_raw(contents(source)?)
        .with_filename(path.file_name().unwrap_or_default().to_string_lossy())
        .with_media_type(media_type.unwrap_or("application/octet-stream")))
}

fn data(source: &str) -> Result<Part, Failure> {
    let name = if source == "-" { "standard input" } else { source };
    let json = utf8(&contents(source)?, &name)?.parse::<Json>();
    let json =
        json.map_err(|error| Failure::usage(format!("{name} is not JSON: {}", error.message())))?;
    Ok(Part::data(json))
}

fn written(given: &str) -> Result<Vec<Part>, Failure> {
    let text = match given.strip_prefix('@') {
        Some(path) => utf8(&contents(path)?, &path)?.to_owned(),
        None => given.to_owned(),
    };
    let refuse = |problem: String| {
        Failure::usage(format!("--parts: {problem}"))
            .hint(r#"give JSON such as '[{"data": {"ok": true}, "metadata": {}}]', or @FILE"#)
    };
    let parts = match text.trim_start().starts_with('[') {
        true => serde_json::from_str::<Vec<Part>>(&text),
        false => serde_json::from_str(&text).map(|part| vec![part]),
    };
    let parts = parts.map_err(|error| refuse(error.to_string()))?;
    match parts.iter().position(|part| part.content.is_none()) {
        Some(index) => {
            Err(refuse(format!("part {} has none of text, data, url and raw", index + 1)))
        }
        None => Ok(parts),
    }
}

fn contents(source: &str) -> Result<Vec<u8>, Failure> {
    let limit = Limits::default().message_bytes;
    let mut bytes = Vec::new();
    let read = match source {
        "-" => io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes),
        path => {
            File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        }
    };
    if read.map_err(|error| unreadable(&source, &error))? > limit {
        let problem = format!("{source} is over the limit of {} MiB for a message", limit >> 20);
        return Err(Failure::usage(problem).hint("put it on a server and give --file URL"));
    }
    Ok(bytes)
}
