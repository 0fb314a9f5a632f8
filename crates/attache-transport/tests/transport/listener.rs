//! How long the server keeps a caller's connection, and how many it takes.
#![allow(clippy::disallowed_methods, reason = "these callers act below the level of a client")]

use std::net::SocketAddr;
use std::time::Duration;

use attache_transport::internal::{Body, Listener};
use futures_util::stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::support::listen;

/// Only keeps a failure from hanging.
const LONG: Duration = Duration::from_secs(20);
const SHORT: Duration = Duration::from_millis(300);

/// Its answer to `/open` never ends.
async fn serving(configure: impl FnOnce(&mut Listener)) -> SocketAddr {
    let socket = listen().await.0;
    let (address, mut listener) = (socket.local_addr().unwrap(), Listener::new(socket));
    configure(&mut listener);
    let handler = async |request: http::Request<_>, _| {
        let is_open = request.uri().path() == "/open";
        http::Response::new(if is_open { Body::stream(stream::pending()) } else { Body::default() })
    };
    tokio::spawn(listener.serve(handler, std::future::pending()));
    address
}

/// The head of the answer, or nothing if the connection is closed.
async fn get(socket: &mut TcpStream, path: &str) -> String {
    let _ = socket.write_all(format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n").as_bytes()).await;
    let mut answer = [0; 1024];
    let length = timeout(LONG, socket.read(&mut answer)).await.unwrap().unwrap_or(0);
    String::from_utf8_lossy(&answer[..length]).into()
}

async fn served(address: SocketAddr, path: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let answer = get(&mut socket, path).await;
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    socket
}

async fn closes_within(socket: &mut TcpStream, time: Duration) -> bool {
    timeout(time, socket.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test]
async fn an_idle_connection_outlasts_the_time_for_a_head_and_a_slow_head_does_not() {
    let address = serving(|listener| listener.slow_head = SHORT).await;
    let mut socket = served(address, "/").await;
    for _ in 0..2 {
        assert!(!closes_within(&mut socket, 2 * SHORT).await);
        // A head in two pieces starts the timer, which must not run on after it.
        socket.write_all(b"\r\n").await.unwrap();
        sleep(SHORT / 30).await;
        assert!(get(&mut socket, "/").await.starts_with("HTTP/1.1 200"));
    }
    socket.write_all(b"GET / HTTP/1.1\r\nslow: ").await.unwrap();
    let trickle = async {
        while socket.write_all(b"a").await.is_ok() {
            sleep(SHORT / 10).await;
        }
    };
    timeout(LONG, trickle).await.expect("the connection is closed");
}

#[tokio::test]
async fn keep_alive_closes_an_idle_connection_and_not_one_with_an_open_answer() {
    let address = serving(|listener| listener.keep_alive = SHORT).await;
    let (mut open, mut idle) = (served(address, "/open").await, served(address, "/").await);
    assert!(closes_within(&mut idle, LONG).await);
    assert!(!closes_within(&mut open, SHORT).await);
}

#[tokio::test]
async fn a_full_listener_closes_idle_and_silent_connections_and_no_others() {
    let address = serving(|listener| listener.max_connections = 3).await;
    let mut open = served(address, "/open").await;
    let (mut idle, mut silent) =
        (served(address, "/").await, TcpStream::connect(address).await.unwrap());
    let later = [served(address, "/open").await, served(address, "/open").await];
    // Sooner than the 10 s after which a silent connection is closed anyway.
    assert!(closes_within(&mut idle, SHORT).await && closes_within(&mut silent, SHORT).await);
    assert!(!closes_within(&mut open, 2 * SHORT).await);
    drop(later);
}

#[tokio::test]
async fn an_address_at_its_limit_is_told_so_until_it_closes_a_connection() {
    let address = serving(|listener| listener.max_per_address = Some(2)).await;
    let (first, _second) = (served(address, "/").await, served(address, "/").await);
    let mut third = TcpStream::connect(address).await.unwrap();
    let answer = get(&mut third, "/").await;
    assert!(
        answer.starts_with("HTTP/1.1 429") && answer.contains("limit of connections"),
        "{answer}"
    );
    assert!(closes_within(&mut third, LONG).await);
    drop(first);
    let is_served = async {
        while !get(&mut TcpStream::connect(address).await.unwrap(), "/").await.contains("200 OK") {
            sleep(SHORT / 10).await;
        }
    };
    timeout(LONG, is_served).await.unwrap();
}
