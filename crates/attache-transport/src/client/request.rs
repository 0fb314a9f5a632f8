//! Builds the HTTP request for a call, in the dialect of one interface.

use std::io::Write;

use attache_protocol::card::Interface;
use attache_protocol::{Binding, Error, ErrorKind, Operation, Request, Version, codec};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, TE};
use http::{HeaderName, HeaderValue, Uri};
use http_body_util::Full;
use url::{Url, form_urlencoded};

use crate::Call;
use crate::call::{EXTENSIONS, EXTENSIONS_03, VERSION};
use crate::egress::to_uri;
use crate::framing::grpc;

/// The one type that every official server takes.
const JSON: &str = "application/json";
const ACCEPTED_CODINGS: HeaderName = HeaderName::from_static("grpc-accept-encoding");

/// Writes the requests of one interface.
pub struct Target {
    pub(super) interface: Interface,
    url: Url,
    /// The URL without user, password and fragment, which is all that JSON-RPC needs.
    uri: Uri,
}

impl Target {
    /// Fails if the interface's address is not a usable URL.
    pub fn new(interface: &Interface) -> Result<Self, Error> {
        let url = interface.http_url()?;
        Ok(Self { interface: interface.clone(), uri: to_uri(&url)?, url })
    }

    /// Builds the HTTP request, with the JSON-RPC id 1. If both calls set a header, the later wins.
    pub fn request(
        &self,
        request: &Request,
        calls: [&Call; 2],
    ) -> Result<http::Request<Full<Bytes>>, Error> {
        self.request_with_id(1, request, calls)
    }

    /// The other bindings ignore `rpc_id`.
    pub(super) fn request_with_id(
        &self,
        rpc_id: u64,
        request: &Request,
        calls: [&Call; 2],
    ) -> Result<http::Request<Full<Bytes>>, Error> {
        let (dialect, operation) = (self.interface.dialect(), request.operation());
        let (mut verb, mut suffix, mut body) = ("POST", String::new(), Vec::new());
        match dialect.binding {
            Binding::Grpc => {
                suffix = format!("{}{}", grpc::service(dialect.version), operation.method(dialect));
                body = grpc::frame(|out| codec::write_request(dialect, request, out));
            }
            Binding::HttpJson => {
                (verb, suffix) = codec::rest_route(dialect.version, request);
                if verb == "POST" {
                    codec::write_request(dialect, request, &mut body);
                }
            }
            _ => {
                body.reserve(1024);
                body.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
                // Writing to a vector cannot fail.
                let _ = write!(body, "{rpc_id}");
                body.extend_from_slice(br#","method":""#);
                body.extend_from_slice(operation.method(dialect).as_bytes());
                body.push(b'"');
                if (dialect.version, operation) != (Version::V0_3, Operation::GetExtendedAgentCard)
                {
                    body.extend_from_slice(br#","params":"#);
                    codec::write_request(dialect, request, &mut body);
                }
                body.push(b'}');
            }
        }
        let mut built = http::Request::new(Full::new(Bytes::from(body)));
        *built.method_mut() = verb.parse().unwrap_or_default();
        *built.uri_mut() = self.uri_with(&suffix, calls)?;
        let headers = built.headers_mut();
        headers.reserve(8);
        for call in calls.into_iter().filter(|call| !call.outgoing.is_empty()) {
            headers.extend(call.outgoing.clone());
        }
        headers.insert(VERSION, HeaderValue::from_static(dialect.version.into()));
        if let [_, Call { extensions, .. }] = calls
            && !extensions.is_empty()
        {
            let list = HeaderValue::try_from(extensions.join(","));
            let list = list.map_err(|_| {
                Error::new(ErrorKind::InvalidParams, "an extension URI has a control character")
            })?;
            headers.insert(
                if dialect.version == Version::V0_3 { EXTENSIONS_03 } else { EXTENSIONS },
                list,
            );
        }
        if dialect.binding == Binding::Grpc {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(grpc::MEDIA_TYPE));
            headers.insert(TE, HeaderValue::from_static("trailers"));
            headers.insert(ACCEPTED_CODINGS, HeaderValue::from_static("gzip,deflate"));
            *built.version_mut() = http::Version::HTTP_2;
            return Ok(built);
        }
        if verb == "POST" {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        }
        let accepted = if operation.is_streaming() {
            "text/event-stream"
        } else {
            "application/json, application/a2a+json"
        };
        headers.insert(ACCEPT, HeaderValue::from_static(accepted));
        Ok(built)
    }

    fn uri_with(&self, suffix: &str, calls: [&Call; 2]) -> Result<Uri, Error> {
        let mut parameters = calls.into_iter().flat_map(|call| &call.outgoing_query).peekable();
        if suffix.is_empty() && parameters.peek().is_none() {
            return Ok(self.uri.clone());
        }
        let mut url = self.url.clone();
        let (path, query) = suffix.split_once('?').unwrap_or((suffix, ""));
        match self.interface.binding {
            // gRPC has no place for a path of the agent's own, or for a query.
            Binding::Grpc => return to_uri(&url.join(path).unwrap_or(url)),
            Binding::HttpJson => {
                // Some cards give the address of a send where the base belongs.
                let base = self.url.path().trim_end_matches('/').trim_end_matches("/message:send");
                url.set_path(&format!("{base}{path}"));
            }
            _ => {}
        }
        let secret =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let pieces = [self.url.query().unwrap_or_default(), query, &secret];
        let joined =
            pieces.into_iter().filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("&");
        url.set_query(Some(&*joined).filter(|joined| !joined.is_empty()));
        to_uri(&url)
    }
}
