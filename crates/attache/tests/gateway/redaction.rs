//! Rules on responses hold in every way by which an answer reaches its caller.

use attache_protocol::*;
use attache_transport::{Agent, Call};
use serde_json::json;

use crate::harness::*;
use crate::mcp_client::{Mcp, receipt};
use crate::push::{LOOPBACK, Webhook};
use crate::rules::{CARD, guard, set_rules};
use crate::scripted::*;
use crate::spy::{Spy, attempt, get, say};
use crate::toolbox::Toolbox;

const REDACT: &str =
    "{name = 'cards', on = 'response', detect = ['card-number'], action = 'redact'}";
const DENY: &str = "{name = 'cards', on = 'response', detect = ['card-number'], action = 'deny', message = 'No cards.'}";

/// The card is cut twice, and the text ends in digits that could begin another.
fn pieces() -> Vec<StreamResponse> {
    let rest = [" 1111 11", "11 1111, order ", "42"].map(|text| append("a", Part::text(text)));
    [status(TaskState::Working), put("a", Part::text("Paid with 4111"))]
        .into_iter()
        .chain(rest)
        .chain([status(TaskState::Completed)])
        .collect()
}

fn redacted() -> Vec<StreamResponse> {
    vec![put("a", Part::text("Paid with [redacted], order 42")), status(TaskState::Completed)]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_split_match_reaches_no_stream_read_list_or_webhook_and_digests_are_of_what_was_given() {
    for joins_chunks in [false, true] {
        let (mut gateway, puppet) = (
            Gateway::start(&[&LOOPBACK[..], &["--log-level", "debug"]].concat()),
            Puppet::start(JSON_RPC, true).await,
        );
        gateway.log_to_data_folder();
        gateway.add_hosted("a", &puppet.url, &[]);
        set_rules(&gateway, REDACT);
        puppet.stage().joins_chunks = joins_chunks;
        puppet.stage().script = pieces()[..3].to_vec();
        let (client, call, webhook) =
            (gateway.client("a", JSON_RPC), Call::default(), Webhook::start(false).await);
        let mut first = stream(&client, &call).await;
        let start = take(&mut first, 3).await;
        webhook.add_to(&client, &Call::default(), "t1").await;
        webhook.until("Paid with").await;
        let mut joined = subscribe(&client, &Call::default(), "t1").await;
        let snapshot = take(&mut joined, 1).await;
        assert!(!format!("{start:?}{snapshot:?}").contains("4111"));
        puppet.emit("t1", &pieces()[3..]);

        let mut seen = vec![
            [start, rest(&mut first).await].concat(),
            [snapshot, rest(&mut joined).await].concat(),
            webhook.events().await,
        ];
        let digests = gateway.receipt(&call)["artifacts"].clone();
        assert_eq!(digests[0]["bytes"], "Paid with [redacted], order 42".len());
        puppet.stage().script = pieces();
        for dialect in Dialect::ALL {
            let (client, read, sent) =
                (gateway.client("a", *dialect), Call::default(), Call::default());
            let task =
                client.get_task(&read, GetTaskRequest::default().with_id("t1")).await.unwrap();
            let whole = task_of(client.send_message(&sent, message("go").into()).await.unwrap());
            seen.extend([task, whole].map(|task| vec![Event::Task(task).into()]));
            seen.push(rest(&mut stream(&client, &Call::default()).await).await);
            for receipt in [gateway.receipt(&read), gateway.receipt(&sent)] {
                assert_eq!(
                    json!([receipt["artifacts"], receipt["rules"][0]["name"]]),
                    json!([digests, "cards"])
                );
            }
        }
        let listed = client
            .list_tasks(&call, ListTasksRequest::default().with_include_artifacts(true))
            .await;
        seen.extend(listed.unwrap().tasks.into_iter().map(|task| vec![Event::Task(task).into()]));
        for events in seen {
            assert_eq!(assembled(&events), assembled(&redacted()), "{events:?}");
        }
        let delegated =
            Mcp::anonymous(&gateway).call("delegate", json!({"agent": "a", "text": "go"})).await;
        assert!(delegated.to_string().contains("Paid with [redacted], order 42"), "{delegated}");
        let written = gateway.run(&["receipts", "list", "--limit", "200"]).to_string()
            + &std::fs::read_to_string(gateway.data().join("log")).unwrap();
        assert!(!written.contains("1111 11"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_begins_or_breaks_in_the_middle_of_a_match_goes_on_redacted() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    set_rules(&gateway, REDACT);
    puppet.stage().script = pieces()[..2].to_vec();
    let task = begin(&client, &Call::default(), message("go")).await;
    let mut events = subscribe(&client, &Call::default(), &task).await;
    let start = take(&mut events, 1).await;
    eventually("it is followed", async || (puppet.stage().subscriptions > 0).then_some(())).await;
    puppet.emit(&task, &pieces()[2..3]);
    puppet.wire.cut().await;
    puppet.emit(&task, &pieces()[3..]);
    let all = [start, rest(&mut events).await].concat();
    assert!(!format!("{all:?}").contains("1111"));
    assert_eq!(assembled(&all), assembled(&redacted()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_rule_applies_to_a_stream_that_is_open() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    puppet.stage().script = vec![put("a", Part::text("Paid with "))];
    let call = Call::default();
    let mut events = stream(&client, &call).await;
    let start = take(&mut events, 2).await;
    set_rules(&gateway, REDACT);
    puppet.emit("t1", &[&[append("a", Part::text("4111"))], &pieces()[2..]].concat());
    assert_eq!(assembled(&[start, rest(&mut events).await].concat()), assembled(&redacted()));
    let read = Call::default();
    attempt(&client, &read, get("t1")).await.unwrap();
    assert_eq!(gateway.receipt(&call)["artifacts"], gateway.receipt(&read)["artifacts"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denied_answer_is_an_error_everywhere_and_its_task_can_still_be_listed() {
    let (gateway, puppet, client) = scene(&LOOPBACK, &[]).await;
    set_rules(&gateway, DENY);
    puppet.stage().script = pieces();
    let call = Call::default();
    let (mut events, mut shown) = (stream(&client, &call).await, Vec::new());
    let error = loop {
        match events.next().await.unwrap() {
            Ok(event) => shown.push(event),
            Err(error) => break error,
        }
    };
    assert!(!format!("{shown:?}").contains("4111"));
    assert_eq!(error.message(), "the answer is withheld: No cards. (rule cards) (task t1)");
    assert_eq!(gateway.receipt(&call)["rules"], json!([{"name": "cards", "action": "deny"}]));
    let read = Call::default();
    assert_eq!(
        attempt(&client, &read, get("t1")).await.unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    assert_eq!(gateway.receipt(&read)["artifacts"], json!([]));
    let listed =
        client.list_tasks(&call, ListTasksRequest::default().with_include_artifacts(true)).await;
    assert!(format!("{listed:?}").contains("No cards.") && !format!("{listed:?}").contains("4111"));
    let webhook = Webhook::start(false).await;
    webhook.add_to(&client, &call, "t1").await;
    assert!(!json!(webhook.until("COMPLETED").await).to_string().contains("4111"));
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_repeated_messages_and_tool_results_are_redacted_too() {
    let (gateway, agent, toolbox) =
        (Gateway::start(&[]), Spy::start().await, Toolbox::start().await);
    gateway.add("a", &agent.url, &[]);
    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box"]);
    set_rules(&gateway, REDACT);
    let (client, said) = (gateway.client("a", JSON_RPC), message(&format!("message {CARD}")));
    for _ in 0..2 {
        let mut events =
            client.send_streaming_message(&Call::default(), said.clone().into()).await.unwrap();
        let shown = format!("{:?}", rest(&mut events).await);
        assert!(shown.contains("message [redacted]"), "{shown}");
    }
    agent.answer(|_, _| {
        Some(Err(Error::new(ErrorKind::InvalidParams, format!("{CARD} was declined"))))
    });
    let error = say(&gateway, "a", &Call::default(), message("pay")).await.unwrap_err();
    assert_eq!(error.message(), "[redacted] was declined");

    let content = |text: &str, blob: &str| json!([{"type": "text", "text": text}, {"type": "resource", "resource": {"uri": "a:b", "blob": blob}}]);
    let arguments = json!({"text": "echo", "content": content(CARD, "NDExMTExMTExMTExMTExMQ==")});
    let response = Mcp::anonymous(&gateway).respond("box__act", arguments.clone()).await;
    assert_eq!(response["result"]["content"], content("[redacted]", "W3JlZGFjdGVkXQ=="));
    assert_eq!(receipt(&gateway, &response)["rules"][0]["name"], "cards");
    set_rules(&gateway, DENY);
    assert!(Mcp::anonymous(&gateway).fail("box__act", arguments).await.contains("No cards."));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flag_on_answers_delays_and_changes_nothing_and_a_guard_can_judge_them() {
    let ((gateway, puppet, client), (url, _)) = (scene(&[], &[]).await, guard().await);
    set_rules(&gateway, &REDACT.replace("redact", "flag"));
    puppet.stage().script = pieces()[..2].to_vec();
    let call = Call::default();
    let mut events = stream(&client, &call).await;
    let start = take(&mut events, 3).await;
    assert!(format!("{start:?}").contains("Paid with 4111"));
    puppet.emit("t1", &pieces()[2..]);
    assert_eq!(assembled(&[start, rest(&mut events).await].concat()), assembled(&pieces()));
    assert_eq!(gateway.receipt(&call)["rules"], json!([{"name": "cards", "action": "flag"}]));

    set_rules(
        &gateway,
        &format!(
            "{{name = 'g', on = 'response', guard = '{url}', action = 'deny', timeout = '10s'}}"
        ),
    );
    for is_denied in [true, false] {
        puppet.stage().script = vec![
            put("a", Part::text(json!({"result": is_denied}).to_string())),
            status(TaskState::Completed),
        ];
        assert_eq!(say(&gateway, "a", &call, message("go")).await.is_err(), is_denied);
    }
}
