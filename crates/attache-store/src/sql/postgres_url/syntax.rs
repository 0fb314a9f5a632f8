//! The two forms of a connection string: a URL, and `keyword=value` pairs.

use percent_encoding::percent_decode_str;

use super::invalid;
use crate::error::Result;

const FORM: &str = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, \
    with any of @ / ? % in the password percent-encoded, or as host=HOST dbname=DATABASE";

/// In the order given. A value is bytes, because a password need not be UTF-8.
pub(super) type Pairs = Vec<(String, Vec<u8>)>;

pub(super) fn parse(text: &str) -> Result<Pairs> {
    let text = text.trim();
    let pairs = match text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
        Some(rest) => url(rest),
        None => keywords(text),
    };
    let has_no_nul = |pairs: &Pairs| pairs.iter().all(|(_, value)| !value.contains(&0));
    pairs.filter(has_no_nul).ok_or_else(|| invalid(FORM))
}

fn decoded(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

/// `rest` is what follows the scheme.
fn url(rest: &str) -> Option<Pairs> {
    let (login, rest) =
        rest.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    // Part of a password with a bare `@` or `/` would be taken for the host, and shown as the host.
    if location.contains('@') {
        return None;
    }
    let (authorities, database) = location.split_once('/').unwrap_or((location, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) =
        authorities.split(',').map(host_and_port).collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let mut pairs: Pairs = parts.map(|(name, value)| (name.into(), decoded(value))).collect();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=')?;
        pairs.push(match (String::from_utf8(decoded(name)).ok()?, decoded(value)) {
            // JDBC's spelling, which libpq takes in a URL only.
            (name, value) if name == "ssl" && value == b"true" => {
                ("sslmode".into(), "require".into())
            }
            (name, _) if !is_keyword(&name) => return None,
            pair => pair,
        });
    }
    Some(pairs)
}

fn host_and_port(authority: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = authority.strip_prefix('[') else {
        return Some(authority.split_once(':').unwrap_or((authority, "")));
    };
    match bracketed.split_once(']').filter(|(address, _)| !address.is_empty())? {
        (address, "") => Some((address, "")),
        (address, rest) => Some((address, rest.strip_prefix(':')?)),
    }
}

/// Anything else is not repeated in a message, since it may be a piece of a password.
fn is_keyword(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
}

fn keywords(mut rest: &str) -> Option<Pairs> {
    let mut pairs = Pairs::new();
    while !rest.is_empty() {
        let (name, after) =
            rest.split_once('=').filter(|(name, _)| is_keyword(name.trim_ascii()))?;
        let after = after.trim_ascii_start();
        let is_quoted = after.starts_with('\'');
        let (mut chars, mut value) = (after[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match chars.next() {
                None if is_quoted => return None,
                None => break,
                Some('\'') if is_quoted => break,
                Some(space) if !is_quoted && space.is_ascii_whitespace() => break,
                Some('\\') => value.extend(chars.next()),
                Some(other) => value.push(other),
            }
        }
        pairs.push((name.trim_ascii().into(), value.into()));
        rest = chars.as_str().trim_ascii_start();
    }
    // An empty text is more likely a variable that was not set than a wish for every default.
    Some(pairs).filter(|pairs| !pairs.is_empty())
}
