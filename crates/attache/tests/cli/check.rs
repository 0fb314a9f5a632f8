use serde_json::{Value, json};

use crate::support::Desk;

/// The demo agent's card as a file, without a required field.
fn faulty_card(desk: &Desk) -> Value {
    let mut card = desk.json(&format!("card convert {} --to 1.0", desk.url));
    card.as_object_mut().unwrap().remove("version");
    desk.write("card.json", card.to_string());
    card
}

const CHECK: &str = "check card.json --transport JSONRPC --a2a-version 1.0";

#[test]
fn a_baseline_passes_known_failures_and_fails_new_ones() {
    let desk = Desk::new("");
    let mut card = faulty_card(&desk);
    let first = desk.run(&format!("{CHECK} -o json"));
    assert_eq!(first.code, 1);
    desk.write("baseline.json", format!("\u{feff}{}", first.out.replace('\n', "\r\n")));

    let again = format!("{CHECK} --baseline baseline.json");
    let ran = desk.run(&format!("{again} --junit junit.xml --html page.html"));
    assert!(ran.code == 0 && ran.out.contains("card.schema (MUST, in the baseline)"), "{ran:?}");
    for file in ["junit.xml", "page.html"] {
        let text = String::from_utf8(desk.read(file)).unwrap();
        assert!(text.contains("(in the baseline)") && !text.contains("<failure"), "{text}");
    }
    let summary = &desk.json(&again)["summary"];
    assert_eq!((&summary["failedMust"], &summary["acceptedMust"]), (&json!(1), &json!(1)));

    card["description"] = 5.into();
    desk.write("card.json", card.to_string());
    assert_eq!(desk.run(&again).code, 1);
    assert_eq!(desk.run(&format!("{again} --ignore push,card.schema")).code, 0);

    (card["description"], card["version"]) = ("fixed".into(), "1".into());
    desk.write("card.json", card.to_string());
    assert!(desk.run(&again).field("Fixed").starts_with("1 of"));
}

#[test]
fn an_agent_that_cannot_be_checked_never_passes() {
    let desk = Desk::new("");
    let check = format!("check {}/nothing-here", desk.url);
    desk.write("baseline.json", desk.run(&format!("{check} -o json")).out);
    let ran = desk.run(&format!("{check} --baseline baseline.json"));
    assert!(ran.code == 1 && ran.err.contains("no interface answered"), "{ran:?}");
}

#[test]
fn a_wrong_baseline_or_id_is_refused_before_the_run() {
    let desk = Desk::new("");
    desk.write("empty.json", "");
    desk.write("error.json", r#"{"error": {}}"#);
    for (flags, words) in [
        ("--baseline empty.json", "is empty"),
        ("--baseline error.json", "not a report"),
        ("--baseline missing.json", "cannot be read"),
        ("--ignore version.minr", "version.minor"),
        ("--ignore nothing", "discovery, card"),
    ] {
        let error = desk.fails(&format!("check {} {flags}", desk.url), 2, "A2ACLI_ERR_USAGE");
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    }
}

#[test]
fn a_refused_credential_is_the_first_line() {
    let desk = Desk::new("");
    let check = format!("check {} --transport JSONRPC --a2a-version 1.0", desk.url);
    let ran = desk.run(&format!("{check} --bearer wrong"));
    assert!(
        ran.out.starts_with("Credential: the agent refused the credential on JSONRPC 1.0"),
        "{ran:?}"
    );
    assert!(desk.json(&check).get("refused").is_none());
}
