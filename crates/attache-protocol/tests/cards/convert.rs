use attache_protocol::card::{Form, SigningKey, convert, lint};
use serde_json::json;

use crate::*;

#[test]
fn a_sound_card_goes_to_each_form_and_back() {
    let card = old(json!({
        "additionalInterfaces": [{"url": "https://ledger.example/a2a", "transport": "JSONRPC"}],
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "Key"}},
        "security": [{"key": []}],
        "supportsAuthenticatedExtendedCard": true,
    }));
    for form in [Form::V1_0, Form::V0_3, Form::Hybrid] {
        let there = convert(&read(&card), form);
        assert_eq!(json!(lint(there.json.to_string().as_bytes()).findings), json!([]));
        let back = convert(&read(&there.json), Form::V0_3);
        assert_eq!((back.json, there.lost, back.lost), (card.clone(), vec![], vec![]));
    }
}

#[test]
fn unknown_fields_are_carried_or_listed() {
    let flow = json!({"tokenUrl": "https://id.example", "scopes": {}, "audience": "x"});
    let written = convert(
        &read(&old(json!({
            "x-team": "books",
            "additionalInterfaces": [null, {"url": "a.example:443", "transport": "GRPC", "note": "fast"}],
            "capabilities": {"stateTransitionHistory": true, "extensions": [{}, {"uri": "urn:x", "x": 1}]},
            "skills": [null, {"id": "s", "price": 3, "examples": ["a", {"input": "b"}]}],
            "securitySchemes": {
                "a/b": {"type": "magic"},
                "id": {"type": "oauth2", "flows": {"password": flow, "clientCredentials": flow}},
            },
        }))),
        Form::V1_0,
    );
    let carried = ["/x-team", "/skills/0/price", "/capabilities/extensions/0/x"]
        .map(|p| written.json.pointer(p));
    assert_eq!(json!(carried), json!(["books", 3, 1]));
    let mut lost = written.lost;
    lost.sort();
    let expected = [
        "/additionalInterfaces/1/note",
        "/capabilities/extensions/0",
        "/capabilities/stateTransitionHistory",
        "/securitySchemes/a~1b",
        "/securitySchemes/id/flows/clientCredentials/audience",
        "/securitySchemes/id/flows/password",
        "/skills/1/examples/1",
    ];
    assert_eq!(lost, expected);
}

#[test]
fn what_03_has_no_place_for_is_listed() {
    let device = json!({"flows": {"deviceCode": {"tokenUrl": "https://id.example"}}});
    let card = current(json!({
        "supportedInterfaces": [with(interface("https://a.example", "GRPC"), json!({"tenant": "t"}))],
        "security_schemes": {"id": {"oauth2SecurityScheme": device}},
    }));
    let expected = [
        "/supportedInterfaces/0/protocolVersion",
        "/supportedInterfaces/0/tenant",
        "/security_schemes/id/oauth2SecurityScheme/flows/deviceCode",
    ];
    assert_eq!(convert(&read(&card), Form::V0_3).lost, expected);
}

#[test]
fn the_javascript_form_becomes_protojson() {
    let written = convert(
        &read(&current(json!({"securitySchemes": {"a": javascript_bearer()}}))),
        Form::V1_0,
    );
    assert_eq!(
        (written.json, written.lost),
        (current(json!({"securitySchemes": {"a": bearer()}})), vec![])
    );
}

#[test]
fn signatures_stay_only_on_an_unchanged_card() {
    let mut card = current(json!({}));
    SigningKey::generate().unwrap().sign(&mut card, None).unwrap();
    assert_eq!(convert(&read(&card), Form::V1_0).json, card);
    let changed = convert(&read(&card), Form::Hybrid);
    assert_eq!((changed.json.get("signatures"), changed.lost), (None, vec!["/signatures".into()]));
}
