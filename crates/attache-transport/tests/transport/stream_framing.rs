//! The ways in which servers frame a stream on HTTP/1.1, whole and a byte at a time.

use attache_transport::protocol::{Binding, Dialect, ErrorKind, Message, Part, Version};
use attache_transport::{Agent, Call, ClientOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{client, listen};

const HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n";
/// A working task, because the client joins messages and holds them until their stream ends.
const EVENT: &str = "data: {\"task\":{\"id\":\"t\",\"contextId\":\"c\",\"status\":{\"state\":\"TASK_STATE_WORKING\"}}}\n\n";

/// The number of events, and the error that ended them.
async fn read(answer: String, piece: usize, text: &str) -> (usize, Option<ErrorKind>) {
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        for piece in answer.as_bytes().chunks(piece) {
            let _ = socket.write_all(piece).await;
            tokio::task::yield_now().await;
        }
        let _ = socket.shutdown().await;
        let _ = socket.read_to_end(&mut Vec::new()).await;
    });
    let rest = Dialect::new(Binding::HttpJson, Version::V1_0);
    let client = client(&[(&url, rest)], &ClientOptions::default()).unwrap();
    let message = Message::user("m", [Part::text(text)]);
    let mut events = match client.send_streaming_message(&Call::default(), message.into()).await {
        Ok(events) => events,
        Err(error) => return (0, Some(error.kind())),
    };
    let mut count = 0;
    loop {
        match events.next().await {
            Some(Ok(_)) => count += 1,
            end => return (count, end.and_then(Result::err).map(|error| error.kind())),
        }
    }
}

#[tokio::test]
async fn every_framing_gives_its_events_and_a_cut_one_says_so() {
    let (length, broken) = (EVENT.len(), Some(ErrorKind::Unavailable));
    let invalid = Some(ErrorKind::InvalidAgentResponse);
    let chunked = format!("{HEAD}transfer-encoding: chunked\r\n\r\n{length:x}\r\n{EVENT}\r\n");
    let cases = [
        (
            format!(
                "{chunked}{length:X};note=of-more-than-a-few-bytes\r\n{EVENT}\r\n0\r\nlater: 1\r\n\r\n"
            ),
            (2, None),
        ),
        (format!("{HEAD}content-length: {length}\r\n\r\n{EVENT}"), (1, None)),
        (format!("{HEAD}\r\n{EVENT}{EVENT}").replace("1.1", "1.0"), (2, None)),
        (format!("HTTP/1.1 103 Early Hints\r\n\r\n{HEAD}\r\n{EVENT}"), (1, None)),
        (format!("{chunked}0\r\n\r\n").replace("chunked", "chunked,"), (1, None)),
        (chunked.clone(), (1, broken)),
        (format!("{HEAD}content-length: {}\r\n\r\n{EVENT}", length + 1), (1, broken)),
        (format!("{chunked}\r\n\r\n"), (1, broken)),
        (format!("{chunked}1\r\nxx\r\n0\r\n\r\n"), (1, broken)),
        (format!("{chunked}fffffffffffffffff\r\n"), (1, broken)),
        (format!("{HEAD}content-length: {length}, {length}\r\n\r\n{EVENT}"), (1, None)),
        (
            format!("{HEAD}content-length: {length}\r\ncontent-length: 1\r\n\r\n{EVENT}"),
            (0, invalid),
        ),
        (format!("{HEAD}content-length: -1\r\n\r\n{EVENT}"), (0, invalid)),
        (HEAD.into(), (0, broken)),
        (String::new(), (0, broken)),
        ("SSH-2.0-OpenSSH\r\n\r\n".into(), (0, invalid)),
    ];
    for (answer, expected) in cases {
        for piece in [1, usize::MAX] {
            assert_eq!(read(answer.clone(), piece, "hi").await, expected, "{answer:?} by {piece}");
        }
    }
    assert_eq!(read(format!("{chunked}no size\r\n"), usize::MAX, "hi").await.1, broken);
    let endless = format!("{HEAD}x: {}", "y".repeat(1 << 20));
    assert_eq!(read(endless, usize::MAX, "hi").await, (0, broken));
}

#[tokio::test]
async fn a_refusal_is_read_while_a_large_request_is_still_being_sent() {
    let refusal = "HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n".into();
    let outcome = read(refusal, usize::MAX, &"x".repeat(8 << 20)).await;
    assert_eq!(outcome, (0, Some(ErrorKind::Unauthenticated)));
}

#[tokio::test]
async fn a_large_answer_is_read_while_a_large_request_is_still_being_sent() {
    let answer = format!("{HEAD}\r\n:{}\n{EVENT}", " ".repeat(16 << 20));
    assert_eq!(read(answer, usize::MAX, &"x".repeat(16 << 20)).await, (1, None));
}

#[tokio::test]
async fn an_agent_that_sends_its_head_first_still_gets_the_whole_request() {
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(format!("{HEAD}\r\n").as_bytes()).await.unwrap();
        socket.read_exact(&mut vec![0; 16 << 20]).await.unwrap();
        socket.write_all(EVENT.as_bytes()).await.unwrap();
        let _ = socket.read_to_end(&mut Vec::new()).await;
    });
    let mut options = ClientOptions::default();
    options.timeout = std::time::Duration::from_secs(30);
    let client =
        client(&[(&url, Dialect::new(Binding::HttpJson, Version::V1_0))], &options).unwrap();
    let call = Call::default().with_header("expect", "100-continue").unwrap();
    let message = Message::user("m", [Part::text("x".repeat(16 << 20))]);
    let mut events = client.send_streaming_message(&call, message.into()).await.unwrap();
    assert!(events.next().await.unwrap().is_ok());
}
