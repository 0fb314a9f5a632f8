//! Takes credentials out of captured text. Headers are never captured, but bodies may repeat them.

use std::sync::LazyLock;

use attache_protocol::{Error, ErrorKind, Scheme};
use attache_transport::Call;
use regex::Regex;

use crate::access::KEY_HEADER;
use crate::backend::Connection;
use crate::registry::Entry;

const HIDDEN: &str = "[secret]";

/// Fields that hold secrets, as in a push configuration: in JSON, or in JSON that is inside a string.
static SECRET_FIELDS: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
    let name =
        "(?i:(?:access_?|refresh_?)?token|credentials|password|(?:client_?)?secret|api_?key)";
    let plain = Regex::new(&format!(r#"("{name}"\s*:\s*")(?:[^"\\]|\\.)*"#));
    let escaped = Regex::new(&format!(r#"(\\"{name}\\"\s*:\s*\\")(?:[^"\\]|\\[^"])*"#));
    Some([plain.ok()?, escaped.ok()?])
});
/// A key or token of the gateway, or a JWT. In JSON one may follow a letter, as that of `\n`.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"at[a-z]_[0-9a-f]{32,}|eyJ[A-Za-z0-9_-]+\.eyJ[A-Za-z0-9_.-]*").ok()
});

/// What the caller proved itself with, to the gateway or to the agent.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn add_received(&mut self, call: &Call, entry: &Entry) {
        let schemes = entry.card().into_iter().flat_map(|card| card.security_schemes.values());
        let named = Vec::from_iter(schemes.filter_map(|entry| match &entry.scheme {
            Some(Scheme::ApiKey(key)) => Some(key.name.as_str()),
            _ => None,
        }));
        let usual = ["authorization", "x-api-key", "attache-delegation", KEY_HEADER];
        let headers = named.iter().chain(&usual).filter_map(|name| call.header(name));
        self.0.extend(headers.filter_map(|value| value.split(' ').next_back()).map(String::from));
        let cookies = call.header("cookie").unwrap_or_default().split(';');
        self.0.extend(cookies.filter_map(|pair| Some(pair.split_once('=')?.1.into())));
        let query = url::form_urlencoded::parse(call.received().1.as_bytes());
        self.0.extend(query.filter(|(name, _)| named.contains(&&**name)).map(|it| it.1.into()));
        // A short value may be in the text by chance.
        self.0.retain(|secret| secret.len() >= 8);
    }

    pub(super) fn hide(&self, connection: &Connection, entry: &Entry, text: &str) -> String {
        let text = self.0.iter().fold(by_shape(text), |text, secret| text.replace(secret, HIDDEN));
        connection.hide_secrets(&entry.spec, Error::new(ErrorKind::Other, text)).message().into()
    }
}

fn by_shape(text: &str) -> String {
    let (Some(fields), Some(token)) = (&*SECRET_FIELDS, &*TOKEN) else { return HIDDEN.into() };
    let hide =
        |text: String, field: &Regex| field.replace_all(&text, format!("${{1}}{HIDDEN}")).into();
    fields.iter().fold(token.replace_all(text, HIDDEN).into(), hide)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let key = format!(r"my key is\natk_{}.", "0".repeat(48));
        for (text, expected) in [
            (r#"{"token" : "a\"b","url":"u"}"#, r#"{"token" : "[secret]","url":"u"}"#),
            (r#"{"credentials":"cut o"#, r#"{"credentials":"[secret]"#),
            (&key, r"my key is\n[secret]."),
            (r#"{"credentials":{"password":"p"}}"#, r#"{"credentials":{"password":"[secret]"}}"#),
            (r#""{\"token\": \"t\", \"a\": 1}""#, r#""{\"token\": \"[secret]\", \"a\": 1}""#),
            ("Bearer eyJhbGc.eyJzdWI.c2ln and on", "Bearer [secret] and on"),
            (r#"{"pageToken":"abc","n":1e400}"#, r#"{"pageToken":"abc","n":1e400}"#),
        ] {
            assert_eq!(by_shape(text), expected);
        }
    }
}
