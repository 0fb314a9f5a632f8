//! FROZEN: a user's program, written against the public API of commit 41303b9 (0.1.0).
//!
//! Do not edit it to make it compile or pass: if it fails, a change has broken released API. Test
//! new API in another file. It uses no hidden item and nothing from the other tests.

use std::time::Duration;

use attache_transport::protocol::card::{
    self, Card, Form, Generation, Interface, KeySet, Level, SignatureStatus, SigningKey,
};
use attache_transport::protocol::*;
use attache_transport::{
    Agent, Call, Client, ClientOptions, Credential, Egress, Events, Limits, Server, Tls,
};
use serde_json::json;
use tokio::net::TcpListener;

const EXTENSION: &str = "https://example.com/loud";

struct Shouter;

fn task(id: &str, state: TaskState) -> Task {
    Task::default().with_id(id).with_context_id("c").with_status(TaskStatus::now(state))
}

impl Agent for Shouter {
    async fn send_message(
        &self,
        call: &Call,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        if call.header("authorization") != Some("Bearer token") {
            return Err(Error::new(ErrorKind::Unauthenticated, "who?").with_challenge("Bearer"));
        }
        call.extensions().iter().for_each(|uri| call.activate_extension(uri));
        let heard = request.message.unwrap_or_default().text().to_uppercase();
        let text = format!("{heard} {} {}", call.dialect().unwrap(), call.header("x-to").unwrap());
        Ok(Answer::Message(Message::agent("a", [Part::text(text)])).into())
    }

    async fn send_streaming_message(
        &self,
        _: &Call,
        _: SendMessageRequest,
    ) -> Result<Events, Error> {
        let artifact = Artifact::default().with_artifact_id("a").with_parts([Part::text("done")]);
        let chunk = TaskArtifactUpdateEvent::default().with_task_id("t").with_context_id("c");
        let end = TaskStatusUpdateEvent::default().with_task_id("t").with_context_id("c");
        let (sender, receiver) = tokio::sync::mpsc::channel(3);
        for event in [
            Event::Task(task("t", TaskState::Working)),
            Event::ArtifactUpdate(chunk.with_artifact(artifact)),
            Event::StatusUpdate(end.with_status(TaskStatus::now(TaskState::Completed))),
        ] {
            sender.send(Ok(event.into())).await.unwrap();
        }
        Ok(Events::from_channel(receiver))
    }

    async fn get_task(&self, _: &Call, request: GetTaskRequest) -> Result<Task, Error> {
        match request.id.as_str() {
            "t" => Ok(task("t", TaskState::Completed)),
            other => Err(Error::task_not_found(other)),
        }
    }

    async fn cancel_task(&self, _: &Call, request: CancelTaskRequest) -> Result<Task, Error> {
        Ok(task(&request.id, TaskState::Canceled))
    }

    async fn subscribe_to_task(
        &self,
        _: &Call,
        on: SubscribeToTaskRequest,
    ) -> Result<Events, Error> {
        Ok([Event::Task(task(&on.id, TaskState::Completed)).into()].into_iter().collect())
    }
}

fn agent_card() -> AgentCard {
    let skill = AgentSkill::default().with_id("shout").with_name("Shout");
    let extensions = [AgentExtension::default().with_uri(EXTENSION)];
    AgentCard::default()
        .with_name("shouter")
        .with_description("Says what it hears, louder.")
        .with_version("1.0.0")
        .with_capabilities(
            AgentCapabilities::default().with_streaming(true).with_extensions(extensions),
        )
        .with_default_input_modes(["text/plain".into()])
        .with_default_output_modes(["text/plain".into()])
        .with_skills([skill.with_description("Capitals.").with_tags(["text".into()])])
}

#[tokio::test]
async fn a_client_calls_a_server_in_every_dialect() -> Result<(), Box<dyn std::error::Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let mut limits = Limits::default();
    (limits.message_bytes, limits.card_bytes, limits.depth) = (1 << 20, 1 << 16, 32);
    let server = Server::new(agent_card(), Shouter).dialects(Dialect::ALL.to_vec());
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let server = server.public_url(&url).limits(limits);
    let server = tokio::spawn(server.serve(listener, async { stopped.await.unwrap() }));

    for &dialect @ Dialect { binding, version } in Dialect::ALL {
        let mut options = ClientOptions::default();
        (options.bindings, options.version, options.endpoint) =
            (vec![binding], Some(version), None);
        (options.timeout, options.limits) = (Duration::from_secs(60), limits);
        options.egress = Egress::public_only().allow_net("127.0.0.1")?.allow_host("localhost");
        options.tls = Tls::default();
        let hello = || SendMessageRequest::from(Message::user("m", [Part::text("hi")]));
        let anonymous = Client::connect(&url, &options).await?;
        let refusal = anonymous.send_message(&Call::default(), hello()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unauthenticated);

        options.credential = Some(Credential::Bearer("token".into()));
        let client = Client::connect(&url, &options).await?.clone();
        assert_eq!(client.interfaces().next().map(Interface::dialect), Some(dialect));
        assert!(client.card().streams() && !client.card().pushes());
        let call = Call::default().with_extension(EXTENSION).with_header("x-to", "you")?;
        let call = call.with_credential(&Credential::ApiKey("key".into()), client.card())?;
        let Some(Answer::Message(reply)) = client.send_message(&call, hello()).await?.payload
        else {
            panic!("no message")
        };
        assert_eq!((reply.text(), reply.role), (format!("HI {dialect} you"), Role::Agent));
        assert_eq!((call.dialect_used(), call.receipt()), (Some(dialect), None));
        assert_eq!(call.losses(), Vec::<String>::new());

        let (mut events, mut task) =
            (client.send_and_follow(&call, hello()).await?, Task::default());
        while let Some(event) = events.next().await.transpose()? {
            assert_eq!(event.ids(), ("t", "c"));
            task.apply(&event);
        }
        assert!(task.state().is_terminal());
        assert_eq!(task.artifacts[0].parts[0].as_text(), Some("done"));
        let followed = client.follow(&call, "t").await?.next().await.unwrap()?;
        assert_eq!(followed.status().unwrap().state, TaskState::Completed);

        let canceled = client.cancel_task(&call, CancelTaskRequest::default().with_id("u")).await?;
        assert_eq!(*canceled.state(), TaskState::Canceled);
        let missing = client.get_task(&call, GetTaskRequest::default().with_id("u")).await;
        let missing = missing.unwrap_err();
        assert!(missing.kind() == ErrorKind::TaskNotFound && missing.received_as().is_some());
        let listed = client.list_tasks(&call, ListTasksRequest::default()).await;
        assert_eq!(listed.unwrap_err().kind(), ErrorKind::UnsupportedOperation);
        let config = TaskPushNotificationConfig::default().with_task_id("t").with_url(&url);
        let pushed = client.create_push_config(&call, config).await;
        assert_eq!(pushed.unwrap_err().kind(), ErrorKind::PushNotificationNotSupported);
    }
    stop.send(()).unwrap();
    Ok(server.await??)
}

#[test]
fn the_model_reads_and_writes_json() -> Result<(), Box<dyn std::error::Error>> {
    let text = r#"{"messageId":"m","role":"ROLE_USER","parts":[{"data":{"n":1}}],"later":true}"#;
    let message: Message = serde_json::from_str(text)?;
    assert_eq!(serde_json::to_string(&message)?, text);
    assert_eq!(message.parts, [Part::data(Json::new(&json!({"n": 1}))?)]);
    let Some(Content::Data(data)) = &message.parts[0].content else { panic!("no data") };
    assert_eq!(data.to::<serde_json::Value>()?["n"], 1);
    assert!(JsonObject::new(&[1]).is_err());

    let mut request = Request::SendMessage(message.with_task_id("t").into());
    request.set_tenant("acme");
    request.validate()?;
    assert_eq!((request.tenant(), request.task_id()), ("acme", Some("t")));
    let old = Dialect::new("jsonrpc".parse::<Binding>()?, "0.3".parse::<Version>()?);
    assert_eq!(request.operation().method(old), "message/send");
    assert_eq!(Operation::all().filter(|operation| operation.is_streaming()).count(), 2);
    assert_eq!("1970-01-01T00:00:01Z".parse::<Timestamp>()?, Timestamp::from_unix_millis(1000));
    assert!(schema::json_schema().to::<serde_json::Value>()?["$defs"]["Task"].is_object());
    assert!(schema::openapi().to::<serde_json::Value>()?["paths"].is_object());
    Ok(())
}

#[test]
fn errors_keep_what_they_are_given() -> Result<(), Error> {
    let wait = Duration::from_secs(3);
    let error = Error::new(ErrorKind::RateLimited, "slow down")
        .with_retry_after(wait)
        .with_received_as("429")
        .with_detail(Json::new(&json!({"@type": "example"}))?);
    assert_eq!(error.to_string(), "RateLimitedError: slow down");
    assert_eq!(
        (error.retry_after(), error.challenge(), error.details().len()),
        (Some(wait), None, 1)
    );
    let restated = error.restated(ErrorKind::Unavailable, "busy");
    assert_eq!((restated.message(), restated.received_as()), ("busy", Some("429")));
    assert!(ErrorKind::all().any(|kind| kind.name() == "TaskNotFoundError"));

    assert!(Egress::default().proxy("socks5://localhost").is_err());
    assert!(Tls::default().without_verification().with_identity(b"", b"").is_err());
    assert!(Tls::default().with_authority(b"").is_err());
    let basic = Credential::Basic { user: "user".into(), password: "secret".into() };
    assert!(!format!("{basic:?}").contains("secret"));
    Ok(())
}

#[test]
fn cards_are_read_linted_converted_and_signed() -> Result<(), Error> {
    let interface = Interface::new("https://agent.example/", Dialect::ALL[0]);
    let model = agent_card().with_supported_interfaces([(&interface).into()]);
    let mut json = card::write(&model, Form::V1_0).json;
    let key = SigningKey::from_pem(SigningKey::generate()?.to_pem().as_bytes())?.with_kid("k");
    key.sign(&mut json, None)?;

    let card = Card::read(json.to_string())?;
    card.check_usable()?;
    assert_eq!((card.generation(), &*card.model().name), (Generation::V1_0, "shouter"));
    assert_eq!(card.interfaces()[0].http_url()?.host_str(), Some("agent.example"));
    let signature = card.verify(&key.public_keys(), &KeySet::default());
    assert_eq!(
        (signature.status, signature.kid.as_deref()),
        (SignatureStatus::Verified, Some("k"))
    );
    assert_eq!(card.covered(&signature)?.model().name, "shouter");
    assert_eq!(card::convert(&card, Form::V0_3).json["url"], "https://agent.example/");
    assert_eq!(Client::from_card(&card, &ClientOptions::default())?.interfaces().count(), 1);

    assert!(!card::lint(card.bytes()).has_errors());
    let lint = card::lint(br#"{"name":"bare","supportedInterfaces":[]}"#);
    assert!(!lint.usable && lint.findings[0].level == Level::Error);
    Ok(())
}
