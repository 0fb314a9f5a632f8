//! What making a key costs when there are 4,500, against what it costs when there are 500; and what
//! a call costs among 100 teams and 10,000 keys.

use std::time::Instant;

use serde_json::json;
use tempfile::TempDir;

use crate::process::Gateway;
use crate::proxy::Nginx;
use crate::{Result, median};

const FEW: usize = 500;
const MANY: usize = 4500;
const MEASURED: usize = 200;

/// Returns the milliseconds that it took.
async fn make_key(gateway: &Gateway, number: usize) -> Result<f64> {
    let started = Instant::now();
    gateway.request("POST", "/api/v1/keys", &json!({"name": format!("key{number}")})).await?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

async fn gateway_with(keys: usize, data: &TempDir) -> Result<Gateway> {
    let gateway = Gateway::start(data.path(), &[]).await?;
    for number in 0..keys {
        make_key(&gateway, number).await?;
    }
    Ok(gateway)
}

pub(crate) async fn run() -> Result {
    let data = [TempDir::new()?, TempDir::new()?];
    let (few, many) = (gateway_with(FEW, &data[0]).await?, gateway_with(MANY, &data[1]).await?);
    let (mut with_few, mut with_many) = (Vec::new(), Vec::new());
    // In turns, so that a change in the machine's load falls on both.
    for number in MANY..MANY + MEASURED {
        with_few.push(make_key(&few, number).await?);
        with_many.push(make_key(&many, number).await?);
    }
    let (few, many) = (median(with_few), median(with_many));
    println!(
        "Making a key: {few:.2} ms with {FEW} keys, {many:.2} ms with {MANY}; ratio {:.2}",
        many / few
    );
    Ok(())
}

pub(crate) async fn in_teams() -> Result {
    let (agent, data) = (Nginx::agent(None)?, [TempDir::new()?, TempDir::new()?]);
    let (mut one, mut many) = (gateway_with(0, &data[0]).await?, gateway_with(0, &data[1]).await?);
    for (gateway, teams) in [(&one, 1), (&many, 100)] {
        for team in 0..teams {
            gateway
                .request("POST", "/api/v1/teams", &json!({"name": format!("team{team}")}))
                .await?;
        }
        let canned = json!({"name": "canned", "url": agent.url, "team": "team0"});
        gateway.request("POST", "/api/v1/agents", &canned).await?;
    }
    let team_key = async |gateway: &Gateway, number: usize| -> Result<String> {
        let body = json!({"name": format!("key{number}"), "team": format!("team{}", number % 100)});
        let made = gateway.request("POST", "/api/v1/keys", &body).await?;
        Ok(made["key"].as_str().ok_or("no key")?.into())
    };
    for number in 1..10_000 {
        team_key(&many, number).await?;
    }
    (one.key, many.key) = (team_key(&one, 0).await?, team_key(&many, 0).await?);
    let ratios = (0..5).map(|_| Ok(many.cpu_per_call("1.0")? / one.cpu_per_call("1.0")?));
    let ratios = ratios.collect::<Result<Vec<_>>>()?;
    println!(
        "CPU per call with 100 teams and 10,000 keys: {:.2}× that with one of each, of {ratios:.2?}",
        median(ratios.clone())
    );
    Ok(())
}
