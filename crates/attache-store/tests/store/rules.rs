//! Requests that wait for approval, and quotas.

use attache_protocol::Timestamp;
use attache_store::*;
use futures_util::future::try_join_all;

use crate::support::*;

on_both!(a_request_is_bounded_listed_and_gone_with_its_decision, counts_a_quota_exactly);

async fn a_request_is_bounded_listed_and_gone_with_its_decision(place: Place) {
    let (store, bounds) = (place.open().await, HeldBounds { requests: 2, bytes: 100 });
    let held = |id: &str, caller: &str| Held {
        key: task_key(id),
        caller: caller.into(),
        receipt: id.into(),
        expires: Timestamp::from_unix_millis(i64::from(u32::MAX) * 1000),
        summary: "summary".into(),
    };
    for (id, caller, bytes, fits) in [
        ("1", "ada", 1, true),
        ("2", "ada", 1, true),
        ("3", "ada", 1, false),
        ("4", "bob", 100, true),
        ("5", "bob", 1, false),
    ] {
        assert_eq!(
            store.hold(held(id, caller), "held".into(), "x".repeat(bytes), bounds).await.unwrap(),
            fits
        );
    }
    let store = place.reopen(store).await;
    let first = store.held_requests(None, 2).await.unwrap();
    let second = store.held_requests(first.next.as_deref(), 2).await.unwrap();
    assert_eq!((first.items.len(), second.items, second.next), (2, vec![held("4", "bob")], None));

    assert!(!store.swap_named_task(&task_key("1"), Some("other"), "decided").await.unwrap());
    assert_eq!(store.held_request("1").await.unwrap(), Some((held("1", "ada"), "x".into())));
    assert!(store.swap_named_task(&task_key("1"), Some("held"), "decided").await.unwrap());
    assert_eq!(store.held_request("1").await.unwrap(), None);
    assert_eq!(store.expired_requests().await.unwrap(), []);
    store.expire_requests_of("ada").await.unwrap();
    assert_eq!(
        Vec::from_iter(store.expired_requests().await.unwrap().into_iter().map(|it| it.key.task)),
        ["2"]
    );
}

async fn counts_a_quota_exactly(place: Place) {
    let one = place.open().await;
    let two = if one.is_shared() { place.open().await } else { one.clone() };
    let ending = |millis| QuotaPeriod {
        caller: "ada".into(),
        name: "day",
        ends: Timestamp::from_unix_millis(millis),
    };
    let tries = [&one, &two].repeat(10).into_iter().map(|store| store.use_quota(ending(1), 7));
    assert_eq!(try_join_all(tries).await.unwrap().into_iter().filter(|fits| *fits).count(), 7);
    assert_eq!(one.quota_used(ending(2)).await.unwrap(), 0);
    for end in [2, 1, 2] {
        assert!(two.use_quota(ending(end), 7).await.unwrap());
    }
    assert_eq!(one.quota_used(ending(2)).await.unwrap(), 3);
}
