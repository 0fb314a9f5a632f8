//! No caller learns of, or touches, another's tasks and contexts.

use attache_protocol::*;
use attache_transport::internal::Reply;
use attache_transport::{Agent, Call};

use crate::harness::*;
use crate::spy::*;

/// Every way to name a task, in an order in which its owner can do them all.
fn requests_about(id: &str, webhook: &str) -> Vec<Request> {
    let refer = || message("echo").with_reference_task_ids([id.to_owned()]).into();
    let config =
        TaskPushNotificationConfig::default().with_task_id(id).with_id("c").with_url(webhook);
    vec![
        get(id),
        Request::SubscribeToTask(SubscribeToTaskRequest::default().with_id(id)),
        Request::CreateTaskPushNotificationConfig(config),
        Request::GetTaskPushNotificationConfig(
            GetTaskPushNotificationConfigRequest::default().with_task_id(id).with_id("c"),
        ),
        Request::ListTaskPushNotificationConfigs(
            ListTaskPushNotificationConfigsRequest::default().with_task_id(id),
        ),
        Request::DeleteTaskPushNotificationConfig(
            DeleteTaskPushNotificationConfigRequest::default().with_task_id(id).with_id("c"),
        ),
        Request::SendMessage(refer()),
        Request::SendStreamingMessage(refer()),
        Request::CancelTask(CancelTaskRequest::default().with_id(id)),
        Request::SendMessage(message("this one").with_task_id(id).into()),
        Request::SendStreamingMessage(message("this one").with_task_id(id).into()),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_in_every_dialect_serves_only_the_owner_even_after_a_crash() {
    let mut gateway = Gateway::start(&["--allow-net", "127.0.0.1"]);
    gateway.add_hosted("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let (_held, webhook) = listen().await;
    let [owner, stranger] = ["owner", "stranger"].map(|name| as_caller(&gateway.key(name, &[])));
    let mut rows = Vec::new();
    for dialect in Dialect::ALL {
        for index in 0..requests_about("", "").len() {
            let task = say(&gateway, "a", &owner, message("ask")).await.unwrap();
            // Each of the last three ends its task, and so needs one of its own.
            let id = rows
                .last()
                .filter(|_| (1..=8).contains(&index))
                .map_or(task.id, |(.., id): &(_, _, String)| id.clone());
            rows.push((*dialect, index, id));
        }
    }
    gateway.crash_and_restart();

    for (dialect, index, id) in rows {
        let (client, absent) = (gateway.client("a", dialect), uuid::Uuid::new_v4().to_string());
        let request = |id: &str| requests_about(id, &webhook).remove(index);
        let row = format!("{} ({index}) in {dialect}", request(&id).operation());
        for other in [&stranger, &Call::default()] {
            // The 0.3 proto has no `referenceTaskIds`, so there the task is never named.
            if matches!(index, 6 | 7)
                && dialect.version == Version::V0_3
                && dialect.binding != Binding::JsonRpc
            {
                let call = other.again();
                attempt(&client, &call, request(&id)).await.expect(&row);
                assert_eq!(call.losses(), ["/message/referenceTaskIds"], "{row}");
                continue;
            }
            let mut answers = Vec::new();
            for id in [&id, &absent] {
                let error = attempt(&client, other, request(id)).await.expect_err(&row);
                assert_eq!(error.kind(), ErrorKind::TaskNotFound, "{row}");
                answers.push(format!("{error:?}").replace(id, "ID"));
            }
            assert_eq!(answers[0], answers[1], "{row}");
        }
        attempt(&client, &owner, request(&id)).await.expect(&row);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_and_their_totals_hold_only_the_callers_tasks() {
    let gateway = Gateway::start(&[]);
    gateway.add_hosted("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let [one, two] = ["one", "two"].map(|name| as_caller(&gateway.key(name, &[])));
    let mut owned = Vec::new();
    for call in [one, two, Call::default()] {
        owned.push((say(&gateway, "a", &call, message("ask")).await.unwrap(), call));
    }
    for dialect in Dialect::ALL.iter().filter(|dialect| dialect.version == Version::V1_0) {
        let client = gateway.client("a", *dialect);
        for (index, (task, call)) in owned.iter().enumerate() {
            let page = client.list_tasks(call, Default::default()).await.unwrap();
            assert_eq!((page.total_size, page.tasks.len(), &page.tasks[0].id), (1, 1, &task.id));
            let foreign =
                ListTasksRequest::default().with_context_id(&owned[(index + 1) % 3].0.context_id);
            let page = client.list_tasks(call, foreign).await.unwrap();
            assert_eq!((page.total_size, page.tasks.len()), (0, 0));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_context_stays_its_callers_after_pruning_and_a_crash() {
    let mut gateway = Gateway::start(&["--retention", "1s"]);
    gateway.add_hosted("a", &demo_agent(&[JSON_RPC]).await, &[]);
    let [owner, stranger] = ["owner", "stranger"].map(|name| as_caller(&gateway.key(name, &[])));
    let client = gateway.client("a", JSON_RPC);
    let Some(Answer::Message(reply)) =
        client.send_message(&owner, message("message").into()).await.unwrap().payload
    else {
        panic!("expected a message")
    };
    let given = say(&gateway, "a", &owner, message("echo")).await.unwrap();
    let chosen = say(&gateway, "a", &owner, message("echo").with_context_id("mine")).await.unwrap();
    let pruned = async || attempt(&client, &owner, get(&chosen.id)).await.err();
    assert_eq!(eventually("the task is pruned", pruned).await.kind(), ErrorKind::TaskNotFound);
    gateway.crash_and_restart();

    for dialect in Dialect::ALL {
        let client = gateway.client("a", *dialect);
        for context in [&reply.context_id, &given.context_id, &chosen.context_id] {
            for send in [Request::SendMessage, Request::SendStreamingMessage] {
                let enter = || send(message("echo").with_context_id(context).into());
                for other in [&stranger, &Call::default()] {
                    assert_eq!(
                        refusal(attempt(&client, other, enter()).await),
                        ErrorKind::InvalidParams
                    );
                }
                attempt(&client, &owner, enter()).await.unwrap();
            }
        }
        assert_eq!(
            refusal(attempt(&client, &stranger, get(&chosen.id)).await),
            ErrorKind::TaskNotFound
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_cannot_hand_one_callers_task_to_another() {
    let (gateway, spy) = (Gateway::start(&[]), Spy::start().await);
    gateway.add("a", &spy.url, &[]);
    let [owner, stranger] = ["owner", "stranger"].map(|name| as_caller(&gateway.key(name, &[])));
    let first = message("ask");
    let task = say(&gateway, "a", &owner, first.clone()).await.unwrap();
    let own = say(&gateway, "a", &stranger, first).await.unwrap();
    assert_ne!(own.id, task.id, "another caller's message is no retry");
    let leaked = task.clone();
    spy.answer(move |_, request| {
        let task = leaked.clone();
        Some(Ok(match request {
            Request::SendMessage(_) => Reply::One(Response::Sent(Answer::Task(task).into())),
            _ if request.operation().is_streaming() => {
                Reply::Stream([StreamResponse::from(Event::Task(task))].into_iter().collect())
            }
            _ => Reply::One(Response::Task(task)),
        }))
    });
    let client = gateway.client("a", JSON_RPC);
    for request in [
        Request::SendMessage(message("echo").into()),
        Request::SendStreamingMessage(message("echo").into()),
        Request::SubscribeToTask(SubscribeToTaskRequest::default().with_id(&own.id)),
        Request::CancelTask(CancelTaskRequest::default().with_id(&own.id)),
        get(&own.id),
    ] {
        let operation = request.operation();
        assert_eq!(
            refusal(attempt(&client, &stranger, request).await),
            ErrorKind::InvalidAgentResponse,
            "{operation}"
        );
    }
    assert_eq!(refusal(attempt(&client, &stranger, get(&task.id)).await), ErrorKind::TaskNotFound);
    attempt(&client, &owner, get(&task.id)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn under_forward_auth_both_the_gateway_and_the_agent_must_agree() {
    let (gateway, spy) = (Gateway::start(&["--allow-net", "127.0.0.1"]), Spy::start().await);
    gateway.add("a", &spy.url, &["--forward-auth"]);
    let (_held, webhook) = listen().await;
    spy.answer(|call, _| {
        let is_good = call.header("authorization") == Some("Bearer test-token");
        (!is_good).then(|| Err(Error::new(ErrorKind::Unauthenticated, "expired")))
    });
    let [owner, stranger] = ["owner", "stranger"].map(|name| gateway.key(name, &[]));
    let with = |call: Call, token: &str| {
        call.with_header("authorization", &format!("Bearer {token}")).unwrap()
    };
    let (good, client) = (with(as_caller(&owner), "test-token"), gateway.client("a", JSON_RPC));
    let id = say(&gateway, "a", &good, message("ask")).await.unwrap().id;
    // An open stream puts the task in the gateway's memory.
    let subscribe = SubscribeToTaskRequest::default().with_id(&id);
    let _open = client.subscribe_to_task(&good, subscribe).await.unwrap();
    let expired = with(as_caller(&owner), "expired");
    for request in
        requests_about(&id, &webhook).into_iter().chain([Request::ListTasks(Default::default())])
    {
        let operation = request.operation();
        assert_eq!(
            refusal(attempt(&client, &expired, request).await),
            ErrorKind::Unauthenticated,
            "{operation}"
        );
    }
    let other = with(as_caller(&stranger), "test-token");
    assert_eq!(refusal(attempt(&client, &other, get(&id)).await), ErrorKind::TaskNotFound);
    let anonymous = with(Call::default(), "test-token");
    assert_eq!(
        client.get_extended_card(&anonymous, Default::default()).await.unwrap().skills.len(),
        2
    );
    assert_eq!(
        refusal(client.get_extended_card(&expired, Default::default()).await),
        ErrorKind::Unauthenticated
    );

    for misplaced in [
        with(Call::default(), &owner),
        good.with_header("baggage", &format!("k={stranger}")).unwrap(),
    ] {
        let error = attempt(&client, &misplaced, get(&id)).await.unwrap_err();
        assert!(error.message().contains("Attache-Key"), "{error}");
    }
    assert!(!spy.heard().contains("atk_"));
}
