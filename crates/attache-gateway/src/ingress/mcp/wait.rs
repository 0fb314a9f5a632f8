//! Follows a task for as long as an MCP caller will wait, and tells it how things stand.

use std::sync::LazyLock;
use std::time::Duration;

use attache_protocol::answer::Collector;
use attache_protocol::*;
use attache_transport::internal::{Backoff, Failure, Poller, Reply, TaskSource};
use attache_transport::{Call, Events};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::report::state_word;
use super::request::McpRequest;
use crate::registry::cut;

/// Harnesses commonly give up on a tool after a minute.
pub(super) const DEFAULT_WAIT_SECONDS: f64 = 50.0;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The time that the gateway gets to name a task once the wait has run out.
const NAMING_TIME: Duration = Duration::from_secs(5);
const BETWEEN_NOTES: Duration = Duration::from_millis(250);

pub(super) struct Wait<'a> {
    mcp: &'a McpRequest,
    agent: &'a str,
    started: Instant,
    deadline: Instant,
    /// The last note of progress: when, and of which state.
    noted: Option<(Instant, TaskState)>,
    /// All that the agent has said so far.
    said: Collector,
}

impl<'a> Wait<'a> {
    pub(super) fn new(mcp: &'a McpRequest, agent: &'a str, seconds: f64) -> Self {
        let started = Instant::now();
        let deadline = started + Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Self { mcp, agent, started, deadline, noted: None, said: Collector::default() }
    }

    pub(super) fn into_answer(self) -> Option<Answer> {
        self.said.answer
    }

    /// Whether to send by stream. An agent that fails its probe may be unable to give a task again,
    /// and the gateway keeps the answer of a whole send for such a one.
    pub(super) fn should_stream(&self) -> bool {
        let entry = self.mcp.services.registry.get(self.agent);
        // A refusal must not differ by whether a hidden agent streams.
        entry.is_none_or(|entry| {
            entry.routing().map_or(true, |routing| {
                routing.offer.streams() && (entry.is_probed() || entry.spec.no_fill)
            })
        })
    }

    /// Makes the call, and takes in what comes of it until the task settles or the time is up.
    pub(super) async fn follow(&mut self, call: &Call, request: Box<Request>) -> Result<(), Error> {
        let mcp = self.mcp;
        // The gateway cannot name the task of a follow-up or under `--no-fill`, and without the agent's
        // first word there is nothing to return. So that is waited for even past the deadline.
        let latest = (self.deadline + NAMING_TIME)
            .max(self.started + Duration::from_secs_f64(DEFAULT_WAIT_SECONDS));
        let answer_within = Some(self.deadline - self.started);
        let work = async {
            let mut asked = std::pin::pin!(mcp.ask(self.agent, call, request, answer_within));
            let reply = loop {
                match tokio::time::timeout(HEARTBEAT, &mut asked).await {
                    Ok(reply) => break reply?,
                    Err(_) => self.report(),
                }
            };
            match reply {
                Reply::Stream(events) => {
                    self.take_events(events).await?;
                    if !self.said.task().is_some_and(answer::awaits_approval) {
                        return Ok(());
                    }
                }
                Reply::One(Response::Sent(sent)) => self.said.answer = sent.payload,
                Reply::One(Response::Task(task)) => self.said.answer = Some(Answer::Task(task)),
                Reply::One(_) => {}
            }
            Box::pin(self.poll(call)).await
        };
        let followed = tokio::select! {
            // The stream comes first, so that its receipt has the reason for its end.
            biased;
            followed = timeout_at(latest, work) => followed.unwrap_or(Ok(())),
            error = mcp.wait_is_over() => Err(error),
        };
        if followed.is_ok() && self.said.answer.is_none() {
            let message = "the agent has not answered yet, and may still do the work; look for its task with list_tasks before sending again";
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        followed
    }

    async fn take_events(&mut self, mut events: Events) -> Result<(), Error> {
        let mut room = self.mcp.services.limits.message_bytes;
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(self.deadline), if self.said.answer.is_some() => return Ok(()),
                event = events.next() => event.transpose()?,
                () = sleep(HEARTBEAT) => {
                    self.report();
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
            self.said.push(&event);
            if ends_turn {
                return Ok(());
            }
            self.report();
        }
    }

    /// For an agent that is not called by stream, and a request that waits for approval. Each read
    /// of the task has its own receipt.
    async fn poll(&mut self, call: &Call) -> Result<(), Error> {
        let goes_on = |task: &&Task| !task.state().is_settled() || answer::awaits_approval(task);
        let source = Reads { mcp: self.mcp, agent: self.agent, call };
        let mut poller = Poller::new(Backoff::new(Duration::from_millis(250), HEARTBEAT));
        while let Some(id) = self.said.task().filter(goes_on).map(|it| it.id.clone())
            && Instant::now() < self.deadline
        {
            self.report();
            // The last read is made at the deadline, so that the caller gets the latest state.
            let task = match timeout_at(self.deadline, poller.next(&source, &id, None)).await {
                Ok(task) => task?,
                Err(_) => attache_transport::internal::get_task(&source, &id, None).await?,
            };
            self.said.answer = Some(Answer::Task(task));
        }
        Ok(())
    }

    fn report(&mut self) {
        if !self.mcp.client.wants_progress() {
            return;
        }
        let seconds = self.started.elapsed().as_secs();
        let note = match &self.said.answer {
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
        self.mcp.client.say(note);
    }
}

/// Reads a task as its caller, through all the stages of a call.
struct Reads<'a> {
    mcp: &'a McpRequest,
    agent: &'a str,
    /// The first call, whose headers each read repeats.
    call: &'a Call,
}

impl TaskSource for Reads<'_> {
    async fn ask(&self, request: Box<Request>) -> Result<Reply, Failure> {
        let again = Call::from_headers(self.call.received().0.clone());
        let again = self.call.extensions().iter().fold(again, Call::with_extension);
        self.mcp.ask(self.agent, &again, request, None).await.map_err(Failure::after_sending)
    }

    fn card(&self) -> &AgentCard {
        static NONE: LazyLock<AgentCard> = LazyLock::new(AgentCard::default);
        &NONE
    }
}
