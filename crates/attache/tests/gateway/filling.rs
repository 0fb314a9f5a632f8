//! The gateway gives callers what the agent lacks.

use attache_protocol::*;
use attache_transport::{Agent, Call};
use serde_json::json;

use crate::harness::*;
use crate::scripted::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_cannot_stream_is_polled() {
    let (gateway, puppet) = (Gateway::start(&[]), Puppet::start(JSON_RPC, false).await);
    let contract = gateway.add("a", &puppet.url, &["--enforce"]);
    let all = json!({"streaming": "gateway", "push": "gateway", "listTasks": "gateway"});
    assert_eq!(contract["capabilities"], all);
    let (call, story) = (Call::default(), story());
    let mut events = stream(&gateway.client("a", JSON_RPC), &call).await;
    puppet.emit("t1", &story[..2]);
    let mut seen = take(&mut events, 3).await;
    assert_eq!(assembled(&seen), assembled(&story[..2]));
    puppet.emit("t1", &story[2..]);
    seen.extend(rest(&mut events).await);
    assert_eq!(assembled(&seen), assembled(&story));
    assert_eq!(gateway.receipt(&call)["delivery"], "poll");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocking_send_waits_and_history_is_cut_to_length() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    assert_eq!(gateway.run(&["agent", "show", "a"])["capabilities"]["streaming"], "native");
    let (call, one) = (Call::default(), SendMessageConfiguration::default().with_history_length(1));
    let request = SendMessageRequest::from(message("go")).with_configuration(one);
    let (sent, ()) = tokio::join!(client.send_message(&call, request), async {
        puppet.has_had(1).await;
        puppet.emit("t1", &story());
    });
    let task = task_of(sent.unwrap());
    assert_eq!((task.state(), task.history.len()), (&TaskState::Completed, 1));
    assert_eq!(gateway.receipt(&call)["delivery"], "poll");
    for length in 0..3 {
        let get = GetTaskRequest::default().with_id("t1").with_history_length(length);
        assert_eq!(client.get_task(&call, get).await.unwrap().history.len(), length as usize);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_fill_callers_get_only_what_the_agent_does() {
    let (gateway, puppet, client) = scene(&[], &["--no-fill"]).await;
    let offered = &gateway.run(&["agent", "show", "a"])["capabilities"];
    assert_eq!((&offered["streaming"], &offered["push"]), (&json!("native"), &json!("none")));
    let call = Call::default();
    let task = task_of(client.send_message(&call, message("go").into()).await.unwrap());
    assert_eq!(task.state(), &TaskState::Submitted);
    assert_eq!(gateway.receipt(&call)["delivery"], "unary");

    let mut events = stream(&client, &call).await;
    take(&mut events, 1).await;
    puppet.wire.cut().await;
    assert_eq!(soon(events.next()).await.unwrap().unwrap_err().kind(), ErrorKind::Unavailable);

    gateway.add("b", &Puppet::start(JSON_RPC, false).await.url, &["--no-fill"]);
    let refused =
        gateway.client("b", JSON_RPC).send_streaming_message(&call, message("go").into()).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::UnsupportedOperation);
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_are_listed_for_agents_of_both_versions() {
    let gateway = Gateway::start(&[]);
    let (call, stranger) = (Call::default(), as_caller(&gateway.key("stranger", &[])));
    for (name, version) in [("new", Version::V1_0), ("old", Version::V0_3)] {
        let puppet = Puppet::start(Dialect::new(Binding::JsonRpc, version), true).await;
        gateway.add(name, &puppet.url, &[]);
        let client = gateway.client(name, JSON_RPC);
        for context in ["x", "y", "x", "y", "x"] {
            begin(&client, &call, message("go").with_context_id(context)).await;
            tokio::time::sleep(std::time::Duration::from_millis(3)).await;
        }
        begin(&client, &stranger, message("go")).await;
        // Behind the gateway's back.
        puppet.emit("t2", &story());

        let list = async |request| client.list_tasks(&call, request).await.unwrap();
        let ids = |page: &ListTasksResponse| {
            page.tasks.iter().map(|task| &*task.id).collect::<Vec<_>>().join(" ")
        };
        let (all, mut token) = (ListTasksRequest::default, String::new());
        for expected in ["t2 t5", "t4 t3", "t1"] {
            let page = list(all().with_page_size(2).with_page_token(token)).await;
            assert_eq!((&*ids(&page), page.total_size, page.page_size), (expected, 5, 2));
            assert!(page.tasks.iter().all(|task| task.artifacts.is_empty()));
            token = page.next_page_token;
        }
        assert_eq!(token, "");
        let page = list(all().with_context_id("x").with_history_length(1)).await;
        assert_eq!(
            (&*ids(&page), page.total_size, page.tasks[0].history.len()),
            ("t5 t3 t1", 3, 1)
        );
        let since = page.tasks[0].status.as_ref().unwrap().timestamp.unwrap();
        assert_eq!(ids(&list(all().with_status_timestamp_after(since)).await), "t2 t5");
        let page = list(all().with_status(TaskState::Completed).with_include_artifacts(true)).await;
        assert_eq!((&*ids(&page), page.total_size, page.tasks[0].artifacts.len()), ("t2", 1, 3));
        let forged = client.list_tasks(&call, all().with_page_token("x")).await;
        assert_eq!(forged.unwrap_err().kind(), ErrorKind::InvalidParams);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chunk_that_is_in_the_snapshot_and_in_the_stream_is_passed_on_once() {
    use attache_transport::internal::Reply;
    let artifact = |text: &str| {
        let parts = text.chars().map(|letter| Part::text(letter.to_string()));
        Artifact::default().with_artifact_id("a").with_parts(parts.collect::<Vec<_>>())
    };
    let task = move |text, state| {
        let task = Task::default().with_id("t").with_context_id("c");
        task.with_artifacts([artifact(text)]).with_status(TaskStatus::now(state))
    };
    let chunk = move |text| {
        let update = TaskArtifactUpdateEvent::default().with_task_id("t").with_context_id("c");
        Event::ArtifactUpdate(update.with_artifact(artifact(text)).with_append(true))
    };
    let (gateway, spy) = (Gateway::start(&[]), crate::spy::Spy::start().await);
    gateway.add("a", &spy.url, &[]);
    let has_ended = std::sync::atomic::AtomicBool::new(false);
    spy.answer(move |_, request| {
        use std::sync::atomic::Ordering::Relaxed;
        let (begun, ended) = (task("a", TaskState::Working), task("abc", TaskState::Completed));
        Some(Ok(match request {
            Request::SendMessage(_) => Reply::One(Response::Sent(Answer::Task(begun).into())),
            Request::GetTask(_) => {
                Reply::One(Response::Task(if has_ended.load(Relaxed) { ended } else { begun }))
            }
            _ => {
                has_ended.store(true, Relaxed);
                let snapshot = Event::Task(task("ab", TaskState::Working));
                let events = [snapshot, chunk("b"), chunk("c"), Event::Task(ended)];
                Reply::Stream(events.into_iter().map(Into::into).collect())
            }
        }))
    });
    let (client, call) = (gateway.client("a", JSON_RPC), Call::default());
    let mut send = SendMessageRequest::from(message("go"));
    send.configuration.get_or_insert_default().return_immediately = true;
    client.send_message(&call, send).await.unwrap();

    let subscription = SubscribeToTaskRequest::default().with_id("t");
    let (mut events, mut text) =
        (client.subscribe_to_task(&call, subscription).await.unwrap(), String::new());
    while let Some(event) = events.next().await {
        if let Some(Event::ArtifactUpdate(update)) = event.unwrap().payload {
            text.extend(update.artifact.unwrap().parts.iter().filter_map(Part::as_text));
        }
    }
    assert_eq!(text, "bc");
}
