//! Rules on requests: loading them, refusing, flagging, redacting and guards; and keys' tools and quotas.

use std::sync::Arc;

use attache_protocol::*;
use attache_transport::internal::{Body, Listener};
use attache_transport::{Agent, Call};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::chains::{gateway_with, start};
use crate::harness::*;
use crate::mcp_client::{Mcp, each, receipt};
use crate::puppet::{Puppet, receipts_of};
use crate::spy::{attempt, get, refusal, say};
use crate::toolbox::Toolbox;

pub(crate) const CARD: &str = "4111 1111 1111 1111";

/// `rules` are inline TOML tables.
pub(crate) fn set_rules(gateway: &Gateway, rules: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("rules = [{rules}]")).unwrap();
    gateway.run(&["rules", "set", file.path().to_str().unwrap()]);
}

pub(crate) fn refund(amount: &str) -> Message {
    let data = Part::data(format!(r#"{{"amount":{amount}}}"#).parse().unwrap());
    message("refund").with_parts([Part::text("refund"), data])
}

#[tokio::test(flavor = "multi_thread")]
async fn one_rule_holds_in_every_dialect_and_through_mcp_and_deny_beats_approve() {
    let (gateway, agent) = (Gateway::start(&[]), Puppet::start(JSON_RPC).await);
    gateway.add_hosted("a", &agent.url, &[]);
    let large = "when = 'data.exists(d, d.amount > 1000)'";
    set_rules(&gateway, &format!("{{name = 'ask', {large}, action = 'approve'}}, {{name = 'no', {large}, action = 'deny', message = 'Too much.'}},
        {{name = 'note', when = 'text == \"refund\"', action = 'flag'}}"));
    let mut calls = Vec::new();
    for dialect in Dialect::ALL {
        let client = gateway.client("a", *dialect);
        for request in [Request::SendMessage, Request::SendStreamingMessage] {
            let call = Call::default();
            let error =
                attempt(&client, &call, request(refund("1000.5").into())).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.message()),
                (ErrorKind::PermissionDenied, "Too much. (rule no)")
            );
            calls.push(call);
        }
    }
    for receipt in receipts_of(&gateway, &calls) {
        assert_eq!(
            each(receipt["rules"].as_array().unwrap(), "action"),
            ["approve", "deny", "flag"]
        );
    }
    let arguments = json!({"agent": "a", "data": {"amount": 1001}});
    assert!(Mcp::anonymous(&gateway).fail("delegate", arguments).await.contains("Too much."));
    assert!(agent.take_sends().is_empty());

    let (client, call) = (gateway.client("a", JSON_RPC), Call::default());
    let mut events = client.send_streaming_message(&call, refund("1000").into()).await.unwrap();
    crate::scripted::rest(&mut events).await;
    assert_eq!(gateway.receipt(&call)["rules"], json!([{"name": "note", "action": "flag"}]));

    let call = Call::default();
    assert_eq!(
        refusal(say(&gateway, "a", &call, refund("\"s3cret\"")).await),
        ErrorKind::PermissionDenied
    );
    let detail = gateway.receipt(&call)["detail"].to_string();
    assert!(
        detail.contains("the condition of rule no failed") && !detail.contains("s3cret"),
        "{detail}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_is_about_sends_unless_it_asks_for_the_operation_and_knows_the_chain() {
    let (gateway, agent) = gateway_with(&["planner", "worker"]).await;
    let (ada, bot) = (gateway.key("ada", &[]), gateway.key("bot", &["--for-agent", "planner"]));
    let first = start(&gateway, ("planner", &agent), as_caller(&ada)).await;
    set_rules(
        &gateway,
        r#"{name = 'a', when = 'onBehalfOf.name == "ada" && (depth == 1 || agent.name == "planner")', action = 'deny'},
        {name = 'b', when = 'operation == "CancelTask"', action = 'deny'}"#,
    );
    let (client, call) = (gateway.client("planner", JSON_RPC), as_caller(&ada));
    attempt(&client, &call, get(&first.task)).await.unwrap();
    let cancel = CancelTaskRequest::default().with_id(&first.task);
    assert_eq!(refusal(client.cancel_task(&call, cancel).await), ErrorKind::PermissionDenied);
    for (name, call, is_allowed) in [
        ("planner", as_caller(&ada), false),
        ("worker", first.child(&bot), false),
        ("worker", as_caller(&bot), true),
    ] {
        assert_eq!(say(&gateway, name, &call, message("echo")).await.is_ok(), is_allowed);
    }
    gateway.run(&["agent", "cancel", "planner", &first.task]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_asked_is_redacted_before_an_agent_or_a_tool_gets_it() {
    let ((gateway, agent), toolbox) = (gateway_with(&["a"]).await, Toolbox::start().await);
    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box"]);
    set_rules(
        &gateway,
        r#"{name = 'cards', detect = ['card-number'], action = 'redact'},
        {name = 'paths', when = 'tool == "act" && arguments.text.startsWith("/etc")', action = 'deny'}"#,
    );
    let task =
        say(&gateway, "a", &Call::default(), message(&format!("echo {CARD}"))).await.unwrap();
    assert_eq!(task.artifacts[0].parts, [Part::text("echo [redacted]")]);
    assert!(!format!("{:?}", agent.take_sends()).contains(CARD));

    let mcp = Mcp::anonymous(&gateway);
    let response = mcp.respond("box__act", json!({"text": "pay", "with": [CARD]})).await;
    assert_eq!(
        receipt(&gateway, &response)["rules"],
        json!([{"name": "cards", "action": "redact"}])
    );
    assert!(mcp.fail("box__act", json!({"text": "/etc/passwd"})).await.contains("(rule paths)"));
    let [(_, heard)] = &toolbox.heard("tools/call")[..] else { panic!("not one call") };
    assert_eq!(heard["params"]["arguments"], json!({"text": "pay", "with": ["[redacted]"]}));
}

/// Answers with the text of the call, and never if that is `hang`. Returns its URL and its last input.
pub(crate) async fn guard() -> (String, Arc<Mutex<Value>>) {
    let ((listener, url), heard) = (listen().await, Arc::<Mutex<Value>>::default());
    let shared = Arc::clone(&heard);
    let handler = move |request: http::Request<hyper::body::Incoming>, _| {
        let heard = Arc::clone(&shared);
        async move {
            let body: Value =
                serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
            let text = body["input"]["text"].as_str().unwrap().to_owned();
            *heard.lock() = body;
            if text == "hang" {
                std::future::pending::<()>().await;
            }
            http::Response::new(Body::from(text))
        }
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    (url, heard)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guard_decides_and_one_that_fails_counts_as_a_match() {
    let ((gateway, _agent), (url, heard)) = (gateway_with(&["a"]).await, guard().await);
    let outcome = async |text: &str| {
        let call = Call::default();
        let is_sent = say(&gateway, "a", &call, message(text)).await.is_ok();
        (is_sent, gateway.receipt(&call)["detail"].as_str().unwrap_or_default().to_owned())
    };
    set_rules(
        &gateway,
        &format!("{{name = 'g', guard = '{url}', action = 'deny', timeout = '10s'}}"),
    );
    assert!(!outcome(r#"{"result": true}"#).await.0);
    assert!(outcome(r#"{"result": false}"#).await.0);
    let input = heard.lock()["input"].clone();
    let party = json!({"name": "anonymous", "team": "", "claims": {}});
    assert_eq!(
        json!([input["caller"], input["onBehalfOf"], input["agent"]["name"], input["data"]]),
        json!([party, party, "a", []])
    );
    let closed = listen().await.1;
    for (url, text, cause) in [
        (&url, "hang", "no answer within 200ms"),
        (&url, "<html>", "no `result`"),
        (&closed, "", "guard of rule g failed"),
    ] {
        for action in ["deny", "flag"] {
            let timeout = if text == "hang" { "200ms" } else { "10s" };
            set_rules(
                &gateway,
                &format!(
                    "{{name = 'g', guard = '{url}', action = '{action}', timeout = '{timeout}'}}"
                ),
            );
            let (is_sent, detail) = outcome(text).await;
            assert!(is_sent == (action == "flag") && detail.contains(cause), "{detail}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_admin_reads_the_query_of_a_guard() {
    let ((gateway, _agent), (url, _)) = (gateway_with(&["a"]).await, guard().await);
    set_rules(&gateway, &format!("{{name = 'g', guard = '{url}/?key=sesame', action = 'deny'}}"));
    for (role, sees_it) in [("read-only", false), ("admin", true)] {
        let made = gateway.run(&["operator", "create", &format!("the-{role}"), "--role", role]);
        let token = format!("Bearer {}", made["key"].as_str().unwrap());
        let address = format!("{}/api/v1/rules", gateway.url);
        let listed = http("GET", &address, &[("authorization", &token)], "").await;
        let listed: Value = serde_json::from_slice(&listed.body).unwrap();
        let shown = listed["rules"][0]["guard"].as_str().unwrap();
        assert!(shown.starts_with(&url) && shown.contains("sesame") == sees_it, "{shown}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_settings_file_sets_the_rules_and_each_change_is_recorded() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let rule = |when: &str| {
        format!(
            "\u{feff}drain = '1s'\r\n[[rules]]\r\nname = 'a'\r\naction = 'deny'\r\nwhen = '{when}'\r\n"
        )
    };
    std::fs::write(path, rule("depth > 1")).unwrap();
    let mut gateway = Gateway::start(&["--config", path]);
    let listed = json!([{"name": "a", "on": "request", "when": "depth > 1", "action": "deny"}]);
    gateway.crash_and_restart();
    assert_eq!(gateway.run(&["rules", "list"]), listed);

    std::fs::write(path, rule("true && dpth > 1")).unwrap();
    for command in
        [&["rules", "set"][..], &["rules", "test", "--agent", "a"], &["serve", "--config"]]
    {
        let error = text(&gateway.try_run(&[command, &[path]].concat()));
        assert!(
            error.contains("line 5, column 17: rule \"a\", `when`: there is no variable `dpth`"),
            "{error}"
        );
    }
    std::fs::write(path, "drain = '1s'").unwrap();
    assert!(text(&gateway.try_run(&["rules", "set", path])).contains("has no [[rules]]"));
    gateway.crash_and_restart();
    assert_eq!(gateway.run(&["rules", "list"]), json!([]));
    let changes = gateway.run(&["changes"]);
    let details =
        each(changes.as_array().unwrap(), "detail").into_iter().map(|it| it.parse().unwrap());
    assert_eq!(
        Vec::<Value>::from_iter(details),
        [json!({"added": [], "removed": listed}), json!({"added": listed, "removed": []})]
    );
}

/// A recipe is a block of TOML, and then `rules test` commands, each with what it prints.
#[test]
fn every_recipe_of_the_manual_does_what_it_shows() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/recipes.md"))
            .unwrap();
    let folder = tempfile::tempdir().unwrap();
    for recipe in page.split("\n## ").skip(1) {
        let block = |language: &str| {
            recipe.split_once(&format!("```{language}\n")).unwrap().1.split("```").next().unwrap()
        };
        std::fs::write(folder.path().join("rules.toml"), block("toml")).unwrap();
        let trials = Vec::from_iter(block("console").split("$ attache ").skip(1));
        assert!(!trials.is_empty(), "{recipe}");
        for (command, shown) in trials.iter().map(|trial| trial.split_once('\n').unwrap()) {
            let output = attache()
                .current_dir(&folder)
                .args(shlex::split(command).unwrap())
                .output()
                .unwrap();
            assert_eq!(text(&output).trim(), shown.trim(), "{command}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_sees_only_its_tools() {
    let (gateway, toolbox) = (Gateway::start(&[]), Toolbox::start().await);
    for name in ["box", "other"] {
        gateway.run(&["mcp", "add", &toolbox.url, "--name", name]);
    }
    let key = gateway.key("ci", &["--tool", "box__cou*"]);
    let mcp = Mcp::anonymous(&gateway).with("attache-key", &key);
    assert_eq!(each(&mcp.relayed_tools().await, "name"), ["box__count"]);
    mcp.call("box__count", json!({})).await;
    for tool in ["box__shred", "other__count"] {
        assert!(
            mcp.respond(tool, json!({})).await["error"].to_string().contains("there is no tool")
        );
    }
    let catalog = http(
        "GET",
        &format!("{}/.well-known/ai-catalog.json", gateway.url),
        &[("attache-key", &key)],
        "",
    )
    .await;
    for shown in [
        mcp.call("search_agents", json!({})).await.to_string(),
        mcp.call("describe_agent", json!({"agent": "box"})).await.to_string(),
        String::from_utf8_lossy(&catalog.body).into(),
    ] {
        assert!(
            shown.contains("count") && !shown.contains("shred") && !shown.contains("other"),
            "{shown}"
        );
    }
    assert!(
        text(&gateway.try_run(&["key", "create", "x", "--tool", "count"])).contains("SERVER__TOOL")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quota_counts_new_sends_and_tool_calls_across_a_crash() {
    let ((mut gateway, _agent), toolbox) = (gateway_with(&["a"]).await, Toolbox::start().await);
    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box"]);
    set_rules(&gateway, "{name = 'a', pattern = 'no', action = 'deny'}");
    let key = gateway.key("ci", &["--quota", "3/month"]);
    let (call, first, mcp) =
        (as_caller(&key), message("echo"), Mcp::anonymous(&gateway).with("attache-key", &key));
    let task = say(&gateway, "a", &call, first.clone()).await.unwrap();
    say(&gateway, "a", &call, message("no")).await.unwrap_err();
    mcp.call("box__count", json!({})).await;
    gateway.crash_and_restart();
    assert_eq!(gateway.run(&["key", "list"])[0]["quotaUsed"], 2);
    say(&gateway, "a", &call, message("echo")).await.unwrap();
    let error = say(&gateway, "a", &call, message("echo")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::RateLimited && error.retry_after().is_some(), "{error}");
    assert!(mcp.fail("box__count", json!({})).await.contains("quota of 3/month"));
    assert_eq!(say(&gateway, "a", &call, first).await.unwrap().id, task.id);
    attempt(&gateway.client("a", JSON_RPC), &call, get(&task.id)).await.unwrap();
}
