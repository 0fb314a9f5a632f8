//! `/.well-known/ai-catalog.json`.

use serde_json::{Value, json};

use crate::card_site::{Site, card};
use crate::harness::*;
use crate::mcp_client::each;
use crate::toolbox::Toolbox;

#[tokio::test(flavor = "multi_thread")]
async fn each_caller_sees_its_own_entries_and_skills() {
    let (gateway, server) = (Gateway::start(&["--anonymous", "deny"]), Toolbox::start().await);
    let upstream = demo_agent(&[JSON_RPC]).await;
    let site = Site::with_card(&card(&upstream)).await;
    gateway.add("billing", &site.url, &["--extended-skill", "refund", "--public-card"]);
    gateway.run(&["mcp", "add", &server.url, "--name", "box", "--extended-skill", "shred"]);
    gateway.run(&["agent", "approve", "box"]);
    let url = format!("{}/.well-known/ai-catalog.json", gateway.url);
    let read = async |headers: &[(&str, &str)]| {
        let answer = http("GET", &url, headers, "").await;
        assert_eq!(answer.headers["content-type"], "application/ai-catalog+json");
        assert_eq!(answer.headers["cache-control"], "no-store");
        let catalog: Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(catalog["specVersion"], "1.0");
        assert!(
            [&upstream, &site.url, &server.url]
                .iter()
                .all(|url| !catalog.to_string().contains(*url))
        );
        catalog["entries"].as_array().unwrap().clone()
    };
    let tags =
        |entries: Vec<Value>| entries.iter().map(|entry| entry["tags"].clone()).collect::<Value>();

    let deep = gateway.key("deep", &["--disclose", "extended"]);
    let entries = read(&[("attache-key", &deep)]).await;
    assert_eq!(
        each(&entries, "identifier"),
        ["urn:air:127.0.0.1:a2a:billing", "urn:air:127.0.0.1:mcp:box"]
    );
    assert_eq!(
        each(&entries, "type"),
        ["application/a2a-agent-card+json", "application/mcp-server-card+json"]
    );
    assert_eq!(http("GET", entries[0]["url"].as_str().unwrap(), &[], "").await.status, 200);
    assert_eq!(entries[1]["data"]["remotes"][0]["url"], format!("{}/mcp", gateway.url));
    assert_eq!(tags(entries), json!([["money"], ["act", "count", "shred"]]));

    let lowered = read(&[("attache-key", &deep), ("attache-disclosure", "public")]).await;
    assert_eq!(tags(lowered), json!([[], ["act", "count"]]));
    assert_eq!(tags(read(&[]).await), json!([[]]), "a stranger sees public cards only");
    for (name, flags) in [("one", ["--agent", "box"]), ("wary", ["--min-tier", "trusted"])] {
        let key = gateway.key(name, &flags);
        assert_eq!(tags(read(&[("attache-key", &key)]).await), json!([["act", "count"]]));
    }
    assert_eq!(http("GET", &url, &[("attache-key", "wrong")], "").await.status, 401);
    assert_eq!(http("GET", &url, &[("origin", "https://evil.example")], "").await.status, 403);
}
