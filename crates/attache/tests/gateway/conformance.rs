//! `attache check` on the demo agent and on the gateway, and the gateway's own runs.

use attache_protocol::Dialect;
use serde_json::{Value, json};

use crate::card_site::*;
use crate::harness::*;
use crate::rules::set_rules;

fn with_result<'a>(report: &'a Value, result: &str) -> Vec<&'a Value> {
    report["checks"].as_array().unwrap().iter().filter(|check| check["result"] == result).collect()
}

fn passes(report: &Value, id: &str) -> usize {
    with_result(report, "pass").iter().filter(|check| check["id"] == id).count()
}

fn assert_clean(report: &Value) {
    assert_eq!(with_result(report, "fail"), Vec::<&Value>::new());
}

fn evidence(gateway: &Gateway, name: &str) -> Option<Value> {
    let contract = agent(gateway, "show", name);
    contract["evidence"]
        .as_array()
        .unwrap()
        .iter()
        .find(|one| one["kind"] == "conformance")
        .cloned()
}

/// A demo agent, and its card to publish elsewhere.
async fn demo_and_card() -> (String, Value) {
    let url = demo_agent(&[JSON_RPC]).await;
    let card = http("GET", &format!("{url}{CARD}"), &[], "").await.body;
    (url, serde_json::from_slice(&card).unwrap())
}

async fn tasks_at(url: &str) -> u64 {
    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}).to_string();
    let page = http("POST", url, &[("a2a-version", "1.0")], list).await.body;
    serde_json::from_slice::<Value>(&page).unwrap()["result"]["totalSize"].as_u64().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_agent_fails_no_check_in_any_dialect() {
    let (commands, url) = (Gateway::start(&[]), demo_agent(Dialect::ALL).await);
    for (prompt, shows) in
        [("ask", "push.stops"), ("stream 3", "stream.closes"), ("message hi", "task.send")]
    {
        let report = commands.run(&["check", &url, "--prompt", prompt, "--bearer", "test-token"]);
        assert_clean(&report);
        assert_eq!(
            (passes(&report, shows), passes(&report, "auth.extended-card")),
            (6, 6),
            "{prompt}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gateway_fails_no_check_whatever_its_agent_speaks() {
    let gateway = Gateway::start(&["--anonymous", "deny", "--allow-net", "127.0.0.1"]);
    let key = gateway.key("checker", &[]);
    let jwks = format!("{}/.well-known/jwks.json", gateway.url);
    for (index, dialect) in Dialect::ALL.iter().enumerate() {
        let name = format!("a{index}");
        gateway.add(&name, &demo_agent(&[*dialect]).await, &[]);
        let url = format!("{}/agents/{name}", gateway.url);
        let report =
            gateway.run(&["check", &url, "--api-key", &key, "--jwks", &jwks, "--prompt", "ask"]);
        assert_clean(&report);
        for id in ["auth.missing", "auth.task-scope", "push.authentication", "equivalence.task"] {
            assert_eq!(passes(&report, id), 5, "{id} before {dialect}");
        }
        assert_eq!(
            (passes(&report, "signature.canonical"), passes(&report, "tenant.declared")),
            (1, 1)
        );
    }
    let refused = gateway.try_run(&["check", &format!("{}/agents/a0", gateway.url)]);
    assert_eq!(refused.status.code(), Some(4), "{}", text(&refused));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gateway_refuses_private_addresses_and_the_demo_agent_calls_them() {
    let (gateway, url) = (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await);
    gateway.add("a", &url, &[]);
    let check = |url: &str| gateway.run(&["check", url, "--prompt", "ask", "--private-addresses"]);
    let report = check(&format!("{}/agents/a", gateway.url));
    assert_clean(&report);
    assert_eq!(
        (passes(&report, "push.private-webhook"), passes(&report, "media.private-file")),
        (5, 3)
    );
    let report = check(&url);
    let failed: Vec<_> = with_result(&report, "fail").iter().map(|check| &check["id"]).collect();
    assert_eq!(failed, ["push.private-webhook"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_must_is_exit_1_and_is_in_every_format() {
    let (commands, (_, card)) = (Gateway::start(&[]), demo_and_card().await);
    let site = Site::with_card(&with(&card, "capabilities", json!({}))).await;
    let files = ["report.xml", "report.html"].map(|name| commands.data().join(name));
    let [junit, html] = files.each_ref().map(|file| file.to_str().unwrap());
    let ran = commands
        .try_run(&["check", &site.url, "--prompt", "echo hi", "--junit", junit, "--html", html]);
    assert_eq!(ran.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("Checked JSONRPC 1.0"));
    let [junit, html] = files.map(|file| std::fs::read_to_string(file).unwrap());
    for shown in [String::from_utf8(ran.stdout).unwrap(), junit, html] {
        for part in
            ["push.undeclared", "GetTaskPushNotificationConfig", "capabilities.pushNotifications"]
        {
            assert!(shown.contains(part), "{part} in {shown}");
        }
    }
    for wrong in [
        &["check", "missing.json"][..],
        &["check", &site.url, "--transport", "GRPC"],
        &["check", &site.url, "--html", "/no/such/folder/a"],
    ] {
        assert_eq!(commands.try_run(wrong).status.code(), Some(2), "{wrong:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signed_probed_and_checked_agent_is_verified_until_its_card_changes() {
    let (mut gateway, (url, mut card), key) =
        (Gateway::start(&BY_HAND), demo_and_card().await, signing_key("k"));
    let site = Site::with_card(&signed(&card, &key)).await;
    let pins = site.put("/jwks", 200, jwks(&[&key]));
    assert_eq!(
        gateway.add("a", &site.url, &["--jwks", &pins, "--bearer", "test-token"])["tier"],
        "probed"
    );
    assert!(
        text(&gateway.try_run(&["agent", "check", "a", "--last"])).contains("has not been checked")
    );

    let report = agent(&gateway, "check", "a");
    assert_eq!((passes(&report, "auth.extended-card"), passes(&report, "signature.valid")), (1, 1));
    assert_eq!(
        (tasks_at(&url).await, &agent(&gateway, "show", "a")["tier"]),
        (0, &json!("verified"))
    );
    gateway.crash_and_restart();
    assert_eq!(gateway.run(&["agent", "check", "a", "--last"]), report);
    assert_eq!(agent(&gateway, "show", "a")["tier"], "verified");

    // The agent has an extended card that this one does not declare.
    card["capabilities"]["extendedAgentCard"] = false.into();
    site.publish(&signed(&card, &key));
    let contract = agent(&gateway, "refresh", "a");
    assert_eq!((&contract["pendingChange"], &contract["tier"]), (&Value::Null, &json!("probed")));
    assert_eq!(gateway.try_run(&["agent", "check", "a"]).status.code(), Some(1));
    assert_eq!(agent(&gateway, "show", "a")["tier"], "probed");
    assert!(
        evidence(&gateway, "a").unwrap()["detail"]
            .as_str()
            .unwrap()
            .ends_with("auth.extended-undeclared")
    );

    agent(&gateway, "remove", "a");
    gateway.add("a", &url, &[]);
    assert!(!gateway.try_run(&["agent", "check", "a", "--last"]).status.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_turned_away_or_kept_from_an_address_is_no_evidence_of_it() {
    let (front, back) = (Gateway::start(&[]), Gateway::start(&["--anonymous", "deny"]));
    back.add("a", &demo_agent(&[JSON_RPC]).await, &["--public-card"]);
    front.add("a", &format!("{}/agents/a", back.url), &["--forward-auth"]);
    assert_eq!(front.try_run(&["agent", "check", "a"]).status.code(), Some(4));
    assert_eq!(evidence(&front, "a"), None);

    // The operator typed 127.0.0.1, and the card names another loopback address as well.
    let (_, mut card) = demo_and_card().await;
    let guarded = tokio::net::TcpListener::bind("127.0.0.2:0").await.unwrap();
    let elsewhere =
        interface(&format!("http://{}", guarded.local_addr().unwrap()), "HTTP+JSON", "1.0");
    card["supportedInterfaces"].as_array_mut().unwrap().push(elsewhere);
    front.add("b", &Site::with_card(&card).await.url, &[]);
    let report = agent(&front, "check", "b");
    let is_guarded = |check: &&Value| {
        check["id"] == "card.reachable" && check["detail"].to_string().contains("egress guard")
    };
    assert!(with_result(&report, "skip").iter().any(is_guarded));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_whose_prompt_is_refused_is_no_evidence() {
    let (front, back) = (Gateway::start(&[]), Gateway::start(&[]));
    back.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    set_rules(&back, r#"{name = 'no-prompt', when = 'text == "echo hi"', action = 'deny'}"#);
    front.add("a", &format!("{}/agents/a", back.url), &[]);
    let ran = front.try_run(&["agent", "check", "a", "--prompt", "echo hi"]);
    assert_eq!((ran.status.code(), evidence(&front, "a")), (Some(4), None), "{}", text(&ran));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_schedule_sends_a_message_only_while_the_operator_says_so() {
    let (gateway, (url, _)) =
        (Gateway::start(&["--check-interval", "500ms"]), demo_and_card().await);
    gateway.add("a", &url, &[]);
    let next_run = async || {
        let before = evidence(&gateway, "a");
        let run = async || evidence(&gateway, "a").filter(|run| Some(run) != before.as_ref());
        eventually("a scheduled run", run).await["detail"].as_str().unwrap().to_owned()
    };
    assert!(next_run().await.ends_with("without a prompt"));
    assert_eq!(tasks_at(&url).await, 0);

    gateway.run(&["agent", "check", "a", "--prompt", "echo hi"]);
    let once = tasks_at(&url).await;
    assert!(next_run().await.ends_with("without a prompt"));
    assert_eq!((once, tasks_at(&url).await), (4, 4));

    gateway.run(&["agent", "check", "a", "--prompt", "echo hi", "--schedule"]);
    eventually("a scheduled prompt", async || (tasks_at(&url).await > 2 * once).then_some(()))
        .await;
    gateway.run(&["agent", "check", "a", "--schedule"]);
    eventually("the prompt is dropped", async || {
        next_run().await.ends_with("without a prompt").then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_run_without_a_prompt_clears_what_a_prompt_found() {
    let (gateway, url) =
        (Gateway::start(&["--check-interval", "1s"]), demo_agent(&[JSON_RPC]).await);
    gateway.add("crashes", &url, &[]);
    assert_eq!(
        gateway.try_run(&["agent", "check", "crashes", "--prompt", "crash"]).status.code(),
        Some(1)
    );
    let failed = evidence(&gateway, "crashes");
    assert!(text(&gateway.try_run(&["agent", "check", "crashes"])).contains("--prompt TEXT"));
    gateway.add("clock", &url, &[]);
    let mut runs = Vec::new();
    while runs.len() < 3 {
        let run = async || evidence(&gateway, "clock").filter(|run| !runs.contains(run));
        runs.push(eventually("the schedule turns", run).await);
    }
    assert_eq!(evidence(&gateway, "crashes"), failed);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_can_be_taken_off_the_schedule_and_put_back() {
    let (gateway, url) =
        (Gateway::start(&["--check-interval", "500ms"]), demo_agent(&[JSON_RPC]).await);
    gateway.add("off", &url, &[]);
    gateway.run(&["agent", "check", "off", "--no-schedule"]);
    gateway.add("clock", &url, &[]);
    let turn = async |name| {
        let before = evidence(&gateway, name);
        let run = async || evidence(&gateway, name).filter(|run| Some(run) != before.as_ref());
        eventually("a scheduled run", run).await;
    };
    // A run that had begun is over once the schedule has turned.
    turn("clock").await;
    let last = evidence(&gateway, "off");
    turn("clock").await;
    turn("clock").await;
    assert_eq!(evidence(&gateway, "off"), last);
    gateway.run(&["agent", "check", "off", "--schedule"]);
    turn("off").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_holds_no_prompt_and_advice_names_the_command_that_has_the_flag() {
    let (gateway, prompt) = (Gateway::start(&[]), "crash on the payroll");
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    gateway.try_run(&["agent", "check", "a", "--prompt", prompt, "--schedule"]);
    let last = gateway.try_run(&["agent", "check", "a", "--last", "-o", "json"]);
    let report: Value = serde_json::from_slice(&last.stdout).unwrap();
    assert!(report.to_string().contains(prompt));
    for file in std::fs::read_dir(gateway.data()).unwrap().map(|entry| entry.unwrap().path()) {
        let bytes = std::fs::read(&file).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(prompt), "{file:?}");
    }
    for check in with_result(&report, "skip") {
        let reason = check["detail"].as_str().unwrap().replace("--prompt", "");
        assert!(!reason.contains("--") || reason.contains("`attache check --"), "{reason}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_stands_for_the_chosen_version_and_the_rest_is_counted() {
    let (commands, url) = (Gateway::start(&[]), demo_agent(Dialect::ALL).await);
    let addresses =
        ["1.0", "0.3"].map(|version| interface(&format!("{url}/{version}"), "JSONRPC", version));
    let card = with(&demo_and_card().await.1, "supportedInterfaces", json!(addresses));
    let (site, endpoint) = (Site::with_card(&card).await, format!("{url}/"));
    for (flags, version, left) in [(&[][..], "1.0", 1), (&["--a2a-version", "0.3"], "0.3", 0)] {
        let report =
            commands.run(&[&["check", &site.url, "--endpoint", &endpoint], flags].concat());
        assert_eq!(
            (&report["interfaces"][0]["version"], &report["uncheckedInterfaces"]),
            (&json!(version), &json!(left))
        );
    }
}
