//! MCP servers and clients that bend the specification, and its rarer corners.

use serde_json::{Value, json};

use crate::card_site::BY_HAND;
use crate::harness::*;
use crate::mcp_client::{Mcp, each, words};
use crate::mcp_servers::scene;
use crate::toolbox::{Toolbox, tool};

async fn serving(tools: Vec<Value>) -> (Gateway, Toolbox, Value) {
    let (gateway, server) = (Gateway::start(&BY_HAND), Toolbox::start().await);
    server.shelf().tools = tools;
    let contract = gateway.run(&["mcp", "add", &server.url, "--name", "box"]);
    (gateway, server, contract)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_with_a_bad_schema_is_repaired_or_left_out() {
    let (gateway, _server, contract) = serving(vec![
        json!({"name": "bare"}),
        json!({"name": "text", "inputSchema": {"type": "string"}}),
        json!({"name": "untyped", "description": null, "inputSchema": {"properties": {"a": true}}}),
    ])
    .await;
    let listed = Mcp::anonymous(&gateway).relayed_tools().await;
    let object = json!({"properties": {"a": {}}, "type": "object"});
    assert_eq!(
        listed,
        [
            json!({"name": "box__bare", "inputSchema": {"type": "object"}}),
            json!({"name": "box__untyped", "inputSchema": object})
        ]
    );
    let warnings = contract["warnings"].to_string();
    assert!(["bare", "text", "untyped"].iter().all(|name| warnings.contains(name)), "{warnings}");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_name_is_safe_distinct_and_stable() {
    let long = |end: &str| format!("{}{end}", "x".repeat(62));
    let names =
        ["notes.read".into(), "notes_read".into(), "notes/read".into(), long("a"), long("b")];
    let (mut gateway, server, _) = serving(names.iter().map(|it| tool(it, "")).collect()).await;
    let listed = each(&Mcp::anonymous(&gateway).relayed_tools().await, "name");
    gateway.crash_and_restart();
    let client = Mcp::anonymous(&gateway);
    assert_eq!(each(&client.relayed_tools().await, "name"), listed);
    for name in &listed {
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        assert!(name.len() <= 64 && name.chars().all(is_safe), "{name}");
        client.call(name, json!({})).await;
    }
    client.call("box__notes.read", json!({})).await;
    let mut called = each(server.heard("tools/call").iter().map(|it| &it.1["params"]), "name");
    assert_eq!(called.pop().unwrap(), "notes.read");
    assert!(names.iter().all(|name| called.contains(name)), "{called:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_is_lost_with_400_is_replaced() {
    let (_gateway, server, client) = scene(&[]).await;
    server.shelf().misreports_lost_sessions = true;
    for _ in 0..2 {
        assert_eq!(client.call("box__count", json!({})).await["count"], 1);
        server.shelf().sessions.clear();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_ends_at_an_empty_or_a_repeated_cursor() {
    let (gateway, server) = (Gateway::start(&BY_HAND), Toolbox::start().await);
    for (name, cursor) in [("empty", ""), ("same", "2"), ("first", "0")] {
        server.shelf().last_cursor = Some(cursor);
        let contract = gateway.run(&["mcp", "add", &server.url, "--name", name]);
        assert_eq!(each(contract["tools"].as_array().unwrap(), "name"), ["act", "count", "shred"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_servers_own_requests_are_answered_and_its_stream_is_resumed() {
    let (_gateway, server, client) = scene(&[]).await;
    assert_eq!(words(&client.respond("box__act", json!({"text": "ping"})).await), "pinged");
    let answer = async |id: &str| {
        let find = async || server.shelf().heard.iter().find(|it| it.1["id"] == id).cloned();
        eventually("an answer", find).await.1
    };
    assert_eq!(answer("a").await["result"], json!({}));
    assert_eq!(answer("b").await["result"], json!({"roots": []}));
    assert_eq!(answer("c").await["error"]["code"], -32601);
    assert_eq!(words(&client.respond("box__act", json!({"text": "pause"})).await), "resumed");
    assert_eq!(server.heard("tools/call").len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_argument_counts_as_absent() {
    let (_gateway, _server, client) = scene(&[]).await;
    let empty = json!({"query": "destroy", "kind": "", "tier": "", "auth": "", "limit": ""});
    assert_eq!(client.call("search_agents", empty).await["agents"][0]["name"], "box");
    let empty = json!({"agent": "", "state": "", "pageToken": ""});
    assert_eq!(client.call("list_tasks", empty).await["tasks"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_is_taken_only_at_the_revision_that_has_them() {
    let (_gateway, _server, mut client) = scene(&[]).await;
    let batch = json!([
        {"jsonrpc": "2.0", "id": 1, "method": "ping"},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "box__count"}},
    ]);
    assert_eq!(client.send("POST", &batch).await.status, 400);
    client.revision = "2025-03-26";
    let answers: Vec<Value> =
        serde_json::from_slice(&client.send("POST", &batch).await.body).unwrap();
    assert_eq!((answers.len(), &answers[0]["id"], words(&answers[1])), (2, &json!(1), "1".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_cannot_ask_its_client_still_runs_in_the_clients_session() {
    let (gateway, _server, client) = scene(&[]).await;
    let rules = gateway.data().join("rules.toml");
    std::fs::write(
        &rules,
        "rules = [{name = 'a', when = 'tool == \"shred\"', action = 'approve'}]",
    )
    .unwrap();
    gateway.run(&["rules", "set", rules.to_str().unwrap()]);
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize",
        "params": {"protocolVersion": "2025-03-26", "capabilities": {"elicitation": {}}}});
    let session = client.send("POST", hello).await.headers["mcp-session-id"].clone();
    let mut client = client.with("mcp-session-id", session.to_str().unwrap());
    client.revision = "2025-03-26";
    assert_eq!(words(&client.respond("box__count", json!({})).await), "1");

    let batch = json!([{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "box__count"}}]);
    let answers: Value = serde_json::from_slice(&client.send("POST", batch).await.body).unwrap();
    assert_eq!(words(&answers[0]), "2");

    let approve = async {
        let waiting =
            async || gateway.run(&["approvals", "list"])[0]["id"].as_str().map(String::from);
        gateway.run(&["approvals", "approve", &eventually("an approval", waiting).await]);
    };
    assert_eq!(words(&tokio::join!(client.respond("box__shred", json!({})), approve).0), "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_harness_can_search_tools_in_place_of_listing_them() {
    let (gateway, _server, client) = scene(&["--extended-skill", "act"]).await;
    let client = client.query("tools=search");
    assert_eq!(client.relayed_tools().await, [] as [Value; 0]);
    let found = client.call("search_tools", json!({"query": "destroy a document"})).await;
    assert_eq!(found["tools"][0]["name"], "box__shred");
    let hidden = client.call("search_tools", json!({"query": "does what its text says"})).await;
    assert!(!hidden.to_string().contains("box__act"), "{hidden}");
    assert_eq!(client.call("call_tool", json!({"name": "box__shred"})).await["count"], 1);
    assert_eq!(gateway.run(&["mcp", "search", "counting"])[0]["tool"]["name"], "box__count");
}
