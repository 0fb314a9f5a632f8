//! How much of a task someone has been told, without keeping what they were told.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use attache_protocol::*;
use ring::digest::{Context, SHA256};

/// A stream cannot grow the table without end. Artifacts past it are repeated whole on a resume.
const MAX_ARTIFACTS: usize = 10_000;

/// An artifact's contents so far: text and URLs as UTF-8, file bytes, and data in RFC 8785 form.
#[derive(Clone)]
pub struct Position {
    pub bytes: u64,
    hash: Context,
    /// False if the artifact began before its first chunk that was seen.
    pub is_whole: bool,
}

impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        (self.bytes, self.is_whole) == (other.bytes, other.is_whole)
            && self.sha256().as_ref() == other.sha256().as_ref()
    }
}

impl Position {
    fn new(is_whole: bool) -> Self {
        Self { bytes: 0, hash: Context::new(&SHA256), is_whole }
    }

    fn add(&mut self, contents: &[u8]) {
        self.bytes += contents.len() as u64;
        self.hash.update(contents);
    }

    pub fn sha256(&self) -> ring::digest::Digest {
        self.hash.clone().finish()
    }

    /// The parts after this position, if they begin with what it has seen. An agent may have
    /// stored the chunks joined, so the position can be inside a part.
    fn remainder(&self, parts: &[Part]) -> Option<Vec<Part>> {
        let (mut seen, mut rest) = (Self::new(true), Vec::new());
        for part in parts {
            let wanted = usize::try_from(self.bytes - seen.bytes).ok()?;
            let bytes = contents(part);
            if bytes.len() <= wanted {
                seen.add(&bytes);
                continue;
            }
            seen.add(&bytes[..wanted]);
            rest.push(match &part.content {
                _ if wanted == 0 => part.clone(),
                Some(Content::Text(text)) => part.clone().with_text(text.get(wanted..)?),
                Some(Content::Raw(raw)) => part.clone().with_raw(raw.slice(wanted..)),
                _ => return None,
            });
        }
        (seen.sha256().as_ref() == self.sha256().as_ref()).then_some(rest)
    }
}

fn contents(part: &Part) -> Cow<'_, [u8]> {
    match &part.content {
        Some(Content::Text(text) | Content::Url(text)) => text.as_bytes().into(),
        Some(Content::Raw(bytes)) => bytes[..].into(),
        Some(Content::Data(data)) => match serde_json_canonicalizer::pipe(data.as_str()) {
            Ok(canonical) => canonical.into_bytes().into(),
            Err(_) => data.as_str().as_bytes().into(),
        },
        _ => Cow::default(),
    }
}

/// Recognises a part's contents without keeping them.
pub(super) fn part_hash(part: &Part) -> u64 {
    let mut hasher = DefaultHasher::new();
    contents(part).hash(&mut hasher);
    hasher.finish()
}

/// A task's ids, its last status and the position in each artifact.
#[derive(Clone, Default)]
pub struct Progress {
    pub task_id: String,
    pub context_id: String,
    pub state: TaskState,
    time: Option<Timestamp>,
    message_id: String,
    /// The id of the agent's latest message that the reader has had, in a status or in the history.
    last_said: Option<String>,
    /// With the order in which they first appeared.
    artifacts: HashMap<String, (usize, Position)>,
    fingerprint: u64,
}

impl Progress {
    pub fn note(&mut self, event: &StreamResponse) {
        match &event.payload {
            Some(Event::Task(task)) => return self.note_task(task),
            Some(Event::ArtifactUpdate(update)) => {
                update
                    .artifact
                    .iter()
                    .for_each(|artifact| self.note_artifact(artifact, update.append));
            }
            _ => {}
        }
        self.note_status(event);
    }

    /// Notes all of an event but its artifacts.
    pub fn note_status(&mut self, event: &StreamResponse) {
        self.note_heading(event.ids(), event.status());
    }

    pub fn note_task(&mut self, task: &Task) {
        self.note_heading((&task.id, &task.context_id), task.status.as_ref());
        task.artifacts.iter().for_each(|artifact| self.note_artifact(artifact, false));
        if task.status.as_ref().is_none_or(|status| status.message.is_none()) {
            self.note_history(task);
        }
    }

    fn note_history(&mut self, task: &Task) {
        if let Some(last) = task.history.last().filter(|last| last.role != Role::User) {
            self.last_said = Some(last.message_id.clone());
        }
    }

    /// Whether the reader has had an artifact or a message of the agent.
    pub(super) fn has_content(&self) -> bool {
        !self.artifacts.is_empty() || self.last_said.is_some()
    }

    fn note_heading(&mut self, (task, context): (&str, &str), status: Option<&TaskStatus>) {
        for (known, given) in [(&mut self.task_id, task), (&mut self.context_id, context)] {
            if known.is_empty() {
                given.clone_into(known);
            }
        }
        if let Some(status) = status {
            (self.state, self.time) = (status.state.clone(), status.timestamp);
            message_id(status).clone_into(&mut self.message_id);
            if status.message.as_ref().is_some_and(|message| message.role != Role::User) {
                self.last_said = Some(self.message_id.clone());
            }
        }
    }

    fn note_artifact(&mut self, artifact: &Artifact, append: bool) {
        let known = self.position(&artifact.artifact_id).filter(|_| append);
        let mut position = known.cloned().unwrap_or_else(|| Position::new(!append));
        artifact.parts.iter().for_each(|part| position.add(&contents(part)));
        self.set_position(&artifact.artifact_id, position);
    }

    pub fn position(&self, artifact: &str) -> Option<&Position> {
        self.artifacts.get(artifact).map(|(_, position)| position)
    }

    pub fn set_position(&mut self, artifact: &str, position: Position) {
        let share = |position: &Position| {
            let mut hasher = DefaultHasher::new();
            (artifact, position.sha256().as_ref()).hash(&mut hasher);
            hasher.finish()
        };
        let count = self.artifacts.len();
        match self.artifacts.get_mut(artifact) {
            Some((_, known)) => {
                self.fingerprint ^= share(known) ^ share(&position);
                *known = position;
            }
            None if count < MAX_ARTIFACTS => {
                self.fingerprint ^= share(&position);
                self.artifacts.insert(artifact.into(), (count, position));
            }
            None => {}
        }
    }

    /// The same for two readers who have had the same contents of the same artifacts.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// In the order in which they first appeared.
    pub fn artifacts(&self) -> Vec<(&str, &Position)> {
        let mut all: Vec<_> = self.artifacts.iter().collect();
        all.sort_by_key(|(_, (order, _))| *order);
        all.into_iter().map(|(id, (_, position))| (id.as_str(), position)).collect()
    }

    /// Whether `status` says something new. Some agents stamp the time of each read, so a later
    /// time alone is no news.
    pub fn is_news(&self, status: &TaskStatus) -> bool {
        let differs = status.state != self.state || message_id(status) != self.message_id;
        let lags = self.state == TaskState::Working && status.state == TaskState::Submitted;
        differs && !lags && (!self.is_past(status) || status.state.is_terminal())
    }

    /// Whether `status` is dated before the one that was last noted.
    pub fn is_past(&self, status: &TaskStatus) -> bool {
        status.timestamp.zip(self.time).is_some_and(|(given, known)| given < known)
    }

    /// The events that lead from here to `task`. They have yet to be noted.
    pub fn catch_up(&self, task: &Task) -> Vec<StreamResponse> {
        let mut events = Vec::new();
        for artifact in &task.artifacts {
            let rest = self
                .position(&artifact.artifact_id)
                .and_then(|known| known.remainder(&artifact.parts));
            let update = TaskArtifactUpdateEvent::default()
                .with_task_id(&task.id)
                .with_context_id(&task.context_id)
                .with_append(rest.is_some())
                .with_last_chunk(task.state().is_terminal());
            let missing = match rest {
                Some(parts) if parts.is_empty() => continue,
                Some(parts) => artifact.clone().with_parts(parts),
                None if self.is_ahead_of(artifact) && !task.state().is_settled() => continue,
                None => artifact.clone(),
            };
            events.push(Event::ArtifactUpdate(update.with_artifact(missing)).into());
        }
        if task.status.as_ref().is_some_and(|status| self.is_news(status)) {
            events.extend(self.unsaid(task));
            events.push(status_update(task));
        }
        events
    }

    /// The part of an answer in the history that the reader has not had, as updates of a working task.
    fn unsaid(&self, task: &Task) -> impl Iterator<Item = StreamResponse> {
        let said = answer::in_history(task);
        let had = said.iter().rposition(|it| Some(&it.message_id) == self.last_said.as_ref());
        said[had.map_or(0, |last| last + 1)..].iter().map(|message| working_update(task, message))
    }

    /// The status messages of a working task between the reader's last and the present one.
    pub(super) fn missed_messages(&self, task: &Task) -> Vec<StreamResponse> {
        let is_last = |it: &Message| Some(&it.message_id) == self.last_said.as_ref();
        // Without the reader's last message, nothing says which of the others it has had.
        if self.last_said.is_some() && !task.history.iter().any(is_last) {
            return Vec::new();
        }
        let since = task.history.rsplit(|it| it.role == Role::User || is_last(it)).next();
        let present = task.status.as_ref().map_or("", message_id);
        let missed = since.into_iter().flatten().take_while(|it| it.message_id != present);
        missed.map(|message| working_update(task, message)).collect()
    }

    /// An agent's store can lag behind its stream.
    pub(super) fn is_ahead_of(&self, artifact: &Artifact) -> bool {
        let stored = || artifact.parts.iter().map(|part| contents(part).len() as u64).sum();
        self.position(&artifact.artifact_id).is_some_and(|known| known.bytes > stored())
    }
}

pub(super) fn status_update(task: &Task) -> StreamResponse {
    let update =
        TaskStatusUpdateEvent::default().with_task_id(&task.id).with_context_id(&task.context_id);
    Event::StatusUpdate(update.with_status(task.status.clone().unwrap_or_default())).into()
}

fn working_update(task: &Task, message: &Message) -> StreamResponse {
    let status = TaskStatus::default().with_state(TaskState::Working).with_message(message.clone());
    let update =
        TaskStatusUpdateEvent::default().with_task_id(&task.id).with_context_id(&task.context_id);
    Event::StatusUpdate(update.with_status(status)).into()
}

fn message_id(status: &TaskStatus) -> &str {
    status.message.as_ref().map_or("", |message| &message.message_id)
}
