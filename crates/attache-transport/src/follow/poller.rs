//! The one loop that reads a task again and again, through short outages of its agent.

use std::time::Duration;

use attache_protocol::*;
use tokio::time::{Instant, timeout};

use super::TaskSource;
use crate::agent::Reply;
use crate::backoff::Backoff;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Poller {
    pub(super) backoff: Backoff,
    /// Since when the agent has been unreachable, and the first sign of it.
    outage: Option<(Instant, Error)>,
}

impl Default for Poller {
    fn default() -> Self {
        Self::new(Backoff::new(FIRST_PAUSE, LONGEST_PAUSE).growing_slowly())
    }
}

impl Poller {
    pub fn new(backoff: Backoff) -> Self {
        Self { backoff, outage: None }
    }

    /// Pauses, and then reads the task.
    pub async fn next(
        &mut self,
        source: &impl TaskSource,
        id: &str,
        history: Option<i32>,
    ) -> Result<Task, Error> {
        loop {
            self.pause(source).await;
            if let Some(task) = self.unless_outage(source, get_task(source, id, history).await)? {
                return Ok(task);
            }
        }
    }

    pub(super) async fn pause(&mut self, source: &impl TaskSource) {
        if timeout(self.backoff.next_pause(), source.woken()).await.is_ok() {
            self.backoff.reset();
        }
    }

    pub(super) fn begin_outage(&mut self, cause: Error) {
        self.outage = Some((Instant::now(), cause));
    }

    pub(super) fn is_in_outage(&self) -> bool {
        self.outage.is_some()
    }

    /// The task that was read, or `None` if the agent is away and worth another try.
    pub(super) fn unless_outage(
        &mut self,
        source: &impl TaskSource,
        read: Result<Task, Error>,
    ) -> Result<Option<Task>, Error> {
        match (read, self.outage.take()) {
            (Ok(task), _) => Ok(Some(task)),
            (Err(error), outage) if is_outage(&error) => {
                let (since, cause) = outage.unwrap_or((Instant::now(), error.clone()));
                if since.elapsed() > source.longest_outage() || error.kind() == ErrorKind::Timeout {
                    return Err(cause);
                }
                self.outage = Some((since, cause));
                Ok(None)
            }
            // If the agent cannot say more of the task, the broken stream is the thing to report.
            (Err(error), Some((_, cause))) if !is_about_access(&error) => Err(cause),
            (Err(error), _) => Err(error),
        }
    }
}

/// Reads a task once.
pub async fn get_task(
    source: &impl TaskSource,
    id: &str,
    history: Option<i32>,
) -> Result<Task, Error> {
    let mut request = GetTaskRequest::default().with_id(id);
    request.history_length = history;
    match source.ask(Request::GetTask(request).into()).await? {
        Reply::One(Response::Task(task)) if task.id == id => Ok(task),
        _ => Err(super::not_the_task()),
    }
}

/// Whether `error` may pass, so that the task is worth asking for again.
pub fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::RateLimited)
        // Some load balancers answer in JSON while the server behind them restarts.
        || (error.kind(), error.received_as()) == (ErrorKind::InvalidAgentResponse, Some("502"))
}

fn is_about_access(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unauthenticated | ErrorKind::PermissionDenied | ErrorKind::GatewayCredential
    )
}
