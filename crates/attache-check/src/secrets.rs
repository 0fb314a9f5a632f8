//! Keeps credentials out of reports and logs, even where the agent repeats them.

use std::cmp::Reverse;
use std::fmt::Write;

use attache_protocol::card::Interface;
use attache_transport::Call;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue};
use url::{Url, form_urlencoded};

pub(crate) const HIDDEN: &str = "[secret]";
/// Anything shorter would be found in ordinary words.
const SHORTEST: usize = 4;

/// Each secret in every form in which it may be written, the longest first.
#[derive(Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// What `call` sends, and the passwords and query values in the addresses.
    pub(crate) fn new(call: &Call, interfaces: &[Interface], source: Option<&Url>) -> Self {
        let ((headers, query), mut secrets) = (call.to_send(), Self::default());
        secrets.add(query.iter().map(|(_, value)| value.clone()));
        secrets.add_headers(headers.values());
        for url in interfaces.iter().filter_map(|one| one.http_url().ok()).chain(source.cloned()) {
            secrets.add([url.password(), url.query()].into_iter().flatten().map(String::from));
            secrets.add(url.query_pairs().map(|(_, value)| value.into_owned()));
        }
        secrets
    }

    /// Each value, and the token, cookie or password within it.
    pub(crate) fn add_headers<'a>(&mut self, values: impl Iterator<Item = &'a HeaderValue>) {
        for value in values.map(|value| String::from_utf8_lossy(value.as_bytes())) {
            let basic = value.strip_prefix("Basic ").and_then(|pair| STANDARD.decode(pair).ok());
            let basic = String::from_utf8_lossy(&basic.unwrap_or_default()).into_owned();
            let tails = [value.split_once(' '), value.split_once('='), basic.split_once(':')];
            self.add(tails.into_iter().flatten().map(|(_, tail)| tail.to_owned()));
            self.add([value.into_owned()]);
        }
    }

    pub(crate) fn add(&mut self, plain: impl IntoIterator<Item = String>) {
        for secret in plain.into_iter().filter(|secret| secret.len() >= SHORTEST) {
            let quoted = serde_json::Value::from(secret.as_str()).to_string();
            let in_url = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            for form in [quoted[1..quoted.len() - 1].to_owned(), in_url, secret] {
                if !self.0.contains(&form) {
                    self.0.push(form);
                }
            }
        }
        self.0.sort_by_key(|secret| Reverse(secret.len()));
    }

    pub(crate) fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}

/// One line a header, without the values of those that hold credentials.
pub(crate) fn header_lines(headers: &HeaderMap) -> String {
    // A secret could not be found in these, which are shown decoded instead.
    let is_encoded = |name: &str| name.ends_with("-bin") || name == "grpc-message";
    headers.iter().filter(|(name, _)| !is_encoded(name.as_str())).fold(
        String::new(),
        |mut lines, (name, value)| {
            let marks = ["authorization", "cookie", "token", "key", "secret", "session"];
            let is_secret = value.is_sensitive() || marks.iter().any(|m| name.as_str().contains(m));
            let value =
                if is_secret { HIDDEN.into() } else { String::from_utf8_lossy(value.as_bytes()) };
            let _ = writeln!(lines, "{name}: {value}");
            lines
        },
    )
}
