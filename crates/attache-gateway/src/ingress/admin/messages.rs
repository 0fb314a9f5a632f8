//! An operator's conversation with an agent, for the console.
//!
//! A browser cannot speak gRPC, and may not reach the callers' port. So the message and each event
//! pass through the chosen dialect's codec here, and the call takes the same path as any other.
//! Nothing passes through `serde_json::Value`, which would round large numbers.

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
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Api, By, Input, Name, Shared};
use crate::call::{self, CallKind, InboundCall, Origin};
use crate::problem::Problem;

const SEND: Operation = Operation::SendStreamingMessage;

pub(super) fn routes(api: Api) -> Api {
    api.route(
        "POST /agents/{name}/messages",
        "Send a message in a dialect, and stream the answer",
        send,
    )
    .route(
        "POST /agents/{name}/messages/task",
        "Get, follow or cancel a task that such a message made",
        ask_about_task,
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Draft {
    binding: Binding,
    version: Version,
    /// A text part, which goes before `parts`.
    text: Option<String>,
    /// Parts as A2A 1.0 writes them, with their metadata.
    #[serde(default)]
    #[schemars(with = "Vec<Map<String, Value>>")]
    parts: Vec<Part>,
    /// The message's.
    #[schemars(with = "Option<Map<String, Value>>")]
    metadata: Option<JsonObject>,
    task_id: Option<String>,
    context_id: Option<String>,
    /// The token for an agent that was added with `--forward-auth`.
    #[schemars(regex(pattern = "^[ -~]*$"))]
    bearer: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TaskQuestion {
    binding: Binding,
    version: Version,
    action: TaskAction,
    task_id: String,
    /// The token for an agent that was added with `--forward-auth`.
    #[schemars(regex(pattern = "^[ -~]*$"))]
    bearer: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TaskAction {
    Get,
    Subscribe,
    Cancel,
}

/// JSON Lines: `{"receipt"}`, then an [`EventLine`] for each event, and `{"error"}` if it fails.
pub(super) struct Lines(BoxStream<'static, String>);

#[derive(Serialize)]
struct EventLine {
    /// What a client of the dialect makes of the event.
    event: Option<StreamResponse>,
    /// The JSON that such a client is sent, if any.
    wire: Option<Json>,
    /// The message of the task's answer, if the event settles a task that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Message>,
}

impl IntoResponse for Lines {
    fn into_response(self) -> axum::response::Response {
        let lines = self.0.map(|line| Ok::<_, Infallible>(line + "\n"));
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
    let dialect = Dialect::new(draft.binding, draft.version);
    let call = new_call(&services, &name, dialect, draft.bearer)?;
    let parts = draft.text.map(Part::text).into_iter().chain(draft.parts);
    let mut message = Message::user(uuid::Uuid::new_v4().to_string(), parts)
        .with_task_id(draft.task_id.unwrap_or_default())
        .with_context_id(draft.context_id.unwrap_or_default());
    message.metadata = draft.metadata;
    let (max_depth, mut bytes) = (services.limits.depth, Vec::new());
    codec::write_request(dialect, &Request::SendStreamingMessage(message.into()), &mut bytes);
    let request =
        Reader { dialect, max_depth, losses: &mut call.notes().losses }.request(SEND, &bytes);
    Ok(run(&services, &by, name, (call, dialect), SEND, request).await)
}

async fn ask_about_task(
    services: Shared,
    by: By,
    Name(name): Name,
    Input(TaskQuestion { binding, version, action, task_id, bearer }): Input<TaskQuestion>,
) -> Result<Lines, Problem> {
    let dialect = Dialect::new(binding, version);
    let call = new_call(&services, &name, dialect, bearer)?;
    let request = match action {
        TaskAction::Get => Request::GetTask(GetTaskRequest::default().with_id(task_id)),
        TaskAction::Cancel => Request::CancelTask(CancelTaskRequest::default().with_id(task_id)),
        TaskAction::Subscribe => {
            Request::SubscribeToTask(SubscribeToTaskRequest::default().with_id(task_id))
        }
    };
    Ok(run(&services, &by, name, (call, dialect), request.operation(), Ok(request)).await)
}

fn new_call(
    services: &Shared,
    agent: &str,
    dialect: Dialect,
    bearer: Option<String>,
) -> Result<Call, Problem> {
    let (entry, mut headers) = (services.registry.require(agent)?, http::HeaderMap::new());
    if let Some(token) = bearer {
        let value = format!("Bearer {token}").parse();
        headers.insert(AUTHORIZATION, value.map_err(|_| Problem::invalid("bearer is no token"))?);
    }
    Ok(entry.with_required_extensions(Call::from_headers(headers).received_in(dialect)))
}

/// Makes the call as the operator's own caller. A whole task is shown as a stream of one event.
async fn run(
    services: &Shared,
    by: &By,
    agent: String,
    (call, dialect): (Call, Dialect),
    operation: Operation,
    request: Result<Request, Error>,
) -> Lines {
    let request = request.and_then(|request| request.validate().map(|()| request.into()));
    let notes = call.notes_only();
    let answer = services.calls.run(InboundCall {
        agent,
        view: Default::default(),
        identity: Ok(services.access.console_caller(by)),
        call,
        origin: Origin::Caller(dialect.into()),
        body: None,
        kind: CallKind::Agent { operation: Some(operation), request, answer_within: None },
    });
    let events = match answer.await.and_then(call::CallResult::of_agent) {
        Ok(Reply::Stream(events)) => events.boxed(),
        Ok(Reply::One(Response::Task(task))) => {
            stream::iter([Ok(Event::Task(task).into())]).boxed()
        }
        other => stream::iter(other.err().map(Err)).boxed(),
    };
    let (max_depth, mut collector) = (services.limits.depth, Collector::default());
    let lines = events.map(move |event| {
        let line = event.and_then(|event| as_received(dialect, max_depth, event, &mut collector));
        line.unwrap_or_else(|error| {
            json!({"error": {"code": error.kind().name(), "message": error.message()}}).to_string()
        })
    });
    Lines(stream::iter([json!({"receipt": notes.receipt()}).to_string()]).chain(lines).boxed())
}

fn as_received(
    dialect: Dialect,
    max_depth: usize,
    event: StreamResponse,
    collector: &mut Collector,
) -> Result<String, Error> {
    let mut bytes = Vec::new();
    codec::write_response(dialect, &Response::Event(event), &mut bytes);
    let mut reader = Reader { dialect, max_depth, losses: &mut Default::default() };
    let event = match reader.response(SEND, &bytes)? {
        Response::Event(event) => Some(event),
        _ => None,
    };
    let wire = serde_json::from_slice(&bytes).ok().filter(|_| dialect.binding != Binding::Grpc);
    event.iter().for_each(|event| collector.push(event));
    let settled = collector.task().filter(|task| task.state().is_settled());
    let message = settled.and_then(answer::message).map(|message| message.into_owned());
    Ok(Json::new(&EventLine { event, wire, message })?.to_string())
}
