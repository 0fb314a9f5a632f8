//! Follows a task for as long as an MCP caller will wait, and tells it how things stand.

use std::time::Duration;

use attache_protocol::*;
use attache_transport::internal::Reply;
use attache_transport::{Call, Events};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::handler::Visit;
use super::report::state_word;
use crate::registry::cut;

/// Harnesses commonly give up on a tool after a minute.
pub(super) const DEFAULT_WAIT_SECONDS: f64 = 50.0;
const HEARTBEAT: Duration = Duration::from_secs(5);
const BETWEEN_NOTES: Duration = Duration::from_millis(250);

pub(super) struct Wait<'a> {
    visit: &'a Visit,
    agent: &'a str,
    started: Instant,
    deadline: Instant,
    /// The last note of progress: when, and of which state.
    noted: Option<(Instant, TaskState)>,
    /// All that the agent has said so far.
    pub(super) answer: Option<Answer>,
}

impl<'a> Wait<'a> {
    pub(super) fn new(visit: &'a Visit, agent: &'a str, seconds: f64) -> Self {
        let started = Instant::now();
        let deadline = started + Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Self { visit, agent, started, deadline, noted: None, answer: None }
    }

    pub(super) fn can_stream(&self) -> bool {
        let entry = self.visit.gateway.registry.get(self.agent);
        // A refusal must not differ by whether a hidden agent streams.
        entry.is_none_or(|entry| entry.terms().map_or(true, |terms| terms.offer.streams()))
    }

    /// Makes the call, and takes in what comes of it until the task settles or the time is up.
    pub(super) async fn follow(&mut self, call: &Call, request: Request) -> Result<(), Error> {
        let visit = self.visit;
        // With no task's id there is nothing to return, so that is waited for even by one in a hurry.
        let latest =
            self.deadline.max(self.started + Duration::from_secs_f64(DEFAULT_WAIT_SECONDS));
        let work = async {
            match visit.ask(self.agent, call, request).await? {
                Reply::Stream(events) => self.take_events(events).await,
                Reply::One(response) => self.poll(call, response).await,
            }
        };
        let followed = tokio::select! {
            followed = timeout_at(latest, work) => followed.unwrap_or(Ok(())),
            error = visit.left() => Err(error),
        };
        if followed.is_ok() && self.answer.is_none() {
            let message = "the agent has not answered yet, and may still do the work; look for its task with list_tasks before sending again";
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        followed
    }

    async fn take_events(&mut self, mut events: Events) -> Result<(), Error> {
        let mut room = self.visit.gateway.settings.max_message_bytes;
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(self.deadline), if self.answer.is_some() => return Ok(()),
                event = events.next() => event.transpose()?,
                () = sleep(HEARTBEAT) => {
                    self.report().await;
                    continue;
                }
            };
            let Some(event) = event else { return Ok(()) };
            let ends_turn = match &event.payload {
                Some(Event::StatusUpdate(_)) => {
                    event.status().is_some_and(|s| s.state.is_settled())
                }
                Some(Event::ArtifactUpdate(update)) => {
                    // More than one message's worth is left for `get_task` to read.
                    let size = serde_json::to_vec(&update.artifact).map_or(0, |json| json.len());
                    room = room.saturating_sub(size);
                    room == 0
                }
                _ => false,
            };
            self.take(event);
            if ends_turn {
                return Ok(());
            }
            self.report().await;
        }
    }

    fn take(&mut self, event: StreamResponse) {
        let (id, context) = event.ids();
        match (&mut self.answer, &event.payload) {
            (Some(Answer::Task(task)), Some(Event::Message(message))) => {
                task.status.get_or_insert_default().message = Some(message.clone());
            }
            (Some(Answer::Task(task)), _) => task.apply(&event),
            (_, Some(Event::Message(message))) => {
                self.answer = Some(Answer::Message(message.clone()))
            }
            _ if id.is_empty() => {}
            _ => {
                let mut task = Task::default().with_id(id).with_context_id(context);
                task.status = Some(TaskStatus::default().with_state(TaskState::Working));
                task.apply(&event);
                self.answer = Some(Answer::Task(task));
            }
        }
    }

    /// For an agent that neither streams nor lets the gateway do it. Each look has its own receipt.
    async fn poll(&mut self, call: &Call, mut response: Response) -> Result<(), Error> {
        let mut pause = Duration::from_millis(250);
        loop {
            self.answer = match response {
                Response::Sent(sent) => sent.payload,
                Response::Task(task) => Some(Answer::Task(task)),
                _ => None,
            };
            let Some(Answer::Task(task)) = &self.answer else { return Ok(()) };
            if task.state().is_settled() || Instant::now() >= self.deadline {
                return Ok(());
            }
            let get = GetTaskRequest::default().with_id(&task.id);
            self.report().await;
            sleep_until(self.deadline.min(Instant::now() + pause)).await;
            pause = (pause * 2).min(HEARTBEAT);
            let again = Call::from_headers(call.received().0.clone());
            let Reply::One(next) =
                self.visit.ask(self.agent, &again, Request::GetTask(get)).await?
            else {
                return Ok(());
            };
            response = next;
        }
    }

    async fn report(&mut self) {
        let seconds = self.started.elapsed().as_secs();
        let note = match &self.answer {
            Some(Answer::Task(task)) => {
                let is_repeat = |(time, state): &(Instant, TaskState)| {
                    state == task.state() && time.elapsed() < BETWEEN_NOTES
                };
                if self.noted.as_ref().is_some_and(is_repeat) {
                    return;
                }
                self.noted = Some((Instant::now(), task.state().clone()));
                let said = task.status.as_ref().and_then(|status| status.message.as_ref());
                let said = said.map(|said| format!(": {}", cut(&said.text(), 200)));
                let (id, state) = (&task.id, state_word(task.state()));
                format!("task {id} is {state} after {seconds} s{}", said.unwrap_or_default())
            }
            Some(_) => return,
            None => format!("no word from {} after {seconds} s", self.agent),
        };
        self.visit.progress.say(note).await;
    }
}
