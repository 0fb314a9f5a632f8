//! The stage that asks whether an answer keeps the protocol's rules and the operator's schema.

use std::collections::HashMap;
use std::sync::Arc;

use attache_protocol::*;
use attache_store::TaskRecord;

use crate::settings::AgentSpec;

const MAX_TRACKED_ARTIFACTS: usize = 10_000;

/// Checks one answer, or the events of one stream in their order.
pub(super) struct Verifier {
    spec: Arc<AgentSpec>,
    modes: Vec<String>,
    ids: (String, String),
    state: TaskState,
    /// Whether each artifact has had its last chunk.
    finished: HashMap<String, bool>,
    /// Without the task's beginning, a chunk may continue an artifact that this stream has not shown.
    knows_all_artifacts: bool,
    broken: Vec<&'static str>,
}

impl Verifier {
    pub(super) fn new(spec: Arc<AgentSpec>, known: Option<&TaskRecord>, modes: &[String]) -> Self {
        Self {
            spec,
            modes: modes.to_vec(),
            ids: known
                .map(|known| (known.id.clone(), known.context_id.clone()))
                .unwrap_or_default(),
            state: known.map(|known| known.state.clone()).unwrap_or_default(),
            finished: HashMap::new(),
            knows_all_artifacts: known.is_none(),
            broken: Vec::new(),
        }
    }

    fn require(&mut self, holds: bool, rule: &'static str) {
        if !holds && !self.broken.contains(&rule) {
            self.broken.push(rule);
        }
    }

    /// The rules that `event` breaks. A first chunk that was repaired has broken one all the same.
    pub(super) fn check(
        &mut self,
        event: &StreamResponse,
        had_first_append: bool,
    ) -> Vec<&'static str> {
        self.require(!had_first_append, NOT_BEGUN);
        match &event.payload {
            Some(Event::Task(task)) => self.check_snapshot(task),
            Some(Event::Message(message)) => self.check_message(message),
            Some(Event::StatusUpdate(update)) => {
                self.require(!update.task_id.is_empty(), TASK_ID);
                self.check_ids(event.ids());
                update.status.iter().for_each(|status| self.check_status(status));
            }
            Some(Event::ArtifactUpdate(update)) => {
                self.require(!update.task_id.is_empty(), TASK_ID);
                self.check_ids(event.ids());
                update.artifact.iter().for_each(|artifact| self.check_chunk(artifact, update));
            }
            _ => {}
        }
        let (task, context) = event.ids();
        for (known, given) in [(&mut self.ids.0, task), (&mut self.ids.1, context)] {
            if known.is_empty() {
                given.clone_into(known);
            }
        }
        std::mem::take(&mut self.broken)
    }

    /// Checks a task whose artifacts the events after it may continue.
    fn check_snapshot(&mut self, task: &Task) {
        self.check_task(task);
        let ids = task.artifacts.iter().map(|artifact| (artifact.artifact_id.clone(), false));
        self.finished.extend(ids.take(MAX_TRACKED_ARTIFACTS.saturating_sub(self.finished.len())));
    }

    fn check_task(&mut self, task: &Task) {
        self.check_ids((&task.id, &task.context_id));
        task.status.iter().for_each(|status| self.check_status(status));
        task.artifacts.iter().for_each(|artifact| self.check_artifact(artifact));
    }

    fn check_message(&mut self, message: &Message) {
        self.check_ids((&message.task_id, &message.context_id));
        self.check_parts(&message.parts);
    }

    fn check_ids(&mut self, (task, context): (&str, &str)) {
        let agree =
            |known: &str, given: &str| known.is_empty() || given.is_empty() || known == given;
        self.require(agree(&self.ids.0, task), TASK_ID);
        self.require(agree(&self.ids.1, context), "context-id: the context id changed");
    }

    fn check_status(&mut self, status: &TaskStatus) {
        let revived = self.state.is_terminal() && status.state != self.state;
        let went_back = self.state == TaskState::Working
            && status.state == TaskState::Submitted
            && self.knows_all_artifacts;
        self.require(
            !revived && !went_back,
            "state: the task left a terminal state, or went back to submitted",
        );
        self.require(status.state != TaskState::Unspecified, "state: the task has no state");
        self.state = status.state.clone();
    }

    fn check_chunk(&mut self, artifact: &Artifact, update: &TaskArtifactUpdateEvent) {
        let finished = self.finished.get(&artifact.artifact_id).copied();
        let has_room = self.finished.len() < MAX_TRACKED_ARTIFACTS;
        if update.append {
            self.require(finished.is_some() || !self.knows_all_artifacts || !has_room, NOT_BEGUN);
            self.require(finished != Some(true), "chunk-order: a chunk follows the last one");
        }
        if finished != Some(update.last_chunk) && (has_room || finished.is_some()) {
            self.finished.insert(artifact.artifact_id.clone(), update.last_chunk);
        }
        // A chunk with nothing in it is how some agents say that the one before was the last.
        if !(update.append && update.last_chunk && artifact.parts.is_empty()) {
            self.check_artifact(artifact);
        }
    }

    fn check_artifact(&mut self, artifact: &Artifact) {
        self.require(!artifact.artifact_id.is_empty(), "parts: an artifact has no id");
        self.check_parts(&artifact.parts);
    }

    fn check_parts(&mut self, parts: &[Part]) {
        let present = !parts.is_empty() && parts.iter().all(|part| *part != Part::default());
        self.require(present, "parts: an artifact or a message has no parts, or an empty one");
        let accepted = self.modes.is_empty()
            || parts.iter().all(|part| self.modes.iter().any(|mode| accepts(mode, part)));
        self.require(accepted, "media-type: a part is not of an accepted output mode");
        let fits = self.spec.schema.as_ref().is_none_or(|schema| {
            parts.iter().all(
                |part| !matches!(&part.content, Some(Content::Data(data)) if !schema.accepts(data)),
            )
        });
        self.require(fits, "schema: a data part does not match the agent's schema");
    }
}

const NOT_BEGUN: &str = "chunk-order: a chunk continues an artifact that has not begun";
const TASK_ID: &str = "task-id: an event or answer is not of this task";

/// Knows wildcards, and the bare `text`, `data` and `file` that many clients send.
fn accepts(mode: &str, part: &Part) -> bool {
    let (kind, implied) = match &part.content {
        Some(Content::Text(_)) => ("text", "text/plain"),
        Some(Content::Data(_)) => ("data", "application/json"),
        _ => ("file", ""),
    };
    let essence =
        |text: &str| text.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let (mode, media_type) = (
        essence(mode),
        essence(if part.media_type.is_empty() { implied } else { &part.media_type }),
    );
    let family = mode.trim_end_matches("/*");
    // A text part that names no type may be any kind of text, and such a file anything at all.
    let is_open = part.media_type.is_empty()
        && (kind == "file" || kind == "text" && mode.starts_with("text/"));
    is_open
        || mode == media_type
        || family == "*"
        || mode == kind
        || media_type.split('/').next() == Some(family)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::settings::AgentBody;

    /// The first word of each rule that the last of `events` breaks.
    fn broken_by(events: &[Value], modes: &[String]) -> Vec<&'static str> {
        let data_schema = Some(r#"{"required": ["n"]}"#.into());
        let body = AgentBody { url: "localhost".into(), data_schema, ..AgentBody::default() };
        let mut verifier = Verifier::new(Arc::new(AgentSpec::new(&body).unwrap()), None, modes);
        let check =
            |event: &Value| verifier.check(&serde_json::from_value(event.clone()).unwrap(), false);
        let all: Vec<_> = events.iter().map(check).collect();
        all.last().unwrap().iter().map(|rule| rule.split(':').next().unwrap()).collect()
    }

    #[test]
    fn each_rule_is_broken_by_its_fault_and_by_no_other() {
        let status =
            |id, state| json!({"statusUpdate": {"taskId": id, "status": {"state": state}}});
        let chunk = |part: Value, append| json!({"artifactUpdate": {"taskId": "t", "append": append, "artifact": {"artifactId": "a", "parts": [part]}}});
        let (working, text) = (status("t", "TASK_STATE_WORKING"), || json!({"text": "x"}));
        for (events, expected) in [
            (vec![chunk(text(), false), chunk(json!({"data": {"n": 1}}), true)], None),
            (vec![status("t", "TASK_STATE_COMPLETED"), working.clone()], Some("state")),
            (vec![working, status("other", "TASK_STATE_WORKING")], Some("task-id")),
            (vec![chunk(text(), true)], Some("chunk-order")),
            (vec![chunk(json!({"data": {}}), false)], Some("schema")),
            (
                vec![chunk(json!({"url": "urn:x", "mediaType": "image/png"}), false)],
                Some("media-type"),
            ),
        ] {
            let modes = ["text/*".into(), "application/json".into()];
            assert_eq!(broken_by(&events, &modes), Vec::from_iter(expected), "{events:?}");
        }
    }
}
