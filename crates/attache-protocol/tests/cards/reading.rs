use attache_protocol::card::{self, Card, Form, Generation, KeySet, SigningKey};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::*;

#[test]
fn generations() {
    for (card, generation) in [
        (current(json!({})), Generation::V1_0),
        (current(json!({"url": "https://a.example"})), Generation::Hybrid),
        (old(json!({"protocolVersion": "1.0"})), Generation::Hybrid),
        (old(json!({})), Generation::V0_3),
        (old(json!({"protocolVersion": null})), Generation::V0_3),
        (old(json!({"protocolVersion": "0.2.5"})), Generation::V0_2),
    ] {
        assert_eq!(read(&card).generation(), generation, "{card}");
    }
}

#[test]
fn a_file_keeps_its_bytes_and_its_meaning_with_bom_and_crlf() {
    let saved = format!("\u{feff}{:#}", current(json!({}))).replace('\n', "\r\n");
    let card = Card::read(saved.clone()).unwrap();
    assert_eq!((&card.bytes()[..], json!(card.model())), (saved.as_bytes(), current(json!({}))));
}

#[test]
fn refusals_give_the_reason() {
    let deep = "[".repeat(9999);
    for (text, reason) in [
        ("<html>", "web page"),
        ("{", "not valid JSON"),
        (r#"{"name":"x"}"#, "not an Agent Card"),
        (&deep, "nested"),
    ] {
        assert!(Card::read(text.to_owned()).unwrap_err().message().contains(reason), "{reason}");
    }
    let template = read(&old(json!({"url": "https://{host}/a2a"}))).check_usable().unwrap_err();
    assert!(template.message().contains("/url"), "{template}");
}

#[test]
fn interfaces_come_in_order_with_tenants_and_without_unusable_ones() {
    let card = read(&current(json!({
        "supportedInterfaces": [
            interface("wss://a.example", "WEBSOCKET"),
            interface("/a2a", "JSONRPC"),
            with(interface("https://a.example", "rest"), json!({"tenant": "acme"})),
        ],
        "url": "https://b.example",
        "additional_interfaces": [{"url": "https://b.example", "transport": "JSONRPC"}],
    })));
    let expected = json!([
        {"url": "https://a.example", "binding": "HTTP+JSON", "version": "1.0", "tenant": "acme"},
        {"url": "https://b.example", "binding": "JSONRPC", "version": "0.3", "tenant": null},
    ]);
    assert_eq!(json!(card.interfaces()), expected);
}

#[test]
fn grpc_addresses_need_no_scheme() {
    for (address, url) in [
        ("a.example:443", Some("https://a.example/")),
        ("a.example:50051", Some("http://a.example:50051/")),
        ("[::1]:50051", Some("http://[::1]:50051/")),
        ("grpcs://a.example:9", Some("https://a.example:9/")),
        ("a.example", None),
    ] {
        let card = read(&current(json!({"supportedInterfaces": [interface(address, "GRPC")]})));
        let found = card.interfaces().first().map(|i| i.http_url().unwrap().to_string());
        assert_eq!(found.as_deref(), url);
    }
}

#[test]
fn every_spelling_of_a_scheme() {
    let flow = json!({"tokenUrl": "https://id.example", "scopes": {"read": "Read"}});
    let oauth = json!({"oauth2SecurityScheme": {"flows": {"clientCredentials": flow}}});
    let flows = json!({"flow": {"$case": "clientCredentials", "value": flow}});
    for (given, meant) in [
        (javascript_bearer(), bearer()),
        (json!({"type": "http", "scheme": "Bearer"}), bearer()),
        (json!({"http_auth_security_scheme": {"scheme": "Bearer"}}), bearer()),
        (with(bearer(), json!({"type": "http", "scheme": "Basic"})), bearer()),
        (
            json!({"scheme": {"$case": "oauth2SecurityScheme", "value": {"flows": flows}}}),
            oauth.clone(),
        ),
        (json!({"type": "oauth2", "flows": {"password": flow, "clientCredentials": flow}}), oauth),
    ] {
        let card = read(&current(json!({"securitySchemes": {"auth": given}})));
        assert_eq!(json!(card.model().security_schemes["auth"]), meant);
    }
}

#[test]
fn every_spelling_of_a_requirement() {
    let meant = json!([{"schemes": {"auth": {"list": ["read"]}}}]);
    let spellings = [
        meant.clone(),
        json!([{"schemes": {"auth": ["read"]}}]),
        json!([{"auth": ["read"]}]),
        json!({"auth": ["read"]}),
    ];
    for key in ["securityRequirements", "security_requirements", "security"] {
        for given in &spellings {
            let card = read(&current(json!({key: given, "skills": [{"id": "s", key: given}]})));
            assert_eq!(json!(card.model().security_requirements), meant);
            assert_eq!(json!(card.model().skills[0].security_requirements), meant);
        }
    }
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        pointers(member, format!("{at}/{key}"), found);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{at}/{index}"), found);
    }
    found.push(at);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_card_with_any_value_anywhere_can_be_linted_converted_and_signed(
        place in any::<Index>(),
        odd in select(vec![json!(null), json!(""), json!("x"), json!(7), json!([]), json!([null, {}]), json!({}), json!({"x": [""]})]),
    ) {
        let flows = json!({"implicit": {"authorizationUrl": "https://id.example", "scopes": {}}});
        let mut json = current(json!({
            "provider": {"organization": "Acme", "url": "https://acme.example"},
            "capabilities": {"extensions": [{"uri": "urn:x", "params": {}}], "stateTransitionHistory": true},
            "securitySchemes": {"a": bearer(), "b": {"oauth2SecurityScheme": {"flows": flows}}},
            "securityRequirements": [{"schemes": {"a": {"list": []}}}],
        }));
        let mut places = Vec::new();
        pointers(&json, String::new(), &mut places);
        *json.pointer_mut(place.get::<String>(&places)).unwrap() = odd;
        let (lint, card) = (card::lint(json.to_string().as_bytes()), Card::read(json.to_string()));
        prop_assert_eq!(lint.generation.is_some(), card.is_ok());
        let Ok(card) = card else { return Ok(()) };
        for form in [Form::V1_0, Form::V0_3, Form::Hybrid] {
            let written = card::convert(&card, form);
            prop_assert_eq!(read(&written.json).interfaces().is_empty(), !lint.usable);
            for pointer in written.lost {
                prop_assert!(json.pointer(&pointer).is_some(), "{}", pointer);
            }
        }
        let key = SigningKey::generate().unwrap();
        key.sign(&mut json, None).unwrap();
        prop_assert_eq!(read(&json).verify(&key.public_keys(), &KeySet::default()).status.to_string(), "verified");
    }
}
