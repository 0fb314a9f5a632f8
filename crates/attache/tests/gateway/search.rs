//! Finding agents, and describing one to a harness.

use serde_json::{Value, json};

use crate::card_site::*;
use crate::harness::*;

fn found(gateway: &Gateway, arguments: &[&str]) -> Vec<String> {
    let found = gateway.run(&[&["agent", "search"], arguments].concat());
    found.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn search_ranks_by_words_in_names_skills_and_tags() {
    let (gateway, url, site) =
        (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await, Site::start().await);
    let agents = [
        ("a", "Travel planner", "Minds the weather.", "bookFlight", "trips"),
        ("b", "Weather", "Says what is coming.", "forecast", "climate"),
        ("c", "Farm helper", "Plans sowing.", "sow", "weather"),
        ("d", "天气助手", "查询城市天气预报", "lookup", "气象"),
        ("e", "翻译助手", "每天把文档翻译成英文", "translation", "语言"),
    ];
    for (name, title, description, skill, tag) in agents {
        let mut card =
            with(&with(&card(&url), "name", json!(title)), "description", json!(description));
        card["skills"] = json!([{"id": skill, "name": skill, "description": "-", "tags": [tag]}]);
        let flags: &[&str] = if name == "c" { &["--extended-skill", "sow"] } else { &[] };
        gateway.add(name, &site.put(&format!("/{name}.json"), 200, card), flags);
    }
    assert_eq!(found(&gateway, &["WEATHER"]), ["b", "c", "a"]);
    assert_eq!(found(&gateway, &["weather", "--limit", "1"]), ["b"]);
    assert_eq!(found(&gateway, &["weather", "--disclose", "public"]), ["b", "a"]);
    assert_eq!(found(&gateway, &["weather", "flights"])[0], "a");
    assert_eq!(found(&gateway, &["translating"]), ["e"]);
    assert_eq!(found(&gateway, &["明天天气怎么样"])[0], "d");
    assert_eq!(found(&gateway, &["翻译"]), ["e"]);
    assert_eq!(found(&gateway, &["plumbing", "%&?"]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_filter_narrows_the_search() {
    let (gateway, url, site) =
        (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await, Site::start().await);
    let (key, plain) = (signing_key("k1"), card(&url));
    let keys = site.put("/jwks", 200, jwks(&[&key]));
    let add = |name: &str, card: Value, flags: &[&str]| {
        gateway.add(name, &site.put(&format!("/{name}.json"), 200, card), flags);
    };
    add("old", with(&plain, "supportedInterfaces", json!([interface(&url, "GRPC", "0.3")])), &[]);
    add("locked", with(&plain, "securitySchemes", bearer_scheme()), &[]);
    add(
        "extended",
        with(&plain, "capabilities", json!({"extensions": [{"uri": "urn:test:a"}]})),
        &[],
    );
    add("signed", signed(&plain, &key), &["--jwks", &keys]);
    agent(&gateway, "approve", "locked");
    let cases: [(&[&str], &[&str]); 9] = [
        (&["--binding", "GRPC"], &["old"]),
        (&["--version", "0.3"], &["old"]),
        (&["--binding", "GRPC", "--version", "1.0"], &[]),
        (&["--auth", "bearer"], &["locked"]),
        (&["--auth", "none"], &["extended", "signed", "old"]),
        (&["--extension", "urn:test:a"], &["extended"]),
        (&["--signature", "verified"], &["signed"]),
        (&["--tier", "probed"], &["locked", "extended", "signed"]),
        (&["refund", "--tier", "trusted"], &["locked"]),
    ];
    for (filter, names) in cases {
        assert_eq!(found(&gateway, filter), names, "{filter:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manifest_keeps_to_its_budget_and_its_fields() {
    let (gateway, url) = (Gateway::start(&BY_HAND), demo_agent(&[JSON_RPC]).await);
    let prose = format!("CLAIMED {}", "很长的\"说明\"。".repeat(200));
    let skill = |n| json!({"id": format!("skill-{n}"), "name": "CLAIMED", "description": prose, "tags": ["CLAIMED"]});
    let mut card = with(&card(&url), "skills", (0..60).map(skill).collect());
    card["description"] = json!(prose);
    card["securitySchemes"] = bearer_scheme();
    card["capabilities"]["extensions"] = json!([{"uri": "urn:test:a"}]);
    gateway.add("a", &Site::with_card(&card).await.url, &[]);
    let print = |budget: usize| {
        gateway.try_run(&["agent", "manifest", "a", "--budget", &budget.to_string()])
    };

    for budget in [1500, 4096, 20_000, 1_000_000] {
        let printed = print(budget).stdout;
        assert!(printed.len() <= budget, "{} > {budget}", printed.len());
        let mut manifest: Value = serde_json::from_slice(&printed).unwrap();
        let omitted = manifest["omittedSkills"].as_u64().unwrap() as usize;
        assert_eq!(
            (manifest["skills"].as_array().unwrap().len() + omitted, omitted > 0),
            (60, budget == 1500)
        );
        assert_eq!(manifest["truncated"], true);
        assert_eq!(manifest["interfaces"][0]["url"], format!("{}/agents/a/", gateway.url));
        assert_eq!(manifest["capabilities"]["streaming"], "native");
        assert_eq!(manifest["auth"]["schemes"], json!(["bearer"]));
        assert_eq!(manifest["extensions"], json!([{"uri": "urn:test:a", "required": false}]));
        manifest["claim"].take();
        manifest["skills"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|skill| drop(skill["claim"].take()));
        assert!(!manifest.to_string().contains("CLAIMED"), "{manifest}");
    }
    let refusal = text(&print(100));
    let least = refusal.split("at least ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(print(least.parse().unwrap()).status.success(), "{refusal}");
}
