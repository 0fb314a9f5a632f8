//! `attache apply` and `attache config`.

use attache_protocol::*;
use attache_transport::Call;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::harness::*;
use crate::rules::set_rules;
use crate::spy::{refusal, say};
use crate::toolbox::Toolbox;

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn apply(gateway: &Gateway, text: &str, flags: &[&str]) -> Value {
    gateway.run(&[&["apply", file(text).path().to_str().unwrap()], flags].concat())
}

fn steps(plan: &Value) -> Vec<String> {
    let step =
        |it: &Value| ["action", "kind", "name"].map(|key| it[key].as_str().unwrap()).join(" ");
    plan["changes"].as_array().unwrap().iter().map(step).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_is_applied_once_and_pruning_removes_only_what_it_made() {
    let (gateway, url, toolbox) =
        (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await, Toolbox::start().await);
    gateway.add("by-hand", &url, &[]);
    gateway.key("by-hand", &[]);
    set_rules(&gateway, "{name = 'by-hand', when = 'depth > 9', action = 'deny'}");
    let first = format!(
        "policy.max-hops = 3\nrules = [{{name = 'r', pattern = 'no', action = 'deny'}}]\nkeys.ci.agents = ['a']
        agents.a = {{url = '{url}', bearer = 'first-secret'}}\nagents.by-hand = {{url = '{url}', timeout = '1m'}}\nmcp.box.url = '{}'",
        toolbox.url
    );
    let recorded = gateway.run(&["changes"]);
    let plan = apply(&gateway, &first, &["--dry-run"]);
    assert_eq!(
        steps(&plan),
        [
            "update policy policy",
            "add rule r",
            "add key ci",
            "add agent a",
            "add mcp box",
            "update agent by-hand"
        ]
    );
    assert_eq!(plan["changes"][0]["fields"], json!([{"name": "maxHops", "from": 16, "to": 3}]));
    assert_eq!((gateway.run(&["changes"]), &plan["keys"]), (recorded, &Value::Null));

    let done = apply(&gateway, &first, &[]);
    assert_eq!(done["changes"], plan["changes"]);
    let ci = as_caller(done["keys"][0]["key"].as_str().unwrap());
    say(&gateway, "a", &ci, message("echo")).await.unwrap();
    assert_eq!(refusal(say(&gateway, "a", &ci, message("no")).await), ErrorKind::PermissionDenied);
    let recorded = gateway.run(&["changes"]);
    assert_eq!(
        (apply(&gateway, &first, &["--prune"]), gateway.run(&["changes"])),
        (json!({"changes": []}), recorded)
    );

    let second = first.replace("first-secret", "second-secret").replace("['a']", "['by-hand']");
    let changed = apply(&gateway, &second, &[]);
    assert_eq!(
        changed["changes"][0]["fields"],
        json!([{"name": "agents", "from": ["a"], "to": ["by-hand"]}])
    );
    assert_eq!(
        changed["changes"][1]["fields"],
        json!([{"name": "bearer", "from": "[secret]", "to": "[secret]"}])
    );
    assert_eq!(refusal(say(&gateway, "a", &ci, message("echo")).await), ErrorKind::AgentNotFound);
    say(&gateway, "by-hand", &ci, message("echo")).await.unwrap();
    let shown = text(&gateway.try_run(&["changes"]));
    assert!(shown.contains("maxHops: 16 -> 3") && !shown.contains("-secret"), "{shown}");

    assert!(steps(&apply(&gateway, "", &[])).is_empty());
    let emptied = gateway.try_run(&["apply", file("").path().to_str().unwrap(), "--prune"]);
    assert!(text(&emptied).contains("declares nothing"));
    assert_eq!(
        steps(&apply(&gateway, "[agents]", &["--prune"])),
        ["remove rule r", "remove key ci", "remove agent a", "remove mcp box"]
    );
    assert_eq!(
        refusal(say(&gateway, "by-hand", &ci, message("echo")).await),
        ErrorKind::Unauthenticated
    );
    say(&gateway, "by-hand", &Call::default(), message("no")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn one_mistake_keeps_the_whole_file_from_being_applied() {
    let (gateway, url) = (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await);
    let (good, secret) = (
        format!("policy.max-hops = 3\nkeys.ci = {{}}\nagents.a.url = '{url}'\n"),
        format!("atk_{}", "a".repeat(32)),
    );
    for (mistake, cause) in [
        (format!("agents.z.url = '{url}/none.json'"), "agent z:"),
        (
            format!(
                "agents.y = {{url = '{url}', host = 'h'}}\nagents.z = {{url = '{url}', host = 'H'}}"
            ),
            "same `host`",
        ),
        (format!("keys.y.secret = '{secret}'\nkeys.z.secret = '{secret}'"), "same secret"),
        ("keys.z.secret = 'short'".into(), "atk_"),
        ("mcp.z.command = ['true']".into(), "settings file only"),
        ("rules = [{name = 'r', when = 'agnet', action = 'deny'}]".into(), "line 4"),
        ("agents.z = {url = 'a', tmeout = '1s'}".into(), "did you mean `timeout`?"),
    ] {
        let written = file(&format!("{good}{mistake}"));
        for flags in [&["--dry-run"][..], &[]] {
            let output =
                gateway.try_run(&[&["apply", written.path().to_str().unwrap()], flags].concat());
            assert!(!output.status.success() && text(&output).contains(cause), "{}", text(&output));
        }
    }
    assert_eq!(gateway.run(&["changes"]), json!([]));
}

#[test]
fn settings_are_checked_and_shown_with_their_sources_without_a_gateway() {
    let written = file(
        "drain = '1s'\nworkers = 2\nadmin-token = 'a-long-secret-token'\npolicy.max-hops = 3\nagents.a = {url = 'http://a.invalid?k=secret', header = ['X: secret']}",
    );
    let path = written.path().to_str().unwrap();
    assert!(attache().args(["config", "check", path]).status().unwrap().success());
    let mut show = attache();
    show.args(["config", "show", "-o", "json", "--config", path, "--workers", "3"])
        .env("ATTACHE_RETENTION", "1d");
    let output = show.output().unwrap();
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    for (name, value, source) in [
        ("workers", json!(3), "flag"),
        ("retention", json!("1day"), "env"),
        ("drain", json!("1s"), "file"),
        ("admin-token", json!("[secret]"), "file"),
        ("policy.maxHops", json!(3), "file"),
        ("policy.minTier", json!("listed"), "default"),
        ("listen", json!("127.0.0.1:7700"), "default"),
        (
            "agents.a",
            json!({"url": "http://a.invalid?[secret]", "headers": {"X": "[secret]"}}),
            "file",
        ),
    ] {
        assert_eq!(
            rows.iter().find(|row| row["name"] == name),
            Some(&json!({"name": name, "value": value, "source": source}))
        );
    }
    for (mistake, cause) in [
        ("retension = '1d'", "did you mean `retention`?"),
        ("tls-cert = 'a.pem'", "--tls-key"),
        ("agents.a = {url = 'a.invalid', endpoint = 'htp://a?k=1'}", "--endpoint takes"),
        ("agents.a.url = 'htp://a?k=1'", "\"htp://a\""),
        (
            "sinks = [{url = 'http://a', secret = 'aaaaaaaaaaaaaaaaaaaaaaaa'}, {url = 'HTTP://u:p@a/', secret = 'aaaaaaaaaaaaaaaaaaaaaaaa'}]",
            "an earlier sink",
        ),
        ("secret-key = 'short'", "32 random"),
        ("[[sinks]]\nurl = 'http://a.invalid'\nsecret = 'hunter2'", "whsec_"),
        ("[[rules]]\nname = 'r'\naction = 'deny'\nwhen = '1 +'", "line 4"),
    ] {
        let output =
            attache().args(["config", "check"]).arg(file(mistake).path()).output().unwrap();
        assert!(!output.status.success() && text(&output).contains(cause), "{}", text(&output));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_of_an_import_says_what_the_real_one_does() {
    let (gateway, urls) = (
        Gateway::start(&crate::push::LOOPBACK),
        [demo_agent(&[JSON_RPC]).await, demo_agent(&[JSON_RPC]).await],
    );
    let list = file(&format!("{}\n{}\n{0}/none.json\n", urls[0], urls[1]));
    let import = |flags: &[&str]| {
        let output = gateway.try_run(
            &[&["agent", "import", list.path().to_str().unwrap(), "-o", "json"], flags].concat(),
        );
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let row = |it: &Value| {
            json!([it["result"], it["name"], it["tier"]]).to_string().replace("found", "added")
        };
        (
            std::collections::BTreeSet::from_iter(
                report["results"].as_array().unwrap().iter().map(row),
            ),
            report["failed"].clone(),
        )
    };
    let predicted = import(&["--dry-run"]);
    assert_eq!(
        (gateway.run(&["agent", "list"]), &predicted.1, predicted.0.len()),
        (json!([]), &json!(1), 3)
    );
    assert_eq!(import(&[]), predicted);
    assert_eq!(import(&["--dry-run"]), import(&[]));
}
