//! The names and URIs under which `/mcp` lists what servers offer, so that two servers never collide.

use crate::vault::fingerprint;

/// Model APIs refuse a whole request if one tool has a longer name.
const MAX_LENGTH: usize = 64;

/// `SERVER__NAME`. One that models would refuse is made plain and ends in a hash of the whole, so that it
/// is distinct, and stays the same whatever else is listed.
pub(crate) fn listed_name(server: &str, name: &str) -> String {
    let whole = format!("{server}__{name}");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if whole.len() <= MAX_LENGTH && whole.chars().all(is_plain) {
        return whole;
    }
    let plain = format!("{server:.32}__{name}").replace(|c| !is_plain(c), "_");
    format!("{plain:.55}_{}", hex::encode(&fingerprint(whole)[..4]))
}

/// A host takes a resource for a tool's user interface only under the scheme `ui`, so that one stays.
pub(crate) fn listed_uri(server: &str, uri: &str) -> String {
    match uri.strip_prefix("ui://") {
        Some(rest) => format!("ui://attache/{server}/{rest}"),
        None => format!("attache:{server}:{uri}"),
    }
}

/// The server, and its own URI.
pub(crate) fn read_listed_uri(listed: &str) -> Option<(&str, String)> {
    match listed.strip_prefix("ui://attache/") {
        Some(rest) => rest.split_once('/').map(|(server, rest)| (server, format!("ui://{rest}"))),
        None => listed
            .strip_prefix("attache:")?
            .split_once(':')
            .map(|(server, uri)| (server, uri.into())),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_listed_name_is_plain_short_and_distinct() {
        let long = "x".repeat(64);
        let names =
            ["notes.read", "notes_read", "notes/read", "читать", "писать", &long, &long[1..]];
        let listed = HashSet::<_>::from_iter(
            ["a", "a.b", &long]
                .iter()
                .flat_map(|server| names.map(|name| listed_name(server, name))),
        );
        let plain = regex::Regex::new("^[A-Za-z0-9_-]{1,64}$").unwrap();
        assert!(listed.len() == 21 && listed.iter().all(|name| plain.is_match(name)), "{listed:?}");
        assert!(listed.contains("a__notes_read"));
    }

    #[test]
    fn a_listed_uri_leads_back_to_its_server() {
        for uri in ["file:///a/../b", "ui://chart/main.html", "attache:inner:x://y", "demo://{id}"]
        {
            assert_eq!(read_listed_uri(&listed_uri("a.b", uri)), Some(("a.b", uri.into())));
        }
    }
}
