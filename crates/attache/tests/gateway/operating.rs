//! Starting a gateway, and managing its agents while it runs.

use attache_protocol::*;
use attache_transport::Agent;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_added_agent_answers_in_every_dialect_and_outlives_a_crash() {
    let mut gateway = Gateway::start(&[]);
    let contract = gateway.add_hosted("echo", &demo_agent(&[JSON_RPC]).await, &[]);
    assert_eq!((&contract["tier"], &contract["compatMode"]), (&json!("probed"), &json!("native")));
    let key = gateway.key("ci", &[]);
    gateway.crash_and_restart();

    for dialect in Dialect::ALL {
        let call = as_caller(&key);
        let sent =
            gateway.client("echo", *dialect).send_message(&call, message("echo hi").into()).await;
        let (task, receipt) = (task_of(sent.unwrap()), gateway.receipt(&call));
        assert_eq!(task.artifacts[0].parts, [Part::text("echo hi")]);
        assert_eq!(
            (&receipt["inbound"], &receipt["upstream"]),
            (&json!(dialect), &json!(JSON_RPC))
        );
        assert_eq!((&receipt["caller"], &receipt["taskId"]), (&json!("ci"), &json!(task.id)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_declared_agent_that_is_down_is_taken_on_when_it_comes_up() {
    let (listener, url) = listen().await;
    let address = listener.local_addr().unwrap();
    drop(listener);
    let gateway = Gateway::start(&["--agent", &format!("late={url}")]);
    assert_eq!(gateway.run(&["agent", "show", "late"])["tier"], Value::Null);
    let card_url = format!("{}/agents/late/.well-known/agent-card.json", gateway.url);
    assert_eq!(http("GET", &card_url, &[], "").await.status, 503);

    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    tokio::spawn(attache::demo::serve(listener, Default::default(), std::future::pending()));
    let is_probed =
        async || (gateway.run(&["agent", "show", "late"])["tier"] == "probed").then_some(());
    eventually("the agent is probed", is_probed).await;
    assert_eq!(http("GET", &card_url, &[], "").await.status, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn common_mistakes_are_told_what_to_do_next() {
    let (gateway, agent) = (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await);
    gateway.add("echo", &agent, &[]);
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (url, closed) = (&gateway.url, closed.local_addr().unwrap());
    for (line, advice) in [
        ("agent show ecko".into(), "attache agent list"),
        ("key revoke nobody".into(), "attache key list"),
        ("operator revoke nobody".into(), "attache operator list"),
        ("receipts show 01".into(), "attache receipts list"),
        ("agent list --admin-token wrong".into(), "attache operator create"),
        ("receipts verify missing --jwks missing".into(), "check the path"),
        (format!("agent add {closed}"), "check that it is running"),
        (format!("send hi -a {url}"), "HOST/agents/NAME"),
        (format!("send hi -a {url}/agents/echo --bearer wrong"), "attache key create"),
        (format!("send hi -a {url}/agents/echo --task-id none"), "check the id"),
        (format!("send crash -a {url}/agents/echo"), "attache receipts show 0"),
        (format!("card verify {agent}"), "attache card sign"),
    ] {
        let output = gateway.try_run(&line.split(' ').collect::<Vec<_>>());
        let said = text(&output);
        let hint = said.lines().find(|line| line.starts_with("Hint: ")).unwrap_or_default();
        assert!(!output.status.success() && hint.contains(advice), "{line}: {said}");
    }
    let made = gateway.try_run(&["key", "create", "ci", "--agent=echo", "--agent=ecko"]);
    assert_eq!(text(&made).matches("Warning").count(), 1, "{}", text(&made));
    assert!(made.status.success() && text(&made).contains("no agent \"ecko\""));
}

#[tokio::test(flavor = "multi_thread")]
async fn signing_in_takes_no_large_body_from_a_stranger() {
    let gateway = Gateway::start(&[]);
    let url = format!("{}/api/v1/sessions", gateway.url);
    assert_eq!(http("POST", &url, &[], "{}").await.status, 401);
    assert_eq!(http("POST", &url, &[], " ".repeat(2000)).await.status, 413);
}
