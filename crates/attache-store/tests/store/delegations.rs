//! The calls beneath other calls, and what a cancellation or an operator needs to find.

use std::num::NonZeroU32;
use std::time::Duration;

use attache_protocol::TaskState;
use attache_store::*;
use futures_util::future::join_all;

use crate::support::*;

on_both!(
    counts_a_chains_calls_exactly,
    queues_all_that_is_beneath_once_and_keeps_the_queue,
    finds_receipts_that_have_only_just_been_stored,
    lists_an_agents_tasks_of_every_caller,
);

const LONG: Duration = Duration::from_hours(1);

/// Each call's agent has the call's name in capitals.
fn child(id: &str, parent: &str) -> Delegation {
    Delegation {
        id: id.into(),
        parent: parent.into(),
        root: "r".into(),
        agent: id.to_uppercase(),
        parent_agent: parent.to_uppercase(),
        sealed: format!("of {id}"),
    }
}

fn ids(mut due: Vec<DueCancel>) -> Vec<String> {
    due.sort_by(|a, b| a.id.cmp(&b.id));
    due.into_iter().map(|due| due.id).collect()
}

async fn two_gateways(place: &Place) -> [Store; 2] {
    let one = place.open().await;
    [if one.is_shared() { place.open().await } else { one.clone() }, one]
}

async fn counts_a_chains_calls_exactly(place: Place) {
    let stores = two_gateways(&place).await;
    let add =
        |n: usize| stores[n % 2].add_delegation(child(&format!("c{n}"), "r"), NonZeroU32::new(8));
    let added = join_all((0..40).map(add)).await;
    assert_eq!(added.into_iter().filter(|added| *added.as_ref().unwrap()).count(), 7);
    let other = Delegation { root: "other".into(), ..child("x", "other") };
    assert!(!stores[0].add_delegation(other.clone(), NonZeroU32::new(1)).await.unwrap());
    assert!(stores[0].add_delegation(other, NonZeroU32::new(2)).await.unwrap());
}

async fn queues_all_that_is_beneath_once_and_keeps_the_queue(place: Place) {
    let store = place.open().await;
    for (id, parent) in [("a", "r"), ("b", "a"), ("c", "b"), ("d", "a"), ("e", "r")] {
        assert!(store.add_delegation(child(id, parent), None).await.unwrap());
    }
    assert_eq!(store.agents_above("c").await.unwrap(), ["R", "A", "B"]);
    assert!(store.has_delegated("B").await.unwrap() && !store.has_delegated("C").await.unwrap());
    let queue =
        async |again| store.cancel_beneath(vec!["a".into()], "why".into(), again, LONG).await;
    assert_eq!(ids(queue(false).await.unwrap()), ["b", "c", "d"]);
    assert_eq!(
        (queue(false).await.unwrap(), store.due_cancels(LONG).await.unwrap()),
        (vec![], vec![])
    );
    assert!(store.is_canceled_from_above("c").await.unwrap());
    assert!(!store.is_canceled_from_above("e").await.unwrap());
    store.release_cancel("b", 1, None).await.unwrap();
    store.release_cancel("b", 1, Some(Duration::ZERO)).await.unwrap();
    store.release_cancel("c", 1, Some(Duration::ZERO)).await.unwrap();
    assert_eq!(queue(false).await.unwrap(), []);
    assert_eq!(ids(queue(true).await.unwrap()), ["b"]);

    let store = place.reopen(store).await;
    let [id, agent, sealed, cause] = ["c", "C", "of c", "why"].map(String::from);
    let taken = DueCancel { id, agent, sealed, cause, tries: 2 };
    assert_eq!(store.due_cancels(LONG).await.unwrap(), std::slice::from_ref(&taken));
    assert!(store.renew_cancel(&taken, LONG).await.unwrap());
    assert!(!store.renew_cancel(&DueCancel { tries: 1, ..taken }, LONG).await.unwrap());
    assert_eq!(store.due_cancels(LONG).await.unwrap(), []);
    store.prune(cutoff(&store).await).await.unwrap();
    assert!(!store.has_delegated("R").await.unwrap());
}

async fn finds_receipts_that_have_only_just_been_stored(place: Place) {
    let [writer, reader] = two_gateways(&place).await;
    let about = |number, operation: &'static str| Receipt {
        task_id: Some("t".into()),
        operation: Some(operation.into()),
        ..receipt(number)
    };
    writer.append(only(about(1, "SendMessage"))).await.unwrap();
    // A list moves the first receipt into the hash chain.
    receipt_ids(&writer).await;
    let open = Receipt { open: true, ..about(2, "SendStreamingMessage") };
    let elsewhere = Receipt { agent: "other".into(), ..about(4, "SendMessage") };
    append_all(&writer, [open.clone(), about(3, "GetTask"), elsewhere].map(only)).await;
    assert_eq!(reader.latest_receipt("r2").await.unwrap().as_ref(), Some(&open));
    let mut sends = reader.sends_of_task(&task_key("t")).await.unwrap();
    sends.sort();
    assert_eq!(sends, ["r1", "r2"]);
    writer.append(only(Receipt { open: false, ..open })).await.unwrap();
    assert!(!reader.latest_receipt("r2").await.unwrap().unwrap().open);
    assert_eq!(reader.latest_receipt("t").await.unwrap(), None);
}

async fn lists_an_agents_tasks_of_every_caller(place: Place) {
    let (store, mut random) = (place.open().await, fastrand::Rng::with_seed(3));
    let states = [TaskState::Working, TaskState::InputRequired, TaskState::Completed];
    let mut all = Vec::from_iter((0..600).map(|number| TaskRecord {
        agent: ["echo", "other"][random.usize(..2)].into(),
        caller: format!("k{}", random.u8(..4)),
        state: states[random.usize(..3)].clone(),
        updated: at(random.i64(..200).rem_euclid(200)),
        gone: random.u8(..10) == 0,
        ..task(number)
    }));
    append_all(&store, all.iter().map(|it| Entry { task: Some(it.clone()), ..Entry::default() }))
        .await;
    all.retain(|task| task.agent == "echo" && !task.gone && !task.state.is_terminal());
    all.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
    let mut query = TaskQuery {
        agent: "echo".into(),
        states: states[..2].into(),
        limit: 25,
        ..Default::default()
    };
    for expected in all.chunks(25).chain([&[][..]]) {
        assert_eq!(store.tasks_of_any_caller(&query).await.unwrap(), expected);
        query.after = expected.last().map(|last| (last.updated, last.id.clone()));
    }
}
