//! A web server whose pages a test can change, and the cards to put on it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use attache_protocol::card::SigningKey;
use attache_transport::internal::{Body, Listener};
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Gateway, listen};

pub(crate) const CARD: &str = "/.well-known/agent-card.json";
/// The page that answers every path without one of its own.
pub(crate) const ANY: &str = "*";
/// Keeps the gateway from refreshing unless a test asks.
pub(crate) const BY_HAND: [&str; 4] = ["--refresh-interval", "1d", "--probe-interval", "1d"];

#[derive(Clone)]
pub(crate) struct Visit {
    pub(crate) headers: HeaderMap,
    pub(crate) status: u16,
}

#[derive(Default)]
struct State {
    pages: HashMap<String, (u16, String)>,
    cache_control: Option<&'static str>,
    visits: Vec<(String, Visit)>,
}

pub(crate) struct Site {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
}

impl Site {
    pub(crate) async fn start() -> Self {
        let ((listener, url), state) = (listen().await, Arc::<Mutex<State>>::default());
        let shared = Arc::clone(&state);
        let handler = move |request, _| std::future::ready(shared.lock().answer(&request));
        tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
        Self { url, state }
    }

    pub(crate) async fn with_card(card: &Value) -> Self {
        let site = Self::start().await;
        site.publish(card);
        site
    }

    /// Returns the page's URL.
    pub(crate) fn put(&self, path: &str, status: u16, body: impl ToString) -> String {
        self.state.lock().pages.insert(path.into(), (status, body.to_string()));
        format!("{}{path}", self.url)
    }

    pub(crate) fn publish(&self, card: &Value) {
        self.put(CARD, 200, card);
    }

    pub(crate) fn cache(&self, directives: &'static str) {
        self.state.lock().cache_control = Some(directives);
    }

    /// The requests for paths that start so.
    pub(crate) fn visits(&self, prefix: &str) -> Vec<Visit> {
        let state = self.state.lock();
        let wanted = state.visits.iter().filter(|(path, _)| path.starts_with(prefix));
        wanted.map(|(_, visit)| visit.clone()).collect()
    }
}

impl State {
    fn answer(&mut self, request: &Request<Incoming>) -> Response<Body> {
        let (path, headers) = (request.uri().path(), request.headers().clone());
        let page = self.pages.get(path).or(self.pages.get(ANY)).cloned();
        let (mut status, mut body) = page.unwrap_or((404, "<h1>Not Found</h1>".into()));
        let mut hasher = DefaultHasher::new();
        body.hash(&mut hasher);
        let tag = format!("\"{}\"", hasher.finish());
        let kind = if body.starts_with('{') { "application/json" } else { "text/html" };
        if status == 200 && headers.get("if-none-match").is_some_and(|held| *held == tag) {
            (status, body) = (304, String::new());
        }
        self.visits.push((path.into(), Visit { headers, status }));
        let response = Response::builder().status(status).header("content-type", kind);
        let caching = self.cache_control.unwrap_or("no-cache");
        response.header("etag", tag).header("cache-control", caching).body(body.into()).unwrap()
    }
}

pub(crate) fn interface(url: &str, binding: &str, version: &str) -> Value {
    json!({"url": url, "protocolBinding": binding, "protocolVersion": version})
}

/// A card for an agent that speaks JSON-RPC 1.0 at `agent`.
pub(crate) fn card(agent: &str) -> Value {
    json!({
        "name": "Billing", "description": "Handles invoices.", "version": "1.0.0",
        "supportedInterfaces": [interface(&format!("{agent}/"), "JSONRPC", "1.0")],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "refund", "name": "Refund", "description": "Pays back.", "tags": ["money"]}],
    })
}

/// `card` with one top-level field replaced.
pub(crate) fn with(card: &Value, field: &str, value: Value) -> Value {
    let mut changed = card.clone();
    changed[field] = value;
    changed
}

pub(crate) fn bearer_scheme() -> Value {
    json!({"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}})
}

pub(crate) fn signing_key(kid: &str) -> SigningKey {
    SigningKey::generate().unwrap().with_kid(kid)
}

pub(crate) fn signed(card: &Value, key: &SigningKey) -> Value {
    let mut card = card.clone();
    key.sign(&mut card, None).unwrap();
    card
}

pub(crate) fn jwks(keys: &[&SigningKey]) -> Value {
    json!({"keys": keys.iter().map(|key| json!(key.public_keys())["keys"][0].clone()).collect::<Vec<_>>()})
}

/// The contract after `attache agent VERB NAME`.
pub(crate) fn agent(gateway: &Gateway, verb: &str, name: &str) -> Value {
    gateway.run(&["agent", verb, name])
}

/// Whether a message gets through the gateway to a demo agent.
pub(crate) fn answers(gateway: &Gateway, name: &str) -> bool {
    let url = format!("{}/agents/{name}", gateway.url);
    let sent = gateway.try_run(&["send", "-a", &url, "echo marco"]);
    sent.status.success() && crate::harness::text(&sent).contains("marco")
}
