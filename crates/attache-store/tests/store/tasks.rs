use std::collections::{BTreeMap, BTreeSet};

use attache_protocol::TaskState;
use attache_store::*;

use crate::support::*;

on_both!(
    agrees_with_a_plain_model,
    finds_every_task_of_many_batches,
    one_of_many_claims_wins,
    a_claim_holds_through_later_batches,
    retention_goes_by_the_gateways_clock,
);

const STATES: [TaskState; 3] = [TaskState::Working, TaskState::Completed, TaskState::Failed];

#[derive(Default)]
struct Model {
    tasks: BTreeMap<(String, String), TaskRecord>,
    owners: BTreeMap<(String, String), BTreeSet<String>>,
}

impl Model {
    fn owners(&mut self, agent: &str, context: &str) -> &mut BTreeSet<String> {
        self.owners.entry((agent.into(), context.into())).or_default()
    }

    fn list(&self, query: &TaskQuery) -> (Vec<TaskRecord>, usize) {
        let matches = |task: &&TaskRecord| {
            (!task.gone && task.agent == query.agent && task.caller == query.caller)
                && query.context_id.iter().all(|context| *context == task.context_id)
                && (query.states.is_empty() || query.states.contains(&task.state))
                && query.since.is_none_or(|since| task.updated >= since)
        };
        let mut all: Vec<_> = self.tasks.values().filter(matches).cloned().collect();
        let total = all.len();
        all.sort_by_key(|task| std::cmp::Reverse((task.updated, task.id.clone())));
        all.retain(|task| query.after.iter().all(|after| (task.updated, task.id.clone()) < *after));
        all.truncate(query.limit);
        (all, total)
    }
}

async fn agrees_with_a_plain_model(place: Place) {
    let (mut store, mut model) = (place.open().await, Model::default());
    let mut random = fastrand::Rng::with_seed(2);
    // The next pruning removes the tasks that have not been stored since this time.
    let (mut before, mut stored_since) = (at(0), BTreeSet::new());
    for step in 0..2500 {
        let (agent, caller) = (format!("a{}", random.u8(..2)), format!("k{}", random.u8(..2)));
        let (id, context) = (format!("t{}", random.u8(..120)), format!("c{}", random.u16(..400)));
        let (state, time) = (STATES[random.usize(..3)].clone(), at(step / 20 + random.i64(0..30)));
        let key = (agent.clone(), id.clone());
        match random.u16(..500) {
            0..240 => {
                let old = model.tasks.get(&key).cloned();
                let same = old.as_ref().filter(|_| random.bool()).map(|old| old.context_id.clone());
                let (context_id, gone) = (same.unwrap_or(context), random.u8(..10) == 0);
                let task = TaskRecord { agent, id, caller, context_id, state, updated: time, gone };
                store.append(Entry { task: Some(task.clone()), ..Entry::default() }).await.unwrap();
                let caller = old.map_or(task.caller.clone(), |old| old.caller);
                model.owners(&task.agent, &task.context_id).insert(caller.clone());
                stored_since.insert(key.clone());
                model.tasks.insert(key, TaskRecord { caller, ..task });
            }
            240..250 => {
                model.owners(&agent, &context).insert(caller.clone());
                let direct = only(Receipt { agent, caller: Some(caller), ..receipt(step) });
                store.append(Entry { context_id: Some(context), ..direct }).await.unwrap();
            }
            250..360 => {
                assert_eq!(store.task(&agent, &id).await.unwrap().as_ref(), model.tasks.get(&key));
            }
            360..460 => {
                let owners = model.owners(&agent, &context);
                if owners.is_empty() {
                    owners.insert(caller.clone());
                }
                let owns = store.claim_context(&agent, &context, &caller).await.unwrap();
                assert_eq!(owns, owners.contains(&caller), "step {step}");
            }
            460..497 => {
                let known = model.tasks.get(&key).map(|task| task.context_id.clone());
                let query = TaskQuery {
                    agent,
                    caller,
                    context_id: known.filter(|_| random.u8(..3) == 0),
                    states: STATES[..random.usize(..3)].to_vec(),
                    since: random.bool().then(|| at(time.unix_millis() - 30)),
                    after: random.bool().then_some((time, id)),
                    limit: random.usize(..12),
                };
                assert_eq!(store.tasks(&query).await.unwrap(), model.list(&query), "{query:?}");
            }
            497..499 => {
                store.prune(before).await.unwrap();
                model.tasks.retain(|key, _| stored_since.contains(key));
                (before, stored_since) = (cutoff(&store).await, BTreeSet::new());
            }
            _ => store = place.reopen(store).await,
        }
    }
}

/// Enough for runs of the index to be merged twice, and for a merge to go in several slices.
async fn finds_every_task_of_many_batches(place: Place) {
    let store = place.open().await;
    let batches = if store.is_shared() { 4 } else { 70 };
    for batch in 0..batches {
        append_all(&store, (batch * 1000..(batch + 1) * 1000).map(call)).await;
        assert!(store.receipt(&format!("r{}", batch * 500)).await.unwrap().is_some());
    }
    let (store, count) = (place.reopen(store).await, batches * 1000);
    for number in (0..count).step_by(97) {
        assert_eq!(store.task("echo", &format!("t{number}")).await.unwrap(), Some(task(number)));
        assert_eq!(store.task("other", &format!("t{number}")).await.unwrap(), None);
        assert!(!store.claim_context("echo", &format!("c{number}"), "bob").await.unwrap());
    }
    assert_eq!(store.prune(at(count - 10)).await.unwrap(), count as u64 - 10);
    assert!(store.receipt(&format!("r{}", count - 10)).await.unwrap().is_some());
    let before = cutoff(&store).await;
    store.append(call(count - 10)).await.unwrap();
    store.prune(before).await.unwrap();
    assert_eq!(store.task("echo", "t0").await.unwrap(), None);
    assert!(store.task("echo", &format!("t{}", count - 10)).await.unwrap().is_some());
    assert!(!store.claim_context("echo", "c0", "bob").await.unwrap());
}

async fn one_of_many_claims_wins(place: Place) {
    let store = place.open().await;
    let other = if store.is_shared() { place.open().await } else { store.clone() };
    let runtime = tokio::runtime::Handle::current();
    let claim = |(caller, store): (usize, &Store)| {
        let (store, runtime) = (store.clone(), runtime.clone());
        std::thread::spawn(move || {
            let claim = |n| {
                runtime.block_on(store.claim_context(
                    "echo",
                    &format!("c{n}"),
                    &format!("k{caller}"),
                ))
            };
            (0..60).map(|context| claim(context).unwrap()).collect::<Vec<_>>()
        })
    };
    let threads: Vec<_> =
        [&store, &other, &store, &other].into_iter().enumerate().map(claim).collect();
    let answers: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    for context in 0..60 {
        assert_eq!(answers.iter().filter(|won| won[context]).count(), 1, "context {context}");
    }
}

/// On SQLite the filters of contexts are loaded by the first claim, and must then stay current.
async fn a_claim_holds_through_later_batches(place: Place) {
    let store = place.open().await;
    for number in 0..20 {
        assert!(store.claim_context("echo", &format!("c{number}"), "ann").await.unwrap());
        store.receipt("flush").await.unwrap();
        for earlier in [0, number] {
            assert!(!store.claim_context("echo", &format!("c{earlier}"), "bob").await.unwrap());
        }
    }
}

async fn retention_goes_by_the_gateways_clock(place: Place) {
    const YEAR_2001: i64 = 978_307_200_000;
    const YEAR_2099: i64 = 4_070_908_800_000;
    let store = place.open().await;
    let stamped = |number, time| TaskRecord { updated: at(time), ..task(number) };
    let (past, future, again) = (stamped(1, YEAR_2001), stamped(2, YEAR_2099), stamped(3, 0));
    let entry = |task: &TaskRecord| Entry { task: Some(task.clone()), ..Entry::default() };
    let query =
        TaskQuery { agent: "echo".into(), caller: "ann".into(), limit: 9, ..TaskQuery::default() };

    let start = cutoff(&store).await;
    append_all(&store, [&future, &past, &again].map(entry)).await;
    store.prune(start).await.unwrap();
    assert_eq!(store.tasks(&query).await.unwrap().0, [future.clone(), past, again.clone()]);
    let recent = TaskQuery { since: Some(start), ..query.clone() };
    assert_eq!(store.tasks(&recent).await.unwrap(), (vec![future], 1));

    // Storing one task again renews that task, and not the others of its batch.
    let before = cutoff(&store).await;
    store.append(entry(&again)).await.unwrap();
    let store = place.reopen(store).await;
    store.prune(before).await.unwrap();
    assert_eq!(store.tasks(&query).await.unwrap(), (vec![again], 1));
    assert_eq!(store.task("echo", "t2").await.unwrap(), None);
}

#[tokio::test]
async fn sqlite_remembers_recent_sends() {
    let place = Place::sqlite();
    let store = place.open().await;
    for number in 1..=40 {
        let retry_key = Some([number as u8; 16]);
        store.append(Entry { retry_key, ..call(number) }).await.unwrap();
        if number % 2 == 0 {
            store.receipt("r1").await.unwrap();
        }
    }
    let store = place.reopen(store).await;
    let from =
        |first| Vec::from_iter((first..=40).map(|n| ([n as u8; 16], format!("t{n}"), at(n))));
    assert_eq!(store.recent_sends(at(2), 100).await.unwrap(), from(2));
    assert_eq!(store.recent_sends(at(2), 3).await.unwrap(), from(38));
}
