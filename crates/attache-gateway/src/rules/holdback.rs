//! Scans the events of a stream, and holds back the text that could be the start of a match.
//!
//! The end of an artifact's chunk goes out with the next one. A status message waits whole, since
//! it may be a note of its own, which a piece of another would garble.

use std::collections::VecDeque;

use attache_protocol::*;

use super::content::{messages_of, said_in, scan_conversation, scan_fields};
use super::scan::{Place, Scanner, continues, readable, set_bytes};

/// Enough for a word boundary, an escape of JSON, and the digit and point before a fraction.
const CONTEXT_BYTES: usize = 8;
/// Held text is scanned again with each chunk up to here, and then each time that it has doubled.
const ALWAYS_RESCANNED: usize = 4096;
const MAX_HELD_BYTES: usize = 1 << 20;
/// What a held event, or an open artifact, counts for beside its text.
const ENTRY_BYTES: usize = 64;
const MAX_OPEN_ARTIFACTS: usize = 1024;

/// What is known of a text that may go on.
#[derive(Default)]
struct Tail {
    /// The last bytes that went out.
    before: Vec<u8>,
    held_bytes: usize,
    scan_at: usize,
}

impl Tail {
    fn is_due(&mut self, more: &[Part]) -> bool {
        self.held_bytes += ENTRY_BYTES + text_bytes(more);
        self.held_bytes >= self.scan_at
    }

    fn note_scan<'a>(&mut self, gone: impl IntoIterator<Item = &'a Part>, held_bytes: usize) {
        for part in gone {
            match readable(part) {
                Some(bytes) => {
                    self.before.extend(&bytes[bytes.len().saturating_sub(CONTEXT_BYTES)..])
                }
                None => self.before.clear(),
            }
        }
        self.before.drain(..self.before.len().saturating_sub(CONTEXT_BYTES));
        (self.held_bytes, self.scan_at) =
            (held_bytes, if held_bytes > ALWAYS_RESCANNED { 2 * held_bytes } else { 0 });
    }
}

fn text_bytes(parts: &[Part]) -> usize {
    parts.iter().filter_map(readable).map(<[u8]>::len).sum()
}

/// An artifact that may get more chunks.
struct OpenArtifact {
    /// Its id and name, with the parts that are held.
    held: Artifact,
    tail: Tail,
}

pub(super) struct Holdback {
    pub(super) scanner: Scanner,
    /// Of the task and its context.
    ids: (String, String),
    /// The one that changed last is at the end.
    artifacts: Vec<OpenArtifact>,
    /// Events with messages, each with whether the reader has had it already in a snapshot.
    said: VecDeque<(StreamResponse, bool)>,
    said_tail: Tail,
}

impl Holdback {
    pub(super) fn new(scanner: Scanner) -> Self {
        let (ids, artifacts, said, said_tail) = Default::default();
        Self { scanner, ids, artifacts, said, said_tail }
    }

    /// Takes the next event, and adds those that can go out to `out`.
    pub(super) fn push(
        &mut self,
        mut event: StreamResponse,
        out: &mut Vec<StreamResponse>,
    ) -> Result<(), Error> {
        if self.ids.0.is_empty() {
            self.ids = (event.ids().0.into(), event.ids().1.into());
        }
        scan_fields(&mut self.scanner, &mut event);
        let settles = event.status().is_some_and(|status| status.state.is_settled());
        match &mut event.payload {
            Some(Event::Task(task)) => {
                self.release_said(false, out);
                let is_replaced = |id: &str| task.artifacts.iter().any(|it| it.artifact_id == id);
                self.artifacts.retain(|open| !is_replaced(&open.held.artifact_id));
                self.release_artifacts(if settles { 0 } else { MAX_OPEN_ARTIFACTS }, out);
                let goes_on = matches!(task.state(), TaskState::Submitted | TaskState::Working);
                self.take_task(task, goes_on);
                out.push(event);
            }
            Some(Event::ArtifactUpdate(update)) => {
                self.release_said(false, out);
                let (append, is_open) = (update.append, !update.last_chunk);
                let has_news =
                    update.artifact.as_mut().is_none_or(|it| self.take_chunk(it, append, is_open));
                if has_news || !append || !is_open || update.metadata.is_some() {
                    out.push(event);
                }
                self.release_artifacts(MAX_OPEN_ARTIFACTS, out);
            }
            _ => {
                let is_due = self.said_tail.is_due(said_in(&mut event).map_or(&[], |it| &it.parts));
                self.said.push_back((event, false));
                if settles {
                    self.finish(out);
                } else if is_due {
                    self.release_said(true, out);
                }
            }
        }
        let tails =
            self.artifacts.last().map(|open| &open.tail).into_iter().chain([&self.said_tail]);
        if tails.map(|tail| tail.held_bytes).sum::<usize>() > MAX_HELD_BYTES {
            let message = format!(
                "a rule's match may be over {MAX_HELD_BYTES} bytes long, which is more than a stream holds back; get the task when it has ended"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(())
    }

    /// No more text comes, so all that is held is decided.
    pub(super) fn finish(&mut self, out: &mut Vec<StreamResponse>) {
        self.release_artifacts(0, out);
        self.release_said(false, out);
    }

    fn take_task(&mut self, task: &mut Task, goes_on: bool) {
        for artifact in &mut task.artifacts {
            self.take_chunk(artifact, false, goes_on);
        }
        // The next status may finish a match that begins in the snapshot's last messages.
        let messages = if goes_on { messages_of(task) } else { Vec::new() };
        let turn = messages.rsplit(|message| message.role == Role::User).next().unwrap_or_default();
        self.said.extend(turn.iter().map(|it| (Event::Message(Message::clone(it)).into(), true)));
        self.release_said(true, &mut Vec::new());
        scan_conversation(&mut self.scanner, task);
    }

    /// Leaves in `chunk` what can go out. Returns false if that is nothing.
    fn take_chunk(&mut self, chunk: &mut Artifact, append: bool, goes_on: bool) -> bool {
        let known =
            self.artifacts.iter().rposition(|open| open.held.artifact_id == chunk.artifact_id);
        let known = known.map(|index| self.artifacts.remove(index)).filter(|_| append);
        let OpenArtifact { mut held, mut tail } = known.unwrap_or_else(|| OpenArtifact {
            held: Artifact::default().with_artifact_id(&chunk.artifact_id).with_name(&chunk.name),
            tail: Tail::default(),
        });
        // Without an id, nothing could be added to it later.
        let goes_on = goes_on && !chunk.artifact_id.is_empty();
        let (earlier, is_due) = (held.parts.len(), tail.is_due(&chunk.parts) || !goes_on);
        let first = chunk.parts.first().filter(|part| readable(part).is_some()).map(without_bytes);
        held.parts.append(&mut chunk.parts);
        if is_due {
            let undecided = self.scanner.run_of_parts(
                &mut Vec::from_iter(&mut held.parts),
                &tail.before,
                goes_on,
            );
            let rest = undecided.map(|place| split_off(&mut held.parts, place)).unwrap_or_default();
            chunk.parts = std::mem::replace(&mut held.parts, rest);
            tail.note_scan(&chunk.parts, text_bytes(&held.parts));
            join_first(&mut chunk.parts, earlier + 1);
        }
        let is_silent = chunk.parts.is_empty() && !held.parts.is_empty();
        // An artifact must have a part.
        chunk.parts.extend(first.filter(|_| is_silent));
        self.artifacts.extend(goes_on.then_some(OpenArtifact { held, tail }));
        !is_silent || chunk.metadata.is_some()
    }

    /// Closes the artifacts that changed longest ago, until `keep` are left.
    fn release_artifacts(&mut self, keep: usize, out: &mut Vec<StreamResponse>) {
        let closed = self.artifacts.drain(..self.artifacts.len().saturating_sub(keep));
        for OpenArtifact { mut held, tail } in closed.filter(|open| !open.held.parts.is_empty()) {
            self.scanner.run_of_parts(&mut Vec::from_iter(&mut held.parts), &tail.before, false);
            join_first(&mut held.parts, usize::MAX);
            let update = TaskArtifactUpdateEvent::default()
                .with_task_id(&self.ids.0)
                .with_context_id(&self.ids.1);
            out.push(Event::ArtifactUpdate(update.with_artifact(held).with_append(true)).into());
        }
    }

    fn release_said(&mut self, goes_on: bool, out: &mut Vec<StreamResponse>) {
        let (mut parts, mut owners) = (Vec::new(), Vec::new());
        for (index, (event, _)) in self.said.iter_mut().enumerate() {
            parts.extend(said_in(event).into_iter().flat_map(|message| &mut message.parts));
            owners.resize(parts.len(), index);
        }
        let undecided = self.scanner.run_of_parts(&mut parts, &self.said_tail.before, goes_on);
        let first_held = undecided.map_or(usize::MAX, |place| owners[place.part]);
        let (gone, held) = parts.split_at(owners.partition_point(|owner| *owner < first_held));
        let size = |part: &&mut Part| ENTRY_BYTES + readable(part).map_or(0, <[u8]>::len);
        self.said_tail.note_scan(gone.iter().map(|part| &**part), held.iter().map(size).sum());
        if !goes_on {
            self.said_tail = Tail::default();
        }
        let released = self.said.drain(..first_held.min(self.said.len()));
        out.extend(released.filter(|(_, was_shown)| !was_shown).map(|(event, _)| event));
    }
}

fn without_bytes(part: &Part) -> Part {
    let mut empty = part.clone();
    set_bytes(&mut empty, &[]);
    empty
}

fn split_off(parts: &mut Vec<Part>, Place { part, offset }: Place) -> Vec<Part> {
    let mut rest = parts.split_off(part);
    if let Some(cut) = rest.first_mut().filter(|_| offset > 0) {
        let (mut start, bytes) = (without_bytes(cut), readable(cut).unwrap_or_default().to_vec());
        set_bytes(&mut start, &bytes[..offset]);
        set_bytes(cut, &bytes[offset..]);
        parts.push(start);
    }
    rest
}

/// Makes held pieces and what continues them one part, as they would be had the agent cut there.
fn join_first(parts: &mut Vec<Part>, most: usize) {
    let Some(first) = parts.first() else { return };
    let is_alike = |next: &&Part| {
        continues(first, next)
            && (&first.media_type, &first.metadata) == (&next.media_type, &next.metadata)
    };
    let pieces = Vec::from_iter(parts.iter().take(most).take_while(is_alike).filter_map(readable));
    if let count @ 2.. = pieces.len() {
        let joined = pieces.concat();
        parts.drain(1..count);
        set_bytes(&mut parts[0], &joined);
    }
}

#[cfg(test)]
mod tests {
    use super::super::RuleSet;
    use super::*;

    const TEXT: &str = "Pay 4111 1111 1111 1111, or GB82 WEST 1234 5698 7654 32. 漢 josé@example.com is EMP-123, not 0.4111111111111111 or EMP-x. 4242424242424242";
    const REDACTED: &str = "Pay [redacted], or [redacted]. 漢 [redacted] is [redacted], not 0.4111111111111111 or EMP-x. [redacted]";

    fn holdback(finds: &str) -> Holdback {
        let set =
            RuleSet::for_tests(&format!("rules = [{{name = 'a', action = 'redact', {finds}}}]"));
        Holdback::new(Scanner::new(set.unwrap().all(), true))
    }

    fn chunk(part: Part, append: bool) -> StreamResponse {
        let artifact = Artifact::default().with_artifact_id("a").with_parts([part]);
        Event::ArtifactUpdate(
            TaskArtifactUpdateEvent::default().with_artifact(artifact).with_append(append),
        )
        .into()
    }

    fn status(state: TaskState, text: Option<&str>) -> StreamResponse {
        let mut status = TaskStatus::default().with_state(state);
        status.message = text.map(|text| Message::agent("m", [Part::text(text)]));
        Event::StatusUpdate(TaskStatusUpdateEvent::default().with_status(status)).into()
    }

    fn text_of(events: &mut [StreamResponse]) -> String {
        let bytes = events.iter_mut().flat_map(|event| {
            let lists = super::super::Content::Event(event).part_lists().concat();
            lists.iter().filter_map(readable).collect::<Vec<_>>().concat()
        });
        String::from_utf8(bytes.collect()).unwrap()
    }

    #[test]
    fn a_stream_is_redacted_alike_wherever_it_is_cut() {
        let mut holdback =
            holdback("detect = ['card-number', 'iban', 'email'], pattern = 'EMP-[0-9]+'");
        let mut random = fastrand::Rng::with_seed(16);
        for round in 0..300 {
            let (mut out, mut at) = (Vec::new(), 0);
            while at < TEXT.len() {
                let end = (at + random.usize(1..12)).min(TEXT.len());
                let end = if round % 3 == 0 { end } else { TEXT.ceil_char_boundary(end) };
                let event = match round % 3 {
                    0 => chunk(Part::default().with_raw(TEXT.as_bytes()[at..end].to_vec()), at > 0),
                    1 => chunk(Part::text(&TEXT[at..end]), at > 0),
                    _ => status(TaskState::Working, Some(&TEXT[at..end])),
                };
                holdback.push(event, &mut out).unwrap();
                at = end;
            }
            holdback.push(status(TaskState::Completed, None), &mut out).unwrap();
            assert_eq!(text_of(&mut out), REDACTED, "round {round}");
            assert_eq!(out.last().unwrap().status().unwrap().state, TaskState::Completed);
        }
    }

    #[test]
    fn a_match_at_the_end_of_a_message_leaves_the_first_word_of_the_next() {
        for (first, next, shown) in [
            ("Ask ada@example.com", "Not approved", "Ask [redacted]Not approved"),
            ("Ask ada@example.de.", "Not approved", "Ask [redacted].Not approved"),
            ("Ask ada@example.com", "not approved", "Ask [redacted]not approved"),
            ("Ask ada@example.com", ".au now", "Ask [redacted] now"),
            ("Ask ada@example.co", "m now", "Ask [redacted] now"),
            (&format!("hf_{}", "a".repeat(34)), "No access", "[redacted]No access"),
        ] {
            let (mut holdback, mut out) = (holdback("detect = ['email', 'secret']"), Vec::new());
            holdback.push(status(TaskState::Working, Some(first)), &mut out).unwrap();
            holdback.push(status(TaskState::Completed, Some(next)), &mut out).unwrap();
            assert_eq!(text_of(&mut out), shown);
        }
    }

    #[test]
    fn json_in_text_is_redacted_after_its_escapes_and_stays_json() {
        let text =
            r#"["a\n4111111111111111\tada@example.com", "\u003cjos\u00e9@example.com\u003e"]"#;
        for cut in (0..36).chain([text.len()]) {
            let (mut holdback, mut out) =
                (holdback("detect = ['email', 'card-number']"), Vec::new());
            holdback.push(chunk(Part::text(&text[..cut]), false), &mut out).unwrap();
            holdback.push(chunk(Part::text(&text[cut..]), true), &mut out).unwrap();
            holdback.finish(&mut out);
            assert_eq!(
                text_of(&mut out),
                r#"["a\n[redacted]\t[redacted]", "\u003c[redacted]\u003e"]"#
            );
        }
    }

    #[test]
    fn only_what_could_begin_a_match_waits() {
        let mut holdback = holdback("detect = ['card-number']");
        for (text, shown) in [
            ("Pay", "Pay"),
            (" 41", " "),
            ("11", ""),
            (" euros", "4111 euros"),
            (" in 1999", " in 1999"),
        ] {
            let mut out = Vec::new();
            holdback.push(chunk(Part::text(text), true), &mut out).unwrap();
            assert_eq!((&*text_of(&mut out), out.is_empty()), (shown, shown.is_empty()));
        }
    }

    #[test]
    fn a_match_that_begins_in_a_snapshot_is_found_in_what_follows() {
        let (mut holdback, mut out) = (holdback("detect = ['card-number']"), Vec::new());
        let mut task = Task::default();
        task.apply(&chunk(Part::text("a 4111 1111"), false));
        task.apply(&status(TaskState::Working, Some("b 4242 4242")));
        let rest = [
            status(TaskState::Working, Some(" 4242 4242.")),
            chunk(Part::text(" 1111 1111."), true),
        ];
        for event in [Event::Task(task).into()].into_iter().chain(rest) {
            holdback.push(event, &mut out).unwrap();
        }
        assert_eq!(text_of(&mut out), "a b 4242 4242.[redacted].");
    }

    #[test]
    fn a_match_without_end_fails_the_stream_and_shows_nothing() {
        let (mut holdback, mut out) = (holdback("pattern = 'x+'"), Vec::new());
        let piece = chunk(Part::text("x".repeat(1000)), true);
        let error = (0..2000).find_map(|_| holdback.push(piece.clone(), &mut out).err());
        assert_eq!((error.unwrap().kind(), out.len()), (ErrorKind::TooLarge, 0));
    }
}
