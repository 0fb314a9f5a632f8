//! The one definition of what an agent answered, for the command line, MCP and the console.
//!
//! The answer of a task is its artifacts together with [`message`]. This module is for the other
//! attache crates, and may change in any release.

use std::borrow::Cow;

use crate::model::*;

/// The message that belongs to a task's answer beside its artifacts.
///
/// That is the message of its status, after any of the history that [`in_history`] finds.
pub fn message(task: &Task) -> Option<Cow<'_, Message>> {
    let Some((first, rest)) = in_history(task).split_first() else {
        return status_message(task).map(Cow::Borrowed);
    };
    let mut joined = Cow::Borrowed(first);
    rest.iter().for_each(|next| append(joined.to_mut(), next.clone()));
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
    let may_be_elsewhere =
        task.state() == &TaskState::Completed || task.state().is_settled() && closing.is_none();
    if !may_be_elsewhere || task.artifacts.iter().any(|artifact| !artifact.parts.is_empty()) {
        return &[];
    }
    let mut said = task.history.rsplit(|message| message.role == Role::User).next().unwrap_or(&[]);
    if repeats_itself(said) {
        said = &said[said.len() - 1..];
    }
    let Some(closing) = closing else { return said };
    let text: String = said.iter().map(Message::text).collect();
    let is_repeated = said.last().is_some_and(|last| last.parts == closing.parts)
        || !text.trim().is_empty() && closing.text().contains(text.trim());
    if is_repeated { &[] } else { said }
}

/// Whether each message is the whole text so far, and not the next piece of it.
fn repeats_itself(said: &[Message]) -> bool {
    let grows = |pair: &[Message]| {
        pair[0].parts.iter().all(|part| part.as_text().is_some())
            && pair[1].text().starts_with(&pair[0].text())
    };
    // Two pieces, or the same one again and again, may well be the text itself.
    matches!(said, [first, _, .., last] if !first.text().is_empty() && first.parts != last.parts)
        && said.windows(2).all(grows)
}

/// Whether the task shows anything of an answer.
pub fn has_content(task: &Task) -> bool {
    task.artifacts.iter().any(|artifact| !artifact.parts.is_empty()) || message(task).is_some()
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
    if message.metadata.is_none() {
        message.metadata = next.metadata;
    }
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
}

impl Collector {
    pub fn push(&mut self, event: &StreamResponse) {
        let (id, context) = event.ids();
        match (&mut self.answer, &event.payload) {
            (Some(Answer::Task(task)), _) => update(task, event),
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
                update(&mut task, event);
                self.answer = Some(Answer::Task(task));
            }
        }
    }

    pub fn task(&self) -> Option<&Task> {
        if let Some(Answer::Task(task)) = &self.answer { Some(task) } else { None }
    }
}

fn update(task: &mut Task, event: &StreamResponse) {
    if task.context_id.is_empty() {
        event.ids().1.clone_into(&mut task.context_id);
    }
    // A question has been answered by now, so only other messages can be part of the answer.
    if event.status().is_some()
        && let Some(status) = task.status.take_if(|status| !status.state.is_interrupted())
    {
        remember(task, status.message);
    }
    match &event.payload {
        Some(Event::Task(snapshot)) => {
            let earlier = std::mem::replace(task, snapshot.clone());
            for artifact in earlier.artifacts {
                if task.artifacts.iter().all(|known| known.artifact_id != artifact.artifact_id) {
                    task.artifacts.push(artifact);
                }
            }
            if task.history.last().is_none_or(|last| last.role == Role::User) {
                let said = earlier.history.rsplit(|message| message.role == Role::User).next();
                said.into_iter().flatten().for_each(|said| remember(task, Some(said.clone())));
            }
        }
        Some(Event::Message(message)) => remember(task, Some(message.clone())),
        _ => task.apply(event),
    }
}

fn remember(task: &mut Task, message: Option<Message>) {
    // Polling shows a message again, and some agents give all their messages one id.
    let is_new = |message: &Message| task.history.last() != Some(message);
    let message = message.filter(is_new);
    task.history.extend(message);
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
            (vec![working("1", "wait"), chunk("result"), done()], None, 1),
            (vec![snapshot(Completed, history.clone())], Some("in history"), 0),
            (vec![snapshot(Working, history)], None, 0),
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
