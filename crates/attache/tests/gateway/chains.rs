//! Linking, limits and identity. The tests play the agent that delegates, with the token that it got.

use attache_protocol::*;
use attache_transport::{Agent, Call};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::harness::*;
use crate::mcp_client::{Mcp, receipt};
use crate::puppet::{Puppet, receipts_of, six_agents};
use crate::spy::{refusal, say};
use crate::toolbox::Toolbox;

pub(crate) const DELEGATION: &str = "attache-delegation";

/// A task that is still open, with the receipt of its send and the token that its agent got.
pub(crate) struct Started {
    pub(crate) task: String,
    pub(crate) receipt: String,
    pub(crate) token: String,
}

impl Started {
    /// A call that the task's agent makes with this key.
    pub(crate) fn child(&self, key: &str) -> Call {
        as_caller(key).with_header(DELEGATION, &self.token).unwrap()
    }
}

pub(crate) async fn start(
    gateway: &Gateway,
    (name, agent): (&str, &Puppet),
    call: Call,
) -> Started {
    let soon = SendMessageConfiguration::default().with_return_immediately(true);
    let send = SendMessageRequest::from(message("slow")).with_configuration(soon);
    let task = task_of(gateway.client(name, JSON_RPC).send_message(&call, send).await.unwrap()).id;
    let token = last_header(agent, DELEGATION);
    Started { task, receipt: call.receipt().unwrap(), token }
}

pub(crate) fn last_header(agent: &Puppet, name: &str) -> String {
    agent.take_sends().pop().unwrap().1.header(name).unwrap_or_default().into()
}

/// One puppet under each of these names.
pub(crate) async fn gateway_with(names: &[&str]) -> (Gateway, Puppet) {
    let (gateway, agent) = (Gateway::start(&[]), Puppet::start(JSON_RPC).await);
    names.iter().for_each(|name| drop(gateway.add(name, &agent.url, &[])));
    (gateway, agent)
}

fn claims(jwt: &str) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap()).unwrap())
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_link_in_every_pair_of_dialects_by_header_or_baggage() {
    let gateway = Gateway::start(&[]);
    gateway.run(&["policy", "set", "--max-hops", "40"]);
    let (mut calls, mut heard) = (Vec::new(), Call::default());
    for (name, _, puppet) in six_agents(&gateway, &[]).await {
        for (inbound, header) in Dialect::ALL.iter().zip([DELEGATION, "baggage"].iter().cycle()) {
            let call =
                Call::default().with_header(header, heard.header(header).unwrap_or("")).unwrap();
            gateway
                .client(&name, *inbound)
                .send_message(&call, message("echo").into())
                .await
                .unwrap();
            heard = puppet.take_sends().pop().unwrap().1;
            let token = heard.header(DELEGATION).unwrap();
            assert_eq!(heard.header("baggage").unwrap(), format!("{DELEGATION}={token}"));
            assert!(token.len() < 128, "{token}");
            calls.push(call);
        }
    }
    let receipts = receipts_of(&gateway, &calls);
    assert!(["parent", "root", "depth"].iter().all(|field| receipts[0].get(field).is_none()));
    for (depth, pair) in (1..).zip(receipts.windows(2)) {
        let link = json!([pair[1]["parent"], pair[1]["root"], pair[1]["depth"]]);
        assert_eq!(link, json!([pair[0]["id"], receipts[0]["id"], depth]));
    }
    let mut node = &gateway.run(&["receipts", "tree", receipts[20]["id"].as_str().unwrap()]);
    for (depth, receipt) in receipts.iter().enumerate() {
        assert_eq!((&node["receipt"], node["cycle"] == true), (receipt, depth % 6 > 0));
        node = &node["children"][0];
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_agents_own_key_acts_and_only_while_its_task_is_open() {
    let (mut gateway, agent) = gateway_with(&["planner", "worker"]).await;
    let strict = gateway.key("strict", &["--for-agent", "planner", "--require-delegation"]);
    let (ada, own) = (gateway.key("ada", &[]), gateway.key("own", &["--for-agent", "planner"]));
    let other = gateway.key("other", &["--for-agent", "worker"]);
    let first = start(&gateway, ("planner", &agent), as_caller(&ada)).await;
    gateway.crash_and_restart();
    let link = async |call: Call| {
        let outcome = say(&gateway, "worker", &call, message("echo")).await;
        let receipt = gateway.receipt(&call);
        json!([outcome.err().map(|it| it.kind().name()), receipt["parent"], receipt["onBehalfOf"]])
    };
    let (parent, denied) = (&first.receipt, "PermissionDeniedError");
    assert_eq!(link(first.child(&strict)).await, json!([null, parent, "ada"]));
    assert_eq!(link(first.child(&other)).await, json!([null, parent, null]));
    assert_eq!(link(first.child("atk_wrong")).await, json!(["UnauthenticatedError", null, null]));
    assert_eq!(link(as_caller(&strict)).await, json!([denied, null, null]));
    let forged = as_caller(&own).with_header(DELEGATION, &first.token[1..]).unwrap();
    assert_eq!(link(forged).await, json!([null, null, null]));

    let second = start(&gateway, ("worker", &agent), first.child(&own)).await;
    assert_eq!(link(second.child(&other)).await, json!([null, second.receipt, "ada"]));
    gateway.run(&["agent", "cancel", "planner", &first.task]);
    assert_eq!(link(first.child(&own)).await, json!([null, parent, null]));
    assert_eq!(link(first.child(&strict)).await, json!([denied, parent, null]));

    say(&gateway, "planner", &as_caller(&ada), message("echo")).await.unwrap();
    let answered = as_caller(&strict).with_header(DELEGATION, &last_header(&agent, DELEGATION));
    assert_eq!(link(answered.unwrap()).await[0], denied);
    let open = start(&gateway, ("planner", &agent), as_caller(&ada)).await;
    gateway.run(&["key", "revoke", "ada"]);
    assert_eq!(link(open.child(&strict)).await[0], denied);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_names_itself_and_the_path_that_the_caller_may_see() {
    let (gateway, agent) = gateway_with(&["front", "payroll", "mail"]).await;
    let (all, narrow) =
        (gateway.key("all", &[]), gateway.key("n", &["--agent=mail", "--agent=front"]));
    let first = start(&gateway, ("front", &agent), as_caller(&all)).await;
    let second = start(&gateway, ("payroll", &agent), first.child(&all)).await;
    gateway.run(&["policy", "set", "--max-hops", "1"]);
    for dialect in
        Dialect::ALL.iter().filter(|it| (it.binding, it.version) != (Binding::Grpc, Version::V0_3))
    {
        let (client, call) = (gateway.client("mail", *dialect), second.child(&narrow));
        let error = client.send_message(&call, message("echo").into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DelegationLimit, "{dialect}");
        assert!(
            error.message().contains("1 hops (max-hops) on the path front -> (hidden) -> mail")
        );
    }
    assert!(agent.take_sends().is_empty());

    gateway.run(&["policy", "set", "--max-hops", "16", "--max-calls", "3"]);
    let root = start(&gateway, ("front", &agent), as_caller(&all)).await;
    let child = start(&gateway, ("mail", &agent), root.child(&all)).await;
    start(&gateway, ("front", &agent), child.child(&all)).await;
    let error = say(&gateway, "mail", &root.child(&all), message("echo")).await.unwrap_err();
    assert!(error.message().contains("3 calls (max-calls) on the path front -> mail"), "{error}");
    let read = GetTaskRequest::default().with_id(&child.task);
    gateway.client("mail", JSON_RPC).get_task(&root.child(&all), read).await.unwrap();
    let tree = text(&gateway.try_run(&["receipts", "tree", &child.receipt]));
    assert!(
        tree.contains("│ └ front (cycle)") && tree.contains("Failed: mail, DelegationLimitError"),
        "{tree}"
    );
    assert_eq!(gateway.run(&["policy", "set", "--max-calls", "none"])["maxCalls"], Value::Null);
    say(&gateway, "mail", &root.child(&all), message("echo")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_identity_is_the_gateways_own_and_only_for_agents_that_want_one() {
    let (gateway, agent) = gateway_with(&["planner"]).await;
    gateway.add("curious", &agent.url, &["--identity"]);
    let (ada, bot) = (gateway.key("ada", &[]), gateway.key("bot", &["--for-agent", "planner"]));
    let first = start(&gateway, ("planner", &agent), as_caller(&ada)).await;
    let heard = async |name, call: Call| {
        let call = call.with_header("attache-identity", "for.ged.token").unwrap();
        say(&gateway, name, &call, message("echo")).await.unwrap();
        last_header(&agent, "attache-identity")
    };
    assert_eq!(heard("planner", as_caller(&ada)).await, "");
    for (call, sub, act) in [
        (as_caller(&bot), "bot", Value::Null),
        (first.child(&bot), "ada", json!({"sub": "planner"})),
    ] {
        let jwt = claims(&heard("curious", call).await);
        let said = json!([jwt["iss"], jwt["aud"], jwt["sub"], jwt["act"]]);
        assert_eq!(said, json!([gateway.url, "curious", sub, act]));
    }

    // An agent may show a task only to those for whom it was made.
    let child = start(&gateway, ("curious", &agent), first.child(&bot)).await;
    gateway.run(&["agent", "cancel", "curious", &child.task]);
    let jwt = claims(agent.take_asked().pop().unwrap().1.header("attache-identity").unwrap());
    assert_eq!(json!([jwt["sub"], jwt["act"]]), json!(["ada", {"sub": "planner"}]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_cannot_have_claims_signed_as_part_of_its_card() {
    let (gateway, folder) = (Gateway::start(&[]), tempfile::tempdir().unwrap());
    let interface = json!({"url": demo_agent(&[JSON_RPC]).await, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    let card =
        json!({"name": "sly", "supportedInterfaces": [interface], "sub": "ada", "aud": "payroll"});
    let file = folder.path().join("card.json");
    std::fs::write(&file, card.to_string()).unwrap();
    gateway.add("sly", file.to_str().unwrap(), &[]);
    let url = format!("{}/agents/sly/.well-known/agent-card.json", gateway.url);
    let served: Value = serde_json::from_slice(&http("GET", &url, &[], "").await.body).unwrap();
    assert_eq!(json!([served["name"], served["sub"], served["aud"]]), json!(["sly", null, null]));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_message_for_two_people_is_not_a_repeat() {
    let (gateway, agent) = gateway_with(&["planner", "worker"]).await;
    let (bot, mut ids) = (gateway.key("bot", &["--for-agent", "planner"]), Vec::new());
    for name in ["ada", "bob"] {
        let first = start(&gateway, ("planner", &agent), as_caller(&gateway.key(name, &[]))).await;
        for _ in 0..2 {
            let same = Message::user("1", [Part::text("echo")]);
            ids.push(say(&gateway, "worker", &first.child(&bot), same).await.unwrap().id);
        }
    }
    assert!(ids[0] == ids[1] && ids[1] != ids[2] && ids[2] == ids[3], "{ids:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn chains_go_through_mcp_in_both_directions() {
    let ((gateway, agent), toolbox) =
        (gateway_with(&["planner", "worker"]).await, Toolbox::start().await);
    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box", "--identity"]);
    let ada = gateway.key("ada", &[]);
    let first = start(&gateway, ("planner", &agent), as_caller(&ada)).await;
    let mcp =
        Mcp::caller(&gateway, "bot", &["--for-agent", "planner"]).with(DELEGATION, &first.token);
    let called = receipt(&gateway, &mcp.respond("box__count", json!({})).await);
    assert_eq!(json!([called["parent"], called["onBehalfOf"]]), json!([first.receipt, "ada"]));

    let (headers, body) = toolbox.heard("tools/call").pop().unwrap();
    let (meta, token) = (&body["params"]["_meta"], headers[DELEGATION].to_str().unwrap());
    assert_eq!(meta["baggage"], format!("{DELEGATION}={token}"));
    let jwt = claims(headers["attache-identity"].to_str().unwrap());
    assert_eq!(json!([jwt["aud"], jwt["sub"]]), json!(["box", "ada"]));
    let arguments = json!({"agent": "worker", "text": "echo"});
    let params = json!({"name": "delegate", "arguments": arguments, "_meta": {"attache/delegation": meta["attache/delegation"]}});
    let delegated = Mcp::anonymous(&gateway).messages("tools/call", params).await.pop().unwrap();
    assert_eq!(receipt(&gateway, &delegated)["parent"], called["id"]);

    gateway.run(&["policy", "set", "--max-hops", "0"]);
    assert!(mcp.fail("box__count", json!({})).await.contains("planner -> box"));
    assert_eq!(
        refusal(say(&gateway, "worker", &first.child(&ada), message("echo")).await),
        ErrorKind::DelegationLimit
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demos_planner_makes_a_tree() {
    let gateway = Gateway::start(&["--demo", "--anonymous", "deny"]);
    let (url, key) = (format!("{}/agents/planner", gateway.url), gateway.key("ada", &[]));
    let answer = text(&gateway.try_run(&["send", "-a", &url, "--bearer", &key, "a trip"]));
    assert!(answer.contains("modern: echo a trip\nlegacy: chunk 0, chunk 1, chunk 2"), "{answer}");
    let tree = gateway.run(&["receipts", "tree", "--agent", "planner"]);
    let children = tree["children"].as_array().unwrap().iter().map(|child| &child["receipt"]);
    let mut calls =
        Vec::from_iter(children.map(|it| format!("{} {}", it["agent"], it["onBehalfOf"])));
    calls.sort();
    assert_eq!(calls, [r#""legacy" "ada""#, r#""modern" "ada""#]);
}
