use crate::support::Desk;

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
