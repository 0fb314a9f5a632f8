//! What comes back is checked, and its digest recorded.

use attache_protocol::*;
use attache_transport::{Agent, Call, Client};
use serde_json::json;

use crate::harness::*;
use crate::scripted::*;

async fn outcome(client: &Client, call: &Call) -> Result<(), Error> {
    let modes = ["text/plain", "application/json"].map(String::from);
    let wanted = SendMessageConfiguration::default().with_accepted_output_modes(modes);
    let request = SendMessageRequest::from(message("go")).with_configuration(wanted);
    let mut events = client.send_streaming_message(call, request).await?;
    while soon(events.next()).await.transpose()?.is_some() {}
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_broken_rule_is_evidence_or_when_enforced_an_error() {
    let (gateway, puppet) = (Gateway::start(&[]), Puppet::start(JSON_RPC, true).await);
    let schema = gateway.data().join("schema.json");
    std::fs::write(&schema, r#"{"required": ["n"]}"#).unwrap();
    let schema = schema.to_str().unwrap();
    gateway.add("noted", &puppet.url, &["--data-schema", schema]);
    gateway.add("strict", &puppet.url, &["--data-schema", schema, "--enforce"]);
    let (noted, strict) = (gateway.client("noted", JSON_RPC), gateway.client("strict", JSON_RPC));
    let (text, event) = (|| Part::text("x"), |update| Event::ArtifactUpdate(update).into());

    puppet.stage().script =
        vec![put("a", text()), put("b", data(r#"{"n":1}"#)), status(TaskState::Completed)];
    outcome(&strict, &Call::default()).await.unwrap();
    for (rule, script) in [
        ("state", vec![status(TaskState::Working), status(TaskState::Submitted)]),
        ("task-id", vec![event(update("a", [text()]).with_task_id("other"))]),
        ("context-id", vec![event(update("a", [text()]).with_context_id("other"))]),
        ("chunk-order", vec![append("a", text())]),
        (
            "chunk-order",
            vec![event(update("a", [text()]).with_last_chunk(true)), append("a", text())],
        ),
        ("parts", vec![event(update("a", []))]),
        ("media-type", vec![put("a", raw(b"x").with_media_type("image/png"))]),
        ("schema", vec![put("a", data("{}"))]),
    ] {
        puppet.stage().script = [script, vec![status(TaskState::Completed)]].concat();
        let call = Call::default();
        outcome(&noted, &call).await.unwrap();
        let violations = &gateway.receipt(&call)["violations"];
        assert!(
            violations[0].as_str().is_some_and(|it| it.starts_with(rule)),
            "{rule}: {violations}"
        );
        let error = outcome(&strict, &Call::default()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse, "{rule}");
        assert!(error.message().contains(rule), "{rule}: {error}");
    }
    let whole = strict.send_message(&Call::default(), message("go").into()).await;
    assert_eq!(whole.unwrap_err().kind(), ErrorKind::InvalidAgentResponse);
    eventually("the evidence is recorded", async || {
        let evidence = gateway.run(&["agent", "show", "noted"])["evidence"].take();
        let is_against =
            |it: &serde_json::Value| it["kind"] == "artifact" && it["result"] == "fail";
        evidence.as_array()?.iter().any(is_against).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn digests_are_the_same_in_every_dialect_streamed_or_not() {
    // The first example of FIPS 180.
    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let (gateway, mut first) = (Gateway::start(&[]), None);
    for (number, dialect) in Dialect::ALL.iter().enumerate() {
        let (puppet, name) = (Puppet::start(*dialect, true).await, format!("a{number}"));
        let file = vec![
            put("abc", raw(b"a")),
            append("abc", raw(b"bc")),
            put("n", data(r#"{"b":7,"a":1.5}"#)),
        ];
        puppet.stage().script = [file, story()].concat();
        gateway.add_hosted(&name, &puppet.url, &[]);
        let (client, whole, streamed) =
            (gateway.client(&name, *dialect), Call::default(), Call::default());
        client.send_message(&whole, message("go").into()).await.unwrap();
        rest(&mut stream(&client, &streamed).await).await;
        for (call, delivery) in [(whole, "unary"), (streamed, "stream")] {
            let receipt = gateway.receipt(&call);
            assert_eq!(receipt["delivery"], delivery);
            assert_eq!(receipt["artifacts"][0], json!({"id": "abc", "sha256": ABC, "bytes": 3}));
            assert_eq!(
                &receipt["artifacts"],
                first.get_or_insert_with(|| receipt["artifacts"].clone()),
                "{dialect}"
            );
        }
    }
}
