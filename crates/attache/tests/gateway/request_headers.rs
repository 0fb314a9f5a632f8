//! What a request's headers ask of the server: to unpack its body, and to end by a deadline.

use std::io::Write;

use attache_protocol::{Binding, Dialect, ErrorKind, ListTasksRequest};
use attache_transport::internal::{Fetched, Http, read_status};
use attache_transport::{Agent, Call};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::harness::*;

const LIMIT: usize = 400_000;

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

async fn serving() -> Gateway {
    let gateway = Gateway::start(&["--max-message-bytes", &LIMIT.to_string()]);
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    gateway
}

fn said(answer: &Fetched) -> String {
    format!("{} {}", answer.status.as_u16(), String::from_utf8_lossy(&answer.body))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gzipped_body_is_read_within_the_limit_and_another_encoding_is_refused() {
    let gateway = serving().await;
    let rpc =
        |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let delegate =
        json!({"name": "delegate", "arguments": {"agent": "a", "text": "echo unpacked"}});
    for (path, body) in [
        ("agents/a/", rpc("SendMessage", json!({"message": message("echo unpacked")}))),
        ("agents/a/message:send", json!({"message": message("echo unpacked")})),
        ("mcp", rpc("tools/call", delegate)),
    ] {
        let post = async |encoding, body: Vec<u8>| {
            let json = ("content-type", "application/json");
            let headers = [json, ("a2a-version", "1.0"), ("content-encoding", encoding)];
            http("POST", &format!("{}/{path}", gateway.url), &headers, body).await
        };
        let body = body.to_string();
        let padded = |size: usize| gzip(body.clone() + &" ".repeat(size - body.len()));
        let answer = said(&post("gzip", padded(LIMIT)).await);
        assert!(answer.starts_with("200") && answer.contains("echo unpacked"), "{answer}");
        assert_eq!(post("gzip", padded(LIMIT + 1)).await.status, 413, "{path}");

        let whole = gzip(&body);
        for broken in [body.as_bytes(), &whole[..whole.len() - 1]] {
            let answer = said(&post("gzip", broken.into()).await);
            assert!(answer.contains("marked as gzip"), "{answer}");
        }
        for encoding in ["br", "gzip, gzip"] {
            let answer = post(encoding, whole.clone()).await;
            assert_eq!(answer.status, 415, "{path}");
            assert_eq!(answer.headers["accept-encoding"], "gzip");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grpc_request_that_cannot_be_taken_gets_the_status_that_grpc_specifies() {
    let (gateway, http) = (serving().await, Http::new(Default::default(), Default::default()));
    // The tenant `a`, and the task `t`.
    let get = b"\x0a\x01a\x12\x01t";
    let (not_found, unimplemented, internal) = (5, 12, 13);
    for ((name, value), is_compressed, message, code) in [
        (("grpc-encoding", "gzip"), true, gzip(get), not_found),
        (("grpc-encoding", "gzip"), false, get.into(), not_found),
        (("grpc-encoding", "gzip"), true, get.into(), internal),
        (("grpc-encoding", "identity"), true, gzip(get), internal),
        (("grpc-encoding", "snappy"), true, gzip(get), unimplemented),
        (("grpc-timeout", "1M"), false, get.into(), not_found),
        (("grpc-timeout", "0n"), false, get.into(), 4),
        (("grpc-timeout", "soon"), false, get.into(), 3),
    ] {
        let length = u32::try_from(message.len()).unwrap().to_be_bytes();
        let request = http::Request::post(format!("{}/lf.a2a.v1.A2AService/GetTask", gateway.url))
            .version(http::Version::HTTP_2)
            .header("content-type", "application/grpc")
            .header("a2a-version", "1.0")
            .header(name, value)
            .body([&[is_compressed.into()][..], &length, &message].concat().into());
        let head = http.send(request.unwrap()).await.unwrap().into_parts().0;
        assert_eq!(read_status(&head.headers).unwrap().code, code, "{name}: {value}");
        let accepted = head.headers.get("grpc-accept-encoding").map(|list| list.to_str().unwrap());
        assert_eq!(accepted, (code == unimplemented).then_some("identity,gzip"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_and_a_stream_end_at_their_grpc_timeout_and_the_task_is_still_recorded() {
    let (gateway, puppet) =
        (Gateway::start(&[]), crate::scripted::Puppet::start(JSON_RPC, true).await);
    gateway.add_hosted("a", &puppet.url, &[]);
    // This client only sends the header, so it is the gateway that ends the calls.
    let hurried = || Call::default().with_header("grpc-timeout", "1500m").unwrap();
    let grpc = Dialect::ALL.iter().filter(|dialect| dialect.binding == Binding::Grpc);
    for (index, dialect) in grpc.enumerate() {
        let client = gateway.client("a", *dialect);
        let mut events =
            client.send_streaming_message(&hurried(), message("go").into()).await.unwrap();
        events.next().await.unwrap().unwrap();
        puppet.stage().holds_answers = true;
        let error = client.send_message(&hurried(), message("go").into()).await.unwrap_err();
        let end = events.next().await.unwrap().unwrap_err();
        for error in [error, end] {
            assert_eq!(
                (error.kind(), error.received_as()),
                (ErrorKind::Timeout, Some("DEADLINE_EXCEEDED"))
            );
        }
        puppet.stage().holds_answers = false;
        eventually("both tasks have their owner", async || {
            let client = gateway.client("a", JSON_RPC);
            let listed = client.list_tasks(&Call::default(), ListTasksRequest::default()).await;
            (listed.unwrap().tasks.len() == 2 * (index + 1)).then_some(())
        })
        .await;
    }
}
