//! Values that people give as flags or in files.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs, io};

use attache_gateway::Span;
use serde::de::DeserializeOwned;

use crate::failure::Failure;

/// The value of a flag, or with `@FILE` that file's contents, which keeps it out of the process list.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret {
    value: String,
    file: Option<String>,
}

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.value
    }

    /// `@FILE`, if it was given so. Unlike the secret, that may be shown.
    pub(crate) fn file_argument(&self) -> Option<String> {
        self.file.clone()
    }
}

impl FromStr for Secret {
    type Err = String;

    /// clap prints a value that is refused, so no refusal may depend on a secret's own characters.
    fn from_str(given: &str) -> Result<Self, String> {
        let text = match given.strip_prefix('@') {
            Some(path) => read_text(path.as_ref()).map_err(|failure| failure.message)?,
            None => given.to_owned(),
        };
        match text.trim() {
            "" => Err("it is empty".into()),
            secret => Ok(Self {
                value: secret.into(),
                file: given.starts_with('@').then(|| given.into()),
            }),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// A file that an argument names.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Failure> {
    fs::read(path).map_err(|error| unreadable(&path.display(), &error))
}

pub(crate) fn unreadable(source: &dyn fmt::Display, error: &io::Error) -> Failure {
    Failure::usage(format!("{source} cannot be read: {error}"))
        .hint("check the path, which starts from the current folder unless it is absolute")
}

/// A UTF-8 file that an argument names, without its byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, Failure> {
    utf8(&read_file(path)?, &path.display())
}

pub(crate) fn utf8(bytes: &[u8], source: &dyn fmt::Display) -> Result<String, Failure> {
    let text = str::from_utf8(bytes)
        .map_err(|_| Failure::usage(format!("{source} is not UTF-8 text; save it as UTF-8")))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Reads `500ms`, `30s`, `1h30m` or a bare number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let Span(length) = text.parse()?;
    if length > Duration::from_hours(24 * 365) {
        Err("give a time of up to a year".into())
    } else {
        Ok(length)
    }
}

/// Reads an enum by the word that it has in JSON.
pub(crate) fn choice<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.to_lowercase().into())
        .map_err(|error| error.to_string().replace("variant", "value"))
}
