//! The part of a plan for teams.

use std::collections::BTreeMap;

use attache_store::{Kind, Store};
use serde_json::json;

use super::{Draft, PlannedAction};
use crate::access::MadeBy;
use crate::manage::Managers;
use crate::manage::teams::{StoredTeam, check_empty, new_team, no_such_team};
use crate::problem::Problem;
use crate::settings::{AgentBody, KeyBody, TeamBody};

/// The teams that a file's agents and keys are in.
pub(in crate::manage) fn named_in<'a>(
    agents: &'a BTreeMap<String, AgentBody>,
    keys: &'a BTreeMap<String, KeyBody>,
) -> Vec<&'a String> {
    agents.values().flat_map(|it| &it.team).chain(keys.values().flat_map(|it| &it.team)).collect()
}

/// Adds the teams that are wanted, and fails if one that is `named` would not exist.
pub(in crate::manage) async fn plan(
    store: &Store,
    (wanted, named): (&BTreeMap<String, TeamBody>, &[&String]),
    made_by: MadeBy,
    draft: &mut Draft,
) -> Result<(), Problem> {
    let present = BTreeMap::from_iter(store.documents(Kind::Team).await?);
    for name in wanted.keys().filter(|name| !present.contains_key(*name)) {
        draft.swap(Kind::Team, name, None, Some(json!(new_team(name, Some(made_by))?).to_string()));
        draft.show("team", name, PlannedAction::Add, Vec::new());
        draft.record("team.create", name, None, Vec::new());
    }
    let missing =
        named.iter().find(|name| !wanted.contains_key(**name) && !present.contains_key(**name));
    missing.map_or(Ok(()), |name| Err(no_such_team(name)))
}

/// It comes last, since a team can go only with all that is in it.
pub(super) async fn prune(
    managers: Managers<'_>,
    (wanted, named): (&BTreeMap<String, TeamBody>, &[&String]),
    draft: &mut Draft,
) -> Result<(), Problem> {
    for (name, document) in managers.agents.store.documents(Kind::Team).await? {
        let was_applied = serde_json::from_str(&document)
            .is_ok_and(|it: StoredTeam| it.made_by == Some(MadeBy::Apply));
        if !was_applied || wanted.contains_key(&name) || named.contains(&&name) {
            continue;
        }
        let leaves = |kind, member: &str| {
            draft.swaps.iter().any(|swap| (swap.kind, swap.name.as_str()) == (kind, member))
        };
        check_empty(managers, &name, leaves).await?;
        draft.show("team", &name, PlannedAction::Remove, Vec::new());
        draft.record("team.remove", &name, None, Vec::new());
        draft.swap(Kind::Team, &name, Some(document), None);
    }
    Ok(())
}
