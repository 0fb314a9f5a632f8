//! What is particular to a store that gateways share.

use attache_store::*;

use crate::cluster::{Cluster, PASSWORD, shared};
use crate::support::*;

async fn open_url(url: String) -> Result<Store, StoreError> {
    Store::open(Options { database_url: Some(url), ..Options::default() }).await
}

fn database(place: &Place) -> &str {
    place.url.as_ref().unwrap().rsplit('/').next().unwrap()
}

#[tokio::test]
async fn gateways_share_one_chain_and_see_each_other_at_once() {
    let place = shared().place();
    let (one, two) = tokio::join!(place.open(), place.open());
    let write_and_read = async |writer: &Store, reader: &Store, first: i64| {
        for number in first..first + 50 {
            writer.append(call(number)).await.unwrap();
            let seen = reader.task("echo", &format!("t{number}")).await.unwrap();
            assert_eq!(seen, Some(task(number)));
        }
    };
    tokio::join!(write_and_read(&one, &two, 0), write_and_read(&two, &one, 50));
    assert_eq!(verified_receipts(&one).await, 100);
    assert!(one.swap(Kind::Key, "ci", None, Some("{}")).await.unwrap());
    assert_eq!(two.changed().await.unwrap(), [(Kind::Key, "ci".into())]);
}

#[tokio::test]
async fn a_lease_moves_only_when_it_lapses_or_is_given_up() {
    let place = shared().place();
    let (one, two) = tokio::join!(place.open(), place.open());
    let held = async |store: &Store| store.lease_watches().await.unwrap().len();
    one.append(only(Receipt { open: true, ..receipt(1) })).await.unwrap();
    one.put_watch(&task_key("t"), "1").await.unwrap();
    assert_eq!(held(&one).await, 1);
    two.put_watch(&task_key("t"), "2").await.unwrap();
    assert_eq!(held(&two).await, 0);
    eventually("the lease moves", async || held(&two).await == 1).await;
    assert_eq!(held(&one).await, 0);
    two.close().await.unwrap();
    assert_eq!(held(&one).await, 1);
    assert!(one.receipt("r1").await.unwrap().unwrap().open, "its gateway is alive");
}

#[tokio::test]
async fn loses_and_repeats_nothing_when_postgres_crashes() {
    let cluster = Cluster::start();
    let place = cluster.place();
    let (one, two) = tokio::join!(place.open(), place.open());
    let load = async |store: Store, first: i64| {
        let mut last = first;
        while store.append(call(last)).await.is_ok() {
            last += 1;
            assert!(last < first + 1_000_000, "the server never stopped");
        }
        first..=last
    };
    let loads = [tokio::spawn(load(one.clone(), 0)), tokio::spawn(load(two.clone(), 1_000_000))];
    eventually("some load", async || one.task("echo", "t20").await.unwrap().is_some()).await;
    cluster.run("pg_ctl stop -m immediate");
    let mut expected = Vec::new();
    for load in loads {
        expected.extend(load.await.unwrap().map(|number| format!("r{number}")));
    }
    let error = one.health().unwrap_err().to_string();
    assert!(error.contains("PostgreSQL at 127.0.0.1") && !error.contains(PASSWORD), "{error}");

    cluster.run("start");
    eventually("recovery", async || one.health().is_ok() && two.health().is_ok()).await;
    assert_eq!(one.task("echo", "t20").await.unwrap(), Some(task(20)));
    let mut stored = receipt_ids(&two).await;
    stored.sort();
    expected.sort();
    assert_eq!(stored, expected);
    assert_eq!(verified_receipts(&one).await, expected.len() as u64);
}

#[tokio::test]
async fn follows_sslmode_and_hides_the_password() {
    let (cluster, place) = (shared(), shared().place());
    let url = place.url.clone().unwrap();
    let trusted = format!("verify-full&sslrootcert={}", cluster.certificate.display());
    for (mode, is_encrypted) in [("disable", false), ("require", true), (&trusted, true)] {
        let name = format!("tls{}", mode.len() + usize::from(is_encrypted));
        let store =
            open_url(format!("{url}?application_name={name}&sslmode={mode}")).await.unwrap();
        cluster.run(&format!(
            "psql -Atc \"SELECT bool_and(ssl = {is_encrypted}) FROM pg_stat_ssl JOIN pg_stat_activity \
             USING (pid) WHERE application_name = '{name}'\" | grep -x t"
        ));
        store.close().await.unwrap();
    }
    let error = open_url(format!("{url}?sslmode=verify-full")).await.unwrap_err().to_string();
    assert!(error.contains("certificate"), "{error}");
    let error = open_url(url.replace(PASSWORD, "wrong-guess")).await.unwrap_err().to_string();
    assert!(error.contains("authentication failed") && !error.contains("wrong-guess"), "{error}");
}

#[tokio::test]
async fn refuses_a_newer_store() {
    let place = shared().place();
    place.open().await.close().await.unwrap();
    shared().run(&format!("psql -c 'UPDATE attache SET version = 99' {}", database(&place)));
    assert!(Store::open(place.options()).await.unwrap_err().to_string().contains("newer attache"));
}

#[tokio::test]
async fn moves_from_sqlite_and_through_pg_dump_with_its_chain() {
    let (source, target, restored) = (Place::sqlite(), shared().place(), shared().place());
    let old = source.open().await;
    append_all(&old, (0..700).map(call)).await;
    old.prune(at(100)).await.unwrap();
    old.swap(Kind::Agent, "echo", None, Some("{}")).await.unwrap();
    old.put_push_config(&task_key("t"), "a", "sealed").await.unwrap();
    old.put_watch(&task_key("t"), "sealed").await.unwrap();
    crate::push::enqueue(&old, "t", "a", "event").await;
    for id in ["t", "u"] {
        old.swap_named_task(&task_key(id), None, id).await.unwrap();
    }
    let (old, new) = (source.reopen(old).await, target.open().await);
    old.copy_into(&new).await.unwrap();
    assert!(old.copy_into(&new).await.unwrap_err().is_bad_input());
    assert!(new.copy_into(&old).await.unwrap_err().is_bad_input());
    let (from, to) = (database(&target), database(&restored));
    shared().run(&format!("pg_dump -Fc -f {from}.dump {from}; pg_restore -d {to} {from}.dump"));

    let before = export(&old).await;
    for store in [new, restored.open().await] {
        store.append(call(700)).await.unwrap();
        let after = export(&store).await;
        assert_eq!(after[1..before.len() - 1], before[1..before.len() - 1]);
        assert_eq!(verify(&after).unwrap().receipts, 601);
        assert_eq!(store.receipt("r150").await.unwrap(), Some(receipt(150)));
        assert_eq!(store.task("echo", "t150").await.unwrap(), Some(task(150)));
        assert!(!store.claim_context("echo", "c5", "bob").await.unwrap());
        assert_eq!(store.document(Kind::Agent, "echo").await.unwrap().unwrap(), "{}");
        assert_eq!(store.lease_watches().await.unwrap().len(), 1);
        for id in ["t", "u"] {
            assert_eq!(store.named_task(&task_key(id)).await.unwrap().unwrap(), id);
        }
        let queued = store.next_notification(&task_key("t"), "a").await.unwrap();
        assert_eq!(queued.unwrap().sealed, "event");
    }
}
