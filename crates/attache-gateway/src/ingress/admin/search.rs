//! The routes that find agents, servers and tools.

use attache_store::Page;
use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Answer, Api, By, Paging, Query, Shared};
use crate::registry::{Contract, contract_for};
use crate::search::{Hit, Ranking, SearchQuery};
use crate::settings::{Disclosure, Rights};

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /search", "Find agents, best first", agents).route(
        "GET /search/tools",
        "Find the tools of MCP servers, best first",
        tools,
    )
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Found{T}")]
struct Found<T> {
    items: Vec<T>,
    next: Option<String>,
    ranking: Ranking,
}

#[derive(Serialize, JsonSchema)]
struct Match {
    score: f32,
    #[serde(flatten)]
    contract: Contract,
}

#[derive(Serialize, JsonSchema)]
struct ToolMatch {
    score: f32,
    server: String,
    /// As `/mcp` lists it.
    tool: Value,
}

fn as_allowed(by: &By, mut query: SearchQuery) -> SearchQuery {
    // A match would give away the words of another team's extended skills.
    query.disclose = by.team.as_ref().map(|_| Disclosure::Public).or(query.disclose);
    query
}

fn page<T>(
    query: SearchQuery,
    (hits, ranking): (Vec<Hit>, Ranking),
    show: impl Fn(Hit) -> T,
) -> Answer<Found<T>> {
    let Page { items, next } =
        Paging { cursor: query.cursor, limit: query.limit.or(Some(20)) }.in_order(hits)?;
    Ok(Json(Found { items: items.into_iter().map(show).collect(), next, ranking }))
}

async fn agents(
    services: Shared,
    by: By,
    Query(query): Query<SearchQuery>,
) -> Answer<Found<Match>> {
    let (team, query) = (by.team.as_deref(), as_allowed(&by, query));
    let found = services.search.entries(&query, |entry| entry.spec.is_open_to(team)).await;
    let is_public = query.disclose == Some(Disclosure::Public);
    page(query, found, |Hit { score, entry, .. }| {
        let mut contract = contract_for(team, &entry, &services.site);
        if is_public {
            contract.keep_public_skills(&entry);
        }
        Match { score, contract }
    })
}

async fn tools(
    services: Shared,
    by: By,
    Query(query): Query<SearchQuery>,
) -> Answer<Found<ToolMatch>> {
    let (team, query, every_right) =
        (by.team.as_deref(), as_allowed(&by, query), Rights::default());
    let level = query.disclose.unwrap_or(Disclosure::Extended);
    let found = services.search.tools(
        &query,
        |entry| entry.spec.is_open_to(team),
        |entry, tool| entry.shows_item(tool, level, &every_right),
    );
    let found = found.await;
    page(query, found, |hit| ToolMatch {
        tool: hit.tool().and_then(|tool| tool.listed.to().ok()).unwrap_or_default(),
        server: hit.entry.name.clone(),
        score: hit.score,
    })
}
