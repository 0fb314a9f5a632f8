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
