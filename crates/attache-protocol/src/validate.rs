//! Checks a request before an agent sees it (§3.3.2, §3.3.4), and an answer before a client does.

use serde_json::json;

use crate::model::*;
use crate::{Error, ErrorKind, Json, Operation, Request, Response};

/// Ids are limited because they end up in URLs, indexes and receipts.
const MAX_ID_BYTES: usize = 1024;

impl Request {
    /// Checks that the required fields are there and the others are in range.
    pub fn validate(&self) -> Result<(), Error> {
        match self {
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => validate_send(send),
            Self::GetTask(get) => {
                id("id", &get.id).and(history("historyLength", get.history_length))
            }
            Self::ListTasks(list) => {
                let size = list.page_size.is_none_or(|size| (1..=100).contains(&size));
                require(size, "pageSize", "must be from 1 to 100")?;
                let known = !matches!(list.status, TaskState::Other(_));
                require(known, "status", "must be a state such as TASK_STATE_WORKING")?;
                history("historyLength", list.history_length)
            }
            Self::CancelTask(cancel) => id("id", &cancel.id),
            Self::SubscribeToTask(subscribe) => id("id", &subscribe.id),
            Self::CreateTaskPushNotificationConfig(config) => {
                id("taskId", &config.task_id).and(validate_push(config))
            }
            // 0.3 may leave the id out, and then means the task's only config.
            Self::GetTaskPushNotificationConfig(get) => {
                id("taskId", &get.task_id).and(config_id(&get.id))
            }
            Self::ListTaskPushNotificationConfigs(list) => {
                require(list.page_size >= 0, "pageSize", "must not be negative")?;
                id("taskId", &list.task_id)
            }
            Self::DeleteTaskPushNotificationConfig(delete) => {
                id("taskId", &delete.task_id).and(id("id", &delete.id)).and(config_id(&delete.id))
            }
            Self::GetExtendedAgentCard(_) => Ok(()),
        }
    }
}

fn validate_send(send: &SendMessageRequest) -> Result<(), Error> {
    let message = send.message.as_ref().ok_or_else(|| violation("message", "is required"))?;
    id("message.messageId", &message.message_id)?;
    let has_role = matches!(message.role, Role::User | Role::Agent);
    require(has_role, "message.role", "must be ROLE_USER (in 0.3 JSON-RPC, \"user\")")?;
    require(!message.parts.is_empty(), "message.parts", "needs at least one part")?;
    // A part with only unknown fields may be of a kind that a later version defines.
    let is_empty = |part: &Part| part.content.is_none() && part.unknown.is_empty();
    if let Some(index) = message.parts.iter().position(is_empty) {
        return Err(violation(&format!("message.parts[{index}]"), "needs text, a file or data"));
    }
    optional_id("message.taskId", &message.task_id)?;
    optional_id("message.contextId", &message.context_id)?;
    message.reference_task_ids.iter().try_for_each(|task| id("message.referenceTaskIds", task))?;
    let Some(configuration) = &send.configuration else { return Ok(()) };
    history("configuration.historyLength", configuration.history_length)?;
    configuration.task_push_notification_config.iter().try_for_each(validate_push)
}

fn validate_push(config: &TaskPushNotificationConfig) -> Result<(), Error> {
    let is_http =
        url::Url::parse(&config.url).is_ok_and(|u| matches!(u.scheme(), "http" | "https"));
    require(is_http, "url", "of a push config must be an http or https URL")?;
    config_id(&config.id)
}

fn config_id(value: &str) -> Result<(), Error> {
    require(!value.contains('/'), "id", "of a push config must not contain \"/\"")?;
    optional_id("id", value)
}

fn id(field: &str, value: &str) -> Result<(), Error> {
    require(!value.is_empty(), field, "is required").and(optional_id(field, value))
}

fn optional_id(field: &str, value: &str) -> Result<(), Error> {
    require(value.len() <= MAX_ID_BYTES, field, "is over the limit of 1024 bytes")?;
    // Nearly every id is plain, which a test without branches finds in a few instructions.
    if value.bytes().fold(true, |plain, byte| plain & matches!(byte, b'-' | b'0'..=b'z')) {
        return Ok(());
    }
    require(!value.contains(char::is_control), field, "must not contain control characters")?;
    // In an HTTP+JSON path these would name another resource.
    let climbs = value.split('/').any(|segment| segment == "." || segment == "..");
    require(!climbs, field, "must not be or contain \".\" or \"..\" as a path segment")
}

fn history(field: &str, length: Option<i32>) -> Result<(), Error> {
    require(length.is_none_or(|length| length >= 0), field, "must not be negative")
}

fn require(holds: bool, field: &str, problem: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(violation(field, problem)) }
}

#[cold]
fn violation(field: &str, problem: &str) -> Error {
    let detail = json!({
        "@type": crate::codec::BAD_REQUEST,
        "fieldViolations": [{"field": field, "description": problem}],
    });
    Error::new(ErrorKind::InvalidParams, format!("{field} {problem}"))
        .with_detail(Json::new(&detail).unwrap_or_default())
}

impl AgentCard {
    /// Refuses an operation that the card does not offer, or a message that does not ask for
    /// every extension that the card requires.
    pub fn admit(&self, request: &Request, extensions: &[String]) -> Result<(), Error> {
        let refuse =
            |kind, what| Err(Error::new(kind, format!("this agent does not offer {what}")));
        let configuration = request.send().and_then(|send| send.configuration.as_ref());
        let wants_push = configuration.is_some_and(|c| c.task_push_notification_config.is_some())
            || request.operation().name().contains("PushNotification");
        if wants_push && !self.pushes() {
            return refuse(ErrorKind::PushNotificationNotSupported, "push notifications");
        }
        if request.operation().is_streaming() && !self.streams() {
            return refuse(ErrorKind::UnsupportedOperation, "streaming; send and poll instead");
        }
        if request.operation() == Operation::GetExtendedAgentCard && !self.has_extended_card() {
            return refuse(ErrorKind::UnsupportedOperation, "an extended card");
        }
        let mut required = self.extensions().iter().filter(|extension| extension.required);
        match required.find(|extension| !extensions.contains(&extension.uri)) {
            Some(missing) if request.send().is_some() => Err(Error::new(
                ErrorKind::ExtensionSupportRequired,
                format!(
                    "this agent requires the extension {}; name it in A2A-Extensions",
                    missing.uri
                ),
            )),
            _ => Ok(()),
        }
    }
}

/// Refuses JSON or protobuf that is not an A2A answer, which the lenient readers would accept.
pub(crate) fn check_response(response: &Response) -> Result<(), Error> {
    let sound_id = |value: &str| optional_id("id", value).is_ok();
    let is_task = |task: &Task| {
        !task.id.is_empty()
            && task.status.is_some()
            && sound_id(&task.id)
            && sound_id(&task.context_id)
    };
    let is_message = |message: &Message| {
        let has_content = !message.message_id.is_empty() || !message.parts.is_empty();
        has_content && sound_id(&message.task_id) && sound_id(&message.context_id)
    };
    let (sound, expected) = match response {
        Response::Sent(sent) => match &sent.payload {
            Some(Answer::Task(task)) => (is_task(task), TASK),
            Some(Answer::Message(message)) => (is_message(message), "a message"),
            None => (false, "a task or a message"),
        },
        Response::Event(event) => {
            let sound = match &event.payload {
                Some(Event::Task(task)) => is_task(task),
                Some(Event::Message(message)) => is_message(message),
                Some(Event::StatusUpdate(update)) => update.status.is_some(),
                Some(Event::ArtifactUpdate(update)) => update.artifact.is_some(),
                // Perhaps an event of a later version.
                None => !event.unknown.is_empty(),
            };
            let (task, context) = event.ids();
            (sound && sound_id(task) && sound_id(context), "a task, a message or an update")
        }
        Response::Task(task) => (is_task(task), TASK),
        Response::Tasks(page) => (page.tasks.iter().all(is_task), "a list of tasks"),
        Response::PushConfig(config) => (!config.url.is_empty(), "a push config with a URL"),
        Response::Card(card) => (!card.name.is_empty(), "a card with a name"),
        Response::PushConfigs(_) | Response::Deleted => return Ok(()),
    };
    if sound {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::InvalidParams, format!("expected {expected}")))
    }
}

const TASK: &str = "a task with a usable id and a status";
