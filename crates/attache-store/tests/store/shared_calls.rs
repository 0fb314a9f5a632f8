//! The path of a call on PostgreSQL: no write lock, bounded waits, shared sends and shared rates.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use attache_store::*;
use futures_util::future::join_all;

use crate::cluster::shared;
use crate::support::*;

const WINDOW: Duration = Duration::from_mins(10);

fn ticket(key: u8, number: i64) -> SendTicket {
    SendTicket { key: [key; 16], number }
}

/// Runs a statement in a transaction that stays open until the process is killed.
fn hold(place: &Place, statement: &str) -> Child {
    let mut command = Command::new("psql");
    command
        .args(["-qAt", place.url.as_ref().unwrap()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut psql = command.spawn().unwrap();
    writeln!(psql.stdin.as_mut().unwrap(), "BEGIN; {statement}; SELECT 'held';").unwrap();
    let mut lines = BufReader::new(psql.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "held"));
    psql
}

fn release(mut psql: Child) {
    psql.kill().unwrap();
    psql.wait().unwrap();
}

#[tokio::test]
async fn calls_go_on_while_another_gateway_holds_the_write_lock() {
    let place = shared().place();
    let (one, two) = tokio::join!(place.open(), place.open());
    let frozen = hold(&place, "SELECT pg_advisory_xact_lock(27431115939866725)");
    assert_eq!(one.reserve_send(ticket(1, 1), WINDOW).await.unwrap(), SendState::Reserved);
    assert!(one.claim_context("echo", "c1", "ann").await.unwrap());
    one.append(call(1)).await.unwrap();
    one.append(only(Receipt { open: true, ..receipt(2) })).await.unwrap();
    assert!(one.swap_named_task(&task_key("n"), None, "sealed").await.unwrap());
    assert_eq!(two.task("echo", "t1").await.unwrap(), Some(task(1)));
    assert!(two.is_open("r2").await.unwrap() && !two.is_open("r3").await.unwrap());
    assert_eq!(two.lease_watches().await.unwrap(), []);
    place.sql("SELECT 1 / (1 - receipts) FROM head");
    release(frozen);
    assert_eq!(receipt_ids(&two).await, ["r2", "r1"]);
    assert_eq!(verified_receipts(&two).await, 1);
}

#[tokio::test]
async fn a_database_that_hangs_ends_every_wait_and_loses_nothing() {
    let place = shared().place();
    let store = place.open().await;
    let hang = hold(&place, "LOCK gateways, tasks, documents, contexts, recent_sends");
    let key = task_key("t");
    let outcomes = tokio::join!(
        store.append(call(1)),
        store.task("echo", "t0"),
        store.claim_context("echo", "c", "ann"),
        store.reserve_send(ticket(1, 1), WINDOW),
        store.document(Kind::Key, "ci"),
        store.swap(Kind::Key, "ci", None, Some("{}")),
    );
    assert!(matches!(outcomes, (Err(_), Err(_), Err(_), Err(_), Err(_), Err(_))), "{outcomes:?}");
    assert!(store.health().unwrap_err().to_string().contains("PostgreSQL at 127.0.0.1"));
    store.named_task(&key).await.expect_err("refused without a try");
    release(hang);
    eventually("recovery", async || store.health().is_ok()).await;
    assert_eq!(receipt_ids(&store).await, ["r1"]);
}

#[tokio::test]
async fn one_gateway_gets_each_send_and_the_others_learn_its_outcome() {
    let place = shared().place();
    // The functions must not depend on the database's default.
    place.sql("DO $$ BEGIN EXECUTE format(
        'ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database()); END $$");
    let (one, two) = tokio::join!(place.open(), place.open());
    let reserve_all = |store| join_all((0..100).map(move |key| state(store, ticket(key, 1))));
    let (first, second) = tokio::join!(reserve_all(&one), reserve_all(&two));
    for pair in first.into_iter().zip(second) {
        use SendState::{Reserved, UnderWay};
        assert!(matches!(pair, (Reserved, UnderWay) | (UnderWay, Reserved)), "{pair:?}");
    }

    for key in 200..=204 {
        assert_eq!(state(&one, ticket(key, 1)).await, SendState::Reserved);
    }
    let sealed = SendOutcome::Sealed("answer".into());
    one.settle_send(ticket(201, 1), Some(sealed.clone()));
    one.settle_send(ticket(202, 1), None);
    // Giving up one try must not end the next.
    assert_eq!(state(&one, ticket(203, 2)).await, SendState::Reserved);
    one.settle_send(ticket(203, 1), None);
    one.append(Entry { retry_key: Some([200; 16]), ..call(1) }).await.unwrap();
    let task = SendState::Settled(SendOutcome::Task("t1".into()));
    assert_eq!(state(&two, ticket(200, 1)).await, task);
    assert_eq!(state(&two, ticket(201, 1)).await, SendState::Settled(sealed));
    assert_eq!(state(&two, ticket(202, 1)).await, SendState::Reserved);
    assert_eq!(state(&two, ticket(203, 1)).await, SendState::UnderWay);
    one.close().await.unwrap();
    assert_eq!(state(&two, ticket(204, 1)).await, SendState::Abandoned);

    two.forget_sends(WINDOW).await.unwrap();
    assert_eq!(state(&two, ticket(200, 2)).await, task);
    let short = Duration::from_millis(1);
    assert_eq!(two.reserve_send(ticket(201, 2), short).await.unwrap(), SendState::Reserved);
    two.forget_sends(short).await.unwrap();
    assert_eq!(state(&two, ticket(200, 3)).await, SendState::Reserved);
}

async fn state(store: &Store, ticket: SendTicket) -> SendState {
    store.reserve_send(ticket, WINDOW).await.unwrap()
}

#[tokio::test]
async fn gateways_draw_on_one_bucket_for_each_caller() {
    let place = shared().place();
    let stores = [place.open().await, place.open().await];
    // So low a rate that no call is added while the test runs.
    let take = |store: usize, caller, wanted| {
        stores[store].take_calls(caller, 2.try_into().unwrap(), wanted)
    };
    let all = join_all((0..20).map(|number| take(number % 2, "ann", 1))).await;
    assert_eq!(all.into_iter().map(|granted| granted.unwrap().calls).sum::<u32>(), 2);
    let granted = take(0, "bob", 5).await.unwrap();
    assert_eq!((granted.calls, granted.wait), (2, Duration::from_secs(30)));
}
