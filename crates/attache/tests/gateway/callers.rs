//! Keys and their rights, operators, policy, disclosure, and the agents' credentials.

use attache_protocol::*;
use attache_transport::{Agent, Call};
use serde_json::{Value, json};

use crate::harness::*;
use crate::spy::*;

async fn card(gateway: &Gateway, agent: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let url = format!("{}/agents/{agent}/.well-known/agent-card.json", gateway.url);
    let answer = http("GET", &url, headers, "").await;
    (answer.status.as_u16(), String::from_utf8_lossy(&answer.body).into())
}

pub(crate) fn stored_bytes(folder: &std::path::Path) -> String {
    let read = |path: std::path::PathBuf| match path.is_dir() {
        true => stored_bytes(&path),
        false => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into(),
    };
    folder.read_dir().unwrap().map(|entry| read(entry.unwrap().path())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rotated_key_keeps_its_tasks_and_a_wrong_one_is_never_anonymous() {
    let gateway = Gateway::start(&[]);
    gateway.add_hosted("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let (old, client) = (gateway.key("ci", &[]), gateway.client("a", JSON_RPC));
    let mut stream =
        client.send_streaming_message(&as_caller(&old), message("slow").into()).await.unwrap();
    let id = stream.next().await.unwrap().unwrap().ids().0.to_owned();
    let new = gateway.run(&["key", "rotate", "ci"])["key"].as_str().unwrap().to_owned();
    let ended =
        eventually("the old key's stream ends", async || stream.next().await.unwrap().err()).await;
    assert_eq!(ended.kind(), ErrorKind::Unauthenticated);
    attempt(&client, &as_caller(&new), get(&id)).await.unwrap();
    gateway.run(&["key", "revoke", "ci"]);

    let admin = std::fs::read_to_string(gateway.data().join("admin.token")).unwrap();
    let (revoked, admin) = (format!("Bearer {new}"), format!("Bearer {}", admin.trim()));
    let authorizations =
        [&*revoked, &admin, "Bearer junk", "Basic YTpi"].map(|value| ("authorization", value));
    for (name, value) in authorizations.into_iter().chain([
        ("attache-key", &*old),
        ("attache-key", ""),
        ("x-api-key", "junk"),
    ]) {
        let call = Call::default().with_header(name, value).unwrap();
        for dialect in Dialect::ALL {
            let sent =
                gateway.client("a", *dialect).send_message(&call, message("echo").into()).await;
            assert_eq!(refusal(sent), ErrorKind::Unauthenticated, "{name}: {value} in {dialect}");
        }
        assert_eq!(card(&gateway, "a", &[(name, value)]).await.0, 401);
    }
    let stored = stored_bytes(gateway.data());
    assert!(stored.contains("key.rotate") && !stored.contains(&old) && !stored.contains(&new));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_outside_a_callers_rights_looks_absent() {
    let (gateway, url) = (Gateway::start(&[]), demo_agent(&[JSON_RPC]).await);
    let keys = [
        gateway.key("narrow", &["--agent", "b"]),
        gateway.key("picky", &["--min-tier", "trusted"]),
    ];
    let answers = async || {
        let mut answers = Vec::new();
        for key in &keys {
            answers.push(format!("{:?}", card(&gateway, "a", &[("attache-key", key)]).await));
            for dialect in Dialect::ALL
                .iter()
                .filter(|d| (d.binding, d.version) != (Binding::Grpc, Version::V0_3))
            {
                let error = attempt(&gateway.client("a", *dialect), &as_caller(key), get("t"))
                    .await
                    .unwrap_err();
                answers.push(format!("{error:?}"));
            }
        }
        answers
    };
    let absent = answers().await;
    gateway.add("a", &url, &[]);
    assert_eq!(answers().await, absent);
    gateway.run(&["agent", "approve", "a"]);
    say(&gateway, "a", &as_caller(&keys[1]), message("echo")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn policy_stops_new_messages_but_not_reading_and_canceling() {
    let gateway = Gateway::start(&[]);
    gateway.add_hosted("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let (call, client) = (as_caller(&gateway.key("ci", &[])), gateway.client("a", JSON_RPC));
    for rule in [["trusted", "false"], ["listed", "true"]] {
        let id = say(&gateway, "a", &call, message("ask")).await.unwrap().id;
        gateway.run(&["policy", "set", "--min-tier", rule[0], "--require-signature", rule[1]]);
        assert_eq!(
            refusal(say(&gateway, "a", &call, message("echo")).await),
            ErrorKind::PermissionDenied
        );
        assert_eq!(card(&gateway, "a", &[]).await.0, 404);
        attempt(&client, &call, get(&id)).await.unwrap();
        client.cancel_task(&call, CancelTaskRequest::default().with_id(id)).await.unwrap();
        gateway.run(&["policy", "set", "--min-tier", "listed", "--require-signature", "false"]);
    }
    gateway.run(&["policy", "set", "--a2a-version", "1.0", "--transport", "JSONRPC"]);
    for dialect in Dialect::ALL {
        let sent = gateway.client("a", *dialect).send_message(&call, message("echo").into()).await;
        assert_eq!(sent.is_ok(), *dialect == JSON_RPC, "{dialect}");
    }
    let served: Value =
        serde_json::from_str(&card(&gateway, "a", &[("a2a-version", "1.0")]).await.1).unwrap();
    assert_eq!(served["supportedInterfaces"].as_array().unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_at_its_limit_is_told_when_to_come_back() {
    let gateway = Gateway::start(&[]);
    gateway.add_hosted("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let rated = as_caller(&gateway.key("rated", &["--rate", "1"]));
    let single = as_caller(&gateway.key("single", &["--concurrency", "1"]));
    say(&gateway, "a", &rated, message("echo")).await.unwrap();
    let client = gateway.client("a", JSON_RPC);
    let open = client.send_streaming_message(&single, message("slow").into()).await.unwrap();
    for dialect in Dialect::ALL {
        for call in [&rated, &single] {
            let error = attempt(&gateway.client("a", *dialect), call, get("t")).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.retry_after().is_some()),
                (ErrorKind::RateLimited, true),
                "{dialect}"
            );
        }
    }
    say(&gateway, "a", &Call::default(), message("echo")).await.unwrap();
    drop(open);
    eventually("the place is free", async || {
        say(&gateway, "a", &single, message("echo")).await.ok()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_local_gateway_is_open_and_not_to_web_pages() {
    let url = demo_agent(&[JSON_RPC]).await;
    let local = Gateway::start(&[]);
    local.add("a", &url, &[]);
    assert_eq!(card(&local, "a", &[("origin", &local.url)]).await.0, 200);
    for header in
        [("host", "pages.example"), ("origin", "https://pages.example"), ("origin", "null")]
    {
        assert_eq!(card(&local, "a", &[header]).await.0, 403, "{header:?}");
        assert_eq!(
            http("GET", &format!("{}/agents/a/v1/tasks/t", local.url), &[header], "").await.status,
            403
        );
    }

    let (listener, address) = listen().await;
    drop(listener);
    let (listen, agent) = (address.replace("http://", ""), format!("a={url}"));
    let mut public = Gateway::start(&[
        "--listen",
        &listen,
        "--public-url",
        "https://agents.example",
        "--agent",
        &agent,
    ]);
    public.url = address;
    assert_eq!(card(&public, "a", &[]).await.0, 401);
    assert_eq!(
        refusal(say(&public, "a", &Call::default(), message("echo")).await),
        ErrorKind::Unauthenticated
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn operators_keep_to_their_roles_and_their_port_and_changes_name_them() {
    let (listener, admin) = listen().await;
    drop(listener);
    let gateway = Gateway::start(&["--admin-listen", &admin.replace("http://", "")]);
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let ask = async |method, base: &str, token: &str| {
        let headers =
            [("authorization", &*format!("Bearer {token}")), ("content-type", "application/json")];
        let body = if method == "PUT" { "{}" } else { "" };
        http(method, &format!("{base}/api/v1/policy"), &headers, body).await.status.as_u16()
    };
    for (role, statuses) in
        [("metrics", [403, 403]), ("read-only", [200, 403]), ("admin", [200, 200])]
    {
        let name = format!("the-{role}");
        let made = gateway.run(&["operator", "create", &name, "--role", role]);
        let token = made["key"].as_str().unwrap();
        assert_eq!([ask("GET", &admin, token).await, ask("PUT", &admin, token).await], statuses);
        assert_eq!(ask("GET", &gateway.url, token).await, 404);
        gateway.run(&["operator", "revoke", &name]);
        assert_eq!(ask("GET", &admin, token).await, 401);
    }
    assert_eq!(ask("GET", &admin, &gateway.key("ci", &[])).await, 401);
    assert_eq!(
        http("GET", &format!("{admin}/agents/a/.well-known/agent-card.json"), &[], "").await.status,
        404
    );
    let changes = gateway.run(&["changes"]);
    for (operator, action) in [
        ("admin", "agent.add"),
        ("admin", "key.create"),
        ("admin", "operator.revoke"),
        ("the-admin", "policy.set"),
    ] {
        let is_it = |change: &Value| {
            change["operator"] == operator
                && change["action"] == action
                && change["time"].is_string()
        };
        assert!(changes.as_array().unwrap().iter().any(is_it), "{action}: {changes}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_level_sees_its_own_skills_and_uses_its_own_credential() {
    let (gateway, spy) = (Gateway::start(&[]), Spy::start().await);
    gateway.add(
        "a",
        &spy.url,
        &["--bearer", "lesser", "--extended-bearer", "test-token", "--extended-skill", "scripted"],
    );
    let (key, client) =
        (gateway.key("inner", &["--disclose", "extended"]), gateway.client("a", JSON_RPC));
    let lowered = as_caller(&key).with_header("attache-disclosure", "public").unwrap();
    let raised = as_caller(&gateway.key("outer", &[]))
        .with_header("attache-disclosure", "extended")
        .unwrap();
    for call in [lowered, raised, Call::default()] {
        say(&gateway, "a", &call, message("echo")).await.unwrap();
        let kind = refusal(client.get_extended_card(&call, Default::default()).await);
        assert!(matches!(kind, ErrorKind::PermissionDenied | ErrorKind::Unauthenticated));
    }
    let heard = spy.heard();
    assert!(heard.contains("Bearer lesser") && !heard.contains("test-token"), "{heard}");
    say(&gateway, "a", &as_caller(&key), message("echo")).await.unwrap();
    assert!(spy.heard().contains("Bearer test-token"));

    let headers = [("attache-key", &*key), ("a2a-version", "1.0")];
    let answer =
        http("GET", &format!("{}/agents/a/extendedAgentCard", gateway.url), &headers, "").await;
    assert!(answer.headers["cache-control"].to_str().unwrap().contains("no-store"));
    let extended: Value = serde_json::from_slice(&answer.body).unwrap();
    assert_eq!(
        (&extended["skills"][0]["id"], &extended["skills"][1]["id"]),
        (&json!("scripted"), &json!("extended"))
    );
    assert!(extended["signatures"][0].is_object() && !extended.to_string().contains(&spy.url));

    let views = |level| {
        [
            gateway.run(&["agent", "manifest", "a", "--disclose", level]),
            gateway.run(&["agent", "search", "word", "--disclose", level]),
        ]
    };
    assert!(views("extended").iter().all(|view| view.to_string().contains("first word")));
    assert!(views("public").iter().all(|view| !view.to_string().contains("first word")));
    assert!(!card(&gateway, "a", &[]).await.1.contains("first word"));
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_go_where_the_card_says_and_show_nowhere_else() {
    let mut gateway = Gateway::start(&[]);
    gateway.log_to_data_folder();
    let key = gateway.key("ci", &[]);
    let call = Call::default().with_header("authorization", &format!("Bearer {key}")).unwrap();
    let mut shown = String::new();
    for (name, flag, secret, placed) in [
        ("header", "--api-key", "hush/1", "x-secret: hush/1"),
        ("query", "--api-key", "hush/2", "query: x-secret=hush%2F2"),
        ("cookie", "--api-key", "hush/3", "cookie: x-secret=hush/3"),
        ("basic", "--basic", "me:hush/4", "authorization: Basic bWU6aHVzaC80"),
    ] {
        let scheme = ApiKeySecurityScheme::default()
            .with_name("x-secret")
            .with_location(name.replace("basic", "header"));
        let schemes =
            [("key".into(), SecurityScheme::default().with_api_key_security_scheme(scheme))];
        let spy = Spy::with_card(
            attache::demo::card(&Default::default()).with_security_schemes(schemes.into()),
        )
        .await;
        shown += &gateway.add(name, &spy.url, &[flag, secret]).to_string();
        say(&gateway, name, &call, message("echo")).await.unwrap();
        let heard = spy.heard();
        assert!(heard.contains(placed) && !heard.contains(&key), "{heard}");
        for kind in [ErrorKind::InvalidParams, ErrorKind::Unauthenticated] {
            let repeated = format!("bad {placed}, that is {}", secret.trim_start_matches("me:"));
            spy.answer(move |_, _| Some(Err(Error::new(kind, repeated.clone()))));
            shown +=
                &format!("{:?}", say(&gateway, name, &call, message("echo")).await.unwrap_err());
        }
        shown += &gateway.run(&["agent", "refresh", name]).to_string();
    }
    for command in [&["agent", "list"][..], &["receipts", "list"], &["changes"], &["key", "list"]] {
        shown += &gateway.run(command).to_string();
    }
    shown += &stored_bytes(gateway.data());
    assert!(shown.contains("an interface fails its probe"), "the log is among what is searched");
    for secret in ["hush", "bWU6aHVzaC80", &key] {
        assert_eq!(
            shown.find(secret).map(|at| &shown[shown.floor_char_boundary(at - 80)..at]),
            None,
            "{secret}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn revoking_a_key_removes_its_callers_webhooks_and_no_others() {
    let gateway = Gateway::start(&["--allow-net", "127.0.0.1"]);
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let ((_held, webhook), client) = (listen().await, gateway.client("a", JSON_RPC));
    let mut made = Vec::new();
    for name in ["gone", "kept"] {
        let call = as_caller(&gateway.key(name, &[]));
        let id = say(&gateway, "a", &call, message("ask")).await.unwrap().id;
        let config = TaskPushNotificationConfig::default().with_task_id(&id).with_url(&webhook);
        client.create_push_config(&call, config).await.unwrap();
        made.push((call, ListTaskPushNotificationConfigsRequest::default().with_task_id(id)));
    }
    gateway.run(&["key", "revoke", "gone"]);
    made[0].0 = as_caller(&gateway.key("gone", &[]));
    for (left, (call, list)) in made.into_iter().enumerate() {
        assert_eq!(client.list_push_configs(&call, list).await.unwrap().configs.len(), left);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn following_with_a_forwarded_token_pauses_on_a_401_until_a_newer_one_comes() {
    let card_of_agent =
        attache::demo::card(&attache::demo::Options { streaming: false, ..Default::default() });
    let spy = Spy::with_card(card_of_agent).await;
    let gateway = Gateway::start(&["--allow-net", "127.0.0.1", "--anonymous", "deny"]);
    gateway.add("a", &spy.url, &["--forward-auth"]);
    let (key, client) = (gateway.key("ci", &[]), gateway.client("a", JSON_RPC));
    let served = card(&gateway, "a", &[("attache-key", &key), ("a2a-version", "1.0")]).await.1;
    let schemes = &serde_json::from_str::<Value>(&served).unwrap()["securitySchemes"];
    assert_eq!(schemes["attacheKey"]["apiKeySecurityScheme"]["name"], "Attache-Key");
    assert!(schemes["bearer"].is_object());

    let [first, second] = ["Bearer hush-1", "Bearer hush-2"]
        .map(|token| as_caller(&key).with_header("authorization", token).unwrap());
    let id = say(&gateway, "a", &first, message("ask")).await.unwrap().id;
    let (hook, heard) = crate::egress::fixed("127.0.0.1", "{}".into()).await;
    let config = TaskPushNotificationConfig::default().with_task_id(&id).with_url(hook);
    client.create_push_config(&first, config).await.unwrap();
    eventually("the task is followed", async || heard.lock().pop()).await;
    spy.answer(|call, _| {
        let has_expired = call.header("authorization") == Some("Bearer hush-1");
        has_expired.then(|| Err(Error::new(ErrorKind::Unauthenticated, "expired")))
    });
    let receipts = || gateway.run(&["receipts", "list"]).to_string();
    eventually("following pauses", async || receipts().contains("paused").then_some(())).await;
    heard.lock().clear();
    say(&gateway, "a", &second, message("this").with_task_id(&id)).await.unwrap();
    eventually("following goes on", async || heard.lock().pop()).await;
    assert!(!stored_bytes(gateway.data()).contains("hush"));
}

#[tokio::test(flavor = "multi_thread")]
async fn forwarding_passes_only_the_cards_cookie_and_does_not_show_a_stranger_the_agent() {
    let scheme = json!({"apiKeySecurityScheme": {"location": "cookie", "name": "session"}});
    let card_of_agent = json!({"name": "a", "securitySchemes": {"cookie": scheme}});
    let spy = Spy::with_card(serde_json::from_value(card_of_agent).unwrap()).await;
    let gateway = Gateway::start(&["--anonymous", "deny"]);
    gateway.add("a", &spy.url, &["--forward-auth"]);
    let call = as_caller(&gateway.key("ci", &[]));
    let call = call.with_header("cookie", "wiki=1; session=2; session2=3").unwrap();
    say(&gateway, "a", &call, message("echo")).await.unwrap();
    assert!(spy.heard().contains("cookie: session=2\n"));

    for header in [("authorization", "Bearer guess"), ("x-api-key", "guess")] {
        assert_eq!(card(&gateway, "a", &[header]).await, card(&gateway, "b", &[header]).await);
    }
}
