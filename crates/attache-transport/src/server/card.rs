//! Serves a card in the form that the client's version reads, with an ETag for caching (§8.6).

use attache_protocol::card::{self, Form, Interface};
use attache_protocol::{AgentCard, Binding, Dialect, Error, Version};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use ring::digest::{SHA256, digest};
use serde_json::Value;
use url::Url;

use super::receive::stated_version;
use crate::framing::Body;

/// The interfaces of a server whose JSON bindings are at `base`.
pub fn interfaces_at(base: &Url, dialects: &[Dialect]) -> Vec<Interface> {
    let root = base.as_str().trim_end_matches('/');
    let address = |dialect: &Dialect| match dialect.binding {
        // The official gRPC clients take no scheme.
        Binding::Grpc => {
            format!(
                "{}:{}",
                base.host_str().unwrap_or_default(),
                base.port_or_known_default().unwrap_or_default()
            )
        }
        Binding::HttpJson => root.to_owned(),
        _ => format!("{root}/"),
    };
    dialects.iter().map(|dialect| Interface::new(address(dialect), *dialect)).collect()
}

/// Whether this is a request for the card, at the current or the older well-known path.
pub fn is_card_path(method: &Method, path: &str) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
        && matches!(path, "/.well-known/agent-card.json" | "/.well-known/agent.json")
}

/// Whether the client named a version after 0.3.
pub fn asks_for_10<B>(request: &Request<B>) -> bool {
    let stated = stated_version(request.headers(), request.uri().query().unwrap_or_default());
    stated.is_some_and(|version| version.parse() != Ok(Version::V0_3))
}

/// A card written out for clients of 1.0, and for clients that may be of either generation.
#[derive(Debug)]
pub struct ServedCard {
    current: Representation,
    compatible: Representation,
}

#[derive(Debug)]
struct Representation {
    json: Bytes,
    tag: HeaderValue,
}

impl ServedCard {
    /// `finish` may sign each form. The tag is of the unsigned text, which gateways that share a
    /// store all agree on.
    pub fn new(
        card: &AgentCard,
        finish: impl Fn(&mut Value) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let write = |form| {
            let mut json = card::write(card, form).json;
            let hash = URL_SAFE_NO_PAD
                .encode(&digest(&SHA256, json.to_string().as_bytes()).as_ref()[..18]);
            finish(&mut json)?;
            let tag = HeaderValue::try_from(format!("W/\"{hash}\""))
                .unwrap_or(HeaderValue::from_static("\"\""));
            Ok::<_, Error>(Representation { json: json.to_string().into(), tag })
        };
        let speaks = |prefix| {
            card.supported_interfaces.iter().any(|i| i.protocol_version.starts_with(prefix))
        };
        let (current, compatible) = match (speaks("1."), speaks("0.")) {
            (false, true) => (Form::V0_3, Form::V0_3),
            (true, true) => (Form::V1_0, Form::Hybrid),
            _ => (Form::V1_0, Form::V1_0),
        };
        Ok(Self { current: write(current)?, compatible: write(compatible)? })
    }

    /// Answers with the form that the request's version reads, or with 304 if it has that one.
    pub fn respond<B>(&self, request: &Request<B>, cache_control: &'static str) -> Response<Body> {
        let chosen = if asks_for_10(request) { &self.current } else { &self.compatible };
        let opaque = |tag: &str| tag.trim().trim_start_matches("W/").to_owned();
        let ours = opaque(chosen.tag.to_str().unwrap_or_default());
        let held = request
            .headers()
            .get_all(IF_NONE_MATCH)
            .into_iter()
            .filter_map(|tags| tags.to_str().ok());
        let mut response = Response::new(Body::default());
        if held.flat_map(|tags| tags.split(',')).map(opaque).any(|tag| tag == ours || tag == "*") {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
        } else if request.method() != Method::HEAD {
            *response.body_mut() = chosen.json.clone().into();
        }
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ETAG, chosen.tag.clone());
        headers.insert(CACHE_CONTROL, HeaderValue::from_static(cache_control));
        headers.insert(VARY, HeaderValue::from_static("A2A-Version"));
        response
    }
}
