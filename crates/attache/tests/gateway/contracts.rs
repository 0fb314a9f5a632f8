//! The contract, its tier, and the cards that the gateway reads and serves.

use attache_protocol::card::{Card, KeySet, SignatureStatus};
use serde_json::{Value, json};

use crate::card_site::*;
use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_contract_says_what_the_card_claims_and_what_was_checked() {
    let (gateway, url) =
        (Gateway::start(&BY_HAND), demo_agent(attache_protocol::Dialect::ALL).await);
    let mut card = card(&url);
    card["url"] = json!(url);
    card["preferredTransport"] = json!("HTTP+JSON");
    card["securitySchemes"] = bearer_scheme();
    card["capabilities"] = json!({"streaming": true, "extendedAgentCard": true, "extensions": [{"uri": "urn:test:a", "required": true}]});
    let site = Site::with_card(&card).await;
    gateway.add("billing", &site.url, &["--a2a-version", "0.3", "--bearer", "hush-hush"]);

    let contract = agent(&gateway, "show", "billing");
    let old = json!({"url": url, "binding": "HTTP+JSON", "version": "0.3", "tenant": null});
    let new =
        json!({"url": format!("{url}/"), "binding": "JSONRPC", "version": "1.0", "tenant": null});
    let expected = json!({
        "name": "billing", "kind": "a2a", "cardUrl": format!("{}{CARD}", site.url), "generation": "hybrid",
        "signature": {"status": "unsigned", "form": null, "kid": null, "uncovered": []},
        "interfaces": [new, old], "selected": old, "compatMode": "v0.3",
        "auth": {"schemes": ["bearer"], "configured": "bearer"},
        "extendedCard": {"offered": true, "policy": "by-disclosure"},
        "extensions": [{"uri": "urn:test:a", "required": true}],
        "capabilities": {"streaming": "native", "push": "gateway", "listTasks": "gateway"},
        "skills": card["skills"], "tier": "probed", "pendingChange": null,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(contract.get(field), Some(value), "{field}");
    }
    assert_eq!(contract["cardHash"].as_str().unwrap().strip_prefix("sha256:").unwrap().len(), 64);
    let probe = &contract["evidence"][0];
    assert_eq!([&probe["kind"], &probe["result"], &probe["version"]], ["probe", "pass", "0.3"]);
    assert!(probe["time"].as_str() >= contract["fetchedAt"].as_str().map(|time| &time[..19]));
    assert!(!contract.to_string().contains("hush-hush"));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_tier_gives_its_reasons_and_the_next_step() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let site = Site::start().await;
    let says = |contract: &Value, field: &str, words: &str| {
        assert!(contract[field].to_string().contains(words), "{contract:#}");
    };
    site.publish(&card(&site.url));
    let listed = gateway.add("a", &site.url, &[]);
    assert_eq!(listed["tier"], "listed");
    says(&listed, "tierReasons", "fails its probe");
    says(&listed, "nextStep", "for `probed`");
    let refused = gateway.try_run(&["agent", "approve", "a"]);
    assert!(!refused.status.success() && text(&refused).contains("only while it is probed"));

    site.publish(&card(&url));
    let probed = agent(&gateway, "refresh", "a");
    assert_eq!(probed["tier"], "probed");
    says(&probed, "tierReasons", "no signing key is pinned");
    says(&probed, "nextStep", "agent approve a");
    let trusted = agent(&gateway, "approve", "a");
    assert_eq!((&trusted["tier"], &trusted["nextStep"]), (&json!("trusted"), &Value::Null));

    // A new version number waits for nobody, but the card is no longer the one that was approved.
    site.publish(&with(&card(&url), "version", json!("1.0.1")));
    let bumped = agent(&gateway, "refresh", "a");
    assert_eq!((&bumped["tier"], &bumped["pendingChange"]), (&json!("probed"), &Value::Null));
}

#[tokio::test(flavor = "multi_thread")]
async fn our_card_is_cacheable_signed_by_us_and_shows_no_upstream_address() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let (site, mut card) = (Site::start().await, card(&url));
    card["documentationUrl"] = json!(format!("{url}/docs"));
    card["iconUrl"] = json!(format!("{}/icon.png", site.url));
    card["provider"] = json!({"organization": "Billing", "url": url});
    let upstream = signed(&card, &signing_key("theirs"));
    site.publish(&upstream);
    gateway.add("a", &site.url, &[]);
    let keys = http("GET", &format!("{}/.well-known/jwks.json", gateway.url), &[], "").await;
    let keys = KeySet::read(&keys.body).unwrap();

    let (address, mut tags) = (format!("{}/agents/a{CARD}", gateway.url), Vec::new());
    for version in ["1.0", "0.3"] {
        let served = http("GET", &address, &[("a2a-version", version)], "").await;
        let header = |name| served.headers[name].to_str().unwrap();
        assert!(
            header("cache-control").contains("max-age=") && header("vary").contains("A2A-Version")
        );
        let signature = Card::read(served.body.clone()).unwrap().verify(&keys, &KeySet::default());
        assert_eq!(signature.status, SignatureStatus::Verified);
        let body = String::from_utf8_lossy(&served.body);
        for hidden in [&url, &site.url, upstream["signatures"][0]["signature"].as_str().unwrap()] {
            assert!(!body.contains(hidden.trim_start_matches("http://")), "{hidden} in {body}");
        }
        let held = [("a2a-version", version), ("if-none-match", header("etag"))];
        assert_eq!(http("GET", &address, &held, "").await.status, 304);
        tags.push(header("etag").to_owned());
    }
    assert_ne!(tags[0], tags[1]);
    site.publish(&with(&card, "description", json!("New.")));
    agent(&gateway, "refresh", "a");
    let held = [("a2a-version", "1.0"), ("if-none-match", &tags[0])];
    assert_eq!(http("GET", &address, &held, "").await.status, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn lint_gives_findings_for_a_url_that_serves_no_card() {
    let site = Site::start().await;
    let lint = || {
        let arguments = ["card", "lint", &site.url, "-o", "json"];
        let output = tokio::task::block_in_place(|| attache().args(arguments).output().unwrap());
        (output.status.code(), serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default())
    };
    assert_eq!(lint().1["findings"], Value::Null, "a 404 is no document to find fault with");
    for (page, words) in [("<html></html>", "web page"), (r#"{"a": 1}"#, "not an Agent Card")] {
        site.put(CARD, 200, page);
        let (code, found) = lint();
        assert_eq!((code, &found["usable"]), (Some(1), &json!(false)));
        assert!(found["findings"][0]["message"].as_str().unwrap().contains(words), "{found}");
    }
}

#[test]
fn a_bare_grpc_address_uses_tls_where_the_agent_is_otherwise_reached_by_https() {
    let chosen = |interfaces: Value, source: &str| {
        let card =
            Card::read(with(&card(""), "supportedInterfaces", interfaces).to_string()).unwrap();
        let source = source.parse().ok();
        let all = attache_transport::internal::choose_interfaces(
            &card,
            source.as_ref(),
            &Default::default(),
        );
        all.unwrap()[0].http_url().unwrap().scheme().to_owned()
    };
    let grpc = interface("a.example:8443", "GRPC", "1.0");
    assert_eq!(chosen(json!([grpc]), "https://a.example:8443/card.json"), "https");
    assert_eq!(
        chosen(json!([grpc, interface("https://a.example:8443", "JSONRPC", "1.0")]), ""),
        "https"
    );
    assert_eq!(
        chosen(json!([grpc, interface("https://a.example", "JSONRPC", "1.0")]), ""),
        "https"
    );
    for source in ["https://a.example", "https://b.example:8443"] {
        assert_eq!(chosen(json!([grpc]), source), "https", "{source}");
    }
    for source in ["http://a.example:8443", ""] {
        let elsewhere = interface("https://b.example", "JSONRPC", "1.0");
        assert_eq!(chosen(json!([grpc, elsewhere]), source), "http", "{source}");
    }
    let plain = interface("http://a.example:8443", "GRPC", "1.0");
    assert_eq!(chosen(json!([plain]), "https://a.example"), "http");
}
