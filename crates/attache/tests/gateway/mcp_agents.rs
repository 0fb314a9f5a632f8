//! Agents through the fixed tools of `/mcp`.

use attache::demo;
use attache_protocol::*;
use attache_transport::Events;
use attache_transport::internal::Reply;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::card_site::{Site, card, with};
use crate::harness::*;
use crate::mcp_client::{Mcp, each, receipt, words};
use crate::puppet::six_agents;
use crate::spy::Spy;

async fn scene(flags: &[&str]) -> (Gateway, Spy, Mcp) {
    let (gateway, spy) = (Gateway::start(&[]), Spy::start().await);
    gateway.add("demo", &spy.url, flags);
    let client = Mcp::caller(&gateway, "ann", &[]);
    (gateway, spy, client)
}

fn saying(text: &str) -> Value {
    json!({"agent": "demo", "text": text})
}

fn about(task: &Value) -> Value {
    json!({"agent": task["agent"], "taskId": task["taskId"]})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_is_answered_in_every_dialect() {
    let gateway = Gateway::start(&[]);
    let client = Mcp::anonymous(&gateway);
    for (name, dialect, _puppet) in six_agents(&gateway, &[]).await {
        let asked = client.respond("delegate", json!({"agent": name, "text": "ask"})).await;
        let task = &asked["result"]["structuredContent"];
        assert_eq!(task["state"], "TASK_STATE_INPUT_REQUIRED", "{dialect}: {asked}");
        let how = format!(r#"call delegate with {{"agent":"{name}","taskId":{}"#, task["taskId"]);
        assert!(words(&asked).starts_with("which one?") && words(&asked).contains(&how), "{asked}");

        let done = client.respond("delegate", with(&about(task), "text", json!("blue"))).await;
        assert_eq!(done["result"]["content"][0], json!({"type": "text", "text": "blue"}));
        let receipt = receipt(&gateway, &done);
        assert_eq!(receipt["id"], done["result"]["structuredContent"]["receiptId"]);
        assert_eq!(receipt["inbound"], json!({"binding": "MCP", "version": "2025-11-25"}));
        assert_eq!(
            receipt["upstream"],
            json!({"binding": dialect.binding, "version": dialect.version})
        );
        assert_eq!(
            (&receipt["taskId"], &receipt["state"]),
            (&task["taskId"], &json!("TASK_STATE_COMPLETED"))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_outlives_the_wait_and_is_its_callers_alone() {
    let (gateway, _spy, ann) = scene(&[]).await;
    let task = ann.call("delegate", with(&saying("slow"), "waitSeconds", json!(0))).await;
    assert!(task["next"].as_str().unwrap().contains("get_task"), "{task}");
    let later = ann.call("get_task", with(&about(&task), "waitSeconds", json!(0.3))).await;
    assert_eq!(later["state"], "TASK_STATE_WORKING");
    let detail = async || {
        let receipt = gateway.run(&["receipts", "show", later["receiptId"].as_str().unwrap()]);
        receipt["detail"].as_str().map(String::from)
    };
    assert!(eventually("the receipt closes", detail).await.ends_with("the task goes on"));

    let bob = Mcp::caller(&gateway, "bob", &[]);
    let waiting = with(&about(&task), "waitSeconds", json!(1));
    let follow_up = with(&about(&task), "text", json!("mine"));
    for (tool, arguments) in [
        ("get_task", about(&task)),
        ("get_task", waiting),
        ("cancel_task", about(&task)),
        ("delegate", follow_up),
    ] {
        assert!(bob.fail(tool, arguments).await.starts_with("TaskNotFoundError"), "{tool}");
    }
    for arguments in [json!({}), json!({"agent": "demo"})] {
        assert_eq!(bob.call("list_tasks", arguments.clone()).await["totalSize"], 0);
        let listed = ann.call("list_tasks", arguments).await;
        assert_eq!(
            (&listed["totalSize"], &listed["tasks"][0]["taskId"]),
            (&json!(1), &task["taskId"])
        );
    }
    let finished = json!({"state": "TASK_STATE_COMPLETED"});
    assert_eq!(ann.call("list_tasks", finished).await["tasks"], json!([]));
    assert_eq!(ann.call("cancel_task", about(&task)).await["state"], "TASK_STATE_CANCELED");
    assert!(ann.fail("get_task", about(&task)).await.contains("canceled"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_wait_gets_the_whole_result_with_or_without_streams() {
    let gateway = Gateway::start(&[]);
    let (listener, url) = listen().await;
    let options = demo::Options { streaming: false, ..Default::default() };
    tokio::spawn(demo::serve(listener, options, std::future::pending()));
    gateway.add("streams", &demo_agent(&[JSON_RPC]).await, &[]);
    gateway.add("polled", &url, &[]);
    gateway.add("bare", &url, &["--no-fill"]);
    let client = Mcp::caller(&gateway, "ann", &["--concurrency", "2"]);
    let whole: String = (0..20).map(|index| format!("chunk {index}")).collect();
    for agent in ["streams", "polled", "bare"] {
        let work = json!({"agent": agent, "text": "stream 20"});
        let at_once = client.call("delegate", work.clone()).await;
        let begun = client.call("delegate", with(&work, "waitSeconds", json!(0))).await;
        let waiting = with(&about(&begun), "waitSeconds", json!(12));
        let (waited, again) = (
            client.call("get_task", waiting.clone()).await,
            client.call("get_task", waiting).await,
        );
        for task in [at_once, waited, again] {
            assert_eq!(task["state"], "TASK_STATE_COMPLETED", "{agent}");
            assert_eq!(task["artifacts"][0]["parts"], json!([{"text": whole}]), "{agent}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_comes_before_the_result_and_only_rises() {
    let (_gateway, _spy, client) = scene(&[]).await;
    let params = json!({"name": "delegate", "arguments": saying("stream 5"), "_meta": {"progressToken": "p"}});
    let mut messages = client.messages("tools/call", params).await;
    assert_eq!(messages.pop().unwrap()["result"]["isError"], false);
    assert!(
        each(messages.iter().map(|note| &note["params"]), "message")
            .concat()
            .contains("is working")
    );
    for (index, note) in messages.iter().enumerate() {
        assert_eq!(note["params"]["progressToken"], "p");
        assert_eq!(note["params"]["progress"].as_f64(), Some(index as f64 + 1.0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parts_become_the_matching_content() {
    let (_gateway, _spy, client) = scene(&[]).await;
    let files = json!([
        {"base64": "iVBO\nRw==", "mediaType": "image/png"},
        {"base64": "AAE=", "mediaType": "audio/wav"},
        {"base64": "/w==", "mediaType": "application/pdf", "filename": "a.pdf"},
        {"text": "a,b", "mediaType": "text/csv", "filename": "a.csv", "url": null},
        {"url": "s3://bucket/big.zip", "filename": "big.zip"},
    ]);
    let arguments = json!({"agent": "demo", "text": "echo", "data": {"n": 9007199254740993_u64}, "files": files});
    let result = client.respond("delegate", arguments).await["result"].clone();
    let expected = json!([
        {"type": "text", "text": "echo"},
        {"type": "text", "text": r#"{"n":9007199254740993}"#},
        {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
        {"type": "audio", "data": "AAE=", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "attachment:///a.pdf", "mimeType": "application/pdf", "blob": "/w=="}},
        {"type": "resource", "resource": {"uri": "attachment:///a.csv", "mimeType": "text/csv", "text": "a,b"}},
        {"type": "resource_link", "uri": "s3://bucket/big.zip", "name": "big.zip"},
    ]);
    assert_eq!(json!(result["content"].as_array().unwrap()[..7]), expected);
    assert_eq!(
        result["structuredContent"]["artifacts"][0]["parts"][1]["data"]["n"],
        9007199254740993_u64
    );

    let direct = client.call("delegate", saying("message back")).await;
    assert_eq!(direct["message"]["parts"], json!([{"text": "message back"}]));
    let private = with(&saying("echo"), "files", json!([{"url": "file:///etc/passwd"}]));
    assert!(client.fail("delegate", private).await.contains("file URL"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_artifact_is_read_in_pieces_without_loss() {
    let (_gateway, _spy, client) = scene(&[]).await;
    let mut random = fastrand::Rng::with_seed(8);
    let text: String = (0..30_000).map(|_| ['a', 'é', '漢', '🙂'][random.usize(..4)]).collect();
    let file: Vec<u8> = (0..(3 << 20) + 1000).map(|_| random.u8(..)).collect();
    let files = json!([{"base64": STANDARD.encode(&file), "mediaType": "image/png"}]);
    let mut response =
        client.respond("delegate", json!({"agent": "demo", "text": text, "files": files})).await;
    let (mut read, mut pieces) = (Vec::new(), 0);
    loop {
        let (task, blocks) =
            (&response["result"]["structuredContent"], &response["result"]["content"]);
        for block in blocks.as_array().unwrap().split_last().unwrap().1 {
            read.extend(match block["text"].as_str() {
                Some(text) => text.into(),
                None => STANDARD.decode(block["resource"]["blob"].as_str().unwrap()).unwrap(),
            });
        }
        assert!(words(&response).len() < 25_000);
        pieces += 1;
        let Some(offset) = task["artifacts"][0].get("nextOffset") else { break };
        let more = with(&with(&about(task), "artifactId", json!("echo")), "offset", offset.clone());
        assert!(words(&response).contains(&more.to_string()), "the result says how to read on");
        response = client.respond("get_task", more).await;
    }
    assert!(read == [text.as_bytes(), &file].concat());
    assert_eq!(pieces, 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn failures_are_tool_errors_and_a_wish_for_authorization_is_not() {
    let (_gateway, spy, client) = scene(&[]).await;
    assert!(client.fail("delegate", saying("fail")).await.starts_with("failed on request"));
    let crashed = client.respond("delegate", saying("crash")).await;
    assert_eq!(crashed["result"]["isError"], true);
    assert!(crashed["result"]["structuredContent"]["taskId"].is_string(), "{crashed}");

    spy.answer(|_, _| {
        let said = Message::agent("m", [Part::text("Log in first")]);
        let status = TaskStatus::now(TaskState::AuthRequired).with_message(said);
        let task = Task::default().with_id("t").with_context_id("c").with_status(status);
        Some(Ok(Reply::Stream(Events::from_iter([Event::Task(task).into()]))))
    });
    let task = client.call("delegate", saying("pay")).await;
    assert_eq!(task["message"]["parts"][0]["text"], "Log in first");
    assert!(task["next"].as_str().unwrap().contains("authorization"), "{task}");
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_arguments_name_their_field_and_leave_a_receipt() {
    let (gateway, spy, client) = scene(&[]).await;
    let task = about(&client.call("delegate", saying("echo")).await);
    spy.heard();
    let delegating = |field, value| ("delegate", with(&saying("hi"), field, value));
    let cases = [
        ("'text'", ("delegate", json!({"agent": "demo"}))),
        ("'text'", delegating("text", json!(""))),
        ("'text'", delegating("text", json!(7))),
        ("'waitSeconds'", delegating("waitSeconds", json!("soon"))),
        ("'waitSeconds'", delegating("waitSeconds", json!(-1))),
        ("'task_id'", delegating("task_id", json!("t"))),
        ("'files/0'", delegating("files", json!([{}]))),
        ("'files/0/base64'", delegating("files", json!([{"base64": "!"}]))),
        ("'files/0/url'", delegating("files", json!([{"url": 1}]))),
        ("'extensions'", delegating("extensions", json!(["a\nb"]))),
        ("contextId", delegating("contextId", json!("a\u{0}"))),
        ("'agent'", delegating("agent", json!("nobody"))),
        ("'agent'", ("describe_agent", json!({}))),
        ("'tier'", ("search_agents", json!({"tier": "gold"}))),
        ("'taskId'", ("cancel_task", json!({"agent": "demo"}))),
        ("'offset'", ("get_task", with(&task, "offset", json!(1.0)))),
        ("'pageSize'", ("list_tasks", json!({"pageSize": 101}))),
    ];
    for (field, (tool, arguments)) in cases {
        let response = client.respond(tool, arguments).await;
        assert_eq!(response["result"]["isError"], true, "{response}");
        assert!(words(&response).contains(field), "{field}: {response}");
        assert_eq!(receipt(&gateway, &response)["upstream"], Value::Null);
    }
    assert_eq!(spy.heard(), "");
    let unknown = with(&task, "artifactId", json!("other"));
    assert!(client.fail("get_task", unknown).await.contains("'artifactId'"));
}

#[tokio::test(flavor = "multi_thread")]
async fn search_and_manifests_keep_to_the_callers_rights() {
    let gateway = Gateway::start(&[]);
    let site = Site::with_card(&card(&demo_agent(&[JSON_RPC]).await)).await;
    gateway.add("billing", &site.url, &["--extended-skill", "refund"]);
    gateway.add("other", &site.url, &[]);
    gateway.run(&["agent", "approve", "other"]);
    let cases = [
        ("all", vec![], vec!["other"]),
        ("deep", vec!["--disclose", "extended"], vec!["other", "billing"]),
        ("one", vec!["--disclose", "extended", "--agent", "billing"], vec!["billing"]),
        ("wary", vec!["--disclose", "extended", "--min-tier", "trusted"], vec!["other"]),
    ];
    for (name, flags, expected) in cases {
        let client = Mcp::caller(&gateway, name, &flags);
        let found = client.call("search_agents", json!({"query": "refunds", "limit": 5.0})).await;
        assert_eq!(each(found["agents"].as_array().unwrap(), "name"), expected, "{name}");
        let described = client.respond("describe_agent", json!({"agent": "billing"})).await;
        assert_eq!(words(&described).contains("refund"), expected.contains(&"billing"), "{name}");
        assert_eq!(words(&described).starts_with("AgentNotFoundError"), name == "wary");
        assert_eq!(receipt(&gateway, &described)["tool"], "describe_agent");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_agents_own_token_is_forwarded() {
    let (gateway, spy, ann) = scene(&["--forward-auth"]).await;
    ann.call("delegate", saying("echo")).await;
    assert!(!spy.heard().contains("authorization"));
    let key = gateway.key("bob", &[]);
    let bob =
        Mcp::anonymous(&gateway).with("attache-key", &key).with("authorization", "Bearer bobs");
    let bob = bob.with("attache-forward-to", "other");
    bob.call("delegate", saying("echo")).await;
    bob.call("list_tasks", json!({})).await;
    assert!(!spy.heard().contains("bobs"), "the token is for another agent");
    let bob = bob.with("attache-forward-to", "third, demo");
    bob.call("delegate", saying("echo")).await;
    let heard = spy.heard();
    assert!(heard.contains("authorization: Bearer bobs") && !heard.contains(&key), "{heard}");
}
