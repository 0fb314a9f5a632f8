//! Puts an agent's question to the person, as an elicitation, so that the model does not answer for them.

use attache_protocol::*;
use attache_transport::Call;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::delegate::{self, Delegation};
use super::questions::Answered;
use super::report::{self, Window};
use super::request::McpRequest;
use super::wait::Wait;
use crate::mcp::{ELICITATION, McpResult, to_json};

const KEY: &str = "question";

/// What the round after the question needs.
#[derive(Serialize, Deserialize)]
struct Asked {
    agent: String,
    task: String,
    context: String,
    /// Fixed now, so that an answer which is sent twice reaches the agent once.
    message: String,
    has_artifacts: bool,
}

/// The report of what came of a wait, or the agent's question in its place.
pub(super) fn ask_or_report(
    mcp: &McpRequest,
    agent: &str,
    wait: Wait<'_>,
    failure: Option<Error>,
    window: &Window,
    call: &Call,
) -> McpResult {
    let answer = wait.into_answer();
    let may_ask = mcp.client.abilities.forms
        && !mcp.options().model_answers
        && failure.is_none()
        && window.artifact.is_empty();
    match &answer {
        Some(Answer::Task(task)) if may_ask && let Some(question) = question_of(agent, task) => {
            report::outcome(Ok(question), call)
        }
        _ => report::answer(mcp, agent, answer, failure, window, call),
    }
}

/// A question that is data wants a reply in its framework's own form, which no form field can give.
fn question_of(agent: &str, task: &Task) -> Option<McpResult> {
    let said = answer::message(task).filter(|_| *task.state() == TaskState::InputRequired)?;
    let text = Some(said.text())
        .filter(|text| !text.is_empty() && said.parts.iter().all(|it| it.as_text().is_some()))?;
    let field = json!({"type": "string", "title": format!("Your answer to {agent}")});
    let schema = json!({"type": "object", "properties": {"answer": field}, "required": ["answer"]});
    let asked = Asked {
        agent: agent.into(),
        task: task.id.clone(),
        context: task.context_id.clone(),
        message: uuid::Uuid::new_v4().to_string(),
        has_artifacts: !task.artifacts.is_empty(),
    };
    let result = McpResult::asking(
        KEY,
        ELICITATION,
        to_json(&json!({"message": text, "requestedSchema": schema})),
    );
    Some(McpResult { state: Some(to_json(&asked).to_string()), ..result })
}

/// `first` is what the call that led to the question gave.
pub(super) async fn go_on(
    mcp: &McpRequest,
    first: Delegation,
    answered: Answered,
) -> Result<McpResult, Error> {
    let asked: Asked = answered.state.unwrap_or_default().parse::<Json>()?.to()?;
    let answers = answered.answers.and_then(|it| it.to::<Value>().ok()).unwrap_or_default();
    let text = answers[KEY]["content"]["answer"]
        .as_str()
        .filter(|text| answers[KEY]["action"] == "accept" && !text.is_empty());
    let (agent, read) =
        (&asked.agent, Request::GetTask(GetTaskRequest::default().with_id(&asked.task)));
    let Some(text) = text else {
        let (call, mut wait) = (mcp.call_to(agent), Wait::new(mcp, agent, 0.0));
        let failure = wait.follow(&call, read.into()).await.err();
        let window = Window {
            note: "The user was shown the agent's question, and gave no answer.",
            ..Window::default()
        };
        return Ok(report::answer(mcp, agent, wait.into_answer(), failure, &window, &call));
    };
    let message = Message::user(&asked.message, [Part::text(text)])
        .with_task_id(&asked.task)
        .with_context_id(&asked.context);
    let (call, mut wait, mut failure) = delegate::send(mcp, agent, message, &first).await;
    // The model has not seen what the task held before its question, and a follow-up's stream need not repeat it.
    if asked.has_artifacts && failure.is_none() {
        wait = Wait::new(mcp, agent, 0.0);
        failure = wait.follow(&mcp.call_to(agent), read.into()).await.err();
    }
    let window = Window {
        note: "The agent asked the user a question, and the user answered it.",
        ..Window::default()
    };
    Ok(ask_or_report(mcp, agent, wait, failure, &window, &call))
}
