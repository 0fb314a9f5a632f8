//! Converts the model's objects to and from those of 0.3 over HTTP+JSON and gRPC.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::shared::{Blank, shared_conversions};
use super::{each, unless_default, unwrap_data, wrap_data};
use crate::model as v1;

include!(concat!(env!("OUT_DIR"), "/a2a_v03.rs"));

shared_conversions!(
    TaskStatusUpdateEvent,
    TaskArtifactUpdateEvent,
    PushNotificationConfig,
    AuthenticationInfo,
    ListTasksResponse
);

impl Blank for Task {}
impl Blank for TaskStatusUpdateEvent {}
impl Blank for TaskArtifactUpdateEvent {}

const CONFIGS: &str = "/pushNotificationConfigs";

pub(super) fn task_name(task: &str) -> String {
    format!("tasks/{task}")
}

pub(super) fn config_name(task: &str, config: &str) -> String {
    format!("tasks/{task}{CONFIGS}/{config}")
}

/// The task id and the config id in a resource name. Some clients send a bare task id.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    let ids = name.strip_prefix("tasks/").unwrap_or(name);
    let (task, config) = ids.rsplit_once(CONFIGS).unwrap_or((ids, ""));
    (task, config.trim_start_matches('/'))
}

impl From<&v1::Part> for Part {
    fn from(part: &v1::Part) -> Self {
        let mut metadata = part.metadata.clone();
        let file = |file| {
            let (name, mime_type) = (part.filename.clone(), part.media_type.clone());
            Content::File(FilePart { file: Some(file), name, mime_type, ..FilePart::default() })
        };
        let content = match &part.content {
            Some(v1::Content::Text(text)) => Content::Text(text.clone()),
            // The Python SDKs keep base64 text in this bytes field, and fail on anything else.
            Some(v1::Content::Raw(bytes)) => {
                file(File::FileWithBytes(STANDARD.encode(bytes).into()))
            }
            Some(v1::Content::Url(url)) => file(File::FileWithUri(url.clone())),
            Some(v1::Content::Data(data)) => {
                let wrapped = wrap_data(data, part.metadata.as_ref());
                metadata = wrapped.1;
                Content::Data(DataPart { data: Some(wrapped.0), ..DataPart::default() })
            }
            None => Content::Text(String::new()),
        };
        Self { part: Some(content), metadata, ..Self::default() }
    }
}

impl From<Part> for v1::Part {
    fn from(old: Part) -> Self {
        let mut part = Self { metadata: old.metadata, ..Self::default() };
        match old.part {
            Some(Content::Text(text)) => part.content = Some(v1::Content::Text(text)),
            Some(Content::File(file)) => {
                (part.filename, part.media_type) = (file.name, file.mime_type);
                part.content = file.file.map(|file| match file {
                    File::FileWithUri(url) => v1::Content::Url(url),
                    // Other SDKs send the bytes themselves, which are rarely valid base64.
                    File::FileWithBytes(bytes) => {
                        v1::Content::Raw(STANDARD.decode(&bytes).map_or(bytes, Into::into))
                    }
                });
            }
            Some(Content::Data(data)) => {
                let (data, metadata) =
                    unwrap_data(data.data.unwrap_or_default().into(), part.metadata);
                (part.content, part.metadata) = (Some(v1::Content::Data(data)), metadata);
            }
            None => {}
        }
        part
    }
}

impl From<&v1::Message> for Message {
    fn from(message: &v1::Message) -> Self {
        Self {
            role: if message.role == v1::Role::User { v1::Role::User } else { v1::Role::Agent },
            content: each(&message.parts),
            message_id: message.message_id.clone(),
            context_id: message.context_id.clone(),
            task_id: message.task_id.clone(),
            metadata: message.metadata.clone(),
            extensions: message.extensions.clone(),
            ..Self::default()
        }
    }
}

impl From<Message> for v1::Message {
    fn from(old: Message) -> Self {
        let Message { message_id, context_id, task_id, role, metadata, extensions, .. } = old;
        let parts = each(old.content);
        Self {
            message_id,
            context_id,
            task_id,
            role,
            parts,
            metadata,
            extensions,
            ..Self::default()
        }
    }
}

impl From<&v1::TaskStatus> for TaskStatus {
    fn from(status: &v1::TaskStatus) -> Self {
        let state = match &status.state {
            v1::TaskState::Other(_) => TaskState::Unspecified,
            known => TaskState::from_number(known.number().unwrap_or_default()),
        };
        let update = status.message.as_ref().map(Into::into);
        Self { state, update, timestamp: status.timestamp, ..Self::default() }
    }
}

impl From<TaskStatus> for v1::TaskStatus {
    fn from(old: TaskStatus) -> Self {
        let state = v1::TaskState::from_name(old.state.as_str());
        Self {
            state,
            message: old.update.map(Into::into),
            timestamp: old.timestamp,
            ..Self::default()
        }
    }
}

impl From<&v1::TaskPushNotificationConfig> for TaskPushNotificationConfig {
    fn from(config: &v1::TaskPushNotificationConfig) -> Self {
        Self {
            name: config_name(&config.task_id, &config.id),
            push_notification_config: Some(config.into()),
            ..Self::default()
        }
    }
}

impl From<TaskPushNotificationConfig> for v1::TaskPushNotificationConfig {
    fn from(old: TaskPushNotificationConfig) -> Self {
        let (task, id) = split_name(&old.name);
        let config =
            Self::from(old.push_notification_config.unwrap_or_default()).with_task_id(task);
        // The Python client writes a missing id into the name as `None`.
        if config.id.is_empty() && id != "None" { config.with_id(id) } else { config }
    }
}

impl From<&v1::SendMessageRequest> for SendMessageRequest {
    fn from(send: &v1::SendMessageRequest) -> Self {
        let wanted = send.configuration.clone().unwrap_or_default();
        let configuration = SendMessageConfiguration {
            push_notification: wanted.task_push_notification_config.as_ref().map(Into::into),
            accepted_output_modes: wanted.accepted_output_modes,
            history_length: wanted.history_length.unwrap_or_default(),
            blocking: !wanted.return_immediately,
            ..Default::default()
        };
        Self {
            request: send.message.as_ref().map(Into::into),
            configuration: Some(configuration),
            metadata: send.metadata.clone(),
            ..Self::default()
        }
    }
}

impl From<SendMessageRequest> for v1::SendMessageRequest {
    fn from(old: SendMessageRequest) -> Self {
        // The Python client sends an empty push config when it has none.
        let has_url = |config: &PushNotificationConfig| !config.url.is_empty();
        let configuration = old.configuration.map(|wanted| v1::SendMessageConfiguration {
            accepted_output_modes: wanted.accepted_output_modes,
            task_push_notification_config: wanted.push_notification.filter(has_url).map(Into::into),
            history_length: Some(wanted.history_length).filter(|length| *length != 0),
            return_immediately: !wanted.blocking,
            ..Default::default()
        });
        Self {
            message: old.request.map(Into::into),
            configuration: configuration.and_then(unless_default),
            metadata: old.metadata,
            ..Self::default()
        }
    }
}
