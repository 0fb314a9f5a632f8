//! `/mcp` as HTTP: who gets in, what broken requests get, and how Hermes approaches a gateway.

use serde_json::{Value, json};

use crate::harness::*;
use crate::mcp_client::{Mcp, each};

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

#[tokio::test(flavor = "multi_thread")]
async fn strangers_and_other_sites_are_kept_out_and_floods_are_cut_off() {
    let gateway = Gateway::start(&["--anonymous", "deny"]);
    let ann = || Mcp::caller(&gateway, &format!("c{}", fastrand::u32(..)), &[]);
    assert_eq!(ann().send("POST", PING).await.status, 200);
    for (name, value) in [("origin", "https://evil.example"), ("host", "evil.example")] {
        assert_eq!(ann().with(name, value).send("POST", PING).await.status, 403, "{name}");
    }
    let refused = Mcp::anonymous(&gateway).send("POST", PING).await;
    assert_eq!(refused.status, 401);
    assert!(refused.headers.contains_key("www-authenticate"));
    let receipt =
        gateway.run(&["receipts", "show", refused.headers["attache-receipt"].to_str().unwrap()]);
    assert_eq!(
        (&receipt["caller"], &receipt["error"]["name"]),
        (&Value::Null, &json!("UnauthenticatedError"))
    );

    let wrong = Mcp::anonymous(&gateway).with("authorization", "Bearer wrong");
    eventually("the flood is cut off", async || {
        let batch =
            futures_util::future::join_all((0..100).map(|_| wrong.send("POST", PING))).await;
        batch.iter().any(|answer| answer.status == 429).then_some(())
    })
    .await;
    assert_eq!(ann().send("POST", PING).await.status, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_callers_rate_limit_holds_for_every_tool() {
    let gateway = Gateway::start(&["--demo"]);
    let client = Mcp::caller(&gateway, "ann", &["--rate", "1"]);
    client.call("search_agents", json!({})).await;
    let work = json!({"agent": "modern", "text": "hi"});
    for (tool, arguments) in [("search_agents", json!({})), ("delegate", work), ("a__b", json!({}))]
    {
        let refusal = client.fail(tool, arguments).await;
        assert!(
            refusal.starts_with("RateLimitedError") && refusal.contains("try again in"),
            "{refusal}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_revision_is_spoken_and_the_tools_do_not_grow_with_the_agents() {
    let (empty, full) = (Gateway::start(&[]), Gateway::start(&["--demo"]));
    let list = async |gateway| Mcp::anonymous(gateway).messages("tools/list", json!({})).await;
    let listed = list(&full).await;
    assert_eq!(listed, list(&empty).await);
    let fixed =
        ["search_agents", "describe_agent", "delegate", "get_task", "list_tasks", "cancel_task"];
    assert_eq!(each(listed[0]["result"]["tools"].as_array().unwrap(), "name"), fixed);

    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let params = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
        let headers = [("content-type", "application/json")];
        let answer =
            http("POST", &format!("{}/mcp", full.url), &headers, request.to_string()).await;
        let answer: Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(answer["result"]["protocolVersion"], revision);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn broken_requests_get_an_error_that_says_why() {
    let gateway = Gateway::start(&["--max-message-bytes", "4096", "--max-depth", "20"]);
    let client = Mcp::anonymous(&gateway);
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(30), "]".repeat(30));
    let cases = [
        ("{".to_owned(), 400, "-32700"),
        (String::new(), 400, "-32700"),
        (format!("[{PING}]"), 400, "batch"),
        (r#"{"hello":1}"#.to_owned(), 400, "-32600"),
        (deep, 400, "20"),
        (" ".repeat(5000), 413, "4096"),
        (format!("\u{feff}{PING}\r\n"), 200, "result"),
    ];
    for (body, status, words) in cases {
        let answer = client.send("POST", &body).await;
        let said = String::from_utf8_lossy(&answer.body);
        assert!(
            answer.status == status && said.contains(words),
            "{body:.40}: {} {said}",
            answer.status
        );
    }
    for tool in ["nothing", "no__thing", "__"] {
        assert_eq!(client.respond(tool, json!({})).await["error"]["code"], -32602, "{tool}");
    }
}

/// Hermes gives up on an endpoint whose HEAD or GET succeeds with a type that is not MCP's.
#[tokio::test(flavor = "multi_thread")]
async fn hermes_finds_no_web_page_at_the_endpoint() {
    let gateway = Gateway::start(&[]);
    for method in ["HEAD", "GET", "DELETE"] {
        let answer =
            Mcp::anonymous(&gateway).with("accept", "text/html, */*").send(method, "").await;
        assert_eq!(answer.status, 405);
        assert_eq!(answer.headers["content-type"], "application/json");
        assert_eq!(answer.headers["allow"], "POST");
    }
}

/// Hermes asks for the card with no version, takes its first JSON-RPC interface, speaks 1.0 to it
/// with a context id of its own, and reads the first artifact or else the status message.
#[tokio::test(flavor = "multi_thread")]
async fn hermes_talks_to_an_old_grpc_agent_and_can_find_a_task_that_it_gave_up_on() {
    let gateway = Gateway::start(&["--demo", "--anonymous", "deny"]);
    let token = format!("Bearer {}", gateway.key("hermes", &[]));
    let card = format!("{}/agents/legacy/.well-known/agent-card.json", gateway.url);
    let card = http("GET", &card, &[("authorization", &token)], "").await;
    let card: Value = serde_json::from_slice(&card.body).unwrap();
    let mut interfaces = card["supportedInterfaces"].as_array().unwrap().iter();
    let first = interfaces.find(|interface| interface["protocolBinding"] == "JSONRPC").unwrap();
    assert_eq!(first["protocolVersion"], "1.0");

    let call = async |method: &str, params: Value| {
        let headers = [
            ("authorization", &*token),
            ("content-type", "application/json"),
            ("a2a-version", "1.0"),
        ];
        let request = json!({"jsonrpc": "2.0", "id": "task-1", "method": method, "params": params});
        let answer =
            http("POST", first["url"].as_str().unwrap(), &headers, request.to_string()).await;
        serde_json::from_slice::<Value>(&answer.body).unwrap()["result"].clone()
    };
    let send = |text: &str, context: &str| {
        call("SendMessage", json!({"message": message(text).with_context_id(context)}))
    };
    let asked = send("ask", "ctx-1").await;
    assert_eq!(asked["task"]["status"]["message"]["parts"][0]["text"], "which one?");
    let answered = send("blue", "ctx-1").await;
    assert_eq!(answered["task"]["contextId"], "ctx-1");
    assert_eq!(answered["task"]["artifacts"][0]["parts"][0]["text"], "blue");

    // It leaves in the middle of a blocking send, as it does after 120 s.
    let patience = std::time::Duration::from_secs(1);
    assert!(tokio::time::timeout(patience, send("stream 150", "ctx-2")).await.is_err());
    eventually("the task ends and is the caller's", async || {
        let listed = call("ListTasks", json!({"contextId": "ctx-2"})).await;
        (listed["tasks"][0]["status"]["state"] == "TASK_STATE_COMPLETED").then_some(())
    })
    .await;
}
