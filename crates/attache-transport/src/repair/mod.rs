//! Puts the events of an agent's stream into the order and form that clients expect.
//!
//! Every stream that a [`crate::Client`] returns passes through here, so the gateway, the command
//! line and the library get the same repairs. Those within one event are made by the codec.
//! `docs/repairs.md` describes each.

#[cfg(test)]
mod tests;

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use attache_protocol::codec::{self, Repair, Repairs};
use attache_protocol::*;
use futures_util::stream;

use crate::events::Numbered;
use crate::{Call, Events};

/// How long the event that ends a send is held back, in case content follows it. Most agents close
/// their stream at once, which releases it.
const LATE_CONTENT_WAIT: Duration = Duration::from_millis(250);
/// Past this many artifacts, a chunk that says it continues one is believed.
const MAX_ARTIFACTS: usize = 10_000;
/// The artifact that holds what an agent sent as messages within a task's stream.
const MESSAGES_ARTIFACT: &str = "messages";

/// What the stream was opened for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    NewMessage,
    /// The task has a past that the stream need not show.
    FollowUp,
    Subscription,
}

/// The repaired stream. Repairs are noted in `call` before the events that they concern come out.
pub(crate) fn repaired(
    events: Events,
    repairer: Repairer,
    call: Call,
    timeout: Duration,
) -> Events {
    let start = Box::new((Some(events), repairer, call));
    Events::numbered(stream::try_unfold(start, move |mut state| async move {
        let (source, repairer, call) = &mut *state;
        loop {
            if let Some(event) = repairer.pop() {
                if !repairer.repairs.is_empty() {
                    call.notes().repairs.extend(std::mem::take(&mut repairer.repairs));
                }
                return Ok(Some((event, state)));
            }
            let Some(events) = source else { return Ok(None) };
            let next = match &repairer.held {
                None => events.next_numbered().await,
                Some(held) => {
                    let wait = if held.is_message() { timeout } else { LATE_CONTENT_WAIT };
                    match Box::pin(tokio::time::timeout(wait, events.next_numbered())).await {
                        Ok(next) => next,
                        Err(_) if held.is_message() => {
                            let message =
                                format!("the agent did not end its stream within {wait:?}");
                            Some(Err(Error::new(ErrorKind::Timeout, message)))
                        }
                        Err(_) => {
                            repairer.release();
                            continue;
                        }
                    }
                }
            };
            match next {
                Some(Ok(event)) => repairer.push(event)?,
                Some(Err(error)) if !repairer.is_whole_despite(&error) => return Err(error),
                _ => {
                    *source = None;
                    repairer.close();
                }
            }
        }
    }))
}

/// Takes an agent's events one at a time, and gives the repaired ones. It does no I/O.
pub(crate) struct Repairer {
    purpose: Purpose,
    /// The ids of the task and its context, once an event has shown that there is a task.
    task: Option<(String, String)>,
    /// An event that what follows may still change: the opening message, or the task's last event.
    held: Option<Box<Numbered>>,
    /// The messages that followed a held one.
    pieces: Vec<Message>,
    /// The held event is the task itself and the stream's first, so no update may go before it.
    is_held_first: bool,
    /// The latest event was a message within a task.
    ends_in_message: bool,
    state: TaskState,
    ready: VecDeque<Numbered>,
    /// Hashes of the ids of the artifacts that have begun. `None` if the task may have others.
    begun: Option<HashSet<u64>>,
    /// The parts of [`MESSAGES_ARTIFACT`], which the agent's own snapshots lack.
    said: Vec<Part>,
    /// How many more bytes of messages may be kept.
    room: usize,
    limit: usize,
    repairs: Repairs,
}

impl Repairer {
    pub(crate) fn new(purpose: Purpose, limit: usize) -> Self {
        Self {
            purpose,
            task: None,
            held: None,
            pieces: Vec::new(),
            is_held_first: false,
            ends_in_message: false,
            state: TaskState::Working,
            ready: VecDeque::new(),
            begun: (purpose == Purpose::NewMessage).then(HashSet::new),
            said: Vec::new(),
            room: limit,
            limit,
            repairs: Repairs::default(),
        }
    }

    fn pop(&mut self) -> Option<Numbered> {
        let event = self.ready.pop_front();
        if event.is_none() {
            // Thousands of streams may be idle at once, so an idle one keeps no buffer.
            self.ready = VecDeque::new();
        }
        event
    }

    fn release(&mut self) {
        let held = self.take_held();
        self.ready.extend(held);
    }

    /// The held event. A message has been joined with those that followed it.
    fn take_held(&mut self) -> Option<Numbered> {
        let mut held = *self.held.take()?;
        self.is_held_first = false;
        if let Some(Event::Message(first)) = &mut held.event.payload
            && !self.pieces.is_empty()
        {
            let mut all = std::mem::take(&mut self.pieces);
            all.insert(0, std::mem::take(first));
            let repeats = all.len() - answer::without_repeats(&all).len();
            let joined = all.into_iter().skip(repeats).reduce(|mut joined, next| {
                answer::append(&mut joined, next);
                joined
            });
            *first = joined.unwrap_or_default();
        }
        Some(held)
    }

    /// The agent has closed its stream.
    fn close(&mut self) {
        // A message is an agent's last word, so nobody should wait for its task to move on.
        if self.ends_in_message && self.held.is_none() {
            let status = TaskStatus::default().with_state(self.state.clone());
            let mut update = self.status_update(Some(status));
            codec::mark_final(&mut update);
            self.emit(Event::StatusUpdate(update));
        }
        self.release();
    }

    fn status_update(&self, status: Option<TaskStatus>) -> TaskStatusUpdateEvent {
        let (task, context) = self.task.clone().unwrap_or_default();
        let mut update =
            TaskStatusUpdateEvent::default().with_task_id(task).with_context_id(context);
        update.status = status;
        update
    }

    /// Whether what is held is a whole answer, although its stream ended in `error`.
    fn is_whole_despite(&self, error: &Error) -> bool {
        // One message is a valid answer, even from an agent that then leaves its stream open.
        let is_lone_message =
            error.kind() == ErrorKind::Timeout && !self.repairs.contains(Repair::MessageStream);
        self.held.as_ref().is_some_and(|held| !held.is_message() || is_lone_message)
    }

    fn push(&mut self, next: Numbered) -> Result<(), Error> {
        self.ends_in_message = self.task.is_some() && next.is_message();
        if let Some(new) = state(&next.event) {
            let held = self.held.as_ref().and_then(|held| state(&held.event));
            if (held, new) == (Some(&TaskState::Completed), &TaskState::Failed) {
                let why = next.event.status().and_then(|it| it.message.as_ref()).map(Message::text);
                let message = format!(
                    "the agent said that its task had completed, and then that it had failed: {:.500}",
                    why.unwrap_or_default()
                );
                return Err(Error::new(ErrorKind::InvalidAgentResponse, message));
            }
            self.state = new.clone();
        }
        match &next.event.payload {
            None => return Err(unreadable(&next.event)),
            Some(Event::Message(message)) => {
                self.take_room(message)?;
                self.push_message(next);
            }
            Some(_) => self.push_of_task(next),
        }
        self.complete_snapshot();
        Ok(())
    }

    fn take_room(&mut self, message: &Message) -> Result<(), Error> {
        let size = Json::new(&message.parts).map_or(0, |json| json.as_str().len());
        let is_first = self.held.is_none() && self.said.is_empty();
        match self.room.checked_sub(size) {
            None if !is_first => Err(Error::new(
                ErrorKind::InvalidAgentResponse,
                format!(
                    "the messages of the agent's stream are together over {} bytes",
                    self.limit
                ),
            )),
            left => {
                self.room = left.unwrap_or(0);
                Ok(())
            }
        }
    }

    /// Clients stop reading at a message, so all that follows it would be lost to them.
    fn push_message(&mut self, next: Numbered) {
        if self.task.is_none() && self.held.is_none() {
            self.held = Some(Box::new(next));
            return;
        }
        let Some(Event::Message(message)) = next.event.payload else { return };
        self.repairs.add(Repair::MessageStream);
        match self.held.as_mut().and_then(|held| held.event.payload.as_mut()) {
            // Some agents begin by repeating the caller's message.
            Some(Event::Message(first)) if first.role == Role::User => *first = message,
            Some(Event::Message(_)) => self.pieces.push(message),
            _ => self.say(message),
        }
    }

    /// Passes on a message of a task's stream as a chunk of an artifact.
    fn say(&mut self, message: Message) {
        if message.role == Role::User || message.parts.is_empty() {
            return;
        }
        let (task, context) = self.task.clone().unwrap_or_default();
        let mut artifact = Artifact::default().with_artifact_id(MESSAGES_ARTIFACT);
        (artifact.parts, artifact.metadata) = (message.parts, message.metadata);
        let append = !self.said.is_empty();
        self.said.extend_from_slice(&artifact.parts);
        if self.is_held_first {
            return;
        }
        let update = TaskArtifactUpdateEvent::default().with_task_id(task).with_context_id(context);
        self.emit(Event::ArtifactUpdate(update.with_artifact(artifact).with_append(append)));
    }

    fn emit(&mut self, event: Event) {
        self.ready.push_back(Numbered { event: event.into(), id: None });
    }

    fn push_of_task(&mut self, mut next: Numbered) {
        let is_first = self.task.is_none();
        if is_first {
            self.begin_task(&next.event);
        }
        self.note_artifacts(&mut next.event);
        let ends = self.purpose != Purpose::Subscription && ends_send(&next.event);
        if self.held.is_some() {
            self.push_after_ending(next, ends);
        } else if ends {
            self.keep_streamed_artifacts(&mut next.event);
            self.is_held_first = is_first
                && self.ready.is_empty()
                && matches!(next.event.payload, Some(Event::Task(_)));
            self.held = Some(Box::new(next));
        } else {
            self.ready.push_back(next);
        }
    }

    /// A client replaces its task with each snapshot, so an empty one would wipe out the answer.
    fn keep_streamed_artifacts(&mut self, ending: &mut StreamResponse) {
        if let Some(Event::Task(task)) = &mut ending.payload
            && task.artifacts.is_empty()
            && self.begun.as_ref().is_some_and(|begun| !begun.is_empty())
        {
            self.repairs.add(Repair::EmptySnapshot);
            let mut update = self.status_update(task.status.take());
            update.metadata = task.metadata.take();
            *ending = Event::StatusUpdate(update).into();
        }
    }

    /// Makes sure that a task comes first, and then what was said before it.
    fn begin_task(&mut self, first: &StreamResponse) {
        let (id, context) = first.ids();
        self.task = Some((id.into(), context.into()));
        let earlier = self.take_held().and_then(|held| held.event.payload);
        let is_snapshot = matches!(first.payload, Some(Event::Task(_)));
        if self.purpose == Purpose::NewMessage
            && !id.is_empty()
            && (!is_snapshot || earlier.is_some())
        {
            let submitted = TaskStatus::default().with_state(TaskState::Submitted);
            let task = Task::default().with_id(id).with_context_id(context).with_status(submitted);
            self.emit(Event::Task(task));
            if !is_snapshot {
                self.repairs.add(Repair::MissingTask);
            }
        }
        if let Some(Event::Message(message)) = earlier {
            self.repairs.add(Repair::MessageStream);
            self.say(message);
        }
    }

    fn note_artifacts(&mut self, event: &mut StreamResponse) {
        let hash = |artifact: &Artifact| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one(&artifact.artifact_id)
        };
        match (&mut event.payload, &mut self.begun) {
            // A subscription's snapshot may lag behind its chunks, so it proves nothing.
            (Some(Event::Task(task)), begun)
                if begun.is_some() || self.purpose == Purpose::FollowUp =>
            {
                begun.get_or_insert_default().extend(task.artifacts.iter().map(hash));
            }
            (Some(Event::ArtifactUpdate(update)), Some(begun)) => {
                let is_first = update.artifact.as_ref().is_some_and(|it| begun.insert(hash(it)));
                if is_first && std::mem::take(&mut update.append) {
                    self.repairs.add(Repair::FirstAppend);
                }
            }
            _ => {}
        }
        self.begun.take_if(|begun| begun.len() > MAX_ARTIFACTS);
    }

    /// Clients stop reading at the event that ends a send, so later content goes before it.
    fn push_after_ending(&mut self, mut next: Numbered, ends: bool) {
        let Some(mut held) = self.held.take() else { return };
        let has_ended = held.event.status().is_some_and(|status| status.state.is_terminal());
        if next.event.status().is_none() {
            self.repairs.add(Repair::LateContent);
            add_to_snapshot(&mut held.event, &next.event);
            self.ready.extend(Some(next).filter(|_| !self.is_held_first));
        } else if !ends && !has_ended {
            // The task goes on, as it does once it has been given a credential.
            self.ready.push_back(*held);
            return self.ready.push_back(next);
        } else if state(&next.event) == state(&held.event) {
            self.merge_endings(&mut held.event, next.event);
        } else if !has_ended {
            self.ready.push_back(std::mem::replace(&mut *held, next));
        } else if let Some(message) = status_message(&mut next.event).and_then(Option::take) {
            self.repairs.add(Repair::LateContent);
            self.say(message);
        }
        self.held = Some(held);
    }

    /// Some agents end twice, with an update and with the task. Either may have the answer.
    fn merge_endings(&mut self, held: &mut StreamResponse, mut second: StreamResponse) {
        let first_message = status_message(held).and_then(|message| message.clone());
        let second_message = status_message(&mut second).and_then(Option::take);
        let has_streamed = !self.said.is_empty() || self.begun.iter().any(|ids| !ids.is_empty());
        if let Some(Event::Task(task)) = &mut second.payload
            && (!task.artifacts.is_empty() || !has_streamed && answer::has_content(task))
        {
            if let Some(Event::Task(first)) = held.payload.take() {
                let is_lost = |old: &Artifact, task: &Task| {
                    task.artifacts.iter().all(|new| new.artifact_id != old.artifact_id)
                };
                let lost: Vec<_> =
                    first.artifacts.into_iter().filter(|it| is_lost(it, task)).collect();
                task.artifacts.extend(lost);
            }
            *held = second;
        }
        let kept = match (first_message, second_message) {
            (Some(mut first), Some(second)) if first.parts != second.parts => {
                self.repairs.add(Repair::LateContent);
                first.parts.extend(second.parts);
                Some(first)
            }
            (first, second) => first.or(second),
        };
        status_message(held).into_iter().for_each(|message| message.clone_from(&kept));
    }

    /// A client replaces its task with each snapshot, so that must have [`MESSAGES_ARTIFACT`] too.
    fn complete_snapshot(&mut self) {
        if self.said.is_empty() {
            return;
        }
        let latest = self.held.as_deref_mut().or(self.ready.back_mut());
        if let Some(Event::Task(task)) = latest.and_then(|latest| latest.event.payload.as_mut()) {
            task.artifacts.retain(|artifact| artifact.artifact_id != MESSAGES_ARTIFACT);
            let artifact = Artifact::default().with_artifact_id(MESSAGES_ARTIFACT);
            task.artifacts.push(artifact.with_parts(self.said.clone()));
        }
    }
}

impl Numbered {
    fn is_message(&self) -> bool {
        matches!(self.event.payload, Some(Event::Message(_)))
    }
}

fn ends_send(event: &StreamResponse) -> bool {
    match &event.payload {
        // A follow-up's stream may begin with the task as it stood, question and all.
        Some(Event::Task(task)) => task.state().is_terminal(),
        Some(Event::StatusUpdate(update)) => {
            state(event).is_some_and(TaskState::is_settled) || codec::is_marked_final(update)
        }
        _ => false,
    }
}

fn state(event: &StreamResponse) -> Option<&TaskState> {
    event.status().map(|status| &status.state)
}

fn status_message(event: &mut StreamResponse) -> Option<&mut Option<Message>> {
    let status = match event.payload.as_mut()? {
        Event::Task(task) => task.status.as_mut(),
        Event::StatusUpdate(update) => update.status.as_mut(),
        _ => None,
    };
    status.map(|status| &mut status.message)
}

fn add_to_snapshot(ending: &mut StreamResponse, chunk: &StreamResponse) {
    if let Some(Event::Task(task)) = &mut ending.payload {
        task.apply(chunk);
    }
}

fn unreadable(event: &StreamResponse) -> Error {
    let fields = serde_json::json!(event);
    let names: Vec<_> = fields.as_object().into_iter().flat_map(|it| it.keys()).take(5).collect();
    let message = format!(
        "the agent sent an event that is no task, message or update, and that may hold its answer; \
         its fields are {:.200}",
        format!("{names:?}")
    );
    Error::new(ErrorKind::InvalidAgentResponse, message)
}
