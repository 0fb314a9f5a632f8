//! Canceling a task cancels the open tasks beneath it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use attache_protocol::*;
use attache_transport::{Agent, Call};
use serde_json::{Value, json};

use crate::chains::{DELEGATION, Started, gateway_with, last_header, start};
use crate::harness::*;
use crate::puppet::six_agents;
use crate::scripted::rest;
use crate::spy::{Spy, say};

/// Returns the receipt of the cancellation.
async fn cancel(gateway: &Gateway, key: &str, first: &Started) -> Value {
    let (call, request) = (as_caller(key), CancelTaskRequest::default().with_id(&first.task));
    let task = gateway.client("planner", JSON_RPC).cancel_task(&call, request).await.unwrap();
    assert_eq!(task.state(), &TaskState::Canceled);
    gateway.receipt(&call)
}

/// The agent and the outcome of each call beneath this one, oldest first.
fn beneath(gateway: &Gateway, receipt: &Value) -> Vec<Value> {
    let tree = gateway.run(&["receipts", "tree", receipt["id"].as_str().unwrap()]);
    let calls = tree["children"].as_array().unwrap().iter().map(|child| &child["receipt"]);
    calls.map(|it| json!([it["agent"], it["error"].get("name").unwrap_or(&it["state"])])).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_goes_down_through_every_dialect_after_a_crash_and_no_further() {
    let (mut gateway, planner) = gateway_with(&["planner"]).await;
    let (ada, bot) = (gateway.key("ada", &[]), gateway.key("bot", &[]));
    let first = start(&gateway, ("planner", &planner), as_caller(&ada)).await;
    let unrelated = start(&gateway, ("planner", &planner), as_caller(&ada)).await;
    let (agents, mut next) = (six_agents(&gateway, &[]).await, first.child(&bot));
    for (name, _, puppet) in &agents {
        next = start(&gateway, (name, puppet), next).await.child(&bot);
    }
    say(&gateway, "agent0", &first.child(&bot), message("echo")).await.unwrap();
    let other = start(&gateway, ("agent0", &agents[0].2), unrelated.child(&bot)).await;
    gateway.crash_and_restart();

    let receipt = cancel(&gateway, &ada, &first).await;
    let all_done = async || Some(beneath(&gateway, &receipt)).filter(|calls| calls.len() == 6);
    let expected = agents.iter().map(|(name, ..)| json!([name, "TASK_STATE_CANCELED"]));
    assert_eq!(eventually("six cancellations", all_done).await, Vec::from_iter(expected));
    let open = gateway.run(&["agent", "tasks", "agent0"]);
    assert_eq!(json!([open[0]["id"], open[1]]), json!([other.task, null]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_refuses_is_reported_and_one_that_is_down_is_tried_again_after_a_crash() {
    let ((mut gateway, planner), stubborn, flaky) =
        (gateway_with(&["planner"]).await, Spy::start().await, Spy::start().await);
    let (key, is_down) = (gateway.key("ada", &[]), Arc::new(AtomicBool::new(true)));
    let refusing = |kind, when: Arc<AtomicBool>| {
        move |_: &Call, request: &Request| {
            (request.operation() == Operation::CancelTask && when.load(Ordering::Relaxed))
                .then(|| Err(Error::new(kind, "no")))
        }
    };
    stubborn.answer(refusing(ErrorKind::TaskNotCancelable, Arc::new(true.into())));
    flaky.answer(refusing(ErrorKind::Unavailable, Arc::clone(&is_down)));
    gateway.add("stubborn", &stubborn.url, &[]);
    gateway.add("flaky", &flaky.url, &["--forward-auth"]);
    let first = start(&gateway, ("planner", &planner), as_caller(&key)).await;
    for name in ["stubborn", "flaky"] {
        let call = first.child(&key).with_header("authorization", "Bearer of-ada").unwrap();
        say(&gateway, name, &call, message("ask")).await.unwrap();
    }

    let receipt = cancel(&gateway, &key, &first).await;
    let expected = "tasks beneath it: 1 could not be canceled; 1 could not be canceled yet, and will be tried again";
    assert_eq!(receipt["detail"], expected);
    gateway.crash_and_restart();
    flaky.heard();
    is_down.store(false, Ordering::Relaxed);
    let is_done = |calls: &Vec<Value>| calls.contains(&json!(["flaky", "TASK_STATE_CANCELED"]));
    let calls =
        eventually("the retry", async || Some(beneath(&gateway, &receipt)).filter(is_done)).await;
    let refusal = json!(["stubborn", "TaskNotCancelableError"]);
    assert_eq!(calls.iter().filter(|call| **call == refusal).count(), 1);
    assert!(flaky.heard().contains("authorization: Bearer of-ada"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_still_waits_has_its_task_found_in_the_agents_list() {
    let (gateway, agent) = gateway_with(&["planner", "worker"]).await;
    let key = gateway.key("ada", &[]);
    let first = start(&gateway, ("planner", &agent), as_caller(&key)).await;
    let call = first.child(&key);
    let waiting = say(&gateway, "worker", &call, Message::user("1", [Part::text("slow")]));
    let canceling = async {
        eventually("the send", async || agent.take_sends().pop()).await;
        cancel(&gateway, &key, &first).await
    };
    let (answer, receipt) = tokio::join!(waiting, canceling);
    assert_eq!(answer.unwrap().state(), &TaskState::Canceled);
    let done = async || beneath(&gateway, &receipt).pop();
    assert_eq!(eventually("its receipt", done).await, json!(["worker", "TASK_STATE_CANCELED"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_a_crash_cut_off_has_its_task_found_in_the_agents_list() {
    let (mut gateway, agent) = gateway_with(&["planner", "worker"]).await;
    let key = gateway.key("ada", &[]);
    let first = start(&gateway, ("planner", &agent), as_caller(&key)).await;
    let call = first.child(&key);
    tokio::select! {
        answer = say(&gateway, "worker", &call, message("slow")) => panic!("{answer:?}"),
        _ = eventually("the send", async || agent.take_sends().pop()) => {}
    }
    gateway.crash_and_restart();
    let receipt = cancel(&gateway, &key, &first).await;
    assert_eq!(beneath(&gateway, &receipt), [json!(["worker", "TASK_STATE_CANCELED"])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn canceling_again_tries_the_children_that_refused() {
    let ((gateway, planner), worker) = (gateway_with(&["planner"]).await, Spy::start().await);
    let key = gateway.key("ada", &[]);
    gateway.add("worker", &worker.url, &[]);
    let first = start(&gateway, ("planner", &planner), as_caller(&key)).await;
    say(&gateway, "worker", &first.child(&key), message("ask")).await.unwrap();
    worker.answer(|_, _| Some(Err(Error::new(ErrorKind::TaskNotCancelable, "not now"))));
    let receipt = cancel(&gateway, &key, &first).await;
    assert_eq!(receipt["detail"], "tasks beneath it: 1 could not be canceled");
    worker.answer(|_, _| None);
    assert_eq!(cancel(&gateway, &key, &first).await["detail"], "tasks beneath it: 1 canceled");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_its_agent_cancels_in_a_stream_takes_those_beneath_it_along() {
    let (gateway, agent) = gateway_with(&["planner", "worker"]).await;
    let (key, client) = (gateway.key("ada", &[]), gateway.client("planner", JSON_RPC));
    let call = as_caller(&key);
    let mut events = client.send_streaming_message(&call, message("slow").into()).await.unwrap();
    let task = events.next().await.unwrap().unwrap().ids().0.to_owned();
    let child = as_caller(&key).with_header(DELEGATION, &last_header(&agent, DELEGATION)).unwrap();
    start(&gateway, ("worker", &agent), child).await;
    let direct = CancelTaskRequest::default().with_id(task);
    agent.cancel_task(&Call::default(), direct).await.unwrap();
    rest(&mut events).await;
    let none_open = async || gateway.run(&["agent", "tasks", "worker"])[0].is_null().then_some(());
    eventually("the child is canceled", none_open).await;
}
