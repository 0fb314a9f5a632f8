//! The names that operators give to agents, keys and other operators.

use attache_protocol::Error;

use crate::problem::invalid;

/// What [`check_name`] takes, for the API's description, with a length of at most 64.
pub(crate) const NAME_PATTERN: &str = "^[A-Za-z0-9](_?[A-Za-z0-9.-])*_?$";

/// Names of agents and callers go into URLs, headers and tool names unescaped.
pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain
        && name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.contains("__")
    {
        return Ok(());
    }
    let shown = format!("{name:.80}");
    Err(invalid(format!(
        "{shown:?} cannot be a name: use up to 64 letters, digits, `-`, `.` and single `_`, starting with a letter or digit"
    )))
}
