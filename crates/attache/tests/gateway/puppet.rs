//! The demo agent, which also keeps what it was asked and fails as it is told to.

use std::sync::Arc;

use attache::demo::{self, DemoAgent};
use attache_protocol::*;
use attache_transport::internal::{Relay, Reply};
use attache_transport::{Agent, Call, Events, Server};
use parking_lot::Mutex;
use serde_json::Value;

use crate::harness::{Gateway, listen};

/// `error NAME` fails with that error; `late NAME` does so after the first event of a stream;
/// `mirror` sends the message back.
#[derive(Clone)]
pub(crate) struct Puppet {
    pub(crate) url: String,
    demo: DemoAgent,
    asked: Arc<Mutex<Vec<(Request, Call)>>>,
}

impl Puppet {
    pub(crate) async fn start(dialect: Dialect) -> Self {
        Self::with_card(dialect, |_, card| card).await
    }

    /// `edit` gets the agent's URL and its usual card.
    pub(crate) async fn with_card(
        dialect: Dialect,
        edit: impl FnOnce(&str, AgentCard) -> AgentCard,
    ) -> Self {
        let ((listener, url), options) = (listen().await, demo::Options::default());
        let card = edit(&url, demo::card(&options));
        let puppet = Self { url, demo: DemoAgent::new(&options), asked: Arc::default() };
        let server = Server::new(card, puppet.clone()).dialects([dialect]);
        tokio::spawn(server.serve(listener, std::future::pending()));
        puppet
    }

    /// The requests since this was last called.
    pub(crate) fn take_asked(&self) -> Vec<(Request, Call)> {
        std::mem::take(&mut self.asked.lock())
    }

    pub(crate) fn take_sends(&self) -> Vec<(Request, Call)> {
        self.take_asked().into_iter().filter(|(request, _)| request.send().is_some()).collect()
    }
}

impl Relay for Puppet {
    async fn relay(&self, call: &Call, request: Request) -> Result<Reply, Error> {
        self.asked.lock().push((request.clone(), call.clone()));
        let message = request.send().and_then(|send| send.message.clone()).unwrap_or_default();
        let error = |name: &str| {
            Error::new(ErrorKind::all().find(|kind| kind.name() == name).unwrap(), "as told")
        };
        let text = message.text();
        match text.split_once(' ').unwrap_or((&text, "")) {
            ("error", name) => Err(error(name)),
            ("late", name) => {
                let task = Task::default()
                    .with_id(&message.message_id)
                    .with_context_id(&message.message_id)
                    .with_status(TaskStatus::default().with_state(TaskState::Working));
                let events = [Ok(Event::Task(task).into()), Err(error(name))];
                Ok(Reply::Stream(Events::new(futures_util::stream::iter(events))))
            }
            ("mirror", _) => Ok(Reply::One(Response::Sent(
                Answer::Message(message.with_role(Role::Agent)).into(),
            ))),
            _ => self.demo.dispatch(call, request).await,
        }
    }
}

/// A puppet of each dialect, each registered under the name that comes with it.
pub(crate) async fn six_agents(
    gateway: &Gateway,
    flags: &[&str],
) -> Vec<(String, Dialect, Puppet)> {
    let mut agents = Vec::new();
    for (index, &dialect) in Dialect::ALL.iter().enumerate() {
        let (name, puppet) = (format!("agent{index}"), Puppet::start(dialect).await);
        gateway.add_hosted(&name, &puppet.url, flags);
        agents.push((name, dialect, puppet));
    }
    agents
}

/// The receipts of these calls, which are the gateway's latest, read with one command.
pub(crate) fn receipts_of<'a>(
    gateway: &Gateway,
    calls: impl IntoIterator<Item = &'a Call>,
) -> Vec<Value> {
    let calls: Vec<_> = calls.into_iter().collect();
    let listed = gateway.run(&["receipts", "list", "--limit", &calls.len().to_string()]);
    let find = |call: &Call| {
        let id = call.receipt().expect("the answer names its receipt");
        listed.as_array().unwrap().iter().find(|receipt| receipt["id"] == id).unwrap().clone()
    };
    calls.into_iter().map(find).collect()
}
