//! The generated 1.0 types, and shorter ways to make and read the common ones.

use crate::{Json, Timestamp};

include!(concat!(env!("OUT_DIR"), "/a2a.rs"));

impl TaskState {
    /// Whether the task has ended for good.
    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for its caller.
    pub fn is_interrupted(&self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether a blocking call returns in this state: terminal or interrupted.
    pub fn is_settled(&self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }
}

impl Part {
    /// A text part.
    pub fn text(text: impl Into<String>) -> Self {
        Self::default().with_text(text)
    }

    /// A part that holds JSON.
    pub fn data(data: Json) -> Self {
        Self::default().with_data(data)
    }

    /// The text, if this is a text part.
    pub fn as_text(&self) -> Option<&str> {
        if let Some(Content::Text(text)) = &self.content { Some(text) } else { None }
    }
}

impl Message {
    /// A message from a client. Agents use `id` to recognise repeats, so make it unique.
    pub fn user(id: impl Into<String>, parts: impl IntoIterator<Item = Part>) -> Self {
        Self::default().with_message_id(id).with_role(Role::User).with_parts(parts)
    }

    /// A message from an agent.
    pub fn agent(id: impl Into<String>, parts: impl IntoIterator<Item = Part>) -> Self {
        Self::user(id, parts).with_role(Role::Agent)
    }

    /// The text parts, a line each.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }
}

impl TaskStatus {
    /// `state`, reached at this moment.
    pub fn now(state: TaskState) -> Self {
        Self::default().with_state(state).with_timestamp(Timestamp::now())
    }
}

impl Task {
    /// The state, which is `Unspecified` if the task has no status.
    pub fn state(&self) -> &TaskState {
        self.status.as_ref().map_or(&TaskState::Unspecified, |status| &status.state)
    }

    /// Brings the task up to date with an event of its stream.
    pub fn apply(&mut self, event: &StreamResponse) {
        match &event.payload {
            Some(Event::Task(task)) => self.clone_from(task),
            Some(Event::StatusUpdate(update)) => self.status.clone_from(&update.status),
            Some(Event::ArtifactUpdate(update)) => {
                let Some(artifact) = &update.artifact else { return };
                match self.artifacts.iter_mut().find(|a| a.artifact_id == artifact.artifact_id) {
                    Some(known) if update.append => known.parts.extend_from_slice(&artifact.parts),
                    Some(known) => known.clone_from(artifact),
                    None => self.artifacts.push(artifact.clone()),
                }
            }
            Some(Event::Message(_)) | None => {}
        }
    }

    /// Keeps the latest `length` messages of the history, or all for `None` (§3.2.4).
    pub fn limit_history(&mut self, length: Option<i32>) {
        if let Some(length) = length.and_then(|length| usize::try_from(length).ok()) {
            self.history.drain(..self.history.len().saturating_sub(length));
        }
    }
}

impl StreamResponse {
    /// The ids of the task and of its context. Either may be empty.
    pub fn ids(&self) -> (&str, &str) {
        match &self.payload {
            Some(Event::Task(task)) => (&task.id, &task.context_id),
            Some(Event::Message(message)) => (&message.task_id, &message.context_id),
            Some(Event::StatusUpdate(update)) => (&update.task_id, &update.context_id),
            Some(Event::ArtifactUpdate(update)) => (&update.task_id, &update.context_id),
            None => ("", ""),
        }
    }

    /// The task's status, if the event gives it.
    pub fn status(&self) -> Option<&TaskStatus> {
        match self.payload.as_ref()? {
            Event::Task(task) => task.status.as_ref(),
            Event::StatusUpdate(update) => update.status.as_ref(),
            _ => None,
        }
    }
}

impl AgentCard {
    /// Whether the card offers streams.
    pub fn streams(&self) -> bool {
        self.capabilities.as_ref().is_some_and(|offer| offer.streaming == Some(true))
    }

    /// Whether the card offers push notifications.
    pub fn pushes(&self) -> bool {
        self.capabilities.as_ref().is_some_and(|offer| offer.push_notifications == Some(true))
    }

    /// Whether the card offers an extended card.
    pub fn has_extended_card(&self) -> bool {
        self.capabilities.as_ref().is_some_and(|offer| offer.extended_agent_card == Some(true))
    }

    /// The extensions that the card declares.
    pub fn extensions(&self) -> &[AgentExtension] {
        self.capabilities.as_ref().map_or(&[], |offer| &offer.extensions)
    }
}

impl From<Message> for SendMessageRequest {
    fn from(message: Message) -> Self {
        Self::default().with_message(message)
    }
}

impl From<Answer> for SendMessageResponse {
    fn from(answer: Answer) -> Self {
        Self { payload: Some(answer), ..Self::default() }
    }
}

impl From<Event> for StreamResponse {
    fn from(event: Event) -> Self {
        Self { payload: Some(event), ..Self::default() }
    }
}

impl From<Answer> for StreamResponse {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Task(task) => Event::Task(task).into(),
            Answer::Message(message) => Event::Message(message).into(),
        }
    }
}
