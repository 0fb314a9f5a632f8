//! What a caller gets of a call to an MCP server's tool.

use serde_json::{Value, json};

use crate::harness::*;
use crate::mcp_client::{each, receipt, words};
use crate::mcp_servers::scene;

fn linking(uris: &[&str]) -> Value {
    let links = uris.iter().map(|uri| json!({"type": "resource_link", "uri": uri, "name": "a"}));
    json!({"text": "echo", "content": links.collect::<Vec<_>>()})
}

fn kinds(response: &Value) -> Vec<String> {
    each(response["result"]["content"].as_array().unwrap(), "type")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_link_is_withheld_and_the_rest_of_the_result_passes() {
    let (gateway, server, mut client) = scene(&[]).await;
    let uris = ["s3://bucket/a", "file:///notes/a", &server.url, "http://127.0.0.2/a"];
    let response = client.respond("box__act", linking(&uris)).await;
    assert_eq!(kinds(&response), ["resource_link", "text", "resource_link", "text"]);
    assert!(words(&response).contains("withheld") && !response.to_string().contains("/notes"));
    assert_eq!(receipt(&gateway, &response)["detail"], "links withheld from the result: 2");

    let many = client.respond("box__act", linking(&["s3://bucket/a"; 257])).await;
    assert_eq!(words(&many), "[A link is withheld: a result holds at most 256.]");

    client.revision = "2025-03-26";
    assert_eq!(words(&client.respond("box__act", linking(&uris[..1])).await), uris[0]);
    client.revision = "2024-11-05";
    let link =
        json!({"type": "resource_link", "uri": uris[0], "name": "a", "description": "Sales"});
    let content = json!([link, {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]);
    let response = client.respond("box__act", json!({"text": "echo", "content": content})).await;
    assert_eq!(words(&response), "s3://bucket/a\nSales");
    assert_eq!(response["result"]["content"][1]["resource"]["blob"], "AAAA");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_error_keeps_the_gateways_credential_back() {
    let (_gateway, _server, client) = scene(&["--bearer", "upstream-secret"]).await;
    let response = client.respond("box__act", json!({"text": "blab"})).await;
    assert_eq!(words(&response), "Bearer [secret]");
    assert!(!response.to_string().contains("upstream-secret"), "{response}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_that_leaves_during_the_handshake_runs_no_tool() {
    let (gateway, server, client) = scene(&[]).await;
    server.shelf().heard.clear();
    server.shelf().stalls_handshakes = true;
    tokio::select! {
        response = client.respond("box__count", json!({})) => panic!("{response}"),
        _ = eventually("the handshake hangs", async || server.heard("initialize").pop()) => {}
    }
    let closed = eventually("the receipt is closed", async || {
        let receipt = gateway.run(&["receipts", "list"])[0].clone();
        receipt["error"].is_object().then_some(receipt)
    });
    assert_eq!(closed.await["detail"], "the caller left before the answer came");
    assert!(server.heard("tools/call").is_empty());
}
