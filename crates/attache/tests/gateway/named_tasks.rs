//! Tasks that the gateway names, because the agent is slow to name its own.

use attache_protocol::*;
use attache_transport::{Agent, Call, Client};
use serde_json::{Value, json};

use crate::harness::*;
use crate::mcp_client::Mcp;
use crate::push::{LOOPBACK, Webhook};
use crate::scripted::*;

/// Sends a message that the agent takes and does not answer yet.
async fn held(puppet: &Puppet, client: &Client, call: &Call, message: Message) -> Task {
    puppet.stage().holds_answers = true;
    let task = task_of(soon(client.send_message(call, at_once(message))).await.unwrap());
    assert_eq!(task.state(), &TaskState::Submitted);
    task
}

async fn get(client: &Client, call: &Call, id: &str) -> Result<Task, Error> {
    client.get_task(call, GetTaskRequest::default().with_id(id)).await
}

async fn in_state(client: &Client, id: &str, state: TaskState) -> Task {
    let found =
        async || get(client, &Call::default(), id).await.ok().filter(|task| *task.state() == state);
    eventually("the task reaches its state", found).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_task_keeps_its_ids_in_every_operation_and_dialect() {
    let (mut gateway, puppet) = (Gateway::start(&LOOPBACK), Puppet::start(JSON_RPC, true).await);
    gateway.add_hosted("a", &puppet.url, &["--enforce"]);
    let (client, call, sent) = (gateway.client("a", JSON_RPC), Call::default(), message("go"));
    let Task { id, context_id, .. } = held(&puppet, &client, &call, sent.clone()).await;
    assert_eq!(begin(&client, &Call::default(), sent).await, id, "a retry gets the same task");
    let (webhook, mut events) =
        (Webhook::start(false).await, subscribe(&client, &Call::default(), &id).await);
    webhook.add_to(&client, &Call::default(), &id).await;

    puppet.stage().holds_answers = false;
    puppet.emit("t1", &story());
    for seen in [rest(&mut events).await, webhook.events().await] {
        assert_eq!(assembled(&seen), assembled(&story()));
        assert!(seen.iter().all(|event| event.ids() == (&id, &context_id)), "{seen:?}");
    }
    gateway.crash_and_restart();
    for dialect in Dialect::ALL {
        let (client, call) = (gateway.client("a", *dialect), Call::default());
        let task = get(&client, &call, &id).await.unwrap();
        assert_eq!(
            (&task.id, &task.context_id, task.artifacts.len()),
            (&id, &context_id, 3),
            "{dialect}"
        );
        let receipt = gateway.receipt(&call);
        assert_eq!((&receipt["taskId"], &receipt["upstreamTaskId"]), (&json!(id), &json!("t1")));
    }

    let client = gateway.client("a", JSON_RPC);
    let next = message("next").with_context_id(&context_id).with_reference_task_ids([id.clone()]);
    let second = task_of(client.send_message(&call, at_once(next)).await.unwrap());
    let heard = puppet.stage().sends[1].message.clone().unwrap();
    assert_eq!(
        (&*heard.context_id, &heard.reference_task_ids[..]),
        ("of-t1", &["t1".to_owned()][..])
    );
    assert_eq!(second.history[0].reference_task_ids, [&*id]);
    assert_eq!(get(&client, &call, &second.id).await.unwrap().context_id, context_id);
    let listed =
        client.list_tasks(&call, ListTasksRequest::default().with_context_id(&context_id)).await;
    let listed: Vec<_> =
        listed.unwrap().tasks.into_iter().map(|task| (task.id, task.context_id)).collect();
    assert_eq!(listed, [(second.id, context_id.clone()), (id.clone(), context_id)]);

    let stranger = as_caller(&gateway.key("stranger", &[]));
    for id in [&*id, "t1"] {
        assert_eq!(get(&client, &stranger, id).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
    }
    let intrusion =
        client.send_message(&stranger, message("go").with_context_id("of-t1").into()).await;
    assert_eq!(intrusion.unwrap_err().kind(), ErrorKind::InvalidParams);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_direct_answer_completes_the_task_and_is_kept_encrypted() {
    let (mut gateway, puppet, client) = scene(&[], &[]).await;
    let id = held(&puppet, &client, &Call::default(), message("message")).await.id;
    puppet.stage().holds_answers = false;
    in_state(&client, &id, TaskState::Completed).await;
    let late = |receipt: &Value| {
        receipt["state"] == "TASK_STATE_COMPLETED" && receipt["operation"] == "SendMessage"
    };
    eventually("the late answer has a receipt", async || {
        receipts_of(&gateway, &id).into_iter().find(late)
    })
    .await;
    gateway.crash_and_restart();
    let client = gateway.client("a", JSON_RPC);
    let task = get(&client, &Call::default(), &id).await.unwrap();
    assert_eq!(answer::message(&task).unwrap().text(), "t1");
    let more =
        client.send_message(&Call::default(), message("more").with_task_id(&id).into()).await;
    assert_eq!(more.unwrap_err().kind(), ErrorKind::UnsupportedOperation);
    for file in ["attache.db", "attache.db-wal"] {
        let bytes = std::fs::read(gateway.data().join(file)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("ROLE_AGENT"), "{file}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_whose_answer_was_lost_in_a_crash_fails_and_says_so() {
    let (mut gateway, puppet, client) = scene(&[], &[]).await;
    let sent = message("go");
    let id = held(&puppet, &client, &Call::default(), sent.clone()).await.id;
    gateway.crash_and_restart();
    let client = gateway.client("a", JSON_RPC);
    let task = in_state(&client, &id, TaskState::Failed).await;
    assert!(answer::message(&task).unwrap().text().contains("may have done the work"));
    assert_eq!(begin(&client, &Call::default(), sent).await, id);
    assert_eq!(puppet.stage().sends.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_reaches_the_agent_once_it_has_named_its_task() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    let call = Call::default();
    let task = held(&puppet, &client, &call, message("go")).await;
    let early =
        client.send_message(&call, message("more").with_context_id(&task.context_id).into()).await;
    assert!(early.unwrap_err().message().contains("wait for that task"));
    let cancel = || client.cancel_task(&call, CancelTaskRequest::default().with_id(&task.id));
    assert_eq!(cancel().await.unwrap().state(), &TaskState::Canceled);
    assert_eq!(cancel().await.unwrap_err().kind(), ErrorKind::TaskNotCancelable);
    puppet.stage().holds_answers = false;
    eventually("the agent is told", async || (puppet.stage().canceled == ["t1"]).then_some(()))
        .await;
    assert_eq!(get(&client, &call, &task.id).await.unwrap().state(), &TaskState::Canceled);
    assert_eq!(gateway.run(&["receipts", "list", "--task", "t1"]), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn delegate_answers_when_its_wait_runs_out_with_a_task_to_wait_for() {
    for streams in [true, false] {
        let (gateway, puppet) = (Gateway::start(&[]), Puppet::start(JSON_RPC, streams).await);
        gateway.add("a", &puppet.url, &[]);
        puppet.stage().holds_answers = true;
        let mcp = Mcp::anonymous(&gateway);
        let started =
            mcp.call("delegate", json!({"agent": "a", "text": "go", "waitSeconds": 1})).await;
        assert_eq!(started["state"], "TASK_STATE_SUBMITTED");
        puppet.stage().holds_answers = false;
        puppet.emit("t1", &[put("a", Part::text("at last")), status(TaskState::Completed)]);
        let done = mcp
            .call("get_task", json!({"agent": "a", "taskId": started["taskId"], "waitSeconds": 10}))
            .await;
        assert_eq!(
            (&done["taskId"], &done["contextId"]),
            (&started["taskId"], &started["contextId"])
        );
        assert_eq!(done["artifacts"][0]["parts"], json!([{"text": "at last"}]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_that_is_stopped_waits_for_the_answer_as_for_an_open_call() {
    let (mut gateway, puppet, client) = scene(&[], &[]).await;
    let id = held(&puppet, &client, &Call::default(), message("message")).await.id;
    gateway.begin_to_stop();
    let is_closed = async || {
        let error = get(&client, &Call::default(), "none").await.unwrap_err();
        (error.kind() == ErrorKind::Unavailable).then_some(())
    };
    eventually("the gateway stops listening", is_closed).await;
    puppet.stage().holds_answers = false;
    gateway.wait_for_exit();
    gateway.crash_and_restart();
    let task = get(&gateway.client("a", JSON_RPC), &Call::default(), &id).await.unwrap();
    assert_eq!(task.state(), &TaskState::Completed);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_comes_while_the_agent_is_disabled_is_kept() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    puppet.stage().script = story();
    let task = held(&puppet, &client, &Call::default(), message("go")).await;
    gateway.run(&["agent", "disable", "a"]);
    puppet.stage().holds_answers = false;
    let has_ended = |it: &Value| it["state"] == "TASK_STATE_COMPLETED";
    let ended = async || receipts_of(&gateway, &task.id).into_iter().find(has_ended);
    eventually("the send has its answer", ended).await;
    gateway.run(&["agent", "enable", "a"]);
    assert_eq!(in_state(&client, &task.id, TaskState::Completed).await.artifacts.len(), 3);
}
