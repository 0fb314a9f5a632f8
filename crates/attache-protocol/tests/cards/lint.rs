use std::collections::BTreeSet;

use attache_protocol::card::{Lint, Wrapped, client_verdicts, lint};
use serde_json::{Value, json};

use crate::*;

fn lint_of(card: &Value) -> Lint {
    lint(card.to_string().as_bytes())
}

/// Cards with one fault each, and the rule and the pointer that report it.
fn faults() -> Vec<(String, &'static str, &'static str)> {
    let at = |url, binding| {
        current(
            json!({"supportedInterfaces": [interface(url, binding), interface("https://b.example", "GRPC")]}),
        )
    };
    let scheme = |scheme: Value| current(json!({"securitySchemes": {"a": scheme}}));
    let oauth = |flows: Value| scheme(json!({"oauth2SecurityScheme": {"flows": flows}}));
    let token = |url| json!({"tokenUrl": url, "scopes": {}});
    let device =
        with(token("https://id.example"), json!({"deviceAuthorizationUrl": "https://id.example"}));
    let skill = &current(json!({}))["skills"][0];
    let mut with_null = current(json!({}));
    with_null["iconUrl"] = Value::Null;
    let patch = with(interface("https://a.example", "GRPC"), json!({"protocolVersion": "1.0.1"}));
    let url = "/supportedInterfaces/0/url";
    let binding = "/supportedInterfaces/0/protocolBinding";
    let cards = [
        (json!({"name": "x"}), "not-a-card", ""),
        (current(json!({"iconUrl": "a", "icon_url": "b"})), "duplicate-key", "/icon_url"),
        (current(json!({"version": null})), "missing-field", "/version"),
        (
            current(json!({"capabilities": {"streaming": "True"}})),
            "wrong-type",
            "/capabilities/streaming",
        ),
        (current(json!({"icon_url": "b"})), "snake-case", "/icon_url"),
        (
            current(json!({"supportedInterfaces": []})),
            "no-usable-interface",
            "/supportedInterfaces",
        ),
        (at("/a2a", "JSONRPC"), "url-not-absolute", url),
        (at("http://a.example", "JSONRPC"), "plain-http", url),
        (
            oauth(json!({"clientCredentials": token("http://id.example")})),
            "plain-http",
            "/securitySchemes/a/oauth2SecurityScheme/flows/clientCredentials/tokenUrl",
        ),
        (at("https://a.example", "REST"), "binding-spelling", binding),
        (old(json!({"preferredTransport": "jsonrpc"})), "binding-spelling", "/preferredTransport"),
        (old(json!({"protocolVersion": "1.0"})), "version-without-interfaces", "/protocolVersion"),
        (scheme(json!({"type": "http", "scheme": "Bearer"})), "scheme-form", "/securitySchemes/a"),
        (old(json!({"securitySchemes": {"a": bearer()}})), "scheme-form", "/securitySchemes/a"),
        (scheme(javascript_bearer()), "javascript-object-form", "/securitySchemes/a"),
        (
            oauth(json!({"clientCredentials": token("https://id.example"), "deviceCode": device})),
            "several-oauth-flows",
            "/securitySchemes/a/oauth2SecurityScheme/flows",
        ),
        (
            scheme(json!({"apiKeySecurityScheme": {"name": "k", "location": "body"}})),
            "api-key-location",
            "/securitySchemes/a/apiKeySecurityScheme/location",
        ),
        (old(json!({"security": [{"a": []}]})), "undefined-scheme", "/security/0"),
        (
            current(json!({"signatures": [{"protected": "x", "signature": "y"}]})),
            "signature-not-jws",
            "/signatures/0",
        ),
        (current(json!({"protocolVersion": "1.0"})), "legacy-field", "/protocolVersion"),
        (
            old(json!({"authentication": {"schemes": ["Bearer"]}})),
            "legacy-field",
            "/authentication",
        ),
        (
            oauth(json!({"password": token("https://id.example")})),
            "removed-oauth-flow",
            "/securitySchemes/a/oauth2SecurityScheme/flows/password",
        ),
        (old(json!({"protocolVersion": null})), "protocol-version", "/protocolVersion"),
        (
            current(json!({"supportedInterfaces": [patch]})),
            "protocol-version",
            "/supportedInterfaces/0/protocolVersion",
        ),
        (at("wss://a.example", "websocket"), "custom-binding", binding),
        (at("http://192.168.1.4", "JSONRPC"), "local-host", url),
        (at("https://YOUR-AGENT.example", "JSONRPC"), "placeholder-host", url),
        (at("https://a.example/mcp", "JSONRPC"), "unlikely-endpoint", url),
        (current(json!({"url": "https://other.example"})), "url-not-listed", "/url"),
        (
            current(json!({"defaultInputModes": ["text"]})),
            "mode-not-media-type",
            "/defaultInputModes/0",
        ),
        (current(json!({"skills": [skill, skill]})), "duplicate-skill", "/skills/1/id"),
        (with_null, "null-value", "/iconUrl"),
        (current(json!({"x/y": 1})), "unknown-field", "/x~1y"),
    ];
    let twice = current(json!({})).to_string().replacen('{', r#"{"n\u0061me":"x","#, 1);
    let texts = [("{".into(), "invalid-json", ""), (twice, "duplicate-key", "/name")];
    cards.into_iter().map(|(card, rule, at)| (card.to_string(), rule, at)).chain(texts).collect()
}

#[test]
fn each_fault_gives_its_one_finding() {
    for (card, rule, pointer) in faults() {
        let findings = lint(card.as_bytes()).findings;
        let found: Vec<_> =
            findings.iter().map(|finding| (finding.rule, &*finding.pointer)).collect();
        assert_eq!(found, [(rule, pointer)], "{card}");
    }
}

#[test]
fn the_manual_lists_every_rule_with_its_level_and_section() {
    let manual = std::fs::read_to_string("../../docs/cards.md").unwrap();
    let rows = manual.lines().filter_map(|line| match line.split(" | ").collect::<Vec<_>>()[..] {
        [rule, level @ ("error" | "warning" | "info"), section, _] => {
            Some(format!("{rule} {level} {section}"))
        }
        _ => None,
    });
    let findings = faults().into_iter().flat_map(|(card, ..)| lint(card.as_bytes()).findings);
    let entry = json!({"card": current(json!({}))}).to_string();
    let findings = findings.chain(Wrapped::find(entry.as_bytes()).unwrap().lint().findings);
    let reported = findings.map(|f| format!("| `{}` {} {}", f.rule, f.level, f.section));
    assert_eq!(rows.collect::<BTreeSet<_>>(), reported.collect());
}

#[test]
fn sound_cards_have_no_findings() {
    let interfaces = json!([
        interface("a.example:50051", "GRPC"),
        interface("wss://a.example", "https://a.example/ws")
    ]);
    for card in [current(json!({"supportedInterfaces": interfaces})), old(json!({}))] {
        assert_eq!(json!(lint_of(&card).findings), json!([]));
    }
}

#[test]
fn the_report_as_json() {
    let report = lint_of(&old(json!({"version": null})));
    let expected = json!({
        "generation": "0.3",
        "usable": true,
        "interfaces": [{"url": "https://ledger.example/a2a", "binding": "JSONRPC", "version": "0.3", "tenant": null}],
        "findings": [{
            "rule": "missing-field", "level": "error", "pointer": "/version", "section": "5.7",
            "message": "`version` is required", "fix": "add `version`",
        }],
    });
    assert_eq!((json!(report), report.has_errors()), (expected, true));
}

#[test]
fn a_noisy_rule_does_not_hide_an_error() {
    let report =
        lint_of(&current(json!({"defaultInputModes": vec!["text"; 5000], "signatures": 1})));
    assert!(report.findings.len() < 30 && report.has_errors());
}

#[test]
fn a_card_is_found_wherever_a_registry_wraps_it() {
    let card = current(json!({"version": null}));
    let find = |document: &Value| Wrapped::find(document.to_string().as_bytes());
    for (document, at) in [
        (json!({"name": "entry", "agentCard": card}), "/agentCard"),
        (json!({"data": {"items": [{"a/b": card}]}}), "/data/items/0/a~1b"),
        (json!({"card": card.to_string()}), "/card"),
    ] {
        let findings = find(&document).unwrap().lint().findings;
        let found: Vec<_> = findings.iter().map(|it| (it.rule, &*it.pointer)).collect();
        assert_eq!(found, [("missing-field", &*format!("{at}/version")), ("wrapped-card", at)]);
        assert!(lint_of(&document).findings[0].fix.contains(at));
    }
    let several = json!([card, card]);
    assert!([&card, &several, &json!({"card": {}})].into_iter().all(|it| find(it).is_none()));
    assert!(lint_of(&several).findings[0].fix.ends_with("/0, /1"));
}

#[test]
fn each_client_has_its_own_reasons_to_refuse_a_card() {
    let with_grpc = json!([
        interface("https://ledger.example", "JSONRPC"),
        interface("ledger.example:443", "GRPC")
    ]);
    let lower_case = json!([interface("https://ledger.example", "jsonrpc")]);
    // The Python SDK 1 and 0.3, the JavaScript SDK and ADK. An empty reason means that it takes the card.
    for (card, source, expected) in [
        (current(json!({})), None, ["", "`url`", "", ""]),
        (current(json!({})), Some("https://other.example"), ["", "`url`", "", "own origin"]),
        (old(json!({})), None, ["", "", "supportedInterfaces", ""]),
        (
            old(json!({"version": null})),
            None,
            ["", "/version is missing", "supportedInterfaces", ""],
        ),
        (
            old(json!({"protocolVersion": "0.2.5"})),
            None,
            ["0.3 or", "", "supportedInterfaces", "0.3 or"],
        ),
        (current(json!({"version": 2})), None, ["/version", "`url`", "", "/version"]),
        (
            current(json!({"supportedInterfaces": with_grpc})),
            None,
            ["", "`url`", "", "neither https"],
        ),
        (
            current(json!({"supportedInterfaces": lower_case})),
            None,
            ["JSONRPC", "`url`", "", "JSONRPC"],
        ),
    ] {
        let source = source.map(|url| url.parse().unwrap());
        let verdicts = client_verdicts(card.to_string().as_bytes(), source.as_ref());
        for (verdict, words) in verdicts.iter().zip(expected) {
            let fits = verdict
                .refusal
                .as_ref()
                .map_or(words.is_empty(), |why| !words.is_empty() && why.contains(words));
            assert!(fits, "{verdict:?} for {card}");
        }
    }
}
