//! Cards that change: what is adopted, what waits, and what is kept.

use serde_json::{Value, json};

use crate::card_site::*;
use crate::harness::*;

/// One change of each area, each on top of the last.
fn changes(card: &Value, moved_to: &str) -> Vec<(&'static str, Value)> {
    let skill =
        json!({"id": "wire", "name": "Wire", "description": "Sends money.", "tags": ["money"]});
    let edits = [
        ("endpoints", "supportedInterfaces", json!([interface(moved_to, "JSONRPC", "1.0")])),
        ("security", "securitySchemes", bearer_scheme()),
        (
            "extensions",
            "capabilities",
            json!({"streaming": true, "extensions": [{"uri": "urn:test:a"}]}),
        ),
        ("skills", "skills", json!([card["skills"][0], skill])),
        ("descriptions", "description", json!("Something else.")),
    ];
    let mut card = card.clone();
    let apply = |(area, field, value): (&'static str, &str, Value)| {
        card[field] = value;
        (area, card.clone())
    };
    edits.into_iter().map(apply).collect()
}

/// Refreshes, sees a change of `area` wait behind the old contract, and approves it.
fn waits_until_approved(gateway: &Gateway, name: &str, area: &str) {
    let (before, during) = (agent(gateway, "show", name), agent(gateway, "refresh", name));
    for field in
        ["cardHash", "selected", "auth", "extensions", "skills", "description", "signature", "tier"]
    {
        assert_eq!(during[field], before[field], "{area}: {field}");
    }
    let pending = &agent(gateway, "diff", name)["pendingChange"];
    assert_eq!(*pending, during["pendingChange"]);
    let changes = pending["changes"].as_array().unwrap_or_else(|| panic!("{area} did not wait"));
    assert!(
        !changes.is_empty() && changes.iter().all(|change| change["area"] == area),
        "{pending:#}"
    );
    let after = agent(gateway, "approve", name);
    assert_eq!((&after["cardHash"], &after["pendingChange"]), (&pending["cardHash"], &Value::Null));
    assert_eq!(after["tier"], "trusted");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_change_waits_for_a_guarded_agent_and_no_other() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let (key, next_key) = (signing_key("k1"), signing_key("k2"));
    let mut cards = vec![signed(&card(&url), &key)];
    let site = Site::with_card(&cards[0]).await;
    let keys = site.put("/jwks", 200, jwks(&[&key, &next_key]));
    gateway.add("open", &site.url, &[]);
    gateway.add("approved", &site.url, &[]);
    agent(&gateway, "approve", "approved");
    let mut steps: Vec<_> = changes(&card(&url), &demo_agent(&[JSON_RPC]).await);
    steps.push(("signature", steps[4].1.clone()));
    for (area, card) in steps {
        // A new agent each time, since an approval would guard it even without keys.
        gateway.add(area, &site.url, &["--jwks", &keys]);
        cards.insert(0, signed(&card, if area == "signature" { &next_key } else { &key }));
        site.publish(&cards[0]);
        waits_until_approved(&gateway, area, area);
        waits_until_approved(&gateway, "approved", area);
        let open = agent(&gateway, "refresh", "open");
        assert_eq!(open["cardHash"], agent(&gateway, "show", area)["cardHash"], "{area}");
    }
    for name in ["open", "approved"] {
        let versions = agent(&gateway, "versions", name);
        let kept: Vec<_> =
            versions.as_array().unwrap().iter().map(|v| v["text"].as_str().unwrap()).collect();
        assert_eq!(kept, cards.iter().map(Value::to_string).collect::<Vec<_>>());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_still_waits_after_a_restart_for_added_and_declared_agents() {
    let (url, elsewhere) = (demo_agent(&[JSON_RPC]).await, Site::start().await);
    let site = Site::with_card(&card(&url)).await;
    let mut gateway = Gateway::start(&["--agent", &format!("declared={}", site.url)]);
    gateway.add("added", &site.url, &[]);
    let names = ["added", "declared"];
    let approved = names.map(|name| agent(&gateway, "refresh", name)["cardHash"].clone());
    names.iter().for_each(|name| drop(agent(&gateway, "approve", name)));
    site.publish(&card(&elsewhere.url));
    agent(&gateway, "refresh", "added");
    gateway.crash_and_restart();
    for (name, hash) in names.into_iter().zip(&approved) {
        let waiting =
            async || Some(agent(&gateway, "show", name)).filter(|c| c["pendingChange"].is_object());
        let contract = eventually("the change waits", waiting).await;
        assert_eq!((&contract["cardHash"], &contract["tier"]), (hash, &json!("trusted")));
        assert!(answers(&gateway, name));
        let diff = text(&gateway.try_run(&["agent", "diff", name]));
        assert!(diff.contains(&format!("- \"{url}/\"\n+ \"{}/\"", elsewhere.url)), "{diff}");
        let stale = ["agent", "approve", name, "--card-hash", hash.as_str().unwrap()];
        assert!(!gateway.try_run(&stale).status.success());
    }
    assert_eq!(elsewhere.visits("/").len(), 0);

    // Approved once, it stays guarded at any tier.
    assert_eq!(agent(&gateway, "approve", "added")["tier"], "listed");
    site.publish(&card(&url));
    assert!(agent(&gateway, "refresh", "added")["pendingChange"].is_object());
    assert_eq!(
        agent(&gateway, "refresh", "declared")["pendingChange"],
        Value::Null,
        "it was undone"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credential_follows_a_card_to_another_origin_only_after_approval() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let (site, elsewhere) = (Site::with_card(&card(&url)).await, Site::start().await);
    gateway.add("a", &site.url, &["--bearer", "hush"]);
    site.publish(&with(&card(&url), "description", json!("At the same origin.")));
    assert_eq!(agent(&gateway, "refresh", "a")["description"], "At the same origin.");

    let both =
        json!([interface(&url, "JSONRPC", "1.0"), interface(&elsewhere.url, "JSONRPC", "0.3")]);
    for moved in [with(&card(&url), "supportedInterfaces", both), card(&elsewhere.url)] {
        site.publish(&moved);
        let reason = agent(&gateway, "refresh", "a")["pendingChange"]["reason"].to_string();
        assert!(reason.contains(&format!("credential to {}", elsewhere.url)), "{reason}");
        assert!(answers(&gateway, "a"));
    }
    assert_eq!(elsewhere.visits("/").len(), 0);
    agent(&gateway, "approve", "a");
    assert_eq!(elsewhere.visits("/")[0].headers["authorization"], "Bearer hush");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_card_never_replaces_a_good_one() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let site = Site::with_card(&card(&url)).await;
    let good = gateway.add("a", &site.url, &[]);
    let huge = with(&card(&url), "description", json!("x".repeat(1 << 20))).to_string();
    let unusable = card("https://{host}").to_string();
    let has_failure =
        |contract: &Value| contract["evidence"].to_string().contains(r#""kind":"card""#);
    for (status, page) in
        [(503, ""), (404, ""), (200, "<html>"), (200, "{\"name\":"), (200, &unusable), (200, &huge)]
    {
        site.put(CARD, status, page);
        assert!(!gateway.try_run(&["agent", "refresh", "a"]).status.success(), "{page:.80}");
        let contract = agent(&gateway, "show", "a");
        assert_eq!((&contract["cardHash"], &contract["tier"]), (&good["cardHash"], &good["tier"]));
        assert!(has_failure(&contract) && contract["pendingChange"].is_null(), "{contract:#}");
    }
    assert!(answers(&gateway, "a"));
    site.publish(&card(&url));
    eventually("the failure clears", async || {
        (!has_failure(&agent(&gateway, "show", "a"))).then_some(())
    })
    .await;
    assert_eq!(agent(&gateway, "versions", "a").as_array().unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn refreshes_are_conditional_and_respect_max_age() {
    let (gateway, url) =
        (Gateway::start(&["--refresh-interval", "1s"]), demo_agent(&[JSON_RPC]).await);
    let (lasting, fleeting) =
        (Site::with_card(&card(&url)).await, Site::with_card(&card(&url)).await);
    lasting.cache("no-transform, max-age=3600");
    gateway.add("lasting", &lasting.url, &[]);
    gateway.add("fleeting", &fleeting.url, &[]);
    eventually("three refreshes", async || (fleeting.visits(CARD).len() > 3).then_some(())).await;
    assert!(fleeting.visits(CARD)[1..].iter().all(|visit| visit.status == 304));
    assert_eq!(lasting.visits(CARD).len(), 1);

    let changed = with(&card(&url), "description", json!("New."));
    [&lasting, &fleeting].iter().for_each(|site| site.publish(&changed));
    let adopted =
        async || (agent(&gateway, "show", "fleeting")["description"] == "New.").then_some(());
    eventually("the change is adopted", adopted).await;
    assert_eq!(agent(&gateway, "refresh", "lasting")["description"], "New.");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_max_age_brings_the_first_refresh_forward() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let site = Site::with_card(&card(&url)).await;
    site.cache("max-age=1");
    gateway.add("a", &site.url, &[]);
    let second = eventually("a refresh", async || site.visits(CARD).get(1).cloned()).await;
    assert_eq!(second.status, 304);
}
