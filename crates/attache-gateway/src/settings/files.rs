//! The files and variables that settings refer to.

use std::path::Path;

use attache_protocol::Error;

use crate::problem::invalid;

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            invalid(format!("{} is not UTF-8; save it as UTF-8", path.display()))
        }
        _ => unreadable(path, &error),
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The secret itself, or what `@FILE` or `env:NAME` holds.
pub fn read_secret(given: &str, folder: &Path) -> Result<String, Error> {
    let secret = match (given.strip_prefix('@'), given.strip_prefix("env:")) {
        (Some(file), _) => read_text(&folder.join(file))?,
        (_, Some(name)) => {
            std::env::var(name).map_err(|_| invalid(format!("the variable {name} is not set")))?
        }
        _ => given.to_owned(),
    };
    match secret.trim() {
        "" => Err(invalid(format!("the secret {given:?} is empty"))),
        secret => Ok(secret.to_owned()),
    }
}

pub(crate) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let (path, cause) = (path.display(), error.kind());
    invalid(format!("{path} cannot be read: {cause}; check its name and its permissions"))
}

pub(crate) async fn make_folder(path: &Path) -> Result<(), Error> {
    let mut builder = tokio::fs::DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    let made = builder.recursive(true).create(path).await;
    made.map_err(|error| {
        invalid(format!(
            "the data folder {} cannot be made: {error}; choose another with --data",
            path.display()
        ))
    })
}
