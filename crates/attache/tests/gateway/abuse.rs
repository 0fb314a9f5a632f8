//! Peers that stall or flood are cut off, and others are served meanwhile.
#![allow(clippy::disallowed_methods, reason = "these peers misbehave below the level of a client")]

use std::time::Duration;

use attache_protocol::*;
use attache_transport::Call;
use attache_transport::internal::{Body, Listener};
use futures_util::{StreamExt, stream};
use hyper::body::Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::*;
use crate::spy::*;

/// Only keeps a failure from hanging.
const LONG: Duration = Duration::from_mins(1);

async fn open(url: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(bytes.as_ref()).await.unwrap();
    socket
}

fn post(length: usize) -> String {
    format!("POST /agents/a/ HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n")
}

async fn serving(flags: &[&str]) -> Gateway {
    let gateway = Gateway::start(flags);
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    gateway
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_connections_slow_heads_and_slow_bodies_are_closed() {
    let (gateway, mut sockets) = (serving(&[]).await, Vec::new());
    for start in [
        "",
        "POST /agents/a/ HTTP/1.1\r\nhos",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        &(post(100) + "{"),
    ] {
        for _ in 0..50 {
            sockets.push(open(&gateway.url, start).await);
        }
    }
    say(&gateway, "a", &Call::default(), message("echo")).await.unwrap();
    for mut socket in sockets {
        let _ = timeout(LONG, socket.read_to_end(&mut Vec::new())).await.expect("it is closed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_stalls_is_dropped_and_a_quiet_stream_is_not() {
    let (socket, url) = listen().await;
    let mut listener = Listener::new(socket);
    listener.stall = Duration::from_millis(300);
    let (dropped, mut drops) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |request: http::Request<_>, _| {
        let (held, gone) = tokio::sync::oneshot::channel::<()>();
        dropped.send(gone).unwrap();
        let chunks = if request.uri().path() == "/quiet" { 0 } else { usize::MAX };
        let frames = stream::repeat(bytes::Bytes::from(vec![0; 1 << 16]))
            .take(chunks)
            .chain(stream::pending());
        std::future::ready(http::Response::new(Body::stream(frames.map(move |bytes| {
            let _held = &held;
            Frame::data(bytes)
        }))))
    };
    tokio::spawn(listener.serve(handler, std::future::pending()));
    let _quiet = open(&url, "GET /quiet HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    let mut quiet = drops.recv().await.unwrap();

    let http = attache_transport::internal::Http::new(Default::default(), Default::default());
    for version in [http::Version::HTTP_11, http::Version::HTTP_2] {
        let request = http::Request::get(&url).version(version).body(Default::default());
        let _unread = http.send(request.unwrap()).await.unwrap();
        timeout(LONG, drops.recv().await.unwrap())
            .await
            .expect("the answer is dropped")
            .unwrap_err();
    }
    assert_eq!(quiet.try_recv(), Err(tokio::sync::oneshot::error::TryRecvError::Empty));
}

#[tokio::test(flavor = "multi_thread")]
async fn large_bodies_share_a_budget_that_small_calls_do_not_need() {
    let (gateway, mut hogs) = (serving(&["--max-message-bytes", "1000000"]).await, Vec::new());
    let large = async || {
        say(&gateway, "a", &Call::default(), message(&"x".repeat(990_000)).with_context_id("c"))
            .await
    };
    let error = eventually("the budget is spent", async || {
        assert!(hogs.len() < 100, "there is no budget");
        for _ in 0..4 {
            hogs.push(open(&gateway.url, post(1_000_000) + &" ".repeat(999_999)).await);
        }
        large().await.err().filter(|error| error.kind() == ErrorKind::RateLimited)
    })
    .await;
    assert!(error.retry_after().is_some());
    say(&gateway, "a", &Call::default(), message("echo")).await.unwrap();
    drop(hogs);
    let large =
        async || say(&gateway, "a", &Call::default(), message(&"x".repeat(400_000))).await.ok();
    eventually("the budget is free again", large).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_wrong_keys_is_throttled_and_a_right_one_still_works() {
    let gateway = serving(&[]).await;
    let (good, client) = (as_caller(&gateway.key("ci", &[])), gateway.client("a", JSON_RPC));
    let wrong = as_caller("atk_wrong");
    let tries =
        stream::iter(0..3000).map(|_| attempt(&client, &wrong, get("t"))).buffer_unordered(16);
    let mut others =
        tries.map(refusal).filter(|kind| std::future::ready(*kind != ErrorKind::Unauthenticated));
    assert_eq!(others.next().await, Some(ErrorKind::RateLimited));
    say(&gateway, "a", &good, message("echo")).await.unwrap();
}
