//! What one caller, one agent or one stored record does must not reach the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use attache_protocol::*;
use attache_store::{Kind, Options, Store};
use attache_transport::internal::Reply;
use attache_transport::{Agent, Call};
use serde_json::{Value, json};

use crate::card_site::{BY_HAND, Site, agent, card, with};
use crate::harness::*;
use crate::push::{LOOPBACK, Webhook};
use crate::scripted::*;
use crate::spy::Spy;

#[tokio::test(flavor = "multi_thread")]
async fn two_callers_message_ids_differ_at_the_agent_and_each_sees_its_own() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    let uuid = uuid::Uuid::new_v4().to_string();
    for (caller, id) in [("ada", "1"), ("bob", "1"), ("cy", &uuid)] {
        let call = as_caller(&gateway.key(caller, &[]));
        let task = begin(&client, &call, message("go").with_message_id(id)).await;
        let task = client.get_task(&call, GetTaskRequest::default().with_id(task)).await.unwrap();
        assert_eq!(task.history[0].message_id, id);
    }
    let heard: Vec<_> =
        puppet.stage().sends.iter().map(|send| send.message.clone().unwrap().message_id).collect();
    assert_ne!(heard[0], heard[1]);
    assert_eq!(heard[2], uuid);
}

#[tokio::test(flavor = "multi_thread")]
async fn followers_stop_with_their_agent_and_no_token_goes_to_its_new_address() {
    let (gateway, old, client) = scene(&LOOPBACK, &["--forward-auth"]).await;
    let (new, call, webhook) =
        (Spy::start().await, bearing("Bearer for-the-old-one"), Webhook::start(false).await);
    let id = begin(&client, &call, message("go")).await;
    webhook.add_to(&client, &call, &id).await;
    let mut events = subscribe(&client, &call, &id).await;
    take(&mut events, 1).await;
    webhook.until("SUBMITTED").await;

    let refused = gateway.try_run(&["agent", "update", "a", "--url", &new.url]);
    assert!(text(&refused).contains("give --forward-auth again"), "{}", text(&refused));
    gateway.run(&["agent", "update", "a", "--url", &new.url, "--forward-auth"]);
    assert_eq!(soon(events.next()).await.unwrap().unwrap_err().kind(), ErrorKind::AgentNotFound);
    let gave_up = |receipt: &Value| {
        receipt["detail"].as_str().is_some_and(|it| it.contains("gave up following"))
    };
    eventually("push stops", async || receipts_of(&gateway, &id).into_iter().find(gave_up)).await;
    assert!(!new.heard().contains("for-the-old-one"));

    gateway.add("b", &old.url, &[]);
    let mut events = stream(&gateway.client("b", JSON_RPC), &Call::default()).await;
    take(&mut events, 1).await;
    assert!(gateway.try_run(&["agent", "remove", "b"]).status.success());
    assert_eq!(soon(events.next()).await.unwrap().unwrap_err().kind(), ErrorKind::AgentNotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn followers_take_up_a_new_credential_and_drop_a_forwarded_one() {
    for first in [&["--bearer", "former"][..], &["--forward-auth"]] {
        let (gateway, spy) = (
            Gateway::start(&LOOPBACK),
            Spy::with_card(AgentCard::default().with_name("polled")).await,
        );
        spy.answer(|call, request| {
            let tokens = Vec::from_iter(call.received().0.get_all("authorization"));
            let state =
                if tokens == ["Bearer latest"] { TaskState::Completed } else { TaskState::Working };
            let task = Task::default().with_id("t").with_status(TaskStatus::now(state));
            Some(match request.task_id() {
                None => Ok(Reply::One(Response::Sent(Answer::Task(task).into()))),
                Some("t") => Ok(Reply::One(Response::Task(task))),
                Some(other) => Err(Error::task_not_found(other)),
            })
        });
        gateway.add("a", &spy.url, first);
        let (client, webhook) = (gateway.client("a", JSON_RPC), Webhook::start(false).await);
        let call = if first.len() == 1 { bearing("Bearer former") } else { Call::default() };
        let id = begin(&client, &call, message("go")).await;
        webhook.add_to(&client, &call, &id).await;
        webhook.until("WORKING").await;
        gateway.run(&["agent", "update", "a", "--bearer", "latest"]);
        webhook.until("COMPLETED").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_does_not_adopt_a_card_that_takes_the_credential_elsewhere() {
    let (gateway, first, second) =
        (Gateway::start(&["--allow-net", "127.0.0.0/8"]), Spy::start().await, Spy::start().await);
    let site = Site::with_card(&card(&first.url)).await;
    gateway.add("a", &site.url, &["--bearer", "s3cret"]);
    site.publish(&card(&second.url));
    let update = ["agent", "update", "a", "--url", &format!("{}/", site.url)];
    let refused = text(&gateway.try_run(&update));
    assert!(refused.contains("give --bearer again"), "{refused}");
    assert!(!second.heard().contains("s3cret"));
    gateway.run(&[&update[..], &["--bearer", "s3cret"]].concat());
    assert!(second.heard().contains("s3cret"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_that_is_made_while_its_key_is_replaced_does_not_live_on() {
    let (gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    let (call, webhook) = (as_caller(&gateway.key("ada", &[])), Webhook::start(false).await);
    puppet.stage().holds_answers = true;
    let configuration =
        SendMessageConfiguration::default().with_task_push_notification_config(webhook.config());
    let request = SendMessageRequest::from(message("go")).with_configuration(configuration);
    let (sent, new_key) = tokio::join!(client.send_message(&call, request), async {
        puppet.has_had(1).await;
        assert!(gateway.try_run(&["key", "revoke", "ada"]).status.success());
        let new_key = gateway.key("ada", &[]);
        puppet.stage().holds_answers = false;
        new_key
    });
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::Unauthenticated);
    let list = ListTaskPushNotificationConfigsRequest::default().with_task_id("t1");
    let configs = client.list_push_configs(&as_caller(&new_key), list).await;
    assert_eq!(configs.unwrap().configs, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_that_asks_for_another_of_the_callers_credentials_waits_for_approval() {
    let (gateway, spy) = (Gateway::start(&BY_HAND), Spy::start().await);
    let asking = |name: &str| {
        let schemes =
            json!({"key": {"apiKeySecurityScheme": {"location": "cookie", "name": name}}});
        with(&card(&spy.url), "securitySchemes", schemes)
    };
    let site = Site::with_card(&asking("agent")).await;
    gateway.add("a", &site.url, &["--forward-auth"]);
    site.publish(&asking("bank"));
    let pending = &agent(&gateway, "refresh", "a")["pendingChange"];
    assert!(pending["reason"].as_str().unwrap().contains(r#"cookie "bank""#), "{pending}");
    let call = Call::default().with_header("cookie", "agent=1; bank=2").unwrap();
    gateway.client("a", JSON_RPC).send_message(&call, message("echo").into()).await.unwrap();
    assert!(spy.heard().contains("cookie: agent=1\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_whose_answer_is_refused_has_its_owner_and_is_in_the_receipt() {
    let (gateway, spy, count) = (Gateway::start(&[]), Spy::start().await, AtomicUsize::new(0));
    spy.answer(move |_, request| {
        let link = Artifact::default()
            .with_artifact_id("a")
            .with_parts([Part::default().with_url("file:///etc/hostname")]);
        let task = |id: &str, state| {
            Task::default().with_id(id).with_status(TaskStatus::now(state)).with_artifacts([link])
        };
        match request {
            Request::CancelTask(cancel) => {
                return Some(Ok(Reply::One(Response::Task(task(&cancel.id, TaskState::Canceled)))));
            }
            Request::GetTask(get) if get.id.len() == 2 => {
                return Some(Ok(Reply::One(Response::Task(task(&get.id, TaskState::Working)))));
            }
            _ => request.send()?,
        };
        let task = task(&format!("t{}", count.fetch_add(1, Ordering::Relaxed)), TaskState::Working);
        Some(Ok(match request.operation().is_streaming() {
            true => Reply::Stream([Event::Task(task).into()].into_iter().collect()),
            false => Reply::One(Response::Sent(Answer::Task(task).into())),
        }))
    });
    gateway.add("a", &spy.url, &[]);
    let (client, whole, streamed) =
        (gateway.client("a", JSON_RPC), Call::default(), Call::default());
    assert!(client.send_message(&whole, message("go").into()).await.is_err());
    assert!(client.send_streaming_message(&streamed, message("go").into()).await.is_err());
    let listed =
        client.list_tasks(&Call::default(), ListTasksRequest::default()).await.unwrap().tasks;
    assert_eq!(listed.len(), 2);
    assert!(answer::message(&listed[0]).unwrap().text().contains("withholds"));
    for (call, id) in [(whole, "t0"), (streamed, "t1")] {
        assert_eq!(gateway.receipt(&call)["taskId"], id);
        let task =
            client.cancel_task(&call, CancelTaskRequest::default().with_id(id)).await.unwrap();
        assert_eq!((task.state(), task.artifacts.len()), (&TaskState::Canceled, 0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_is_polled_names_each_extension_once_and_the_dialect_of_an_agent_that_left() {
    let ((listener, url), stop) = (listen().await, Arc::new(tokio::sync::Notify::new()));
    struct Slow(AtomicUsize, Arc<tokio::sync::Notify>);
    impl attache_transport::internal::Relay for Slow {
        async fn relay(&self, call: &Call, request: Request) -> Result<Reply, Error> {
            call.activate_extension("urn:x");
            let sent = request.send().and_then(|send| send.message.as_ref());
            let id = sent.map_or(request.task_id().unwrap_or_default().into(), Message::text);
            if id == "leave" {
                self.1.notify_one();
            }
            let is_done = id == "stay" && self.0.fetch_add(1, Ordering::Relaxed) > 3;
            let state = if is_done { TaskState::Completed } else { TaskState::Working };
            let task = Task::default().with_id(id).with_status(TaskStatus::now(state));
            Ok(Reply::One(if sent.is_some() {
                Response::Sent(Answer::Task(task).into())
            } else {
                Response::Task(task)
            }))
        }
    }
    let agent = Slow(AtomicUsize::new(0), Arc::clone(&stop));
    let server = attache_transport::Server::new(attache::demo::card(&Default::default()), agent);
    tokio::spawn(async move { server.dialects([JSON_RPC]).serve(listener, stop.notified()).await });
    let gateway = Gateway::start(&[]);
    gateway.add("a", &url, &["--timeout", "5s"]);

    let request = json!({"message": message("stay")}).to_string();
    let answer = http(
        "POST",
        &format!("{}/agents/a/message:send", gateway.url),
        &[("a2a-version", "1.0")],
        request,
    )
    .await;
    assert_eq!(answer.headers["a2a-extensions"], "urn:x");
    let call = Call::default();
    assert!(
        gateway.client("a", JSON_RPC).send_message(&call, message("leave").into()).await.is_err()
    );
    assert_eq!(gateway.receipt(&call)["upstream"], json!({"binding": "JSONRPC", "version": "1.0"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_body_of_a_caller_that_has_left_counts_until_its_call_ends() {
    let (gateway, puppet, client) = scene(&["--max-message-bytes", "1000000"], &[]).await;
    puppet.stage().holds_answers = true;
    let mut abandoned = 0;
    let refusal = loop {
        assert!(abandoned < 40, "bodies escape the budget");
        let (call, large) = (Call::default(), message(&"x".repeat(990_000)));
        tokio::select! {
            sent = client.send_message(&call, large.into()) => break sent.unwrap_err(),
            () = puppet.has_had(abandoned + 1) => abandoned += 1,
        }
    };
    assert_eq!(refusal.kind(), ErrorKind::RateLimited);
    drop(gateway);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_cannot_be_read_is_reported_and_holds_up_no_other() {
    let (mut gateway, url) = (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await);
    for name in ["newer", "extended", "plain"] {
        gateway.add(name, &url, &[]);
    }
    let (limited, plain) = (gateway.key("limited", &[]), gateway.key("plain", &[]));
    gateway.stop();
    let store =
        Store::open(Options { data: gateway.data().into(), ..Options::default() }).await.unwrap();
    for (kind, name, pointer, field) in [
        (Kind::Agent, "newer", "", "version"),
        (Kind::Agent, "extended", "", "team"),
        (Kind::Key, "limited", "/info/rights", "regions"),
    ] {
        let old = store.document(kind, name).await.unwrap().unwrap();
        let mut new: Value = old.parse().unwrap();
        new.pointer_mut(pointer).unwrap()[field] = json!(9);
        assert!(store.swap(kind, name, Some(&old), Some(&new.to_string())).await.unwrap());
    }
    store.close().await.unwrap();
    gateway.log_to_data_folder();

    let send = async |agent, key| {
        let sent = gateway
            .client(agent, JSON_RPC)
            .send_message(&as_caller(key), message("echo").into())
            .await;
        sent.err().map(|error| error.kind())
    };
    assert_eq!([send("plain", &plain).await, send("extended", &plain).await], [None; 2]);
    assert_eq!(send("newer", &plain).await, Some(ErrorKind::AgentNotFound));
    assert_eq!(send("plain", &limited).await, Some(ErrorKind::Unauthenticated));
    let ready = http("GET", &format!("{}/readyz", gateway.url), &[], "").await;
    assert_eq!(
        serde_json::from_slice::<Value>(&ready.body).unwrap(),
        json!({"status": "ready", "unreadableRecords": 2})
    );
    let log = std::fs::read_to_string(gateway.data().join("log")).unwrap();
    assert!(log.contains("newer attache") && log.contains("regions"), "{log}");
    assert!(text(&gateway.try_run(&["agent", "show", "newer"])).contains("upgrade attache"));
    assert!(gateway.try_run(&["agent", "remove", "newer"]).status.success());
}
