//! Fills a store with made-up calls, and prints what they and the usual reads cost.
//!
//! `cargo run --release -p attache-store --example store-load -- FOLDER|URL CALLS [IN_FLIGHT]`
//!
//! Each call looks for its new task, then appends a receipt, the task, its context and a retry key,
//! on one thread, as the gateway does. CPU time is the whole process's, deferred work included.
//! With 0 calls it times reads of what is stored.

use std::error::Error;
use std::time::{Duration, Instant};

use attache_protocol::{TaskState, Timestamp};
use attache_store::{
    ArtifactDigest, Entry, Leg, Options, Receipt, ReceiptFilter, Store, StoreError, TaskQuery,
    TaskRecord,
};
use rustix::time::{ClockId, clock_gettime};
use uuid::Uuid;

const AGENT: &str = "bench";

fn text(id: Uuid) -> String {
    id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned()
}

fn call() -> Entry {
    let random_hex = || hex::encode(Uuid::new_v4().as_bytes());
    let (task, context, time) = (text(Uuid::new_v4()), text(Uuid::new_v4()), Timestamp::now());
    let leg = Leg { binding: "JSONRPC".into(), version: "1.0".into() };
    let receipt = Receipt {
        id: text(Uuid::now_v7()),
        time,
        caller: Some(AGENT.into()),
        agent: AGENT.into(),
        card_hash: Some(["sha256:", &"5d41402abc4b2a76".repeat(4)].concat()),
        operation: Some("SendMessage".into()),
        inbound: Some(leg.clone()),
        upstream: Some(leg),
        task_id: Some(task.clone()),
        context_id: Some(context.clone()),
        state: Some(TaskState::Completed.as_str().into()),
        artifacts: vec![ArtifactDigest {
            id: "answer".into(),
            sha256: random_hex() + &random_hex(),
            bytes: 120,
        }],
        duration_ms: 1.25,
        ..Receipt::default()
    };
    let task = TaskRecord {
        agent: AGENT.into(),
        id: task,
        caller: AGENT.into(),
        context_id: context,
        state: TaskState::Completed,
        updated: time,
        gone: false,
    };
    let retry_key = Some(Uuid::new_v4().into_bytes());
    Entry { receipt: Some(receipt), task: Some(task), context_id: None, retry_key }
}

async fn make_calls(store: Store, calls: u32) -> Result<(), StoreError> {
    for _ in 0..calls {
        let entry = call();
        if let Some(task) = &entry.task {
            store.task(AGENT, &task.id).await?;
        }
        store.append(entry).await?;
    }
    Ok(())
}

fn cpu(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}

fn memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let lines =
        status.lines().filter(|line| line.starts_with("VmRSS") || line.starts_with("VmHWM"));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

async fn timed<T>(what: &str, work: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let outcome = work.await;
    println!("{what}: {:.2?}", start.elapsed());
    outcome
}

async fn load(store: &Store, calls: u32, in_flight: u32) -> Result<(), Box<dyn Error>> {
    let start = cpu(ClockId::ProcessCPUTime);
    (0..100_000).for_each(|_| drop(std::hint::black_box(call())));
    let making = (cpu(ClockId::ProcessCPUTime) - start) / 100_000;

    let (process, thread) = (cpu(ClockId::ProcessCPUTime), cpu(ClockId::ThreadCPUTime));
    let share = |caller| calls / in_flight + u32::from(caller < calls % in_flight);
    let spawn = |caller| tokio::spawn(make_calls(store.clone(), share(caller)));
    for caller in (0..in_flight).map(spawn).collect::<Vec<_>>() {
        caller.await??;
    }
    store.close().await?;
    let each = |total: Duration| (total / calls).saturating_sub(making);
    println!(
        "CPU per call: {:.2?}, of which {:.2?} on the caller's thread (less {making:.2?} to make it)",
        each(cpu(ClockId::ProcessCPUTime) - process),
        each(cpu(ClockId::ThreadCPUTime) - thread),
    );
    println!("memory after the calls: {}", memory());
    Ok(())
}

async fn reads(store: &Store) -> Result<(), Box<dyn Error>> {
    let latest = timed("latest 50 receipts", store.receipts(&ReceiptFilter::default())).await?;
    let Some(last) = latest.items.first() else { return Ok(()) };
    let until = Some(Timestamp::from_unix_millis(last.time.unix_millis() - 1000));
    let earlier = ReceiptFilter { until, ..ReceiptFilter::default() };
    let earlier = timed("50 receipts before a time", store.receipts(&earlier)).await?;
    let sample = earlier.items.first().unwrap_or(last);
    timed("receipt by id", store.receipt(&sample.id)).await?;
    let by_task = ReceiptFilter { task: sample.task_id.clone(), ..ReceiptFilter::default() };
    timed("receipts of a task", store.receipts(&by_task)).await?;
    let failed = ReceiptFilter { error: Some("any".into()), ..ReceiptFilter::default() };
    timed("failed receipts", store.receipts(&failed)).await?;
    let task = sample.task_id.as_deref().unwrap_or_default();
    timed("first task lookup", store.task(AGENT, task)).await?;
    timed("stored task", store.task(AGENT, task)).await?;
    timed("new context", store.claim_context(AGENT, &text(Uuid::new_v4()), AGENT)).await?;
    let query =
        TaskQuery { agent: AGENT.into(), caller: AGENT.into(), limit: 50, ..TaskQuery::default() };
    let (_, total) = timed("50 tasks and their total", store.tasks(&query)).await?;
    let unknown: Vec<_> = (0..10_000).map(|_| text(Uuid::new_v4())).collect();
    let start = cpu(ClockId::ProcessCPUTime);
    for id in &unknown {
        store.task(AGENT, id).await?;
    }
    let each = (cpu(ClockId::ProcessCPUTime) - start) / 10_000;
    println!("CPU per unknown task, among {total}: {each:.2?}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    const USAGE: &str = "usage: store-load FOLDER|URL CALLS [IN_FLIGHT]";
    let mut arguments = std::env::args().skip(1);
    let place = arguments.next().ok_or(USAGE)?;
    let calls: u32 = arguments.next().ok_or(USAGE)?.parse()?;
    let in_flight = arguments.next().map_or(Ok(32), |number| number.parse())?;
    let database_url = place.contains("://").then(|| place.clone());
    let options = Options { data: place.into(), database_url, sync_each_answer: false };

    let store = timed("open", Store::open(options)).await?;
    println!("memory when idle: {}", memory());
    if calls > 0 {
        return load(&store, calls, in_flight).await;
    }
    reads(&store).await?;
    Ok(store.close().await?)
}
