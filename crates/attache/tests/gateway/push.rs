//! The gateway follows tasks for webhooks, and delivers from its outbox.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::*;
use attache_transport::internal::{Body, Listener};
use attache_transport::{Agent, Call, Client, Events};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::*;
use crate::scripted::*;

pub(crate) const LOOPBACK: [&str; 2] = ["--allow-net", "127.0.0.0/8"];

#[derive(Default)]
struct Inbox {
    is_down: bool,
    refused: Vec<Instant>,
    accepted: Vec<(http::HeaderMap, Value)>,
}

pub(crate) struct Webhook(Arc<Mutex<Inbox>>, String);

impl Webhook {
    pub(crate) async fn start(is_down: bool) -> Self {
        let (listener, url) = listen().await;
        let inbox = Arc::new(Mutex::new(Inbox { is_down, ..Inbox::default() }));
        let webhook = Self(Arc::clone(&inbox), url);
        let handler = move |request: http::Request<hyper::body::Incoming>, _| {
            let inbox = Arc::clone(&inbox);
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                let mut inbox = inbox.lock();
                if inbox.is_down {
                    inbox.refused.push(Instant::now());
                } else {
                    inbox.accepted.push((head.headers, serde_json::from_slice(&body).unwrap()));
                }
                let answer =
                    http::Response::builder().status(if inbox.is_down { 503 } else { 200 });
                answer.body(Body::from(Vec::new())).unwrap()
            }
        };
        tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
        webhook
    }

    pub(crate) fn config(&self) -> TaskPushNotificationConfig {
        let secret = AuthenticationInfo::default().with_scheme("Bearer").with_credentials("s3cret");
        TaskPushNotificationConfig::default()
            .with_url(&self.1)
            .with_token("t0ken")
            .with_authentication(secret)
    }

    pub(crate) async fn add_to(
        &self,
        client: &Client,
        call: &Call,
        task: &str,
    ) -> TaskPushNotificationConfig {
        client.create_push_config(call, self.config().with_task_id(task)).await.unwrap()
    }

    /// All bodies, once one of them has `word` in it.
    pub(crate) async fn until(&self, word: &str) -> Vec<Value> {
        eventually(word, async || {
            let bodies: Vec<_> =
                self.0.lock().accepted.iter().map(|(_, body)| body.clone()).collect();
            json!(bodies).to_string().contains(word).then_some(bodies)
        })
        .await
    }

    async fn has_refused(&self, count: usize) {
        eventually("it is tried", async || (self.0.lock().refused.len() >= count).then_some(()))
            .await;
    }

    pub(crate) async fn events(&self) -> Vec<StreamResponse> {
        serde_json::from_str(&json!(self.until("COMPLETED").await).to_string()).unwrap()
    }
}

async fn receipt_saying(gateway: &Gateway, words: &str) -> Value {
    let says = |receipt: &Value| receipt["detail"].as_str().is_some_and(|it| it.contains(words));
    eventually(words, async || receipts_of(gateway, "t1").into_iter().find(says)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_version_gets_its_payload_in_order_with_both_headers() {
    let (gateway, puppet, client) = scene(&LOOPBACK, &["--enforce"]).await;
    let (call, story) = (Call::default(), story());
    let (new, old) = (Webhook::start(false).await, Webhook::start(false).await);
    puppet.stage().script = story[..2].to_vec();
    let inline = SendMessageConfiguration::default()
        .with_task_push_notification_config(new.config().with_id("new"));
    let request = SendMessageRequest::from(message("go")).with_configuration(inline);
    let (sent, ()) = tokio::join!(client.send_message(&call, request), async {
        new.until("WORKING").await;
        let old_client = gateway.client("a", Dialect::new(Binding::JsonRpc, Version::V0_3));
        old.add_to(&old_client, &Call::default(), "t1").await;
        puppet.emit("t1", &story[2..]);
    });
    assert_eq!(task_of(sent.unwrap()).state(), &TaskState::Completed);
    assert_eq!(assembled(&new.events().await), assembled(&story));
    let last = old.until("completed").await.pop().unwrap();
    assert_eq!((&last["kind"], last["artifacts"].as_array().unwrap().len()), (&json!("task"), 3));
    for (webhook, media_type) in [(&new, "application/a2a+json"), (&old, "application/json")] {
        let headers = webhook.0.lock().accepted[0].0.clone();
        let got = ["authorization", "x-a2a-notification-token", "content-type"]
            .map(|name| &headers[name]);
        assert_eq!(got, ["Bearer s3cret", "t0ken", media_type]);
    }
    let wanted = puppet.stage().sends[0].configuration.clone().unwrap();
    assert_eq!((wanted.task_push_notification_config, wanted.return_immediately), (None, true));
    assert!(
        !json!(gateway.run(&["agent", "show", "a"])["evidence"])
            .to_string()
            .contains("chunk-order")
    );
    eventually("each delivery has a receipt", async || {
        let receipts =
            receipts_of(&gateway, "t1").iter().filter(|it| it["delivery"] == "push").count();
        (receipts == new.0.lock().accepted.len() + old.0.lock().accepted.len()).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_show_no_credentials_and_deleting_stops_delivery() {
    let (_gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    let (call, kept, deleted) =
        (Call::default(), Webhook::start(false).await, Webhook::start(false).await);
    begin(&client, &call, message("go")).await;
    let made = deleted.add_to(&client, &call, "t1").await;
    deleted.until("SUBMITTED").await;
    kept.add_to(&client, &call, "t1").await;
    let get = GetTaskPushNotificationConfigRequest::default().with_task_id("t1").with_id(&made.id);
    let list = ListTaskPushNotificationConfigsRequest::default().with_task_id("t1");
    let (got, listed) =
        (client.get_push_config(&call, get).await, client.list_push_configs(&call, list).await);
    let shown = json!([made, got.unwrap(), listed.unwrap()]).to_string();
    assert!(
        shown.contains(&kept.1) && !shown.contains("s3cret") && !shown.contains("t0ken"),
        "{shown}"
    );

    let delete =
        DeleteTaskPushNotificationConfigRequest::default().with_task_id("t1").with_id(&made.id);
    client.delete_push_config(&call, delete).await.unwrap();
    puppet.emit("t1", &story());
    kept.until("COMPLETED").await;
    assert_eq!(deleted.0.lock().accepted.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn delivery_backs_off_and_goes_on_after_a_crash() {
    let (mut gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    let (call, webhook, story) = (Call::default(), Webhook::start(true).await, story());
    begin(&client, &call, message("go")).await;
    webhook.add_to(&client, &call, "t1").await;
    webhook.has_refused(1).await;
    puppet.emit("t1", &story[..4]);
    webhook.has_refused(3).await;
    let tries = webhook.0.lock().refused.clone();
    assert!(tries[2] - tries[1] >= Duration::from_secs(1), "the second pause is twice the first");
    gateway.crash_and_restart();
    puppet.emit("t1", &story[4..]);
    webhook.0.lock().is_down = false;
    let events = webhook.events().await;
    assert_eq!(events[0].status().unwrap().state, TaskState::Submitted);
    assert_eq!(assembled(&events), assembled(&story));
}

#[tokio::test(flavor = "multi_thread")]
async fn giving_up_leaves_a_receipt_with_the_reason() {
    let limits = [&LOOPBACK[..], &["--push-give-up", "1s", "--follow-for", "3s"]].concat();
    let (gateway, _puppet, client) = scene(&limits, &[]).await;
    let call = Call::default();
    begin(&client, &call, message("go")).await;
    Webhook::start(true).await.add_to(&client, &call, "t1").await;
    assert_eq!(receipt_saying(&gateway, "gave up after").await["error"]["inbound"], "503");
    assert_eq!(receipt_saying(&gateway, "gave up following").await["delivery"], "push");
}

#[tokio::test(flavor = "multi_thread")]
async fn following_pauses_on_a_refused_token_and_goes_on_with_a_new_one() {
    let (gateway, puppet, client) = scene(&LOOPBACK, &["--forward-auth"]).await;
    let (call, webhook) = (bearing("Bearer one"), Webhook::start(false).await);
    begin(&client, &call, message("go")).await;
    webhook.add_to(&client, &call, "t1").await;
    webhook.until("SUBMITTED").await;
    puppet.stage().refused_token = Some("Bearer one");
    puppet.wire.cut().await;
    receipt_saying(&gateway, "paused").await;
    puppet.emit("t1", &story());
    client.get_task(&bearing("Bearer two"), GetTaskRequest::default().with_id("t1")).await.unwrap();
    assert_eq!(assembled(&webhook.events().await), assembled(&story()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_for_an_ended_task_does_not_wait_for_a_dead_webhook() {
    let (_gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    let (call, dead, alive) =
        (Call::default(), Webhook::start(true).await, Webhook::start(false).await);
    puppet.stage().script = story();
    begin(&client, &call, message("go")).await;
    dead.add_to(&client, &call, "t1").await;
    dead.has_refused(2).await;
    alive.add_to(&client, &call, "t1").await;
    assert_eq!(assembled(&alive.events().await), assembled(&story()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_that_the_agent_repeats_is_told_once() {
    let (_gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    let (call, webhook) = (Call::default(), Webhook::start(false).await);
    puppet.stage().script = vec![status(TaskState::InputRequired)];
    puppet.stage().repeats_status_to_subscribers = true;
    begin(&client, &call, message("go")).await;
    webhook.add_to(&client, &call, "t1").await;
    webhook.until("INPUT_REQUIRED").await;
    sleep(Duration::from_secs(1)).await;
    assert!(puppet.stage().subscriptions < 30, "it subscribes without a pause");
    puppet.emit("t1", &[status(TaskState::Completed)]);
    assert_eq!(webhook.events().await.len(), 2);
}

/// Streams `count` chunks of `size` bytes to the caller of task `t1`, and completes it.
async fn stream_chunks(
    puppet: &Puppet,
    events: &mut Events,
    count: usize,
    size: usize,
) -> Vec<StreamResponse> {
    let chunk = |number: usize| Part::text((number % 10).to_string().repeat(size));
    let mut story = vec![put("text", chunk(0))];
    story.extend((1..count).map(|number| append("text", chunk(number))));
    story.push(status(TaskState::Completed));
    puppet.emit("t1", &story);
    assert_eq!(assembled(&rest(events).await), assembled(&story));
    story
}

fn is_summary(body: &Value) -> bool {
    let metadata = body.get("statusUpdate").unwrap_or(body).get("metadata");
    metadata.is_some_and(|metadata| metadata["attache/omitted"] == true)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_is_stored_once_for_ten_webhooks_that_are_down() {
    let (gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    let (call, webhook) = (Call::default(), Webhook::start(true).await);
    let witness = Webhook::start(false).await;
    let mut events = stream(&client, &call).await;
    take(&mut events, 1).await;
    witness.add_to(&client, &call, "t1").await;
    witness.until("SUBMITTED").await;
    for _ in 0..9 {
        webhook.add_to(&client, &call, "t1").await;
    }
    let size = || {
        std::fs::metadata(gateway.run(&["store", "backup"])["path"].as_str().unwrap())
            .unwrap()
            .len()
    };
    let before = size();
    stream_chunks(&puppet, &mut events, 10, 100_000).await;
    witness.events().await;
    let stored = size() - before;
    assert!((1_000_000..2_000_000).contains(&stored), "1 MB takes {stored} bytes");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_backlog_is_reported_and_its_webhooks_still_learn_the_end() {
    let flags = [&LOOPBACK[..], &["--push-backlog", "100000"]].concat();
    let (gateway, puppet, client) = scene(&flags, &[]).await;
    let (call, alive) = (Call::default(), Webhook::start(false).await);
    let (dead, old) = (Webhook::start(true).await, Webhook::start(true).await);
    begin(&client, &call, message("go")).await;
    alive.add_to(&client, &call, "t1").await;
    alive.until("SUBMITTED").await;
    let id = dead.add_to(&client, &call, "t1").await.id;
    let old_client = gateway.client("a", Dialect::new(Binding::JsonRpc, Version::V0_3));
    old.add_to(&old_client, &Call::default(), "t1").await;
    let mut story = Vec::new();
    for number in 0..10 {
        let part = Part::text(format!("chunk{number}.{}", "x".repeat(10_000)));
        story.push(if number == 0 { put("text", part) } else { append("text", part) });
        puppet.emit("t1", &story[number..]);
        alive.until(&format!("chunk{number}.")).await;
    }
    // It would fit, but must not follow a gap.
    story.extend([append("text", Part::text("tail")), status(TaskState::Completed)]);
    puppet.emit("t1", &story[10..]);
    assert_eq!(assembled(&alive.events().await), assembled(&story));

    let receipt = receipt_saying(&gateway, &id).await;
    assert_eq!(receipt["error"]["name"], "PushOmissionError");
    receipt_saying(&gateway, r#"["t1"]"#).await;
    [&dead, &old].iter().for_each(|webhook| webhook.0.lock().is_down = false);
    let mut bodies = dead.until("COMPLETED").await;
    assert!(is_summary(&bodies.pop().unwrap()));
    let chunks: Vec<StreamResponse> = serde_json::from_str(&json!(bodies).to_string()).unwrap();
    let count = bodies.iter().filter(|body| body.get("artifactUpdate").is_some()).count();
    assert!((5..10).contains(&count), "{count} chunks");
    assert!(assembled(&chunks).1 == assembled(&story[..count]).1, "the chunks have a gap");
    assert!(is_summary(&old.until("completed").await.pop().unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_that_missed_events_gets_the_whole_task_at_the_end_if_there_is_room() {
    let flags = [&LOOPBACK[..], &["--push-backlog", "100000"]].concat();
    let (gateway, puppet, client) = scene(&flags, &[]).await;
    let (call, webhook) = (Call::default(), Webhook::start(false).await);
    begin(&client, &call, message("go")).await;
    webhook.add_to(&client, &call, "t1").await;
    webhook.until("SUBMITTED").await;
    let story = [
        put("text", Part::text("x".repeat(100_000))),
        status(TaskState::Working),
        put("text", Part::text("short")),
        status(TaskState::Completed),
    ];
    puppet.emit("t1", &story[..2]);
    assert!(is_summary(&webhook.until("WORKING").await.pop().unwrap()));
    receipt_saying(&gateway, "backlog is full").await;
    puppet.emit("t1", &story[2..]);
    assert_eq!(assembled(&webhook.events().await), assembled(&story));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_learns_the_end_of_a_task_that_is_larger_than_a_message() {
    let flags = [&LOOPBACK[..], &["--max-message-bytes", "50000"]].concat();
    let (gateway, puppet, client) = scene(&flags, &[]).await;
    let (call, late, old) =
        (Call::default(), Webhook::start(false).await, Webhook::start(false).await);
    let mut events = stream(&client, &call).await;
    take(&mut events, 1).await;
    let old_client = gateway.client("a", Dialect::new(Binding::JsonRpc, Version::V0_3));
    old.add_to(&old_client, &Call::default(), "t1").await;
    old.until("submitted").await;
    stream_chunks(&puppet, &mut events, 10, 10_000).await;
    assert!(is_summary(&old.until("completed").await.pop().unwrap()));
    receipt_saying(&gateway, "cannot be passed on").await;
    late.add_to(&client, &call, "t1").await;
    assert!(is_summary(&late.until("COMPLETED").await.pop().unwrap()));
}
