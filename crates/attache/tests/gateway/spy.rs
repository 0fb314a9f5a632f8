//! A demo agent that notes what reaches it, and can be told to answer otherwise.

use std::sync::Arc;

use attache::demo::{self, DemoAgent};
use attache_protocol::*;
use attache_transport::internal::{Relay, Reply};
use attache_transport::{Agent, Call, Server};
use parking_lot::Mutex;

use crate::harness::*;

type Override = Box<dyn Fn(&Call, &Request) -> Option<Result<Reply, Error>> + Send>;

#[derive(Clone)]
pub(crate) struct Spy {
    pub(crate) url: String,
    demo: DemoAgent,
    /// Each request's headers and query, a `name: value` to a line.
    heard: Arc<Mutex<Vec<String>>>,
    instead: Arc<Mutex<Option<Override>>>,
}

impl Spy {
    pub(crate) async fn start() -> Self {
        Self::with_card(demo::card(&Default::default())).await
    }

    pub(crate) async fn with_card(card: AgentCard) -> Self {
        let (listener, url) = listen().await;
        let demo = DemoAgent::new(&Default::default());
        let spy = Self { url, demo, heard: Arc::default(), instead: Arc::default() };
        let server = Server::new(card, spy.clone()).dialects([JSON_RPC]);
        tokio::spawn(server.serve(listener, std::future::pending()));
        spy
    }

    /// What came since this was last asked.
    pub(crate) fn heard(&self) -> String {
        std::mem::take(&mut *self.heard.lock()).concat()
    }

    pub(crate) fn answer(
        &self,
        instead: impl Fn(&Call, &Request) -> Option<Result<Reply, Error>> + Send + 'static,
    ) {
        *self.instead.lock() = Some(Box::new(instead));
    }
}

impl Relay for Spy {
    async fn relay(&self, call: &Call, request: Request) -> Result<Reply, Error> {
        let (headers, query) = call.received();
        let lines =
            headers.iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
        self.heard.lock().extend(lines.chain([format!("query: {query}\n")]));
        let instead = self.instead.lock().as_ref().and_then(|instead| instead(call, &request));
        match instead {
            Some(answer) => answer,
            None => self.demo.dispatch(call, request).await,
        }
    }
}

/// Sends one message over JSON-RPC.
pub(crate) async fn say(
    gateway: &Gateway,
    agent: &str,
    call: &Call,
    message: Message,
) -> Result<Task, Error> {
    gateway.client(agent, JSON_RPC).send_message(call, message.into()).await.map(task_of)
}

pub(crate) fn get(id: &str) -> Request {
    Request::GetTask(GetTaskRequest::default().with_id(id))
}

/// Makes any call, and for a stream waits for its first event.
pub(crate) async fn attempt(
    agent: &impl Agent,
    call: &Call,
    request: Request,
) -> Result<(), Error> {
    match agent.dispatch(call, request).await? {
        Reply::One(_) => Ok(()),
        Reply::Stream(mut events) => events.next().await.unwrap().map(drop),
    }
}

#[track_caller]
pub(crate) fn refusal<T>(outcome: Result<T, Error>) -> ErrorKind {
    outcome.err().expect("the call is refused").kind()
}
