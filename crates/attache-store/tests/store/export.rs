use attache_protocol::card::SigningKey;
use attache_store::*;

use crate::support::*;

on_both!(names_the_line_of_any_change, stays_verifiable_when_pruned, signs_without_being_asked);

async fn names_the_line_of_any_change(place: Place) {
    let store = place.open().await;
    assert_eq!(
        verify(&export(&store).await),
        Ok(Verified { receipts: 0, checkpoints: 2, after: 0 })
    );
    append_all(&store, (1..=3).map(call)).await;
    let store = place.reopen(store).await;
    append_all(&store, (4..=6).map(call)).await;
    let lines = export(&store).await;
    assert_eq!(verify(&lines), Ok(Verified { receipts: 6, checkpoints: 3, after: 0 }));
    assert_eq!(serde_json::from_str::<Receipt>(&lines[1]).unwrap(), receipt(1));

    let line_of = |change: &dyn Fn(&mut Vec<String>)| {
        let mut changed = lines.clone();
        change(&mut changed);
        verify(&changed).unwrap_err().line as usize
    };
    let periodic = 4;
    for place in 0..lines.len() {
        let line = place + 1;
        assert_eq!(line_of(&|all| all[place] = all[place].replacen("Z\"", "1Z\"", 1)), line);
        assert_eq!(line_of(&|all| _ = all[place].pop()), line);
        assert_eq!(line_of(&|all| all.truncate(place)), line);
        if place != periodic {
            assert_eq!(line_of(&|all| drop(all.remove(place))), line);
            assert_eq!(line_of(&|all| all.insert(place, all[place].clone())), line + 1);
        }
        if place > 0 {
            // A receipt that jumps a checkpoint is still in order: the checkpoint is out of place.
            let named = if place - 1 == periodic { line } else { line - 1 };
            assert_eq!(line_of(&|all| all.swap(place - 1, place)), named);
            assert_eq!(line_of(&|all| drop(all.drain(..place))), 1);
        }
    }

    // Receipts with sound hashes, but not those that were signed.
    let forged = Place::sqlite();
    let forger = forged.open().await;
    append_all(&forger, [1, 2, 9].map(call)).await;
    let forged = export(&forger).await;
    assert_eq!(line_of(&|all| all[3] = forged[3].clone()), periodic + 1);

    let saved = format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"));
    assert_eq!(verify_export(saved.as_bytes(), &KEY.public_keys()), verify(&lines));
    let stranger = SigningKey::generate().unwrap().public_keys();
    assert_eq!(verify_export(saved.as_bytes(), &stranger).unwrap_err().line, 1);
    assert!(verify_export(&b"\xff\xfe{\0"[..], &stranger).unwrap_err().problem.contains("UTF-8"));
}

async fn stays_verifiable_when_pruned(place: Place) {
    let store = place.open().await;
    append_all(&store, (0..2500).map(call)).await;
    let store = place.reopen(store).await;
    let cursor = store.export(None).await.unwrap().next.expect("a page is bounded");
    assert_eq!(verified_receipts(&store).await, 2500);
    let mut gone = 0;
    for before in [0, 1, 128, 300, 2499, 2500] {
        assert_eq!(store.prune(at(before as i64)).await.unwrap(), before - gone);
        assert_eq!(verified_receipts(&store).await, 2500 - before);
        assert_eq!(receipt_ids(&store).await.len() as u64, 2500 - before);
        gone = before;
    }
    assert!(store.export(Some(&cursor)).await.unwrap_err().to_string().contains("pruned"));
    store.append(call(3000)).await.unwrap();
    assert_eq!(verified_receipts(&store).await, 1);
}

async fn signs_without_being_asked(place: Place) {
    let store = place.open().await;
    store.append(call(1)).await.unwrap();
    eventually("a checkpoint", async || verify(&export(&store).await).unwrap().checkpoints == 3)
        .await;
}
