use attache_store::*;

use crate::support::*;

on_both!(swaps_only_what_is_unchanged, keeps_cards_and_changes, keeps_any_text);

async fn swaps_only_what_is_unchanged(place: Place) {
    let store = place.open().await;
    assert!(store.swap(Kind::Agent, "b", None, Some("1")).await.unwrap());
    assert!(!store.swap(Kind::Agent, "b", None, Some("2")).await.unwrap());
    assert!(!store.swap(Kind::Agent, "b", Some("0"), None).await.unwrap());
    assert!(store.swap(Kind::Agent, "b", Some("1"), Some("2")).await.unwrap());
    assert!(store.swap(Kind::Agent, "a", None, Some("")).await.unwrap());
    assert!(store.swap(Kind::Key, "b", None, Some("3")).await.unwrap());

    let store = place.reopen(store).await;
    let agents = [("a".into(), String::new()), ("b".into(), "2".into())];
    assert_eq!(store.documents(Kind::Agent).await.unwrap(), agents);
    assert_eq!(store.changed().await.unwrap(), []);
    assert!(store.swap(Kind::Key, "b", Some("3"), None).await.unwrap());
    assert_eq!(store.document(Kind::Key, "b").await.unwrap(), None);
    assert_eq!(store.changed().await.unwrap(), [(Kind::Key, "b".into())]);
    assert_eq!(store.changed().await.unwrap(), []);
    assert!(store.swap(Kind::Key, "b", None, Some("4")).await.unwrap());
}

async fn keeps_cards_and_changes(place: Place) {
    let store = place.open().await;
    let card = |hash: &str, time| CardVersion {
        hash: hash.into(),
        fetched_at: at(time),
        text: "{}".into(),
    };
    for version in [card("x", 1), card("y", 2), card("x", 3)] {
        store.add_card("echo", &version).await.unwrap();
    }
    assert_eq!(store.cards("echo").await.unwrap(), [card("y", 2), card("x", 1)]);
    assert_eq!(store.cards("other").await.unwrap(), []);

    let change = |time| Change {
        fields: Vec::new(),
        team: None,
        time: at(time),
        operator: "admin".into(),
        action: "agent.add".into(),
        subject: "echo".into(),
        detail: None,
    };
    for time in 0..4 {
        store.record_change(&change(time)).await.unwrap();
    }
    let first = store.changes(None, 2).await.unwrap();
    let second = store.changes(first.next.as_deref(), 2).await.unwrap();
    assert_eq!([first.items, second.items].concat(), [3, 2, 1, 0].map(change));
    assert_eq!(second.next, None);
    assert!(store.changes(Some("x"), 2).await.unwrap_err().is_bad_input());
}

async fn keeps_any_text(place: Place) {
    let store = place.open().await;
    let mut random = fastrand::Rng::with_seed(3);
    let long: String = std::iter::repeat_with(|| random.alphanumeric()).take(20_000).collect();
    for odd in
        ["", "a\0b", "'; DROP TABLE head; -- ?1 $1", "\"\r\n\u{2028}😀", r#","seq":1,"#, &long]
    {
        let state = attache_protocol::TaskState::from_name(odd);
        let task = TaskRecord { id: odd.into(), context_id: odd.into(), state, ..task(1) };
        let receipt = Receipt { task_id: Some(odd.into()), ..receipt(1) };
        store.append(Entry { task: Some(task.clone()), ..only(receipt.clone()) }).await.unwrap();
        let filter = ReceiptFilter { task: Some(odd.into()), ..ReceiptFilter::default() };
        assert_eq!(receipts(&store, filter).await, [receipt]);
        assert_eq!(store.task("echo", odd).await.unwrap(), Some(task));
        store.put_push_config(&task_key(odd), odd, odd).await.unwrap();
        assert_eq!(store.push_configs(&task_key(odd)).await.unwrap(), [(odd.into(), odd.into())]);
    }
    assert_eq!(verified_receipts(&store).await, 6);
}
