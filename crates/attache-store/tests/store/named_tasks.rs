//! Tasks that the gateway names.

use attache_store::*;

use crate::support::*;

on_both!(
    swaps_only_from_the_expected_text,
    one_of_many_swaps_wins,
    holds_a_large_answer,
    prunes_old_rows_that_nothing_uses,
);

async fn swaps_only_from_the_expected_text(place: Place) {
    let (store, key) = (place.open().await, task_key("t"));
    assert!(!store.swap_named_task(&key, Some(""), "lost").await.unwrap());
    assert_eq!(store.named_task(&key).await.unwrap(), None);
    assert!(store.swap_named_task(&key, None, "").await.unwrap());
    assert!(!store.swap_named_task(&key, None, "lost").await.unwrap());
    assert!(store.swap_named_task(&key, Some(""), "1").await.unwrap());
    assert!(!store.swap_named_task(&key, Some(""), "lost").await.unwrap());
    assert!(store.swap_named_task(&key, Some("1"), "1").await.unwrap());

    let store = place.reopen(store).await;
    assert_eq!(store.named_task(&key).await.unwrap().unwrap(), "1");
    let elsewhere = TaskKey { agent: "other".into(), ..key };
    assert_eq!(store.named_task(&elsewhere).await.unwrap(), None);
}

async fn one_of_many_swaps_wins(place: Place) {
    let (one, key) = (place.open().await, task_key("t"));
    let two = if one.is_shared() { place.open().await } else { one.clone() };
    let mut old = None;
    for round in 0..20 {
        let (first, second) = (format!("a{round}"), format!("b{round}"));
        let (first_won, second_won) = tokio::try_join!(
            one.swap_named_task(&key, old.as_deref(), &first),
            two.swap_named_task(&key, old.as_deref(), &second),
        )
        .unwrap();
        assert_ne!(first_won, second_won);
        old = Some(if first_won { first } else { second });
        assert_eq!(two.named_task(&key).await.unwrap(), old);
    }
}

async fn holds_a_large_answer(place: Place) {
    let (store, key) = (place.open().await, task_key("t"));
    let (first, second) = ("a".repeat(45 << 20), "b".repeat(45 << 20));
    assert!(store.swap_named_task(&key, None, &first).await.unwrap());
    assert!(store.swap_named_task(&key, Some(&first), &second).await.unwrap());
    assert!(store.named_task(&key).await.unwrap() == Some(second));
}

async fn prunes_old_rows_that_nothing_uses(place: Place) {
    let store = place.open().await;
    let exists = async |id: &str| store.named_task(&task_key(id)).await.unwrap().is_some();
    // More rows in use than one transaction looks at, ahead of those that must go.
    let in_use: Vec<_> = (0..40).map(|number| format!("t{number}")).collect();
    for id in in_use.iter().map(String::as_str).chain(["t99", "watched", "no-task", "rewritten"]) {
        assert!(store.swap_named_task(&task_key(id), None, "1").await.unwrap());
    }
    store.put_watch(&task_key("watched"), "").await.unwrap();
    store.append(call(99)).await.unwrap();
    let cutoff = cutoff(&store).await;
    append_all(&store, (0..40).map(call)).await;
    assert!(store.swap_named_task(&task_key("rewritten"), Some("1"), "2").await.unwrap());

    store.prune(cutoff).await.unwrap();
    for id in in_use.iter().map(String::as_str).chain(["watched", "rewritten"]) {
        assert!(exists(id).await, "{id}");
    }
    assert!(!exists("t99").await && !exists("no-task").await);

    assert!(store.remove_watch(&task_key("watched"), "").await.unwrap());
    store.prune(cutoff).await.unwrap();
    assert!(!exists("watched").await);
}
