//! Compressed answers: whole, streamed and over gRPC, and the size limit on what they unpack to.

use std::io::Write;

use attache_transport::internal::Body;
use attache_transport::protocol::*;
use attache_transport::{Agent, Call, Client, ClientOptions};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use hyper::body::Frame;
use serde_json::json;

use crate::support::{LIMIT, client, fixed, send};

const REST: Dialect = Dialect::new(Binding::HttpJson, Version::V1_0);
const GRPC: Dialect = Dialect::new(Binding::Grpc, Version::V1_0);

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn options() -> ClientOptions {
    let mut options = ClientOptions::default();
    (options.limits.message_bytes, options.limits.card_bytes) = (LIMIT, LIMIT);
    options
}

fn response(kind: &str, coding: &str, body: Body) -> http::Response<Body> {
    let name = if kind == "application/grpc" { "grpc-encoding" } else { "content-encoding" };
    http::Response::builder().header("content-type", kind).header(name, coding).body(body).unwrap()
}

fn encoded(dialect: Dialect, text: &str) -> Vec<u8> {
    let (answer, mut out) = (Answer::Message(Message::agent("a", [Part::text(text)])), Vec::new());
    codec::write_response(dialect, &Response::Sent(answer.into()), &mut out);
    out
}

/// What a send gets from an agent whose answer, or whose one gRPC message, is `packed`.
async fn answer(dialect: Dialect, coding: &'static str, packed: Vec<u8>) -> Result<String, Error> {
    let url = fixed(move || {
        if dialect != GRPC {
            return response("application/json", coding, packed.clone().into());
        }
        let message = [&[1], &(packed.len() as u32).to_be_bytes()[..], &packed].concat();
        let status = [("grpc-status".parse().unwrap(), 0.into())].into_iter().collect();
        let frames = stream::iter([Frame::data(message.into()), Frame::trailers(status)]);
        response("application/grpc", coding, Body::stream(frames))
    });
    send(&client(&[(&url.await, dialect)], &options())?, Part::text("hi")).await
}

#[tokio::test]
async fn an_answer_is_unpacked_unless_it_is_too_large_damaged_or_in_another_compression() {
    for dialect in [REST, GRPC] {
        let good = gzip(&encoded(dialect, "hello"));
        assert_eq!(answer(dialect, "gzip", good.clone()).await.unwrap(), "hello");
        let large = gzip(&encoded(dialect, &"a".repeat(LIMIT * 100)));
        assert!(large.len() < LIMIT);
        let mut wrong_checksum = good.clone();
        wrong_checksum[good.len() - 5] ^= 1;
        for (coding, packed, words) in [
            ("gzip", large, "size limit"),
            ("gzip", wrong_checksum, "damaged"),
            ("gzip", good[..good.len() - 8].to_vec(), "damaged"),
            ("zstd", good, "gzip or deflate"),
        ] {
            let error = answer(dialect, coding, packed).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse, "{dialect}: {error}");
            assert!(error.message().contains(words), "{dialect}: {error}");
        }
    }
    assert_eq!(answer(REST, "UTF-8", encoded(REST, "plain")).await.unwrap(), "plain");
}

#[tokio::test]
async fn an_event_is_unpacked_while_its_stream_is_open_and_a_cut_stream_fails() {
    for is_cut in [false, true] {
        let url = fixed(move || {
            let task = json!({"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}});
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            write!(encoder, "data: {task}\n\n").and_then(|()| encoder.flush()).unwrap();
            let first = stream::iter([Frame::data(encoder.get_ref().clone().into())]);
            let frames = first.chain(stream::pending().take(usize::from(!is_cut)));
            response("text/event-stream", "gzip", Body::stream(frames))
        });
        let client = client(&[(&url.await, REST)], &options()).unwrap();
        let request = SubscribeToTaskRequest::default().with_id("t");
        let mut events = client.subscribe_to_task(&Call::default(), request).await.unwrap();
        assert_eq!(events.next().await.unwrap().unwrap().ids().0, "t");
        if is_cut {
            assert_eq!(events.next().await.unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
        }
    }
}

#[tokio::test]
async fn a_card_is_unpacked_up_to_its_limit() {
    for (length, expected) in [(10, Ok(10)), (LIMIT * 100, Err(ErrorKind::TooLarge))] {
        let card = json!({"name": "a".repeat(length), "url": "http://127.0.0.1/", "skills": []});
        let card = card.to_string();
        let url = fixed(move || response("application/json", "gzip", gzip(card.as_bytes()).into()));
        let found = Client::connect(&url.await, &options()).await;
        assert_eq!(found.map(|it| it.card().name.len()).map_err(|error| error.kind()), expected);
    }
}
