//! Teams, and which team each name of an agent, a key or an operator belongs to.

use attache_protocol::Timestamp;
use attache_store::{Kind, Store, Swap};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Managers;
use crate::access::{KeyInfo, MadeBy, OperatorInfo};
use crate::audit::change;
use crate::problem::Problem;
use crate::settings::check_name;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Team {
    pub name: String,
    pub created: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredTeam {
    #[serde(flatten)]
    pub(super) team: Team,
    pub(super) made_by: Option<MadeBy>,
}

pub(super) fn new_team(name: &str, made_by: Option<MadeBy>) -> Result<StoredTeam, Problem> {
    check_name(name)?;
    Ok(StoredTeam { team: Team { name: name.into(), created: Timestamp::now() }, made_by })
}

pub(crate) async fn list_teams(store: &Store) -> Result<Vec<Team>, Problem> {
    let documents = store.documents(Kind::Team).await?;
    Ok(documents.iter().filter_map(|(_, text)| serde_json::from_str(text).ok()).collect())
}

pub(crate) async fn create_team(store: &Store, by: &str, name: &str) -> Result<Team, Problem> {
    let stored = new_team(name, None)?;
    let swap = Swap {
        kind: Kind::Team,
        name: name.into(),
        old: None,
        new: Some(json!(stored).to_string()),
    };
    if !store.swap_all(vec![swap], vec![change(by, "team.create", name, None, Vec::new())]).await? {
        return Err(Problem::conflict(format!("there is a team {name:?} already")));
    }
    Ok(stored.team)
}

pub(crate) async fn remove_team(
    managers: Managers<'_>,
    by: &str,
    name: &str,
) -> Result<(), Problem> {
    let store = &managers.agents.store;
    let old =
        store.document(Kind::Team, name).await?.ok_or_else(|| Problem::not_found("team", name))?;
    check_empty(managers, name, |_, _| false).await?;
    let swap = Swap { kind: Kind::Team, name: name.into(), old: Some(old), new: None };
    let is_done =
        store.swap_all(vec![swap], vec![change(by, "team.remove", name, None, Vec::new())]).await?;
    if is_done { Ok(()) } else { Err(Problem::not_found("team", name)) }
}

/// Fails while the team has agents, keys or operators, but for those that `leave` it with the same change.
pub(super) async fn check_empty(
    managers: Managers<'_>,
    team: &str,
    leaves: impl Fn(Kind, &str) -> bool,
) -> Result<(), Problem> {
    let agents = managers
        .agents
        .registry
        .all()
        .into_iter()
        .map(|it| (Kind::Agent, it.name.clone(), it.spec.team.clone()));
    let keys = managers
        .keys
        .secrets::<KeyInfo>(Kind::Key)
        .await?
        .into_iter()
        .map(|it| (Kind::Key, it.name, it.team));
    let operators = managers.keys.secrets::<OperatorInfo>(Kind::Operator).await?;
    let mut members = agents
        .chain(keys)
        .chain(operators.into_iter().map(|it| (Kind::Operator, it.name, it.team)));
    match members.find(|(kind, name, own)| own.as_deref() == Some(team) && !leaves(*kind, name)) {
        Some((kind, name, _)) => Err(Problem::conflict(format!(
            "the team {team} still has the {} {name}; remove its agents, keys and operators first",
            noun(kind)
        ))),
        None => Ok(()),
    }
}

pub(super) async fn require_team(store: &Store, team: Option<&str>) -> Result<(), Problem> {
    match team {
        Some(team) if store.document(Kind::Team, team).await?.is_none() => Err(no_such_team(team)),
        _ => Ok(()),
    }
}

pub(super) fn no_such_team(team: &str) -> Problem {
    Problem::invalid(format!(
        "there is no team {:?}; make it with `attache team create`, or declare it as [teams.NAME]",
        format!("{team:.64}")
    ))
}

pub(super) fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Agent => "agent",
        Kind::Key => "key",
        _ => "operator",
    }
}

/// Tasks and history stay with a name, so a name stays with its team, also after it is removed. Only an
/// operator without a team may give a team a name that had none, or move an agent. Returns what must
/// be stored for `team` to have the name.
pub(super) async fn claim_name(
    store: &Store,
    (kind, name): (Kind, &str),
    team: Option<&str>,
    is_by_team: bool,
) -> Result<Option<Swap>, Problem> {
    let document = format!("team-of/{}/{name}", noun(kind));
    let (old, new) = (
        store.document(Kind::Setting, &document).await?,
        team.map(|team| json!({"team": team}).to_string()),
    );
    let is_free = match (&old, is_by_team) {
        _ if old == new => return Ok(None),
        (None, true) => !store.has_had(kind, name).await?,
        (None, false) => true,
        (Some(_), _) => kind == Kind::Agent && !is_by_team,
    };
    if !is_free {
        let why = if is_by_team {
            "is taken"
        } else {
            "has been in another team, whose tasks it would bring along"
        };
        return Err(Problem::conflict(format!("the name {name:?} {why}; choose another")));
    }
    Ok(Some(Swap { kind: Kind::Setting, name: document, old, new }))
}

/// [`claim_name`] for a team that exists, stored at once.
pub(super) async fn take_name(
    store: &Store,
    of: (Kind, &str),
    team: Option<&str>,
    is_by_team: bool,
) -> Result<(), Problem> {
    require_team(store, team).await?;
    while let Some(claim) = claim_name(store, of, team, is_by_team).await? {
        store.swap_all(vec![claim], Vec::new()).await?;
    }
    Ok(())
}
