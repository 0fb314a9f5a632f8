//! Bad requests and bad agents: each gives the dialect's own error, and leaves a receipt.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use attache_protocol::card::Interface;
use attache_protocol::*;
use attache_transport::internal::{Body, Http, Listener};
use attache_transport::{Agent, Call};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::harness::*;
use crate::puppet::{Puppet, receipts_of};

fn receipt_named_in(gateway: &Gateway, headers: &http::HeaderMap) -> Value {
    gateway.run(&["receipts", "show", headers["attache-receipt"].to_str().unwrap()])
}

/// Registers an agent by a card file that lists these interfaces.
fn add_card(gateway: &Gateway, name: &str, interfaces: &[(&str, Dialect)], flags: &[&str]) {
    let interfaces =
        interfaces.iter().map(|(url, dialect)| (&Interface::new(*url, *dialect)).into());
    let card = attache::demo::card(&Default::default()).with_supported_interfaces(interfaces);
    let file = gateway.data().join("card.json");
    std::fs::write(&file, json!(card).to_string()).unwrap();
    gateway.add_hosted(name, file.to_str().unwrap(), flags);
}

/// A port that is ours and refuses connections, for as long as the socket is kept.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

async fn answering(status: u16, media_type: &'static str, body: &'static str) -> String {
    let (listener, url) = listen().await;
    let handler = move |_, _| async move {
        let response = http::Response::builder().status(status).header("content-type", media_type);
        response.body(Body::from(body)).unwrap()
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn broken_json_and_wrong_content_types_are_refused() {
    let (gateway, puppet) = (Gateway::start(&[]), Puppet::start(JSON_RPC).await);
    gateway.add("echo", &puppet.url, &[]);
    for (version, route) in [("1.0", "message:send"), ("0.3", "v1/message:send")] {
        for (media_type, body, name, code) in [
            ("application/json", &b"{\"jsonrpc\":"[..], "JSONParseError", -32700),
            ("application/json", b"\xff\xfe\xfd", "JSONParseError", -32700),
            ("text/html", b"{}", "ContentTypeNotSupportedError", -32005),
        ] {
            let headers = [("a2a-version", version), ("content-type", media_type)];
            for (route, binding, status, code) in
                [("", "JSONRPC", 200, code), (route, "HTTP+JSON", 400, 400)]
            {
                let answer =
                    http("POST", &format!("{}/agents/echo/{route}", gateway.url), &headers, body)
                        .await;
                let error: Value = serde_json::from_slice(&answer.body).unwrap();
                assert_eq!(
                    (answer.status.as_u16(), &error["error"]["code"]),
                    (status, &json!(code))
                );
                let receipt = receipt_named_in(&gateway, &answer.headers);
                assert_eq!(
                    receipt["error"],
                    json!({"name": name, "upstream": null, "inbound": code.to_string()})
                );
                assert_eq!(receipt["inbound"], json!({"binding": binding, "version": version}));
                assert_eq!(
                    (&receipt["agent"], &receipt["upstream"]),
                    (&json!("echo"), &Value::Null)
                );
            }
        }
    }
    assert!(puppet.take_sends().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn broken_protobuf_is_refused() {
    let gateway = Gateway::start(&[]);
    for (version, service) in [("1.0", "lf.a2a.v1.A2AService"), ("0.3", "a2a.v1.A2AService")] {
        for (media_type, body, name) in [
            ("application/grpc", &b"\0\0\0\0\x02\xff\xff"[..], "JSONParseError"),
            ("application/grpc", b"\0\0\0\0\x09cut", "JSONParseError"),
            ("application/json", b"{}", "ContentTypeNotSupportedError"),
        ] {
            let request = http::Request::post(format!("{}/{service}/SendMessage", gateway.url))
                .version(http::Version::HTTP_2)
                .header("a2a-version", version)
                .header("content-type", media_type);
            let client = Http::new(Default::default(), Default::default());
            let answer = client.send(request.body(body.to_vec().into()).unwrap()).await.unwrap();
            assert_eq!(answer.headers()["grpc-status"], "3", "{answer:?}");
            let receipt = receipt_named_in(&gateway, answer.headers());
            assert_eq!(receipt["error"]["name"], name, "{receipt}");
            assert_eq!(receipt["inbound"], json!({"binding": "GRPC", "version": version}));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_hold_in_every_dialect_and_are_named() {
    let gateway = Gateway::start(&["--max-message-bytes", "4096", "--max-depth", "16"]);
    gateway.add_hosted("echo", &demo_agent(&[JSON_RPC]).await, &[]);
    let nested = format!("{}1{}", r#"{"a":"#.repeat(40), "}".repeat(40));
    for &dialect in Dialect::ALL {
        for (part, limit) in
            [(Part::text("x".repeat(400_000)), "4096"), (Part::data(nested.parse().unwrap()), "16")]
        {
            let (call, send) = (Call::default(), Message::user("m", [part]).into());
            let error =
                gateway.client("echo", dialect).send_message(&call, send).await.unwrap_err();
            assert!(error.message().contains(limit), "{dialect}: {error}");
            assert_eq!(error.kind() == ErrorKind::TooLarge, limit == "4096", "{dialect}: {error}");
            assert_eq!(gateway.receipt(&call)["error"]["name"], error.kind().name());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_is_down_hangs_or_talks_nonsense_gives_an_error_over_every_pair() {
    let gateway = Gateway::start(&[]);
    let ((_held, down), (_never_accepts, hangs)) = (closed_port(), listen().await);
    let nonsense = ErrorKind::InvalidAgentResponse;
    for (case, url, expected) in [
        ("down", down, ErrorKind::Unavailable),
        ("hangs", hangs, ErrorKind::Timeout),
        ("page", answering(200, "text/html", "<html>Sign in</html>").await, nonsense),
        ("json", answering(200, "application/json", r#"{"hello":1}"#).await, nonsense),
        (
            "proxy",
            answering(502, "text/html", "<html>Bad gateway</html>").await,
            ErrorKind::Unavailable,
        ),
    ] {
        let flags = if case == "hangs" { &["--timeout", "1s"][..] } else { &[] };
        let mut sends = Vec::new();
        for (index, &upstream) in Dialect::ALL.iter().enumerate() {
            let name = format!("{case}{index}");
            add_card(&gateway, &name, &[(&url, upstream)], flags);
            for &inbound in Dialect::ALL {
                let client = gateway.client(&name, inbound);
                sends.push(async move {
                    let calls = [Call::default(), Call::default()];
                    let (whole, stream) = tokio::join!(
                        client.send_message(&calls[0], message("hi").into()),
                        client.send_streaming_message(&calls[1], message("hi").into())
                    );
                    for error in [whole.unwrap_err(), stream.unwrap_err()] {
                        assert_eq!(
                            error.kind(),
                            expected,
                            "{case}, {inbound} to {upstream}: {error}"
                        );
                    }
                    calls
                });
            }
        }
        let calls = futures_util::future::join_all(sends).await;
        for receipt in receipts_of(&gateway, calls.iter().flatten()) {
            assert_eq!(receipt["error"]["name"], expected.name());
            assert_eq!(receipt["upstream"].is_null(), case == "down", "{receipt}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_next_interface_is_tried_only_if_the_first_saw_nothing() {
    const REST: Dialect = Dialect::new(Binding::HttpJson, Version::V1_0);
    let (gateway, puppet, (_held, down)) =
        (Gateway::start(&[]), Puppet::start(REST).await, closed_port());
    add_card(&gateway, "moves", &[(&down, JSON_RPC), (&puppet.url, REST)], &[]);
    let call = Call::default();
    gateway.client("moves", JSON_RPC).send_message(&call, message("hi").into()).await.unwrap();
    assert_eq!((&gateway.receipt(&call)["upstream"], puppet.take_sends().len()), (&json!(REST), 1));

    // It passes the probe, and fails each send after reading it.
    let ((listener, busy), sends) = (listen().await, Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&sends);
    let handler = move |request, _| {
        let counted = Arc::clone(&counted);
        async move {
            let inbound =
                attache_transport::internal::receive(request, 0, &Default::default()).await;
            if inbound.request.is_ok_and(|request| request.send().is_some()) {
                counted.fetch_add(1, Ordering::SeqCst);
                return http::Response::builder().status(503).body("".into()).unwrap();
            }
            inbound.responder.respond(&inbound.call, Err(Error::task_not_found("any")))
        }
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    add_card(&gateway, "stays", &[(&busy, JSON_RPC), (&puppet.url, REST)], &[]);
    let sent = gateway
        .client("stays", JSON_RPC)
        .send_message(&Call::default(), message("hi").into())
        .await;
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!((sends.load(Ordering::SeqCst), puppet.take_sends().len()), (1, 0));
}
