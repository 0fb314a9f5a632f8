//! A demo agent that has two others do its work, through a gateway.
//!
//! All that it does to join their calls to its own is to send back one header.

use std::sync::{Arc, OnceLock};

use attache_protocol::card::Interface;
use attache_protocol::*;
use attache_transport::internal::Http;
use attache_transport::{Agent, Call, Client, ClientOptions, Credential, Egress, Tls};
use url::Url;

use super::new_id;

pub(crate) const DIALECT: Dialect = Dialect::new(Binding::JsonRpc, Version::V1_0);
const DELEGATION: &str = "attache-delegation";

/// Clones share the gateway, which starts after its demo agents.
#[derive(Clone, Default)]
pub(crate) struct Planner(Arc<OnceLock<(Url, String)>>);

impl Planner {
    pub(crate) fn card() -> AgentCard {
        let skill =
            super::skill("plan", "Asks the agents modern and legacy, and joins their answers.");
        AgentCard::default()
            .with_name("attache-demo-planner")
            .with_description("An agent that delegates, to try chains on.")
            .with_version("1.0.0")
            .with_capabilities(AgentCapabilities::default())
            .with_default_input_modes(["text/plain".into()])
            .with_default_output_modes(["text/plain".into()])
            .with_skills([skill])
    }

    pub(crate) fn use_gateway(&self, url: Url, key: String) {
        self.0.get_or_init(|| (url, key));
    }

    async fn delegate(&self, served: &Call, agent: &str, text: &str) -> Result<String, Error> {
        let starting = || Error::new(ErrorKind::Unavailable, "the gateway is still starting");
        let (gateway, key) = self.0.get().ok_or_else(starting)?;
        let mut options = ClientOptions::default();
        options.credential = Some(Credential::Bearer(key.clone()));
        // The gateway is this process, and its certificate is for its public name.
        let http = Http::new(Egress::default(), Tls::default().without_verification());
        let interface = Interface::new(format!("{gateway}agents/{agent}/"), DIALECT);
        let client = Client::assemble(Arc::default(), &[interface], http, &options)?;

        let call =
            Call::default().with_header(DELEGATION, served.header(DELEGATION).unwrap_or(""))?;
        let sent = client.send_message(&call, Message::user(new_id(), [Part::text(text)]).into());
        let parts = match sent.await?.payload {
            Some(Answer::Task(task)) => {
                task.artifacts.into_iter().flat_map(|it| it.parts).collect()
            }
            Some(Answer::Message(message)) => message.parts,
            _ => Vec::new(),
        };
        Ok(format!(
            "{agent}: {}",
            Vec::from_iter(parts.iter().filter_map(Part::as_text)).join(", ")
        ))
    }
}

impl Agent for Planner {
    async fn send_message(
        &self,
        call: &Call,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        let echo = format!("echo {}", request.message.unwrap_or_default().text());
        let (first, second) = tokio::try_join!(
            self.delegate(call, "modern", &echo),
            self.delegate(call, "legacy", "stream 3"),
        )?;
        let reply = Message::agent(new_id(), [Part::text(format!("{first}\n{second}"))]);
        Ok(Answer::Message(reply.with_context_id(new_id())).into())
    }

    async fn get_task(&self, _: &Call, request: GetTaskRequest) -> Result<Task, Error> {
        Err(Error::task_not_found(&request.id))
    }
}
