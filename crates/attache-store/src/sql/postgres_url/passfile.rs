//! The password file, `~/.pgpass`, whose lines are `host:port:database:user:password`.

use tokio_postgres::Config;

use super::parameters::Parameters;
use super::{Target, default_socket_folder};
use crate::error::Result;

/// The file's text. It is empty if a password is given already, or the file must not be used.
pub(super) fn read(given: &Parameters) -> Result<Vec<u8>> {
    let path = given.file("passfile", ".pgpass")?.filter(|_| given.bytes("password").is_none());
    let Some(path) = path else { return Ok(Vec::new()) };
    let text = std::fs::metadata(&path).and_then(|file| {
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file) & 0o077 != 0 {
            return Err(std::io::Error::other("others can read or change it; run chmod 600"));
        }
        if !file.is_file() {
            return Err(std::io::Error::other("it is not a plain file"));
        }
        std::fs::read(&path)
    });
    Ok(text.unwrap_or_else(|cause| {
        tracing::warn!(file = %path.display(), %cause, "the password file is not used");
        Vec::new()
    }))
}

/// The password of the first line that matches.
pub(super) fn find(file: &[u8], target: &Target, config: &Config) -> Option<Vec<u8>> {
    let host = if target.host == default_socket_folder() { "localhost" } else { &target.host };
    let wanted = [host, &target.port.to_string(), config.get_dbname()?, config.get_user()?];
    let lines = file.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#"));
    let mut passwords = lines.filter_map(|line| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for wanted in wanted {
            rest = match rest.strip_prefix(b"*:") {
                Some(after) => after,
                None => Some(field(rest)).filter(|(field, _)| field == wanted.as_bytes())?.1?,
            };
        }
        Some(field(rest).0)
    });
    passwords.next().filter(|password| !password.is_empty())
}

/// The first field without its escapes, and what follows its colon if it has one.
fn field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut bytes, mut field) = (line.iter(), Vec::new());
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(byte)),
            _ => field.push(*byte),
        }
    }
    (field, None)
}
