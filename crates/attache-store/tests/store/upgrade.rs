//! A store that an earlier release wrote opens whole.

use std::process::Command;

use attache_protocol::Timestamp;
use attache_store::*;

use crate::support::*;

/// The data folder of a format 1 gateway that was killed, and a description of what it held.
pub(crate) fn format_1() -> (Place, serde_json::Value) {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/../../interop/formats/1.tar.gz");
    let (unpacked, place) = (tempfile::tempdir().unwrap(), Place::sqlite());
    let tar = Command::new("tar").args(["-xzf", archive, "-C"]).arg(unpacked.path()).status();
    assert!(tar.unwrap().success());
    std::fs::rename(unpacked.path().join("data"), place.folder.path()).unwrap();
    let expected = std::fs::read(unpacked.path().join("expected.json")).unwrap();
    (place, serde_json::from_slice(&expected).unwrap())
}

/// Checks that a task of format 1 is kept for a whole retention period from the upgrade.
async fn assert_retained_from(upgrade: Timestamp, store: &Store, agent: &str, id: &str) {
    store.prune(upgrade).await.unwrap();
    let task = store.task(agent, id).await.unwrap().unwrap();
    assert!(task.updated < upgrade);
    store.prune(cutoff(store).await).await.unwrap();
    assert_eq!(store.task(agent, id).await.unwrap(), None);
    assert!(!store.claim_context(agent, &task.context_id, "stranger").await.unwrap());
    assert!(store.claim_context(agent, &task.context_id, &task.caller).await.unwrap());
    assert!(store.swap_named_task(&task_key("new"), None, "sealed").await.unwrap());
}

#[tokio::test]
async fn sqlite_migrates_format_1_and_replays_its_journal() {
    let ((place, expected), upgrade) = (format_1(), Timestamp::now());
    let store = place.open().await;
    let receipts = expected["receipts"].as_array().unwrap();
    assert_eq!(receipts.len(), 6);
    for old in receipts {
        let found = store.receipt(old["id"].as_str().unwrap()).await.unwrap().unwrap();
        let found = serde_json::to_value(found).unwrap();
        for (field, value) in old.as_object().unwrap() {
            assert_eq!(found[field], *value, "{field}");
        }
    }
    // The last call was only in the journal.
    let replayed = store.task("demo", receipts[5]["taskId"].as_str().unwrap()).await.unwrap();
    assert_eq!(replayed.unwrap().caller, "ci");
    assert!(store.document(Kind::Agent, "demo").await.unwrap().is_some());

    // Needs the Bloom filter that the migration made for the contexts of format 1.
    let context = receipts[0]["contextId"].as_str().unwrap();
    assert!(!store.claim_context("demo", context, "stranger").await.unwrap());
    let store = place.reopen(store).await;
    assert_retained_from(upgrade, &store, "demo", expected["task"].as_str().unwrap()).await;
}

#[cfg(feature = "postgres-tests")]
#[tokio::test]
async fn postgres_migrates_format_1() {
    let cluster = crate::cluster::shared();
    let (filled, place) = (cluster.place(), cluster.place());
    let store = filled.open().await;
    append_all(&store, (0..100).map(call)).await;
    store.close().await.unwrap();

    // Make the tables of format 1, and fill them with the columns that it had.
    let name = |place: &Place| place.url.as_ref().unwrap().rsplit('/').next().unwrap().to_owned();
    let (from, to) = (name(&filled), name(&place));
    let tables = include_str!("../../src/sql/0001.sql").lines().filter(|l| !l.starts_with("--"));
    let tables = Vec::from_iter(tables).join(" ");
    let tables = tables.replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA");
    cluster.run(&format!(
        "psql {to} -c '{tables} UPDATE attache SET version = 1; DELETE FROM head; \
         CREATE TABLE postings (key BIGINT, target BIGINT, PRIMARY KEY (key, target))'"
    ));
    let task_rows = "number, holder, state, tasks, listed, oldest, newest, body";
    for (table, columns) in
        [("head", "*"), ("blocks", "*"), ("postings", "*"), ("holdings", task_rows)]
    {
        cluster.run(&format!(
            "psql {from} -c 'COPY (SELECT {columns} FROM {table}) TO STDOUT' \
             | psql {to} -c 'COPY {table} FROM STDIN'"
        ));
    }

    let upgrade = at(Timestamp::now().unix_millis());
    let store = place.open().await;
    assert_eq!(verified_receipts(&store).await, 100);
    assert_retained_from(upgrade, &store, "echo", "t7").await;
}
