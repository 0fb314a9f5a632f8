//! Requests to `/mcp`. They meet the same checks as a call to an agent before they are read.

use std::net::IpAddr;
use std::sync::Arc;

use attache_protocol::{Error, ErrorKind, Json, codec};
use attache_store::Leg;
use attache_transport::Call;
use attache_transport::internal::{
    Body, Claim, Share, address_group, offload_if_large, read_request,
};
use http::header::{ALLOW, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use hyper::body::Incoming;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::request::{McpCaller, Options};
use super::table::Table;
use super::{changes, login, reply, revision};
use crate::backend::Waiting;
use crate::call::{CallKind, InboundCall, Origin};
use crate::ingress::{Services, error_response, problem_response, unread_body_response, upload};
use crate::mcp::{Message, REVISION_HEADER, RpcError};
use crate::problem::Problem;
use crate::settings::authority;

const MAX_BATCH: usize = 100;

/// All that one request needs of another. None of it is stored, so it is found only at this gateway.
pub(in crate::ingress) struct Endpoint {
    pub(super) services: Arc<Services>,
    /// Cancelled as soon as the gateway begins to stop.
    pub(super) draining: CancellationToken,
    /// The open requests of clients that have a session, by the session and the request's id.
    pub(super) open: Table<CancellationToken>,
    /// The questions that were sent to clients as requests, by their ids.
    pub(super) asked: Table<oneshot::Sender<Option<Json>>>,
    /// The calls to servers whose questions went to clients as results. Each counts as an open call.
    pub(super) waiting: Table<(Waiting, Claim, oneshot::Sender<()>)>,
}

impl Endpoint {
    pub(in crate::ingress) fn new(
        services: &Arc<Services>,
        draining: &CancellationToken,
    ) -> Arc<Self> {
        let (open, asked, waiting) = Default::default();
        Arc::new(Self {
            services: Arc::clone(services),
            draining: draining.clone(),
            open,
            asked,
            waiting,
        })
    }
}

pub(in crate::ingress) async fn answer(
    endpoint: &Arc<Endpoint>,
    request: Request<Incoming>,
    address: IpAddr,
) -> Response<Body> {
    let services = &endpoint.services;
    let identity = match services.site.check_origin(&request, false) {
        Ok(()) => services.access.identify(request.headers(), address, false).await,
        Err(error) => Err(error),
    };
    let identity = match identity {
        Ok(identity) => identity,
        Err(error) => {
            return Box::pin(refuse(
                services,
                error,
                login::challenge(services, &request),
                address,
            ))
            .await;
        }
    };
    let options = match Options::read(request.uri().query().unwrap_or_default()) {
        Ok(options) => options,
        Err(error) => return error_response(error),
    };
    let (view, (head, body)) =
        (services.site.view(authority(&request), false), request.into_parts());
    let (holder, share) = (identity.caller.holder, Arc::new(Share::of(identity.caller.holder)));
    let caller = McpCaller { identity, view, body: share, options, headers: head.headers, address };
    match (head.method, revision::session(&caller.headers)) {
        (Method::POST, _) => {}
        (Method::GET, Some(_)) => return changes::stream(endpoint, caller, None),
        // Nothing is stored for a session, so there is nothing to end.
        (Method::DELETE, Some(_)) => return reply::empty(200),
        // Clients look at the endpoint with HEAD or GET, and take this to mean that it has no stream.
        _ => return post_only(),
    }
    let read =
        || read_request(&caller.headers, body, services.limits.message_bytes, Some(&caller.body));
    let body =
        match upload::counted(&services.calls.tasks.capacity, Some(holder), read).await.flatten() {
            Ok(body) => body,
            Err(error) => return unread_body_response(error),
        };
    offload_if_large(body.len()).await;
    let read = read_messages(&body, &caller.headers, services.limits.depth);
    drop(body);
    match read {
        Ok((messages, true)) => Box::pin(reply::to_batch(endpoint, caller, messages)).await,
        Ok((mut messages, false)) => {
            reply::to_one(endpoint, caller, messages.pop().unwrap_or_default()).await
        }
        Err(error) => reply::refusal(&Json::default(), error),
    }
}

/// Also says whether they are a batch.
fn read_messages(
    body: &[u8],
    headers: &HeaderMap,
    max_depth: usize,
) -> Result<(Vec<Message>, bool), RpcError> {
    let refused = |is_syntax, message| {
        RpcError::new(if is_syntax { -32700 } else { RpcError::INVALID_REQUEST }, message)
    };
    let text = codec::json_text(body, max_depth.min(127));
    let text = text
        .map_err(|error| refused(error.kind() == ErrorKind::Parse, error.message().to_owned()))?;
    let messages = Message::read_all(text)
        .map_err(|error| refused(!error.is_data(), format!("the body is not JSON-RPC: {error}")))?;
    let is_batch = text.trim_start().starts_with('[');
    if is_batch && headers.get(REVISION_HEADER).is_some_and(|it| it != revision::WITHOUT_HEADER) {
        return Err(refused(
            false,
            "send one JSON-RPC message; only the revision 2025-03-26 has batches".into(),
        ));
    }
    if !(1..=MAX_BATCH).contains(&messages.len()) {
        return Err(refused(false, format!("a batch holds 1 to {MAX_BATCH} messages")));
    }
    Ok((messages, is_batch))
}

fn post_only() -> Response<Body> {
    let message = "this is an MCP endpoint (Streamable HTTP); begin with a POST".into();
    let mut response =
        problem_response(&Problem { status: 405, code: "MethodNotFoundError", message });
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
    response
}

/// A refused credential leaves a receipt, until its address has sent too many.
async fn refuse(
    services: &Services,
    error: Error,
    challenge: Option<HeaderValue>,
    address: IpAddr,
) -> Response<Body> {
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
    if let Some(challenge) = challenge.filter(|_| response.status() == 401) {
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    if let Some(id) = call.receipt().and_then(|id| id.parse().ok()) {
        response.headers_mut().insert("attache-receipt", id);
    }
    response
}
