//! CPU for a call, beside another build of attache that `ATTACHE_BASELINE` names.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::process::Gateway;
use crate::proxy::Nginx;
use crate::{Result, median};

/// More than for the other sections, because the difference to be seen is a few percent.
const ROUNDS: usize = 7;

pub(crate) async fn run() -> Result {
    let binary = std::env::var_os("ATTACHE_BASELINE").map(PathBuf::from);
    let binary = binary.ok_or("set ATTACHE_BASELINE to the binary to compare with")?;
    let (agent, data) = (Nginx::agent(None)?, [TempDir::new()?, TempDir::new()?]);
    let ours = Gateway::start(data[0].path(), &[]).await?;
    let theirs = Gateway::start_binary(&binary, data[1].path(), &[]).await?;
    ours.add("canned", &agent.url).await?;
    theirs.add("canned", &agent.url).await?;
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let (ours, theirs) = (ours.cpu_per_call("1.0")?, theirs.cpu_per_call("1.0")?);
        println!("{ours:.1} µs against {theirs:.1} µs");
        ratios.push(ours / theirs);
    }
    println!("CPU per call: {:.2}× the baseline, the median of {ROUNDS} rounds", median(ratios));
    Ok(())
}
