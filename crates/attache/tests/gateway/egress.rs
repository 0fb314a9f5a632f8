//! Where the gateway will connect, and which addresses it lets into messages.

use std::sync::Arc;

use attache_protocol::*;
use attache_transport::internal::{Body, Listener, Reply};
use attache_transport::{Agent, Call};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;
use crate::spy::*;

type Heard = Arc<Mutex<Vec<http::HeaderMap>>>;

/// Answers everything alike: with a redirect if `answer` is a URL, else with it as the body.
pub(crate) async fn fixed(host: &str, answer: String) -> (String, Heard) {
    let listener = TcpListener::bind((host, 0)).await.unwrap();
    let (url, heard) = (format!("http://{}", listener.local_addr().unwrap()), Heard::default());
    let noted = Arc::clone(&heard);
    let handler = move |request: http::Request<_>, _| {
        noted.lock().push(request.headers().clone());
        let response = match answer.starts_with("http") {
            true => http::Response::builder().status(307).header("location", &answer),
            false => http::Response::builder().header("content-type", "application/json"),
        };
        std::future::ready(response.body(Body::from(answer.clone())).unwrap())
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    (url, heard)
}

fn card_at(url: &str) -> String {
    let interface = card::Interface::new(url.to_owned(), JSON_RPC);
    json!(attache::demo::card(&Default::default()).with_supported_interfaces([(&interface).into()]))
        .to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_or_a_redirect_leads_to_another_private_host_only_with_allow_net() {
    let (other, heard) = fixed("127.0.0.2", card_at(&demo_agent(&[JSON_RPC]).await)).await;
    let (pointing, redirecting) =
        (fixed("127.0.0.1", card_at(&other)).await.0, fixed("127.0.0.1", other).await.0);
    let strict = Gateway::start(&[]);
    for url in [&pointing, &redirecting] {
        let refused = strict.try_run(&["agent", "add", url]);
        assert!(
            !refused.status.success() && text(&refused).contains("--allow-net 127.0.0.2/32"),
            "{}",
            text(&refused)
        );
    }
    assert!(heard.lock().is_empty());

    let lenient = Gateway::start(&["--allow-net", "127.0.0.2/32"]);
    assert_eq!(lenient.add("r", &redirecting, &["--bearer", "hush"])["tier"], "probed");
    lenient.add("calls", &fixed("127.0.0.1", card_at(&redirecting)).await.0, &["--bearer", "hush"]);
    assert!(say(&lenient, "calls", &Call::default(), message("echo")).await.is_err());
    let heard = heard.lock();
    assert!(
        !heard.is_empty() && heard.iter().all(|headers| !headers.contains_key("authorization"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_imported_url_does_not_count_as_typed() {
    let (gateway, (url, heard)) = (Gateway::start(&[]), fixed("127.0.0.1", "{}".into()).await);
    let token = std::fs::read_to_string(gateway.data().join("admin.token")).unwrap();
    let headers = [
        ("authorization", &*format!("Bearer {}", token.trim())),
        ("content-type", "application/json"),
    ];
    let body = json!({"name": "a", "url": url, "imported": true}).to_string();
    let answer = http("POST", &format!("{}/api/v1/agents", gateway.url), &headers, body).await;
    assert!(
        String::from_utf8_lossy(&answer.body).contains("--allow-net 127.0.0.1/32"),
        "{answer:?}"
    );
    assert!(heard.lock().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_may_not_be_private_even_on_the_agents_host() {
    let gateway = Gateway::start(&["--allow-net", "127.0.0.2"]);
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let (call, client) = (Call::default(), gateway.client("a", JSON_RPC));
    let (inner, reached) = fixed("127.0.0.1", "{}".into()).await;
    let (allowed, heard) = fixed("127.0.0.2", inner.clone()).await;
    let id = say(&gateway, "a", &call, message("ask")).await.unwrap().id;
    let config = |url| TaskPushNotificationConfig::default().with_task_id(&id).with_url(url);
    let error = client.create_push_config(&call, config(inner.clone())).await.unwrap_err();
    assert!(error.message().contains("--allow-net 127.0.0.1/32"), "{error}");
    let named = config(inner.replace("127.0.0.1", "localhost"));
    let error = client.create_push_config(&call, named).await.unwrap_err();
    let tells_address = ["127.0.0.1", "::1"].iter().any(|it| error.message().contains(it));
    assert!(error.message().contains("--allow-net") && !tells_address, "{error}");
    client.create_push_config(&call, config(allowed)).await.unwrap();
    say(&gateway, "a", &call, message("this").with_task_id(&id)).await.unwrap();
    eventually("a second delivery is tried", async || (heard.lock().len() > 1).then_some(())).await;
    assert!(reached.lock().is_empty(), "the webhook's redirect was followed");
}

#[tokio::test(flavor = "multi_thread")]
#[allow(clippy::disallowed_methods, reason = "the test is the proxy")]
async fn a_proxy_carries_what_the_guard_allows_and_nothing_else() {
    let ((listener, proxy), targets) = (listen().await, Arc::new(Mutex::new(Vec::<String>::new())));
    let noted = Arc::clone(&targets);
    tokio::spawn(async move {
        loop {
            let (mut near, mut head) =
                (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while near.read_line(&mut head).await.unwrap() > 2 {}
            let (target, is_tunnel) =
                (head.split(' ').nth(1).unwrap(), head.starts_with("CONNECT"));
            let address = if is_tunnel { target } else { target.split('/').nth(2).unwrap() };
            noted.lock().push(format!("http://{address}"));
            let mut far = TcpStream::connect(address).await.unwrap();
            if is_tunnel {
                near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            } else {
                far.write_all(head.as_bytes()).await.unwrap();
            }
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let gateway = Gateway::start(&["--proxy", &proxy]);
    for (name, dialect) in [("a", JSON_RPC), ("b", Dialect::new(Binding::Grpc, Version::V1_0))] {
        let url = demo_agent(&[dialect]).await;
        gateway.add(name, &url, &[]);
        say(&gateway, name, &Call::default(), message("echo")).await.unwrap();
        assert!(targets.lock().contains(&url));
    }
    let other = fixed("127.0.0.2", "{}".into()).await.0;
    let redirecting = fixed("127.0.0.1", other.clone()).await.0;
    assert!(text(&gateway.try_run(&["agent", "add", &redirecting])).contains("--allow-net"));
    assert!(!targets.lock().contains(&other));
}

#[tokio::test(flavor = "multi_thread")]
async fn file_urls_are_judged_in_both_directions() {
    let spy = Spy::start().await;
    let (open, narrow) = (Gateway::start(&[]), Gateway::start(&["--file-host", "*.ours"]));
    open.add("a", &spy.url, &[]);
    narrow.add("a", &spy.url, &[]);
    // Whether it passes to the agent, and to the caller.
    for (gateway, url, passes) in [
        (&open, "s3://bucket/key", [true, true]),
        (&open, "gs://bucket/key", [true, true]),
        (&open, &*spy.url, [false, true]),
        (&open, "file:///report.txt", [false, false]),
        (&open, "/report.txt", [false, false]),
        (&open, "http://127.0.0.2/", [false, false]),
        (&open, "http://0x7f.2/", [false, false]),
        (&open, "ftp://[::ffff:127.0.0.2]/", [false, false]),
        (&open, "http://127.0.0.1\\@127.0.0.2/", [false, false]),
        (&narrow, "s3://files.ours/key", [true, true]),
        (&narrow, "s3://yours/key", [false, false]),
        (&narrow, &*spy.url, [false, true]),
    ] {
        let mut part = Part::default();
        part.content = Some(Content::Url(url.into()));
        let client = gateway.client("a", JSON_RPC);
        for send in [Request::SendMessage, Request::SendStreamingMessage] {
            let reply = Message::agent("reply", [part.clone()]);
            let asks = [message("").with_parts([part.clone()]), message("link")];
            spy.answer(move |_, request| {
                let wants_link = request.send()?.message.as_ref()?.parts[0].as_text().is_some();
                let reply = if wants_link {
                    reply.clone()
                } else {
                    Message::agent("reply", [Part::text("ok")])
                };
                Some(Ok(match request.operation().is_streaming() {
                    true => Reply::Stream(
                        [StreamResponse::from(Event::Message(reply))].into_iter().collect(),
                    ),
                    false => Reply::One(Response::Sent(Answer::Message(reply).into())),
                }))
            });
            for (ask, passes) in asks.into_iter().zip(passes) {
                match attempt(&client, &Call::default(), send(ask.into())).await {
                    Ok(()) => assert!(passes, "{url}"),
                    Err(error) => {
                        assert!(!passes && error.message().contains("file URL"), "{url}: {error}")
                    }
                }
            }
        }
    }
}
