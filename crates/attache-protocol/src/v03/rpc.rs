//! Converts the model's objects to and from those of 0.3 over JSON-RPC.

use super::shared::{Blank, shared_conversions};
use super::{each, unless_default, unwrap_data, wrap_data};
use crate::model::{self as v1, Content, Role, TaskState};

include!(concat!(env!("OUT_DIR"), "/a2a_v03_jsonrpc.rs"));

shared_conversions!(StatusUpdate, ArtifactUpdate, PushConfig, Authentication, TaskList);

impl Blank for Task {
    fn blank() -> Self {
        Self { kind: "task".into(), ..Self::default() }
    }
}

impl Blank for StatusUpdate {
    fn blank() -> Self {
        Self { kind: "status-update".into(), ..Self::default() }
    }
}

impl Blank for ArtifactUpdate {
    fn blank() -> Self {
        Self { kind: "artifact-update".into(), ..Self::default() }
    }
}

impl Part {
    /// The field that holds the content: the one that `kind` names, or else the one that is set.
    pub(super) fn content_kind(&self) -> &str {
        match (self.kind.as_str(), self.r#type.as_str()) {
            (kind @ ("text" | "file" | "data"), _) | (_, kind @ ("text" | "file" | "data")) => kind,
            _ if self.text.is_some() => "text",
            _ if self.file.is_some() => "file",
            _ => "data",
        }
    }
}

impl From<&v1::Part> for Part {
    fn from(part: &v1::Part) -> Self {
        let mut old = Self { metadata: part.metadata.clone(), ..Self::default() };
        let file = |source| File {
            source: Some(source),
            name: part.filename.clone(),
            mime_type: part.media_type.clone(),
            ..File::default()
        };
        match &part.content {
            Some(Content::Text(text)) => old.text = Some(text.clone()),
            Some(Content::Raw(bytes)) => old.file = Some(file(Source::Bytes(bytes.clone()))),
            Some(Content::Url(url)) => old.file = Some(file(Source::Uri(url.clone()))),
            Some(Content::Data(data)) => {
                let (data, metadata) = wrap_data(data, part.metadata.as_ref());
                (old.data, old.metadata) = (Some(data.into()), metadata);
            }
            // 0.3 readers refuse a part with no content.
            None => old.text = Some(String::new()),
        }
        old.kind = old.content_kind().to_owned();
        old
    }
}

impl From<Part> for v1::Part {
    fn from(mut old: Part) -> Self {
        let mut part = Self { metadata: old.metadata.take(), ..Self::default() };
        match old.content_kind() {
            "text" => part.content = old.text.map(Content::Text),
            "file" => {
                let file = old.file.unwrap_or_default();
                (part.filename, part.media_type) = (file.name, file.mime_type);
                part.content = file.source.map(|source| match source {
                    Source::Bytes(bytes) => Content::Raw(bytes),
                    Source::Uri(url) => Content::Url(url),
                });
            }
            _ => {
                if let Some(data) = old.data {
                    let (data, metadata) = unwrap_data(data, part.metadata);
                    (part.content, part.metadata) = (Some(Content::Data(data)), metadata);
                }
            }
        }
        part
    }
}

impl From<&v1::Message> for Message {
    fn from(message: &v1::Message) -> Self {
        Self {
            kind: "message".into(),
            message_id: message.message_id.clone(),
            context_id: message.context_id.clone(),
            task_id: message.task_id.clone(),
            role: if message.role == Role::User { "user" } else { "agent" }.into(),
            parts: each(&message.parts),
            metadata: message.metadata.clone(),
            extensions: message.extensions.clone(),
            reference_task_ids: message.reference_task_ids.clone(),
            ..Self::default()
        }
    }
}

impl From<Message> for v1::Message {
    fn from(old: Message) -> Self {
        Self {
            message_id: old.message_id,
            context_id: old.context_id,
            task_id: old.task_id,
            role: match old.role.as_str() {
                "user" => Role::User,
                "agent" => Role::Agent,
                "" => Role::Unspecified,
                other => Role::from_name(other),
            },
            parts: each(old.parts),
            metadata: old.metadata,
            extensions: old.extensions,
            reference_task_ids: old.reference_task_ids,
            ..Self::default()
        }
    }
}

const STATES: [(TaskState, &str); 9] = [
    (TaskState::Completed, "completed"),
    (TaskState::Working, "working"),
    (TaskState::Submitted, "submitted"),
    (TaskState::Failed, "failed"),
    (TaskState::Canceled, "canceled"),
    (TaskState::InputRequired, "input-required"),
    (TaskState::Rejected, "rejected"),
    (TaskState::AuthRequired, "auth-required"),
    (TaskState::Unspecified, ""),
];

impl From<&v1::TaskStatus> for TaskStatus {
    fn from(status: &v1::TaskStatus) -> Self {
        let named =
            STATES.into_iter().find(|(state, name)| *state == status.state && !name.is_empty());
        Self {
            state: named.map_or("unknown", |(_, name)| name).into(),
            message: status.message.as_ref().map(Into::into),
            timestamp: status.timestamp,
            ..Self::default()
        }
    }
}

impl From<TaskStatus> for v1::TaskStatus {
    fn from(old: TaskStatus) -> Self {
        let named = STATES.into_iter().find(|(_, name)| *name == old.state);
        Self {
            state: named.map_or_else(|| TaskState::from_name(&old.state), |(state, _)| state),
            message: old.message.map(Into::into),
            timestamp: old.timestamp,
            ..Self::default()
        }
    }
}

impl From<&v1::TaskPushNotificationConfig> for TaskPushConfig {
    fn from(config: &v1::TaskPushNotificationConfig) -> Self {
        Self {
            task_id: config.task_id.clone(),
            push_notification_config: Some(config.into()),
            ..Self::default()
        }
    }
}

impl From<TaskPushConfig> for v1::TaskPushNotificationConfig {
    fn from(old: TaskPushConfig) -> Self {
        Self::from(old.push_notification_config.unwrap_or_default()).with_task_id(old.task_id)
    }
}

impl From<&v1::SendMessageRequest> for SendParams {
    fn from(send: &v1::SendMessageRequest) -> Self {
        let wanted = send.configuration.clone().unwrap_or_default();
        let configuration = SendConfiguration {
            push_notification_config: wanted.task_push_notification_config.as_ref().map(Into::into),
            accepted_output_modes: wanted.accepted_output_modes,
            history_length: wanted.history_length,
            blocking: Some(!wanted.return_immediately),
            ..SendConfiguration::default()
        };
        Self {
            message: send.message.as_ref().map(Into::into),
            configuration: Some(configuration),
            metadata: send.metadata.clone(),
            ..Self::default()
        }
    }
}

impl From<SendParams> for v1::SendMessageRequest {
    fn from(old: SendParams) -> Self {
        let configuration = old.configuration.map(|wanted| v1::SendMessageConfiguration {
            accepted_output_modes: wanted.accepted_output_modes,
            task_push_notification_config: wanted.push_notification_config.map(Into::into),
            history_length: wanted.history_length,
            return_immediately: wanted.blocking == Some(false),
            ..Default::default()
        });
        Self {
            message: old.message.map(Into::into),
            configuration: configuration.and_then(unless_default),
            metadata: old.metadata,
            ..Self::default()
        }
    }
}
