//! Applies the agents and the policy that flags and the settings file declare, at the start.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::history::SettingsHistory;
use super::{AgentManager, set_policy};
use crate::audit::SETTINGS_OPERATOR;
use crate::problem::Problem;
use crate::settings::Settings;

/// How long the start waits for declared agents. Slower ones are taken on when they answer.
const START_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn apply_settings(
    agents: &AgentManager,
    settings: &Settings,
) -> Result<(), Problem> {
    let AgentManager { store, registry, backends, .. } = agents;
    let history =
        SettingsHistory { store, vault: &backends.vault, revision: settings.settings_revision };
    if let Some(policy) = &settings.policy {
        let in_force = registry.policy();
        let apply = async {
            if *policy == *in_force {
                return Ok(());
            }
            set_policy(store, registry, SETTINGS_OPERATOR, policy).await
        };
        history.apply_unless_old("policy", (policy, Some(&in_force)), apply).await?;
    }
    // In a shared database, another gateway may be the one that declares an agent.
    if !store.is_shared() {
        for entry in registry.all() {
            if entry.record.declared && !settings.agents.contains_key(&entry.name) {
                agents.undeclare(&entry).await?;
            }
        }
    }
    let mut entries = Vec::new();
    // A record that cannot be read has been reported, and may be a newer gateway's to keep.
    for (name, body) in
        settings.agents.iter().filter(|(name, _)| registry.why_unreadable(name).is_none())
    {
        let named = |problem: Problem| Problem {
            message: format!("agent {name}: {}", problem.message),
            ..problem
        };
        let in_force =
            registry.get(name).map(|it| registry.stored_settings(name, &it.record)?.body());
        let (subject, in_force) = (format!("agent/{name}"), in_force.transpose()?);
        let apply = agents.declare(name, body);
        history
            .apply_unless_old(&subject, (body, in_force.as_ref()), apply)
            .await
            .map_err(named)?;
        entries.extend(registry.get(name).filter(|entry| !entry.state.runs_elsewhere));
    }
    let monitor = Arc::clone(&agents.monitor);
    let first_reading = tokio::spawn(async move {
        let refresh = async |entry| drop(monitor.refresh(entry, true).await);
        stream::iter(entries).for_each_concurrent(32, refresh).await;
    });
    let _ = tokio::time::timeout(START_TIMEOUT, first_reading).await;
    Ok(())
}
