//! A message that is sent again starts no second task.

use attache_protocol::*;
use attache_transport::{Agent, Call};
use futures_util::future::join_all;

use crate::harness::*;
use crate::scripted::*;

#[tokio::test(flavor = "multi_thread")]
async fn repeats_reach_the_first_task_at_once_after_a_time_out_and_streamed() {
    let (_gateway, puppet, client) = scene(&[], &[]).await;
    let (call, said) = (Call::default(), message("go"));
    puppet.stage().holds_answers = true;
    tokio::select! {
        _ = begin(&client, &call, said.clone()) => panic!("the agent has not answered"),
        () = puppet.has_had(1) => {}
    }
    let repeats = join_all((0..5).map(|_| begin(&client, &call, said.clone())));
    let (tasks, ()) = tokio::join!(repeats, async {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        puppet.stage().holds_answers = false;
    });
    assert_eq!(tasks, ["t1"; 5]);

    let mut events = client.send_streaming_message(&call, said.into()).await.unwrap();
    puppet.emit("t1", &story());
    assert_eq!(assembled(&rest(&mut events).await), assembled(&story()));
    assert_eq!(puppet.stage().sends.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_direct_answer_is_given_again() {
    let (_gateway, puppet, client) = scene(&[], &[]).await;
    let (call, said) = (Call::default(), message("message"));
    let first = client.send_message(&call, said.clone().into()).await.unwrap();
    assert!(matches!(first.payload, Some(Answer::Message(_))));
    assert_eq!(client.send_message(&call, said.into()).await.unwrap(), first);
    assert_eq!(puppet.stage().sends.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn other_content_another_caller_or_another_token_is_a_new_message() {
    let (gateway, _puppet, client) = scene(&[], &["--forward-auth"]).await;
    let (said, first) = (message("go"), bearing("Bearer one"));
    let colleague = first.again().with_header("attache-key", &gateway.key("ci", &[])).unwrap();
    assert_eq!(begin(&client, &first, said.clone()).await, "t1");
    assert_eq!(begin(&client, &first, said.clone().with_parts([Part::text("stop")])).await, "t2");
    assert_eq!(begin(&client, &bearing("Bearer two"), said.clone()).await, "t3");
    assert_eq!(begin(&client, &colleague, said.clone()).await, "t4");
    assert_eq!(begin(&client, &first, said).await, "t1");
}

#[tokio::test(flavor = "multi_thread")]
async fn repeats_are_known_across_a_crash() {
    let (mut gateway, puppet, client) = scene(&[], &[]).await;
    let (call, plain, streamed) = (Call::default(), message("go"), message("go"));
    begin(&client, &call, plain.clone()).await;
    let _events = client.send_streaming_message(&call, streamed.clone().into()).await.unwrap();
    gateway.crash_and_restart();
    let client = gateway.client("a", JSON_RPC);
    assert_eq!(begin(&client, &call, plain).await, "t1");
    assert_eq!(begin(&client, &call, streamed).await, "t2");
    assert_eq!(puppet.stage().sends.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_after_the_window_is_a_new_message() {
    let (_gateway, _puppet, client) = scene(&["--retry-window", "1s"], &[]).await;
    let (call, said) = (Call::default(), message("go"));
    assert_eq!(begin(&client, &call, said.clone()).await, "t1");
    let is_new = async || (begin(&client, &call, said.clone()).await == "t2").then_some(());
    eventually("the window closes", is_new).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_window_of_zero_every_message_is_new() {
    let (_gateway, _puppet, client) = scene(&["--retry-window", "0s"], &[]).await;
    let (call, said) = (Call::default(), message("go"));
    assert_eq!(begin(&client, &call, said.clone()).await, "t1");
    assert_eq!(begin(&client, &call, said).await, "t2");
}
