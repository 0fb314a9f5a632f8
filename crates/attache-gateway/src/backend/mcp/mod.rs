//! An MCP server as a backend. Each caller has a session of its own with it.

mod http;
mod pool;
mod process;
mod progress;
mod session;
mod text;

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::codec::Repair;
use attache_protocol::{AgentCard, Error, ErrorKind};
use attache_store::Leg;
use attache_transport::internal::{Failure, Reference};
use attache_transport::{Call, Limits};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ContentBlock, Implementation, ProtocolVersion,
    RequestMetaObject,
};

use self::http::GuardedClient;
use self::pool::SessionPool;
pub(crate) use self::progress::ProgressSender;
use self::session::Session;
use self::text::TextRepairs;
use super::principal::IDENTITY_HEADER;
use super::{Backend, Connection, Principal, Target, forwarded, probe};
use crate::background::Background;
use crate::problem::invalid;
use crate::registry::{Entry, Evidence, EvidenceKind, Listing};
use crate::settings::{AgentSpec, Disclosure, Policy};
use crate::vault::fingerprint;

pub(crate) const DELEGATION_META: &str = "attache/delegation";
/// The headers that differ from call to call, each with its key in `_meta`. They travel there
/// because a session's headers are fixed, and a stdio server has none.
const META_KEYS: [(&str, &str); 5] = [
    ("traceparent", "traceparent"),
    ("tracestate", "tracestate"),
    ("baggage", "baggage"),
    ("attache-delegation", DELEGATION_META),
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
    /// By a hash of the caller, its level and the credential that it forwards.
    sessions: Mutex<SessionPool<Session>>,
}

/// A call of one of a server's tools.
pub(crate) struct ToolRequest {
    pub(crate) params: CallToolRequestParams,
    /// Completes when the caller has left, with the error for the receipt.
    pub(crate) left: BoxFuture<'static, Error>,
    pub(crate) progress: Arc<ProgressSender>,
}

impl McpServer {
    pub(super) fn new(
        spec: Arc<AgentSpec>,
        connection: Arc<Connection>,
        limits: Limits,
        background: Background,
    ) -> Self {
        let capacity = if spec.program.is_some() { MAX_PROCESSES } else { MAX_SESSIONS };
        Self {
            spec,
            connection,
            limits,
            background,
            sessions: Mutex::new(SessionPool::new(capacity)),
        }
    }

    /// What the server offers now, read in a session of the gateway's own.
    pub(crate) async fn list(&self) -> Result<Listing, Error> {
        let read = async {
            let session = self.open(Disclosure::Public, Call::default(), None).await?;
            session.listing(self.limits.card_bytes).await
        };
        self.within_handshake_timeout(read).await
    }

    pub(crate) fn close_idle_sessions(&self) {
        self.sessions.lock().clear_idle(Instant::now());
    }

    /// The revision that the caller's session speaks, for the receipt of a call that was sent.
    pub(crate) fn revision_for(&self, target: Target<'_>) -> Option<ProtocolVersion> {
        let session = self.sessions.lock().peek(&session_key(target));
        let listed = || target.entry.listing().map(|listing| listing.protocol_version.clone());
        session.map(|session| session.revision.clone()).or_else(listed)
    }

    /// The caller's session, which its first call opens.
    async fn session(&self, target: Target<'_>) -> Result<Arc<Session>, Error> {
        let known =
            target.entry.listing().ok_or_else(|| not_mcp("its tools have not been read"))?;
        let slot =
            self.sessions.lock().take(session_key(target), Instant::now(), Session::is_closed)?;
        let open = async {
            let with = |call: Call, (name, value): &(String, String)| call.with_header(name, value);
            let call = forwarded(target.call).0.iter().try_fold(Call::default(), with)?;
            let session = self.open(target.level, call, Some(&known.protocol_version)).await?;
            // The transport learns from the list which arguments also go in headers.
            if known.has_header_arguments() {
                session.listing(self.limits.card_bytes).await?;
            }
            Ok(Arc::new(session))
        };
        self.within_handshake_timeout(slot.get_or_try_init(|| open)).await.cloned()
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

    async fn open(
        &self,
        level: Disclosure,
        mut call: Call,
        known: Option<&ProtocolVersion>,
    ) -> Result<Session, Error> {
        let limit = self.limits.message_bytes;
        if let Some(program) = &self.spec.program {
            return negotiate(known, |offer| {
                process::open(program, &self.background, limit, offer)
            })
            .await;
        }
        let Reference::Url(url) = self.spec.url.parse()? else {
            return Err(invalid("an MCP server needs an http or https URL"));
        };
        call = self
            .spec
            .headers()
            .try_fold(call, |call, (name, value)| call.with_header(name, value))?;
        if let Some(credential) = self.spec.credential(level) {
            call = call.with_credential(&credential, &AgentCard::default())?;
        }
        let client = GuardedClient {
            http: self.connection.http.clone(),
            url,
            headers: call.to_send().0.clone(),
            tokens: self.connection.tokens(level).cloned(),
            repairs: TextRepairs::default(),
            limit,
        };
        negotiate(known, |offer| {
            Session::open(client.clone().transport(), client.repairs.clone(), offer)
        })
        .await
    }

    /// A server reports most failures as results, and may repeat its credential in them.
    fn hide_secrets_in(&self, target: Target<'_>, result: &mut CallToolResult) {
        let hidden = |text: &str| {
            let error =
                self.connection.without_callers_tokens(target, Error::new(ErrorKind::Other, text));
            self.connection.hide_secrets(&self.spec, error).message().to_owned()
        };
        for block in &mut result.content {
            if let ContentBlock::Text(block) = block {
                block.text = hidden(&block.text);
            }
        }
        result.structured_content.take_if(|fields| {
            let text = fields.to_string();
            hidden(&text) != text
        });
    }
}

impl Backend for McpServer {
    type Request = ToolRequest;
    type Reply = CallToolResult;

    async fn call(
        &self,
        target: Target<'_>,
        request: ToolRequest,
    ) -> Result<CallToolResult, Failure> {
        let ToolRequest { mut params, mut left, progress } = request;
        let call = self.connection.with_callers_tokens(target).await?;
        let target = Target { call: &call, ..target };
        let sanitize_error = |error| {
            let error = self.connection.without_callers_tokens(target, error);
            self.connection.sanitize_error(target.entry, error)
        };
        params.meta = Some(meta_of(target.call));
        let session = tokio::select! {
            biased;
            // A tool must not run for a caller that left during the handshake.
            error = &mut left => Err(error),
            session = self.session(target) => session.map_err(|error| unreachable(target.entry, sanitize_error(error))),
        };
        let session = session.map_err(Failure::NotSent)?;
        let repairs_before = session.repairs.count();
        let mut result = match session.call(params, target.entry.timeout(), left, &progress).await {
            Ok(Ok(result)) => result,
            Ok(Err(error)) => return Err(Failure::after_sending(sanitize_error(error))),
            Err(left) => return Err(Failure::MaybeApplied(left)),
        };
        // A session may carry several calls at once, so the result must show the repair too.
        if session.repairs.count() > repairs_before
            && serde_json::json!(result).to_string().contains('\u{fffd}')
        {
            target.call.notes().repairs.add(Repair::InvalidText);
        }
        if result.is_error == Some(true) {
            self.hide_secrets_in(target, &mut result);
        }
        Ok(result)
    }

    /// Only a live server that accepts our credential completes a handshake.
    async fn probe(&self, entry: &Entry, _: &Policy) -> Vec<Evidence> {
        let Some(listing) = entry.listing() else { return Vec::new() };
        let open = self.open(Disclosure::Public, Call::default(), Some(&listing.protocol_version));
        let opened = self.within_handshake_timeout(open).await;
        let outcome =
            opened.map_or_else(|error| probe::of_failure(&self.spec, &error), |_| Ok(None));
        vec![Evidence::new(EvidenceKind::Probe, outcome)]
    }
}

fn session_key(target: Target<'_>) -> [u8; 32] {
    let user = target.principal.and_then(Principal::user);
    let who = serde_json::json!([target.caller, target.level, forwarded(target.call).0, user]);
    fingerprint(who.to_string())
}

fn meta_of(call: &Call) -> RequestMetaObject {
    let mut meta = RequestMetaObject::new();
    for (header, key) in META_KEYS {
        if let Some(value) = call.to_send().0.get(header) {
            meta.insert(key.into(), value.to_str().unwrap_or_default().into());
        }
    }
    meta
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

/// Offers the newest revision unless the server is known to be older. An older server may refuse
/// that offer in any way, or die of it, so the handshake then gets a connection of its own.
async fn negotiate<F: Future<Output = Result<Session, Error>>>(
    known: Option<&ProtocolVersion>,
    open: impl Fn(ProtocolVersion) -> F,
) -> Result<Session, Error> {
    let (first, second) = match known {
        Some(known) if known.has_initialize() => (known.clone(), ProtocolVersion::LATEST),
        _ => (ProtocolVersion::LATEST, ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    match open(first).await {
        Err(error) if error.kind() == ErrorKind::InvalidAgentResponse => open(second).await,
        opened => opened,
    }
}

fn too_slow(time_limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("the server did not answer within {time_limit:?}"))
}

fn not_mcp(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    Error::new(ErrorKind::InvalidAgentResponse, format!("the answer is not MCP: {cause:.300}"))
}

/// One side of a call, as a receipt names it.
pub(crate) fn leg(revision: &ProtocolVersion) -> Leg {
    // A peer's own words must not get into receipts and metrics.
    let known = ProtocolVersion::KNOWN_VERSIONS.iter().find(|known| *known == revision);
    Leg { binding: "MCP".into(), version: known.map_or("other", |known| known.as_str()).into() }
}

pub(crate) fn implementation() -> Implementation {
    Implementation::new("attache", env!("CARGO_PKG_VERSION"))
}
