//! Decodes an HTTP request into a call: finds its binding and its version (§3.6), and reads its
//! parameters.

use std::borrow::Cow;

use attache_protocol::codec::{self, Reader};
use attache_protocol::{Binding, Dialect, Error, ErrorKind, Operation, Request, Version};
use bytes::Bytes;
use http::{HeaderMap, Method};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::value::RawValue;
use url::form_urlencoded;

use super::budget::Share;
use super::request_body::read_request;
use super::{Responder, grpc_request};
use crate::call::VERSION;
use crate::framing::{grpc, media_type};
use crate::limits::too_large;
use crate::{Call, Limits};

/// A call as far as it could be read. Even a broken one can be answered in its own dialect.
pub struct Inbound {
    /// Writes the answer in the caller's dialect.
    pub responder: Responder,
    /// The headers and extensions that came with the request.
    pub call: Call,
    /// The request, or why it is not valid.
    pub request: Result<Box<Request>, Error>,
    /// To be kept until the call is answered.
    pub share: Share,
    /// The body as it came, unless that was a gRPC message.
    pub json: Bytes,
}

/// Whether `path` is a method of either version's gRPC service.
pub fn is_grpc(path: &str) -> bool {
    grpc_method(path).is_some()
}

fn grpc_method(path: &str) -> Option<(Version, &str)> {
    let versions = [Version::V1_0, Version::V0_3];
    versions
        .into_iter()
        .find_map(|version| Some((version, path.strip_prefix(grpc::service(version))?)))
}

/// `mount` is the length of the part of the path that led to the agent.
pub async fn receive(request: http::Request<Incoming>, mount: usize, limits: &Limits) -> Inbound {
    receive_with(request, mount, limits, Share::default()).await
}

/// [`receive`], which counts the body in the `share` of a known caller.
pub async fn receive_with(
    request: http::Request<Incoming>,
    mount: usize,
    limits: &Limits,
    share: Share,
) -> Inbound {
    let (head, body) = request.into_parts();
    let path = head.uri.path().get(mount..).unwrap_or_default();
    let mut call = Call::from_headers(head.headers);
    call.received_query = head.uri.query().unwrap_or_default().to_owned();
    let binding = match path {
        _ if is_grpc(path)
            || media_type(&call.received).starts_with(grpc::MEDIA_TYPE)
                && head.version == http::Version::HTTP_2 =>
        {
            Binding::Grpc
        }
        "" | "/" => Binding::JsonRpc,
        _ => Binding::HttpJson,
    };
    let stated = stated_version(&call.received, &call.received_query).map(|text| text.parse());
    let version = stated.clone().map_or(Version::V0_3, |stated| stated.unwrap_or(Version::V1_0));
    let mut responder = Responder::new(Dialect::new(binding, version));
    let mut reader = RequestReader {
        call: &call,
        responder: &mut responder,
        stated,
        limits,
        share: &share,
        json: Bytes::new(),
    };
    let request = match binding {
        Binding::Grpc => reader.grpc(path, body).await,
        Binding::HttpJson => reader.rest(&head.method, path, body).await,
        _ => reader.json_rpc(&head.method, body).await,
    };
    let json = reader.json;
    call.dialect = Some(responder.dialect());
    Inbound {
        json,
        responder,
        call,
        share,
        request: request.map(Box::new).and_then(|request| request.validate().map(|()| request)),
    }
}

/// The header wins over the query parameter, and an empty value is no value.
pub(super) fn stated_version<'a>(headers: &'a HeaderMap, query: &'a str) -> Option<Cow<'a, str>> {
    let in_header = headers.get(VERSION).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let in_query = || {
        form_urlencoded::parse(query.as_bytes())
            .find(|(key, _)| key.eq_ignore_ascii_case(VERSION.as_str()))
    };
    let is_set = |text: &Cow<'_, str>| !text.trim().is_empty();
    in_header.filter(is_set).or_else(|| in_query().map(|(_, value)| value).filter(is_set))
}

struct RequestReader<'a> {
    call: &'a Call,
    responder: &'a mut Responder,
    stated: Option<Result<Version, Error>>,
    limits: &'a Limits,
    share: &'a Share,
    json: Bytes,
}

impl RequestReader<'_> {
    async fn grpc(&mut self, path: &str, body: Incoming) -> Result<Request, Error> {
        let unknown = || {
            Error::new(
                ErrorKind::MethodNotFound,
                format!("{path:.200} is not a method of an A2A service"),
            )
        };
        let (version, method) = grpc_method(path).ok_or_else(unknown)?;
        self.responder.dialect.version = version;
        let operation = Operation::all()
            .find(|op| op.method(self.responder.dialect) == method)
            .ok_or_else(unknown)?;
        self.responder.operation = Some(operation);
        self.responder.accept_grpc(&self.call.received)?;
        let bytes = self.body(body, grpc::PREFIX_BYTES).await?;
        let (headers, limit) = (&self.call.received, self.limits.message_bytes);
        let message = grpc_request::only_message(headers, bytes, limit, Some(self.share)).await;
        let request = message
            .inspect_err(|error| self.responder.note_unread_message(error))
            .and_then(|message| self.read(|reader| reader.request(operation, &message)));
        self.responder.tenant = request.as_ref().map_or("", Request::tenant).to_owned();
        // A request that came too late must not reach the agent.
        self.responder.check_deadline()?;
        self.check_version(version, operation).and(request)
    }

    async fn rest(
        &mut self,
        method: &Method,
        path: &str,
        body: Incoming,
    ) -> Result<Request, Error> {
        let route = codec::match_route(method.as_str(), path).ok_or_else(|| {
            let message = format!(
                "{method} {path:.200} is not an A2A route; to send a message, POST to /message:send"
            );
            Error::new(ErrorKind::MethodNotFound, message)
        })?;
        (self.responder.operation, self.responder.dialect.version) =
            (Some(route.operation), route.version);
        let bytes = self.json_body(body).await?;
        self.check_version(route.version, route.operation)?;
        let text = codec::json_text(&bytes, self.limits.max_depth())?;
        self.read(|reader| {
            codec::read_rest_request(reader, &route, &self.call.received_query, text)
        })
    }

    async fn json_rpc(&mut self, method: &Method, body: Incoming) -> Result<Request, Error> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            jsonrpc: Option<&'a RawValue>,
            #[serde(borrow)]
            id: Option<&'a RawValue>,
            #[serde(borrow)]
            method: Option<&'a RawValue>,
            #[serde(borrow)]
            params: Option<&'a RawValue>,
        }
        let invalid = |problem: &str| Error::new(ErrorKind::InvalidRequest, problem);
        if method != Method::POST {
            self.responder.needs_post = true;
            return Err(invalid(
                "JSON-RPC calls are sent with POST; the card is at .well-known/agent-card.json",
            ));
        }
        let bytes = self.json_body(body).await?;
        let text = codec::json_text(&bytes, self.limits.max_depth())?;
        let envelope =
            serde_json::from_str::<Envelope<'_>>(text).map_err(|error| error.to_string());
        let is_object = text.trim_start().starts_with('{');
        let envelope = envelope
            .and_then(|e| if is_object { Ok(e) } else { Err(String::new()) })
            .map_err(|problem| match serde_json::from_str::<serde::de::IgnoredAny>(text) {
                Err(syntax) => Error::new(ErrorKind::Parse, format!("invalid JSON: {syntax}")),
                Ok(_) if is_object => invalid(&problem),
                Ok(_) => invalid("a JSON-RPC call is one object; batches are not supported"),
            })?;
        if envelope
            .id
            .is_some_and(|id| id.get().starts_with(['{', '[', 't', 'f']) || id.get().len() > 1024)
        {
            return Err(invalid("id must be a number, or a string of at most 1024 bytes"));
        }
        self.responder.rpc_id = envelope.id.map(|id| id.get().into());
        let name = envelope.method.and_then(|name| serde_json::from_str::<String>(name.get()).ok());
        let name =
            name.ok_or_else(|| invalid("method must be a string such as \"SendMessage\""))?;
        let found = find_rpc_method(&name);
        self.responder.operation = found.map(|(operation, _)| operation);
        if envelope.jsonrpc.is_none_or(|version| version.get() != r#""2.0""#) {
            return Err(invalid("jsonrpc must be \"2.0\""));
        }
        let Some((operation, version)) = found else {
            self.stated.take().transpose()?;
            return Err(Error::new(
                ErrorKind::MethodNotFound,
                format!("{:?} is not an A2A method", format!("{name:.100}")),
            ));
        };
        self.check_version(version, operation)?;
        let params = envelope.params.map_or("", RawValue::get);
        self.read(|reader| reader.request(operation, params.as_bytes()))
    }

    /// The method or route belongs to one version, and the caller must have asked for that one.
    fn check_version(&mut self, implied: Version, operation: Operation) -> Result<(), Error> {
        let binding = self.responder.dialect.binding;
        self.responder.dialect.version = implied;
        let refuse = |kind, message: String| Err(Error::new(kind, message));
        match self.stated.take().transpose()? {
            stated if stated.unwrap_or(Version::V0_3) == implied => Ok(()),
            Some(stated @ Version::V1_0) if binding == Binding::JsonRpc => {
                self.responder.dialect.version = stated;
                let old = operation.method(Dialect::new(binding, implied));
                refuse(
                    ErrorKind::MethodNotFound,
                    format!("{old} is a 0.3 method; with A2A-Version: 1.0 it is {operation}"),
                )
            }
            Some(stated) => refuse(
                ErrorKind::VersionNotSupported,
                format!(
                    "this is an A2A {implied} call that names version {stated}; send A2A-Version: {implied}"
                ),
            ),
            None => refuse(
                ErrorKind::VersionNotSupported,
                format!(
                    "this is an A2A {implied} call, and a call without a version is 0.3; send A2A-Version: {implied}"
                ),
            ),
        }
    }

    fn read(
        &self,
        read: impl FnOnce(&mut Reader<'_>) -> Result<Request, Error>,
    ) -> Result<Request, Error> {
        let losses = &mut self.call.notes().losses;
        read(&mut Reader {
            dialect: self.responder.dialect,
            max_depth: self.limits.max_depth(),
            losses,
        })
    }

    async fn json_body(&mut self, body: Incoming) -> Result<Bytes, Error> {
        let bytes = self.body(body, 0).await?;
        self.json = bytes.clone();
        let media_type = media_type(&self.call.received);
        let is_json = ["application/json", "application/a2a+json", ""]
            .iter()
            .any(|t| t.eq_ignore_ascii_case(media_type));
        if is_json || bytes.is_empty() {
            Ok(bytes)
        } else {
            Err(wrong_type(media_type, "application/json"))
        }
    }

    async fn body(&mut self, body: Incoming, framing_bytes: usize) -> Result<Bytes, Error> {
        let limit = self.limits.message_bytes;
        let most = limit.saturating_add(framing_bytes);
        let read = read_request(&self.call.received, body, most, Some(self.share)).await;
        read.map_err(|error| match error.kind() {
            ErrorKind::TooLarge => too_large(limit),
            ErrorKind::ContentTypeNotSupported => {
                self.responder.has_unknown_encoding = true;
                error
            }
            ErrorKind::RateLimited | ErrorKind::Parse => error,
            _ => Error::new(ErrorKind::InvalidRequest, error.message()),
        })
    }
}

fn find_rpc_method(name: &str) -> Option<(Operation, Version)> {
    [Version::V1_0, Version::V0_3].into_iter().find_map(|version| {
        let dialect = Dialect::new(Binding::JsonRpc, version);
        Operation::all()
            .find(|operation| operation.method(dialect) == name)
            .map(|operation| (operation, version))
    })
}

pub(super) fn wrong_type(given: &str, wanted: &str) -> Error {
    let message =
        format!("the content type {:?} is not supported; send {wanted}", format!("{given:.100}"));
    Error::new(ErrorKind::ContentTypeNotSupported, message)
}
