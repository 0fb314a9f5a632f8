//! No one caller or agent takes the open calls, the memory or the threads that the others need.
#![allow(
    clippy::disallowed_methods,
    reason = "these callers misbehave below the level of a client"
)]

use std::time::Duration;

use attache_protocol::*;
use attache_transport::{Agent, Call};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;
use crate::mcp_client::Mcp;
use crate::push::{LOOPBACK, Webhook};
use crate::scripted::{Puppet, assembled, begin, scene, story};
use crate::spy::{refusal, say};

/// One caller gets 18 of its 20 open calls, and one agent 19.
async fn with_stuck_agent() -> (Gateway, Puppet) {
    let (gateway, stuck) =
        (Gateway::start(&["--max-open-calls", "20"]), Puppet::start(JSON_RPC, true).await);
    gateway.add("stuck", &stuck.url, &[]);
    gateway.add("well", &demo_agent(&[JSON_RPC]).await, &[]);
    stuck.stage().holds_answers = true;
    (gateway, stuck)
}

/// Makes calls that reach the agent, and leaves them.
async fn send_and_leave(
    gateway: &Gateway,
    stuck: &Puppet,
    key: &str,
    requests: impl Iterator<Item = Request>,
) {
    let (client, before) = (gateway.client("stuck", JSON_RPC), stuck.stage().sends.len());
    let calls: Vec<_> = requests
        .map(async |request| client.dispatch(&as_caller(key), request).await.map(drop))
        .collect();
    let count = calls.len();
    tokio::select! {
        answers = join_all(calls) => assert!(answers.iter().all(Result::is_ok), "{answers:?}"),
        () = stuck.has_had(before + count) => {}
    }
    // Lets the gateway notice that the connections have closed.
    tokio::time::sleep(Duration::from_millis(200)).await;
}

fn sends(count: usize) -> impl Iterator<Item = Request> {
    (0..count).map(|_| Request::SendMessage(message("go").into()))
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_were_left_at_a_stuck_agent_count_and_the_others_are_served() {
    let (gateway, stuck) = with_stuck_agent().await;
    let [greedy, other] = ["greedy", "other"].map(|name| gateway.key(name, &[]));
    let echo = async |agent, key| say(&gateway, agent, &as_caller(key), message("echo")).await;

    send_and_leave(&gateway, &stuck, &greedy, sends(18)).await;
    let error = echo("well", &greedy).await.unwrap_err();
    assert_eq!((error.kind(), error.retry_after().is_some()), (ErrorKind::RateLimited, true));
    let through_mcp = Mcp::anonymous(&gateway).with("attache-key", &greedy);
    let said = through_mcp.fail("delegate", json!({"agent": "well", "text": "echo"})).await;
    assert!(said.contains("18 open calls"), "{said}");

    send_and_leave(&gateway, &stuck, &other, sends(1)).await;
    assert_eq!(refusal(echo("stuck", &other).await), ErrorKind::Unavailable);
    echo("well", &other).await.unwrap();
    assert_eq!(stuck.stage().sends.len(), 19);
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_that_were_left_and_named_tasks_count_until_the_agent_ends_them() {
    let (gateway, stuck) = with_stuck_agent().await;
    let echo = async || say(&gateway, "well", &Call::default(), message("echo")).await;
    let client = gateway.client("stuck", JSON_RPC);
    let named = (0..9).map(async |_| {
        let mut send = SendMessageRequest::from(message("go"));
        send.configuration.get_or_insert_default().return_immediately = true;
        client.send_message(&Call::default(), send).await.unwrap()
    });
    join_all(named).await;
    stuck.has_had(9).await;
    let streams = (0..9).map(async |_| {
        client.send_streaming_message(&Call::default(), message("go").into()).await.map(drop)
    });
    tokio::select! {
        ended = join_all(streams) => panic!("{ended:?}"),
        () = stuck.has_had(18) => {}
    }
    assert_eq!(refusal(echo().await), ErrorKind::RateLimited);

    // The named tasks get their answers, and the streams go on with nobody to read them.
    stuck.stage().holds_answers = false;
    eventually("the caller is served again", async || echo().await.ok()).await;
    let mut open = Vec::new();
    let admitted = eventually("the caller has its share again", async || {
        match client.send_streaming_message(&Call::default(), message("go").into()).await {
            Ok(events) => open.push(events),
            Err(_) if open.len() >= 9 => return Some(open.len()),
            Err(_) => {}
        }
        None
    });
    assert_eq!(admitted.await, 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_callers_unfinished_uploads_leave_memory_for_the_others() {
    let gateway = Gateway::start(&["--max-message-bytes", "1000000"]);
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let [greedy, other] = ["greedy", "other"].map(|name| gateway.key(name, &[]));
    let large =
        async |key, size| say(&gateway, "a", &as_caller(key), message(&"x".repeat(size))).await;
    let mut uploads = Vec::new();
    let error = eventually("the caller has its share", async || {
        assert!(uploads.len() < 100, "it has no bound");
        for path in ["/agents/a/", "/mcp"].repeat(10) {
            let head = format!("POST {path} HTTP/1.1\r\nhost: localhost\r\nattache-key: {greedy}\r\ncontent-length: 1000000\r\n\r\n");
            let mut socket = TcpStream::connect(gateway.url.trim_start_matches("http://")).await.unwrap();
            socket.write_all((head + &" ".repeat(499_999)).as_bytes()).await.unwrap();
            uploads.push(socket);
        }
        // More than a refused upload leaves free.
        large(&greedy, 990_000).await.err().filter(|error| error.kind() == ErrorKind::RateLimited)
    })
    .await;
    assert!(error.message().contains("this caller has its share"), "{error}");
    large(&other, 450_000).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_counts_as_an_open_call_while_its_body_arrives() {
    let (gateway, _stuck) = with_stuck_agent().await;
    let greedy = gateway.key("greedy", &[]);
    let upload = async |path| {
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\nattache-key: {greedy}\r\ncontent-length: 9\r\n\r\n"
        );
        let mut socket =
            TcpStream::connect(gateway.url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.map(|_| answer).unwrap()
    };
    let mut uploads: FuturesUnordered<_> =
        ["/agents/well/", "/mcp"].repeat(15).into_iter().map(upload).collect();
    for _ in 18..30 {
        let answer = uploads.next().await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 429") && answer.contains("18 open calls"), "{answer}");
    }
    say(&gateway, "well", &Call::default(), message("echo")).await.unwrap();
}

/// With one worker, large bodies are certain to change threads.
#[tokio::test(flavor = "multi_thread")]
async fn large_bodies_arrive_whole_in_every_dialect_beside_small_calls() {
    let gateway = Gateway::start(&["--workers", "1"]);
    let text = format!("echo {}", "é".repeat(300_000));
    for (index, dialect) in Dialect::ALL.iter().enumerate() {
        let name = format!("a{index}");
        gateway.add_hosted(&name, &demo_agent(&[*dialect]).await, &[]);
        let client = gateway.client(&name, *dialect);
        let whole = async |text: &str| {
            let sent = client.send_message(&Call::default(), message(text).into()).await;
            assert!(task_of(sent.unwrap()).artifacts[0].parts == [Part::text(text)], "{dialect}");
        };
        let streamed = async {
            let events =
                client.send_streaming_message(&Call::default(), message(&text).into()).await;
            let (mut events, mut collector) = (events.unwrap(), answer::Collector::default());
            while let Some(event) = events.next().await {
                collector.push(&event.unwrap());
            }
            let task = collector.task().unwrap();
            assert_eq!(task.state(), &TaskState::Completed);
            assert!(task.artifacts[0].parts == [Part::text(&text)], "{dialect}");
        };
        tokio::join!(whole(&text), streamed, whole("echo small"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_with_webhooks_leave_room_for_calls_and_all_are_reported() {
    let (gateway, puppet, client) =
        scene(&[&LOOPBACK[..], &["--max-open-calls", "20"]].concat(), &[]).await;
    let (call, mut hooked) = (Call::default(), Vec::new());
    for _ in 0..25 {
        let (task, webhook) =
            (begin(&client, &call, message("go")).await, Webhook::start(false).await);
        webhook.add_to(&client, &call, &task).await;
        hooked.push((task, webhook));
    }
    gateway.add("well", &demo_agent(&[JSON_RPC]).await, &[]);
    say(&gateway, "well", &call, message("echo")).await.unwrap();
    assert!(puppet.stage().subscriptions <= 10);
    hooked.iter().for_each(|(task, _)| puppet.emit(task, &story()));
    for (_, webhook) in hooked {
        assert_eq!(assembled(&webhook.events().await), assembled(&story()));
    }
}
