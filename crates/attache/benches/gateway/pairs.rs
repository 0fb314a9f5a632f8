//! CPU for a call in each of the 36 pairs of dialects. wrk speaks no gRPC, so the project's own
//! client makes the load, for the same-dialect figure too.

use std::time::{Duration, Instant};

use attache_protocol::{Answer, Dialect, Part, TaskState};
use attache_transport::{Agent, Call, Client};
use futures_util::future::try_join_all;

use crate::process::Gateway;
use crate::{Result, agent};

const RUN: Duration = Duration::from_millis(1500);

async fn calls_until(client: &Client, deadline: Instant) -> Result<u32> {
    let mut calls = 0;
    while Instant::now() < deadline {
        match client
            .send_message(&Call::default(), agent::request(Part::text("q".repeat(240))))
            .await?
            .payload
        {
            Some(Answer::Task(task))
                if *task.state() == TaskState::Completed && task.artifacts.len() == 1 =>
            {
                calls += 1
            }
            other => return Err(format!("a wrong answer: {other:?}").into()),
        }
    }
    Ok(calls)
}

async fn cpu_per_call(gateway: &Gateway, agent: usize, inbound: Dialect) -> Result<f64> {
    let client = gateway.client(&format!("agent{agent}"), inbound)?;
    let (before, deadline) = (gateway.process.cpu()?, Instant::now() + RUN);
    let calls: u32 =
        try_join_all((0..32).map(|_| calls_until(&client, deadline))).await?.into_iter().sum();
    Ok((gateway.process.cpu()? - before) / f64::from(calls))
}

pub(crate) async fn run() -> Result {
    let data = tempfile::TempDir::new()?;
    let gateway = Gateway::start(data.path(), &[]).await?;
    for (index, dialect) in Dialect::ALL.iter().enumerate() {
        gateway.add(&format!("agent{index}"), &agent::start(*dialect).await?).await?;
    }
    let mut same = Vec::new();
    for _ in 0..5 {
        same.push(cpu_per_call(&gateway, 0, agent::JSON_RPC).await?);
    }
    let (same, mut worst) = (crate::median(same), 0.0_f64);
    println!("Times the {same:.1} µs of JSON-RPC 1.0 to itself; callers down, agents across:");
    println!(
        "{:14}{}",
        "",
        Dialect::ALL
            .iter()
            .map(|dialect| format!("{:>14}", dialect.to_string()))
            .collect::<String>()
    );
    for inbound in Dialect::ALL {
        print!("{:14}", inbound.to_string());
        for agent in 0..Dialect::ALL.len() {
            let ratio = cpu_per_call(&gateway, agent, *inbound).await? / same;
            worst = worst.max(ratio);
            print!("{ratio:14.2}");
        }
        println!();
    }
    println!("The dearest pair: {worst:.2}×");
    Ok(())
}
