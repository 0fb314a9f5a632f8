//! Placements, partial exports, the cursors of sinks, and swaps of several documents.

use std::time::Duration;

use attache_store::*;

use crate::support::*;

on_both!(
    the_first_placement_stays,
    an_export_can_begin_after_any_receipt,
    a_sink_gets_each_entry_in_order_and_pruning_waits_for_it,
    documents_are_swapped_together_or_not_at_all,
);

async fn the_first_placement_stays(place: Place) {
    let store = place.open().await;
    let at =
        |replica: &str| Placement { replica: replica.into(), session: format!("of {replica}") };
    let task = || vec![Placed::task("echo", "1")];
    for (wanted, instead_of, replica) in
        [("a", None, "a"), ("b", None, "a"), ("b", Some("c"), "a"), ("b", Some("a"), "b")]
    {
        let placed = store.place(task(), at(wanted), instead_of.map(Into::into)).await.unwrap();
        assert_eq!(placed, [Placement { replica: replica.into(), ..at("a") }]);
    }
    assert_eq!(store.placements(vec![Placed::context("echo", "1")]).await.unwrap(), [None]);
    store.prune(cutoff(&store).await).await.unwrap();
    assert_eq!(store.placements(task()).await.unwrap(), [None]);
}

async fn an_export_can_begin_after_any_receipt(place: Place) {
    let store = place.open().await;
    append_all(&store, (1..=300).map(call)).await;
    let after = async |seq| store.export_after(Some(seq), None).await.map(|page| page.items);
    for seq in [0, 1, 127, 128, 129, 299, 300] {
        let found = verify(&after(seq).await.unwrap()).unwrap();
        assert_eq!((found.after, found.receipts), (seq, 300 - seq as u64));
    }
    let first = after(290).await.unwrap();
    append_all(&store, (301..=305).map(call)).await;
    let joined = async |seq| verify(&[first.clone(), after(seq).await.unwrap()].concat());
    assert_eq!(joined(300).await.unwrap().receipts, 15);
    for seq in [299, 301] {
        assert!(joined(seq).await.unwrap_err().problem.contains("missing or repeated"));
    }
    store.prune(at(200)).await.unwrap();
    assert_eq!(verify(&after(199).await.unwrap()).unwrap().receipts, 106);
    for (seq, cause) in [(198, "pruned"), (306, "newest receipt is 305")] {
        assert!(after(seq).await.unwrap_err().to_string().contains(cause));
    }
}

async fn a_sink_gets_each_entry_in_order_and_pruning_waits_for_it(place: Place) {
    let (store, lease) = (place.open().await, Duration::from_mins(1));
    let cursor = |source| SinkCursor { sink: "s".into(), source };
    let (receipts, record) = (|| cursor(EventSource::Receipts), || cursor(EventSource::Record));
    append_all(&store, (1..=3).map(call)).await;
    cutoff(&store).await;
    store.keep_sink(receipts()).await.unwrap();
    store.keep_sink(record()).await.unwrap();
    append_all(&store, (4..=600).map(call)).await;
    assert_eq!(store.prune(cutoff(&store).await).await.unwrap(), 3);
    assert_eq!(store.sink_lag(receipts()).await.unwrap(), 597);

    assert_eq!(store.lease_sink(receipts(), lease).await.unwrap(), Some(3));
    if store.is_shared() {
        assert_eq!(place.open().await.lease_sink(receipts(), lease).await.unwrap(), None);
    }
    let batch = store.sink_events(EventSource::Receipts, 3).await.unwrap();
    assert!(batch.iter().map(|event| event.number).eq(4..=503));
    store.release_sink(receipts(), 503).await.unwrap();
    assert_eq!(store.prune(cutoff(&store).await).await.unwrap(), 500);

    store.add_notice("health", "{}".into()).await.unwrap();
    store.keep_notices(true);
    store.add_notice("drift", "{}".into()).await.unwrap();
    store.record_change(&change()).await.unwrap();
    store.add_notice("health", "{}".into()).await.unwrap();
    store.prune(cutoff(&store).await).await.unwrap();
    let events = store.sink_events(EventSource::Record, 0).await.unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|it| &it.kind)), ["drift", "change", "health"]);
    assert_eq!(store.sink_lag(record()).await.unwrap(), 3);
}

fn change() -> Change {
    let [operator, action, subject] = ["ann", "agent.add", "a"].map(String::from);
    Change { time: at(1), operator, action, subject, detail: None, team: None, fields: Vec::new() }
}

async fn documents_are_swapped_together_or_not_at_all(place: Place) {
    let store = place.open().await;
    let swap = |name: &str, old: Option<&str>| Swap {
        kind: Kind::Agent,
        name: name.into(),
        old: old.map(Into::into),
        new: Some("new".into()),
    };
    for (old, count) in [(Some("other"), 0), (None, 2)] {
        let is_done = store
            .swap_all(vec![swap("a", None), swap("b", old)], vec![change(), change()])
            .await
            .unwrap();
        let stored = (
            store.documents(Kind::Agent).await.unwrap().len(),
            store.changes(None, 9).await.unwrap().items.len(),
        );
        assert_eq!((is_done, stored), (count > 0, (count, count)));
    }
}
