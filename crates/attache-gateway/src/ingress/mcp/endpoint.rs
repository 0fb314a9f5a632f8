//! Requests to `/mcp`. They meet the same checks as a call to an agent before they are read.

use std::net::IpAddr;
use std::sync::Arc;

use attache_protocol::{Error, ErrorKind, codec};
use attache_store::Leg;
use attache_transport::Call;
use attache_transport::internal::{Body, Share, address_group, read_request};
use futures_util::{StreamExt, future};
use http::header::{ACCEPT, ALLOW, CACHE_CONTROL};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, BodyStream, Full};
use hyper::body::{Body as _, Incoming};
use serde_json::json;

use super::Endpoint;
use super::request::McpCaller;
use crate::call::{CallKind, InboundCall, Origin};
use crate::ingress::{
    Services, error_response, json_response, problem_response, unread_body_response, upload,
};
use crate::problem::Problem;
use crate::settings::authority;

pub(in crate::ingress) async fn answer(
    services: &Arc<Services>,
    endpoint: &Endpoint,
    request: Request<Incoming>,
    address: IpAddr,
) -> Response<Body> {
    let identity = match services.site.check_origin(&request, false) {
        Ok(()) => services.access.identify(request.headers(), address, false).await,
        Err(error) => Err(error),
    };
    let identity = match identity {
        Ok(identity) => identity,
        Err(error) => return refuse(services, error, address).await,
    };
    // Clients look at the endpoint with HEAD or GET, and take this to mean that it has no stream.
    if request.method() != Method::POST {
        let message = "this is an MCP endpoint (Streamable HTTP), and takes POST only".into();
        let mut response =
            problem_response(&Problem { status: 405, code: "MethodNotFoundError", message });
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        return response;
    }
    let shows_both = match shows_both(request.uri().query().unwrap_or_default()) {
        Ok(shows_both) => shows_both,
        Err(error) => return error_response(error),
    };
    let view = services.site.view(authority(&request), false);
    let ((mut head, body), limits) = (request.into_parts(), services.limits);
    let (caller, share) = (identity.caller.holder, Share::of(identity.caller.holder));
    let read = || read_request(&head.headers, body, limits.message_bytes, Some(&share));
    let body =
        match upload::counted(&services.calls.tasks.capacity, Some(caller), read).await.flatten() {
            Ok(body) => body,
            Err(error) => return unread_body_response(error),
        };
    let text = match codec::json_text(&body, limits.depth.min(127)).and_then(check_syntax) {
        Ok(text) => body.slice_ref(text.as_bytes()),
        Err(error) => {
            let code = if error.kind() == ErrorKind::Parse { -32700 } else { -32600 };
            let error = json!({"code": code, "message": error.message()});
            return json_response(400, &json!({"jsonrpc": "2.0", "id": null, "error": error}));
        }
    };
    head.extensions.insert(Arc::new(McpCaller {
        identity,
        view,
        body: Arc::new(share),
        shows_both,
    }));
    // Only a call that asks for progress gets a stream, so a client that names JSON alone is served.
    head.headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    let (mut head, body) =
        endpoint.answer(Request::from_parts(head, Full::new(text))).await.into_parts();
    head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let body = match body.size_hint().exact() {
        Some(_) => body.collect().await.map(|whole| whole.to_bytes()).unwrap_or_default().into(),
        None => Body::stream(BodyStream::new(body).filter_map(|frame| future::ready(frame.ok()))),
    };
    Response::from_parts(head, body)
}

/// Whether the endpoint's URL says that the harness shows its model both halves of a result.
fn shows_both(query: &str) -> Result<bool, Error> {
    match url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "answer") {
        None => Ok(false),
        Some((_, value)) if value == "once" => Ok(true),
        Some(_) => {
            Err(Error::new(ErrorKind::InvalidParams, "`answer` in the URL can only be `once`"))
        }
    }
}

fn check_syntax(text: &str) -> Result<&str, Error> {
    serde_json::from_str::<serde::de::IgnoredAny>(text)
        .map_err(|error| Error::new(ErrorKind::Parse, format!("the body is not JSON: {error}")))?;
    if text.trim_start().starts_with('{') {
        return Ok(text);
    }
    Err(Error::new(ErrorKind::InvalidRequest, "send one JSON-RPC message, and not a batch"))
}

/// A refused credential leaves a receipt, until its address has sent too many.
async fn refuse(services: &Arc<Services>, error: Error, address: IpAddr) -> Response<Body> {
    if let Err(flood) = services.access.failed_logins.count(address_group(address)) {
        return error_response(flood);
    }
    let (call, origin) =
        (Call::default(), Origin::Caller(Leg { binding: "MCP".into(), version: "".into() }));
    let (identity, kind) = (Err(error.clone()), CallKind::refused(None, error.clone()));
    let (agent, view) = Default::default();
    let arrival =
        InboundCall { agent, view, identity, call: call.clone(), origin, body: None, kind };
    let _ = services.calls.run(arrival).await;
    let mut response = error_response(error);
    if let Some(id) = call.receipt().and_then(|id| id.parse().ok()) {
        response.headers_mut().insert("attache-receipt", id);
    }
    response
}
