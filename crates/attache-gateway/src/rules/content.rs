//! The content of a request or an answer, and where in it rules look.

use std::borrow::Cow;

use attache_protocol::{
    Artifact, Event, JsonObject, Message, Part, Role, SendMessageRequest, StreamResponse, Task,
    answer,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::scan::{Scanner, is_textual};
use crate::mcp::{McpResult, Params};

pub(crate) enum Content<'a> {
    Nothing,
    Send(&'a mut SendMessageRequest),
    McpRequest(&'a mut Params),
    Event(&'a mut StreamResponse),
    McpResult(&'a mut McpResult),
}

impl Content<'_> {
    pub(super) fn arguments(&self) -> Option<&JsonObject> {
        if let Self::McpRequest(params) = self { params.arguments.as_ref() } else { None }
    }

    /// The parts of each message and artifact. Of a task, its answer and what else the agent said.
    pub(super) fn part_lists(&self) -> Vec<Cow<'_, [Part]>> {
        fn of_message(message: Option<&Message>) -> Vec<Cow<'_, [Part]>> {
            Vec::from_iter(message.map(|message| Cow::Borrowed(&message.parts[..])))
        }
        let event = match self {
            Self::Nothing => return Vec::new(),
            Self::McpRequest(params) => {
                return params
                    .answers
                    .iter()
                    .map(|it| vec![Part::data(attache_protocol::Json::from(it.clone()))].into())
                    .collect();
            }
            Self::Send(send) => return of_message(send.message.as_ref()),
            Self::McpResult(result) => {
                return result_parts(result).map(|it| vec![it].into()).collect();
            }
            Self::Event(event) => event,
        };
        match &event.payload {
            Some(Event::Task(task)) => {
                let (said, pieces) = (answer::message(task), answer::in_history(task).len());
                let is_other = |it: &&Message| {
                    it.role != Role::User && said.as_ref().is_none_or(|said| said.parts != it.parts)
                };
                let earlier = task.history[..task.history.len() - pieces].iter().filter(is_other);
                let lists =
                    task.artifacts.iter().map(|it| &it.parts).chain(earlier.map(|it| &it.parts));
                let said = said.as_ref().map(|message| message.parts.clone().into());
                lists.map(|parts| Cow::Borrowed(&parts[..])).chain(said).collect()
            }
            Some(Event::Message(message)) => of_message(Some(message)),
            Some(Event::ArtifactUpdate(update)) => {
                update.artifact.iter().map(|it| Cow::Borrowed(&it.parts[..])).collect()
            }
            _ => of_message(event.status().and_then(|status| status.message.as_ref())),
        }
    }

    /// A line for each text part of a request. In an answer, neighbours are pieces of one text.
    pub(super) fn text(&self) -> String {
        let between = if matches!(self, Self::Send(_)) { "\n" } else { "" };
        let joined = |parts: &Cow<'_, [Part]>| {
            Some(Vec::from_iter(parts.iter().filter_map(Part::as_text)).join(between))
                .filter(|it| !it.is_empty())
        };
        Vec::from_iter(self.part_lists().iter().filter_map(joined)).join("\n")
    }

    pub(super) fn scan(&mut self, scanner: &mut Scanner) {
        match self {
            Self::Nothing => {}
            Self::Send(send) => {
                scanner.parts_are_whole = true;
                scanner.metadata(&mut send.metadata);
                send.message.iter_mut().for_each(|message| scan_message_fields(scanner, message));
                scan_messages(scanner, &mut send.message);
            }
            Self::McpRequest(params) => {
                scanner.metadata(&mut params.arguments);
                scanner.metadata(&mut params.answers);
                params.meta.values_mut().for_each(|value| scanner.json(value));
            }
            Self::Event(event) => {
                scan_fields(scanner, event);
                scan_text(scanner, event);
            }
            Self::McpResult(result) => scan_result(scanner, result),
        }
    }
}

fn result_parts(result: &McpResult) -> impl Iterator<Item = Part> {
    let block = |block: &Value| {
        // A prompt's message has a block as its content, and a block may embed a resource.
        let block = block.get("content").unwrap_or(block);
        let holder = block.get("resource").unwrap_or(block);
        let field = |name: &str| holder[name].as_str();
        let file = Part::default().with_media_type(field("mimeType").unwrap_or_default());
        match (field("text"), field("data").or(field("blob"))) {
            (Some(text), _) => Part::text(text),
            (_, Some(encoded)) => file.with_raw(STANDARD.decode(encoded).unwrap_or_default()),
            _ => file
                .with_url(field("uri").unwrap_or_default())
                .with_filename(field("name").unwrap_or_default()),
        }
    };
    result.blocks.iter().map(block).chain(result.data.clone().map(Part::data))
}

/// Scans all of an event but the text and files of its parts.
pub(super) fn scan_fields(scanner: &mut Scanner, event: &mut StreamResponse) {
    let scan_artifact = |scanner: &mut Scanner, artifact: &mut Artifact| {
        scanner.string(&mut artifact.name);
        scanner.string(&mut artifact.description);
        scanner.metadata(&mut artifact.metadata);
        artifact.parts.iter_mut().for_each(|part| scanner.part_fields(part));
    };
    match &mut event.payload {
        Some(Event::Task(task)) => {
            scanner.metadata(&mut task.metadata);
            task.artifacts.iter_mut().for_each(|artifact| scan_artifact(scanner, artifact));
            messages_of(task).into_iter().for_each(|message| scan_message_fields(scanner, message));
        }
        Some(Event::ArtifactUpdate(update)) => {
            scanner.metadata(&mut update.metadata);
            update.artifact.iter_mut().for_each(|artifact| scan_artifact(scanner, artifact));
        }
        Some(Event::StatusUpdate(update)) => scanner.metadata(&mut update.metadata),
        _ => {}
    }
    said_in(event).into_iter().for_each(|message| scan_message_fields(scanner, message));
}

fn scan_text(scanner: &mut Scanner, event: &mut StreamResponse) {
    scan_messages(scanner, said_in(event));
    let artifacts = match &mut event.payload {
        Some(Event::Task(task)) => {
            scan_conversation(scanner, task);
            &mut task.artifacts[..]
        }
        Some(Event::ArtifactUpdate(update)) => update.artifact.as_mut_slice(),
        _ => &mut [],
    };
    for artifact in artifacts {
        scanner.run_of_parts(&mut Vec::from_iter(&mut artifact.parts), &[], false);
    }
}

/// An agent's messages in a row may be the pieces of one text.
pub(super) fn scan_conversation(scanner: &mut Scanner, task: &mut Task) {
    let is_same_turn = |first: &&mut Message, second: &&mut Message| {
        first.role != Role::User && second.role != Role::User
    };
    for turn in messages_of(task).chunk_by_mut(is_same_turn) {
        scan_messages(scanner, turn.iter_mut().map(|message| &mut **message));
    }
}

pub(super) fn messages_of(task: &mut Task) -> Vec<&mut Message> {
    task.history.iter_mut().chain(task.status.iter_mut().flat_map(|it| &mut it.message)).collect()
}

/// The message that an event is, or that its change of status has.
pub(super) fn said_in(event: &mut StreamResponse) -> Option<&mut Message> {
    match event.payload.as_mut()? {
        Event::Message(message) => Some(message),
        Event::StatusUpdate(update) => update.status.as_mut()?.message.as_mut(),
        _ => None,
    }
}

fn scan_message_fields(scanner: &mut Scanner, message: &mut Message) {
    scanner.metadata(&mut message.metadata);
    message.parts.iter_mut().for_each(|part| scanner.part_fields(part));
}

fn scan_messages<'a>(scanner: &mut Scanner, messages: impl IntoIterator<Item = &'a mut Message>) {
    let parts = messages.into_iter().flat_map(|message| &mut message.parts);
    scanner.run_of_parts(&mut Vec::from_iter(parts), &[], false);
}

fn scan_value(scanner: &mut Scanner, value: &mut Value) {
    let written = crate::mcp::to_json(value);
    let mut scanned = written.clone();
    scanner.json(&mut scanned);
    if scanned.as_str() != written.as_str() {
        *value = scanned.to().unwrap_or_default();
    }
}

fn scan_result(scanner: &mut Scanner, result: &mut McpResult) {
    let McpResult { blocks, data, meta, other_fields, .. } = result;
    data.iter_mut()
        .chain(meta.values_mut())
        .chain(other_fields.values_mut())
        .for_each(|json| scanner.json(json));
    blocks.iter_mut().for_each(|block| scan_block(scanner, block));
}

fn scan_block(scanner: &mut Scanner, block: &mut Value) {
    if !block.is_object() {
        return scan_value(scanner, block);
    }
    let media_type = block["mimeType"].as_str().unwrap_or_default().to_owned();
    for (field, value) in block.as_object_mut().into_iter().flatten() {
        match (field.as_str(), value) {
            ("type" | "role" | "mimeType" | "uri", Value::String(_)) => {}
            ("blob" | "data", Value::String(encoded)) => {
                let bytes = STANDARD.decode(&encoded).ok().filter(|it| is_textual(&media_type, it));
                if let Some(redacted) = bytes.and_then(|bytes| scanner.redacted(&bytes)) {
                    *encoded = STANDARD.encode(redacted);
                }
            }
            (_, Value::String(text)) => scanner.string(text),
            ("resource" | "content", inner @ Value::Object(_)) => scan_block(scanner, inner),
            (_, other) => scan_value(scanner, other),
        }
    }
}

#[cfg(test)]
mod tests {
    use attache_protocol::{TaskState, TaskStatus};

    use super::super::RuleSet;
    use super::*;

    #[test]
    fn each_part_of_a_request_is_a_text_of_its_own() {
        let rules =
            r"rules = [{name = 'a', action = 'redact', detect = ['email'], pattern = '\bcat\b'}]";
        let mut scanner = Scanner::new(RuleSet::for_tests(rules).unwrap().all(), true);
        let parts = ["refund", "ada@example.de", "never", "cat"].map(Part::text);
        let mut send = SendMessageRequest::from(Message::user("m", parts));
        let mut content = Content::Send(&mut send);
        content.scan(&mut scanner);
        assert_eq!(content.text(), "refund\n[redacted]\nnever\n[redacted]");
    }

    #[test]
    fn the_text_of_a_task_has_all_that_the_agent_said_once() {
        let said = |text| Message::agent("m", [Part::text(text)]);
        let mut status = TaskStatus::now(TaskState::Completed);
        status.message = Some(said("done"));
        let task = Task::default()
            .with_status(status)
            .with_history([Message::user("u", [Part::text("go")]), said("plan"), said("done")])
            .with_artifacts([Artifact::default().with_parts([Part::text("result")])]);
        assert_eq!(Content::Event(&mut Event::Task(task).into()).text(), "result\nplan\ndone");
    }
}
