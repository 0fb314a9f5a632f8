//! Signatures of registered cards, as keys are pinned, rotated and withdrawn.

use attache_protocol::Timestamp;
use attache_protocol::card::SigningKey;
use serde_json::{Value, json};

use crate::card_site::*;
use crate::harness::*;

fn status(contract: &Value) -> &str {
    contract["signature"]["status"].as_str().unwrap()
}

/// Signs `covered` as it is written, and puts that signature on `card`.
fn signed_in_part(card: &Value, mut covered: Value, key: &SigningKey) -> Value {
    covered.sort_all_objects();
    with(card, "signatures", json!([key.sign_jws(covered.to_string().as_bytes(), None).unwrap()]))
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_pinned_by_file_or_url_and_a_refresh_sees_them_revoked() {
    let (gateway, url, key) =
        (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await, signing_key("k1"));
    let (site, file) =
        (Site::with_card(&signed(&card(&url), &key)).await, gateway.data().join("pins.json"));
    let pin = |keys: &Value| {
        std::fs::write(&file, keys.to_string()).unwrap();
        site.put("/jwks", 200, keys)
    };
    let address = pin(&jwks(&[&key]));
    for (name, keys) in [("by-file", file.to_str().unwrap()), ("by-url", &address)] {
        let signature = &gateway.add(name, &site.url, &["--jwks", keys])["signature"];
        assert_eq!(
            *signature,
            json!({"status": "verified", "form": "spec", "kid": "k1", "uncovered": []})
        );
    }
    site.put("/jwks", 503, "");
    assert!(!gateway.try_run(&["agent", "refresh", "by-url"]).status.success());
    assert_eq!(status(&agent(&gateway, "show", "by-url")), "verified");

    let mut revoked = jwks(&[&key]);
    revoked["keys"][0]["revoked"] = json!(true);
    pin(&revoked);
    for name in ["by-file", "by-url"] {
        let contract = agent(&gateway, "refresh", name);
        assert_eq!(status(&contract), "untrusted-key");
        assert!(contract["warnings"].to_string().contains("keys are pinned"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_stops_counting_when_it_expires() {
    let (gateway, url, key) =
        (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await, signing_key("k1"));
    let (site, mut keys) = (Site::with_card(&signed(&card(&url), &key)).await, jwks(&[&key]));
    keys["keys"][0]["exp"] = json!(Timestamp::now().unix_millis() / 1000 + 4);
    gateway.add("a", &site.url, &["--jwks", &site.put("/jwks", 200, keys)]);
    let lapsed = async || Some(agent(&gateway, "refresh", "a")).filter(|c| status(c) != "verified");
    assert_eq!(status(&eventually("the key expires", lapsed).await), "untrusted-key");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_signed_by_both_keys_stays_verified_through_a_rotation() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let (old, new) = (signing_key("old"), signing_key("new"));
    let site = Site::with_card(&signed(&card(&url), &old)).await;
    let first = gateway.add("a", &site.url, &["--jwks", &site.put("/jwks", 200, jwks(&[&old]))]);
    site.publish(&signed(&card(&url), &old));
    assert_eq!(agent(&gateway, "refresh", "a")["cardHash"], first["cardHash"], "only signed anew");

    site.put("/jwks", 200, jwks(&[&old, &new]));
    site.publish(&signed(&signed(&card(&url), &old), &new));
    assert_eq!(agent(&gateway, "refresh", "a")["pendingChange"], Value::Null);
    site.put("/jwks", 200, jwks(&[&new]));
    let contract = agent(&gateway, "refresh", "a");
    assert_eq!((status(&contract), &contract["signature"]["kid"]), ("verified", &json!("new")));
    assert_eq!(contract["pendingChange"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_from_the_cards_own_jku_is_never_trusted() {
    let (gateway, url, key) =
        (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await, signing_key("k1"));
    let (site, mut card) = (Site::start().await, card(&url));
    key.sign(&mut card, Some(&site.put("/jwks", 200, jwks(&[&key])))).unwrap();
    let edited = with(&card, "name", json!("Edited"));
    for (card, expected, form) in
        [(card, "untrusted-key", json!("spec")), (edited, "invalid", Value::Null)]
    {
        site.publish(&card);
        let contract = gateway.add(expected, &site.url, &[]);
        assert_eq!((status(&contract), &contract["signature"]["form"]), (expected, &form));
        let verified = gateway.try_run(&["card", "verify", &site.url, "-o", "json"]);
        assert_eq!(verified.status.code(), Some(1));
        assert_eq!(
            serde_json::from_slice::<Value>(&verified.stdout).unwrap(),
            contract["signature"]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signature_without_a_security_scheme_is_partial() {
    let (gateway, url, key) =
        (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await, signing_key("k1"));
    let whole = with(&card(&url), "securitySchemes", json!({"tls": {"mtlsSecurityScheme": {}}}));
    let site = Site::with_card(&signed_in_part(&whole, card(&url), &key)).await;
    let contract = gateway.add("a", &site.url, &["--jwks", &site.put("/jwks", 200, jwks(&[&key]))]);
    assert_eq!(status(&contract), "partial");
    assert!(contract["signature"]["uncovered"].to_string().contains("/securitySchemes"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_uncovered_address_is_never_called_even_after_the_key_is_gone() {
    let (gateway, url, key) =
        (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await, signing_key("k1"));
    let site = Site::start().await;
    let hybrid = with(&signed(&card(&url), &key), "url", json!(format!("{}/added", site.url)));
    site.publish(&hybrid);
    let contract = gateway.add("a", &site.url, &["--jwks", &site.put("/jwks", 200, jwks(&[&key]))]);
    assert_eq!(
        (status(&contract), &contract["signature"]["uncovered"]),
        ("verified", &json!(["/url"]))
    );

    site.put("/jwks", 200, jwks(&[]));
    assert_eq!(agent(&gateway, "refresh", "a")["interfaces"], contract["interfaces"]);
    site.publish(&with(&hybrid, "version", json!("2")));
    let later = agent(&gateway, "refresh", "a");
    assert!(later["pendingChange"]["reason"].to_string().contains("endpoints"), "{later:#}");
    assert!(answers(&gateway, "a"));
    assert_eq!(site.visits("/added").len(), 0);
}
