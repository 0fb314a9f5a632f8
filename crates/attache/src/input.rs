//! Values that people give as flags or in files.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs};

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
    fs::read(path).map_err(|error| {
        Failure::usage(format!("{} cannot be read: {}", path.display(), error.kind()))
    })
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
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|d| d.try_into().ok()),
    };
    parsed
        .filter(|length| !length.is_zero() && *length <= Duration::from_hours(24 * 365))
        .ok_or_else(|| {
            "give a time such as 500ms, 30s or 1h30m, above zero and up to a year".into()
        })
}
