//! Calls a second on PostgreSQL: against SQLite, and on two gateways against one.

use std::net::SocketAddr;
use std::time::Duration;

use tempfile::TempDir;

use crate::database::Postgres;
use crate::process::Gateway;
use crate::proxy::{Nginx, ROUNDS, wrk};
use crate::{Result, median};

const SECONDS: u32 = 5;
const FAR: Duration = Duration::from_millis(10);

async fn start(database: SocketAddr) -> Result<(Gateway, TempDir)> {
    let (url, data) = (format!("postgres://attache@{database}/postgres"), TempDir::new()?);
    let flags = ["--database-url", &url, "--secret-key", "the-benchmark-keeps-nothing-secret"];
    Ok((Gateway::start(data.path(), &flags).await?, data))
}

/// With 32 connections, divided among the gateways.
fn calls_a_second(gateways: &[&Gateway]) -> Result<f64> {
    let each = 32 / gateways.len() as u32;
    let load = |gateway: &Gateway| wrk(&gateway.canned_url(), "1.0", &gateway.key, each, SECONDS);
    let calls = std::thread::scope(|scope| {
        let loads = Vec::from_iter(gateways.iter().map(|one| scope.spawn(move || load(one))));
        loads
            .into_iter()
            .map(|load| Ok(load.join().map_err(|_| "a panic")??.0))
            .sum::<Result<f64>>()
    })?;
    // The work that the load left behind must not slow the next one.
    std::thread::sleep(Duration::from_secs(2));
    Ok(calls / f64::from(SECONDS))
}

/// The median of each column, over the rounds.
fn in_rounds<const N: usize>(round: impl Fn() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| median(rounds.iter().map(|round| round[column]).collect())))
}

pub(crate) async fn run() -> Result {
    let (agent, server, data) = (Nginx::agent(None)?, Postgres::start()?, TempDir::new()?);
    let (sqlite, (near, _data)) =
        (Gateway::start(data.path(), &[]).await?, start(server.address).await?);
    sqlite.add("canned", &agent.url).await?;
    near.add("canned", &agent.url).await?;
    let [ours, theirs, database_cpu] = in_rounds(|| {
        let before = server.cpu()?;
        let ours = calls_a_second(&[&near])?;
        let cpu = (server.cpu()? - before) / (ours * f64::from(SECONDS));
        Ok([ours, calls_a_second(&[&sqlite])?, cpu])
    })?;
    println!(
        "PostgreSQL on loopback: {:.2}× SQLite ({ours:.0} calls a second against {theirs:.0})",
        ours / theirs
    );
    println!("The database's CPU per call: {database_cpu:.0} µs");

    let latency = |one: &Gateway| wrk(&one.canned_url(), "1.0", &one.key, 1, 3).map(|it| it.1);
    let on_loopback = latency(&near)?;
    drop((sqlite, near));
    for delay in [FAR / 5, FAR] {
        let address = server.behind(delay)?;
        let (first, _data) = start(address).await?;
        let (second, _data) = start(address).await?;
        let [one, two] =
            in_rounds(|| Ok([calls_a_second(&[&first])?, calls_a_second(&[&first, &second])?]))?;
        println!(
            "Two gateways, {delay:?} away: {:.2}× one ({two:.0} calls a second against {one:.0})",
            two / one
        );
        if delay == FAR {
            let trips = (latency(&first)? - on_loopback) / FAR.as_micros() as f64;
            println!("Round trips in a lone send, by the latency that {FAR:?} adds: {trips:.1}");
        }
    }
    Ok(())
}
