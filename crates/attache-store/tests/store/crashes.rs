//! Each of these tests runs itself again as a child process, which takes the branch at its top.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use attache_store::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

const FOLDER: &str = "STORE_TEST_FOLDER";
const URL: &str = "STORE_TEST_URL";

/// A write past the limit on file sizes then fails, as on a full disk, and does not end the child.
fn child(test: &str, place: &Place) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(FOLDER, place.folder.path());
    command.envs(place.url.iter().map(|url| (URL, url))).stdout(Stdio::piped());
    command
}

async fn child_store() -> Option<Store> {
    let (data, database_url) = (std::env::var_os(FOLDER)?.into(), std::env::var(URL).ok());
    let store = Store::open(Options { data, database_url, sync_each_answer: false }).await.unwrap();
    store.sign_with(KEY.clone());
    Some(store)
}

#[tokio::test]
async fn sqlite_keeps_what_was_answered_before_a_kill() {
    if let Some(store) = child_store().await {
        store.append(only(Receipt { open: true, ..receipt(-1) })).await.unwrap();
        for number in 0..200_000 {
            store.append(call(number)).await.unwrap();
            println!("\nanswered {number}");
            if number % 300 == 0 {
                let store = store.clone();
                tokio::spawn(async move { store.receipt("r0").await });
            }
        }
        return;
    }
    for after in [1, 310, 1300] {
        survives_a_kill(Place::sqlite(), after).await;
    }
}

#[cfg(feature = "postgres-tests")]
#[tokio::test]
async fn postgres_keeps_what_was_answered_before_a_kill() {
    survives_a_kill(crate::cluster::shared().place(), 100).await;
}

async fn survives_a_kill(place: Place, after: i64) {
    let test = "crashes::sqlite_keeps_what_was_answered_before_a_kill";
    let mut process = child(test, &place).spawn().unwrap();
    let mut answered = 0;
    for line in BufReader::new(process.stdout.take().unwrap()).lines() {
        answered += i64::from(line.unwrap().starts_with("answered"));
        if answered == after {
            process.kill().unwrap();
        }
    }
    assert!(!process.wait().unwrap().success() && answered >= after);

    let store = place.open().await;
    let opened = async || store.receipt("r-1").await.unwrap().unwrap();
    eventually("the open receipt closes", async || !opened().await.open).await;
    assert_eq!(opened().await.error.unwrap().name, "InterruptedError");
    let mut ids = receipt_ids(&store).await;
    assert_eq!(verified_receipts(&store).await, ids.len() as u64);
    ids.retain(|id| id != "r-1");
    assert!(ids.len() as i64 >= answered);
    for (number, id) in (0..).zip(ids.iter().rev()) {
        assert_eq!(*id, format!("r{number}"));
        assert_eq!(store.task("echo", &format!("t{number}")).await.unwrap(), Some(task(number)));
    }
}

#[tokio::test]
async fn recovers_by_itself_from_a_full_disk() {
    let Some(store) = child_store().await else {
        let place = Place::sqlite();
        let output =
            child("crashes::recovers_by_itself_from_a_full_disk", &place).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(receipt_ids(&place.open().await).await, ["r4", "r3", "r2", "r1"]);
        return;
    };
    let room = getrlimit(Resource::Fsize);
    let limit = |bytes| setrlimit(Resource::Fsize, Rlimit { current: bytes, ..room }).unwrap();
    store.append(call(1)).await.unwrap();

    // The journal takes only a part of the next entry.
    limit(Some(600));
    let error = store.append(call(2)).await.unwrap_err().to_string();
    assert!(error.contains("attache.journal") && error.contains("free space"), "{error}");
    tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
    assert!(store.health().is_err());
    limit(room.current);
    eventually("the journal recovers", async || store.health().is_ok()).await;

    // The journal has room, but the database has none.
    limit(Some(8000));
    store.append(call(3)).await.unwrap();
    assert!(store.receipt("r3").await.is_err() && store.health().is_err());
    store.append(call(4)).await.unwrap();
    assert_eq!(store.task("echo", "t3").await.unwrap(), Some(task(3)));
    limit(room.current);
    eventually("the database recovers", async || store.health().is_ok()).await;
}
