//! Memory under many streams, a large file and a long stream, each in a gateway of its own.

use std::time::{Duration, Instant};

use attache_protocol::{Content, Event, Part, TaskState};
use attache_transport::{Agent, Call, Client};
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;

use crate::process::{Gateway, MB};
use crate::{Result, agent};

async fn warm_gateway() -> Result<(Gateway, Client, TempDir)> {
    let data = TempDir::new()?;
    // One caller and one agent get only their share of the open calls, and here they need all.
    let gateway = Gateway::start(data.path(), &["--max-open-calls", "20000"]).await?;
    gateway.add("canned", &agent::start(agent::JSON_RPC).await?).await?;
    let client = gateway.client("canned", agent::JSON_RPC)?;
    client.send_message(&Call::default(), agent::request(Part::text("warm"))).await?;
    Ok((gateway, client, data))
}

/// Reads a whole stream of `count` chunks, and returns how many seconds that took.
async fn read_chunks(client: &Client, count: usize, size: usize) -> Result<f64> {
    let (started, request) =
        (Instant::now(), agent::request(Part::text(format!("{count} {size}"))));
    let mut events = client.send_streaming_message(&Call::default(), request).await?;
    let (mut bytes, mut state) = (0, TaskState::Unspecified);
    while let Some(event) = events.next().await.transpose()? {
        state = event.status().map_or(state, |status| status.state.clone());
        if let Some(Event::ArtifactUpdate(update)) = event.payload {
            let parts = update.artifact.into_iter().flat_map(|artifact| artifact.parts);
            bytes += parts
                .map(|part| if let Some(Content::Raw(raw)) = part.content { raw.len() } else { 0 })
                .sum::<usize>();
        }
    }
    if (bytes, state) != (count * size, TaskState::Completed) {
        return Err(format!("the stream ended after {bytes} bytes").into());
    }
    Ok(started.elapsed().as_secs_f64())
}

pub(crate) async fn streams() -> Result {
    const EVENTS: usize = 300_000;
    let (gateway, client, _data) = warm_gateway().await?;
    let open = async |_| {
        let mut events = client
            .send_streaming_message(&Call::default(), agent::request(Part::text("idle")))
            .await?;
        events.next().await.ok_or("an idle stream ended")??;
        Result::Ok(events)
    };
    // Each takes two descriptors, and the hard limit may allow a little less than 10,000.
    let count = (rlimit::increase_nofile_limit(u64::MAX)?.saturating_sub(100) / 2).min(10_000);
    let idle: Vec<_> = stream::iter(0..count).map(open).buffer_unordered(32).try_collect().await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    println!("{} idle streams: {:.0} MB in all", idle.len(), gateway.process.memory()?.0 / MB);
    drop((idle, gateway));

    let (gateway, client, _data) = warm_gateway().await?;
    let before = gateway.process.cpu()?;
    let seconds = read_chunks(&client, EVENTS, 64).await?;
    let cpu = (gateway.process.cpu()? - before) / EVENTS as f64;
    println!(
        "One stream of 64-byte chunks: {:.0} events a second, {cpu:.1} µs of CPU each",
        EVENTS as f64 / seconds
    );
    Ok(())
}

pub(crate) async fn file() -> Result {
    for megabytes in [5, 10, 20] {
        let (gateway, client, _data) = warm_gateway().await?;
        let (size, before) = (megabytes * 1_000_000, gateway.process.memory()?.0);
        let (started, request) =
            (Instant::now(), agent::request(Part::default().with_raw(vec![0xa7; size])));
        client.send_message(&Call::default(), request).await?;
        let (milliseconds, sent) =
            (started.elapsed().as_secs_f64() * 1e3, gateway.process.memory()?.1 - before);
        let (gateway, client, _data) = warm_gateway().await?;
        let before = gateway.process.memory()?.0;
        read_chunks(&client, 1, size).await?;
        let received = gateway.process.memory()?.1 - before;
        println!(
            "A {megabytes} MB file part: {:.1}× its size in memory to the agent, {:.1}× streamed back; {:.1} ms a megabyte",
            sent / size as f64,
            received / size as f64,
            milliseconds / megabytes as f64,
        );
    }
    Ok(())
}

pub(crate) async fn artifact() -> Result {
    let (gateway, client, _data) = warm_gateway().await?;
    let before = gateway.process.memory()?.0;
    let seconds = read_chunks(&client, 1 << 14, 1 << 16).await?;
    println!(
        "A 1 GiB artifact in 64 KiB chunks: {:.1} MB of growth, in {seconds:.1} s",
        (gateway.process.memory()?.1 - before) / MB
    );
    Ok(())
}
