//! What 5 million stored receipts change: start-up, idle memory, CPU for a call, and queries.

use std::path::Path;
use std::time::Duration;

use attache_protocol::{Part, TaskState, Timestamp};
use attache_store::{Entry, Options, Receipt, Store, TaskRecord};
use attache_transport::{Agent, Call};
use futures_util::future::try_join_all;
use tempfile::TempDir;
use uuid::Uuid;

use crate::agent::{JSON_RPC, request};
use crate::process::{Gateway, MB};
use crate::proxy::{Nginx, ROUNDS};
use crate::{Result, median};

const RECEIPTS: usize = 5_000_000;
const AT_ONCE: usize = 100;
const CHAIN: usize = 1000;

/// Stores calls like `model`, each with a task and a context of its own, and returns an early one.
async fn fill(data: &Path, model: &Receipt) -> Result<Receipt> {
    let store =
        Store::open(Options { data: data.into(), database_url: None, sync_each_answer: false })
            .await?;
    let append = async || {
        let (task, context, time) =
            (Uuid::new_v4().to_string(), Uuid::new_v4().to_string(), Timestamp::now());
        let (task_id, context_id) = (Some(task.clone()), Some(context.clone()));
        let receipt =
            Receipt { id: Uuid::now_v7().to_string(), time, task_id, context_id, ..model.clone() };
        let (agent, caller) = (model.agent.clone(), model.caller.clone().unwrap_or_default());
        let task = TaskRecord {
            agent,
            id: task,
            caller,
            context_id: context,
            state: TaskState::Completed,
            updated: time,
            gone: false,
        };
        let retry_key = Some(Uuid::new_v4().into_bytes());
        store
            .append(Entry {
                receipt: Some(receipt.clone().into()),
                task: Some(task),
                context_id: None,
                retry_key,
            })
            .await
            .map(|()| receipt)
    };
    let early = append().await?;
    let child = || Receipt {
        id: Uuid::now_v7().to_string(),
        time: Timestamp::now(),
        root: Some(early.id.clone()),
        parent: Some(early.id.clone()),
        depth: Some(1),
        ..model.clone()
    };
    let share = async || {
        for round in 0..RECEIPTS / AT_ONCE {
            append().await?;
            // One chain is spread over the whole store.
            if round % (RECEIPTS / CHAIN) == 0 {
                store.append(Entry { receipt: Some(child().into()), ..Entry::default() }).await?;
            }
        }
        Result::Ok(())
    };
    try_join_all((0..AT_ONCE).map(|_| share())).await?;
    store.close().await?;
    Ok(early)
}

pub(crate) async fn run() -> Result {
    let (agent, full_data, empty_data) = (Nginx::agent(None)?, TempDir::new()?, TempDir::new()?);
    let first = Gateway::start(full_data.path(), &[]).await?;
    first.add("canned", &agent.url).await?;
    first.cpu_per_call("1.0")?;
    let model =
        first.request("GET", "/api/v1/receipts?limit=1", &serde_json::Value::Null).await?["items"]
            [0]
        .take();
    drop(first);
    let early = fill(full_data.path(), &serde_json::from_value(model)?).await?;
    let files = std::fs::read_dir(full_data.path())?.flatten().flat_map(|file| file.metadata());
    println!(
        "{RECEIPTS} receipts take {:.0} MB on disk",
        files.map(|file| file.len() as f64).sum::<f64>() / MB
    );

    // As the store was only just filled, its last calls are all still within the retry window.
    for (when, flags) in
        [("just after heavy load", &[][..]), ("past the retry window", &["--retry-window", "1ms"])]
    {
        let gateway = Gateway::start(full_data.path(), flags).await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
        let (idle, client) = (gateway.process.memory()?.0, gateway.client("canned", JSON_RPC)?);
        client.send_message(&Call::default(), request(Part::text("first"))).await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
        println!(
            "Started {when}: ready in {:.3} s, {:.1} MB when idle, {:.1} MB after a call",
            gateway.ready_after.as_secs_f64(),
            idle / MB,
            gateway.process.memory()?.0 / MB
        );
    }

    let (full, empty) = (
        Gateway::start(full_data.path(), &[]).await?,
        Gateway::start(empty_data.path(), &[]).await?,
    );
    let queries = [
        ("the latest 50", "".to_owned(), true),
        ("one by id", format!("/{}", early.id), true),
        ("those of a task", format!("?task={}", early.task_id.unwrap_or_default()), true),
        ("the 1,000 of a chain", format!("?root={}&limit={CHAIN}", early.id), true),
        ("50 before a time", format!("?until={}", early.time), true),
        ("those that failed, of which there are none", "?error=any".into(), false),
        ("those of a caller that has none", "?caller=nobody".into(), false),
    ];
    for (label, query, finds) in queries {
        let (milliseconds, found) = full.time(&format!("/api/v1/receipts{query}")).await?;
        if finds != (found["id"].is_string() || found["items"][0].is_object()) {
            return Err(format!("the query for {label} gave {found}").into());
        }
        println!("Query, {label}: {milliseconds:.1} ms");
    }
    empty.add("canned", &agent.url).await?;
    let (mut with, mut without) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        with.push(full.cpu_per_call("1.0")?);
        without.push(empty.cpu_per_call("1.0")?);
    }
    let (with, without) = (median(with), median(without));
    println!(
        "CPU per call: {:.2}× that of an empty store ({with:.1} µs against {without:.1} µs)",
        with / without
    );
    Ok(())
}
