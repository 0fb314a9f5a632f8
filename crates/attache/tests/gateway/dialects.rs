//! Every operation and every error, over all 36 pairs of dialects.

use attache_protocol::*;
use attache_transport::{Agent, Call, Client, Events};
use serde_json::{Value, json};

use crate::harness::*;
use crate::puppet::{Puppet, receipts_of, six_agents};

/// Hands out calls, and keeps them for their receipts.
#[derive(Default)]
struct Calls(Vec<Call>);

impl Calls {
    fn next(&mut self) -> &Call {
        self.0.push(Call::default().with_header("authorization", "Bearer test-token").unwrap());
        &self.0[self.0.len() - 1]
    }
}

async fn drain(mut events: Events) -> (Vec<StreamResponse>, Option<Error>) {
    let mut seen = Vec::new();
    while let Some(next) = events.next().await {
        match next {
            Ok(event) => seen.push(event),
            Err(error) => return (seen, Some(error)),
        }
    }
    (seen, None)
}

/// Makes each of the eleven operations, and checks its answer.
async fn every_operation(client: &Client, calls: &mut Calls, hook: &str, lists: bool) {
    let context = uuid::Uuid::new_v4().to_string();
    let ask = message("ask").with_context_id(&context);
    let task = task_of(client.send_message(calls.next(), ask.into()).await.unwrap());
    assert_eq!((task.state(), &task.context_id), (&TaskState::InputRequired, &context));

    let events = client.send_streaming_message(calls.next(), message("stream 2").into()).await;
    let (events, error) = drain(events.unwrap()).await;
    let mut streamed = Task::default();
    events.iter().for_each(|event| streamed.apply(event));
    assert_eq!((streamed.state(), error), (&TaskState::Completed, None));
    assert_eq!(streamed.artifacts[0].parts, [Part::text("chunk 0"), Part::text("chunk 1")]);

    let got = client.get_task(calls.next(), GetTaskRequest::default().with_id(&task.id)).await;
    assert_eq!(got.unwrap().history[0].text(), "ask");

    let list = ListTasksRequest::default().with_context_id(&context);
    let listed = client.list_tasks(calls.next(), list).await;
    let ids = listed.map(|page| page.tasks.into_iter().map(|task| task.id).collect::<Vec<_>>());
    let expected =
        if lists { Ok(vec![task.id.clone()]) } else { Err(ErrorKind::UnsupportedOperation) };
    assert_eq!(ids.map_err(|error| error.kind()), expected);

    let config =
        TaskPushNotificationConfig::default().with_task_id(&task.id).with_id("one").with_url(hook);
    assert_eq!(client.create_push_config(calls.next(), config.clone()).await.unwrap(), config);
    let get = GetTaskPushNotificationConfigRequest::default().with_task_id(&task.id).with_id("one");
    assert_eq!(client.get_push_config(calls.next(), get).await.unwrap(), config);
    let list = ListTaskPushNotificationConfigsRequest::default().with_task_id(&task.id);
    assert_eq!(
        client.list_push_configs(calls.next(), list.clone()).await.unwrap().configs,
        [config]
    );
    let delete =
        DeleteTaskPushNotificationConfigRequest::default().with_task_id(&task.id).with_id("one");
    client.delete_push_config(calls.next(), delete).await.unwrap();
    assert_eq!(client.list_push_configs(calls.next(), list).await.unwrap().configs, []);

    let subscribe = SubscribeToTaskRequest::default().with_id(&task.id);
    let mut events = client.subscribe_to_task(calls.next(), subscribe).await.unwrap();
    assert_eq!(events.next().await.unwrap().unwrap().ids().0, task.id);
    let canceled =
        client.cancel_task(calls.next(), CancelTaskRequest::default().with_id(&task.id)).await;
    assert_eq!(canceled.unwrap().state(), &TaskState::Canceled);
    let (events, error) = drain(events).await;
    assert_eq!(
        (&events.last().unwrap().status().unwrap().state, error),
        (&TaskState::Canceled, None)
    );

    let card = client.get_extended_card(calls.next(), Default::default()).await.unwrap();
    assert_eq!(card.skills[1].id, "extended");
}

async fn every_pair(fills: bool) {
    let gateway = Gateway::start(&["--allow-net", "127.0.0.0/8"]);
    let flags = if fills { &["--forward-auth"][..] } else { &["--forward-auth", "--no-fill"] };
    let (_webhook, hook) = listen().await;
    for (name, upstream, puppet) in six_agents(&gateway, flags).await {
        for &inbound in Dialect::ALL {
            println!("{inbound} to {upstream}");
            let (mut calls, lists) = (Calls::default(), fills || upstream.version == Version::V1_0);
            every_operation(&gateway.client(&name, inbound), &mut calls, &hook, lists).await;

            let (receipts, asked) = (receipts_of(&gateway, &calls.0), puppet.take_asked());
            for operation in Operation::all() {
                let receipt = receipts
                    .iter()
                    .find(|receipt| receipt["operation"] == operation.name())
                    .unwrap();
                assert_eq!(
                    (&receipt["inbound"], &receipt["agent"]),
                    (&json!(inbound), &json!(name))
                );
                let crossed = asked.iter().any(|(request, _)| request.operation() == operation);
                // The agent's own list would hold every caller's tasks.
                let stays =
                    operation == Operation::ListTasks || fills && operation.name().contains("Push");
                if stays {
                    assert!(!crossed, "{operation} reached the agent");
                } else if !fills || operation != Operation::SubscribeToTask {
                    assert!(crossed, "{operation} did not reach the agent");
                    assert_eq!(receipt["upstream"], json!(upstream), "{receipt}");
                }
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_works_over_every_pair() {
    every_pair(true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_crosses_to_the_agent_when_nothing_is_filled() {
    every_pair(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_error_keeps_its_meaning_before_a_stream_and_in_one() {
    let gateway = Gateway::start(&[]);
    for (name, upstream, _) in six_agents(&gateway, &["--forward-auth", "--no-fill"]).await {
        for &inbound in Dialect::ALL {
            let (client, mut calls) = (gateway.client(&name, inbound), Calls::default());
            for kind in ErrorKind::all() {
                let told = |when| message(&format!("{when} {}", kind.name())).into();
                let whole = client.send_message(calls.next(), told("error")).await.err();
                let before = client.send_streaming_message(calls.next(), told("error")).await.err();
                let events = client.send_streaming_message(calls.next(), told("late")).await;
                let (events, within) = drain(events.unwrap()).await;
                assert_eq!(events.len(), 1, "{inbound} to {upstream}: {kind:?}");
                for error in [whole, before, within] {
                    let error = error.unwrap();
                    // JSON-RPC has no code for a 401, so the message names it.
                    let said = error.message().trim_end_matches(" (HTTP 401)");
                    assert_eq!((error.kind(), said), (kind, "as told"), "{inbound} to {upstream}");
                }
            }
            let kinds = ErrorKind::all().flat_map(|kind| [kind; 3]);
            for (receipt, kind) in receipts_of(&gateway, &calls.0).iter().zip(kinds) {
                let code =
                    |dialect: Dialect| codec::error_code(dialect.binding, &Error::new(kind, ""));
                let expected = json!({"name": kind.name(), "upstream": code(upstream), "inbound": code(inbound)});
                assert_eq!(receipt["error"], expected, "{receipt}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_of_the_agent_is_an_error_in_a_stream_that_is_followed() {
    let gateway = Gateway::start(&[]);
    for (name, upstream, _) in six_agents(&gateway, &[]).await {
        for &inbound in Dialect::ALL {
            let (client, call) = (gateway.client(&name, inbound), Call::default());
            let events =
                client.send_streaming_message(&call, message("late InternalError").into()).await;
            let (events, error) = drain(events.unwrap()).await;
            let kind = error.map(|error| error.kind());
            assert_eq!(
                (events.len(), kind),
                (1, Some(ErrorKind::Internal)),
                "{inbound} to {upstream}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_credential_is_blamed_on_whoever_gave_it() {
    let gateway = Gateway::start(&[]);
    for (name, _, puppet) in six_agents(&gateway, &["--forward-auth"]).await {
        let own = format!("{name}-own");
        gateway.add_hosted(&own, &puppet.url, &["--bearer", "stale-token"]);
        for &inbound in Dialect::ALL {
            let call = Call::default().with_header("authorization", "Bearer wrong").unwrap();
            let refused =
                gateway.client(&name, inbound).get_extended_card(&call, Default::default()).await;
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unauthenticated);

            let send = message("error UnauthenticatedError").into();
            let error = gateway
                .client(&own, inbound)
                .send_message(&Call::default(), send)
                .await
                .unwrap_err();
            assert_eq!(error.kind(), ErrorKind::GatewayCredential);
            assert!(error.message().contains("the caller is not at fault"), "{error}");
            assert_eq!(
                puppet.take_sends()[0].1.header("authorization"),
                Some("Bearer stale-token")
            );
        }
    }
}

const WRITTEN: &str = r#"{"z":1.0,"a":9007199254740993,"m":[7,1e2]}"#;

#[tokio::test(flavor = "multi_thread")]
async fn what_a_pair_cannot_carry_is_named_and_the_rest_stays_as_written() {
    let gateway = Gateway::start(&[]);
    for (name, upstream, _) in six_agents(&gateway, &[]).await {
        for &inbound in Dialect::ALL.iter().filter(|dialect| dialect.binding != Binding::Grpc) {
            let sent = format!(
                r#"{{"messageId":"{}","role":"ROLE_USER","future":[1.0],"metadata":{WRITTEN},
                    "parts":[{{"text":"mirror","mediaType":"text/markdown"}},{{"data":{WRITTEN}}}]}}"#,
                uuid::Uuid::new_v4()
            );
            let (sent, call) = (serde_json::from_str::<Message>(&sent).unwrap(), Call::default());
            let answer =
                gateway.client(&name, inbound).send_message(&call, sent.into()).await.unwrap();
            let answer = serde_json::to_string(&answer).unwrap();
            let losses = gateway.receipt(&call)["losses"].take();
            let is_lost = |pointer: &str| {
                losses
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|lost| lost.as_str().unwrap().starts_with(pointer))
            };
            let case = format!("{inbound} to {upstream}: {answer} {losses}");
            let is_json = upstream.binding != Binding::Grpc;
            assert_eq!(answer.matches(WRITTEN).count(), if is_json { 2 } else { 0 }, "{case}");
            assert_eq!(is_lost("/message/parts/1/data"), !is_json, "{case}");
            assert_eq!(is_lost("/message/metadata"), !is_json, "{case}");
            if inbound.version == Version::V1_0 {
                let is_current = upstream.version == Version::V1_0;
                assert_eq!(answer.contains(r#""future":[1.0]"#), is_json && is_current, "{case}");
                assert_eq!(is_lost("/message/future"), !(is_json && is_current), "{case}");
                assert_eq!(answer.contains("text/markdown"), is_current, "{case}");
                assert_eq!(is_lost("/message/parts/0/mediaType"), !is_current, "{case}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn extensions_cross_and_a_required_one_is_enforced() {
    let gateway = Gateway::start(&[]);
    for (index, &upstream) in Dialect::ALL.iter().enumerate() {
        let puppet = Puppet::with_card(upstream, |_, mut card| {
            card.capabilities.as_mut().unwrap().extensions[0].required = true;
            card
        });
        let (name, puppet) = (format!("agent{index}"), puppet.await);
        gateway.add_hosted(&name, &puppet.url, &[]);
        for &inbound in Dialect::ALL {
            let (client, call) = (gateway.client(&name, inbound), Call::default());
            let error = client.send_message(&call, message("hi").into()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ExtensionSupportRequired);
            assert!(puppet.take_sends().is_empty());

            let call = Call::default().with_extension("urn:test:a");
            client.send_message(&call, message("hi").into()).await.unwrap();
            assert_eq!(puppet.take_sends()[0].1.extensions(), ["urn:test:a"]);
            assert_eq!(call.notes().activated, ["urn:test:a"], "{inbound} to {upstream}");
            assert_eq!(gateway.receipt(&call)["extensions"], json!(["urn:test:a"]));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_agents_card_chooses_its_tenant() {
    let gateway = Gateway::start(&[]);
    let current = Dialect::ALL.iter().filter(|dialect| dialect.version == Version::V1_0);
    for (index, &upstream) in current.enumerate() {
        let puppet = Puppet::with_card(upstream, |url, card| {
            let mut interface = card::Interface::new(url, upstream);
            interface.tenant = Some("acme".into());
            card.with_supported_interfaces([(&interface).into()])
        });
        let (name, puppet) = (format!("agent{index}"), puppet.await);
        gateway.add_hosted(&name, &puppet.url, &[]);
        for &inbound in Dialect::ALL {
            gateway
                .client(&name, inbound)
                .send_message(&Call::default(), message("hi").into())
                .await
                .unwrap();
        }
        let body = json!({"tenant": "other", "message": message("hi")}).to_string();
        let headers = [("a2a-version", "1.0"), ("content-type", "application/a2a+json")];
        let answer =
            http("POST", &format!("{}/agents/{name}/message:send", gateway.url), &headers, body)
                .await;
        let receipt =
            gateway.run(&["receipts", "show", answer.headers["attache-receipt"].to_str().unwrap()]);
        assert_eq!(receipt["losses"], json!(["/tenant"]));
        let sends = puppet.take_sends();
        assert_eq!(sends.iter().map(|(send, _)| send.tenant()).collect::<Vec<_>>(), ["acme"; 7]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_version_comes_from_the_header_or_the_query() {
    let gateway = Gateway::start(&[]);
    gateway.add("echo", &demo_agent(&[JSON_RPC]).await, &[]);
    for (method, header, query, version, code) in [
        ("GetTask", "1.0.7", "", "1.0", -32001),
        ("GetTask", "", "/?A2A-Version=1.0", "1.0", -32001),
        ("tasks/get", "", "", "0.3", -32001),
        ("tasks/get", "0.3", "/", "0.3", -32001),
        ("GetTask", "2.0", "", "1.0", -32009),
    ] {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": "x"}});
        let headers = [("a2a-version", header), ("content-type", "application/json")];
        let answer = http(
            "POST",
            &format!("{}/agents/echo{query}", gateway.url),
            &headers,
            body.to_string(),
        )
        .await;
        let receipt =
            gateway.run(&["receipts", "show", answer.headers["attache-receipt"].to_str().unwrap()]);
        let answer: Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(
            (&answer["error"]["code"], &receipt["inbound"]["version"]),
            (&json!(code), &json!(version))
        );
    }
}
