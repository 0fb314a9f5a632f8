//! A registered MCP server, and each caller's own session with it.

mod http;
mod listing;
mod process;
mod seats;
mod session;

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{AgentCard, Error, ErrorKind};
use attache_transport::internal::{Http, Reference};
use attache_transport::{Call, Limits};
use parking_lot::Mutex;
use rmcp::model::ProtocolVersion;

pub(crate) use listing::Listing;
pub(crate) use session::Session;

use self::http::Guarded;
use self::process::Lifetime;
use self::seats::Seats;
use crate::pipeline::{Upstream, without_secrets};
use crate::problem::invalid;
use crate::registry::Link;
use crate::vault::fingerprint;
use crate::{AgentSpec, Disclosure, Gateway};

const MOST_SESSIONS: usize = 1024;
const MOST_PROCESSES: usize = 32;
const HTTP_PATIENCE: Duration = Duration::from_secs(15);
/// A launcher such as `npx` may have to fetch the program first.
const PROCESS_PATIENCE: Duration = Duration::from_mins(1);

pub(crate) struct Server {
    spec: AgentSpec,
    http: Http,
    limits: Limits,
    lifetime: Lifetime,
    /// By a hash of the caller, its level and the credential that it forwards.
    seats: Mutex<Seats<Session>>,
}

impl Server {
    pub(crate) fn new(gateway: &Gateway, spec: &AgentSpec, http: &Http) -> Self {
        let lifetime =
            Lifetime { stopping: gateway.stopping.clone(), loose_ends: gateway.loose_ends.clone() };
        let limits = gateway.settings.limits();
        let most = if spec.command.is_empty() { MOST_SESSIONS } else { MOST_PROCESSES };
        let seats = Mutex::new(Seats::new(most));
        Self { spec: spec.clone(), http: http.clone(), limits, lifetime, seats }
    }

    /// What the server offers now, read in a session that no caller has a part in.
    pub(crate) async fn list(&self, link: &Link) -> Result<Listing, Error> {
        let read = async {
            let session = self.open(link, Disclosure::Public, Call::default(), None).await?;
            session.listing(self.limits.card_bytes).await
        };
        self.patiently(link, read).await
    }

    /// Only a live server that accepts our credential completes a handshake.
    pub(crate) async fn greet(&self, link: &Link, known: &ProtocolVersion) -> Result<(), Error> {
        self.patiently(link, self.open(link, Disclosure::Public, Call::default(), Some(known)))
            .await
            .map(drop)
    }

    /// The caller's session, which its first call opens.
    pub(crate) async fn session(
        &self,
        upstream: &Upstream,
        known: &Listing,
    ) -> Result<Arc<Session>, Error> {
        let forwarded = upstream.forwarded().0;
        let key = serde_json::json!([upstream.caller(), upstream.level(), forwarded]);
        let seat = self.seats.lock().take(
            fingerprint(key.to_string()),
            Instant::now(),
            Session::is_closed,
        )?;
        let open = async {
            let with = |call: Call, (name, value): &(String, String)| call.with_header(name, value);
            let call = forwarded.iter().try_fold(Call::default(), with)?;
            let (link, revision) = (&upstream.entry().link, Some(&known.protocol_version));
            let session = self.open(link, upstream.level(), call, revision).await?;
            // The transport learns from the list which arguments also go in headers.
            if known.has_header_arguments() {
                session.listing(self.limits.card_bytes).await?;
            }
            Ok(Arc::new(session))
        };
        self.patiently(&upstream.entry().link, seat.get_or_try_init(|| open)).await.cloned()
    }

    pub(crate) fn close_idle_sessions(&self) {
        self.seats.lock().clear_idle(Instant::now());
    }

    /// Bounds the wait for a handshake, and keeps secrets out of its error.
    async fn patiently<T>(
        &self,
        link: &Link,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let usual = if self.spec.command.is_empty() { HTTP_PATIENCE } else { PROCESS_PATIENCE };
        let patience = self.spec.timeout.map_or(usual, |timeout| timeout.0.min(usual));
        let done = tokio::time::timeout(patience, Box::pin(work)).await;
        done.unwrap_or_else(|_| Err(too_slow(patience)))
            .map_err(|error| without_secrets(error, &self.spec))
            .map_err(|error| {
                link.keeper(Disclosure::Public)
                    .iter()
                    .fold(error, |error, keeper| keeper.hide_token(error))
            })
    }

    async fn open(
        &self,
        link: &Link,
        level: Disclosure,
        mut call: Call,
        known: Option<&ProtocolVersion>,
    ) -> Result<Session, Error> {
        if !self.spec.command.is_empty() {
            let limit = self.limits.message_bytes;
            return negotiate(known, |greeting| {
                process::open(&self.spec, &self.lifetime, limit, greeting)
            })
            .await;
        }
        let Reference::Url(url) = self.spec.url.parse()? else {
            return Err(invalid("an MCP server needs an http or https URL"));
        };
        if let Some(credential) = self.spec.credential(level) {
            call = call.with_credential(&credential, &AgentCard::default())?;
        }
        let client = Guarded {
            http: self.http.clone(),
            url,
            headers: call.to_send().0.clone(),
            keeper: link.keeper(level).cloned(),
            limit: self.limits.message_bytes,
        };
        negotiate(known, |greeting| Session::open(client.clone().transport(), greeting)).await
    }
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

fn too_slow(patience: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("the server did not answer within {patience:?}"))
}

fn not_mcp(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    Error::new(ErrorKind::InvalidAgentResponse, format!("the answer is not MCP: {cause:.300}"))
}
