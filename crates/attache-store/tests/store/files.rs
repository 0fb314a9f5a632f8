//! What is particular to a store in a folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use attache_store::*;

use crate::support::*;

/// The folder as a crash at this moment would leave it.
fn snapshot(folder: &Path) -> Place {
    let copy = Place::sqlite();
    for name in ["attache.db", "attache.db-wal", "attache.journal-0", "attache.journal-1"] {
        fs::copy(folder.join(name), copy.folder.path().join(name)).unwrap();
    }
    copy
}

fn edit(place: &Place, sql: &str) {
    let database = rusqlite::Connection::open(place.folder.path().join("attache.db")).unwrap();
    database.execute_batch(sql).unwrap();
}

#[tokio::test]
async fn drops_a_torn_tail_and_keeps_the_rest() {
    let place = Place::sqlite();
    let store = place.open().await;
    append_all(&store, (1..=3).map(call)).await;
    let crashed = snapshot(place.folder.path());
    let whole = fs::read(crashed.folder.path().join("attache.journal-1")).unwrap();
    let (end, third) = (whole.len(), whole.len() / 3 * 2);
    let mut flipped = whole.clone();
    flipped[end - 20] ^= 1;
    let journals = [
        (whole[..end - 1].to_vec(), 2),
        (whole[..third + 3].to_vec(), 2),
        (whole[..5].to_vec(), 0),
        (flipped, 2),
        ([&whole[..], &[0; 4096]].concat(), 3),
        ([&whole[..], &[0xff; 64]].concat(), 3),
    ];
    for (journal, kept) in journals {
        let copy = snapshot(crashed.folder.path());
        fs::write(copy.folder.path().join("attache.journal-1"), journal).unwrap();
        let store = copy.open().await;
        store.append(call(9)).await.unwrap();
        assert_eq!(verified_receipts(&snapshot(copy.folder.path()).open().await).await, kept + 1);
    }
}

#[tokio::test]
async fn does_not_replay_what_a_journal_file_held_before() {
    let place = Place::sqlite();
    let store = place.open().await;
    for batch in [1..4, 4..7] {
        append_all(&store, batch.map(call)).await;
        store.receipt("r1").await.unwrap();
    }
    store.append(call(7)).await.unwrap();
    let crashed = snapshot(place.folder.path());
    assert_eq!(
        receipt_ids(&crashed.open().await).await,
        ["r7", "r6", "r5", "r4", "r3", "r2", "r1"]
    );
}

#[tokio::test]
async fn is_private_and_has_one_user() {
    let place = Place::sqlite();
    let store = place.open().await;
    let error = Store::open(place.options()).await.unwrap_err().to_string();
    assert!(error.contains("another attache is using"), "{error}");
    store.append(call(1)).await.unwrap();
    store.backup(&place.folder.path().join("backup.db")).await.unwrap();
    let files = fs::read_dir(place.folder.path()).unwrap().map(|file| file.unwrap().metadata());
    let modes: Vec<_> = files.map(|file| file.unwrap().permissions().mode() & 0o777).collect();
    assert_eq!(modes, [0o600; 7]);
}

#[tokio::test]
async fn leaves_a_newer_or_foreign_file_untouched() {
    let place = Place::sqlite();
    place.open().await.close().await.unwrap();
    edit(&place, "UPDATE attache SET version = 99");
    let path = |name| place.folder.path().join(name);
    fs::write(path("attache.journal-1"), "a newer format").unwrap();
    for cause in ["newer attache", "damaged"] {
        let contents =
            || ["attache.db", "attache.journal-1"].map(|name| fs::read(path(name)).unwrap());
        let before = contents();
        let error = Store::open(place.options()).await.unwrap_err().to_string();
        assert!(error.contains(cause) && contents() == before, "{error}");
        fs::write(path("attache.db"), "not a database".repeat(100)).unwrap();
    }
}

#[tokio::test]
async fn a_backup_is_a_whole_store() {
    let (place, restored) = (Place::sqlite(), Place::sqlite());
    let store = place.open().await;
    append_all(&store, (0..300).map(call)).await;
    store.swap_named_task(&task_key("t"), None, "sealed").await.unwrap();
    let file = restored.folder.path().join("attache.db");
    store.backup(&file).await.unwrap();
    store.append(call(300)).await.unwrap();
    assert!(store.backup(&file).await.unwrap_err().is_bad_input());

    let copy = restored.open().await;
    copy.append(call(301)).await.unwrap();
    assert_eq!(verified_receipts(&copy).await, 301);
    assert_eq!(copy.task("echo", "t7").await.unwrap(), Some(task(7)));
    assert_eq!(copy.named_task(&task_key("t")).await.unwrap().unwrap(), "sealed");
}

#[tokio::test]
async fn an_export_does_not_mend_an_edited_database() {
    for (change, line) in [
        ("DELETE FROM blocks WHERE number = 1", 2),
        ("DELETE FROM blocks WHERE number = 3", 4),
        (
            "UPDATE blocks SET lines = (SELECT lines FROM blocks WHERE number = 1) WHERE number = 2",
            3,
        ),
    ] {
        let place = Place::sqlite();
        let store = place.open().await;
        for number in 1..=3 {
            store.append(call(number)).await.unwrap();
            store.receipt("r1").await.unwrap();
        }
        store.close().await.unwrap();
        edit(&place, change);
        assert_eq!(verify(&export(&place.open().await).await).unwrap_err().line, line, "{change}");
    }
}

#[tokio::test]
async fn a_bad_database_url_is_explained_without_its_password() {
    for (url, cause) in [
        ("mysql://ann:sesame@127.0.0.1/db", "write it as"),
        ("host=127.0.0.1 password=open sesame", "write it as"),
        ("postgres://ann:x@sesame@127.0.0.1/db", "percent-encoded"),
        ("postgres://ann:1/sesame@127.0.0.1/db", "percent-encoded"),
        ("postgres://ann:sesame/db", "port"),
        ("postgres://ann:sesame@127.0.0.1/db?colour=red", "options"),
        ("postgres://ann:sesame@127.0.0.1/db?sslmode=yes", "sslmode"),
        ("postgres://ann:sesame@127.0.0.1/db?sslkey=k", "sslcert"),
        ("postgres://ann:sesame@[::1/db", "write it as"),
    ] {
        let options = Options { database_url: Some(url.into()), ..Options::default() };
        let error = Store::open(options).await.unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(cause), "{url}: {error}");
        assert!(!format!("{error:?}").contains("sesame"), "{error}");
    }
}

#[tokio::test]
async fn a_value_of_the_wrong_type_is_an_error_and_not_a_zero() {
    let place = Place::sqlite();
    let store = place.open().await;
    store.put_watch(&task_key("t"), "sealed").await.unwrap();
    edit(&place, "UPDATE watches SET since = 'yesterday'");
    let error = store.watch(&task_key("t")).await.unwrap_err().to_string();
    assert!(error.contains("damaged") && error.contains("`since`"), "{error}");
}
