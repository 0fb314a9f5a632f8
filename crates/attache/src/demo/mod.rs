//! A complete, deterministic agent. The first word of a message chooses what it does.
//!
//! It has one tenant and knows no callers: anyone who reaches it sees every task.

pub(crate) mod planner;
mod push;
mod script;
mod tasks;

use std::io;
use std::sync::Arc;

use attache_protocol::*;
use attache_transport::internal::Http;
use attache_transport::{Agent, Call, Egress, Events, Server, Tls};
use tokio::net::TcpListener;
use uuid::Uuid;

use push::Webhook;
use script::Script;
use tasks::{Entry, Tasks};

/// The bearer token that the extended card needs.
pub const TOKEN: &str = "test-token";

/// What the agent offers. The default is everything.
#[derive(Clone, Debug)]
pub struct Options {
    pub dialects: Vec<Dialect>,
    pub streaming: bool,
    pub push: bool,
    /// Where push notifications may go.
    pub webhooks: Egress,
}

impl Default for Options {
    fn default() -> Self {
        let dialects = Dialect::ALL.to_vec();
        Self { dialects, streaming: true, push: true, webhooks: Egress::default() }
    }
}

/// Serves a new demo agent until `shutdown` completes.
pub async fn serve(
    listener: TcpListener,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    let server = Server::new(card(&options), DemoAgent::new(&options));
    server.dialects(options.dialects).serve(listener, shutdown).await
}

/// The public card, without the interfaces, which a [`Server`] fills in.
pub fn card(options: &Options) -> AgentCard {
    let extensions =
        ["urn:test:a", "urn:test:b"].map(|uri| AgentExtension::default().with_uri(uri));
    let capabilities = AgentCapabilities::default()
        .with_streaming(options.streaming)
        .with_push_notifications(options.push)
        .with_extended_agent_card(true)
        .with_extensions(extensions);
    let bearer = HttpAuthSecurityScheme::default().with_scheme("Bearer");
    let bearer = SecurityScheme::default().with_http_auth_security_scheme(bearer);
    let modes = ["text/plain", "application/json"].map(String::from);
    let examples = ["echo hello", "message hi", "stream 5", "ask", "slow", "fail"];
    let scripted = skill("scripted", "Does what the first word of the message says.")
        .with_examples(examples.map(String::from));
    AgentCard::default()
        .with_name("attache-demo")
        .with_description("A scripted agent to try clients on.")
        .with_version("1.0.0")
        .with_capabilities(capabilities)
        .with_security_schemes([("bearer".into(), bearer)].into())
        .with_default_input_modes(modes.clone())
        .with_default_output_modes(modes)
        .with_skills([scripted])
}

fn skill(name: &str, description: &str) -> AgentSkill {
    let named = AgentSkill::default().with_id(name).with_name(name);
    named.with_description(description).with_tags(["test".into()])
}

fn new_id() -> String {
    Uuid::new_v4().to_string()
}

/// The demo agent. Clones share their tasks.
#[derive(Clone)]
pub struct DemoAgent {
    tasks: Arc<Tasks>,
    extended_card: Arc<AgentCard>,
    http: Http,
}

/// What a message leads to at once, and for a task, what follows.
enum Begun {
    Reply(Message),
    Task(Task, Events),
}

impl DemoAgent {
    pub fn new(options: &Options) -> Self {
        let mut extended = card(options);
        extended.skills.push(skill("extended", "Is listed only on the extended card."));
        let http = Http::new(options.webhooks.clone(), Tls::default());
        Self { tasks: Arc::default(), extended_card: extended.into(), http }
    }

    fn begin(&self, call: &Call, request: SendMessageRequest) -> Result<Begun, Error> {
        let message = request.message.unwrap_or_default();
        let script = Script::of(&message)?;
        let offered = self.extended_card.extensions();
        let is_offered = |uri: &&String| offered.iter().any(|extension| extension.uri == **uri);
        call.extensions().iter().filter(is_offered).for_each(|uri| call.activate_extension(uri));
        if let Some(reply) = script.direct_reply(call, &message) {
            return Ok(Begun::Reply(reply));
        }
        let webhook = request.configuration.and_then(|given| given.task_push_notification_config);
        let parts = message.parts.clone();
        let (task, updates) = self.tasks.accept(message, |entry| match webhook {
            Some(config) => self.add_webhook(call, entry, config).map(drop),
            None => Ok(()),
        })?;
        tokio::spawn(script.run(Arc::clone(&self.tasks), task.id.clone(), parts));
        Ok(Begun::Task(task, updates))
    }

    fn add_webhook(
        &self,
        call: &Call,
        entry: &mut Entry,
        mut config: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig, Error> {
        let version = call.dialect().map_or(Version::V1_0, |dialect| dialect.version);
        config.task_id.clone_from(&entry.task.id);
        if config.id.is_empty() {
            // 0.3 callers find a config without an id by its task's.
            config.id = if version == Version::V0_3 { config.task_id.clone() } else { new_id() };
        }
        entry.add_webhook(Webhook::start(self.http.clone(), config.clone(), version)?)?;
        Ok(config)
    }
}

fn starting_with(task: Task, updates: Events) -> Events {
    let first = futures_util::stream::iter([Ok(Event::Task(task).into())]);
    Events::new(futures_util::StreamExt::chain(first, updates))
}

impl Agent for DemoAgent {
    async fn send_message(
        &self,
        call: &Call,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        let configuration = request.configuration.clone().unwrap_or_default();
        let (mut task, mut updates) = match self.begin(call, request)? {
            Begun::Reply(reply) => return Ok(Answer::Message(reply).into()),
            Begun::Task(task, updates) => (task, updates),
        };
        while !configuration.return_immediately
            && let Some(update) = updates.next().await
        {
            task.apply(&update?);
        }
        task.limit_history(configuration.history_length);
        Ok(Answer::Task(task).into())
    }

    async fn send_streaming_message(
        &self,
        call: &Call,
        request: SendMessageRequest,
    ) -> Result<Events, Error> {
        let history = request.configuration.as_ref().and_then(|given| given.history_length);
        Ok(match self.begin(call, request)? {
            Begun::Reply(reply) => Events::from_iter([Event::Message(reply).into()]),
            Begun::Task(mut task, updates) => {
                task.limit_history(history);
                starting_with(task, updates)
            }
        })
    }

    async fn get_task(&self, _: &Call, request: GetTaskRequest) -> Result<Task, Error> {
        let mut task = self.tasks.with(&request.id, |entry| Ok(entry.task.clone()))?;
        task.limit_history(request.history_length);
        Ok(task)
    }

    async fn list_tasks(
        &self,
        _: &Call,
        request: ListTasksRequest,
    ) -> Result<ListTasksResponse, Error> {
        self.tasks.list(&request)
    }

    async fn cancel_task(&self, _: &Call, request: CancelTaskRequest) -> Result<Task, Error> {
        self.tasks.cancel(&request.id)
    }

    async fn subscribe_to_task(
        &self,
        _: &Call,
        request: SubscribeToTaskRequest,
    ) -> Result<Events, Error> {
        self.tasks.with(&request.id, |entry| {
            entry.check_open(ErrorKind::UnsupportedOperation)?;
            Ok(starting_with(entry.task.clone(), entry.watch()))
        })
    }

    async fn create_push_config(
        &self,
        call: &Call,
        config: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig, Error> {
        self.tasks.with(&config.task_id.clone(), |entry| self.add_webhook(call, entry, config))
    }

    async fn get_push_config(
        &self,
        _: &Call,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Result<TaskPushNotificationConfig, Error> {
        self.tasks.with(&request.task_id, |entry| {
            let found = match request.id.as_str() {
                "" => entry.webhooks.values().next(),
                id => entry.webhooks.get(id),
            };
            found.map(|webhook| webhook.config.clone()).ok_or_else(|| {
                let message = format!("the task has no push config {:?}", request.id);
                Error::new(ErrorKind::TaskNotFound, message)
            })
        })
    }

    async fn list_push_configs(
        &self,
        _: &Call,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Result<ListTaskPushNotificationConfigsResponse, Error> {
        let size = usize::try_from(request.page_size).ok().filter(|size| *size > 0);
        self.tasks.with(&request.task_id, |entry| {
            let mut rest = entry.webhooks.range(request.page_token..).map(|(_, hook)| &hook.config);
            let page = ListTaskPushNotificationConfigsResponse::default()
                .with_configs(rest.by_ref().take(size.unwrap_or(usize::MAX)).cloned());
            Ok(page.with_next_page_token(rest.next().map_or("", |next| &next.id)))
        })
    }

    async fn delete_push_config(
        &self,
        _: &Call,
        request: DeleteTaskPushNotificationConfigRequest,
    ) -> Result<(), Error> {
        self.tasks.with(&request.task_id, |entry| {
            entry.webhooks.remove(&request.id);
            Ok(())
        })
    }

    async fn get_extended_card(
        &self,
        call: &Call,
        _: GetExtendedAgentCardRequest,
    ) -> Result<AgentCard, Error> {
        match call.header("authorization").and_then(|value| value.split_once(' ')) {
            Some((scheme, TOKEN)) if scheme.eq_ignore_ascii_case("bearer") => {
                Ok(AgentCard::clone(&self.extended_card))
            }
            _ => Err(Error::new(
                ErrorKind::Unauthenticated,
                "the extended card needs the demo's bearer token",
            )),
        }
    }
}
