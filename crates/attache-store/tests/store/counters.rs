//! Counts of calls over time.

use attache_store::*;

use crate::support::*;

on_both!(adds_up_by_step_and_by_name);

async fn adds_up_by_step_and_by_name(place: Place) {
    let (store, minute) = (place.open().await, Step::Minute.millis());
    assert_eq!(store.totals(Subject::Agent, None, Step::Minute, 0).await.unwrap(), []);
    for (time, name, calls, errors, old) in [
        (minute + 1, "busy", 5, 1, 0),
        (minute + 2, "busy", 1, 1, 0),
        (2 * minute, "busy", 4, 0, 0),
        (2 * minute, "calm", 7, 0, 0),
        (2 * minute + 3, "legacy", 2, 0, 1),
    ] {
        let counts = vec![(Subject::Agent, name.into(), Counts { calls, errors, old })];
        store.count(at(time), counts).await.unwrap();
    }
    let counter = |start, name: &str, calls, errors| Counter {
        start: at(start),
        name: name.into(),
        counts: Counts { calls, errors, old: 0 },
        last_old: None,
    };
    let legacy = Counter {
        counts: Counts { calls: 2, errors: 0, old: 1 },
        last_old: Some(at(2 * minute + 3)),
        ..counter(2 * minute, "legacy", 0, 0)
    };
    assert_eq!(
        store.totals(Subject::Agent, None, Step::Minute, 0).await.unwrap(),
        [legacy, counter(minute, "busy", 10, 2), counter(2 * minute, "calm", 7, 0)]
    );
    let minutes = store.counters(Subject::Agent, None, Step::Minute, 0).await.unwrap();
    assert!(minutes.len() == 4 && minutes.contains(&counter(minute, "busy", 6, 2)), "{minutes:?}");
    assert_eq!(store.counters(Subject::Caller, None, Step::Minute, 0).await.unwrap(), []);
}
