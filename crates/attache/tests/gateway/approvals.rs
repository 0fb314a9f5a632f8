//! Requests that wait for a person.

use attache_protocol::*;
use attache_transport::{Agent, Call, Client};
use serde_json::{Value, json};

use crate::chains::{gateway_with, start};
use crate::harness::*;
use crate::mcp_client::{Mcp, each, words};
use crate::push::{LOOPBACK, Webhook};
use crate::rules::{refund, set_rules};
use crate::scripted::*;
use crate::spy::{Spy, refusal, say};
use crate::toolbox::Toolbox;

const LARGE: &str = "{name = 'large', when = 'data.exists(d, d.amount > 1000)', action = 'approve', message = 'Ask a manager.'}";

async fn ended(client: &Client, call: &Call, id: &str) -> Task {
    let read = async || {
        client
            .get_task(call, GetTaskRequest::default().with_id(id))
            .await
            .ok()
            .filter(|it| it.state().is_terminal())
    };
    eventually("the task ends", read).await
}

fn said(task: &Task) -> String {
    answer::message(task).unwrap().text()
}

fn waiting(gateway: &Gateway) -> Vec<String> {
    each(gateway.run(&["approvals", "list"]).as_array().unwrap(), "id")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_send_goes_on_under_its_id_in_every_dialect_after_a_crash() {
    let (mut gateway, puppet) = (Gateway::start(&LOOPBACK), Puppet::start(JSON_RPC, true).await);
    gateway.add_hosted("a", &puppet.url, &["--enforce"]);
    set_rules(&gateway, LARGE);
    puppet.stage().script = story();
    let (key, mut ids) = (gateway.key("ada", &["--quota", "12/month"]), Vec::new());
    for dialect in Dialect::ALL {
        let (client, call, sent) = (gateway.client("a", *dialect), as_caller(&key), refund("5000"));
        let task = task_of(client.send_message(&call, sent.clone().into()).await.unwrap());
        assert!(
            answer::awaits_approval(&task) && said(&task).contains("Ask a manager."),
            "{task:?}"
        );
        assert_eq!(task_of(client.send_message(&call, sent.into()).await.unwrap()).id, task.id);
        let streamed =
            rest(&mut client.send_streaming_message(&call, refund("5000").into()).await.unwrap())
                .await;
        assert_eq!(assembled(&streamed).0, TaskState::AuthRequired);
        ids.extend([task.id, streamed[0].ids().0.into()]);
    }
    gateway.crash_and_restart();
    assert_eq!((waiting(&gateway), puppet.stage().sends.len()), (ids.clone(), 0));
    let shown = gateway.run(&["approvals", "show", &ids[0]]);
    let expected =
        json!(["ada", [{"name": "large", "message": "Ask a manager."}], {"amount": 5000}]);
    assert_eq!(
        json!([shown["caller"], shown["rules"], shown["request"]["message"]["parts"][1]["data"]]),
        expected
    );

    let token = gateway.run(&["operator", "create", "boss", "--role", "approver"])["key"]
        .as_str()
        .unwrap()
        .to_owned();
    for (index, id) in ids.iter().enumerate() {
        let (client, call) = (gateway.client("a", Dialect::ALL[index / 2]), as_caller(&key));
        let (webhook, mut events) =
            (Webhook::start(false).await, subscribe(&client, &call, id).await);
        webhook.add_to(&gateway.client("a", JSON_RPC), &call, id).await;
        let start = take(&mut events, 1).await;
        let decision = gateway.run(&["approvals", "approve", id, "--admin-token", &token]);
        for seen in [[start, rest(&mut events).await].concat(), webhook.events().await] {
            assert_eq!(assembled(&seen), assembled(&story()));
            assert!(seen.iter().all(|event| event.ids().0 == id), "{seen:?}");
        }
        let closed = async || {
            Some(gateway.run(&["receipts", "show", decision["receiptId"].as_str().unwrap()]))
                .filter(|it| it["open"].is_null())
        };
        let receipt = eventually("its receipt", closed).await;
        assert_eq!(
            json!([receipt["approver"], receipt["caller"], receipt["taskId"], receipt["state"]]),
            json!(["boss", "ada", id, "TASK_STATE_COMPLETED"])
        );
    }
    assert_eq!((waiting(&gateway).len(), puppet.stage().sends.len()), (0, 12));
    assert_eq!(puppet.stage().sends[0].message.as_ref().unwrap().parts, refund("5000").parts);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_is_denied_expires_or_is_canceled_is_never_sent() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    set_rules(
        &gateway,
        &format!(
            "{LARGE}, {{name = 'quick', pattern = 'hurry', action = 'approve', expires = '1s'}}"
        ),
    );
    let call = Call::default();
    let [denied, canceled, expired] = [
        begin(&client, &call, refund("5000")).await,
        begin(&client, &call, refund("5000")).await,
        begin(&client, &call, message("hurry")).await,
    ];
    let reply = say(&gateway, "a", &call, message("go on").with_task_id(&denied)).await;
    assert!(reply.unwrap_err().message().contains("nobody has yet approved"));
    let decision = gateway.run(&["approvals", "deny", &denied, "--reason", "Not this month."]);
    client.cancel_task(&call, CancelTaskRequest::default().with_id(&canceled)).await.unwrap();
    for (id, state, why) in [
        (&denied, TaskState::Rejected, "Not this month."),
        (&canceled, TaskState::Canceled, "canceled"),
        (&expired, TaskState::Rejected, "expired"),
    ] {
        let task = ended(&client, &call, id).await;
        assert!(*task.state() == state && said(&task).contains(why), "{task:?}");
        assert!(text(&gateway.try_run(&["approvals", "approve", id])).contains("no request waits"));
    }
    let receipt = gateway.run(&["receipts", "show", decision["receiptId"].as_str().unwrap()]);
    assert_eq!(
        json!([
            receipt["approver"],
            receipt["state"],
            receipt["upstream"],
            receipt["rules"][0]["name"]
        ]),
        json!(["admin", "TASK_STATE_REJECTED", null, "large"])
    );
    assert_eq!(gateway.run(&["changes"])[0]["action"], "approval.deny");
    assert!(waiting(&gateway).is_empty() && puppet.stage().sends.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn many_approvers_and_a_crash_send_a_request_once() {
    let (mut gateway, puppet, client) = scene(&[], &[]).await;
    set_rules(&gateway, LARGE);
    let id = begin(&client, &Call::default(), refund("5000")).await;
    puppet.stage().holds_answers = true;
    let token = format!(
        "Bearer {}",
        std::fs::read_to_string(gateway.data().join("admin.token")).unwrap().trim()
    );
    let (url, headers) =
        (format!("{}/api/v1/approvals/{id}/approve", gateway.url), [("authorization", &*token)]);
    let answers =
        futures_util::future::join_all((0..8).map(|_| http("POST", &url, &headers, ""))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status.is_success()).count(), 1);
    puppet.has_had(1).await;
    gateway.crash_and_restart();
    let task = ended(&gateway.client("a", JSON_RPC), &Call::default(), &id).await;
    assert!(
        *task.state() == TaskState::Failed && said(&task).contains("may have done the work"),
        "{task:?}"
    );
    assert_eq!((waiting(&gateway).len(), puppet.stage().sends.len()), (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_request_is_sent_only_if_its_caller_still_may() {
    let (gateway, agent) = gateway_with(&["a", "planner"]).await;
    let (ada, bot) = (gateway.key("ada", &[]), gateway.key("bot", &["--for-agent", "planner"]));
    let first = start(&gateway, ("planner", &agent), as_caller(&ada)).await;
    set_rules(&gateway, LARGE);
    let client = gateway.client("a", JSON_RPC);
    let hold = async |call: Call| begin(&client, &call, refund("5000")).await;
    let approve = |id: &str| text(&gateway.try_run(&["approvals", "approve", id]));

    let revoked = hold(as_caller(&gateway.key("gone", &[]))).await;
    gateway.run(&["key", "revoke", "gone"]);
    gateway.key("gone", &[]);
    assert!(approve(&revoked).contains("no request waits"));

    let (acting, beneath) = (hold(first.child(&bot)).await, hold(first.child(&bot)).await);
    assert_eq!(gateway.run(&["approvals", "show", &acting])["onBehalfOf"], "ada");
    gateway.run(&["agent", "disable", "a"]);
    assert!(approve(&acting).contains("still waits"));
    gateway.run(&["agent", "enable", "a"]);
    let receipt = gateway.run(&["approvals", "approve", &acting])["receiptId"].clone();
    let receipt = gateway.run(&["receipts", "show", receipt.as_str().unwrap()]);
    assert_eq!(json!([receipt["onBehalfOf"], receipt["parent"]]), json!(["ada", first.receipt]));
    ended(&client, &as_caller(&bot), &acting).await;
    gateway.run(&["agent", "cancel", "planner", &first.task]);
    assert_eq!(ended(&client, &as_caller(&bot), &beneath).await.state(), &TaskState::Canceled);

    let (forbidden, moved) = (hold(as_caller(&ada)).await, hold(as_caller(&bot)).await);
    set_rules(
        &gateway,
        "{name = 'a', when = 'caller.name == \"ada\"', action = 'deny', message = 'Not Ada.'}",
    );
    assert!(approve(&forbidden).contains("Not Ada."));
    assert_eq!(ended(&client, &as_caller(&ada), &forbidden).await.state(), &TaskState::Rejected);
    gateway.run(&["agent", "update", "a", "--url", &demo_agent(&[JSON_RPC]).await]);
    assert!(approve(&moved).contains("another address"));
    assert_eq!(agent.take_sends().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_reply_reaches_its_task_with_the_callers_credential_and_is_stored_encrypted() {
    let (gateway, agent) = (Gateway::start(&[]), Spy::start().await);
    gateway.add("a", &agent.url, &["--forward-auth"]);
    set_rules(&gateway, "{name = 'a', pattern = 'marmalade', action = 'approve'}");
    let (client, call) = (gateway.client("a", JSON_RPC), bearing("Bearer of-ada"));
    let asking = say(&gateway, "a", &call, message("ask")).await.unwrap();
    let held =
        say(&gateway, "a", &call, message("marmalade").with_task_id(&asking.id)).await.unwrap();
    assert!(held.id != asking.id && held.context_id == asking.context_id);
    let stored = crate::callers::stored_bytes(gateway.data());
    assert!(
        stored.contains(&held.id)
            && !stored.contains("of-ada")
            && !stored.contains("\"text\":\"marmalade")
    );
    agent.heard();
    gateway.run(&["approvals", "approve", &held.id]);
    eventually("the send", async || {
        agent.heard().contains("authorization: Bearer of-ada").then_some(())
    })
    .await;
    for id in [&held.id, &asking.id] {
        assert_eq!(ended(&client, &call, id).await.artifacts[0].parts, [Part::text("marmalade")]);
    }
    let stranger = as_caller(&gateway.key("bob", &[]));
    assert_eq!(
        refusal(client.get_task(&stranger, GetTaskRequest::default().with_id(&held.id)).await),
        ErrorKind::TaskNotFound
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approver_can_decide_and_do_nothing_else_and_a_reader_sees_no_request() {
    let gateway = Gateway::start(&[]);
    let token = |role| {
        format!(
            "Bearer {}",
            gateway.run(&["operator", "create", role, "--role", role])["key"].as_str().unwrap()
        )
    };
    let (approver, reader) = (token("approver"), token("read-only"));
    let ask = async |method: &str, path: &str, token: &str| {
        http(
            &method.to_uppercase(),
            &format!("{}{path}", gateway.url),
            &[("authorization", token)],
            "",
        )
        .await
    };
    let described: Value =
        serde_json::from_slice(&ask("get", "/api/v1/openapi.json", &reader).await.body).unwrap();
    for (path, methods) in described["paths"]
        .as_object()
        .unwrap()
        .iter()
        .chain([(&"/metrics".into(), &json!({"get": {}}))])
    {
        for method in methods.as_object().unwrap().keys() {
            let (route, is_approvers) = (
                path.replace(['{', '}'], ""),
                path.contains("/approvals")
                    || path.ends_with("/sessions")
                    || path.contains("/sign-in"),
            );
            assert_eq!(
                ask(method, &route, &approver).await.status != 403,
                is_approvers,
                "{method} {path}"
            );
            if path.contains("/approvals/") {
                assert_eq!(ask(method, &route, &reader).await.status, 403);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_call_waits_with_progress_and_its_result_can_be_fetched_later() {
    let ((gateway, _agent), toolbox) = (gateway_with(&["a"]).await, Toolbox::start().await);
    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box"]);
    set_rules(
        &gateway,
        &format!("{LARGE}, {{name = 'shred', when = 'tool == \"shred\"', action = 'approve'}}"),
    );
    let mcp = Mcp::caller(&gateway, "ada", &[]);
    let decide = async |verb: &str| {
        let id = eventually("it waits", async || waiting(&gateway).pop()).await;
        let request = gateway.run(&["approvals", "show", &id])["request"].clone();
        gateway.run(&["approvals", verb, &id]);
        (id, request)
    };
    let params =
        json!({"name": "box__shred", "arguments": {"text": "x"}, "_meta": {"progressToken": 1}});
    let (messages, (id, request)) =
        tokio::join!(mcp.messages("tools/call", params), decide("approve"));
    assert!(messages[0]["params"]["message"].as_str().unwrap().contains("waiting for approval"));
    assert_eq!(
        (&messages.last().unwrap()["result"]["structuredContent"], request),
        (&json!({"count": 1}), json!({"text": "x"}))
    );
    let about = json!({"agent": "box", "taskId": id});
    assert_eq!(mcp.call("get_task", about.clone()).await, json!({"count": 1}));
    assert!(Mcp::anonymous(&gateway).fail("get_task", about).await.contains("TaskNotFoundError"));

    let (said, _) = tokio::join!(mcp.fail("box__shred", json!({})), decide("deny"));
    assert!(said.contains("denied"), "{said}");
    let cancel = async {
        let about = json!({"agent": "box", "taskId": eventually("it waits", async || waiting(&gateway).pop()).await});
        assert!(mcp.fail("get_task", about.clone()).await.contains("call get_task with"));
        mcp.call("cancel_task", about).await
    };
    assert!(tokio::join!(mcp.fail("box__shred", json!({})), cancel).0.contains("canceled"));
    assert_eq!(toolbox.heard("tools/call").len(), 1);

    let large =
        |seconds: u32| json!({"agent": "a", "data": {"amount": 5000}, "waitSeconds": seconds});
    let (done, _) = tokio::join!(mcp.call("delegate", large(50)), decide("approve"));
    assert_eq!(done["state"], "TASK_STATE_COMPLETED");
    let said = words(&mcp.respond("delegate", large(0)).await);
    assert!(said.contains("waiting for approval") && said.contains("call get_task with"), "{said}");
}
