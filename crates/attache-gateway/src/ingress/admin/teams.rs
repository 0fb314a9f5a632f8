//! The routes for teams, and for sharing an agent with one.

use attache_store::Page;
use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, json};

use super::{Answer, Api, By, Created, Done, Input, Name, Paging, Query, Shared};
use crate::manage::{self, Team};
use crate::problem::Problem;
use crate::registry::{Contract, contract};
use crate::settings::{AgentBody, NAME_PATTERN};

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /teams", "List the teams", list)
        .route("POST /teams", "Make a team", create)
        .route(
            "DELETE /teams/{name}",
            "Remove a team that has no agents, keys or operators",
            remove,
        )
        .route(
            "POST /agents/{name}/share",
            "Open an agent to another team, or close it again",
            share,
        )
}

async fn list(services: Shared, Query(paging): Query<Paging>) -> Answer<Page<Team>> {
    Ok(Json(paging.page(manage::list_teams(&services.store).await?, |team| &team.name)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewTeam {
    #[schemars(regex(pattern = NAME_PATTERN), length(max = 64))]
    name: String,
}

async fn create(
    services: Shared,
    by: By,
    Input(new): Input<NewTeam>,
) -> Result<Created<Team>, Problem> {
    manage::create_team(&services.store, &by.name, &new.name).await.map(Created)
}

async fn remove(services: Shared, by: By, Name(name): Name) -> Result<Done, Problem> {
    manage::remove_team(services.managers(), &by.name, &name).await.map(|()| Done)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sharing {
    /// A team, or `*` for all.
    with: String,
    #[serde(default)]
    remove: bool,
}

async fn share(
    services: Shared,
    by: By,
    Name(name): Name,
    Input(Sharing { with, remove }): Input<Sharing>,
) -> Answer<Contract> {
    // A team's operator is not told which other teams there are.
    if by.team.is_none()
        && !remove
        && with != "*"
        && manage::list_teams(&services.store).await?.iter().all(|it| it.name != with)
    {
        return Err(Problem::not_found("team", &with));
    }
    let patch = |old: &AgentBody| {
        if remove && !old.shared_with.contains(&with) {
            return Err(Problem::invalid(format!(
                "{name} is not shared with {:?}; `attache agent show` says with whom it is",
                format!("{with:.64}")
            )));
        }
        let others = old.shared_with.iter().filter(|team| **team != with);
        Ok(Map::from_iter([(
            "sharedWith".into(),
            json!(Vec::from_iter(others.chain((!remove).then_some(&with)))),
        )]))
    };
    Ok(Json(contract(&*services.agents.update(&by, &name, patch).await?, &services.site)))
}
