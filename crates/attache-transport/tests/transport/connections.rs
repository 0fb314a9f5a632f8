//! When an HTTP/1.1 connection to an agent serves another call, and when it must not.

use std::time::Duration;

use attache_transport::protocol::{
    Binding, CancelTaskRequest, Dialect, GetTaskRequest, Part, Version,
};
use attache_transport::{Agent, Call, ClientOptions};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::{client, listen, send};

const REST: Dialect = Dialect::new(Binding::HttpJson, Version::V1_0);
const TASK: &str = r#"{"id":"t","contextId":"c","status":{"state":"TASK_STATE_WORKING"}}"#;

#[derive(Debug, PartialEq)]
enum Seen {
    Opened,
    Closed,
}

async fn agent(answer: String, hangs_up: bool) -> (String, UnboundedReceiver<Seen>) {
    let ((listener, url), (tell, seen)) = (listen().await, unbounded_channel());
    tokio::spawn(async move {
        loop {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            let (answer, tell) = (answer.clone(), tell.clone());
            tell.send(Seen::Opened).unwrap();
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    if line.is_empty() {
                        lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
                        if hangs_up {
                            break;
                        }
                    }
                }
                drop(lines);
                let _ = tell.send(Seen::Closed);
            });
        }
    });
    (url, seen)
}

fn sized(headers: &str) -> String {
    format!("HTTP/1.1 200 OK\r\n{headers}content-length: {}\r\n\r\n{TASK}", TASK.len())
}

async fn get(client: &attache_transport::Client) -> Option<String> {
    let task = client.get_task(&Call::default(), GetTaskRequest::default().with_id("t")).await;
    task.ok().map(|task| task.id)
}

#[tokio::test]
async fn a_connection_is_used_again_only_after_a_clean_answer() {
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    let cases = [
        (sized(""), Some("t"), 1),
        (format!("{chunked}{:x}\r\n{TASK}\r\n0\r\nlater: 1\r\n\r\n", TASK.len()), Some("t"), 1),
        ("HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n".into(), None, 1),
        (sized("transfer-encoding: chunked\r\n").replace(TASK, "0\r\n\r\n"), None, 3),
        (sized("connection: close\r\n"), Some("t"), 3),
        (sized("").replace("1.1", "1.0"), Some("t"), 3),
        // The second answer must never become that of the next call, which may be another caller's.
        (sized("") + &sized("").replace(r#""t""#, r#""x""#), Some("t"), 3),
        (format!("{chunked}no size\r\n"), None, 3),
        ("HTTP/1.1 200 OK\r\ncontent-length: 999999999\r\n\r\n".into(), None, 3),
    ];
    for (answer, task, connections) in cases {
        let (url, mut seen) = agent(answer.clone(), false).await;
        let client = client(&[(&url, REST)], &ClientOptions::default()).unwrap();
        for _ in 0..3 {
            assert_eq!(get(&client).await.as_deref(), task, "{answer:?}");
        }
        let seen = std::iter::from_fn(|| seen.try_recv().ok());
        assert_eq!(seen.filter(|it| *it == Seen::Opened).count(), connections, "{answer:?}");
    }
}

#[tokio::test]
async fn a_connection_is_not_used_again_where_a_refused_body_may_lie_unread() {
    let refusal = "HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\n\r\n";
    let (url, mut seen) = agent(refusal.into(), false).await;
    let client = client(&[(&url, REST)], &ClientOptions::default()).unwrap();
    for _ in 0..2 {
        send(&client, Part::text("hi")).await.unwrap_err();
    }
    let seen = std::iter::from_fn(|| seen.try_recv().ok());
    assert_eq!(seen.filter(|it| *it == Seen::Opened).count(), 2);
}

#[tokio::test]
async fn a_connection_that_the_agent_has_closed_fails_no_call() {
    let (url, mut seen) = agent(sized(""), true).await;
    let client = client(&[(&url, REST)], &ClientOptions::default()).unwrap();
    for _ in 0..3 {
        assert_eq!(get(&client).await.as_deref(), Some("t"));
        assert_eq!([seen.recv().await, seen.recv().await], [Seen::Opened, Seen::Closed].map(Some));
        // Lets the runtime hear of the close.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed_without_another_call() {
    let (url, mut seen) = agent(sized(""), false).await;
    let client = client(&[(&url, REST)], &ClientOptions::default()).unwrap();
    get(&client).await.unwrap();
    assert_eq!(seen.recv().await, Some(Seen::Opened));
    let next = tokio::time::timeout(Duration::from_mins(1), seen.recv()).await;
    assert_eq!(next, Ok(Some(Seen::Closed)));
}

/// Answers the first request of each connection, and closes when the second comes.
async fn agent_that_closes_as_a_request_arrives() -> (String, UnboundedReceiver<String>) {
    let ((listener, url), (tell, requests)) = (listen().await, unbounded_channel());
    tokio::spawn(async move {
        loop {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            let (tell, mut answer) = (tell.clone(), Some(sized("")));
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    if line.ends_with("HTTP/1.1") {
                        tell.send(line.split(' ').next().unwrap().to_owned()).unwrap();
                    } else if line.is_empty() {
                        let Some(answer) = answer.take() else { return };
                        lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
                    }
                }
            });
        }
    });
    (url, requests)
}

#[tokio::test]
async fn a_read_is_repeated_on_a_new_connection_and_a_send_is_not() {
    let (url, mut requests) = agent_that_closes_as_a_request_arrives().await;
    let client = client(&[(&url, REST)], &ClientOptions::default()).unwrap();
    // Two connections are left idle, and the repeat must not take the other.
    let (first, second) = tokio::join!(get(&client), get(&client));
    assert_eq!([first, second, get(&client).await], [(); 3].map(|()| Some("t".into())));
    send(&client, Part::text("hi")).await.unwrap_err();
    let requests: Vec<_> = std::iter::from_fn(|| requests.try_recv().ok()).collect();
    assert_eq!(requests, ["GET", "GET", "GET", "GET", "POST"]);
}

#[tokio::test]
async fn a_send_avoids_a_connection_that_the_agent_may_be_about_to_close() {
    let (url, mut seen) = agent(sized(""), false).await;
    let client = client(&[(&url, REST)], &ClientOptions::default()).unwrap();
    get(&client).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let _ = client.cancel_task(&Call::default(), CancelTaskRequest::default().with_id("t")).await;
    let seen = std::iter::from_fn(|| seen.try_recv().ok());
    assert_eq!(seen.filter(|it| *it == Seen::Opened).count(), 2);
}
