//! Encodes an answer, a stream or an error in the caller's dialect, framed as the official clients
//! of that dialect need.

use std::time::Duration;

use attache_protocol::codec::{self, GrpcStatus};
use attache_protocol::{Binding, Dialect, Error, ErrorKind, Event, Operation, Response, Version};
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::header::{
    ACCEPT_ENCODING, ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::body::Frame;
use tokio::time::{Instant, timeout_at};

use super::grpc_request::{self, deadline_exceeded};
use super::receive::wrong_type;
use crate::agent::Reply;
use crate::call::{EXTENSIONS, EXTENSIONS_03, RECEIPT};
use crate::events::Numbered;
use crate::framing::{Body, grpc, media_type};
use crate::offload::Offloadable;
use crate::{Call, Events};

/// Under the idle limits of common proxies. gRPC streams are kept alive by HTTP/2 pings instead.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const EVENT_STREAM: &str = "text/event-stream";

/// Encodes the answer to one request, and holds what it needs of that request.
#[derive(Debug)]
pub struct Responder {
    pub(super) dialect: Dialect,
    pub(super) operation: Option<Operation>,
    /// As JSON text.
    pub(super) rpc_id: Option<Box<str>>,
    pub(super) tenant: String,
    pub(super) needs_post: bool,
    pub(super) has_unknown_encoding: bool,
    peer_is_grpc: bool,
    /// From `grpc-timeout`.
    deadline: Option<Instant>,
}

impl Responder {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            operation: None,
            rpc_id: None,
            tenant: String::new(),
            needs_post: false,
            has_unknown_encoding: false,
            peer_is_grpc: true,
            deadline: None,
        }
    }

    /// Checks the content type of a gRPC request, and takes on its deadline.
    pub(super) fn accept_grpc(&mut self, headers: &HeaderMap) -> Result<(), Error> {
        let media_type = media_type(headers);
        if !matches!(media_type, grpc::MEDIA_TYPE | "application/grpc+proto") {
            self.peer_is_grpc = media_type.starts_with(grpc::MEDIA_TYPE);
            return Err(wrong_type(media_type, grpc::MEDIA_TYPE));
        }
        self.deadline = grpc_request::deadline(headers)?;
        Ok(())
    }

    /// Notes why [`grpc_request::only_message`] failed.
    pub(super) fn note_unread_message(&mut self, error: &Error) {
        self.has_unknown_encoding = error.kind() == ErrorKind::MethodNotFound;
    }

    pub(super) fn check_deadline(&self) -> Result<(), Error> {
        let has_passed = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        if has_passed { Err(deadline_exceeded()) } else { Ok(()) }
    }

    /// Drops `work` at the caller's deadline, as if the caller had left.
    pub async fn within_deadline<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let Some(deadline) = self.deadline else { return work.await };
        Box::pin(timeout_at(deadline, work)).await.unwrap_or_else(|_| Err(deadline_exceeded()))
    }

    /// The caller's dialect, as far as the request showed it.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The tenant of a gRPC request that could be decoded, valid or not.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// `None` if the request did not get as far as naming one.
    pub fn operation(&self) -> Option<Operation> {
        self.operation
    }

    /// Encodes `reply`, and adds the receipt and the activated extensions of `call` as headers.
    pub fn respond(self, call: &Call, reply: Result<Reply, Error>) -> http::Response<Body> {
        let old = self.dialect.version == Version::V0_3;
        let mut response = match reply {
            Ok(Reply::One(answer)) => self.answer(&answer),
            Ok(Reply::Stream(events)) => self.stream(events),
            Err(error) => self.refusal(&error),
        };
        let notes = call.notes();
        let headers = response.headers_mut();
        if let Some(id) = notes.receipt.as_deref().and_then(|id| id.parse().ok()) {
            headers.insert(RECEIPT, id);
        }
        if !notes.activated.is_empty()
            && let Ok(list) = notes.activated.join(",").parse()
        {
            headers.insert(if old { EXTENSIONS_03 } else { EXTENSIONS }, list);
        }
        response
    }

    pub(super) fn with_body(&self, body: Body) -> http::Response<Body> {
        let media_type = match (self.dialect.binding, self.dialect.version) {
            (Binding::Grpc, _) => grpc::MEDIA_TYPE,
            (Binding::HttpJson, Version::V1_0) => "application/a2a+json",
            _ => "application/json",
        };
        let mut response = http::Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        response
    }

    fn answer(&self, answer: &Response) -> http::Response<Body> {
        let mut response = self.with_body(if self.dialect.binding == Binding::Grpc {
            Body::with_trailers(self.grpc_message(answer), self.grpc_trailers(None))
        } else {
            let mut out = Vec::with_capacity(1024);
            self.write_json(Ok(answer), &mut out);
            out.into()
        });
        if matches!(answer, Response::Card(_)) {
            response
                .headers_mut()
                .insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        }
        response
    }

    fn refusal(self, error: &Error) -> http::Response<Body> {
        let Dialect { binding, version } = self.dialect;
        // A refused credential takes the place of any other error.
        let is_about_encoding = self.has_unknown_encoding
            && matches!(
                error.kind(),
                ErrorKind::ContentTypeNotSupported | ErrorKind::MethodNotFound
            );
        let status = match codec::http_status(binding, error) {
            _ if binding == Binding::Grpc => {
                if self.peer_is_grpc {
                    200
                } else {
                    415
                }
            }
            _ if is_about_encoding => 415,
            200 if self.needs_post => 405,
            status => status,
        };
        // The 0.3 JSON-RPC client loses the code of a plain error to a streaming call.
        let streams = self.operation.is_some_and(Operation::is_streaming);
        if streams && status == 200 && (binding, version) == (Binding::JsonRpc, Version::V0_3) {
            return self.stream(Events::new(stream::iter([Err(error.clone())])));
        }
        let mut response = self.with_body(Body::default());
        if binding == Binding::Grpc {
            response.headers_mut().extend(self.grpc_trailers(Some(error)));
        } else {
            let mut out = Vec::new();
            let explained =
                (binding == Binding::JsonRpc && status == 401).then(|| with_401_in_message(error));
            self.write_json(Err(explained.as_ref().unwrap_or(error)), &mut out);
            *response.body_mut() = out.into();
        }
        *response.status_mut() =
            StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let headers = response.headers_mut();
        if let Some(wait) = error.retry_after() {
            headers.insert(RETRY_AFTER, wait.as_secs().max(1).into());
        }
        if let Some(challenge) =
            error.challenge().or((status == 401).then_some("Bearer")).and_then(|c| c.parse().ok())
        {
            headers.insert(WWW_AUTHENTICATE, challenge);
        }
        if is_about_encoding && binding == Binding::Grpc {
            headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity,gzip"));
        } else if is_about_encoding {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        if status == 405 {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }

    fn stream(self, events: Events) -> http::Response<Body> {
        let mut response = self.with_body(Body::default());
        if self.dialect.binding != Binding::Grpc {
            let headers = response.headers_mut();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            // Tells nginx to pass events on as they come.
            headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        }
        *response.body_mut() =
            Body::stream(stream::unfold((self, Some(events)), |(responder, mut events)| {
                let next = async move {
                    let frame = responder.next_frame(&mut events).await?;
                    Some((frame, (responder, events)))
                };
                Offloadable::new(next.boxed())
            }));
        response
    }

    /// `events` becomes `None` with the last frame.
    async fn next_frame(&self, events: &mut Option<Events>) -> Option<Frame<Bytes>> {
        let is_grpc = self.dialect.binding == Binding::Grpc;
        let old = self.dialect.version == Version::V0_3;
        loop {
            let (source, now) = (events.as_mut()?, Instant::now());
            let next = match self.deadline.unwrap_or(now + KEEP_ALIVE) {
                deadline if deadline <= now => Ok(Some(Err(deadline_exceeded()))),
                until => timeout_at(until, source.next_numbered()).await,
            };
            match next {
                Err(_) if is_grpc => {}
                Err(_) => return Some(Frame::data(Bytes::from_static(b": keep-alive\n\n"))),
                // 0.3 has no form for an event of a later version.
                Ok(Some(Ok(Numbered { event, .. }))) if old && event.payload.is_none() => {}
                Ok(Some(Ok(Numbered { event, id }))) => {
                    let is_update = matches!(event.payload, Some(Event::StatusUpdate(_)));
                    // It is marked `final`, after which 0.3 promises nothing more.
                    if old
                        && is_update
                        && event.status().is_some_and(|status| status.state.is_settled())
                    {
                        *events = Some(Events::from_iter([]));
                    }
                    let event = Response::Event(event);
                    let bytes = if is_grpc {
                        self.grpc_message(&event)
                    } else {
                        self.sse_event(Ok(&event), id)
                    };
                    return Some(Frame::data(bytes.into()));
                }
                Ok(end) => {
                    *events = None;
                    let error = end.and_then(Result::err);
                    if is_grpc {
                        return Some(Frame::trailers(self.grpc_trailers(error.as_ref())));
                    }
                    return error
                        .map(|error| Frame::data(self.sse_event(Err(&error), None).into()));
                }
            }
        }
    }

    fn sse_event(&self, item: Result<&Response, &Error>, id: Option<String>) -> Vec<u8> {
        let mut out = Vec::with_capacity(512);
        if let Some(id) = id {
            out.extend_from_slice(format!("id: {id}\n").as_bytes());
        }
        // The JavaScript client ignores an HTTP+JSON error without this event name.
        if item.is_err() && self.dialect != Dialect::new(Binding::JsonRpc, Version::V0_3) {
            out.extend_from_slice(b"event: error\n");
        }
        out.extend_from_slice(b"data: ");
        self.write_json(item, &mut out);
        out.extend_from_slice(b"\n\n");
        out
    }

    fn write_json(&self, item: Result<&Response, &Error>, out: &mut Vec<u8>) {
        if self.dialect.binding == Binding::HttpJson {
            return match item {
                Ok(response) => codec::write_response(self.dialect, response, out),
                Err(error) => codec::write_rest_error(self.dialect.version, error, out),
            };
        }
        out.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        out.extend_from_slice(self.rpc_id.as_deref().unwrap_or("null").as_bytes());
        match item {
            Ok(response) => {
                out.extend_from_slice(br#","result":"#);
                codec::write_response(self.dialect, response, out);
            }
            Err(error) => {
                out.extend_from_slice(br#","error":"#);
                codec::write_rpc_error(self.dialect.version, error, out);
            }
        }
        out.push(b'}');
    }

    fn grpc_message(&self, response: &Response) -> Vec<u8> {
        grpc::frame(|out| codec::write_response(self.dialect, response, out))
    }

    pub(super) fn grpc_trailers(&self, error: Option<&Error>) -> HeaderMap {
        let status = error.map_or_else(GrpcStatus::default, |error| {
            codec::write_grpc_error(self.dialect.version, error)
        });
        let mut trailers = HeaderMap::new();
        grpc::write_status(&status, &mut trailers);
        trailers
    }
}

/// JSON-RPC has no code for a missing credential, and the JavaScript client drops the HTTP status of an answer that
/// holds a JSON-RPC error. So the message has to name the status.
fn with_401_in_message(error: &Error) -> Error {
    const MARK: &str = " (HTTP 401)";
    let named =
        Error::new(error.kind(), format!("{}{MARK}", error.message().trim_end_matches(MARK)));
    error.details().iter().cloned().fold(named, Error::with_detail)
}
