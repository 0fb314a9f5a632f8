//! Tool results. Some harnesses show a model only the content and some only the structured
//! output, so each says everything. One that shows both can ask for the answer only once.

use attache_protocol::*;
use attache_transport::Call;
use serde_json::{Value, json};

use super::content::Page;
use super::request::McpRequest;
use crate::mcp::{McpResult, has_handshake, text_block, to_json};
use crate::problem::invalid;

const RECEIPT_KEY: &str = "attache/receipt";
const MAX_ARTIFACTS: usize = 100;

/// Which part of a task's results is wanted.
#[derive(Default)]
pub(super) struct Window {
    /// All of them, if empty.
    pub(super) artifact: String,
    pub(super) offset: usize,
    /// A canceled task is then what the caller asked for.
    pub(super) after_cancel: bool,
    /// What happened during the call that the model has not seen.
    pub(super) note: &'static str,
}

/// Gives a result its receipt, and makes an error a tool error.
pub(super) fn outcome(outcome: Result<McpResult, Error>, call: &Call) -> McpResult {
    let receipt = call.receipt();
    let mut result = outcome.unwrap_or_else(|error| {
        let noted = receipt.as_ref().map(|id| format!(" (receipt {id})")).unwrap_or_default();
        let text = format!("{error}{}{noted}", advice(&error));
        let data = Some(to_json(&json!({"error": fields(&error), "receiptId": receipt})));
        McpResult { data, ..McpResult::tool_error(text) }
    });
    result.meta.insert(RECEIPT_KEY.into(), to_json(&receipt));
    result
}

/// A server's result, in a form that the caller's revision has.
pub(super) fn for_revision(mcp: &McpRequest, mut result: McpResult) -> McpResult {
    for block in result.content_mut() {
        if block["type"] == "resource_link" && !mcp.takes_links() {
            let lines =
                ["uri", "title", "description"].into_iter().filter_map(|key| block[key].as_str());
            *block = text_block(Vec::from_iter(lines).join("\n"));
        } else if block["type"] == "audio" && mcp.revision < "2025-03-26" {
            let resource = json!({"uri": "attache:audio", "mimeType": block["mimeType"], "blob": block["data"]});
            *block = json!({"type": "resource", "resource": resource});
        }
    }
    // Only the latest revision allows structured output that is not an object.
    if let Some(data) =
        result.data.take_if(|data| has_handshake(mcp.revision) && !data.as_str().starts_with('{'))
    {
        result.data = (data.as_str() != "null")
            .then(|| to_json(&crate::mcp::Fields::from([("result".into(), data)])));
    }
    result
}

fn advice(error: &Error) -> String {
    match (error.kind(), error.retry_after()) {
        (_, Some(wait)) => format!("; try again in {} s", wait.as_secs()),
        (ErrorKind::AgentNotFound, _) => "; take 'agent' from search_agents".into(),
        (ErrorKind::Unauthenticated, _) if error.received_as().is_some() => {
            "; send its token as `Authorization`, its name in `Attache-Forward-To`, and the gateway's key as `Attache-Key`".into()
        }
        (ErrorKind::TaskNotFound, _) => "; take 'taskId' from list_tasks".into(),
        (ErrorKind::ExtensionSupportRequired, _) => " (here, in 'extensions')".into(),
        _ => String::new(),
    }
}

fn fields(error: &Error) -> Value {
    json!({"name": error.kind().name(), "message": format!("{}{}", error.message(), advice(error))})
}

pub(super) fn state_word(state: &TaskState) -> String {
    let word = state.as_str().trim_start_matches("TASK_STATE_");
    format!("{word:.40}").to_lowercase().replace('_', "-")
}

/// What an agent has said. A `failure` may have cut it short, and the task's id is still of use.
pub(super) fn answer(
    mcp: &McpRequest,
    agent: &str,
    answer: Option<Answer>,
    failure: Option<Error>,
    window: &Window,
    call: &Call,
) -> McpResult {
    let mut page = Page::new(mcp.takes_links());
    let mut report = match (&answer, &failure) {
        (Some(Answer::Task(task)), _) => match of_task(agent, task, window, &mut page) {
            Ok(report) => report,
            Err(error) => return outcome(Err(error), call),
        },
        (Some(Answer::Message(message)), _) => Report {
            fields: json!({"agent": agent, "contextId": message.context_id, "message": page.whole(message, false)}),
            heading: format!(
                "{agent} answered directly, in context {}.",
                json!(message.context_id)
            ),
            next: Vec::new(),
            has_failed: false,
        },
        _ => {
            return outcome(
                Err(failure.unwrap_or_else(|| invalid("nothing came of the call"))),
                call,
            );
        }
    };
    if let Some(error) = &failure {
        report.fields["error"] = fields(error);
        report.heading += &format!(" Following it failed: {error}.");
        if error.kind() == ErrorKind::AgentNotFound {
            report.next.clear();
        }
    }
    if !window.note.is_empty() {
        report.fields["note"] = window.note.into();
        report.heading += &format!(" {}", window.note);
    }
    let (next, receipt) = (report.next.join(" "), call.receipt());
    if !next.is_empty() {
        report.fields["next"] = json!(next);
    }
    report.fields["receiptId"] = json!(receipt);
    let receipt = receipt.map(|id| format!("Receipt {id}.")).unwrap_or_default();
    let sentences = [report.heading, next, receipt].into_iter().filter(|text| !text.is_empty());
    page.blocks.push(text_block(format!("[{}]", sentences.collect::<Vec<_>>().join(" "))));
    if mcp.options().shows_both {
        drop_content(&mut report.fields);
    }
    let (data, is_error) =
        (Some(to_json(&report.fields)), Some(report.has_failed || failure.is_some()));
    outcome(Ok(McpResult { blocks: page.blocks, data, is_error, ..McpResult::default() }), call)
}

fn asks_with_data(task: &Task) -> bool {
    let is_data = |part: &Part| matches!(part.content, Some(Content::Data(_)));
    answer::message(task).is_some_and(|question| question.parts.iter().any(is_data))
}

/// Leaves the ids, states and sizes, and takes out what the result's content has already.
fn drop_content(fields: &mut Value) {
    let without_parts =
        |holder: &mut Value| drop(holder.as_object_mut().map(|it| it.shift_remove("parts")));
    fields.as_object_mut().map(|fields| ["message", "next"].map(|key| fields.shift_remove(key)));
    let artifacts = fields.get_mut("artifacts").and_then(Value::as_array_mut);
    artifacts.into_iter().flatten().for_each(without_parts);
}

struct Report {
    fields: Value,
    heading: String,
    /// What the caller can do now.
    next: Vec<String>,
    has_failed: bool,
}

fn of_task(agent: &str, task: &Task, window: &Window, page: &mut Page) -> Result<Report, Error> {
    let with = |tool: &str, more: Value| {
        let mut arguments = json!({"agent": agent, "taskId": task.id});
        more.as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| arguments[key] = value.clone());
        format!("call {tool} with {arguments}")
    };
    let wanted = |artifact: &&Artifact| ["", &artifact.artifact_id].contains(&&*window.artifact);
    let artifacts: Vec<_> = task.artifacts.iter().filter(wanted).collect();
    if artifacts.is_empty() && !window.artifact.is_empty() {
        return Err(invalid(
            "'artifactId' names no artifact of this task; leave it out to see them",
        ));
    }
    let mut fields = json!({"agent": agent, "taskId": task.id, "contextId": task.context_id, "state": task.state().as_str()});
    if let Some(message) = answer::message(task).filter(|_| window.artifact.is_empty()) {
        // A reply to a question may have to repeat its metadata.
        fields["message"] = page.whole(&message, task.state().is_interrupted());
    }
    let mut next = Vec::new();
    let mut shown = Vec::new();
    for artifact in artifacts.iter().take(MAX_ARTIFACTS) {
        let (mut item, rest) = page.artifact(artifact, window.offset)?;
        if let Some(offset) = rest {
            item["nextOffset"] = offset.into();
            if next.is_empty() {
                let more = json!({"artifactId": artifact.artifact_id, "offset": offset});
                next.push(format!("An artifact is cut; to read on, {}.", with("get_task", more)));
            } else {
                next.push(format!("So is {}, at offset {offset}.", json!(artifact.artifact_id)));
            }
        }
        shown.push(item);
    }
    fields["artifacts"] = shown.into();
    if let Some(rest) = artifacts.get(MAX_ARTIFACTS..).filter(|rest| !rest.is_empty()) {
        let ids: Vec<_> = rest.iter().take(10 * MAX_ARTIFACTS).map(|a| &a.artifact_id).collect();
        next.push(format!(
            "{} more artifacts are left out; get_task reads each by its artifactId: {}.",
            rest.len(),
            json!(ids)
        ));
    }
    let answer = || with("delegate", json!({"text": "YOUR ANSWER"}));
    match task.state() {
        TaskState::InputRequired => {
            next.push(format!("To answer the agent, {}.", answer()));
            if asks_with_data(task) {
                next.push("If its question is data, reply in 'parts' in place of 'text', with the data and the part metadata that it expects.".into());
            }
        }
        TaskState::AuthRequired if !answer::awaits_approval(task) => next.push(format!(
            "The agent needs an authorization: show your user its message, and once that is done, {}.",
            answer()
        )),
        TaskState::Completed if !answer::has_content(task) => next.push("The agent gives no answer for it.".into()),
        state if state.is_terminal() => {}
        _ => next.push(format!(
            "It goes on; to wait for it, {}.",
            with("get_task", json!({"waitSeconds": 50}))
        )),
    }
    let has_failed = match task.state() {
        TaskState::Failed | TaskState::Rejected => true,
        state => *state == TaskState::Canceled && !window.after_cancel,
    };
    let (id, context, state) = (json!(task.id), json!(task.context_id), state_word(task.state()));
    let heading = format!("Task {id} of {agent}, in context {context}: {state}.");
    Ok(Report { fields, heading, next, has_failed })
}
