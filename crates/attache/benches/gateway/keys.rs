//! What making a key costs when there are 4,500, against what it costs when there are 500.

use std::time::Instant;

use serde_json::json;
use tempfile::TempDir;

use crate::process::Gateway;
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
