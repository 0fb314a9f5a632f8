//! Makes the gateway's agents, keys, teams, policy and rules those of a file, in one transaction.
//!
//! Each kind adds to a [`Draft`], which holds the documents as they are and as they should be. So all
//! is checked before anything is written.

mod agents;
mod keys;
mod policy;
mod rules;
mod teams;

use std::collections::BTreeMap;
use std::sync::Arc;

use attache_store::{Change, FieldChange, Kind, Swap};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) use keys::plan as plan_keys;
pub(super) use teams::{named_in, plan as plan_teams};

use super::{Managers, NewSecret};
use crate::access::MadeBy;
use crate::audit::{change, of_team};
use crate::problem::Problem;
use crate::registry::{Entry, POLICY_DOCUMENT};
use crate::settings::{AgentBody, AgentSpec, KeyBody, Policy, RuleBody, TeamBody};

/// How often a plan is made again, if others keep changing what it was made from.
const TRIES: usize = 4;
const AGENTS_AT_ONCE: usize = 16;

/// What a file declares. What it leaves out stays as it is, unless that is pruned.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Wanted {
    /// MCP servers too, with their `kind`.
    pub agents: BTreeMap<String, AgentBody>,
    pub keys: BTreeMap<String, KeyBody>,
    pub teams: BTreeMap<String, TeamBody>,
    pub policy: Option<Policy>,
    pub rules: Vec<RuleBody>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ApplyOptions {
    /// Only show the plan.
    pub dry_run: bool,
    /// Remove what an earlier `apply` made, and this one does not have.
    pub prune: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub changes: Vec<PlannedChange>,
    /// The secrets that the gateway has made for new keys. They are shown only here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<NewSecret>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PlannedChange {
    /// `agent`, `mcp`, `key`, `team`, `policy` or `rule`.
    pub kind: String,
    pub name: String,
    pub action: PlannedAction,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PlannedAction {
    Add,
    Update,
    Remove,
}

impl PlannedAction {
    fn between<T>(old: Option<T>, new: Option<T>) -> Self {
        match (old, new) {
            (None, _) => Self::Add,
            (_, None) => Self::Remove,
            _ => Self::Update,
        }
    }
}

#[derive(Default)]
pub(super) struct Draft {
    by: String,
    swaps: Vec<Swap>,
    changes: Vec<Change>,
    /// The settings that agents had, whose logins may no longer be needed.
    former: Vec<Arc<AgentSpec>>,
    pub(super) plan: Plan,
}

impl Draft {
    pub(super) fn new(by: &str) -> Self {
        Self { by: by.into(), ..Self::default() }
    }

    fn swap(&mut self, kind: Kind, name: &str, old: Option<String>, new: Option<String>) {
        self.swaps.push(Swap { kind, name: name.into(), old, new });
    }

    fn show(&mut self, kind: &str, name: &str, action: PlannedAction, fields: Vec<FieldChange>) {
        self.plan.changes.push(PlannedChange {
            kind: kind.into(),
            name: name.into(),
            action,
            fields,
        });
    }

    fn record(
        &mut self,
        action: &str,
        subject: &str,
        team: Option<&str>,
        fields: Vec<FieldChange>,
    ) {
        self.changes.push(of_team(team, change(&self.by, action, subject, None, fields)));
    }

    /// Returns `None`, and has changed nothing, if a document is no longer as it was read.
    pub(super) async fn commit(self, managers: Managers<'_>) -> Result<Option<Plan>, Problem> {
        let Managers { agents, keys, rules } = managers;
        if !self.swaps.is_empty()
            && !agents.store.swap_all(self.swaps.clone(), self.changes).await?
        {
            return Ok(None);
        }
        // The limits come first, so that no new agent or key is in use without them.
        for Swap { name, .. } in self.swaps.iter().filter(|swap| swap.kind == Kind::Setting) {
            match name.as_str() {
                POLICY_DOCUMENT => agents.registry.reload_policy().await?,
                crate::rules::RULES_DOCUMENT => rules.reload().await?,
                _ => {}
            }
        }
        let mut changed = Vec::<Arc<Entry>>::new();
        for Swap { kind, name, old, new } in &self.swaps {
            match (kind, new) {
                (Kind::Key, Some(_)) => keys.access.reload(Kind::Key, name).await?,
                (Kind::Key, None) => keys.end_all_of(name).await?,
                (Kind::Agent, _) => {
                    agents.registry.reload(name).await?;
                    changed.extend(agents.registry.get(name));
                    if old.is_none() || new.is_none() {
                        agents.forget_undeclared(name).await?;
                        agents.conformance.forget_checks(name).await?;
                    }
                }
                _ => {}
            }
        }
        for spec in &self.former {
            agents.forget_logins(spec).await?;
        }
        // The monitor's schedule makes up for a failure here.
        let probe = async |entry: Arc<Entry>| {
            let _ = agents.registry.keep_versions(&entry).await;
            let _ = agents.monitor.probe(entry).await;
        };
        stream::iter(changed).for_each_concurrent(AGENTS_AT_ONCE, probe).await;
        Ok(Some(self.plan))
    }
}

pub(crate) async fn apply(
    managers: Managers<'_>,
    by: &str,
    wanted: &Wanted,
    options: ApplyOptions,
) -> Result<Plan, Problem> {
    let (ApplyOptions { dry_run, prune }, store) = (options, &managers.agents.store);
    let named = named_in(&wanted.agents, &wanted.keys);
    for _ in 0..TRIES {
        let mut draft = Draft::new(by);
        // Agents come last, since only they need the network.
        policy::plan(managers.agents, wanted.policy.as_ref(), &mut draft).await?;
        rules::plan(managers.rules, &wanted.rules, prune, &mut draft).await?;
        teams::plan(store, (&wanted.teams, &named), MadeBy::Apply, &mut draft).await?;
        keys::plan(store, &wanted.keys, (MadeBy::Apply, prune), &mut draft).await?;
        agents::plan(managers.agents, &wanted.agents, prune, &mut draft).await?;
        if prune {
            teams::prune(managers, (&wanted.teams, &named), &mut draft).await?;
        }
        if dry_run {
            return Ok(Plan { keys: Vec::new(), ..draft.plan });
        }
        if let Some(plan) = draft.commit(managers).await? {
            return Ok(plan);
        }
    }
    Err(Problem::conflict(
        "someone else kept changing the same settings, so nothing was applied; try again",
    ))
}
