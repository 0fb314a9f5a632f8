//! Streamable HTTP for `rmcp`'s client, through the egress guard.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::{AnswerBody, Http, SseReader, read_body};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::common::client_side_sse::FixedInterval;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
    StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::Sse;
use url::Url;

use super::{META_KEYS, TextRepairs, not_mcp};
use crate::backend::tokens::TokenCache;
use crate::problem::{internal, invalid};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

type Headers = HashMap<HeaderName, HeaderValue>;
type Failure = StreamableHttpError<Error>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

#[derive(Clone)]
pub(super) struct GuardedClient {
    pub(super) http: Http,
    pub(super) url: Url,
    /// The gateway's fixed credential, or the caller's forwarded one.
    pub(super) headers: HeaderMap,
    pub(super) tokens: Option<Arc<TokenCache>>,
    pub(super) repairs: TextRepairs,
    pub(super) limit: usize,
}

impl GuardedClient {
    pub(super) fn transport(self) -> StreamableHttpClientTransport<Self> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        // A caller's slow tools must not hold up its others; its own limits bound them.
        config.max_concurrent_requests = 1 << 15;
        let mut retries = FixedInterval::default();
        retries.max_times = Some(2);
        config.retry_config = Arc::new(retries);
        StreamableHttpClientTransport::with_client(self, config)
    }

    async fn send(
        &self,
        method: Method,
        session: Option<&str>,
        extra: Headers,
        body: Bytes,
    ) -> Result<Response<AnswerBody>, Error> {
        let value = |text: &str| HeaderValue::from_str(text).map_err(not_mcp);
        let mut headers = self.headers.clone();
        headers.extend(extra);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if !body.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        headers.extend(session.map(value).transpose()?.map(|id| (SESSION, id)));
        let mut token = None;
        if let Some(tokens) = &self.tokens {
            let token = token.insert(tokens.token_without_card().await?);
            headers.insert(AUTHORIZATION, value(&format!("Bearer {token}"))?);
        }
        let request = Request::builder().method(method).uri(self.url.as_str());
        let request = request.body(Full::new(body));
        let mut request = request.map_err(|_| invalid("the server's URL cannot be used"))?;
        *request.headers_mut() = headers;
        let response = self.http.send_within_origin(request).await?;
        if let (401, Some(tokens), Some(token)) = (response.status().as_u16(), &self.tokens, token)
        {
            tokens.refused(&token);
        }
        Ok(response)
    }

    fn events(&self, body: AnswerBody) -> Events {
        let start = (body, SseReader::new(self.limit), self.repairs.clone());
        let broke =
            |error: Box<dyn std::error::Error + Send + Sync>| sse_stream::Error::Body(error);
        let events = stream::try_unfold(start, move |(mut body, mut reader, repairs)| async move {
            loop {
                if let Some(event) = reader.next_event().map_err(|error| broke(error.into()))? {
                    let event = Sse {
                        event: Some(event.name).filter(|name| !name.is_empty()),
                        data: Some(
                            String::from_utf8_lossy(&repairs.repair(event.data.into())).into(),
                        ),
                        id: event.id,
                        retry: None,
                    };
                    return Ok(Some((event, (body, reader, repairs))));
                }
                let Some(frame) = body.frame().await else { return Ok(None) };
                let frame = frame.map_err(|error| broke(error.into()))?;
                reader.feed(frame.into_data().unwrap_or_default());
            }
        });
        events.boxed()
    }
}

/// A server's HTTP middleware looks for these in headers, and never sees `_meta`.
fn headers_from_meta(message: &ClientJsonRpcMessage) -> Headers {
    let ClientJsonRpcMessage::Request(sent) = message else { return Headers::new() };
    let ClientRequest::CallToolRequest(call) = &sent.request else { return Headers::new() };
    let header = |(name, key)| {
        let value = call.params.meta.as_ref()?.get(key)?.as_str()?.parse().ok()?;
        Some((HeaderName::from_static(name), value))
    };
    META_KEYS.into_iter().filter_map(header).collect()
}

fn header(response: &Response<AnswerBody>, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_stream(response: &Response<AnswerBody>) -> bool {
    let kind = header(response, CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
    response.status().is_success() && kind.starts_with("text/event-stream")
}

fn refusal(status: http::StatusCode) -> Error {
    let kind = match status.as_u16() {
        401 => ErrorKind::Unauthenticated,
        403 => ErrorKind::PermissionDenied,
        413 => ErrorKind::TooLarge,
        429 => ErrorKind::RateLimited,
        502..=504 => ErrorKind::Unavailable,
        _ => {
            let advice = "give the URL of a Streamable HTTP endpoint, which often ends in /mcp";
            return not_mcp(format_args!("it is a plain {status}; {advice}"))
                .with_received_as(status.as_str());
        }
    };
    Error::new(kind, format!("the server answered {status}")).with_received_as(status.as_str())
}

impl StreamableHttpClient for GuardedClient {
    type Error = Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        headers.extend(headers_from_meta(&message));
        let body = serde_json::to_vec(&message).map_err(internal).map_err(Failure::Client)?;
        let sent = self.send(Method::POST, session.as_deref(), headers, body.into());
        let mut response = sent.await.map_err(Failure::Client)?;
        let (status, given) = (response.status(), header(&response, SESSION).map(str::to_owned));
        let request = match (status.as_u16(), message) {
            (404, _) if session.is_some() => return Err(Failure::SessionExpired),
            (401 | 403 | 429, _) => return Err(Failure::Client(refusal(status))),
            (_, ClientJsonRpcMessage::Request(request)) => request.id,
            (200..300, _) => return Ok(StreamableHttpPostResponse::Accepted),
            _ => return Err(Failure::Client(refusal(status))),
        };
        if is_stream(&response) {
            return Ok(StreamableHttpPostResponse::Sse(self.events(response.into_body()), given));
        }
        let body = read_body(response.body_mut(), self.limit, BODY_TIMEOUT).await;
        match serde_json::from_slice(&self.repairs.repair(body.map_err(Failure::Client)?)) {
            // A server that refuses a request unread cannot name its id.
            Ok(ServerJsonRpcMessage::Error(refused)) => {
                let error = ServerJsonRpcMessage::error(refused.error, Some(request));
                Ok(StreamableHttpPostResponse::Json(error, None))
            }
            Ok(answer @ ServerJsonRpcMessage::Response(_)) if status.is_success() => {
                Ok(StreamableHttpPostResponse::Json(answer, given))
            }
            _ => Err(Failure::Client(refusal(status))),
        }
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        let sent = self.send(Method::DELETE, Some(&session), headers, Bytes::new());
        sent.await.map(drop).map_err(Failure::Client)
    }

    /// Only to resume a call's stream: nothing that a server says unasked is relayed.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Result<Events, Failure> {
        let last = last_event_id.and_then(|id| id.parse().ok());
        let last = last.ok_or(Failure::ServerDoesNotSupportSse)?;
        headers.insert(HeaderName::from_static("last-event-id"), last);
        let sent = self.send(Method::GET, session.as_deref(), headers, Bytes::new());
        match sent.await.map_err(Failure::Client)? {
            response if is_stream(&response) => Ok(self.events(response.into_body())),
            response if response.status() == 404 => Err(Failure::SessionExpired),
            _ => Err(Failure::ServerDoesNotSupportSse),
        }
    }
}
