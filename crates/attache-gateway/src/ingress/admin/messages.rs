//! An operator's message to an agent, for the console.
//!
//! A browser cannot speak gRPC, and may not reach the callers' port. So the message and each event
//! pass through the chosen dialect's codec here, and the call takes the same path as any other.

use std::convert::Infallible;

use attache_protocol::answer::{self, Collector};
use attache_protocol::codec::{self, Reader};
use attache_protocol::*;
use attache_transport::Call;
use attache_transport::internal::Reply;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, By, Input, Name, Shared};
use crate::call::{self, CallKind, InboundCall, Origin};
use crate::problem::Problem;

const OPERATION: Operation = Operation::SendStreamingMessage;

pub(super) fn routes(api: Api) -> Api {
    api.route(
        "POST /agents/{name}/messages",
        "Send a message in a dialect, and stream the answer",
        send,
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Draft {
    binding: Binding,
    version: Version,
    text: String,
    task_id: Option<String>,
    context_id: Option<String>,
    /// The token for an agent that was added with `--forward-auth`.
    #[schemars(regex(pattern = "^[ -~]*$"))]
    bearer: Option<String>,
}

/// JSON Lines: `{"receipt"}`, then `{"event", "wire"}` for each event, and `{"error"}` if it fails.
/// The line of an event that settles the task also has the `message` of its answer, if there is one.
pub(super) struct Lines(BoxStream<'static, Value>);

impl IntoResponse for Lines {
    fn into_response(self) -> axum::response::Response {
        let lines = self.0.map(|line| Ok::<_, Infallible>(format!("{line}\n")));
        let headers = [(CONTENT_TYPE.as_str(), "application/jsonl"), ("x-accel-buffering", "no")];
        (headers, axum::body::Body::from_stream(lines)).into_response()
    }
}

async fn send(
    services: Shared,
    by: By,
    Name(name): Name,
    Input(draft): Input<Draft>,
) -> Result<Lines, Problem> {
    let entry = services.registry.require(&name)?;
    let dialect = Dialect::new(draft.binding, draft.version);
    let mut headers = http::HeaderMap::new();
    if let Some(token) = draft.bearer {
        let value = format!("Bearer {token}").parse();
        headers.insert(AUTHORIZATION, value.map_err(|_| Problem::invalid("bearer is no token"))?);
    }
    let call = entry.with_required_extensions(Call::from_headers(headers).received_in(dialect));

    let message = Message::user(uuid::Uuid::new_v4().to_string(), [Part::text(draft.text)])
        .with_task_id(draft.task_id.unwrap_or_default())
        .with_context_id(draft.context_id.unwrap_or_default());
    let (max_depth, mut bytes) = (services.limits.depth, Vec::new());
    codec::write_request(dialect, &Request::SendStreamingMessage(message.into()), &mut bytes);
    let request = Reader { dialect, max_depth, losses: &mut call.notes().losses }
        .request(OPERATION, &bytes)
        .and_then(|request| request.validate().map(|()| request));
    let notes = call.notes_only();
    let answer = services.calls.run(InboundCall {
        agent: name,
        view: Default::default(),
        identity: Ok(services.access.console_caller(&by)),
        call,
        origin: Origin::Caller(dialect.into()),
        body: None,
        kind: CallKind::Agent { operation: Some(OPERATION), request, answer_within: None },
    });
    let events = match answer.await.and_then(call::CallResult::of_agent) {
        Ok(Reply::Stream(events)) => events.boxed(),
        whole => stream::iter(whole.err().map(Err)).boxed(),
    };
    let mut collector = Collector::default();
    let lines = events.map(move |event| {
        let line = event.and_then(|event| as_received(dialect, max_depth, event, &mut collector));
        line.unwrap_or_else(
            |error| json!({"error": {"code": error.kind().name(), "message": error.message()}}),
        )
    });
    Ok(Lines(stream::iter([json!({"receipt": notes.receipt()})]).chain(lines).boxed()))
}

/// What a client of this dialect makes of an event, and the JSON that it is sent, if any.
fn as_received(
    dialect: Dialect,
    max_depth: usize,
    event: StreamResponse,
    collector: &mut Collector,
) -> Result<Value, Error> {
    let mut bytes = Vec::new();
    codec::write_response(dialect, &Response::Event(event), &mut bytes);
    let mut reader = Reader { dialect, max_depth, losses: &mut Default::default() };
    let event = match reader.response(OPERATION, &bytes)? {
        Response::Event(event) => Some(event),
        _ => None,
    };
    let wire = serde_json::from_slice::<Value>(&bytes).ok();
    let mut line =
        json!({"event": event, "wire": wire.filter(|_| dialect.binding != Binding::Grpc)});
    event.iter().for_each(|event| collector.push(event));
    let settled = collector.task().filter(|task| task.state().is_settled());
    if let Some(message) = settled.and_then(answer::message) {
        line["message"] = json!(message);
    }
    Ok(line)
}
