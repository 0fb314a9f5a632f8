//! Tasks, messages and streams as text: a field a line, and content in blocks.

use attache_protocol::*;
use attache_transport::Events;
use serde_json::Value;

use crate::failure::Failure;
use crate::remote::Session;

impl Session<'_> {
    /// Prints `json` with `-o json`, and otherwise the task that it holds.
    pub(crate) fn show_task(&self, json: &impl serde::Serialize, task: &Task) {
        self.announce();
        self.out.result(json, || {
            self.task_fields(task);
            self.task_content(task);
        });
        self.show_next_step(task);
    }

    pub(crate) fn show_message(&self, label: &str, message: &Message) {
        for (name, id) in [("Task", &message.task_id), ("Context", &message.context_id)] {
            if !id.is_empty() {
                self.out.field(name, id);
            }
        }
        self.message(label, message);
    }

    /// Prints each event as it comes, and ends with the task's ids and state.
    pub(crate) async fn show_stream(&self, mut events: Events) -> Result<(), Failure> {
        self.announce();
        let mut task = Task::default();
        while let Some(event) = events.next().await {
            let event = event?;
            if self.out.is_json() {
                self.out.json_line(&event);
            } else {
                self.event(&event);
            }
            if let Some(status) = event.status() {
                (task.id, task.context_id) = (event.ids().0.into(), event.ids().1.into());
                task.status = Some(status.clone());
                self.pending.replace(Some(task.id.clone()));
            }
        }
        if task.status.is_some() {
            if !self.out.is_json() {
                self.task_fields(&task);
            }
            self.show_next_step(&task);
        }
        Ok(())
    }

    fn event(&self, event: &StreamResponse) {
        match &event.payload {
            Some(Event::Task(task)) => {
                self.task_fields(task);
                self.task_content(task);
            }
            Some(Event::Message(message)) => self.show_message("Message", message),
            Some(Event::StatusUpdate(TaskStatusUpdateEvent { status: Some(status), .. })) => {
                self.out.field("Update", &status.state);
                status.message.iter().for_each(|message| self.message("Message", message));
            }
            Some(Event::ArtifactUpdate(update)) => {
                update.artifact.iter().for_each(|artifact| self.artifact(artifact));
            }
            _ => self.out.field("Event", "of an unknown kind; -o json shows it"),
        }
    }

    fn task_fields(&self, task: &Task) {
        self.out.field("Task", &task.id);
        self.out.field("Context", &task.context_id);
        self.out.field("State", task.state());
    }

    fn task_content(&self, task: &Task) {
        self.metadata(task.metadata.as_ref());
        if self.remote.verbose {
            self.show_history(task);
        }
        if let Some(message) = task.status.as_ref().and_then(|status| status.message.as_ref()) {
            self.message("Message", message);
        }
        task.artifacts.iter().for_each(|artifact| self.artifact(artifact));
    }

    pub(crate) fn show_history(&self, task: &Task) {
        task.history.iter().for_each(|message| self.message("History", message));
    }

    fn show_next_step(&self, task: &Task) {
        let state = task.state();
        if state.is_interrupted() {
            let task_id = format!("--task-id={}", task.id);
            let words: &[&str] =
                if task.id.starts_with('-') { &[&task_id] } else { &["--task-id", &task.id] };
            self.out
                .field("Resume", format!("{} '<reply>'", self.remote.command_line("send", words)));
        } else if !state.is_terminal() {
            self.out.field("Follow", self.remote.wait_command(&task.id));
        } else if matches!(state, TaskState::Failed | TaskState::Rejected) {
            self.out.note(format_args!("Warning: the task ended as {state}"));
        }
        if !state.is_terminal() && self.remote.access().has_unprintable() {
            self.out.note(
                "Note: that command needs the same credential and headers; only an @FILE is repeated in it",
            );
        }
    }

    fn message(&self, label: &str, message: &Message) {
        self.out.field(label, &message.role);
        self.metadata(message.metadata.as_ref());
        message.parts.iter().for_each(|part| self.part(part));
    }

    fn artifact(&self, artifact: &Artifact) {
        let name = if artifact.name.is_empty() { &artifact.artifact_id } else { &artifact.name };
        self.out.field("Artifact", name);
        self.metadata(artifact.metadata.as_ref());
        artifact.parts.iter().for_each(|part| self.part(part));
    }

    fn part(&self, part: &Part) {
        let file = |place: &str| {
            let known = [&*part.filename, &part.media_type, place].into_iter();
            self.out.field("File", known.filter(|s| !s.is_empty()).collect::<Vec<_>>().join(", "));
        };
        match &part.content {
            Some(Content::Text(text)) => self.out.block("Text", text),
            Some(Content::Data(data)) => self.out.block("Data", &indented(data)),
            Some(Content::Raw(bytes)) => file(&format!("{} bytes", bytes.len())),
            Some(Content::Url(url)) => file(url),
            _ => self.out.field("Part", "of an unknown kind; -o json shows it"),
        }
        self.metadata(part.metadata.as_ref());
    }

    fn metadata(&self, metadata: Option<&JsonObject>) {
        if let Some(metadata) = metadata.filter(|_| self.remote.verbose) {
            self.out.field("Metadata", metadata.as_str());
        }
    }
}

/// Data stays as it was written where indenting it would change a number.
fn indented(data: &Json) -> String {
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    let pretty = data.to::<Value>().map(|value| format!("{value:#}")).ok();
    pretty.filter(|pretty| bare(pretty) == bare(data.as_str())).unwrap_or_else(|| data.to_string())
}
