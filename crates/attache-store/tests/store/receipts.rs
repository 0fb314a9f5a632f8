use attache_store::*;

use crate::support::*;

on_both!(
    filters_agree_with_a_plain_list,
    filters_by_version_state_rule_and_failure,
    an_open_receipt_stands_until_replaced,
    a_dropped_append_keeps_its_place,
    refuses_bad_cursors,
    refuses_work_once_closed,
);

async fn filters_agree_with_a_plain_list(place: Place) {
    let (store, mut random) = (place.open().await, fastrand::Rng::with_seed(1));
    let mut all = Vec::new();
    for number in 0..900 {
        let name = ["Slow", "Broken"].get(random.usize(..12));
        let receipt = Receipt {
            time: at(number - random.i64(0..40)),
            agent: format!("a{}", random.u8(..3)),
            caller: random.bool().then(|| format!("k{}", random.u8(..2))),
            task_id: Some(format!("t{}", random.u8(..50))),
            error: name.map(|name| Failure { name: (*name).into(), upstream: None, inbound: None }),
            open: number % 2 == 0 && random.u8(..8) == 0,
            root: (number > 9 && random.bool()).then(|| format!("r{}", random.u8(..4))),
            ..receipt(number)
        };
        drop(store.append(only(receipt.clone())));
        if number < 400 && random.u8(..10) == 0 {
            assert_eq!(store.receipt(&receipt.id).await.unwrap().as_ref(), Some(&receipt));
        }
        all.insert(0, receipt);
    }
    for _ in 0..60 {
        let mut maybe = |choices: &[&str]| {
            choices.get(random.usize(..choices.len() * 3)).map(|c| (*c).to_owned())
        };
        let filter = ReceiptFilter {
            agent: maybe(&["a0", "a1", "k0"]),
            caller: maybe(&["k0", "k1"]),
            task: maybe(&["t1", "t2"]),
            root: maybe(&["r0", "r1", "r3"]),
            error: maybe(&["any", "Slow"]),
            since: random.bool().then(|| at(random.i64(0..500))),
            until: random.bool().then(|| at(random.i64(400..950))),
            limit: Some(random.usize(5..200)),
            ..ReceiptFilter::default()
        };
        let matches = |r: &&Receipt| {
            let error = r.error.as_ref().map(|error| error.name.as_str());
            filter.agent.iter().all(|agent| *agent == r.agent)
                && (filter.caller.is_none() || filter.caller == r.caller)
                && (filter.task.is_none() || filter.task == r.task_id)
                && filter.root.iter().all(|root| *root == r.id || Some(root) == r.root.as_ref())
                && filter.error.iter().all(|e| error.is_some_and(|name| e == "any" || e == name))
                && filter.since.is_none_or(|since| since <= r.time)
                && filter.until.is_none_or(|until| r.time < until)
        };
        let expected: Vec<_> = all.iter().filter(matches).cloned().collect();
        assert!(receipts(&store, filter.clone()).await == expected, "{filter:?}");
    }
    assert_eq!(store.receipt("r").await.unwrap(), None);
}

async fn filters_by_version_state_rule_and_failure(place: Place) {
    let store = place.open().await;
    let leg = |version: &'static str| Some(Leg { binding: "GRPC".into(), version: version.into() });
    let state = |name: &str| Some(format!("TASK_STATE_{name}"));
    let rules = |name: &str| vec![RuleMatch { name: name.into(), action: "flag".into() }];
    let error = Some(Failure { name: "Slow".into(), upstream: None, inbound: None });
    let all = [
        Receipt { inbound: leg("0.3"), upstream: leg("1.0"), state: state("FAILED"), ..receipt(1) },
        Receipt { inbound: leg("1.0"), upstream: leg("0.3"), rules: rules("cards"), ..receipt(2) },
        Receipt { inbound: leg("1.0"), error, rules: rules("refunds"), ..receipt(3) },
        Receipt { state: state("INPUT_REQUIRED"), task_id: Some("0.3".into()), ..receipt(4) },
        Receipt { state: state("REJECTED"), ..receipt(5) },
    ];
    append_all(&store, all.map(only)).await;
    for (filter, expected) in [
        (r#"{"version": "0.3"}"#, "r2 r1"),
        (r#"{"version": "0.3", "side": "inbound"}"#, "r1"),
        (r#"{"version": "0.3", "side": "upstream"}"#, "r2"),
        (r#"{"state": "input-required"}"#, "r4"),
        (r#"{"state": "TASK_STATE_FAILED"}"#, "r1"),
        (r#"{"rule": "any"}"#, "r3 r2"),
        (r#"{"rule": "cards"}"#, "r2"),
        (r#"{"failed": true}"#, "r5 r3 r1"),
        (r#"{"failed": false, "version": "1.0"}"#, "r2"),
    ] {
        let found = receipts(&store, serde_json::from_str(filter).unwrap()).await;
        assert_eq!(
            Vec::from_iter(found.into_iter().map(|it| it.id)).join(" "),
            expected,
            "{filter}"
        );
    }
}

async fn an_open_receipt_stands_until_replaced(place: Place) {
    let store = place.open().await;
    let open = |number| only(Receipt { open: true, ..receipt(number) });
    append_all(&store, [open(1), open(2), open(3), only(receipt(3))]).await;
    assert!(store.receipt("r1").await.unwrap().unwrap().open);
    append_all(&store, [open(1), only(receipt(1))]).await;
    assert_eq!(store.receipt("r1").await.unwrap(), Some(receipt(1)));
    assert_eq!(receipt_ids(&store).await, ["r1", "r3", "r2"]);
    assert_eq!(verified_receipts(&store).await, 2);

    let store = place.reopen(store).await;
    let left = store.receipt("r2").await.unwrap().unwrap();
    assert_eq!((left.open, left.error.unwrap().name.as_str()), (false, "InterruptedError"));
    assert_eq!(verified_receipts(&store).await, 3);
}

async fn a_dropped_append_keeps_its_place(place: Place) {
    let options = Options { sync_each_answer: true, ..place.options() };
    let store = Store::open(options).await.unwrap();
    let first = store.append(call(1));
    drop(store.append(call(2)));
    store.append(only(Receipt { duration_ms: f64::NAN, ..receipt(3) })).await.unwrap();
    first.await.unwrap();
    drop(store.append(call(4)));
    assert_eq!(receipt_ids(&place.reopen(store).await).await, ["r4", "r3", "r2", "r1"]);
}

async fn refuses_bad_cursors(place: Place) {
    let store = place.open().await;
    store.append(call(1)).await.unwrap();
    for cursor in ["", "x", "1", "-1.1.", "1.-1.", "99999999999999999999.1."] {
        let filter = ReceiptFilter { cursor: Some(cursor.into()), ..ReceiptFilter::default() };
        assert!(store.receipts(&filter).await.unwrap_err().is_bad_input(), "{cursor}");
        assert!(store.export(Some(cursor)).await.unwrap_err().is_bad_input(), "{cursor}");
    }
}

async fn refuses_work_once_closed(place: Place) {
    let store = place.open().await;
    store.health().unwrap();
    store.close().await.unwrap();
    let errors =
        [store.append(call(1)).await.err(), store.receipt("r").await.err(), store.health().err()];
    for error in errors {
        assert!(error.unwrap().to_string().contains("closed"));
    }
}

#[test]
fn repairs_and_the_agents_task_id_are_absent_unless_set() {
    let plain = serde_json::to_value(receipt(1)).unwrap();
    assert_eq!((plain.get("repairs"), plain.get("upstreamTaskId")), (None, None));
    assert_eq!(serde_json::from_value::<Receipt>(plain).unwrap(), receipt(1));

    let (repairs, upstream_task_id) = (vec!["missing-task".into()], Some("theirs".into()));
    let full = serde_json::to_value(Receipt { repairs, upstream_task_id, ..receipt(1) }).unwrap();
    assert_eq!(full["repairs"], serde_json::json!(["missing-task"]));
    assert_eq!(full["upstreamTaskId"], "theirs");
}
