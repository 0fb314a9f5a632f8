//! An answer that is written wrongly reaches its caller whole, by every way in, or the call fails.

use attache_protocol::answer::{self, Collector};
use attache_protocol::*;
use attache_transport::{Agent, Call, Client, ClientOptions};
use serde_json::{Value, json};

use crate::harness::*;
use crate::mcp_client::{Mcp, receipt, words};
use crate::raw_agent::*;
use crate::scripted::{rest, stream};

const RPC_10: (&str, &str) = ("JSONRPC", "1.0");
const RPC_03: (&str, &str) = ("JSONRPC", "0.3");
const TASK: &str =
    r#"{"task": {"id": "ID", "contextId": "ID", "status": {"state": "TASK_STATE_WORKING"}}}"#;
const DONE: &str = r#"{"statusUpdate": {"taskId": "ID", "contextId": "ID", "status": {"state": "TASK_STATE_COMPLETED"}}}"#;

fn said(text: &str) -> String {
    format!(
        r#"{{"messageId": "m{}", "role": "ROLE_AGENT", "parts": [{{"text": "{text}"}}]}}"#,
        text.len()
    )
}

fn as_message(text: &str) -> String {
    format!(r#"{{"message": {}}}"#, said(text))
}

fn working(text: &str) -> String {
    let status = format!(r#"{{"state": "TASK_STATE_WORKING", "message": {}}}"#, said(text));
    format!(r#"{{"statusUpdate": {{"taskId": "ID", "contextId": "ID", "status": {status}}}}}"#)
}

fn chunk(text: &str, append: bool) -> String {
    let artifact = format!(r#"{{"artifactId": "a", "parts": [{{"text": "{text}"}}]}}"#);
    format!(
        r#"{{"artifactUpdate": {{"taskId": "ID", "contextId": "ID", "append": {append}, "artifact": {artifact}}}}}"#
    )
}

/// The script with the id of the request's message in place of `ID`.
fn about(params: &Value, script: &[String]) -> Vec<String> {
    script
        .iter()
        .map(|it| it.replace("ID", params["message"]["messageId"].as_str().unwrap()))
        .collect()
}

/// An agent that answers every send with this stream, and has no task to give afterwards.
async fn streaming(dialect: (&str, &str), script: Vec<String>) -> String {
    raw_agent(dialect, move |method, params| match method {
        "SendStreamingMessage" | "message/stream" | "SendMessage" | "message/send" => {
            Does::Stream(about(params, &script))
        }
        _ => not_found(),
    })
    .await
}

fn text_of(events: &[StreamResponse]) -> String {
    let mut collector = Collector::default();
    events.iter().for_each(|event| collector.push(event));
    let Some(task) = collector.task() else {
        let [StreamResponse { payload: Some(Event::Message(message)), .. }] = events else {
            panic!("{events:?}")
        };
        return message.text();
    };
    assert!(matches!(events[0].payload, Some(Event::Task(_))), "{events:?}");
    let in_artifacts = task.artifacts.iter().flat_map(|it| &it.parts).filter_map(Part::as_text);
    in_artifacts.map(String::from).chain(answer::message(task).map(|it| it.text())).collect()
}

fn send(gateway: &Gateway, url: &str, flags: &[&str]) -> String {
    let output = gateway.try_run(&[&["send", "-a", url, "go"], flags].concat());
    assert!(output.status.success(), "{}", text(&output));
    text(&output)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_malformed_stream_comes_out_whole_and_its_repair_is_named() {
    let old_chunk = r#"{"kind": "artifact-update", "taskId": "ID", "contextId": "ID",
        "artifact": {"artifactId": "a", "parts": [{"kind": "text", "text": "good day"}]}}"#;
    let old_end = r#"{"kind": "status-update", "taskId": "ID", "contextId": "ID", "final": true, "status": {"state": "completed"}}"#;
    let (task, done) = (|| TASK.to_owned(), || DONE.to_owned());
    let gateway = Gateway::start(&[]);
    let cases = [
        (RPC_10, vec![task(), old_chunk.into(), old_end.into()], "good day", Some("mixed-version")),
        (RPC_03, vec![task(), chunk("good day", false), done()], "good day", Some("mixed-version")),
        (RPC_10, vec![chunk("good day", false), done()], "good day", Some("missing-task")),
        (
            RPC_10,
            vec![task(), chunk("good", true), chunk(" day", true), done()],
            "good day",
            Some("first-append"),
        ),
        (
            RPC_10,
            vec![as_message("go"), as_message("od "), as_message("day")],
            "good day",
            Some("message-stream"),
        ),
        (
            RPC_10,
            vec![task(), as_message("good"), as_message(" day"), done()],
            "good day",
            Some("message-stream"),
        ),
        (RPC_10, vec![task(), done(), chunk("good day", false)], "good day", Some("late-content")),
        (
            RPC_10,
            vec![task(), chunk("good day", false), task().replace("WORKING", "COMPLETED")],
            "good day",
            Some("empty-snapshot"),
        ),
        (RPC_10, vec![task(), working("1"), working("0"), working("0"), done()], "100", None),
        (RPC_10, vec![as_message(r"good \ud83d day")], "good \u{fffd} day", Some("invalid-text")),
        (RPC_10, vec![task(), working("good "), working("day"), done()], "good day", None),
    ];
    for (index, (dialect, script, expected, repair)) in cases.into_iter().enumerate() {
        let (name, url) = (format!("a{index}"), streaming(dialect, script).await);
        gateway.add_hosted(&name, &url, &[]);
        let repairs = Vec::from_iter(repair);
        let calls = Dialect::ALL.iter().map(|_| Call::default()).collect::<Vec<_>>();
        for (inbound, call) in Dialect::ALL.iter().zip(&calls) {
            let events = rest(&mut stream(&gateway.client(&name, *inbound), call).await).await;
            assert_eq!(text_of(&events), expected, "{name} in {inbound}");
            assert_eq!(call.repairs(), [""; 0], "the gateway passed on a fault of {name}");
        }
        for receipt in crate::puppet::receipts_of(&gateway, &calls) {
            assert_eq!(receipt.get("repairs"), repair.map(|_| json!(repairs)).as_ref(), "{name}");
        }
        let delegated = Mcp::anonymous(&gateway)
            .respond("delegate", json!({"agent": name, "text": "go"}))
            .await;
        assert!(words(&delegated).starts_with(expected), "{delegated}");
        assert_eq!(receipt(&gateway, &delegated)["error"], Value::Null);

        let contract = gateway.run(&["agent", "show", &name]);
        assert_eq!(contract.get("repairs"), repair.map(|name| json!({name: 7})).as_ref(), "{name}");
        assert_eq!(
            repair.is_some(),
            contract["evidence"].to_string().contains(repair.unwrap_or("repaired"))
        );

        let (direct, call) =
            (Client::connect(&url, &ClientOptions::default()).await.unwrap(), Call::default());
        let events =
            rest(&mut direct.send_and_follow(&call, message("go").into()).await.unwrap()).await;
        assert_eq!(
            (text_of(&events), call.repairs()),
            (expected.into(), repairs.iter().map(ToString::to_string).collect())
        );
        for flags in [&["--stream"][..], &[]] {
            let shown = send(&gateway, &url, flags);
            assert!(shown.contains(&format!("Text:\n{expected}\n")), "{name} {flags:?}: {shown}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn counts_of_repairs_outlast_a_restart() {
    let mut gateway = Gateway::start(&[]);
    gateway.add("a", &streaming(RPC_10, vec![chunk("x", false), DONE.into()]).await, &[]);
    rest(&mut stream(&gateway.client("a", JSON_RPC), &Call::default()).await).await;
    gateway.stop_and_restart();
    let shown = text(&gateway.try_run(&["agent", "show", "a"]));
    assert!(shown.contains("Repairs: missing-task 1\n"), "{shown}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_cannot_be_read_fails_the_call() {
    let gateway = Gateway::start(&[]);
    let script = vec![TASK.into(), r#"{"delta": "the answer"}"#.into(), DONE.into()];
    gateway.add("a", &streaming(RPC_10, script).await, &[]);
    let said = Mcp::anonymous(&gateway).fail("delegate", json!({"agent": "a", "text": "go"})).await;
    assert!(said.contains("InvalidAgentResponseError") && said.contains("delta"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_is_only_in_the_stored_history_is_shown() {
    let url = raw_agent(RPC_10, |method, params| {
        let task = |id: &Value| {
            let history = format!(r#"[{{"messageId": "u", "role": "ROLE_USER", "parts": [{{"text": "go"}}]}}, {}]"#, said("kept"));
            format!(r#"{{"id": {id}, "contextId": {id}, "status": {{"state": "TASK_STATE_COMPLETED"}}, "history": {history}}}"#)
        };
        match method {
            "SendStreamingMessage" => Does::Stream(about(params, &[TASK.into(), DONE.into()])),
            "SendMessage" => Does::Answer(format!(r#"{{"task": {}}}"#, task(&params["message"]["messageId"]))),
            _ => Does::Answer(task(&params["id"])),
        }
    })
    .await;
    let gateway = Gateway::start(&[]);
    gateway.add("a", &url, &[]);
    let delegated =
        Mcp::anonymous(&gateway).call("delegate", json!({"agent": "a", "text": "go"})).await;
    assert_eq!(delegated["message"]["parts"], json!([{"text": "kept"}]));
    for flags in [&["--stream"][..], &[]] {
        assert!(send(&gateway, &url, flags).contains("Text:\nkept\n"), "{flags:?}");
    }
    let token = format!(
        "Bearer {}",
        std::fs::read_to_string(gateway.data().join("admin.token")).unwrap().trim()
    );
    let headers = [("authorization", &*token), ("content-type", "application/json")];
    let draft = json!({"binding": "JSONRPC", "version": "1.0", "text": "go"}).to_string();
    let lines = http("POST", &format!("{}/api/v1/agents/a/messages", gateway.url), &headers, draft)
        .await
        .body;
    let last: Value = str::from_utf8(&lines).unwrap().lines().last().unwrap().parse().unwrap();
    assert_eq!(last["message"]["parts"], json!([{"text": "kept"}]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_final_update_ends_the_stream_of_a_task_that_goes_on() {
    let url = raw_agent(RPC_03, |method, params| match method {
        "message/stream" => Does::StreamAndHang(about(params, &[
            r#"{"kind": "task", "id": "ID", "contextId": "ID", "status": {"state": "submitted"}}"#.into(),
            r#"{"kind": "status-update", "taskId": "ID", "contextId": "ID", "final": true, "status": {"state": "working"}}"#.into(),
        ])),
        _ => not_found(),
    })
    .await;
    let gateway = Gateway::start(&[]);
    gateway.add_hosted("a", &url, &[]);
    for dialect in Dialect::ALL {
        let events =
            rest(&mut stream(&gateway.client("a", *dialect), &Call::default()).await).await;
        assert_eq!(events.last().unwrap().status().unwrap().state, TaskState::Working, "{dialect}");
    }
    for url in [url, format!("{}/agents/a", gateway.url)] {
        assert!(send(&gateway, &url, &["--stream", "--timeout", "1m"]).contains("Follow: "));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_is_called_in_the_version_that_it_speaks_and_its_card_is_warned_of() {
    let url = raw_agent(RPC_03, |method, _| match method {
        "SendMessage" => Does::Answer(as_message("in 1.0")),
        "GetTask" => not_found(),
        _ => Does::Fail(-32601, "Method not found"),
    })
    .await;
    let gateway = Gateway::start(&[]);
    let contract = gateway.add("a", &url, &[]);
    assert_eq!(
        (&contract["selected"]["version"], &contract["tier"]),
        (&json!("1.0"), &json!("probed"))
    );
    assert!(contract["warnings"][0].as_str().unwrap().contains("protocolVersion"), "{contract}");
    assert!(send(&gateway, &format!("{}/agents/a", gateway.url), &[]).contains("in 1.0"));
    let direct = send(&gateway, &url, &[]);
    assert!(direct.contains("in 1.0") && direct.contains("protocolVersion"), "{direct}");
    assert!(!gateway.try_run(&["send", "-a", &url, "--a2a-version", "0.3", "go"]).status.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_that_takes_only_streams_answers_a_whole_send() {
    let url = raw_agent(RPC_10, |method, params| match method {
        "SendStreamingMessage" => {
            Does::Stream(about(params, &[TASK.into(), chunk("whole", false), DONE.into()]))
        }
        _ => Does::Http(400, r#"{"detail": "Input should be 'SendStreamingMessage'"}"#),
    })
    .await;
    let gateway = Gateway::start(&[]);
    gateway.add("a", &url, &[]);
    for url in [url, format!("{}/agents/a", gateway.url)] {
        assert!(send(&gateway, &url, &[]).contains("Text:\nwhole\n"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn generic_errors_are_given_their_meaning() {
    let ended = raw_agent(RPC_03, |method, params| {
        let task = |id: &Value| format!(r#"{{"kind": "task", "id": {id}, "contextId": "c", "status": {{"state": "completed"}}}}"#);
        match (method, &params["message"]["taskId"]) {
            ("tasks/get", _) => Does::Answer(task(&params["id"])),
            (_, Value::Null) => Does::Answer(task(&json!("t"))),
            _ => Does::Fail(-32602, "Task t is in terminal state: completed"),
        }
    })
    .await;
    let misplaced =
        raw_agent(("HTTP+JSON", "1.0"), |_, _| Does::Http(404, r#"{"detail": "Not Found"}"#)).await;
    let (gateway, call) = (Gateway::start(&[]), Call::default());
    gateway.add("ended", &ended, &[]);
    gateway.add("misplaced", &misplaced, &[]);
    let direct = async |url| Client::connect(url, &ClientOptions::default()).await.unwrap();
    for client in [gateway.client("ended", JSON_RPC), direct(&ended).await] {
        client.send_message(&call, message("go").into()).await.unwrap();
        let refused = client.send_message(&call, message("more").with_task_id("t").into()).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::UnsupportedOperation);
    }
    for client in [gateway.client("misplaced", JSON_RPC), direct(&misplaced).await] {
        let error = client.send_message(&call, message("go").into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse);
        assert!(error.message().contains("endpoint is wrong"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_is_shown_with_its_metadata_and_answered_with_parts() {
    let url = raw_agent(RPC_10, |method, params| {
        let message = &params["message"];
        let question = json!({"messageId": "q", "role": "ROLE_AGENT", "parts": [{"data": {"id": 7}, "metadata": {"kind": "call"}}]});
        let echo = json!({"messageId": "e", "role": "ROLE_AGENT", "parts": [{"text": json!([message["contextId"], message["parts"], message["metadata"]]).to_string()}]});
        let (state, said) = if message["taskId"].is_null() { ("INPUT_REQUIRED", question) } else { ("COMPLETED", echo) };
        let id = [&message["taskId"], &message["messageId"], &params["id"]].into_iter().find(|id| id.is_string());
        let task = json!({"id": id, "contextId": "c", "status": {"state": format!("TASK_STATE_{state}"), "message": said}});
        Does::Answer(if method == "GetTask" { task } else { json!({"task": task}) }.to_string())
    })
    .await;
    let gateway = Gateway::start(&[]);
    gateway.add("a", &url, &[]);
    let (parts, metadata) =
        (json!([{"data": {"ok": true}, "metadata": {"kind": "reply"}}]), json!({"n": 1}));
    let expected = json!(["c", parts, metadata]).to_string();

    let mcp = Mcp::anonymous(&gateway);
    let asked = mcp.respond("delegate", json!({"agent": "a", "text": "go"})).await;
    let fields = &asked["result"]["structuredContent"];
    assert_eq!(fields["message"]["parts"][0]["metadata"], json!({"kind": "call"}));
    assert!(
        words(&asked).contains(r#"{"kind":"call"}"#) && words(&asked).contains("'parts'"),
        "{asked}"
    );
    let reply =
        json!({"agent": "a", "taskId": fields["taskId"], "parts": parts, "metadata": metadata});
    assert_eq!(mcp.call("delegate", reply).await["message"]["parts"][0]["text"], expected);
    assert!(mcp.fail("delegate", json!({"agent": "a", "parts": [{}]})).await.contains("'parts/0'"));

    for url in [url, format!("{}/agents/a", gateway.url)] {
        let shown = send(&gateway, &url, &[]);
        assert!(shown.contains(r#"Metadata: {"kind":"call"}"#), "{shown}");
        let id = shown.lines().find_map(|line| line.strip_prefix("Task: ")).unwrap();
        let (parts, metadata) = (parts.to_string(), metadata.to_string());
        let flags = [
            "send",
            "-a",
            &url,
            "--task-id",
            id,
            "--parts",
            &parts,
            "--message-metadata",
            &metadata,
        ];
        assert!(text(&gateway.try_run(&flags)).contains(&expected));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_harness_that_shows_both_halves_can_ask_for_the_answer_once() {
    let gateway = Gateway::start(&[]);
    gateway.add("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let times = async |mcp: Mcp| {
        let response =
            mcp.respond("delegate", json!({"agent": "a", "text": "echo marmalade"})).await;
        assert_eq!(response["result"]["structuredContent"]["state"], "TASK_STATE_COMPLETED");
        (
            words(&response).matches("marmalade").count(),
            response.to_string().matches("marmalade").count(),
        )
    };
    assert_eq!(times(Mcp::anonymous(&gateway)).await, (1, 2));
    assert_eq!(times(Mcp::anonymous(&gateway).query("answer=once")).await, (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_http_card_has_no_grpc_and_names_the_origin_that_was_asked() {
    let interfaces = async |gateway: &Gateway, host: &str, path: &str| {
        let url = format!(
            "{}/agents/a/{path}.well-known/agent-card.json",
            gateway.url.replace("127.0.0.1", host)
        );
        let card: AgentCard =
            serde_json::from_slice(&http("GET", &url, &[("a2a-version", "1.0")], "").await.body)
                .unwrap();
        card.supported_interfaces
            .into_iter()
            .map(|it| (it.protocol_binding, it.url))
            .collect::<Vec<_>>()
    };
    let (agent, gateway, narrowed) = (
        demo_agent(&[JSON_RPC]).await,
        Gateway::start(&[]),
        Gateway::start(&["--card-bindings", "JSONRPC"]),
    );
    for gateway in [&gateway, &narrowed] {
        gateway.add("a", &agent, &[]);
    }
    for host in ["127.0.0.1", "localhost"] {
        let (listed, origin) =
            (interfaces(&gateway, host, "http/").await, gateway.url.replace("127.0.0.1", host));
        assert_eq!(listed.len(), 4);
        assert!(
            listed.iter().all(|(_, url)| url.starts_with(&format!("{origin}/agents/a"))),
            "{listed:?}"
        );
        assert!(send(&gateway, &format!("{origin}/agents/a/http"), &[]).contains("COMPLETED"));
    }
    assert!(
        interfaces(&gateway, "127.0.0.1", "").await.iter().any(|(binding, _)| binding == "GRPC")
    );
    let listed = interfaces(&narrowed, "127.0.0.1", "").await;
    assert_eq!(listed.iter().map(|(binding, _)| binding).collect::<Vec<_>>(), ["JSONRPC"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn half_an_emoji_in_a_tools_result_is_replaced() {
    let (gateway, toolbox) = (Gateway::start(&[]), crate::toolbox::Toolbox::start().await);
    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box"]);
    let response = Mcp::anonymous(&gateway).respond("box__count", json!({"text": "cut"})).await;
    assert_eq!(words(&response), "marmalade \u{fffd}");
    assert_eq!(receipt(&gateway, &response)["repairs"], json!(["invalid-text"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streamed_send_shows_an_answer_that_is_only_in_the_history_of_a_whole_task() {
    let history = format!(r#""history": [{}], "status""#, said("good day"));
    let ended = TASK.replace("WORKING", "COMPLETED").replace(r#""status""#, &history);
    let url = raw_agent(RPC_10, move |method, params| match method {
        "SendMessage" => Does::Answer(about(params, std::slice::from_ref(&ended)).remove(0)),
        _ => not_found(),
    })
    .await;
    let (gateway, mut card) = (Gateway::start(&[]), crate::card_site::card(&url));
    card["capabilities"] = json!({"streaming": false});
    let site = crate::card_site::Site::with_card(&card).await;
    gateway.add("a", &site.url, &[]);
    for url in [site.url.clone(), format!("{}/agents/a", gateway.url)] {
        assert_eq!(send(&gateway, &url, &["--stream"]).matches("good day").count(), 1, "{url}");
    }
}
