//! Keeps credentials out of reports, even where the agent repeats them.

use std::cmp::Reverse;
use std::fmt::Write;

use attache_protocol::card::Interface;
use attache_transport::Call;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use url::{Url, form_urlencoded};

const HIDDEN: &str = "[secret]";
/// Anything shorter would be found in ordinary words.
const SHORTEST: usize = 4;

pub(super) struct Secrets(Vec<String>);

impl Secrets {
    /// What `call` sends, and the passwords and query values in the addresses.
    pub(super) fn new(call: &Call, interfaces: &[Interface], source: Option<&Url>) -> Self {
        let (headers, query) = call.to_send();
        let mut plain: Vec<String> = query.iter().map(|(_, value)| value.clone()).collect();
        for value in headers.values().map(|value| String::from_utf8_lossy(value.as_bytes())) {
            let basic = value.strip_prefix("Basic ").and_then(|pair| STANDARD.decode(pair).ok());
            let basic = String::from_utf8_lossy(&basic.unwrap_or_default()).into_owned();
            let tails = [value.split_once(' '), value.split_once('='), basic.split_once(':')];
            plain.extend(tails.into_iter().flatten().map(|(_, tail)| tail.to_owned()));
            plain.push(value.into_owned());
        }
        for url in interfaces.iter().filter_map(|one| one.http_url().ok()).chain(source.cloned()) {
            plain.extend(url.password().map(String::from));
            plain.extend(url.query().map(String::from));
            plain.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        }
        plain.retain(|secret| secret.len() >= SHORTEST);
        let forms = plain.into_iter().flat_map(|secret| {
            let quoted = serde_json::Value::from(secret.as_str()).to_string();
            let in_url = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            [quoted[1..quoted.len() - 1].to_owned(), in_url, secret]
        });
        let mut forms: Vec<_> = forms.collect();
        forms.sort_by_key(|secret| Reverse(secret.len()));
        Self(forms)
    }

    pub(super) fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}

/// One line a header, without the values of those that hold credentials.
pub(super) fn header_lines(headers: &HeaderMap) -> String {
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
