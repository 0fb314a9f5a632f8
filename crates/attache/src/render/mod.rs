//! Tasks, messages and streams as text: a field a line, and content in blocks.

mod running;

use attache_protocol::*;
use attache_transport::Events;
use serde_json::Value;

use self::running::{RunningText, Writer};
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
        self.message(label, message, false);
    }

    /// Prints each event as it comes, and ends with the task's ids and state.
    pub(crate) async fn show_stream(&self, mut events: Events) -> Result<(), Failure> {
        self.announce();
        let (mut task, mut running) = (Task::default(), RunningText::default());
        while let Some(event) = events.next().await {
            let event = event.inspect_err(|_| self.out.text(running.close()))?;
            if self.out.is_json() {
                self.out.json_line(&event);
            } else if !self.continue_text(&event, &mut running) {
                self.out.text(running.close());
                self.event(&event, &mut running);
            }
            if let Some(status) = event.status() {
                (task.id, task.context_id) = (event.ids().0.into(), event.ids().1.into());
                task.status = Some(status.clone());
                self.pending.replace(Some(task.id.clone()));
            }
        }
        self.out.text(running.close());
        if task.status.is_some() {
            if !self.out.is_json() {
                self.task_fields(&task);
            }
            self.show_next_step(&task);
        }
        Ok(())
    }

    /// Prints `event` without a heading if it is more of the text that is being shown.
    fn continue_text(&self, event: &StreamResponse, running: &mut RunningText) -> bool {
        let continues = match &event.payload {
            Some(Event::ArtifactUpdate(update)) => update.append,
            _ => true,
        };
        match self.streamed_text(event) {
            Some((writer, text)) if continues && running.writer.as_ref() == Some(&writer) => {
                self.out.text(&running.add(&text));
                true
            }
            _ => false,
        }
    }

    /// The text of an event that holds nothing else, and that more text may follow.
    fn streamed_text(&self, event: &StreamResponse) -> Option<(Writer, String)> {
        let (writer, parts, metadata) = match event.payload.as_ref()? {
            Event::ArtifactUpdate(update) => {
                let artifact = update.artifact.as_ref()?;
                (
                    Writer::Artifact(artifact.artifact_id.clone()),
                    &artifact.parts,
                    &artifact.metadata,
                )
            }
            Event::StatusUpdate(update) => {
                let status = update.status.as_ref().filter(|it| it.state == TaskState::Working)?;
                let message = status.message.as_ref().filter(|it| it.role != Role::User)?;
                (Writer::Status, &message.parts, &message.metadata)
            }
            _ => return None,
        };
        let has_metadata = metadata.is_some() || parts.iter().any(|part| part.metadata.is_some());
        let text: Option<String> = parts.iter().map(Part::as_text).collect();
        text.filter(|_| !(has_metadata && self.remote.verbose)).map(|text| (writer, text))
    }

    fn event(&self, event: &StreamResponse, running: &mut RunningText) {
        let text = self.streamed_text(event);
        match &event.payload {
            Some(Event::Task(task)) => {
                self.task_fields(task);
                self.task_content(task);
            }
            Some(Event::Message(message)) => self.show_message("Message", message),
            Some(Event::StatusUpdate(TaskStatusUpdateEvent { status: Some(status), .. })) => {
                self.out.field("Update", &status.state);
                match &status.message {
                    Some(message) if text.is_some() => self.out.field("Message", &message.role),
                    Some(message) => {
                        self.message("Message", message, status.state.is_interrupted())
                    }
                    None => {}
                }
            }
            Some(Event::ArtifactUpdate(TaskArtifactUpdateEvent {
                artifact: Some(artifact),
                ..
            })) => {
                if text.is_some() {
                    self.artifact_heading(artifact)
                } else {
                    self.artifact(artifact)
                }
            }
            _ => self.out.field("Event", "of an unknown kind; -o json shows it"),
        }
        let is_chunk =
            matches!(&event.payload, Some(Event::ArtifactUpdate(update)) if update.append);
        match text {
            Some((Writer::Artifact(_), text)) if !is_chunk && running.has_shown(&text) => {
                self.out.field("Text", "as above");
            }
            Some((writer, text)) => {
                running.open(writer);
                self.out.line("Text:");
                self.out.text(&running.add(&text));
            }
            None => {}
        }
    }

    fn task_fields(&self, task: &Task) {
        self.out.field("Task", &task.id);
        self.out.field("Context", &task.context_id);
        self.out.field("State", task.state());
    }

    fn task_content(&self, task: &Task) {
        self.metadata(task.metadata.as_ref(), false);
        if self.remote.verbose {
            self.show_history(task);
        }
        if let Some(message) = answer::message(task) {
            self.message("Message", &message, task.state().is_interrupted());
        }
        task.artifacts.iter().for_each(|artifact| self.artifact(artifact));
    }

    pub(crate) fn show_history(&self, task: &Task) {
        task.history.iter().for_each(|message| self.message("History", message, false));
    }

    fn show_next_step(&self, task: &Task) {
        let state = task.state();
        if state.is_interrupted() && !answer::awaits_approval(task) {
            let task_id = format!("--task-id={}", task.id);
            let words: &[&str] =
                if task.id.starts_with('-') { &[&task_id] } else { &["--task-id", &task.id] };
            self.out
                .field("Resume", format!("{} '<reply>'", self.remote.command_line("send", words)));
            let is_data = |part: &Part| matches!(part.content, Some(Content::Data(_)));
            if answer::message(task).is_some_and(|question| question.parts.iter().any(is_data)) {
                self.out.note(
                    r#"Note: to reply with data, give --parts '[{"data": {...}, "metadata": {...}}]' in place of the text"#,
                );
            }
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

    /// A reply to a question may have to repeat its metadata, so that is always shown.
    fn message(&self, label: &str, message: &Message, is_question: bool) {
        self.out.field(label, &message.role);
        self.metadata(message.metadata.as_ref(), is_question);
        message.parts.iter().for_each(|part| self.part(part, is_question));
    }

    fn artifact_heading(&self, artifact: &Artifact) {
        let name = if artifact.name.is_empty() { &artifact.artifact_id } else { &artifact.name };
        self.out.field("Artifact", name);
        self.metadata(artifact.metadata.as_ref(), false);
    }

    fn artifact(&self, artifact: &Artifact) {
        self.artifact_heading(artifact);
        answer::joined(&artifact.parts, !self.remote.verbose)
            .iter()
            .for_each(|part| self.part(part, false));
    }

    fn part(&self, part: &Part, is_question: bool) {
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
        self.metadata(part.metadata.as_ref(), is_question);
    }

    fn metadata(&self, metadata: Option<&JsonObject>, is_needed: bool) {
        if let Some(metadata) = metadata.filter(|_| is_needed || self.remote.verbose) {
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
