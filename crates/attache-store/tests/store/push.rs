use attache_protocol::Timestamp;
use attache_store::{OutboxBounds, OutboxEvent, Store};

use crate::support::*;

on_both!(
    queues_in_order_for_each_config,
    watches_until_removed,
    prunes_configs_nobody_follows,
    bounds_each_webhook_task_and_caller,
    gives_room_back_however_a_notification_goes,
    keeps_only_the_latest_summary
);

/// Room for two, three and four large events.
const BOUNDS: OutboxBounds = OutboxBounds { webhook: 250_000, task: 350_000, caller: 450_000 };

/// Returns the configs that had no room, and how many large events wait for the task.
async fn offer(
    store: &Store,
    [caller, task]: [&str; 2],
    configs: &str,
    sealed: &str,
) -> (String, i64) {
    let configs = configs.chars().map(String::from).collect();
    let event =
        OutboxEvent { key: task_key(task), caller: caller.into(), configs, sealed: sealed.into() };
    let outcome = store.enqueue(event, BOUNDS).await.unwrap();
    (outcome.refused.concat(), outcome.backlog / 100_000)
}

pub(crate) async fn enqueue(store: &Store, task: &str, config: &str, sealed: &str) {
    assert_eq!(offer(store, ["ann", task], config, sealed).await.0, "");
}

async fn add_configs(store: &Store, tasks: &[&str]) {
    for task in tasks {
        for id in ["a", "b", "c"] {
            store.put_push_config(&task_key(task), id, "").await.unwrap();
        }
    }
}

async fn bounds_each_webhook_task_and_caller(place: Place) {
    let (store, large) = (place.open().await, "x".repeat(100_000));
    add_configs(&store, &["t", "u", "v"]).await;
    for (whose, configs, sealed, refused, backlog) in [
        (["ann", "t"], "ab", &large[..], "", 1),
        (["ann", "t"], "ab", &large, "", 2),
        (["ann", "t"], "abc", &large, "ab", 3),
        (["ann", "t"], "c", &large, "c", 3),
        (["ann", "u"], "a", &large, "", 1),
        (["ann", "u"], "a", &large, "a", 1),
        (["ann", "u"], "ab", &large[..50_000], "a", 1),
        (["bob", "v"], "a", &large, "", 1),
    ] {
        let outcome = offer(&store, whose, configs, sealed).await;
        assert_eq!(outcome, (refused.into(), backlog), "{whose:?} {configs}");
    }
}

async fn gives_room_back_however_a_notification_goes(place: Place) {
    let (store, key, large) = (place.open().await, task_key("t"), "x".repeat(100_000));
    // More rounds than any bound has room for, so that a leak would be refused.
    for way in ["delivered", "deleted", "unwatched", "pruned"].repeat(3) {
        add_configs(&store, &["t"]).await;
        for backlog in 1..=2 {
            assert_eq!(
                offer(&store, ["ann", "t"], "ab", &large).await,
                ("".into(), backlog),
                "{way}"
            );
        }
        for config in ["a", "b"] {
            match way {
                "delivered" => {
                    for _ in 0..2 {
                        let next = store.next_notification(&key, config).await.unwrap().unwrap();
                        assert_eq!(next.sealed, large);
                        store.remove_notification(next.number).await.unwrap();
                    }
                }
                "deleted" => store.remove_push_config(&key, config).await.unwrap(),
                "unwatched" => {
                    store.put_watch(&key, "").await.unwrap();
                    assert!(store.remove_watch(&key, "").await.unwrap());
                }
                _ => drop(store.prune(cutoff(&store).await).await.unwrap()),
            }
        }
        assert_eq!(store.waiting_configs(&key).await.unwrap(), [""; 0], "{way}");
    }
}

async fn keeps_only_the_latest_summary(place: Place) {
    let (store, key) = (place.open().await, task_key("t"));
    add_configs(&store, &["t"]).await;
    enqueue(&store, "t", "a", "event").await;
    for (config, sealed) in [("a", "working"), ("b", "other"), ("a", "completed")] {
        store.enqueue_summary(&key, config, sealed).await.unwrap();
    }
    for sealed in ["event", "completed"] {
        let next = store.next_notification(&key, "a").await.unwrap().unwrap();
        assert_eq!(next.sealed, sealed);
        store.remove_notification(next.number).await.unwrap();
    }
    assert_eq!(store.waiting_configs(&key).await.unwrap(), ["b"]);
}

async fn queues_in_order_for_each_config(place: Place) {
    let (store, key) = (place.open().await, task_key("t"));
    for (id, sealed) in [("b", "old"), ("a", "1"), ("b", "2")] {
        store.put_push_config(&key, id, sealed).await.unwrap();
    }
    let configs = [("a".into(), "1".into()), ("b".into(), "2".into())];
    assert_eq!(store.push_configs(&key).await.unwrap(), configs);
    for (config, sealed) in [("a", "first"), ("b", "other"), ("a", "second"), ("z", "lost")] {
        enqueue(&store, "t", config, sealed).await;
    }
    let store = place.reopen(store).await;
    let next = async |config| store.next_notification(&key, config).await.unwrap();
    for sealed in ["first", "second"] {
        let notification = next("a").await.unwrap();
        assert_eq!(notification.sealed, sealed);
        store.remove_notification(notification.number).await.unwrap();
    }
    assert_eq!((next("a").await, next("z").await), (None, None));
    assert_eq!(next("b").await.unwrap().sealed, "other");
    store.remove_push_config(&key, "b").await.unwrap();
    assert_eq!(next("b").await, None);
    assert_eq!(store.push_configs(&key).await.unwrap(), configs[..1]);
}

async fn watches_until_removed(place: Place) {
    let (store, key) = (place.open().await, task_key("t"));
    store.put_watch(&key, "1").await.unwrap();
    let first = store.watch(&key).await.unwrap().unwrap();
    store.put_push_config(&key, "a", "").await.unwrap();
    enqueue(&store, "t", "a", "").await;
    store.put_watch(&key, "2").await.unwrap();
    let second = attache_store::Watch { sealed: "2".into(), ..first };
    assert_eq!(store.lease_watches().await.unwrap(), [second]);
    assert!(!store.remove_watch(&key, "1").await.unwrap());
    assert!(store.next_notification(&key, "a").await.unwrap().is_some());
    assert!(store.remove_watch(&key, "2").await.unwrap());
    assert_eq!(store.next_notification(&key, "a").await.unwrap(), None);
    assert_eq!(store.lease_watches().await.unwrap(), []);
}

async fn prunes_configs_nobody_follows(place: Place) {
    let store = place.open().await;
    let (idle, followed) = (task_key("idle"), task_key("followed"));
    store.put_push_config(&idle, "a", "").await.unwrap();
    store.put_push_config(&followed, "a", "").await.unwrap();
    store.put_watch(&followed, "").await.unwrap();
    store.prune(at(0)).await.unwrap();
    assert_eq!(store.push_configs(&idle).await.unwrap().len(), 1);
    store.prune(at(Timestamp::now().unix_millis() + 1)).await.unwrap();
    assert_eq!(store.push_configs(&idle).await.unwrap().len(), 0);
    assert_eq!(store.push_configs(&followed).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_notification_of_format_1_is_still_delivered() {
    let (place, key) = (Place::sqlite(), task_key("t"));
    let store = place.open().await;
    store.put_push_config(&key, "a", "").await.unwrap();
    store.close().await.unwrap();
    let path = place.folder.path().join("attache.db");
    let ids = "SELECT hex(task), hex(config) FROM push_configs";
    let database = rusqlite::Connection::open(path).unwrap();
    let (task, config): (String, String) =
        database.query_row(ids, [], |row| row.try_into()).unwrap();

    let (old, _) = crate::upgrade::format_1();
    let rows = format!(
        "INSERT INTO push_configs VALUES (x'{task}', x'{config}', 0, x'61', x'');
        UPDATE head SET serial = serial + 1;
        INSERT INTO notifications SELECT serial, x'{task}', x'{config}', 0, CAST('old' AS BLOB) FROM head"
    );
    let database = rusqlite::Connection::open(old.folder.path().join("attache.db")).unwrap();
    database.execute_batch(&rows).unwrap();
    drop(database);
    let store = old.open().await;
    enqueue(&store, "t", "a", "new").await;
    for sealed in ["old", "new"] {
        assert_eq!(store.waiting_configs(&key).await.unwrap(), ["a"]);
        let next = store.next_notification(&key, "a").await.unwrap().unwrap();
        assert_eq!(next.sealed, sealed);
        store.remove_notification(next.number).await.unwrap();
    }
}
