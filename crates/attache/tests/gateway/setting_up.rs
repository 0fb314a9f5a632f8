//! What a new user does: the demo, settings, finding cards, and reading receipts.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use attache_protocol::card::Interface;
use attache_protocol::*;
use attache_transport::internal::{Body, Listener};
use attache_transport::{Agent, Call};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;
use crate::puppet::Puppet;

#[test]
fn the_commands_that_the_demo_prints_work() {
    let data = TempDir::new().unwrap();
    let mut serve = attache();
    serve.args(["serve", "--demo", "--listen", "127.0.0.1:0", "--data"]).arg(data.path());
    let mut gateway = serve.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(gateway.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let run = |line: String| attache().args(&shlex::split(&line).unwrap()[1..]).output().unwrap();
    let outputs: Vec<_> = lines.filter(|line| line.starts_with("  ")).take(9).map(run).collect();
    gateway.kill().unwrap();
    gateway.wait().unwrap();

    assert_eq!(outputs.len(), 9);
    let expected = [
        "echo hello",
        "chunk 4",
        "--task-id",
        "modern: echo a trip",
        "planner",
        "GRPC 0.3",
        "legacy",
        "waiting for approval",
        "large-refunds",
    ];
    for (output, expected) in outputs.iter().zip(expected) {
        assert!(output.status.success() && text(output).contains(expected), "{}", text(output));
    }
    let first = text(&outputs[0]);
    let receipt = first.lines().find_map(|line| line.strip_prefix("Receipt: ")).unwrap();
    assert!(text(&outputs[5]).contains(receipt));
}

#[test]
fn a_mistake_in_the_settings_file_is_named_by_line_and_key() {
    let folder = TempDir::new().unwrap();
    let agent = "[agents.a]\nurl = 'localhost:1'\n";
    for (content, place, cause) in [
        ("drain = '1s'\nlisen = 'x'".into(), "line 2, `lisen`", "unknown field"),
        ("\u{feff}# a = b\r\n\r\nworkers = 'two'\r\n".into(), "line 3, `workers`", "invalid type"),
        ("listen = '7700'".into(), "line 1, `listen`", "127.0.0.1:7700"),
        ("admin-listen = '7701'".into(), "line 1, `admin-listen`", "127.0.0.1:7700"),
        ("\npublic-url = 'ftp://a.example'".into(), "line 2, `public-url`", "http or https"),
        ("\nmax-depth = 9999".into(), "line 2, `max-depth`", "512"),
        ("\nmax-message-bytes = 0".into(), "line 2, `max-message-bytes`", "at least 1"),
        ("allow-net = [\n  'nowhere',\n]".into(), "`allow-net`", "nowhere"),
        ("trusted-proxy = ['10.0.0.0/33']".into(), "line 1, `trusted-proxy`", "10.0.0.0/8"),
        ("anonymous = deny".into(), "line 1, `anonymous`", "quoted"),
        (
            "# env:UNSET\nadmin-token = 'env:UNSET'".into(),
            "line 2, `admin-token`",
            "UNSET is not set",
        ),
        ("[policy]\nmin-tier = 'gold'".into(), "line 2, `min-tier`", "probed"),
        (format!("{agent}timeout = 'soon'"), "line 3, `timeout`", "15m"),
        (format!("{agent}forward_auth = true"), "line 3, `forward_auth`", "forward-auth"),
        (format!("{agent}bearer = '@missing'"), "line 1, `[agents.a]`", "missing cannot be read"),
        (format!("{agent}[agents.b]\nhost = 'b'"), "line 3, `[agents.b]`", "needs a `url`"),
    ] {
        let (file, content): (_, String) = (folder.path().join("attache.toml"), content);
        std::fs::write(&file, &content).unwrap();
        // A file that passed would end at this flag, and not start a gateway.
        let output =
            attache().args(["serve", "--agent", "broken", "--config"]).arg(file).output().unwrap();
        let said = text(&output);
        assert!(said.contains(place) && said.contains(cause), "{content}\n{said}");
        assert_eq!(output.status.code(), Some(2), "{said}");
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("attache.toml");
    let content = "listen = '127.0.0.1:0'\ndata = 'here'\npublic-url = 'http://file.localhost'\nfile-host = ['a.example']";
    std::fs::write(&file, content).unwrap();
    let variable = [("ATTACHE_PUBLIC_URL", "http://variable.localhost")];
    let flag = ["--public-url", "http://flag.localhost"];
    for (variables, flags, winner) in
        [(&[][..], &[][..], "file"), (&variable, &[], "variable"), (&variable, &flag, "flag")]
    {
        let mut serve = attache();
        serve
            .envs(variables.iter().copied())
            .args(["serve", "-o", "json", "--config"])
            .arg(&file)
            .args(flags);
        let mut gateway = serve.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(gateway.stdout.as_mut().unwrap()).lines().next();
        gateway.kill().unwrap();
        gateway.wait().unwrap();
        let announced: Value = line.unwrap().unwrap().parse().unwrap();
        assert_eq!(announced["url"], format!("http://{winner}.localhost"));
        assert_eq!(announced["data"], json!(folder.path().join("here")));
    }
}

fn card_at(url: &str) -> String {
    let card = attache::demo::card(&Default::default());
    json!(card.with_supported_interfaces([(&Interface::new(url, JSON_RPC)).into()])).to_string()
}

async fn answers(gateway: &Gateway, name: &str) {
    let sent =
        gateway.client(name, JSON_RPC).send_message(&Call::default(), message("hi").into()).await;
    assert_eq!(task_of(sent.unwrap()).state(), &TaskState::Completed, "{name}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_is_found_however_it_is_named() {
    let (puppet, folder) = (Puppet::start(JSON_RPC).await, TempDir::new().unwrap());
    let (url, card) = (&puppet.url, card_at(&puppet.url));
    std::fs::write(folder.path().join("card.json"), format!("\u{feff}{card}\r\n")).unwrap();
    let file = folder.path().join("attache.toml");
    std::fs::write(&file, "[agents.declared]\nurl = 'card.json'\napi-key = 'sesame'\n").unwrap();
    let gateway = Gateway::start(&["--config", file.to_str().unwrap()]);
    answers(&gateway, "declared").await;
    assert_eq!(puppet.take_sends()[0].1.header("x-api-key"), Some("sesame"));

    let (listener, guarded) = listen().await;
    let handler = move |request: http::Request<_>, _| {
        let knows =
            request.headers().get("authorization").is_some_and(|given| given == "Bearer sesame");
        let status = if !knows {
            401
        } else if request.uri() == "/cards/7" {
            200
        } else {
            404
        };
        let body = Body::from(if status == 200 { card.clone() } else { String::new() });
        std::future::ready(http::Response::builder().status(status).body(body).unwrap())
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    let guarded = format!("{guarded}/cards/7");
    assert!(text(&gateway.try_run(&["agent", "add", &guarded])).contains("--bearer"));

    for (name, reference, flags) in [
        ("host", url.replace("http://", ""), &[][..]),
        ("base", format!("{url}/"), &[]),
        ("card", format!("{url}/.well-known/agent-card.json"), &[]),
        ("file", folder.path().join("card.json").display().to_string(), &[]),
        ("guarded", guarded, &["--bearer", "sesame"]),
    ] {
        gateway.add(name, &reference, flags);
        answers(&gateway, name).await;
    }
    gateway.run(&["agent", "remove", "host"]);
    let sent =
        gateway.client("host", JSON_RPC).send_message(&Call::default(), message("hi").into()).await;
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::AgentNotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_with_an_address_of_its_own_machine_needs_an_endpoint() {
    let (gateway, agent) = (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await);
    for (name, host) in [("any", "0.0.0.0"), ("local", "localhost")] {
        let card = card_at(&agent.replace("127.0.0.1", host));
        // On loopback, but not the address that a card would mean by `localhost`.
        let listener = tokio::net::TcpListener::bind("127.0.0.2:0").await.unwrap();
        let elsewhere = format!("http://{}", listener.local_addr().unwrap());
        let handler = move |_, _| std::future::ready(http::Response::new(Body::from(card.clone())));
        tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
        let said = text(&gateway.try_run(&["agent", "add", &elsewhere, "--name", name]));
        assert!(said.contains(host) && said.contains("--endpoint"), "{said}");
        gateway.add(name, &elsewhere, &["--endpoint", &agent]);
        answers(&gateway, name).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_step_down_to_03_can_be_forbidden() {
    let (gateway, old) = (Gateway::start(&[]), Dialect::new(Binding::JsonRpc, Version::V0_3));
    let contract = gateway.add("both", &demo_agent(&[old, JSON_RPC]).await, &[]);
    assert_eq!(contract["selected"]["version"], "1.0");
    let refused =
        gateway.try_run(&["agent", "add", &demo_agent(&[old]).await, "--a2a-version", "1.0"]);
    assert!(
        !refused.status.success() && text(&refused).contains("no interface at A2A 1.0"),
        "{}",
        text(&refused)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn receipts_are_filtered() {
    let (gateway, url) = (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await);
    for name in ["one", "two"] {
        gateway.add(name, &url, &[]);
    }
    let calls = [as_caller(&gateway.key("ci", &[])), Call::default(), Call::default()];
    let (one, two) = (gateway.client("one", JSON_RPC), gateway.client("two", JSON_RPC));
    let task = task_of(one.send_message(&calls[0], message("hi").into()).await.unwrap());
    let pause = || tokio::time::sleep(std::time::Duration::from_millis(5));
    pause().await;
    let between = Timestamp::now().to_string();
    pause().await;
    two.send_message(&calls[1], message("hi").into()).await.unwrap();
    two.get_task(&calls[2], GetTaskRequest::default().with_id("none")).await.unwrap_err();
    for (filter, expected) in [
        (&[][..], &[2, 1, 0][..]),
        (&["--agent", "two"], &[2, 1]),
        (&["--caller", "ci"], &[0]),
        (&["--caller", "anonymous", "--limit", "1"], &[2]),
        (&["--task", &task.id], &[0]),
        (&["--error"], &[2]),
        (&["--error", "TaskNotFoundError"], &[2]),
        (&["--error", "TimeoutError"], &[]),
        (&["--since", &between], &[2, 1]),
        (&["--since", "1h", "--until", &between], &[0]),
    ] {
        let listed = gateway.run(&[&["receipts", "list"], filter].concat());
        let ids: Vec<_> = listed.as_array().unwrap().iter().map(|receipt| &receipt["id"]).collect();
        let expected: Vec<_> = expected.iter().map(|index| calls[*index].receipt()).collect();
        assert_eq!(json!(ids), json!(expected), "{filter:?}");
    }
    let misspelt = gateway.try_run(&["receipts", "list", "--error", "TaskNotFund"]);
    assert!(text(&misspelt).contains("TaskNotFoundError"), "{}", text(&misspelt));
}
