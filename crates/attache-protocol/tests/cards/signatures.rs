use attache_protocol::card::{Card, Form, KeySet, Signature, SignatureStatus, SigningKey, convert};
use serde_json::{Value, json};

use crate::*;

/// The members of [`current`] that sort before and after those that the tests add.
const HEAD: &str = r#"{"capabilities":{"streaming":true},"defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"],"description":"Keeps accounts","name":"Ledger""#;
const SKILLS: &str =
    r#""skills":[{"description":"Adds up","id":"sum","name":"Sum","tags":["money"]}]"#;
const TAIL: &str = r#""supportedInterfaces":[{"protocolBinding":"JSONRPC","protocolVersion":"1.0","url":"https://ledger.example/a2a"}],"version":"2"}"#;
const BEARER: &str = r#""securitySchemes":{"a":{"httpAuthSecurityScheme":{"scheme":"Bearer"}}},"#;

fn key() -> SigningKey {
    SigningKey::generate().unwrap().with_kid("k")
}

fn verify(card: &Value, key: &SigningKey) -> Signature {
    read(card).verify(&key.public_keys(), &KeySet::default())
}

fn signed(mut card: Value, key: &SigningKey) -> Value {
    key.sign(&mut card, None).unwrap();
    card
}

/// The outcome for a card whose signer made this payload of it.
fn outcome(mut card: Value, payload: &str) -> Value {
    let key = key();
    card["signatures"] = json!([key.sign_jws(payload.as_bytes(), None).unwrap()]);
    let signature = verify(&card, &key);
    json!([signature.status, signature.form, signature.uncovered])
}

fn payload(security: &str) -> String {
    format!("{HEAD},{security}{SKILLS},{TAIL}")
}

fn with_bearer() -> Value {
    current(
        json!({"securitySchemes": {"a": bearer()}, "securityRequirements": [{"schemes": {"a": {"list": []}}}]}),
    )
}

#[test]
fn the_specifications_form_and_the_pruned_one() {
    let required = format!(r#""securityRequirements":[{{"schemes":{{"a":{{}}}}}}],{BEARER}"#);
    assert_eq!(outcome(with_bearer(), &payload(&required)), json!(["verified", "spec", []]));
    assert_eq!(
        outcome(with_bearer(), &payload(BEARER)),
        json!(["verified", "pruned", ["/securityRequirements"]])
    );
    let no_skills = format!(r#"{HEAD},"skills":[],{TAIL}"#);
    assert_eq!(
        outcome(current(json!({"skills": null})), &no_skills),
        json!(["verified", "spec", []])
    );
}

#[test]
fn the_whole_document() {
    let card = current(json!({"owner": ""}));
    assert_eq!(outcome(card, &payload(r#""owner":"","#)), json!(["verified", "whole", []]));
}

#[test]
fn the_form_of_python_03() {
    let card = old(json!({
        "name": "é😀\u{7f}",
        "capabilities": {"extensions": [{"uri": "u", "required": false, "params": {"a": 1.0, "b": 1e-7, "c": 1e21}}]},
        "securitySchemes": {"a": {"type": "http", "scheme": "Bearer"}},
        "security": [{"a": []}],
    }));
    let head = HEAD.replace("Ledger", r"\u00e9\ud83d\ude00\u007f").replace(
        r#""streaming":true"#,
        r#""extensions":[{"params":{"a":1.0,"b":1e-07,"c":1e+21},"required":false,"uri":"u"}]"#,
    );
    let tail = r#""url":"https://ledger.example/a2a","version":"2"}"#;
    let payload =
        format!(r#"{head},"securitySchemes":{{"a":{{"scheme":"Bearer"}}}},{SKILLS},{tail}"#);
    assert_eq!(outcome(card, &payload), json!(["verified", "python-0.3", ["/security"]]));
}

#[test]
fn a_signature_without_the_schemes_is_never_verified() {
    let scheme =
        |scheme: Value| outcome(current(json!({"securitySchemes": {"a": scheme}})), &payload(""));
    let partial = json!(["partial", "pruned", ["/securitySchemes"]]);
    assert_eq!(scheme(javascript_bearer()), partial);
    assert_eq!(scheme(json!({"type": "http", "scheme": "Bearer"})), partial);
    assert_eq!(scheme(json!({"mtlsSecurityScheme": {}})), partial);
    assert_eq!(scheme(json!({"type": "magic"})), partial);
    assert_eq!(scheme(bearer()), json!(["invalid", null, []]));
}

#[test]
fn a_signature_without_any_endpoint_is_partial() {
    let payload = format!(r#"{HEAD},{SKILLS},"version":"2"}}"#);
    assert_eq!(outcome(old(json!({})), &payload)[0], "partial");
}

#[test]
fn nothing_added_after_signing_reaches_the_covered_card() {
    let key = key();
    let (plain, guarded) = (signed(current(json!({})), &key), signed(with_bearer(), &key));
    let elsewhere = interface("https://elsewhere.example", "JSONRPC");
    let basic =
        json!({"scheme": {"$case": "httpAuthSecurityScheme", "value": {"scheme": "Basic"}}});
    let old_fields = json!({"type": "http", "scheme": "Basic"});
    for (card, addition, status, first) in [
        (&plain, json!({"url": "https://elsewhere.example"}), "verified", "/url"),
        (&plain, json!({"additionalInterfaces": [elsewhere]}), "verified", "/additionalInterfaces"),
        (&plain, json!({"supported_interfaces": [elsewhere]}), "verified", "/supported_interfaces"),
        (&plain, json!({"security": [{"a": []}]}), "verified", "/security"),
        (
            &plain,
            json!({"supportsAuthenticatedExtendedCard": true}),
            "verified",
            "/supportsAuthenticatedExtendedCard",
        ),
        (&plain, json!({"authentication": {"schemes": ["Basic"]}}), "partial", "/authentication"),
        (
            &guarded,
            json!({"securitySchemes": {"a": with(bearer(), basic)}}),
            "partial",
            "/securitySchemes/a/scheme",
        ),
        (
            &guarded,
            json!({"securitySchemes": {"a": with(bearer(), old_fields)}}),
            "verified",
            "/securitySchemes/a/type",
        ),
    ] {
        let edited = with(card.clone(), addition);
        let signature = verify(&edited, &key);
        assert_eq!((&*signature.status.to_string(), &*signature.uncovered[0]), (status, first));
        let covered = read(&edited).covered(&signature).unwrap();
        assert_eq!(
            (covered.model(), covered.interfaces()),
            (read(card).model(), read(card).interfaces())
        );
    }
}

#[test]
fn a_changed_card_is_invalid_and_has_no_covered_part() {
    let key = key();
    let card = signed(with_bearer(), &key);
    let moved = json!([interface("https://elsewhere.example", "JSONRPC")]);
    let hidden =
        json!({"supportedInterfaces": moved, "supported_interfaces": card["supportedInterfaces"]});
    let twice = card.to_string().replacen('{', r#"{"name":"Other","#, 1);
    let edits = [json!({"name": "Other"}), hidden, json!({"signatures": ["junk"]})];
    for text in edits.map(|edit| with(card.clone(), edit).to_string()).into_iter().chain([twice]) {
        let card = Card::read(text).unwrap();
        let signature = card.verify(&key.public_keys(), &KeySet::default());
        assert_eq!(signature.status, SignatureStatus::Invalid);
        assert!(card.covered(&signature).is_err());
    }
}

#[test]
fn signing_writes_each_form_that_differs() {
    let key = key();
    let forms = |card: Value| -> Value {
        let card = signed(card, &key);
        let alone =
            |signature| verify(&with(card.clone(), json!({"signatures": [signature]})), &key);
        assert_eq!(verify(&card, &key).status, SignatureStatus::Verified);
        card["signatures"].as_array().unwrap().iter().map(|s| json!(alone(s).form)).collect()
    };
    assert_eq!(forms(current(json!({}))), json!(["spec"]));
    assert_eq!(forms(with_bearer()), json!(["spec", "pruned"]));
    assert_eq!(forms(convert(&read(&with_bearer()), Form::Hybrid).json), json!(["spec", "pruned"]));
    assert_eq!(forms(old(json!({}))), json!(["whole", "python-0.3"]));
    assert_eq!(
        forms(current(json!({"securitySchemes": {"a": javascript_bearer()}}))),
        json!(["whole"])
    );
}

#[test]
fn only_a_pinned_key_is_trusted_and_the_best_signature_wins() {
    let (own, pinned, none) = (SigningKey::generate().unwrap(), key(), KeySet::default());
    let mut card = current(json!({"signatures": []}));
    assert_eq!(
        json!(verify(&card, &pinned)),
        json!({"status": "unsigned", "form": null, "kid": null, "uncovered": []})
    );
    own.sign(&mut card, Some("https://ledger.example/jwks")).unwrap();
    assert_eq!(read(&card).key_urls(), ["https://ledger.example/jwks"]);
    for jku_keys in [&none, &own.public_keys()] {
        let signature = read(&card).verify(&pinned.public_keys(), jku_keys);
        assert_eq!(
            (signature.status, signature.form.is_none()),
            (SignatureStatus::UntrustedKey, jku_keys.is_empty())
        );
    }
    let best = read(&signed(card, &pinned)).verify(&pinned.public_keys(), &own.public_keys());
    assert_eq!(
        json!(best),
        json!({"status": "verified", "form": "spec", "kid": "k", "uncovered": []})
    );
}

#[test]
fn the_work_for_one_card_is_bounded() {
    let key = key();
    let jws = |n| key.sign_jws(b"other", Some(&format!("https://a.example/{n}"))).unwrap();
    let mut signatures: Vec<_> = (0..16).map(|n| json!(jws(n))).collect();
    signatures.push(signed(current(json!({})), &key)["signatures"][0].clone());
    let mut card = current(json!({"signatures": signatures}));
    assert_eq!(
        (verify(&card, &key).status, read(&card).key_urls().len()),
        (SignatureStatus::Invalid, 4)
    );
    assert!(key.sign(&mut card, None).unwrap_err().message().contains("remove the old ones"));
}
