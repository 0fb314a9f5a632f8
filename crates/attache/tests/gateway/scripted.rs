//! An agent whose every event comes from the test, behind a wire that the test can cut.
//!
//! Its tasks are `t1`, `t2` and so on. It answers at once, and ignores `historyLength`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use attache_protocol::*;
use attache_transport::internal::{Relay, Reply};
use attache_transport::{Agent, Call, Client, Events, Server};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::harness::*;

#[derive(Default)]
pub(crate) struct Stage {
    tasks: HashMap<String, (Task, Vec<UnboundedSender<StreamResponse>>)>,
    pub(crate) sends: Vec<SendMessageRequest>,
    pub(crate) subscriptions: usize,
    /// The tasks that it was asked to cancel, which it refuses.
    pub(crate) canceled: Vec<String>,
    /// What follows each message at once.
    pub(crate) script: Vec<StreamResponse>,
    /// Stores an artifact's chunks as one part.
    pub(crate) joins_chunks: bool,
    /// Moves a status message to the history when the next comes, as the official SDKs do.
    pub(crate) keeps_messages: bool,
    /// Takes messages, and answers none until this is unset.
    pub(crate) holds_answers: bool,
    pub(crate) repeats_status_to_subscribers: bool,
    pub(crate) refused_token: Option<&'static str>,
}

#[derive(Clone)]
pub(crate) struct Puppet {
    pub(crate) url: String,
    pub(crate) wire: Wire,
    /// How many events its streams have been asked for.
    pub(crate) pulled: Arc<AtomicUsize>,
    stage: Arc<Mutex<Stage>>,
}

impl Puppet {
    pub(crate) async fn start(dialect: Dialect, streams: bool) -> Self {
        let (listener, address) = listen().await;
        let (wire, url) = Wire::to(&address).await;
        let puppet = Self { url, wire, pulled: Arc::default(), stage: Arc::default() };
        let options =
            attache::demo::Options { streaming: streams, push: false, ..Default::default() };
        let server = Server::new(attache::demo::card(&options), puppet.clone());
        let server = server.dialects([dialect]).public_url(&puppet.url);
        tokio::spawn(server.serve(listener, std::future::pending()));
        puppet
    }

    pub(crate) fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock()
    }

    pub(crate) fn emit(&self, task: &str, events: &[StreamResponse]) {
        self.stage().emit(task, events);
    }

    pub(crate) async fn has_had(&self, sends: usize) {
        eventually("the message arrives", async || {
            (self.stage().sends.len() >= sends).then_some(())
        })
        .await;
    }

    fn watch(&self, stage: &mut Stage, id: &str, repeats: bool) -> Reply {
        let (sender, mut receiver) = unbounded_channel();
        let (task, watchers) = stage.tasks.get_mut(id).unwrap();
        sender.send(Event::Task(task.clone()).into()).unwrap();
        if repeats {
            let update = TaskStatusUpdateEvent::default().with_task_id(id);
            let update =
                update.with_context_id(&task.context_id).with_status(task.status.clone().unwrap());
            sender.send(Event::StatusUpdate(update).into()).unwrap();
        } else {
            watchers.push(sender);
        }
        let pulled = Arc::clone(&self.pulled);
        Reply::Stream(Events::new(futures_util::stream::poll_fn(move |context| {
            let event = std::task::ready!(receiver.poll_recv(context));
            pulled.fetch_add(1, Ordering::Relaxed);
            event.map(Ok).into()
        })))
    }

    fn answer(&self, call: &Call, request: Request) -> Result<Reply, Error> {
        let stage = &mut *self.stage();
        if stage.refused_token.is_some_and(|token| call.header("authorization") == Some(token)) {
            return Err(Error::new(ErrorKind::Unauthenticated, "the token has expired"));
        }
        let Some(send) = request.send() else {
            let id = request.task_id().unwrap_or_default();
            let task = stage.tasks.get(id).ok_or_else(|| Error::task_not_found(id))?.0.clone();
            stage
                .canceled
                .extend((request.operation() == Operation::CancelTask).then(|| id.into()));
            return match request.operation() {
                Operation::GetTask => Ok(Reply::One(Response::Task(task))),
                Operation::SubscribeToTask if !task.state().is_terminal() => {
                    stage.subscriptions += 1;
                    let repeats = stage.repeats_status_to_subscribers;
                    Ok(self.watch(stage, id, repeats))
                }
                _ => Err(Error::new(ErrorKind::UnsupportedOperation, "not now")),
            };
        };
        stage.sends.push(send.clone());
        let (id, said) = (format!("t{}", stage.sends.len()), send.message.clone().unwrap());
        if said.text() == "message" {
            let reply = Answer::Message(Message::agent(&id, [Part::text(&id)]));
            return Ok(Reply::One(Response::Sent(reply.into())));
        }
        let context =
            if said.context_id.is_empty() { format!("of-{id}") } else { said.context_id.clone() };
        let task = Task::default().with_id(&id).with_context_id(context);
        let task = task
            .with_history([said, message("later")])
            .with_status(TaskStatus::now(TaskState::Submitted));
        stage.tasks.insert(id.clone(), (task, Vec::new()));
        let stream = request.operation().is_streaming().then(|| self.watch(stage, &id, false));
        stage.emit(&id, &stage.script.clone());
        let whole = || Reply::One(Response::Sent(Answer::Task(stage.tasks[&id].0.clone()).into()));
        Ok(stream.unwrap_or_else(whole))
    }
}

impl Relay for Puppet {
    async fn relay(&self, call: &Call, request: Request) -> Result<Reply, Error> {
        let (is_send, answer) = (request.send().is_some(), self.answer(call, request));
        while is_send && self.stage().holds_answers {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        answer
    }
}

impl Stage {
    fn emit(&mut self, id: &str, events: &[StreamResponse]) {
        let (task, watchers) = self.tasks.get_mut(id).unwrap();
        for mut event in events.iter().cloned() {
            let (task_id, context_id) = match &mut event.payload {
                Some(Event::StatusUpdate(update)) => {
                    update.status.as_mut().unwrap().timestamp = Some(Timestamp::now());
                    (&mut update.task_id, &mut update.context_id)
                }
                Some(Event::ArtifactUpdate(update)) => {
                    (&mut update.task_id, &mut update.context_id)
                }
                other => panic!("{other:?} is no update"),
            };
            for (field, value) in [(task_id, &task.id), (context_id, &task.context_id)] {
                if field.is_empty() {
                    field.clone_from(value);
                }
            }
            if self.keeps_messages && event.status().is_some() {
                task.history.extend(task.status.as_ref().and_then(|status| status.message.clone()));
            }
            task.apply(&event);
            if self.joins_chunks {
                task.artifacts
                    .iter_mut()
                    .for_each(|artifact| artifact.parts = joined(&artifact.parts));
            }
            watchers.retain(|watcher| watcher.send(event.clone()).is_ok());
            if task.state().is_settled() {
                watchers.clear();
            }
        }
    }
}

/// Carries TCP connections to a server on this machine.
#[derive(Clone, Default)]
pub(crate) struct Wire(Arc<Mutex<JoinSet<()>>>);

impl Wire {
    /// Also returns the URL of its near end.
    pub(crate) async fn to(url: &str) -> (Self, String) {
        let (wire, (listener, near)) = (Self::default(), listen().await);
        tokio::spawn(wire.clone().carry(listener, url.replace("http://", "")));
        (wire, near)
    }

    #[allow(clippy::disallowed_methods, reason = "the test is the network")]
    async fn carry(self, listener: TcpListener, address: String) {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(&address).await.unwrap();
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            self.0.lock().spawn(async move {
                drop(tokio::io::copy_bidirectional(&mut near, &mut far).await)
            });
        }
    }

    pub(crate) async fn cut(&self) {
        let mut connections = std::mem::take(&mut *self.0.lock());
        connections.shutdown().await;
    }
}

/// A gateway with one puppet, `a`, and a client of it.
pub(crate) async fn scene(serve: &[&str], add: &[&str]) -> (Gateway, Puppet, Client) {
    let (gateway, puppet) = (Gateway::start(serve), Puppet::start(JSON_RPC, true).await);
    gateway.add("a", &puppet.url, add);
    let client = gateway.client("a", JSON_RPC);
    (gateway, puppet, client)
}

pub(crate) fn status(state: TaskState) -> StreamResponse {
    Event::StatusUpdate(TaskStatusUpdateEvent::default().with_status(TaskStatus::now(state))).into()
}

pub(crate) fn update(
    artifact: &str,
    parts: impl IntoIterator<Item = Part>,
) -> TaskArtifactUpdateEvent {
    let artifact = Artifact::default().with_artifact_id(artifact).with_parts(parts);
    TaskArtifactUpdateEvent::default().with_artifact(artifact)
}

/// Begins an artifact, or replaces it.
pub(crate) fn put(artifact: &str, part: Part) -> StreamResponse {
    Event::ArtifactUpdate(update(artifact, [part])).into()
}

pub(crate) fn append(artifact: &str, part: Part) -> StreamResponse {
    Event::ArtifactUpdate(update(artifact, [part]).with_append(true)).into()
}

pub(crate) fn raw(bytes: &[u8]) -> Part {
    Part::default().with_raw(bytes.to_vec())
}

pub(crate) fn data(json: &str) -> Part {
    Part::data(serde_json::from_str(json).unwrap())
}

/// Three artifacts whose chunks interleave, repeat themselves and are replaced.
pub(crate) fn story() -> Vec<StreamResponse> {
    vec![
        status(TaskState::Working),
        put("text", Part::text("naïve ")),
        put("file", raw(&[0, 0xfb, 0xff])),
        append("text", Part::text("naïve ")),
        put("data", data(r#"{"n":"one"}"#)),
        append("file", raw(&[0, 0xfb])),
        put("text", Part::text("né")),
        append("data", data(r#"{"n":"one"}"#)),
        append("text", Part::text("123456789")),
        append("text", Part::text("!")),
        status(TaskState::Completed),
    ]
}

fn joined(parts: &[Part]) -> Vec<Part> {
    let mut all = Vec::<Part>::new();
    for part in parts {
        match (all.last_mut().and_then(|last| last.content.as_mut()), &part.content) {
            (Some(Content::Text(text)), Some(Content::Text(more))) => text.push_str(more),
            (Some(Content::Raw(bytes)), Some(Content::Raw(more))) => {
                *bytes = [&bytes[..], more].concat().into()
            }
            _ => all.push(part.clone()),
        }
    }
    all
}

/// The state and the artifacts that a reader of these events ends up with.
pub(crate) fn assembled(
    events: &[StreamResponse],
) -> (TaskState, BTreeMap<String, Vec<Option<Content>>>) {
    let mut task = Task::default();
    events.iter().for_each(|event| task.apply(event));
    let contents = |artifact: &Artifact| {
        joined(&artifact.parts).into_iter().map(|part| part.content).collect()
    };
    (
        task.state().clone(),
        task.artifacts.iter().map(|it| (it.artifact_id.clone(), contents(it))).collect(),
    )
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_mins(1), work).await.expect("it does not hang")
}

/// Up to `count` events, fewer if the stream ends.
pub(crate) async fn take(events: &mut Events, count: usize) -> Vec<StreamResponse> {
    let mut taken = Vec::new();
    while taken.len() < count
        && let Some(event) = soon(events.next()).await
    {
        taken.push(event.unwrap());
    }
    taken
}

pub(crate) async fn rest(events: &mut Events) -> Vec<StreamResponse> {
    take(events, usize::MAX).await
}

pub(crate) async fn stream(client: &Client, call: &Call) -> Events {
    client.send_streaming_message(call, message("go").into()).await.unwrap()
}

pub(crate) async fn subscribe(client: &Client, call: &Call, task: &str) -> Events {
    client.subscribe_to_task(call, SubscribeToTaskRequest::default().with_id(task)).await.unwrap()
}

pub(crate) fn at_once(message: Message) -> SendMessageRequest {
    let configuration = SendMessageConfiguration::default().with_return_immediately(true);
    SendMessageRequest::from(message).with_configuration(configuration)
}

pub(crate) async fn begin(client: &Client, call: &Call, message: Message) -> String {
    task_of(client.send_message(call, at_once(message)).await.unwrap()).id
}

pub(crate) fn bearing(token: &str) -> Call {
    Call::default().with_header("authorization", token).unwrap()
}

/// The receipts about a task, newest first.
pub(crate) fn receipts_of(gateway: &Gateway, task: &str) -> Vec<Value> {
    serde_json::from_value(gateway.run(&["receipts", "list", "--task", task])).unwrap()
}
