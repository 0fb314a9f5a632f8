use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use attache_protocol::card::SigningKey;
use attache_protocol::{TaskState, Timestamp};
use attache_store::*;
use tempfile::TempDir;

pub(crate) static KEY: LazyLock<Arc<SigningKey>> =
    LazyLock::new(|| Arc::new(SigningKey::generate().unwrap()));

/// Where an empty store can be made.
pub(crate) struct Place {
    pub(crate) folder: TempDir,
    pub(crate) url: Option<String>,
}

impl Place {
    pub(crate) fn sqlite() -> Self {
        Self { folder: TempDir::new().unwrap(), url: None }
    }

    pub(crate) fn options(&self) -> Options {
        let data = self.folder.path().into();
        Options { data, database_url: self.url.clone(), sync_each_answer: false }
    }

    pub(crate) async fn open(&self) -> Store {
        let store = Store::open(self.options()).await.unwrap();
        store.sign_with(Arc::clone(&KEY));
        store
    }

    pub(crate) async fn reopen(&self, store: Store) -> Store {
        store.close().await.unwrap();
        self.open().await
    }
}

pub(crate) fn at(millis: i64) -> Timestamp {
    Timestamp::from_unix_millis(millis)
}

pub(crate) fn receipt(number: i64) -> Receipt {
    Receipt {
        id: format!("r{number}"),
        time: at(number),
        caller: Some("ann".into()),
        agent: "echo".into(),
        task_id: Some(format!("t{number}")),
        ..Receipt::default()
    }
}

pub(crate) fn task(number: i64) -> TaskRecord {
    TaskRecord {
        agent: "echo".into(),
        id: format!("t{number}"),
        caller: "ann".into(),
        context_id: format!("c{number}"),
        state: TaskState::Completed,
        updated: at(number),
        gone: false,
    }
}

pub(crate) fn call(number: i64) -> Entry {
    Entry { task: Some(task(number)), ..only(receipt(number)) }
}

pub(crate) fn only(receipt: Receipt) -> Entry {
    Entry { receipt: Some(receipt.into()), ..Entry::default() }
}

pub(crate) fn task_key(task: &str) -> TaskKey {
    TaskKey { agent: "echo".into(), task: task.into() }
}

pub(crate) async fn append_all(store: &Store, entries: impl IntoIterator<Item = Entry>) {
    for appended in entries.into_iter().map(|entry| store.append(entry)).collect::<Vec<_>>() {
        appended.await.unwrap();
    }
}

/// Follows every page.
pub(crate) async fn receipts(store: &Store, mut filter: ReceiptFilter) -> Vec<Receipt> {
    let mut all = Vec::new();
    loop {
        let page = store.receipts(&filter).await.unwrap();
        all.extend(page.items);
        filter.cursor = page.next;
        if filter.cursor.is_none() {
            return all;
        }
    }
}

pub(crate) async fn receipt_ids(store: &Store) -> Vec<String> {
    let filter = ReceiptFilter { limit: Some(1000), ..ReceiptFilter::default() };
    receipts(store, filter).await.into_iter().map(|receipt| receipt.id).collect()
}

pub(crate) async fn export(store: &Store) -> Vec<String> {
    let mut page = store.export(None).await.unwrap();
    let mut lines = page.items;
    while let Some(cursor) = page.next {
        page = store.export(Some(&cursor)).await.unwrap();
        lines.append(&mut page.items);
    }
    lines
}

pub(crate) fn verify(lines: &[String]) -> Result<Verified, VerifyError> {
    verify_export(lines.join("\n").as_bytes(), &KEY.public_keys())
}

pub(crate) async fn verified_receipts(store: &Store) -> u64 {
    verify(&export(store).await).unwrap().receipts
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// A time later than all that is stored so far, and no later than anything stored afterwards.
pub(crate) async fn cutoff(store: &Store) -> Timestamp {
    // Any read of receipts ends the batch, whose tasks share one time.
    store.receipt("").await.unwrap();
    tokio::time::sleep(Duration::from_millis(2)).await;
    at(Timestamp::now().unix_millis())
}
