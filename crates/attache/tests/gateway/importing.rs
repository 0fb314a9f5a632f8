//! `agent import`.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::card_site::{CARD, Site, answers, card, with};
use crate::harness::*;
use crate::mcp_client::each;
use crate::toolbox::Toolbox;

const LOOPBACK: [&str; 2] = ["--allow-net", "127.0.0.1"];
const AGENT: &str = "application/a2a-agent-card+json";

/// The result of each entry, and the whole report.
fn import(gateway: &Gateway, arguments: &[&str]) -> (Vec<String>, Value) {
    let output = gateway.try_run(&[&["agent", "import", "-o", "json"], arguments].concat());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = report["results"].as_array().unwrap_or_else(|| panic!("{report}"));
    assert_eq!(output.status.success(), report["failed"] == 0);
    assert!(text(&output).contains(&format!("[{0}/{0}]", rows.len())), "progress is shown");
    (each(rows, "result"), report)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_catalog_is_imported_whatever_some_entries_do() {
    let (gateway, site, server) =
        (Gateway::start(&LOOPBACK), Site::start().await, Toolbox::start().await);
    let billing = card(&demo_agent(&[JSON_RPC]).await);
    site.put("/billing.json", 200, &billing);
    let remotes =
        json!([{"type": "sse", "url": "x"}, {"type": "streamable-http", "url": server.url}]);
    let nested = json!({"specVersion": "1.1", "entries": [
        {"identifier": "urn:box", "type": "application/mcp-server-card+json", "data": {"remotes": remotes}},
        {"identifier": "urn:loop", "type": "application/ai-catalog+json", "url": "/.well-known/ai-catalog.json"},
    ]});
    let catalog = json!({"specVersion": "1.0", "entries": [
        {"identifier": "urn:billing", "version": "1.9.0", "type": AGENT, "url": "/old.json"},
        {"identifier": "urn:billing", "version": "1.10.0", "type": AGENT, "url": "/billing.json"},
        {"identifier": "urn:gone", "type": AGENT, "url": "/gone.json"},
        {"identifier": "urn:local", "type": AGENT, "url": "file:///etc/hostname"},
        7,
        {"identifier": "urn:inline", "mediaType": AGENT, "data": with(&billing, "name", json!("Inline"))},
        {"identifier": "urn:data", "type": "application/parquet", "url": "/data"},
        {"identifier": "urn:more", "type": "application/ai-catalog+json", "url": site.put("/more.json", 200, nested)},
    ]});
    site.put("/.well-known/ai-catalog.json", 200, catalog);

    let dry = import(&gateway, &[&site.url, "--dry-run"]).0;
    assert_eq!(
        dry,
        ["skipped", "found", "failed", "failed", "failed", "found", "skipped", "found"]
    );
    assert_eq!(gateway.run(&["agent", "list"]), json!([]));
    let first = import(&gateway, &[&site.url]).0;
    assert_eq!(
        first,
        ["skipped", "added", "failed", "failed", "failed", "added", "skipped", "added"]
    );
    assert_eq!(
        each(gateway.run(&["agent", "list"]).as_array().unwrap(), "name"),
        ["billing", "inline", "tool-box"]
    );
    assert!(answers(&gateway, "billing") && answers(&gateway, "inline"));
    let again = import(&gateway, &[&site.url]).0;
    assert_eq!(
        again,
        first.iter().map(|result| result.replace("added", "exists")).collect::<Vec<_>>()
    );

    let later = site.put("/later.json", 200, json!({"specVersion": "2.0", "entries": []}));
    assert!(text(&gateway.try_run(&["agent", "import", &later])).contains("only 1.x"));
}

#[tokio::test(flavor = "multi_thread")]
async fn imported_addresses_do_not_count_as_typed() {
    let (gateway, folder, server) =
        (Gateway::start(&[]), TempDir::new().unwrap(), Toolbox::start().await);
    let site = Site::start().await;
    site.publish(&card(&site.url));
    let remotes = json!([{"type": "streamable-http", "url": server.url}]);
    let catalog = json!({"specVersion": "1.0", "entries": [
        {"identifier": "a", "type": AGENT, "url": site.url},
        {"identifier": "b", "type": AGENT, "data": card(&site.url)},
        {"identifier": "c", "type": "application/mcp-server-card+json", "data": {"remotes": remotes}},
        {"identifier": "d", "type": "application/ai-catalog+json", "url": format!("{}/nested", site.url)},
    ]});
    let file = folder.path().join("catalog.json");
    std::fs::write(&file, catalog.to_string()).unwrap();
    let (results, report) = import(&gateway, &[file.to_str().unwrap()]);
    assert_eq!(results, ["failed"; 4]);
    for detail in each(report["results"].as_array().unwrap(), "detail") {
        assert!(detail.contains("--allow-net"), "{detail}");
    }
    assert!(site.visits("/").is_empty() && server.shelf().heard.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn folders_and_lists_are_read_as_people_save_them() {
    let (gateway, folder) = (Gateway::start(&LOOPBACK), TempDir::new().unwrap());
    let billing = card(&demo_agent(&[JSON_RPC]).await);
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    };
    write("cards/a b.json", format!("\u{feff}{billing:#}\r\n").as_bytes());
    write("cards/broken.json", b"{");
    write("cards/deep/B.JSON", billing.to_string().as_bytes());
    write("cards/._a.json", b"\0\x05");
    write("cards/notes.md", b"Hello");
    write("cards/wide.json", b"\xff\xfe{\0");
    let cards = folder.path().join("cards");
    assert_eq!(
        import(&gateway, &[cards.to_str().unwrap()]).0,
        ["added", "failed", "added", "failed"]
    );
    assert_eq!(
        each(gateway.run(&["agent", "list"]).as_array().unwrap(), "name"),
        ["billing", "billing-2"]
    );

    let site = Site::with_card(&billing).await;
    let list =
        format!("\u{feff}# ours\r\n\r\n  {0}  # billing\r\nftp://x\r{0}\r\n{0}{CARD}", site.url);
    let results = import(&gateway, &[&write("urls.txt", list.as_bytes())]).0;
    assert_eq!(results, ["added", "failed", "skipped", "added"]);
    for (bytes, cause) in [("\r\n", "is empty"), ("// ours\n{\"entries\": []}", "not valid JSON")] {
        let said =
            text(&gateway.try_run(&["agent", "import", &write("odd.txt", bytes.as_bytes())]));
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_gateway_imports_anothers_catalog_and_the_token_stays_at_its_origin() {
    let (theirs, ours) =
        (Gateway::start(&["--demo", "--anonymous", "deny"]), Gateway::start(&LOOPBACK));
    let key = theirs.key("ours", &["--agent", "legacy"]);
    let (results, report) = import(&ours, &[&theirs.url, "--bearer", &key]);
    assert_eq!(results, ["added"]);
    assert!(answers(&ours, "legacy"), "{report}");

    let (home, elsewhere) = (Site::start().await, Site::start().await);
    let list = home.put("/list", 200, &elsewhere.url);
    import(&ours, &[&list, "--bearer", "secret"]);
    assert_eq!(home.visits("/list")[0].headers["authorization"], "Bearer secret");
    assert!(!elsewhere.visits("/")[0].headers.contains_key("authorization"));
}
