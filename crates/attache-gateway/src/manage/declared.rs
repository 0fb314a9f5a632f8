//! Applies the agents, keys, policy and rules that flags and the settings file declare, at a start
//! and at a reload.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::apply::{Draft, named_in, plan_keys, plan_teams};
use super::history::SettingsHistory;
use super::{AgentManager, Managers, registration, set_policy, set_rules};
use crate::access::MadeBy;
use crate::audit::SETTINGS_OPERATOR;
use crate::problem::Problem;
use crate::rules::Rules;
use crate::settings::{RulesFile, Settings};

/// How long the start waits for declared agents. Slower ones are taken on when they answer.
const START_TIMEOUT: Duration = Duration::from_secs(3);

/// Finds the mistakes that depend on what the gateway has, so that a bad file changes nothing.
pub(crate) async fn check_declared(
    managers: Managers<'_>,
    settings: &Settings,
) -> Result<(), Problem> {
    let AgentManager { registry, site, .. } = managers.agents;
    for (name, body) in &settings.agents {
        registration::check(registry, site, Some(name), body)
            .map_err(|it| it.about("agent", name))?;
    }
    draft_teams(managers, settings).await?;
    draft_keys(managers, settings).await.map(drop)
}

/// A team that leaves the file stays, since operators may be in it.
async fn draft_teams(managers: Managers<'_>, settings: &Settings) -> Result<Draft, Problem> {
    let (named, mut draft) =
        (named_in(&settings.agents, &settings.keys), Draft::new(SETTINGS_OPERATOR));
    plan_teams(&managers.agents.store, (&settings.teams, &named), MadeBy::Settings, &mut draft)
        .await?;
    Ok(draft)
}

pub(crate) async fn apply_settings(
    managers: Managers<'_>,
    settings: &Settings,
) -> Result<(), Problem> {
    let Managers { agents, rules, .. } = managers;
    let AgentManager { store, registry, backends, .. } = agents;
    registry.set_declared(&settings.agents);
    while draft_teams(managers, settings).await?.commit(managers).await?.is_none() {}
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
    if let Some(file) = &settings.rules {
        apply_rules(rules, file, &history).await?;
        apply_keys(managers, settings, &history).await?;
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
        let in_force =
            registry.get(name).map(|it| registry.stored_settings(name, &it.record)?.body());
        let (subject, in_force) = (format!("agent/{name}"), in_force.transpose()?);
        let apply = agents.declare(name, body);
        history
            .apply_unless_old(&subject, (body, in_force.as_ref()), apply)
            .await
            .map_err(|it| it.about("agent", name))?;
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

/// Taking the last rule out of the file removes it too, unless other gateways share the rules.
async fn apply_rules(
    rules: &Rules,
    file: &RulesFile,
    history: &SettingsHistory<'_>,
) -> Result<(), Problem> {
    let stored = rules.stored().await?;
    let was_emptied = stored.declared && !rules.store.is_shared();
    let Some(declared) = file.rules.clone().or(was_emptied.then(Vec::new)) else { return Ok(()) };
    let value = Some(Vec::from_iter(declared.iter().map(|rule| serde_json::json!(rule))));
    let in_force = Some(stored.rules).filter(|rules| !rules.is_empty() || declared.is_empty());
    let apply = set_rules(rules, SETTINGS_OPERATOR, declared);
    history.apply_unless_old("rules", (&value, Some(&in_force)), apply).await
}

/// A key that leaves the file is revoked, unless other gateways share the keys.
async fn draft_keys(managers: Managers<'_>, settings: &Settings) -> Result<Draft, Problem> {
    let (store, mut draft) = (&managers.agents.store, Draft::new(SETTINGS_OPERATOR));
    plan_keys(store, &settings.keys, (MadeBy::Settings, !store.is_shared()), &mut draft).await?;
    Ok(draft)
}

async fn apply_keys(
    managers: Managers<'_>,
    settings: &Settings,
    history: &SettingsHistory<'_>,
) -> Result<(), Problem> {
    if settings.keys.is_empty() && history.store.is_shared() {
        return Ok(());
    }
    let apply = async {
        // It goes round again only if another gateway has changed a key meanwhile.
        let plan = loop {
            if let Some(plan) = draft_keys(managers, settings).await?.commit(managers).await? {
                break plan;
            }
        };
        for name in plan.keys.iter().map(|made| &made.name) {
            tracing::warn!(
                key = name,
                "a declared key has no `secret`; `attache key rotate {name}` makes one and shows it"
            );
        }
        Ok(())
    };
    let is_in_force = draft_keys(managers, settings).await?.plan.changes.is_empty();
    history
        .apply_unless_old("keys", (&settings.keys, is_in_force.then_some(&settings.keys)), apply)
        .await
}
