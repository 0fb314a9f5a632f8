use attache_protocol::Timestamp;

use crate::support::*;

on_both!(queues_in_order_for_each_config, watches_until_removed, prunes_configs_nobody_follows);

async fn queues_in_order_for_each_config(place: Place) {
    let (store, key) = (place.open().await, task_key("t"));
    for (id, sealed) in [("b", "old"), ("a", "1"), ("b", "2")] {
        store.put_push_config(&key, id, sealed).await.unwrap();
    }
    let configs = [("a".into(), "1".into()), ("b".into(), "2".into())];
    assert_eq!(store.push_configs(&key).await.unwrap(), configs);
    for (config, sealed) in [("a", "first"), ("b", "other"), ("a", "second"), ("gone", "lost")] {
        store.enqueue(&key, config, sealed).await.unwrap();
    }
    let store = place.reopen(store).await;
    let next = async |config| store.next_notification(&key, config).await.unwrap();
    for sealed in ["first", "second"] {
        let notification = next("a").await.unwrap();
        assert_eq!(notification.sealed, sealed);
        store.remove_notification(notification.number).await.unwrap();
    }
    assert_eq!((next("a").await, next("gone").await), (None, None));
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
    store.enqueue(&key, "a", "").await.unwrap();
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
