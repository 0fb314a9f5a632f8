//! Search, memory and refreshes with 10,000 agents, whose cards are made up from a fixed vocabulary.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use attache_transport::internal::{Body, Listener};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::process::{Gateway, MB};
use crate::{Result, agent};

const AGENTS: usize = 10_000;
const COMMON: [&str; 8] =
    ["invoice", "weather", "translate", "search", "refund", "travel", "天气预报", "发票"];

fn card(number: usize, endpoint: &str) -> Value {
    let word = |place: usize| match (number * 31 + place * 7919) % 5003 {
        pick if pick % 6 == 0 => COMMON[pick / 6 % COMMON.len()].to_owned(),
        pick => format!("word{pick}"),
    };
    let words = |start: usize, count: usize| (start..start + count).map(word).collect::<Vec<_>>();
    let skill = |index: usize| {
        let at = 100 * (index + 1);
        json!({"id": format!("skill{index}"), "name": words(at, 3).join(" "), "description": words(at + 3, 25).join(" "), "tags": words(at + 30, 4)})
    };
    json!({
        "name": words(0, 3).join(" "),
        "description": words(3, 40).join(" "),
        "version": "1.0.0",
        "supportedInterfaces": [{"url": endpoint, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": (0..5).map(skill).collect::<Vec<_>>(),
    })
}

pub(crate) async fn run() -> Result {
    let (endpoint, fetches) = (agent::start(agent::JSON_RPC).await?, Arc::new(AtomicU32::new(0)));
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (cards, counter) = (socket.local_addr()?, Arc::clone(&fetches));
    let card_bytes = card(0, &endpoint).to_string().len();
    let serve_card = move |request: http::Request<_>, _| {
        counter.fetch_add(1, Ordering::Relaxed);
        let number =
            request.uri().path().trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        std::future::ready(http::Response::new(Body::from(card(number, &endpoint).to_string())))
    };
    tokio::spawn(Listener::new(socket).serve(serve_card, std::future::pending()));

    let data = tempfile::TempDir::new()?;
    let gateway = Gateway::start(data.path(), &[]).await?;
    let add = async |number| {
        gateway.add(&format!("agent{number}"), &format!("http://{cards}/{number}.json")).await
    };
    stream::iter(0..AGENTS).map(add).buffer_unordered(8).try_collect::<()>().await?;
    let mut slowest = 0.0_f64;
    for query in [
        "refund+invoice",
        "word17+word2048+travel+weather",
        "%E5%A4%A9%E6%B0%94",
        "&tier=probed&auth=none",
    ] {
        let (milliseconds, found) = gateway.time(&format!("/api/v1/search?query={query}")).await?;
        found["items"].get(19).ok_or("a search found too little")?;
        slowest = slowest.max(milliseconds);
    }
    println!(
        "{AGENTS} agents with cards of {card_bytes} bytes: the slowest of four searches takes {slowest:.1} ms"
    );
    println!("A page of their list: {:.1} ms", gateway.time("/api/v1/agents?limit=50").await?.0);
    println!("Peak memory while they were added: {:.0} MB", gateway.process.memory()?.1 / MB);
    drop(gateway);

    let gateway = Gateway::start(data.path(), &["--refresh-interval", "2s"]).await?;
    let mut most = 0;
    fetches.store(0, Ordering::Relaxed);
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        most = most.max(fetches.swap(0, Ordering::Relaxed));
    }
    println!(
        "After a restart: ready in {:.2} s, peak memory {:.0} MB",
        gateway.ready_after.as_secs_f64(),
        gateway.process.memory()?.1 / MB
    );
    println!("With every card overdue: at most {most} fetches in a second");
    Ok(())
}
