//! The one definition of what an agent answered, for the command line, MCP and the console.
//!
//! The answer of a task is its artifacts together with [`message`]. This module is for the other
//! attache crates, and may change in any release.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::JsonObject;
use crate::model::*;

/// The message that belongs to a task's answer beside its artifacts.
///
/// That is the message of its status, after any of the history that [`in_history`] finds.
pub fn message(task: &Task) -> Option<Cow<'_, Message>> {
    let Some((first, rest)) = in_history(task).split_first() else {
        return status_message(task).map(Cow::Borrowed);
    };
    let mut joined = Cow::Borrowed(first);
    for next in rest {
        let before = joined.parts.last().and_then(Part::as_text).unwrap_or_default();
        if is_new_note(before, &next.text()) {
            joined.to_mut().parts.extend_from_slice(&next.parts);
        } else {
            append(joined.to_mut(), next.clone());
        }
    }
    if let Some(closing) = status_message(task) {
        joined.to_mut().parts.extend_from_slice(&closing.parts);
    }
    Some(joined)
}

/// The messages of the history that belong to the task's answer.
///
/// Some agents settle without an artifact and leave their answer there, with no status message or
/// one that only says "done". It is then what they said since the caller's last message.
pub fn in_history(task: &Task) -> &[Message] {
    let closing = status_message(task);
    let said = task.history.rsplit(|message| message.role == Role::User).next().unwrap_or(&[]);
    let may_be_elsewhere = match (task.state(), closing) {
        (TaskState::Completed, _) => true,
        // A question in data repeats the calls that led to it, and its reply must match it alone.
        (TaskState::InputRequired, Some(question)) => is_text(question) && said.iter().all(is_text),
        (state, closing) => state.is_settled() && closing.is_none(),
    };
    if !may_be_elsewhere || has_artifact(task) || said.iter().all(|it| it.parts.is_empty()) {
        return &[];
    }
    let said = without_repeats(said);
    let Some(closing) = closing else { return said };
    let text: String = said.iter().map(Message::text).collect();
    let is_repeated = said.last().is_some_and(|last| last.parts == closing.parts)
        || said.iter().all(is_text) && closing.text().contains(text.trim());
    if is_repeated { &[] } else { said }
}

/// Only the last of streamed messages, if that repeats all the others. Some agents send the whole
/// text so far each time, and some send the pieces and then the whole.
pub fn without_repeats(said: &[Message]) -> &[Message] {
    let [earlier @ .., last] = said else { return said };
    if earlier.is_empty() || !earlier.iter().all(is_text) {
        return said;
    }
    let (first, whole) = (earlier[0].text(), last.text());
    // Short pieces that are alike, such as the digits of a number, may well be the text itself.
    let is_telling = whole.contains(char::is_whitespace)
        || earlier.len() > 1 && whole.contains(char::is_alphabetic);
    let grows = !first.is_empty()
        && first != whole
        && said.windows(2).all(|pair| pair[1].text().starts_with(&pair[0].text()));
    let sums_up =
        earlier.len() > 1 && earlier.iter().map(Message::text).collect::<String>() == whole;
    if is_telling && (grows || sums_up) { &said[earlier.len()..] } else { said }
}

/// Whether a working status's `text` is a note of its own, such as "Searching the web", and not
/// the next piece of the text `before`. A piece that begins a word has a space on one side.
pub fn is_new_note(before: &str, text: &str) -> bool {
    text.starts_with(char::is_uppercase)
        && text.trim_end().contains(char::is_whitespace)
        && !before.ends_with(char::is_whitespace)
}

/// The key in a status message's metadata by which a gateway says that a request waits for approval.
pub const APPROVAL_KEY: &str = "attache/approval";

/// Whether the task waits for an approver. Its caller need not reply then, only wait.
pub fn awaits_approval(task: &Task) -> bool {
    let metadata = status_message(task).and_then(|message| message.metadata.as_ref());
    *task.state() == TaskState::AuthRequired
        && metadata.is_some_and(|it| it.members().iter().any(|(key, _)| key == APPROVAL_KEY))
}

/// Whether the task shows anything of an answer.
pub fn has_content(task: &Task) -> bool {
    has_artifact(task) || message(task).is_some()
}

/// Some agents close their stream with an artifact of empty text.
fn has_artifact(task: &Task) -> bool {
    task.artifacts
        .iter()
        .flat_map(|artifact| &artifact.parts)
        .any(|part| part.as_text() != Some(""))
}

fn is_text(message: &Message) -> bool {
    message.parts.iter().all(|part| part.as_text().is_some())
}

fn status_message(task: &Task) -> Option<&Message> {
    task.status.as_ref()?.message.as_ref().filter(|message| !message.parts.is_empty())
}

/// Adds `next` to the end of `message`. Text that was cut between the two becomes one part.
pub fn append(message: &mut Message, next: Message) {
    let mut parts = next.parts.into_iter().peekable();
    if let Some(last) = message.parts.last_mut()
        && let Some(first) =
            parts.next_if(|first| is_same_text(last, first) && last.metadata == first.metadata)
        && let (Some(Content::Text(text)), Some(more)) = (&mut last.content, first.as_text())
    {
        text.push_str(more);
    }
    message.parts.extend(parts);
    for (known, more) in [
        (&mut message.extensions, next.extensions),
        (&mut message.reference_task_ids, next.reference_task_ids),
    ] {
        let new: Vec<_> = more.into_iter().filter(|item| !known.contains(item)).collect();
        known.extend(new);
    }
    message.metadata = match (message.metadata.take(), next.metadata) {
        (Some(first), Some(second)) if first != second => merged(&first, &second).or(Some(second)),
        (first, second) => first.or(second),
    };
}

/// The keys of both, with the value of `second` where they share one.
fn merged(first: &JsonObject, second: &JsonObject) -> Option<JsonObject> {
    let read = |object: &JsonObject| {
        serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(object.as_str()).ok()
    };
    let mut keys = read(first)?;
    keys.extend(read(second)?);
    serde_json::from_str(&serde_json::to_string(&keys).ok()?).ok()
}

/// An artifact's parts, with the chunks of each streamed text as one part.
pub fn joined(parts: &[Part], ignores_metadata: bool) -> Vec<Part> {
    let is_run =
        |a: &Part, b: &Part| is_same_text(a, b) && (ignores_metadata || a.metadata == b.metadata);
    let join = |run: &[Part]| match run {
        [only] => only.clone(),
        _ => run[0].clone().with_text(run.iter().filter_map(Part::as_text).collect::<String>()),
    };
    parts.chunk_by(is_run).map(join).collect()
}

/// Whether `next` is more of the text of `part`.
fn is_same_text(part: &Part, next: &Part) -> bool {
    part.as_text().and(next.as_text()).is_some()
        && (&part.media_type, &part.filename) == (&next.media_type, &next.filename)
}

/// Adds up the events of a stream. Unlike [`Task::apply`], it keeps what later events leave out.
#[derive(Clone, Debug, Default)]
pub struct Collector {
    /// `None` until an event has named a task or brought a message.
    pub answer: Option<Answer>,
    /// Whether the latest status came in a snapshot.
    follows_snapshot: bool,
}

impl Collector {
    pub fn push(&mut self, event: &StreamResponse) {
        let (id, context) = event.ids();
        match (&mut self.answer, &event.payload) {
            (Some(Answer::Task(task)), _) => update(task, event, self.follows_snapshot),
            (Some(Answer::Message(message)), Some(Event::Message(next))) => {
                append(message, next.clone());
            }
            (None, Some(Event::Message(message))) => {
                self.answer = Some(Answer::Message(message.clone()));
            }
            _ if id.is_empty() => {}
            _ => {
                let working = TaskStatus::default().with_state(TaskState::Working);
                let mut task = Task::default().with_id(id).with_context_id(context);
                task.status = Some(working);
                update(&mut task, event, false);
                self.answer = Some(Answer::Task(task));
            }
        }
        if event.status().is_some() {
            self.follows_snapshot = matches!(event.payload, Some(Event::Task(_)));
        }
    }

    pub fn task(&self) -> Option<&Task> {
        if let Some(Answer::Task(task)) = &self.answer { Some(task) } else { None }
    }
}

fn update(task: &mut Task, event: &StreamResponse, follows_snapshot: bool) {
    if task.context_id.is_empty() {
        event.ids().1.clone_into(&mut task.context_id);
    }
    // A question has been answered by now, so only other messages can be part of the answer.
    if event.status().is_some()
        && let Some(status) = task.status.take_if(|status| !status.state.is_interrupted())
    {
        // A snapshot may have its status message in its history too. Two updates that are alike are
        // two pieces, since some agents give all their messages one id.
        let is_new = |message: &Message| !follows_snapshot || task.history.last() != Some(message);
        let message = status.message.filter(is_new);
        task.history.extend(message);
    }
    match &event.payload {
        Some(Event::Task(snapshot)) => {
            let earlier = std::mem::replace(task, snapshot.clone());
            for artifact in earlier.artifacts {
                if snapshot.artifacts.iter().all(|known| known.artifact_id != artifact.artifact_id)
                {
                    task.artifacts.push(artifact);
                }
            }
            if task.history.last().is_none_or(|last| last.role == Role::User) {
                let said = earlier.history.rsplit(|message| message.role == Role::User).next();
                task.history.extend_from_slice(said.unwrap_or_default());
            }
        }
        Some(Event::Message(message)) => task.history.push(message.clone()),
        // Without an id, nothing says that it replaces the artifact before it.
        Some(Event::ArtifactUpdate(TaskArtifactUpdateEvent { artifact: Some(chunk), .. }))
            if chunk.artifact_id.is_empty() =>
        {
            match task.artifacts.iter_mut().find(|known| known.artifact_id.is_empty()) {
                Some(known) => known.parts.extend_from_slice(&chunk.parts),
                None => task.artifacts.push(chunk.clone()),
            }
        }
        _ => task.apply(event),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(id: &str, text: &str) -> Message {
        Message::agent(id, [Part::text(text)])
    }

    fn status(state: TaskState, message: Option<Message>) -> StreamResponse {
        let mut status = TaskStatus::default().with_state(state);
        status.message = message;
        Event::StatusUpdate(TaskStatusUpdateEvent::default().with_task_id("t").with_status(status))
            .into()
    }

    fn snapshot(state: TaskState, history: Vec<Message>) -> StreamResponse {
        let status = TaskStatus::default().with_state(state);
        Event::Task(Task::default().with_id("t").with_status(status).with_history(history)).into()
    }

    fn chunk(text: &str) -> StreamResponse {
        let artifact = Artifact::default().with_artifact_id("a").with_parts([Part::text(text)]);
        let update = TaskArtifactUpdateEvent::default().with_task_id("t").with_artifact(artifact);
        Event::ArtifactUpdate(update).into()
    }

    #[test]
    fn the_answer_is_found_wherever_the_agent_left_it() {
        use TaskState::*;
        let asked = || Message::user("u", [Part::text("question")]);
        let working = |id, text| status(Working, Some(said(id, text)));
        let done = || status(Completed, None);
        let history = vec![said("0", "earlier turn"), asked(), said("1", "in history")];
        for (events, expected, artifacts) in [
            (vec![working("1", "he"), working("2", "llo"), done()], Some("hello"), 0),
            (vec![working("1", "wait"), status(Failed, Some(said("2", "no")))], Some("no"), 0),
            (
                vec![working("1", "42"), status(Completed, Some(said("2", "Done")))],
                Some("42\nDone"),
                0,
            ),
            (
                vec![
                    working("1", "4"),
                    working("2", "2"),
                    status(Completed, Some(said("3", "42"))),
                ],
                Some("42"),
                0,
            ),
            (
                vec![working("1", "a"), working("2", "a b"), working("3", "a b c"), done()],
                Some("a b c"),
                0,
            ),
            (vec![working("1", "1"), working("2", "1"), working("3", "1"), done()], Some("111"), 0),
            (vec![working("m", "1"), working("m", "0"), working("m", "0"), done()], Some("100"), 0),
            (
                vec![working("1", "1"), working("2", "10"), working("3", "100"), done()],
                Some("110100"),
                0,
            ),
            (vec![working("1", "Hello"), working("2", "Hello you"), done()], Some("Hello you"), 0),
            (
                vec![working("1", "a "), working("2", "b"), working("3", "a b"), done()],
                Some("a b"),
                0,
            ),
            (
                vec![working("1", "Open"), working("2", "AI"), working("3", "It is 4"), done()],
                Some("OpenAI\nIt is 4"),
                0,
            ),
            (vec![working("1", "42"), chunk(""), done()], Some("42"), 1),
            (
                vec![working("1", "42"), status(InputRequired, Some(said("2", "More?")))],
                Some("42\nMore?"),
                0,
            ),
            (vec![working("1", "wait"), chunk("result"), done()], None, 1),
            (vec![snapshot(Completed, history.clone())], Some("in history"), 0),
            (vec![snapshot(Working, history)], None, 0),
            (vec![snapshot(Completed, vec![Message::agent("empty", [])])], None, 0),
            (vec![working("1", "kept"), snapshot(Completed, vec![asked()])], Some("kept"), 0),
            (vec![chunk("kept"), snapshot(Completed, vec![])], None, 1),
            (vec![status(InputRequired, Some(said("1", "which?"))), done()], None, 0),
        ] {
            let mut collector = Collector::default();
            events.iter().for_each(|event| collector.push(event));
            let task = collector.task().unwrap();
            let text = message(task).map(|message| message.text());
            assert_eq!(
                (text.as_deref(), task.artifacts.len()),
                (expected, artifacts),
                "{events:?}"
            );
        }
    }
}
