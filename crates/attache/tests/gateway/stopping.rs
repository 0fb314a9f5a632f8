//! A stream that a stopping server cuts short never looks complete.

use attache::demo;
use attache_protocol::*;
use attache_transport::internal::Reply;
use attache_transport::{Agent, Call, Client, Events};
use serde_json::{Value, json};

use crate::harness::*;
use crate::mcp_client::Mcp;
use crate::scripted::Puppet;
use crate::spy::{Spy, attempt};

async fn assert_told_to_subscribe_again(mut events: Events) {
    let error = loop {
        if let Err(error) = events.next().await.expect("the stream does not just end") {
            break error;
        }
    };
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(error.message().contains("subscribe again"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_and_waits_that_outlast_the_drain_are_told_to_subscribe_again() {
    let (mut gateway, puppet) =
        (Gateway::start(&["--drain", "100ms"]), Puppet::start(JSON_RPC, true).await);
    gateway.add_hosted("a", &puppet.url, &[]);
    let mut streams = Vec::new();
    for dialect in Dialect::ALL {
        let (client, call) = (gateway.client("a", *dialect), Call::default());
        let mut events = client.send_streaming_message(&call, message("go").into()).await.unwrap();
        let id = events.next().await.unwrap().unwrap().ids().0.to_owned();
        streams.push((call, events));
        let (call, subscribe) = (Call::default(), SubscribeToTaskRequest::default().with_id(id));
        let events = client.subscribe_to_task(&call, subscribe).await.unwrap();
        streams.push((call, events));
    }
    let mcp = Mcp::anonymous(&gateway);
    let stop = async {
        puppet.has_had(Dialect::ALL.len() + 1).await;
        gateway.begin_to_stop();
    };
    let (said, ()) = tokio::join!(mcp.fail("delegate", json!({"agent": "a", "text": "go"})), stop);
    assert!(said.contains("UnavailableError") && said.contains("subscribe again"), "{said}");
    let mut calls = Vec::new();
    for (call, events) in streams {
        assert_told_to_subscribe_again(events).await;
        calls.push(call);
    }
    gateway.wait_for_exit();
    gateway.crash_and_restart();
    for call in calls {
        assert_eq!(gateway.receipt(&call)["error"]["name"], "UnavailableError");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_of_the_library_ends_its_streams_in_the_same_way() {
    let ((listener, url), (stop, stopped)) =
        (listen().await, tokio::sync::oneshot::channel::<()>());
    tokio::spawn(demo::serve(listener, Default::default(), async { drop(stopped.await) }));
    let client = Client::connect(&url, &Default::default()).await.unwrap();
    let events = client.send_streaming_message(&Call::default(), message("slow").into()).await;
    drop(stop);
    assert_told_to_subscribe_again(events.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_whose_task_has_no_name_yet_is_not_told_to_subscribe() {
    let (gateway, silent) = (Gateway::start(&["--drain", "100ms"]), Spy::start().await);
    gateway.add("a", &silent.url, &[]);
    silent.answer(|_, request| {
        request.send().map(|_| Ok(Reply::Stream(Events::new(futures_util::stream::pending()))))
    });
    let stop = async {
        let is_open = |it: &Value| it["operation"] == "SendStreamingMessage";
        let listed = async || Some(gateway.run(&["receipts", "list"])[0].clone()).filter(is_open);
        eventually("the stream is open", listed).await;
        gateway.begin_to_stop();
    };
    let (client, call) = (gateway.client("a", JSON_RPC), Call::default());
    let send = Request::SendStreamingMessage(message("go").into());
    let (ended, ()) = tokio::join!(attempt(&client, &call, send), stop);
    let error = ended.unwrap_err();
    assert!(error.message().contains("before the agent has named its task"), "{error}");
}
