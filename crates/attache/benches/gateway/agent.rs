//! An agent that does no work, for the measurements that nginx cannot be the agent of.

use attache_protocol::*;
use attache_transport::{Agent, Call, Events, Server};
use futures_util::{StreamExt, stream};
use tokio::net::TcpListener;

pub(crate) const JSON_RPC: Dialect = Dialect::new(Binding::JsonRpc, Version::V1_0);

struct Canned;

fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

fn task(state: TaskState) -> Task {
    Task::default()
        .with_id(fresh_id())
        .with_context_id(fresh_id())
        .with_status(TaskStatus::now(state))
}

impl Agent for Canned {
    async fn send_message(
        &self,
        _: &Call,
        _: SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        let artifact = Artifact::default()
            .with_artifact_id("answer")
            .with_parts([Part::text("a".repeat(320))]);
        Ok(Answer::Task(task(TaskState::Completed).with_artifacts([artifact])).into())
    }

    /// `COUNT SIZE` streams that many chunks of that many bytes; anything else stays silent.
    async fn send_streaming_message(
        &self,
        _: &Call,
        request: SendMessageRequest,
    ) -> Result<Events, Error> {
        let (text, task) = (request.message.unwrap_or_default().text(), task(TaskState::Working));
        let first = stream::iter([Event::Task(task.clone())]);
        let numbers = text
            .split_once(' ')
            .and_then(|(count, size)| count.parse::<usize>().ok().zip(size.parse().ok()));
        let Some((count, size)) = numbers else {
            return Ok(Events::new(first.chain(stream::pending()).map(|event| Ok(event.into()))));
        };
        let artifact = Artifact::default()
            .with_artifact_id("a")
            .with_parts([Part::default().with_raw(vec![0xa7; size])]);
        let chunk = TaskArtifactUpdateEvent::default()
            .with_task_id(&task.id)
            .with_context_id(&task.context_id)
            .with_artifact(artifact);
        let chunks = stream::iter(0..count)
            .map(move |index| Event::ArtifactUpdate(chunk.clone().with_append(index > 0)));
        let end =
            TaskStatusUpdateEvent::default().with_task_id(task.id).with_context_id(task.context_id);
        let end = stream::iter([Event::StatusUpdate(
            end.with_status(TaskStatus::now(TaskState::Completed)),
        )]);
        Ok(Events::new(first.chain(chunks).chain(end).map(|event| Ok(event.into()))))
    }

    async fn get_task(&self, _: &Call, request: GetTaskRequest) -> Result<Task, Error> {
        Err(Error::task_not_found(&request.id))
    }
}

/// Returns its URL.
pub(crate) async fn start(dialect: Dialect) -> crate::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let card = AgentCard::default()
        .with_name("canned")
        .with_capabilities(AgentCapabilities::default().with_streaming(true));
    tokio::spawn(
        Server::new(card, Canned).dialects([dialect]).serve(listener, std::future::pending()),
    );
    Ok(url)
}

pub(crate) fn request(part: Part) -> SendMessageRequest {
    Message::user(fresh_id(), [part]).into()
}
