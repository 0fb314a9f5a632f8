//! What an operator does to an agent's work: listing and canceling its tasks, and disabling it.

use attache_protocol::*;
use attache_transport::{Agent, Call};
use serde_json::{Value, json};

use crate::chains::{gateway_with, start};
use crate::harness::*;
use crate::mcp_client::{Mcp, each};
use crate::spy::{refusal, say};
use crate::toolbox::Toolbox;

fn ids(listed: &Value) -> Vec<String> {
    each(listed.as_array().unwrap(), "id")
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_lists_and_cancels_the_tasks_of_any_caller() {
    let (gateway, agent) = gateway_with(&["a"]).await;
    let (ada, bob) = (gateway.key("ada", &[]), gateway.key("bob", &[]));
    let slow = start(&gateway, ("a", &agent), as_caller(&ada)).await.task;
    let done = say(&gateway, "a", &as_caller(&ada), message("echo")).await.unwrap().id;
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    let asking = say(&gateway, "a", &as_caller(&bob), message("ask")).await.unwrap().id;
    let list = |flags: &[&str]| ids(&gateway.run(&[&["agent", "tasks", "a"], flags].concat()));
    assert_eq!(list(&[]), [&*asking, &slow]);
    assert_eq!(list(&["--caller", "ada"]), [&*slow]);
    assert_eq!(list(&["--status", "completed"]), [&*done]);
    let misspelt = text(&gateway.try_run(&["agent", "tasks", "a", "--status", "wroking"]));
    assert!(misspelt.contains("use submitted, working"), "{misspelt}");

    let receipt = gateway.run(&["agent", "cancel", "a", &asking]);
    assert_eq!(
        json!([receipt["caller"], receipt["state"]]),
        json!(["operator:admin", "TASK_STATE_CANCELED"])
    );
    assert_eq!(list(&[]), [&*slow]);
    let change = &gateway.run(&["changes"])[0];
    assert_eq!(
        json!([change["action"], change["subject"], change["detail"]]),
        json!(["task.cancel", "a", asking])
    );
    for (task, error) in [(&*done, "TaskNotCancelableError"), ("nothing", "TaskNotFoundError")] {
        assert!(text(&gateway.try_run(&["agent", "cancel", "a", task])).contains(error));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disabled_agent_takes_only_cancellations_and_comes_back_as_it_was() {
    let (mut gateway, agent) = gateway_with(&["a"]).await;
    let before = gateway.run(&["agent", "approve", "a"]);
    let (client, call) = (gateway.client("a", JSON_RPC), Call::default());
    let mut events = client.send_streaming_message(&call, message("slow").into()).await.unwrap();
    let task = events.next().await.unwrap().unwrap().ids().0.to_owned();

    assert_eq!(gateway.run(&["agent", "disable", "a"])["disabled"], true);
    let ended = loop {
        if let Err(error) = events.next().await.unwrap() {
            break error;
        }
    };
    assert!(ended.message().contains("disabled"), "{ended}");
    gateway.run(&["agent", "update", "a", "--timeout", "1m"]);
    gateway.crash_and_restart();
    agent.take_asked();
    let client = gateway.client("a", JSON_RPC);
    assert_eq!(refusal(say(&gateway, "a", &call, message("echo")).await), ErrorKind::Unavailable);
    let read = GetTaskRequest::default().with_id(&task);
    assert_eq!(refusal(client.get_task(&call, read).await), ErrorKind::Unavailable);
    assert!(agent.take_sends().is_empty());
    let found = Mcp::anonymous(&gateway).call("search_agents", json!({"query": "scripted"})).await;
    assert_eq!(found["agents"], json!([]));
    client.cancel_task(&call, CancelTaskRequest::default().with_id(&task)).await.unwrap();

    let after = gateway.run(&["agent", "enable", "a"]);
    assert_eq!((&after["tier"], &after["cardHash"]), (&before["tier"], &before["cardHash"]));
    say(&gateway, "a", &call, message("echo")).await.unwrap();
    let actions = each(gateway.run(&["changes"]).as_array().unwrap(), "action");
    assert_eq!(actions[..3], ["agent.enable", "agent.update", "agent.disable"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disabled_servers_tools_are_neither_listed_nor_called() {
    let (gateway, toolbox) = (Gateway::start(&[]), Toolbox::start().await);
    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box"]);
    gateway.run(&["agent", "disable", "box"]);
    let mcp = Mcp::anonymous(&gateway);
    assert!(mcp.relayed_tools().await.is_empty());
    assert!(mcp.fail("box__count", json!({})).await.contains("disabled"));
    gateway.run(&["agent", "enable", "box"]);
    assert_eq!(mcp.call("box__count", json!({})).await["count"], 1);
}
