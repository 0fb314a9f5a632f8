//! Agents that keep their tasks in memory, in several copies.

use attache::demo::{self, DemoAgent};
use attache_protocol::*;
use attache_transport::{Agent, Call, Server};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::card_site::{self, Site};
use crate::harness::*;
use crate::mcp_client::Mcp;
use crate::raw_agent::{Does, not_found, raw_agent};
use crate::scripted::{at_once, rest};
use crate::spy::{attempt, get, refusal, say};

/// A demo agent that can be stopped.
struct Replica {
    url: String,
    server: JoinHandle<()>,
}

impl Replica {
    async fn start() -> Self {
        Self::at("127.0.0.1:0", demo::card(&Default::default())).await
    }

    async fn at(address: &str, card: AgentCard) -> Self {
        let listener = tokio::net::TcpListener::bind(address).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Server::new(card, DemoAgent::new(&Default::default()));
        Self {
            url,
            server: tokio::spawn(async {
                drop(server.serve(listener, std::future::pending()).await)
            }),
        }
    }

    async fn stop(&mut self) {
        self.server.abort();
        drop((&mut self.server).await);
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

async fn two_replicas() -> (Gateway, Replica, Replica) {
    let (gateway, one, two) = (Gateway::start(&[]), Replica::start().await, Replica::start().await);
    gateway.add_hosted("a", &one.url, &["--replica", &two.url]);
    (gateway, one, two)
}

/// The task, and the replica that its receipt names.
async fn placed(gateway: &Gateway, message: Message) -> (Task, String) {
    let call = Call::default();
    let task = say(gateway, "a", &call, message).await.unwrap();
    (task, gateway.receipt(&call)["replica"].as_str().unwrap().into())
}

fn replicas(gateway: &Gateway) -> Value {
    gateway.run(&["agent", "show", "a"])["replicas"].clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_and_its_context_stay_with_their_replica_in_every_dialect_and_across_a_crash() {
    let (mut gateway, ..) = two_replicas().await;
    let mut asking = Vec::new();
    for dialect in Dialect::ALL {
        let (client, call) = (gateway.client("a", *dialect), Call::default());
        let mut events = client.send_streaming_message(&call, message("ask").into()).await.unwrap();
        let id = rest(&mut events).await[0].ids().0.to_owned();
        asking.push((*dialect, id, gateway.receipt(&call)["replica"].clone()));
    }
    assert_ne!(asking[0].2, asking[1].2);
    gateway.crash_and_restart();
    for (dialect, id, replica) in asking.into_iter().rev() {
        let (client, call) = (gateway.client("a", dialect), Call::default());
        let task = task_of(
            client.send_message(&call, message("Ada").with_task_id(id).into()).await.unwrap(),
        );
        assert_eq!(
            (task.state(), &gateway.receipt(&call)["replica"]),
            (&TaskState::Completed, &replica)
        );
        assert_eq!(
            placed(&gateway, message("echo").with_context_id(&task.context_id)).await.1,
            replica
        );
        assert_eq!(
            placed(&gateway, message("echo").with_reference_task_ids([task.id])).await.1,
            replica
        );
    }

    let first_messages = (0..6).map(|_| placed(&gateway, message("echo").with_context_id("mine")));
    let all = futures_util::future::join_all(first_messages).await;
    assert!(all.iter().all(|(_, replica)| *replica == all[0].1));

    let mcp = Mcp::anonymous(&gateway);
    for _ in 0..2 {
        let asked = mcp.call("delegate", json!({"agent": "a", "text": "ask"})).await;
        let answer = mcp
            .call("delegate", json!({"agent": "a", "text": "Ada", "taskId": asked["taskId"]}))
            .await;
        assert_eq!(answer["state"], "TASK_STATE_COMPLETED");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn new_work_goes_by_weight_and_a_drained_replica_finishes_what_it_has() {
    let (gateway, one, two) = two_replicas().await;
    gateway.run(&["agent", "replica", "a", &two.url, "--weight", "3"]);
    let mut asking = Vec::new();
    for _ in 0..8 {
        asking.push(placed(&gateway, message("ask")).await);
    }
    asking.retain(|(_, replica)| *replica == one.url);
    let drained = gateway.run(&["agent", "replica", "a", &one.url, "--weight", "0"]);
    assert_eq!(
        drained["replicas"],
        json!([
            {"url": two.url, "weight": 3, "up": true, "openTasks": 6},
            {"url": one.url, "weight": 0, "up": true, "openTasks": 2},
        ])
    );
    for _ in 0..4 {
        assert_eq!(placed(&gateway, message("echo")).await.1, two.url);
    }
    assert_eq!(placed(&gateway, message("Ada").with_task_id(&asking[0].0.id)).await.1, one.url);
    // The other one ends at the agent, without a word to the gateway.
    let direct = attache_transport::Client::connect(&one.url, &Default::default()).await.unwrap();
    direct
        .send_message(&Call::default(), at_once(message("Ada").with_task_id(&asking[1].0.id)))
        .await
        .unwrap();
    eventually("it has drained", async || (replicas(&gateway)[1]["openTasks"] == 0).then_some(()))
        .await;

    assert_eq!(
        gateway.run(&["agent", "replica", "a", &one.url, "--remove"])["replicas"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let ended =
        attempt(&gateway.client("a", JSON_RPC), &Call::default(), get(&asking[0].0.id)).await;
    assert_eq!(refusal(ended), ErrorKind::TaskNotFound);
    assert_eq!(
        placed(&gateway, message("echo").with_context_id(&asking[0].0.context_id)).await.1,
        two.url
    );
    assert!(
        text(&gateway.try_run(&["agent", "replica", "a", &two.url, "--remove"]))
            .contains("last replica")
    );
    gateway.run(&["agent", "replica", "a", &two.url, "--weight", "0"]);
    assert_eq!(
        refusal(say(&gateway, "a", &Call::default(), message("echo")).await),
        ErrorKind::Unavailable
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_down_gets_no_new_work_and_its_tasks_are_unavailable() {
    let (gateway, mut one, two) = two_replicas().await;
    let (lost, replica) = placed(&gateway, message("ask")).await;
    assert_eq!(replica, one.url);
    placed(&gateway, message("echo")).await;
    one.stop().await;
    for context in ["", "new", "", "new"] {
        assert_eq!(placed(&gateway, message("echo").with_context_id(context)).await.1, two.url);
    }
    let (client, call) = (gateway.client("a", JSON_RPC), Call::default());
    let in_context = Request::SendMessage(message("echo").with_context_id(&lost.context_id).into());
    for request in [get(&lost.id), in_context] {
        assert_eq!(refusal(attempt(&client, &call, request).await), ErrorKind::Unavailable);
    }
    let listed = client.list_tasks(&call, Default::default()).await.unwrap().tasks;
    assert_eq!((listed.len(), listed.iter().any(|task| task.id == lost.id)), (6, true));
    let contract = gateway.run(&["agent", "show", "a"]);
    assert_eq!(json!([contract["replicas"][0]["up"], contract["tier"]]), json!([false, "probed"]));

    let other_card = demo::card(&Default::default()).with_version("2");
    let _back = Replica::at(&one.url.replace("http://", ""), other_card).await;
    eventually("it is up again", async || (replicas(&gateway)[0]["up"] == true).then_some(()))
        .await;
    let warnings = gateway.run(&["agent", "refresh", "a"])["warnings"].to_string();
    assert!(
        warnings.contains(&format!("{} differs", two.url)) && !warnings.contains(&one.url),
        "{warnings}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_began_before_there_were_replicas_stays_where_it_is() {
    let (gateway, one, two) = (Gateway::start(&[]), Replica::start().await, Replica::start().await);
    gateway.add("a", &one.url, &["--bearer", "test-token"]);
    let task = say(&gateway, "a", &Call::default(), message("ask")).await.unwrap();
    assert!(
        text(&gateway.try_run(&["agent", "replica", "a", &two.url]))
            .contains("give --bearer again")
    );
    gateway.run(&["agent", "replica", "a", &two.url, "--bearer", "test-token"]);
    assert_eq!(
        gateway.run(&["agent", "replica", "a", &one.url, "--weight", "0"])["replicas"][1]["openTasks"],
        1
    );
    assert_eq!(
        placed(&gateway, message("echo").with_context_id(&task.context_id)).await.1,
        one.url
    );
    assert_eq!(placed(&gateway, message("Ada").with_task_id(&task.id)).await.1, one.url);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_replicas_that_give_the_same_task_id_are_refused_and_not_mixed_up() {
    let counting = |method: &str, _: &Value| match method {
        "SendMessage" => Does::Answer(
            r#"{"task":{"id":"1","contextId":"c","status":{"state":"TASK_STATE_COMPLETED"}}}"#
                .into(),
        ),
        _ => not_found(),
    };
    let (one, two) = (
        raw_agent(("JSONRPC", "1.0"), counting).await,
        raw_agent(("JSONRPC", "1.0"), counting).await,
    );
    let gateway = Gateway::start(&[]);
    gateway.add("a", &one, &["--replica", &two]);
    placed(&gateway, message("first")).await;
    let second = say(&gateway, "a", &Call::default(), message("second")).await.unwrap_err();
    assert!(second.message().contains("the same id"), "{second}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_at_a_cards_other_origin_is_found_there_or_is_unavailable() {
    let (mut one, two) = (Replica::start().await, Replica::start().await);
    let interfaces =
        [&one.url, &two.url].map(|url| card_site::interface(&format!("{url}/"), "JSONRPC", "1.0"));
    let site = Site::with_card(&card_site::with(
        &card_site::card(&one.url),
        "supportedInterfaces",
        json!(interfaces),
    ))
    .await;
    let gateway = Gateway::start(&[]);
    gateway.add("a", &site.url, &[]);
    let (client, call) = (gateway.client("a", JSON_RPC), Call::default());
    let lost = say(&gateway, "a", &call, message("ask")).await.unwrap();
    one.stop().await;
    let moved = say(&gateway, "a", &call, message("ask")).await.unwrap();
    assert_eq!(refusal(attempt(&client, &call, get(&lost.id)).await), ErrorKind::Unavailable);
    let _back = Replica::at(&one.url.replace("http://", ""), demo::card(&Default::default())).await;
    attempt(&client, &call, get(&moved.id)).await.unwrap();
}
