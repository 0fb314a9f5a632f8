//! An MCP server as a backend. Each caller has a session of its own with it.
//!
//! A `session` speaks a revision over a `channel`, which `http`, `events` or `process` carries. `relay`
//! follows one caller's request, and `listing` reads what the server offers.

mod channel;
mod client;
mod events;
mod http;
mod listing;
mod pool;
mod process;
mod relay;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ::http::{HeaderMap, HeaderName};
use attache_protocol::codec::Repair;
use attache_protocol::{AgentCard, Error, ErrorKind};
use attache_transport::internal::{Failure, Reference};
use attache_transport::{Call, Limits};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::channel::{Channel, Link};
pub(crate) use self::client::McpClient;
use self::http::{Endpoint, HttpLink};
use self::pool::SessionPool;
use self::relay::Relay;
pub(crate) use self::relay::Waiting;
use self::session::Session;
use super::principal::IDENTITY_HEADER;
use super::{Backend, Connection, Principal, Target, forwarded, probe};
use crate::background::Background;
use crate::mcp::{
    Abilities, LATEST, LATEST_WITH_HANDSHAKE, McpResult, Params, argument_headers, has_handshake,
    not_mcp, to_json,
};
use crate::problem::invalid;
use crate::registry::{Entry, Evidence, EvidenceKind, Listing};
use crate::settings::{AgentSpec, Disclosure, Policy};
use crate::vault::fingerprint;

/// The headers that differ from call to call, each with its key in `_meta`. They travel there too,
/// because a stdio server has no headers.
pub(crate) const META_KEYS: [(&str, &str); 5] = [
    ("traceparent", "traceparent"),
    ("tracestate", "tracestate"),
    ("baggage", "baggage"),
    ("attache-delegation", "attache/delegation"),
    (IDENTITY_HEADER, "attache/identity"),
];
const MAX_SESSIONS: usize = 1024;
const MAX_PROCESSES: usize = 32;
const HTTP_TIMEOUT: Duration = Duration::from_secs(15);
/// A launcher such as `npx` may have to fetch the program first.
const PROCESS_TIMEOUT: Duration = Duration::from_mins(1);

pub(crate) struct McpServer {
    spec: Arc<AgentSpec>,
    connection: Arc<Connection>,
    limits: Limits,
    background: Background,
    /// By a hash of the caller, its level, its abilities and the credential that it forwards.
    sessions: Mutex<SessionPool<Session>>,
    /// The server has told a caller's session that a list has changed.
    list_changed: Arc<AtomicBool>,
}

/// A call of a server's tool, or its like.
pub(crate) struct ServerRequest {
    pub(crate) params: Params,
    /// The name or URI that the caller gave, for the error that there is none such.
    pub(crate) asked_as: String,
    /// Completes when the caller has left, with the error for the receipt.
    pub(crate) left: BoxFuture<'static, Error>,
    pub(crate) client: Arc<McpClient>,
}

/// What a new session is opened with. The default is for the gateway's own.
#[derive(Default)]
struct Opening {
    level: Disclosure,
    /// Has the credentials that a caller forwards.
    call: Call,
    abilities: Abilities,
    list_changed: Arc<AtomicBool>,
}

impl McpServer {
    pub(super) fn new(
        spec: Arc<AgentSpec>,
        connection: Arc<Connection>,
        limits: Limits,
        background: Background,
    ) -> Self {
        let sessions =
            SessionPool::new(if spec.program.is_some() { MAX_PROCESSES } else { MAX_SESSIONS });
        Self {
            spec,
            connection,
            limits,
            background,
            sessions: sessions.into(),
            list_changed: Arc::default(),
        }
    }

    /// What the server offers now, read in a session of the gateway's own.
    pub(crate) async fn list(&self) -> Result<Listing, Error> {
        // Some servers list a tool only for a client that can answer its questions.
        let opening = Opening { abilities: self.allowed(Abilities::ALL), ..Opening::default() };
        let read = async {
            let session = self.open(&opening, None).await?;
            session.listen().await;
            let listing = listing::read(&session, self.limits.card_bytes).await?;
            // Those may add the tool just after the handshake.
            match opening.list_changed.load(Ordering::Relaxed) {
                true => listing::read(&session, self.limits.card_bytes).await,
                false => Ok(listing),
            }
        };
        self.within_handshake_timeout(read).await
    }

    pub(crate) fn close_idle_sessions(&self) {
        self.sessions.lock().clear_idle(Instant::now());
    }

    /// Whether the server has reported a change since this was last asked.
    pub(crate) fn take_list_changed(&self) -> bool {
        self.list_changed.swap(false, Ordering::Relaxed)
    }

    fn allowed(&self, abilities: Abilities) -> Abilities {
        abilities.with_sampling_if(self.spec.allow_sampling)
    }

    /// The caller's session, which its first call opens.
    async fn session(
        &self,
        target: Target<'_>,
        abilities: Abilities,
    ) -> Result<Arc<Session>, Error> {
        let known =
            target.entry.listing().ok_or_else(|| not_mcp("its tools have not been read"))?;
        let (headers, user) =
            (forwarded(target.call).0, target.principal.and_then(Principal::user));
        let key = fingerprint(
            to_json(&(target.caller, target.level, &headers, user, abilities)).as_str(),
        );
        let slot = self.sessions.lock().take(key, Instant::now(), Session::is_closed)?;
        if let Some(session) = slot.get() {
            return Ok(Arc::clone(session));
        }
        let open = async {
            let with = |call: Call, (name, value): &(String, String)| call.with_header(name, value);
            let (call, list_changed) =
                (headers.iter().try_fold(Call::default(), with)?, Arc::clone(&self.list_changed));
            let session = self
                .open(&Opening { level: target.level, call, abilities, list_changed }, Some(known))
                .await?;
            session.listen().await;
            Ok(Arc::new(session))
        };
        Box::pin(self.within_handshake_timeout(slot.get_or_try_init(|| open))).await.cloned()
    }

    /// Bounds the wait for a handshake, and keeps secrets out of its error.
    async fn within_handshake_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let usual = if self.spec.program.is_some() { PROCESS_TIMEOUT } else { HTTP_TIMEOUT };
        let limit = self.spec.timeout.map_or(usual, |timeout| timeout.min(usual));
        let done = tokio::time::timeout(limit, Box::pin(work)).await;
        let done = done.unwrap_or_else(|_| Err(too_slow(limit)));
        done.map_err(|error| self.connection.hide_secrets(&self.spec, error))
    }

    /// Begins with the way that is `known` to work, or else the newest. A server may refuse a way in any
    /// manner, or die of it, so each gets a connection of its own.
    async fn open(&self, opening: &Opening, known: Option<&Listing>) -> Result<Session, Error> {
        let older =
            known.map(|it| &*it.protocol_version).filter(|revision| has_handshake(revision));
        let mut ways = match older {
            Some(revision) => vec![(revision, false), (LATEST, false)],
            None => vec![(LATEST, false), (LATEST_WITH_HANDSHAKE, false)],
        };
        if self.spec.program.is_none() {
            let place = if known.is_some_and(|it| it.uses_sse) { 0 } else { ways.len() };
            ways.insert(place, (older.unwrap_or(LATEST_WITH_HANDSHAKE), true));
        }
        let mut refusal = None;
        for (offer, by_sse) in ways {
            match Box::pin(self.open_by(opening, offer, by_sse)).await {
                Err(error) if error.kind() == ErrorKind::InvalidAgentResponse => {
                    refusal = refusal.or(Some(error))
                }
                opened => return opened,
            }
        }
        Err(refusal.unwrap_or_else(|| not_mcp("it takes no handshake")))
    }

    async fn open_by(
        &self,
        opening: &Opening,
        offer: &str,
        by_sse: bool,
    ) -> Result<Session, Error> {
        let limit = self.limits.message_bytes;
        if let Some(program) = &self.spec.program {
            return process::open(program, &self.background, limit, (offer, opening)).await;
        }
        let Reference::Url(url) = self.spec.url.parse()? else {
            return Err(invalid("an MCP server needs an http or https URL"));
        };
        let mut call = self
            .spec
            .headers()
            .try_fold(opening.call.clone(), |call, (name, value)| call.with_header(name, value))?;
        if let Some(credential) = self.spec.credential(opening.level) {
            call = call.with_credential(&credential, &AgentCard::default())?;
        }
        let (http, tokens) =
            (self.connection.http.clone(), self.connection.tokens(opening.level).cloned());
        let endpoint = Endpoint { http, url, headers: call.to_send().0.clone(), tokens, limit };
        let (closed, list_changed) =
            (self.background.stop_token(), Arc::clone(&opening.list_changed));
        let channel = match by_sse {
            true => events::open_sse(endpoint, closed, list_changed).await?,
            false => Channel::new(Link::Http(HttpLink::new(endpoint)), closed, list_changed),
        };
        Session::open(channel, offer, opening.abilities).await
    }

    /// `revision` is set once the request may have been sent.
    async fn relay(
        &self,
        target: Target<'_>,
        relay: Relay<'_>,
        headers: HeaderMap,
        revision: &mut Option<String>,
    ) -> Result<(McpResult, bool), Failure> {
        let waiting = relay.client.waiting.lock().take();
        if let Some(waiting) = waiting {
            let session = Arc::clone(&waiting.session);
            *revision = Some(session.revision.clone());
            return relay.result(&session, Box::pin(waiting.answer(relay.params)).await?).await;
        }
        let mut is_first = true;
        loop {
            let session = self
                .session(target, self.allowed(relay.client.declared))
                .await
                .map_err(Failure::NotSent)?;
            *revision = Some(session.revision.clone());
            let exchange =
                session.relay(relay.params, headers.clone(), relay.client.session.clone());
            match relay.result(&session, exchange).await {
                // The server had lost the session, and so has not run the request.
                Err(Failure::NotSent(_)) if std::mem::take(&mut is_first) => {}
                outcome => return outcome,
            }
        }
    }

    /// A server reports most failures as results, and may repeat its credential in them.
    fn hide_secrets_in(&self, target: Target<'_>, result: &mut McpResult) {
        let hidden = |text: &str| {
            let error =
                self.connection.without_callers_tokens(target, Error::new(ErrorKind::Other, text));
            self.connection.hide_secrets(&self.spec, error).message().to_owned()
        };
        for text in result.blocks.iter_mut().filter_map(|block| block.get_mut("text")) {
            if let serde_json::Value::String(text) = text {
                *text = hidden(text);
            }
        }
        // Written anew, so that the server's choice of escapes hides nothing.
        let has_secret = |text: String| hidden(&text) != text;
        result.data.take_if(|data| {
            data.to::<serde_json::Value>().map_or(true, |it| has_secret(it.to_string()))
        });
    }
}

/// A result, or why there is none; and the revision that was spoken, if the request was sent.
pub(crate) type ServerReply = (Result<McpResult, Error>, Option<String>);

impl Backend for McpServer {
    type Request = ServerRequest;
    type Reply = ServerReply;

    async fn call(
        &self,
        target: Target<'_>,
        request: ServerRequest,
    ) -> Result<ServerReply, Failure> {
        let ServerRequest { mut params, left, client, .. } = request;
        let call = self.connection.with_callers_tokens(target).await?;
        let target = Target { call: &call, ..target };
        let (headers, mut revision) = (add_context(target, &mut params), None);
        let (abilities, time_limit) = (self.allowed(client.abilities), target.entry.timeout());
        let relay = Relay { params: &params, client: &client, abilities, time_limit };
        let outcome = tokio::select! {
            // A tool must not run for a caller that left during the handshake.
            biased;
            error = left => Err(error),
            outcome = self.relay(target, relay, headers, &mut revision) => Ok(outcome),
        };
        let sanitize = |error| {
            let error = self.connection.without_callers_tokens(target, error);
            self.connection.sanitize_error(target.entry, error)
        };
        let result = match outcome {
            Ok(Ok((mut result, was_repaired))) => {
                if was_repaired {
                    target.call.notes().repairs.add(Repair::InvalidText);
                }
                if result.is_error == Some(true) {
                    self.hide_secrets_in(target, &mut result);
                }
                Ok(result)
            }
            Ok(Err(Failure::NotSent(error))) => {
                return Err(Failure::NotSent(unreachable(target.entry, sanitize(error))));
            }
            Ok(Err(failure)) => Err(sanitize(failure.into())),
            Err(left) => Err(left),
        };
        Ok((result, revision))
    }

    /// Only a live server that accepts our credential completes a handshake.
    async fn probe(&self, entry: &Entry, _: &Policy) -> Vec<Evidence> {
        let (Some(listing), opening) = (entry.listing(), Opening::default()) else {
            return Vec::new();
        };
        let opened = self.within_handshake_timeout(self.open(&opening, Some(listing))).await;
        let outcome =
            opened.map_or_else(|error| probe::of_failure(&self.spec, &error), |_| Ok(None));
        vec![Evidence::new(EvidenceKind::Probe, outcome)]
    }
}

/// Puts the call's trace context and tokens in `_meta`. Returns them as headers too, where a server's
/// middleware looks for them, with the arguments that the tool wants in headers.
fn add_context(target: Target<'_>, params: &mut Params) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (header, key) in META_KEYS {
        if let Some(value) = target.call.to_send().0.get(header) {
            params.meta.insert(key.into(), to_json(&value.to_str().unwrap_or_default()));
            headers.insert(HeaderName::from_static(header), value.clone());
        }
    }
    let item =
        target.entry.offers().and_then(|offers| offers.get(params.method.list(), &params.name));
    if let Some(tool) = item.filter(|item| !item.header_arguments.is_empty()) {
        headers.extend(argument_headers(&tool.header_arguments, &params.arguments_value()));
    }
    headers
}

/// Hides from a caller why a session could not be opened, since that names the operator's hosts.
fn unreachable(entry: &Entry, error: Error) -> Error {
    if matches!(error.kind(), ErrorKind::GatewayCredential | ErrorKind::RateLimited)
        || matches!(error.received_as(), Some("401" | "403"))
    {
        return error;
    }
    let name = &entry.name;
    let message = format!(
        "the server {name} cannot be reached; an operator can see why with `attache agent refresh {name}`"
    );
    error.restated(ErrorKind::Unavailable, message)
}

fn too_slow(time_limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("the server did not answer within {time_limit:?}"))
}
