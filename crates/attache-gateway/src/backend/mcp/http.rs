//! The HTTP requests of one session with a server, through the egress guard.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::{
    AnswerBody, Failure, Http, media_type, offload_if_large, read_body,
};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use url::Url;

use super::channel::{Messages, read_messages};
use super::events::{EventStream, Resume};
use crate::backend::tokens::TokenCache;
use crate::mcp::{Message, REVISION_HEADER, SESSION_HEADER, not_mcp};
use crate::problem::invalid;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const PING: &str = r#"{"jsonrpc":"2.0","id":"attache-ping","method":"ping"}"#;

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) http: Http,
    pub(super) url: Url,
    /// The gateway's fixed credential, or the caller's forwarded one.
    pub(super) headers: HeaderMap,
    pub(super) tokens: Option<Arc<TokenCache>>,
    pub(super) limit: usize,
}

pub(super) struct HttpLink {
    pub(super) endpoint: Endpoint,
    /// What `initialize` settled on, if the revision has that.
    pub(super) revision: OnceLock<HeaderValue>,
    pub(super) session: OnceLock<HeaderValue>,
    /// The server no longer knows the session.
    pub(super) is_lost: AtomicBool,
}

impl HttpLink {
    pub(super) fn new(endpoint: Endpoint) -> Arc<Self> {
        let (revision, session, is_lost) = Default::default();
        Arc::new(Self { endpoint, revision, session, is_lost })
    }

    pub(super) async fn send(
        &self,
        method: Method,
        extra: HeaderMap,
        body: String,
    ) -> Result<Response<AnswerBody>, Error> {
        let Endpoint { http, url, headers, tokens, .. } = &self.endpoint;
        let mut headers = headers.clone();
        headers.extend(extra);
        let accepted = if method == Method::GET {
            "text/event-stream"
        } else {
            "application/json, text/event-stream"
        };
        headers.insert(ACCEPT, HeaderValue::from_static(accepted));
        if !body.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        headers.extend(self.revision.get().map(|revision| (REVISION_HEADER, revision.clone())));
        headers.extend(self.session.get().map(|id| (SESSION_HEADER, id.clone())));
        let mut token = None;
        if let Some(tokens) = tokens {
            let token = token.insert(Box::pin(tokens.token_without_card()).await?);
            headers.insert(AUTHORIZATION, format!("Bearer {token}").parse().map_err(not_mcp)?);
        }
        let request =
            Request::builder().method(method).uri(url.as_str()).body(Full::new(body.into()));
        let mut request = request.map_err(|_| invalid("the server's URL cannot be used"))?;
        *request.headers_mut() = headers;
        let response = http.send_within_origin(request).await?;
        if let (401, Some(tokens), Some(token)) = (response.status().as_u16(), tokens, token) {
            tokens.refused(&token);
        }
        Ok(response)
    }

    pub(super) async fn tell(&self, text: String, headers: HeaderMap) -> Result<(), Error> {
        let status = self.send(Method::POST, headers, text).await?.status();
        if status.is_success() { Ok(()) } else { Err(refusal(status)) }
    }

    /// Posts a request, and gives all that comes back.
    pub(super) fn ask(self: Arc<Self>, text: String, headers: HeaderMap) -> Messages {
        stream::once(self.answer_to(text, headers)).try_flatten().boxed()
    }

    async fn answer_to(
        self: Arc<Self>,
        text: String,
        headers: HeaderMap,
    ) -> Result<Messages, Failure> {
        // Every request but `initialize` names its revision.
        let is_handshake = self.revision.get().is_none() && !headers.contains_key(REVISION_HEADER);
        let mut response =
            self.send(Method::POST, headers, text).await.map_err(Failure::after_sending)?;
        let (status, refused) =
            (response.status(), |status| Failure::after_sending(refusal(status)));
        if self.session.get().is_some() && Box::pin(self.has_lost_session(status)).await {
            self.is_lost.store(true, Ordering::Relaxed);
            return Err(Failure::NotSent(Error::new(
                ErrorKind::Unavailable,
                "the server keeps losing its sessions",
            )));
        }
        if matches!(status.as_u16(), 401 | 403 | 429) {
            return Err(refused(status));
        }
        if let Some(id) =
            response.headers().get(SESSION_HEADER).filter(|_| is_handshake && status.is_success())
        {
            self.session.get_or_init(|| id.clone());
        }
        if is_stream(&response) {
            let resume = if self.revision.get().is_some() || is_handshake {
                Resume::AfterId
            } else {
                Resume::Never
            };
            return Ok(EventStream::new(self, response.into_body(), resume).messages());
        }
        let body = read_body(response.body_mut(), self.endpoint.limit, BODY_TIMEOUT).await;
        let body = body.map_err(Failure::MaybeApplied)?;
        offload_if_large(body.len()).await;
        let is_answer =
            |it: &Message| it.is_response() && (status.is_success() || it.error.is_some());
        match read_messages(&body) {
            Ok(messages) if messages.iter().any(is_answer) => {
                Ok(stream::iter(messages).map(Ok).boxed())
            }
            _ => Err(refused(status)),
        }
    }

    /// The specification says 404, and many servers answer 400. A ping tells that from a bad request.
    async fn has_lost_session(&self, status: StatusCode) -> bool {
        if status != StatusCode::BAD_REQUEST {
            return status == StatusCode::NOT_FOUND;
        }
        let pinged = self.send(Method::POST, HeaderMap::new(), PING.into()).await;
        pinged.is_ok_and(|response| matches!(response.status().as_u16(), 400 | 404))
    }

    /// Opens an event stream by GET, from the start or after an event.
    pub(super) async fn listen(&self, after: Option<&str>) -> Result<AnswerBody, Error> {
        let after = after.and_then(|id| {
            Some((http::HeaderName::from_static("last-event-id"), id.parse().ok()?))
        });
        let response = self.send(Method::GET, HeaderMap::from_iter(after), String::new()).await?;
        if is_stream(&response) {
            Ok(response.into_body())
        } else {
            Err(refusal(response.status()))
        }
    }
}

fn is_stream(response: &Response<AnswerBody>) -> bool {
    response.status().is_success()
        && media_type(response.headers()).eq_ignore_ascii_case("text/event-stream")
}

fn refusal(status: StatusCode) -> Error {
    let kind = match status.as_u16() {
        401 => ErrorKind::Unauthenticated,
        403 => ErrorKind::PermissionDenied,
        413 => ErrorKind::TooLarge,
        429 => ErrorKind::RateLimited,
        502..=504 => ErrorKind::Unavailable,
        _ => {
            let advice = "give the URL of a Streamable HTTP endpoint, which often ends in /mcp, or of an HTTP+SSE one";
            return not_mcp(format_args!("it is a plain {status}; {advice}"))
                .with_received_as(status.as_str());
        }
    };
    Error::new(kind, format!("the server answered {status}")).with_received_as(status.as_str())
}
