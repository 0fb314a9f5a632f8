//! Brings the agents that flags and the settings file declare into the registry, at the start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::AgentManager;
use crate::audit::SETTINGS_OPERATOR;
use crate::problem::Problem;
use crate::settings::AgentBody;

/// How long the start waits for declared agents. Slower ones are taken on when they answer.
const START_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn declare_agents(
    agents: &AgentManager,
    declared: &BTreeMap<String, AgentBody>,
) -> Result<(), Problem> {
    // In a shared database, another gateway may be the one that declares an agent.
    if !agents.store.is_shared() {
        for entry in agents.registry.all() {
            if entry.record.declared && !declared.contains_key(&entry.name) {
                agents.remove(SETTINGS_OPERATOR, &entry.name).await?;
            }
        }
    }
    let mut entries = Vec::new();
    // A record that cannot be read has been reported, and may be a newer gateway's to keep.
    for (name, body) in
        declared.iter().filter(|(name, _)| agents.registry.why_unreadable(name).is_none())
    {
        let named = |problem: Problem| Problem {
            message: format!("agent {name}: {}", problem.message),
            ..problem
        };
        entries.push(agents.declare(name, body).await.map_err(named)?);
    }
    let monitor = Arc::clone(&agents.monitor);
    let first_reading = tokio::spawn(async move {
        let refresh = async |entry| drop(monitor.refresh(entry, true).await);
        stream::iter(entries).for_each_concurrent(32, refresh).await;
    });
    let _ = tokio::time::timeout(START_TIMEOUT, first_reading).await;
    Ok(())
}
