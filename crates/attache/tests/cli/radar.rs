use serde_json::json;

use crate::support::Desk;

fn desk() -> Desk {
    let desk = Desk::new("");
    desk.write("stale/guide.md", "# A2A 1.0\n\nCall `message/send`.\n");
    desk.write("fresh/guide.md", "# Migrating to A2A 1.0\n`message/send` is now `SendMessage`.\n");
    desk
}

#[test]
fn the_report_comes_as_a_table_json_or_markdown_with_its_date() {
    let desk = desk();
    let report = desk.json("radar stale fresh");
    let [fresh, stale] = [0, 1].map(|rank| &report["projects"][rank]);
    assert_eq!((&fresh["path"], &stale["version"]), (&json!("fresh"), &json!("0.3")));
    let marker = json!({"rule": "method-send", "line": 3, "text": "message/send",
        "version": "0.3", "outdated": true, "replacement": "SendMessage"});
    assert_eq!(stale["files"][0]["markers"], json!([marker]));
    assert!(report["date"].as_str().unwrap().ends_with('Z'));

    let table = desk.run("radar stale fresh");
    assert_eq!(table.field("stale/guide.md:1"), "claims 1.0 but teaches 0.3");
    assert_eq!(table.field("stale/guide.md:3"), "message/send is 0.3; 1.0 has SendMessage");
    let page = desk.run("radar stale fresh --markdown");
    assert!(page.out.contains("\n| 2 | stale | 0.3 |"), "{page:?}");
    assert!([table, page].iter().all(|ran| ran.field("Date").ends_with('Z')));
}

#[test]
fn require_fails_on_outdated_material_only() {
    let desk = desk();
    let codes = ["stale", "stale --require 1.0", "fresh --require 1.0"]
        .map(|arguments| desk.run(&format!("radar {arguments}")).code);
    assert_eq!(codes, [0, 1, 0]);
    for line in ["radar missing", "radar stale --require 0.3", "radar stale --markdown"] {
        desk.fails(line, 2, "A2ACLI_ERR_USAGE");
    }
}

#[test]
fn require_fails_on_what_it_could_not_read() {
    let desk = desk();
    desk.write("fresh/huge.md", "x".repeat((32 << 20) + 1));
    let (plain, strict) = (desk.run("radar fresh"), desk.run("radar fresh --require 1.0"));
    assert_eq!((plain.code, strict.code), (0, 1));
    assert!(strict.err.contains("huge.md") && strict.err.contains("may be outdated"), "{strict:?}");
}
