//! What each first word makes the demo agent do.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::*;
use attache_transport::Call;
use tokio::time::sleep;

use super::new_id;
use super::tasks::Tasks;

const BETWEEN_CHUNKS: Duration = Duration::from_millis(20);
const SLOW: Duration = Duration::from_secs(30);
const BEFORE_CRASH: Duration = Duration::from_millis(100);
const MAX_CHUNKS: usize = 10_000;

#[derive(Clone, Copy)]
pub(super) enum Script {
    Echo,
    Message,
    Extensions,
    Stream(usize),
    Ask,
    Slow,
    Fail,
    Crash,
}

impl Script {
    pub(super) fn of(message: &Message) -> Result<Self, Error> {
        let mut words =
            message.parts.iter().filter_map(Part::as_text).flat_map(str::split_whitespace);
        Ok(match words.next().filter(|_| message.task_id.is_empty()) {
            Some("message") => Self::Message,
            Some("extensions") => Self::Extensions,
            Some("stream") => {
                match words.next().and_then(|count| count.parse().ok()).unwrap_or(3) {
                    count @ ..=MAX_CHUNKS => Self::Stream(count),
                    _ => {
                        let message = format!("the demo streams at most {MAX_CHUNKS} chunks");
                        return Err(Error::new(ErrorKind::InvalidParams, message));
                    }
                }
            }
            Some("ask") => Self::Ask,
            Some("slow") => Self::Slow,
            Some("fail") => Self::Fail,
            Some("crash") => Self::Crash,
            _ => Self::Echo,
        })
    }

    /// The answer of a script that makes no task.
    pub(super) fn direct_reply(self, call: &Call, message: &Message) -> Option<Message> {
        let parts = match self {
            Self::Message => message.parts.clone(),
            Self::Extensions => {
                let mut uris = call.extensions().to_vec();
                uris.sort();
                vec![Part::text(format!("[{}]", uris.join(",")))]
            }
            _ => return None,
        };
        let context = Some(message.context_id.clone()).filter(|id| !id.is_empty());
        Some(Message::agent(new_id(), parts).with_context_id(context.unwrap_or_else(new_id)))
    }

    /// Stops at the first step that is refused because the task has ended in the meantime.
    pub(super) async fn run(
        self,
        tasks: Arc<Tasks>,
        id: String,
        parts: Vec<Part>,
    ) -> Result<(), Error> {
        tasks.set_status(&id, TaskState::Working, None)?;
        match self {
            Self::Ask => {
                return tasks.set_status(&id, TaskState::InputRequired, Some("which one?"));
            }
            Self::Fail => {
                return tasks.set_status(&id, TaskState::Failed, Some("failed on request"));
            }
            Self::Crash => {
                sleep(BEFORE_CRASH).await;
                return tasks.crash(&id, &Error::new(ErrorKind::Internal, "crashed on request"));
            }
            Self::Slow => sleep(SLOW).await,
            Self::Stream(count) => {
                for index in 0..count {
                    sleep(BETWEEN_CHUNKS).await;
                    let parts = [Part::text(format!("chunk {index}"))];
                    let chunk = Artifact::default().with_artifact_id("stream").with_parts(parts);
                    tasks.add_chunk(&id, chunk, index > 0, index + 1 == count)?;
                }
            }
            _ => tasks.add_chunk(&id, echo(parts)?, false, true)?,
        }
        tasks.set_status(&id, TaskState::Completed, None)
    }
}

/// `rawHex` shows file bytes as they were decoded, which an echo alone would not.
fn echo(parts: Vec<Part>) -> Result<Artifact, Error> {
    let mut hex = String::new();
    for part in &parts {
        if let Some(Content::Raw(bytes)) = &part.content {
            for byte in bytes {
                let _ = write!(hex, "{byte:02x}");
            }
        }
    }
    let artifact = Artifact::default().with_artifact_id("echo").with_parts(parts);
    if hex.is_empty() {
        return Ok(artifact);
    }
    Ok(artifact.with_metadata(JsonObject::new(&BTreeMap::from([("rawHex", hex)]))?))
}
