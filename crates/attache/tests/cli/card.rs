use std::fs::File;

use serde_json::{Value, json};

use crate::support::{Desk, Ran};

/// The demo agent's card, which has warnings and no errors.
fn demo_card(desk: &Desk) -> Value {
    desk.json(&format!("card convert {} --to 1.0", desk.url))
}

#[test]
fn the_extended_card_needs_its_token() {
    let desk = Desk::new("");
    assert_eq!(desk.run("card get --validate").field("Name"), "attache-demo");
    desk.fails("card get --extended", 4, "A2ACLI_ERR_CREDENTIALS_MISSING");
    desk.fails("card get --extended --bearer wrong", 4, "A2ACLI_ERR_AUTH_FAILED");
    let card = desk.json(&format!("card get {} --extended --bearer test-token", desk.url));
    assert_eq!(card["skills"][1]["id"], "extended");
}

#[test]
fn lint_fails_on_errors_only() {
    let desk = Desk::new("");
    assert_eq!(desk.json(&format!("card lint {}", desk.url))["usable"], true);
    for (text, rule) in
        [("{", "invalid-json"), (r#"{"name":"n","defaultInputModes":[]}"#, "missing-field")]
    {
        desk.write("bad.json", text);
        let ran = desk.run("card lint bad.json");
        assert!(ran.code == 1 && ran.out.contains(rule), "{ran:?}");
        desk.fails("card get bad.json --validate", 1, "A2ACLI_ERR_CARD_INVALID");
    }
}

#[test]
fn a_converted_card_still_reaches_its_agent() {
    let desk = Desk::new("");
    let ran = desk.run(&format!("card convert {} --to 0.3", desk.url));
    assert!(ran.err.contains("Not carried: /supportedInterfaces/0"), "{ran:?}");
    desk.write("old.json", ran.out);
    assert_eq!(desk.run("send -a old.json hi").field("Version"), "0.3");
}

#[test]
fn a_signature_holds_until_the_card_changes() {
    let desk = Desk::new("");
    let sign = format!("card sign {} --key key.pem --generate --jwks-out keys.json", desk.url);
    let mut card = desk.json(&sign);
    let key = desk.read("key.pem");
    desk.fails(&sign, 2, "A2ACLI_ERR_USAGE");
    assert_eq!(desk.read("key.pem"), key);

    desk.write("card.json", card.to_string());
    assert_eq!(desk.json("card verify card.json --jwks keys.json")["status"], "verified");
    let ran = desk.run("card verify card.json");
    assert_eq!((ran.code, ran.field("Signature")), (1, "untrusted-key"));
    card["name"] = "another".into();
    desk.write("card.json", card.to_string());
    let ran = desk.run("card verify card.json --jwks keys.json");
    assert_eq!((ran.code, ran.field("Signature")), (1, "invalid"));
}

#[test]
fn lint_reads_standard_input_and_strict_fails_on_warnings() {
    let desk = Desk::new("");
    desk.write("card.json", demo_card(&desk).to_string());
    desk.write("empty", "");
    let piped = |line: &str, file: &str| {
        Ran::of(desk.command(line).stdin(File::open(desk.home.path().join(file)).unwrap()))
    };
    let ran = piped("card lint -", "card.json");
    assert_eq!((ran.code, ran.field("Python SDK 1.4.1")), (0, "takes the card"));
    assert!(ran.field("Python SDK 0.3.26").contains("--to hybrid"), "{ran:?}");
    assert_eq!(piped("card lint - --strict", "card.json").code, 1);
    assert_eq!(piped("card convert - --to 0.3", "card.json").code, 0);
    assert_eq!(piped("card lint -", "empty").code, 2);
}

#[test]
fn sarif_points_into_the_file_also_for_a_wrapped_card() {
    let desk = Desk::new("");
    let mut card = demo_card(&desk);
    card["version"] = 7.into();
    let text = format!("{:#}", json!({"id": 1, "agentCard": card}));
    desk.write("my cards/entry.json", &text);
    let ran = desk.run("card lint './my cards/entry.json' --sarif out.sarif -o json");
    assert_eq!(
        (ran.code, &ran.out.parse::<Value>().unwrap()["wrappedAt"]),
        (1, &json!("/agentCard"))
    );

    let log: Value = serde_json::from_slice(&desk.read("out.sarif")).unwrap();
    let first = &log["runs"][0]["results"][0];
    assert_eq!((&first["ruleId"], &first["level"]), (&json!("wrong-type"), &json!("error")));
    let line = text.lines().position(|line| line.contains(r#""version": 7"#)).unwrap() + 1;
    let place = json!({"artifactLocation": {"uri": "my%20cards/entry.json"},
        "region": {"startLine": line, "startColumn": 16}});
    assert_eq!(first["locations"][0]["physicalLocation"], place);
    desk.fails(
        "card lint './my cards/entry.json' --sarif 'my cards/entry.json'",
        2,
        "A2ACLI_ERR_USAGE",
    );
}

#[test]
fn an_invalid_card_is_not_signed_and_makes_no_key() {
    let desk = Desk::new("");
    let mut card = demo_card(&desk);
    card["version"] = 7.into();
    desk.write("card.json", card.to_string());
    desk.fails("card sign card.json --key key.pem --generate", 1, "A2ACLI_ERR_CARD_INVALID");
    assert!(!desk.home.path().join("key.pem").exists());
}

#[test]
fn signing_keeps_only_the_signatures_that_verify() {
    let desk = Desk::new("");
    let count = |card: &Value| card["signatures"].as_array().unwrap().len();
    let mut card =
        desk.json(&format!("card sign {} --key a.pem --generate --jwks-out a.json", desk.url));
    let each = count(&card);
    desk.write("card.json", card.to_string());
    assert_eq!(count(&desk.json("card sign card.json --key a.pem --jwks a.json")), each);
    assert_eq!(
        count(&desk.json("card sign card.json --key b.pem --generate --jwks a.json")),
        2 * each
    );
    assert!(desk.run("card sign card.json --key b.pem").err.contains("--jwks keeps it"));

    card["name"] = "another".into();
    card["signatures"].as_array_mut().unwrap().push("junk".into());
    desk.write("card.json", card.to_string());
    let ran = desk.run("card sign card.json --key b.pem --jwks a.json");
    assert_eq!(count(&ran.out.parse().unwrap()), each);
    assert_eq!(ran.err.matches("no longer verifies").count(), each + 1, "{ran:?}");
}

#[test]
fn the_key_may_be_in_a_variable() {
    let desk = Desk::new("");
    desk.json(&format!("card sign {} --key key.pem --generate", desk.url));
    let pem = String::from_utf8(desk.read("key.pem")).unwrap();
    let sign = format!("card sign {} --key env:KEY --jwks-out keys.json", desk.url);
    for value in [pem.clone(), pem.replace('\n', "\\n")] {
        desk.write("card.json", Ran::of(desk.command(&sign).env("KEY", value)).out);
        assert_eq!(desk.json("card verify card.json --jwks keys.json")["status"], "verified");
    }
    assert!(desk.run(&sign).err.contains("KEY is not set"));
    let pasted = Ran::of(desk.command("card sign card.json").arg(format!("--key={pem}")));
    assert!(pasted.code == 2 && !pasted.err.contains("PRIVATE"), "{pasted:?}");
}
