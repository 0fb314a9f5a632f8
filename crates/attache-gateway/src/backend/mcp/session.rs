//! A session with a server: the handshake of its revision, and requests in that revision's form.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Json};
use http::{HeaderMap, HeaderValue, Method};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use super::channel::{Channel, Exchange, Link};
use super::events::{EventStream, Resume};
use crate::mcp::*;

/// An older server may not answer `server/discover` at all.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(8);
/// A program that is slow to start must not be taken for such a server.
const PROCESS_DISCOVERY_TIMEOUT: Duration = Duration::from_secs(30);
/// Some servers send the head of an event stream only with its first event.
const LISTEN_TIMEOUT: Duration = Duration::from_millis(250);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it ends the session, and the process of a stdio server.
pub(super) struct Session {
    channel: Arc<Channel>,
    abilities: Abilities,
    pub(super) revision: String,
    /// The result of the handshake, in which the server describes itself.
    pub(super) description: Value,
    _open: DropGuard,
}

impl Session {
    /// `offer` is the revision to ask for first.
    pub(super) async fn open(
        channel: Arc<Channel>,
        offer: &str,
        abilities: Abilities,
    ) -> Result<Self, Error> {
        let _open = channel.closed.clone().drop_guard();
        let mut session =
            Self { channel, abilities, revision: offer.into(), description: Value::Null, _open };
        if !has_handshake(offer) {
            if session.discover().await? {
                return Ok(session);
            }
            session.revision = LATEST_WITH_HANDSHAKE.into();
        }
        session.initialize().await.map(|()| session)
    }

    /// Returns whether the server speaks the latest revision.
    async fn discover(&mut self) -> Result<bool, Error> {
        let is_process = matches!(self.channel.link, Link::Stdio(_));
        let limit = if is_process { PROCESS_DISCOVERY_TIMEOUT } else { DISCOVERY_TIMEOUT };
        match timeout(limit, self.ask("server/discover", Fields::new())).await {
            Ok(Ok(found)) => self.description = found.to().unwrap_or_default(),
            Ok(Err(error)) if !is_refusal_of_protocol(&error) => return Err(error),
            _ => {}
        }
        let listed = self.description["supportedVersions"].as_array();
        if !listed.is_some_and(|revisions| revisions.contains(&json!(LATEST))) {
            return Ok(false);
        }
        if let Some(info) = self.description["_meta"].get(SERVER_META).cloned() {
            self.description["serverInfo"] = info;
        }
        Ok(true)
    }

    async fn initialize(&mut self) -> Result<(), Error> {
        let params = Fields::from([
            ("protocolVersion".into(), to_json(&self.revision)),
            ("capabilities".into(), to_json(&self.abilities.capabilities())),
            ("clientInfo".into(), to_json(&implementation())),
        ]);
        let refused = |error: Error| match error.kind() {
            ErrorKind::InvalidAgentResponse => error,
            _ if is_refusal_of_protocol(&error) => {
                not_mcp(format_args!("it refuses the handshake: {}", error.message()))
            }
            _ => error,
        };
        self.description =
            self.ask("initialize", params).await.map_err(refused)?.to().unwrap_or_default();
        let revision = self.description["protocolVersion"].as_str().filter(|it| it.len() <= 32);
        self.revision = revision.ok_or_else(|| not_mcp("it names no protocol revision"))?.into();
        if let Link::Http(link) = &self.channel.link {
            link.revision.get_or_init(|| encode_header(&self.revision));
        }
        self.channel.tell(notification("notifications/initialized", &json!({}))).await
    }

    /// Opens the stream on which a server of Streamable HTTP sends what belongs to no request, such as pings.
    pub(super) async fn listen(&self) {
        let Link::Http(link) = &self.channel.link else { return };
        if link.session.get().is_none() {
            return;
        }
        let (link, channel, (opened, is_open)) =
            (Arc::clone(link), Arc::clone(&self.channel), tokio::sync::oneshot::channel::<()>());
        tokio::spawn(channel.closed.clone().run_until_cancelled_owned(async move {
            let body = link.listen(None).await;
            drop(opened);
            // A server need not offer one.
            if let Ok(body) = body {
                EventStream::new(link, body, Resume::Always).sort_into(&channel).await;
            }
        }));
        let _ = timeout(LISTEN_TIMEOUT, is_open).await;
    }

    pub(super) fn is_closed(&self) -> bool {
        let is_lost =
            matches!(&self.channel.link, Link::Http(link) if link.is_lost.load(Ordering::Relaxed));
        is_lost || self.channel.closed.is_cancelled()
    }

    pub(super) fn uses_sse(&self) -> bool {
        matches!(self.channel.link, Link::Sse(_))
    }

    /// A request of the gateway's own.
    pub(super) async fn ask(&self, method: &'static str, params: Fields) -> Result<Json, Error> {
        self.begin(self.channel.new_id(), method, (params, Fields::new()), HeaderMap::new(), None)
            .result()
            .await
    }

    /// A caller's request. `client` is that caller's session at `/mcp`.
    pub(super) fn relay(
        &self,
        params: &Params,
        mut headers: HeaderMap,
        client: Option<String>,
    ) -> Exchange {
        let (id, mut meta) = (self.channel.new_id(), params.meta.clone());
        // Progress is a sign of life, so it is asked for even if the caller wants none.
        meta.insert("progressToken".into(), to_json(&id));
        if !has_handshake(&self.revision) && !params.method.completes() {
            headers.insert(NAME_HEADER, encode_header(&params.id()));
        }
        let mut exchange =
            self.begin(id, params.method.name(), (params.fields(), meta), headers, client);
        // In the latest revision, closing a request's stream says the same.
        exchange.must_cancel =
            has_handshake(&self.revision) || matches!(self.channel.link, Link::Stdio(_));
        exchange
    }

    fn begin(
        &self,
        id: u64,
        method: &'static str,
        (mut params, mut meta): (Fields, Fields),
        mut headers: HeaderMap,
        client: Option<String>,
    ) -> Exchange {
        if !has_handshake(&self.revision) {
            meta.insert(REVISION_META.into(), to_json(&LATEST));
            meta.insert(CAPABILITIES_META.into(), to_json(&self.abilities.capabilities()));
            meta.insert(format!("{PROTOCOL_META}clientInfo"), to_json(&implementation()));
            headers.insert(REVISION_HEADER, HeaderValue::from_static(LATEST));
            headers.insert(METHOD_HEADER, HeaderValue::from_static(method));
        }
        if !meta.is_empty() {
            params.insert("_meta".into(), to_json(&meta));
        }
        self.channel.begin((id, method, &to_json(&params)), headers, client)
    }
}

/// Whether the server was reached and took the credential, but not the request.
fn is_refusal_of_protocol(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), InvalidAgentResponse | InvalidParams | MethodNotFound | Other)
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Link::Http(link) = &self.channel.link
            && link.session.get().is_some()
            && !self.is_closed()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let link = Arc::clone(link);
            runtime.spawn(timeout(CLOSE_TIMEOUT, async move {
                link.send(Method::DELETE, HeaderMap::new(), String::new()).await.map(drop)
            }));
        }
    }
}
