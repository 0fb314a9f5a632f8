//! `attache mcp stdio`, and stdio servers in the settings file.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::card_site::{BY_HAND, agent};
use crate::harness::*;
use crate::mcp_client::{Mcp, receipt, words};

fn bridge(flags: &[&str], input: &str) -> Vec<Value> {
    let mut command = attache();
    command.args(["mcp", "stdio"]).args(flags).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = tokio::task::block_in_place(|| child.wait_with_output().unwrap());
    assert!(output.status.success());
    text(&output).lines().map(|line| line.parse().unwrap()).collect()
}

fn delegation(id: u32, text: &str) -> Value {
    let params = json!({"name": "delegate", "arguments": {"agent": "legacy", "text": text}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bridge_carries_calls_side_by_side_and_says_what_is_wrong() {
    let gateway = Gateway::start(&["--demo", "--anonymous", "deny"]);
    let (key, data) = (gateway.key("ann", &[]), gateway.data().to_str().unwrap());
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    let input = format!(
        "\u{feff}{}\r\n\nnonsense\n{}\n{cancel}",
        delegation(1, "slow"),
        delegation(2, "é\u{9b}")
    );
    let answers = bridge(&["--data", data, "--key", &key], &input);
    assert_eq!(answers.len(), 2, "a canceled call is not answered");
    assert_eq!((&answers[0]["error"]["code"], &answers[1]["id"]), (&json!(-32700), &json!(2)));
    assert_eq!(answers[1]["result"]["content"][0]["text"], "é\u{9b}");
    assert_eq!(receipt(&gateway, &answers[1])["caller"], "ann");

    let (site, call) = (crate::card_site::Site::start().await, delegation(3, "hi").to_string());
    for (server, advice) in [(&gateway.url, "ATTACHE_KEY"), (&site.url, "--server")] {
        let refused = &bridge(&["--server", server], &call)[0];
        assert_eq!(refused["id"], 3);
        assert!(refused["error"]["message"].as_str().unwrap().contains(advice), "{refused}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stdio_server_comes_from_the_settings_file_and_never_from_the_api() {
    let (inner, folder) =
        (Gateway::start(&["--demo", "--anonymous", "deny"]), TempDir::new().unwrap());
    let key = inner.key("outer", &[]);
    std::fs::write(folder.path().join("key.txt"), &key).unwrap();
    let (program, file) =
        (json!(env!("CARGO_BIN_EXE_attache")), folder.path().join("attache.toml"));
    let settings = format!(
        "[mcp.inner]\ncommand = [{program}, 'mcp', 'stdio', '--server', '{}']\nenv = {{ ATTACHE_KEY = '@key.txt' }}\n\
         [mcp.missing]\ncommand = ['./no-such-program']\n\
         [mcp.wrong]\ncommand = [{program}, 'nonsense']\n",
        inner.url
    );
    std::fs::write(&file, settings).unwrap();
    let gateway = Gateway::start(&["--config", file.to_str().unwrap()]);
    let contract = agent(&gateway, "refresh", "inner");
    assert_eq!((&contract["transport"], &contract["tier"]), (&json!("stdio"), &json!("probed")));
    assert!(!contract.to_string().contains(&key));
    let work = json!({"agent": "modern", "text": "marco"});
    assert!(
        words(&Mcp::anonymous(&gateway).respond("inner__delegate", work).await)
            .starts_with("marco")
    );
    for (name, cause) in
        [("missing", "cannot be started"), ("wrong", "it last wrote: For more information")]
    {
        let said = text(&gateway.try_run(&["agent", "refresh", name]));
        assert!(said.contains(cause), "{said}");
    }

    let token = std::fs::read_to_string(gateway.data().join("admin.token")).unwrap();
    let token = format!("Bearer {}", token.trim());
    let headers = [("authorization", &*token), ("content-type", "application/json")];
    let command = json!([program, "--version"]);
    let attempts = [
        ("POST", "agents", json!({"name": "new", "kind": "mcp", "command": command})),
        ("PATCH", "agents/inner", json!({"command": command})),
        ("PATCH", "agents/inner", json!({"env": {"A": "b"}})),
    ];
    for (method, path, body) in attempts {
        let answer =
            http(method, &format!("{}/api/v1/{path}", gateway.url), &headers, body.to_string())
                .await;
        assert!(
            answer.status == 400
                && String::from_utf8_lossy(&answer.body).contains("settings file only")
        );
    }
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_chatters_and_lingers_is_used_and_does_not_outlive_the_gateway() {
    let (inner, folder) = (Gateway::start(&[]), TempDir::new().unwrap());
    let (program, file) = (env!("CARGO_BIN_EXE_attache"), folder.path().join("attache.toml"));
    let script = r#"echo Starting; echo $$ > pid; sleep 90 & echo $! > helper
        trap 'echo > told' TERM; "$0" mcp stdio --server "$1"; wait; exec sleep 90"#;
    let command = json!(["/bin/sh", "-c", script, program, inner.url]);
    std::fs::write(&file, format!("[mcp.inner]\ncommand = {command}\n")).unwrap();
    let flags = [&["--config", file.to_str().unwrap()][..], &BY_HAND].concat();
    let mut gateway = Gateway::start(&flags);
    agent(&gateway, "refresh", "inner");
    Mcp::anonymous(&gateway).call("inner__search_agents", json!({})).await;

    let shell = |script: String| {
        Command::new("/bin/sh").args(["-c", &script]).output().unwrap().status.success()
    };
    let pid = std::fs::read_to_string(folder.path().join("pid")).unwrap();
    let helper = std::fs::read_to_string(folder.path().join("helper")).unwrap();
    // Where nothing reaps orphans, one that has ended stays as a zombie.
    let helper_runs = || shell(format!("ps -o stat= -p {} | grep -qv Z", helper.trim()));
    assert!(helper_runs());
    let _ = std::fs::remove_file(folder.path().join("told"));
    assert!(shell(format!("kill -0 {pid}")) && shell(format!("kill {}", gateway.process.id())));
    tokio::task::block_in_place(|| gateway.process.wait().unwrap());
    assert!(!shell(format!("kill -0 {pid}")) && !helper_runs());
    assert!(folder.path().join("told").exists(), "SIGTERM comes before SIGKILL");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_programs_answer_past_the_limit_is_refused_with_the_flag() {
    let (inner, folder) = (Gateway::start(&["--demo"]), TempDir::new().unwrap());
    let command = json!([env!("CARGO_BIN_EXE_attache"), "mcp", "stdio", "--server", inner.url]);
    let file = folder.path().join("attache.toml");
    std::fs::write(&file, format!("max-message-bytes = 20000\n[mcp.inner]\ncommand = {command}\n"))
        .unwrap();
    let gateway = Gateway::start(&["--config", file.to_str().unwrap()]);
    agent(&gateway, "refresh", "inner");
    let work = json!({"agent": "modern", "text": "a".repeat(15_000)});
    let response = Mcp::anonymous(&gateway).respond("inner__delegate", work).await;
    assert!(words(&response).contains("--max-message-bytes"), "{response}");
    assert_eq!(response["result"]["structuredContent"], Value::Null);
}
