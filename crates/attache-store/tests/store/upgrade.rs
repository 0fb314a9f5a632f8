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
mod postgres {
    use std::time::Duration;

    use super::*;
    use crate::cluster::shared;

    /// The SQLite sample, moved to PostgreSQL by the release that wrote it, and dumped.
    fn format_1_on_postgres() -> Place {
        let dump = concat!(env!("CARGO_MANIFEST_DIR"), "/../../interop/formats/1-postgres.sql.gz");
        let place = shared().place();
        let restore = r#"gzip -dc "$0" | psql -q -v ON_ERROR_STOP=1 "$1" >/dev/null"#;
        let url = place.url.as_ref().unwrap();
        assert!(Command::new("sh").args(["-c", restore, dump, url]).status().unwrap().success());
        place
    }

    #[tokio::test]
    async fn migrates_format_1() {
        let (place, (sqlite, expected)) = (format_1_on_postgres(), format_1());
        let upgrade = at(Timestamp::now().unix_millis());
        let (store, sqlite) = (place.open().await, sqlite.open().await);
        let everything = ReceiptFilter::default;
        let kept = receipts(&store, everything()).await;
        assert_eq!(kept.len(), 7);
        assert_eq!(kept, receipts(&sqlite, everything()).await);
        // The sample also has a call for a task that never existed.
        let answered = kept.iter().filter(|receipt| receipt.error.is_none());
        for id in answered.filter_map(|receipt| receipt.task_id.as_ref()) {
            let task = store.task("demo", id).await.unwrap();
            assert!(task.is_some());
            assert_eq!(task, sqlite.task("demo", id).await.unwrap());
        }
        let sends = sqlite.recent_sends(at(0), 100).await.unwrap();
        assert!(!sends.is_empty());
        for (key, task, _) in sends {
            let state = store.reserve_send(SendTicket { key, number: 1 }, Duration::MAX).await;
            assert_eq!(state.unwrap(), SendState::Settled(SendOutcome::Task(task)));
        }
        assert_retained_from(upgrade, &store, "demo", expected["task"].as_str().unwrap()).await;
    }

    #[tokio::test]
    async fn leaves_format_1_alone_while_a_gateway_uses_it() {
        let place = format_1_on_postgres();
        // A heartbeat that is dated ahead stands for one that keeps coming.
        let seen = Timestamp::now().unix_millis() + 600_000;
        place.sql(&format!("INSERT INTO gateways VALUES (7, 0, {seen}, 0)"));
        let error = Store::open(place.options()).await.unwrap_err().to_string();
        assert!(error.contains("stop all such gateways"), "{error}");
        place.sql("SELECT 1 / (2 - version) FROM attache; DELETE FROM gateways");
        place.open().await;
    }

    #[tokio::test]
    async fn shares_a_database_with_the_next_format_but_no_later_one() {
        let place = shared().place();
        let running = place.open().await;
        running.append(call(1)).await.unwrap();
        // What a migration may do, and an entry that only the next release can read.
        for table in ["tasks", "contexts", "inbox", "gateways", "blocks", "head", "recent_sends"] {
            place.sql(&format!("ALTER TABLE {table} ADD COLUMN added BIGINT DEFAULT 0"));
        }
        place.sql(
            "UPDATE attache SET version = 3; INSERT INTO inbox (gateway, format) VALUES (7, 3)",
        );
        let started = place.open().await;
        for (number, store) in [(2, &running), (3, &started)] {
            store.append(call(number)).await.unwrap();
            assert_eq!(store.task("echo", "t1").await.unwrap(), Some(task(1)));
            assert_eq!(verified_receipts(store).await, number as u64);
        }
        place.sql("SELECT 1 / COUNT(*) FROM inbox, attache WHERE format = 3 AND version = 3");

        place.sql("UPDATE attache SET version = 4");
        eventually("a running gateway notices", async || running.health().is_err()).await;
        assert!(running.health().unwrap_err().to_string().contains("newer attache"));
    }
}
