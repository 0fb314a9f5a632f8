//! Asks a service whether a call matches, in the form of Open Policy Agent's data API.

use std::time::Duration;

use attache_transport::internal::Http;
use attache_transport::{Egress, Tls};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::{Map, Value};
use url::Url;

use super::rule::Fault;
use crate::settings::Span;

const USUAL_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Guard {
    url: Url,
    http: Http,
    timeout: Duration,
}

impl Guard {
    pub(super) fn new(url: &str, timeout: Option<Span>, egress: &Egress) -> Result<Self, Fault> {
        let url = url.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Fault::of("guard", "expected an http or https URL, such as http://localhost:8181/v1/data/agents/refuse"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Fault::of(
                "guard",
                "every operator can read a rule, so its URL cannot hold a user or password",
            ));
        }
        let timeout = timeout.map_or(USUAL_TIMEOUT, |span| span.0);
        if timeout > LONGEST_TIMEOUT {
            return Err(Fault::of("timeout", format!("the limit is {}", Span(LONGEST_TIMEOUT))));
        }
        // An operator typed this address, so it may be a private one.
        let egress = egress.clone().allow_host(url.host_str().unwrap_or_default());
        Ok(Self { http: Http::new(egress, Tls::default()), url, timeout })
    }

    /// The error says why there is no answer, and quotes nothing that the guard said.
    pub(super) async fn matches(&self, input: Bytes) -> Result<bool, String> {
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let asked = self.http.exchange(Method::POST, &self.url, headers, input, MAX_ANSWER_BYTES);
        let late = |_| format!("it gave no answer within {}", Span(self.timeout));
        let answer = tokio::time::timeout(self.timeout, asked).await.map_err(late)?;
        let answer = answer.map_err(|error| error.message().to_owned())?;
        if !answer.status.is_success() {
            return Err(format!("it answered with status {}", answer.status.as_u16()));
        }
        read(&answer.body).ok_or_else(|| "its answer has no `result` of true or false".into())
    }
}

/// Open Policy Agent leaves `result` out when no rule of its policy holds.
fn read(body: &[u8]) -> Option<bool> {
    let answer: Map<String, Value> = serde_json::from_slice(body).ok()?;
    let is_about_request = |key: &String| ["decision_id", "metrics", "warning"].contains(&&**key);
    match answer.get("result") {
        Some(result) => result.as_bool(),
        None => answer.keys().all(is_about_request).then_some(false),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_clear_answer_counts() {
        for (body, expected) in [
            (r#"{"result": true}"#, Some(true)),
            (r#"{"result": false}"#, Some(false)),
            (r#"{"decision_id": "1"}"#, Some(false)),
            (r#"{"result": "true"}"#, None),
            (r#"{"result": {"refuse": true}}"#, None),
            (r#"{"allow": false}"#, None),
            ("true", None),
        ] {
            assert_eq!(super::read(body.as_bytes()), expected, "{body}");
        }
    }
}
