//! What a call through MCP costs beside an A2A call, and a registry of 200 servers with 50 tools each.

use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Gateway, MB};
use crate::proxy::{Nginx, ROUNDS};
use crate::{Result, median};

const SERVERS: usize = 200;

async fn add(gateway: &Gateway, name: &str, server: &Nginx) -> Result {
    let body = json!({"name": name, "kind": "mcp", "url": server.url});
    gateway.request("POST", "/api/v1/agents", &body).await.map(drop)
}

/// The median time of a request in milliseconds, and its result.
async fn time(gateway: &Gateway, path: &str, method: &str, params: Value) -> Result<(f64, Value)> {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let (mut times, mut answer) = (Vec::new(), Value::Null);
    for _ in 0..5 {
        let started = Instant::now();
        answer = gateway.request_as(&gateway.key, "POST", path, &request).await?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok((median(times), answer["result"].take()))
}

pub(crate) async fn run() -> Result {
    let (agent, server, data) = (Nginx::agent(None)?, Nginx::mcp_server()?, TempDir::new()?);
    let gateway = Gateway::start(data.path(), &[]).await?;
    gateway.add("canned", &agent.url).await?;
    add(&gateway, "server", &server).await?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mcp = |tool| gateway.cpu_per_tool_call(tool);
        rounds.push([gateway.cpu_per_call("1.0")?, mcp("server__tool0")?, mcp("delegate")?]);
    }
    let column = |index: usize| median(rounds.iter().map(|round| round[index]).collect());
    for (label, index) in [("A server's tool", 1), ("delegate", 2)] {
        let (ours, plain) = (column(index), column(0));
        println!("{label}: {:.2}× an A2A call ({ours:.1} µs against {plain:.1} µs)", ours / plain);
    }

    for number in 1..SERVERS {
        add(&gateway, &format!("server{number}"), &server).await?;
    }
    let (listing, page) = time(&gateway, "/mcp", "tools/list", json!({})).await?;
    let tools = page["tools"].as_array().filter(|_| page["nextCursor"].is_string());
    let tools = tools.ok_or("the list is not paged")?.len();
    let search = json!({"name": "search_tools", "arguments": {"query": "reads record 17"}});
    let (searching, found) = time(&gateway, "/mcp?tools=search", "tools/call", search).await?;
    found["structuredContent"]["tools"].get(0).ok_or("the search found nothing")?;
    println!(
        "With {SERVERS} servers of 50 tools: a page of {tools} takes {listing:.1} ms, and a search {searching:.1} ms; memory {:.0} MB",
        gateway.process.memory()?.0 / MB
    );
    Ok(())
}
