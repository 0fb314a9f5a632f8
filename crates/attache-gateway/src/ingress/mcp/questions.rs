//! Takes the questions of a server or an agent to the client whose call caused them, and the answers back.
//!
//! Each round is a call of its own, with its rules and its receipt. A client of the latest revision gets the
//! questions as a result, and calls again. An older one gets them as requests on the stream of its call.

use std::time::Duration;

use attache_protocol::{Json, JsonObject, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::methods::Given;
use super::request::McpRequest;
use super::{relay, tools};
use crate::mcp::*;

const TIME_TO_ANSWER: Duration = Duration::from_mins(10);
const MAX_ROUNDS: usize = 100;
/// For a server that asks nothing, and only wants to be called again.
const PAUSE: Duration = Duration::from_millis(250);

/// What a round after the first goes on from.
pub(super) struct Answered {
    /// That of the result which asked.
    pub(super) state: Option<String>,
    pub(super) answers: Option<JsonObject>,
}

/// The `requestState` that a client gets. It is sealed for that caller and that request.
#[derive(Serialize, Deserialize)]
struct State {
    inner: Option<String>,
    /// Where this gateway keeps the server's open call.
    waiting: Option<String>,
    expires: i64,
}

pub(super) async fn answer(
    mcp: &McpRequest,
    method: Method,
    mut given: Given,
) -> Result<McpResult, RpcError> {
    if !has_handshake(mcp.revision) {
        let sealed = given.request_state.take();
        let asked = (given.name.clone(), given.uri.clone(), given.arguments.clone());
        let place = || {
            // A client may write the same arguments in another order.
            let mut arguments =
                asked.2.as_ref().and_then(|it| it.to::<Value>().ok()).unwrap_or(json!({}));
            arguments.sort_all_objects();
            let caller = &mcp.identity().caller.name;
            format!("mcp-state {}", to_json(&(caller, method, &asked.0, &asked.1, arguments)))
        };
        let answers = given.input_responses.take();
        let answered = sealed.map(|sealed| open_state(mcp, &place(), &sealed)).transpose()?;
        let mut result =
            round(mcp, method, given, answered.map(|state| Answered { state, answers })).await?;
        if result.shape == Shape::Questions {
            result.state = Some(seal_state(mcp, &place(), result.state.take())?);
        }
        return Ok(result);
    }
    let mut answered = None;
    for _ in 0..MAX_ROUNDS {
        let result = round(mcp, method, given.clone(), answered).await?;
        if result.shape != Shape::Questions {
            return Ok(result);
        }
        let (answers, is_complete) = Box::pin(ask_client(mcp, &result)).await;
        // An open call can be told that there is no answer. A server that is called anew would only ask again.
        if !is_complete
            && mcp.client.waiting.lock().is_none()
            && !given.name.as_deref().is_some_and(tools::asks_for_agents)
        {
            return unfinished(method, "the client did not answer the server's question");
        }
        answered = Some(Answered { state: result.state, answers: JsonObject::new(&answers).ok() });
    }
    unfinished(method, &format!("the call has not ended after {MAX_ROUNDS} rounds of questions"))
}

async fn round(
    mcp: &McpRequest,
    method: Method,
    given: Given,
    answered: Option<Answered>,
) -> Result<McpResult, RpcError> {
    match method {
        Method::CallTool => tools::call(mcp, given, answered).await,
        _ => Box::pin(relay::call(mcp, method, given, answered)).await,
    }
}

fn unfinished(method: Method, why: &str) -> Result<McpResult, RpcError> {
    if method == Method::CallTool {
        Ok(McpResult::tool_error(why))
    } else {
        Err(RpcError::new(RpcError::INTERNAL, why))
    }
}

fn seal_state(mcp: &McpRequest, place: &str, inner: Option<String>) -> Result<String, RpcError> {
    let failed =
        |error: attache_protocol::Error| RpcError::new(RpcError::INTERNAL, error.message());
    let (caller, tasks) = (&mcp.identity().caller, &mcp.services.calls.tasks);
    let mut state = State {
        inner,
        waiting: None,
        expires: Timestamp::now().unix_millis() + TIME_TO_ANSWER.as_millis() as i64,
    };
    let waiting = mcp.client.waiting.lock().take();
    if let Some(waiting) = waiting {
        let (claim, (taken, is_taken)) =
            (tasks.capacity.admit_caller(caller.holder).map_err(failed)?, oneshot::channel());
        let key = state.waiting.insert(uuid::Uuid::new_v4().to_string());
        let row = mcp.endpoint.waiting.put(&caller.name, key, (waiting, claim, taken));
        mcp.services.background.spawn_until_stop(async move {
            let _ = timeout(TIME_TO_ANSWER, is_taken).await;
            drop(row);
        });
    }
    tasks.vault.seal(place, &state).map_err(failed)
}

/// Returns the state of the result that asked, and gives the client its open call back.
fn open_state(mcp: &McpRequest, place: &str, sealed: &str) -> Result<Option<String>, RpcError> {
    let refused = |why: &str| {
        RpcError::new(
            RpcError::INVALID_PARAMS,
            format!("{why}; make the request again without `requestState`"),
        )
    };
    let state = mcp.services.calls.tasks.vault.open::<State>(place, sealed).ok();
    let state = state.filter(|it| it.expires > Timestamp::now().unix_millis());
    let state = state.ok_or_else(|| {
        refused("the `requestState` is not from this caller's request, or is over ten minutes old")
    })?;
    if let Some(key) = &state.waiting {
        let found = mcp.endpoint.waiting.take(&mcp.identity().caller.name, key);
        let (waiting, ..) = found.ok_or_else(|| {
            refused("the call that asked has been answered, or is open at another gateway")
        })?;
        *mcp.client.waiting.lock() = Some(waiting);
    }
    Ok(state.inner)
}

/// Returns the answers by their keys, and whether every question has one.
async fn ask_client(mcp: &McpRequest, result: &McpResult) -> (Fields, bool) {
    let (questions, mut answers) = (result.questions().unwrap_or_default(), Fields::new());
    if questions.is_empty() {
        tokio::time::sleep(PAUSE).await;
    }
    for (key, question) in questions {
        let id = to_json(&format!("attache-{}", uuid::Uuid::new_v4()));
        let (answer, answered) = oneshot::channel();
        let _row = mcp.endpoint.asked.put(&mcp.identity().caller.name, id.as_str(), answer);
        let _claim = mcp.services.calls.tasks.capacity.admit_caller(mcp.identity().caller.holder);
        let asked = async {
            let method = question.method.as_deref().unwrap_or_default();
            mcp.to_client.send(request(&id, method, &params_of(&question, &id))).await.ok()?;
            answered.await.ok()?
        };
        let answer = tokio::select! {
            answer = timeout(TIME_TO_ANSWER, asked) => answer.ok().flatten(),
            _ = mcp.wait_is_over() => None,
        };
        let Some(answer) = answer else {
            let _ = mcp
                .to_client
                .try_send(notification("notifications/cancelled", &json!({"requestId": id})));
            return (answers, false);
        };
        answers.insert(key, answer);
    }
    (answers, true)
}

/// The revision 2025-11-25 wants an id on a question that is a URL, and the latest has none.
fn params_of(question: &Message, id: &Json) -> Json {
    let mut fields: Fields =
        question.params.as_ref().and_then(|it| it.to().ok()).unwrap_or_default();
    if fields.get("mode").and_then(|mode| mode.to::<Value>().ok()).is_some_and(|mode| mode == "url")
    {
        fields.entry("elicitationId".into()).or_insert_with(|| id.clone());
    }
    to_json(&fields)
}
