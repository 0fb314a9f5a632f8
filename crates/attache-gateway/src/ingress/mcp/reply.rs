//! Answers a client's messages: as JSON, or as an event stream once something must go before the result.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::Json;
use attache_transport::internal::Body;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{Stream, StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use hyper::body::Frame;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::methods::{self, Given};
use super::request::{McpCaller, McpRequest};
use super::table::Row;
use super::{Endpoint, changes, revision};
use crate::call::Detached;
use crate::mcp::{Abilities, Message, RpcError, SESSION_HEADER, has_handshake, response};

/// Proxies close a connection that is silent for long.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The notes of progress that may wait for a client.
const QUEUE: usize = 64;

pub(super) fn empty(status: u16) -> Response<Body> {
    let mut response = Response::new(Body::from(Bytes::new()));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or_default();
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn json(status: u16, text: String) -> Response<Body> {
    let mut response = empty(status).map(|_| Body::from(text));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(super) fn refusal(id: &Json, error: RpcError) -> Response<Body> {
    json(400, response(id, &Err(error)))
}

/// Each item is a message, or `None` to keep the connection alive.
pub(super) fn events(
    messages: impl Stream<Item = Option<String>> + Send + 'static,
) -> Response<Body> {
    let frames = messages.map(|message| {
        Frame::data(message.map_or(":\n\n".into(), |it| format!("data: {it}\n\n")).into())
    });
    let mut response = empty(200).map(|_| Body::stream(frames));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// A request under way. Dropping it tells the work that the client has left, and lets it close its receipt.
struct Running {
    id: Json,
    work: Detached<Result<Json, RpcError>>,
    /// What must reach the client before the result.
    before: mpsc::Receiver<String>,
    _cancels: (DropGuard, Option<Row<CancellationToken>>),
}

struct Asked {
    id: Json,
    method: String,
    given: Given,
    revision: &'static str,
    abilities: Abilities,
    is_in_batch: bool,
}

/// Takes in a notification or a response, or else reads a request.
fn receive(
    endpoint: &Endpoint,
    caller: &McpCaller,
    message: Message,
) -> Result<Option<Asked>, RpcError> {
    let name = &caller.identity.caller.name;
    let given = message.params.as_ref().map_or(Ok(Given::default()), Json::to);
    let given = given.map_err(|error| {
        RpcError::new(RpcError::INVALID_PARAMS, format!("`params`: {}", error.message()))
    })?;
    match (message.is_response(), message.id, message.method) {
        (true, Some(id), _) => {
            let asker = endpoint.asked.take(name, id.as_str()).ok_or_else(|| {
                let message = "no such question is open at this gateway; it may have timed out, or a load balancer does not keep Mcp-Session-Id at one gateway";
                RpcError::new(RpcError::INVALID_REQUEST, message)
            })?;
            let _ = asker.send(message.result);
            Ok(None)
        }
        (_, Some(id), Some(method)) => {
            let (revision, abilities) = revision::of_request(&caller.headers, &method, &given)?;
            Ok(Some(Asked { id, method, given, revision, abilities, is_in_batch: false }))
        }
        (_, None, Some(method)) => {
            let about = revision::session(&caller.headers)
                .zip(given.request_id)
                .filter(|_| method == "notifications/cancelled");
            about
                .and_then(|(session, id)| endpoint.open.take(name, &format!("{session} {id}")))
                .inspect(|it| it.cancel());
            Ok(None)
        }
        _ => Err(RpcError::new(
            RpcError::INVALID_REQUEST,
            "a JSON-RPC message needs a `method`, or an `id` and a `result`",
        )),
    }
}

fn start(endpoint: &Arc<Endpoint>, caller: McpCaller, asked: Asked) -> Running {
    let Asked { id, method, given, revision, abilities, is_in_batch } = asked;
    let (canceled, (to_client, before)) = (CancellationToken::new(), mpsc::channel(QUEUE));
    let row = revision::session(&caller.headers).map(|session| {
        endpoint.open.put(
            &caller.identity.caller.name,
            &format!("{session} {id}"),
            canceled.clone(),
        )
    });
    let mcp = McpRequest::new(
        endpoint,
        caller,
        (revision, abilities, is_in_batch),
        &given.meta,
        (to_client, canceled.clone()),
    );
    let work = Detached::new(
        || async move { methods::answer(&mcp, &method, given).await },
        endpoint.services.background.tracker(),
    );
    Running { id, work, before, _cancels: (canceled.drop_guard(), row) }
}

pub(super) async fn to_one(
    endpoint: &Arc<Endpoint>,
    caller: McpCaller,
    message: Message,
) -> Response<Body> {
    let id = message.id.clone().unwrap_or_default();
    let asked = match receive(endpoint, &caller, message) {
        Ok(Some(asked)) => asked,
        Ok(None) => return empty(202),
        Err(error) => return refusal(&id, error),
    };
    let is_latest = !has_handshake(asked.revision);
    if is_latest && asked.method == "subscriptions/listen" {
        return changes::stream(endpoint, caller, Some((id, asked.given.notifications)));
    }
    let session =
        (asked.method == "initialize").then(|| revision::new_session(&asked.given.capabilities));
    let mut running = start(endpoint, caller, asked);
    let (first, outcome) = tokio::select! {
        biased;
        outcome = &mut running.work => (running.before.try_recv().ok(), Some(outcome)),
        Some(message) = running.before.recv() => (Some(message), None),
    };
    if let (None, Some(outcome)) = (&first, &outcome) {
        let is_unknown =
            is_latest && outcome.as_ref().is_err_and(|error| error.code == RpcError::NO_METHOD);
        let mut answer = json(if is_unknown { 404 } else { 200 }, response(&id, outcome));
        answer
            .headers_mut()
            .extend(session.and_then(|id| Some((SESSION_HEADER, id.parse().ok()?))));
        return answer;
    }
    let rest = stream::unfold(Some((running, outcome)), async |state| {
        let (mut running, mut outcome) = state?;
        if outcome.is_none() {
            tokio::select! {
                biased;
                Some(message) = running.before.recv() => return Some((Some(message), Some((running, None)))),
                ended = &mut running.work => outcome = Some(ended),
                () = tokio::time::sleep(KEEP_ALIVE) => return Some((None, Some((running, None)))),
            }
        }
        Some(match running.before.try_recv() {
            Ok(message) => (Some(message), Some((running, outcome))),
            Err(_) => (outcome.map(|it| response(&running.id, &it)), None),
        })
    });
    events(stream::iter([first]).chain(rest))
}

/// The answer is one JSON array, so its requests get no progress and no questions.
pub(super) async fn to_batch(
    endpoint: &Arc<Endpoint>,
    caller: McpCaller,
    messages: Vec<Message>,
) -> Response<Body> {
    let one = async |message: Message| {
        let id = message.id.clone().unwrap_or_default();
        let outcome = match receive(endpoint, &caller, message).transpose()? {
            Ok(asked) if asked.method != "initialize" => {
                let mut running =
                    start(endpoint, caller.clone(), Asked { is_in_batch: true, ..asked });
                (&mut running.work).await
            }
            Ok(_) => Err(RpcError::new(
                RpcError::INVALID_REQUEST,
                "`initialize` cannot be part of a batch",
            )),
            Err(error) => Err(error),
        };
        Some(response(&id, &outcome))
    };
    let responses = Vec::from_iter(
        join_all(Vec::from_iter(messages.into_iter().map(one))).await.into_iter().flatten(),
    );
    if responses.is_empty() { empty(202) } else { json(200, format!("[{}]", responses.join(","))) }
}
