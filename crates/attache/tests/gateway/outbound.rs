//! The command line through a restart of its gateway, and webhooks with a password in their URL.

use std::io::Read;
use std::process::Stdio;

use attache_protocol::*;
use attache_transport::internal::{Body, Listener};
use attache_transport::{Agent, Call};
use serde_json::json;
use tokio::task::block_in_place;

use crate::harness::*;
use crate::push::LOOPBACK;
use crate::scripted::*;

const WORDS: [&str; 5] = ["alpha ", "beta ", "gamma ", "delta ", "omega"];

fn as_chunk(word: &str) -> StreamResponse {
    if word == WORDS[0] { put("a", Part::text(word)) } else { append("a", Part::text(word)) }
}

fn as_status(word: &str) -> StreamResponse {
    let status = TaskStatus::now(TaskState::Working);
    let status = status.with_message(Message::agent(word.trim(), [Part::text(word)]));
    Event::StatusUpdate(TaskStatusUpdateEvent::default().with_status(status)).into()
}

fn read_until(output: &mut impl Read, printed: &mut Vec<u8>, word: &str) {
    while !printed.ends_with(word.trim().as_bytes()) {
        let mut byte = [0];
        let read = block_in_place(|| output.read_exact(&mut byte));
        assert!(read.is_ok(), "{word} is not in: {}", String::from_utf8_lossy(printed));
        printed.extend(byte);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streaming_command_prints_each_word_once_through_a_restart_of_the_gateway() {
    for (binding, subscribes, event) in [
        ("JSONRPC", false, as_chunk as fn(&str) -> StreamResponse),
        ("GRPC", false, as_status),
        ("HTTP+JSON", true, as_status),
        ("GRPC", true, as_chunk),
    ] {
        let (mut gateway, puppet, client) = scene(&["--drain", "1s"], &[]).await;
        puppet.stage().keeps_messages = true;
        puppet.stage().script = vec![event(WORDS[0])];
        let mut command = attache();
        if subscribes {
            begin(&client, &Call::default(), message("go")).await;
            command.args(["task", "subscribe", "t1"]);
        } else {
            command.args(["send", "--stream", "go"]);
        }
        command.args(["-a", &format!("{}/agents/a/", gateway.url), "--transport", binding]);
        let mut child = command.args(["--timeout", "2m"]).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut printed) = (child.stdout.take().unwrap(), Vec::new());
        read_until(&mut output, &mut printed, WORDS[0]);

        gateway.stop();
        let missed: Vec<_> = WORDS[1..4].iter().map(|word| event(word)).collect();
        puppet.emit("t1", &missed);
        let subscriptions = puppet.stage().subscriptions;
        gateway.crash_and_restart();
        read_until(&mut output, &mut printed, WORDS[3]);
        let is_subscribed = async || (puppet.stage().subscriptions > subscriptions).then_some(());
        eventually("the command subscribes again", is_subscribed).await;
        puppet.emit("t1", &[event(WORDS[4]), status(TaskState::Completed)]);

        block_in_place(|| output.read_to_end(&mut printed).unwrap());
        assert!(child.wait().unwrap().success());
        let printed = String::from_utf8(printed).unwrap();
        let shown: Vec<_> = (printed.split_whitespace())
            .filter(|word| WORDS.iter().any(|it| it.trim() == *word))
            .collect();
        assert_eq!(shown, WORDS.map(str::trim), "{binding}: {printed}");
        assert_eq!(puppet.stage().sends.len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streaming_command_fails_if_the_gateway_does_not_come_back() {
    let (mut gateway, puppet, _) = scene(&["--drain", "1s"], &[]).await;
    puppet.stage().script = vec![as_chunk(WORDS[0])];
    let (mut command, url) = (attache(), format!("{}/agents/a/", gateway.url));
    command.args(["send", "--stream", "go", "-a", &url, "--timeout", "8s"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    read_until(child.stdout.as_mut().unwrap(), &mut Vec::new(), WORDS[0]);
    gateway.stop();
    let output = block_in_place(|| child.wait_with_output().unwrap());
    assert!(!output.status.success());
    assert!(text(&output).contains("the task may still be running"), "{}", text(&output));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_user_and_password_of_a_webhook_are_sent_as_basic_and_shown_nowhere() {
    let ((listener, url), (tell, mut heard)) =
        (listen().await, tokio::sync::mpsc::unbounded_channel());
    let handler = move |request: http::Request<_>, _| {
        let _ = tell.send(request.into_parts().0);
        std::future::ready(http::Response::builder().status(500).body(Body::default()).unwrap())
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    let (mut gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    gateway.log_to_data_folder();
    let call = Call::default();
    let task = begin(&client, &call, message("go")).await;
    let config = TaskPushNotificationConfig::default().with_task_id(&task);
    let config = config.with_url(url.replace("://", "://me:hunter%402@"));
    let shown = client.create_push_config(&call, config).await.unwrap();
    puppet.emit(&task, &[status(TaskState::Completed)]);

    let head = soon(heard.recv()).await.unwrap();
    // This is `me:hunter@2`.
    let basic = "bWU6aHVudGVyQDI=";
    assert_eq!(head.headers["authorization"], format!("Basic {basic}"));
    assert_eq!(head.headers["host"], url.replace("http://", ""));
    let receipts = eventually("the delivery has a receipt", async || {
        let all = json!(receipts_of(&gateway, &task)).to_string();
        all.contains("PushDeliveryError").then_some(all)
    });
    let receipts = receipts.await;
    let log = std::fs::read_to_string(gateway.data().join("log")).unwrap();
    for text in [shown.url, receipts, log] {
        assert!(!text.contains("hunter") && !text.contains(basic), "{text}");
    }
}
