use std::sync::Arc;

use attache_store::{CardVersion, Page};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Answer, By, Input, Name, Paging, Query, Shared};
use crate::problem::Problem;
use crate::registry::manifest;
use crate::{AgentSpec, Contract, Disclosure, Gateway, SearchQuery};

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/agents", get(list).post(add))
        .route("/agents/{name}", get(show).patch(update).delete(remove))
        .route("/agents/{name}/refresh", post(refresh))
        .route("/agents/{name}/approve", post(approve))
        .route("/agents/{name}/diff", get(diff))
        .route("/agents/{name}/manifest", get(show_manifest))
        .route("/agents/{name}/versions", get(versions))
        .route("/search", get(search))
}

async fn list(gateway: Shared, Query(paging): Query<Paging>) -> Json<Page<Contract>> {
    let Page { items, next } = paging.page(gateway.registry.all(), |entry| &entry.name);
    Json(Page { items: items.iter().map(|entry| gateway.contract(entry)).collect(), next })
}

/// The body is an [`AgentSpec`], and may also have a `name`.
async fn add(
    gateway: Shared,
    by: By,
    Input(mut fields): Input<Map<String, Value>>,
) -> Result<(StatusCode, Json<Contract>), Problem> {
    let invalid = |error: serde_json::Error| Problem::invalid(error.to_string());
    let name: Option<String> =
        serde_json::from_value(fields.remove("name").unwrap_or_default()).map_err(invalid)?;
    fields.retain(|_, value| !value.is_null());
    let spec: AgentSpec = serde_json::from_value(fields.into()).map_err(invalid)?;
    let entry = gateway.add_agent(&by.name, name.as_deref(), spec).await?;
    Ok((StatusCode::CREATED, Json(gateway.contract(&entry))))
}

async fn show(gateway: Shared, Name(name): Name) -> Answer<Contract> {
    Ok(Json(gateway.contract(&*gateway.registry.require(&name)?)))
}

async fn update(
    gateway: Shared,
    by: By,
    Name(name): Name,
    Input(patch): Input<Map<String, Value>>,
) -> Answer<Contract> {
    let entry = gateway.update_agent(&by.name, &name, patch).await?;
    Ok(Json(gateway.contract(&entry)))
}

async fn remove(gateway: Shared, by: By, Name(name): Name) -> Result<StatusCode, Problem> {
    gateway.remove_agent(&by.name, &name).await.map(|()| StatusCode::NO_CONTENT)
}

async fn refresh(gateway: Shared, Name(name): Name) -> Answer<Contract> {
    let entry = gateway.refresh(gateway.registry.require(&name)?, true).await?;
    Ok(Json(gateway.contract(&entry)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Approval {
    card_hash: Option<String>,
}

async fn approve(
    gateway: Shared,
    by: By,
    Name(name): Name,
    Query(approval): Query<Approval>,
) -> Answer<Contract> {
    let entry = gateway.approve_agent(&by.name, &name, approval.card_hash.as_deref()).await?;
    Ok(Json(gateway.contract(&entry)))
}

async fn diff(gateway: Shared, Name(name): Name) -> Answer<Value> {
    let pending = gateway.registry.require(&name)?.pending_change();
    Ok(Json(json!({"name": name, "cardHash": gateway.card_hash(&name), "pendingChange": pending})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ManifestQuery {
    budget: Option<usize>,
    #[serde(default)]
    disclose: Disclosure,
}

async fn show_manifest(
    gateway: Shared,
    Name(name): Name,
    Query(query): Query<ManifestQuery>,
) -> Answer<Value> {
    let entry = gateway.registry.require(&name)?;
    Ok(Json(manifest(&gateway, &entry, query.disclose, query.budget.unwrap_or(4096))?))
}

async fn versions(gateway: Shared, Name(name): Name) -> Answer<Page<CardVersion>> {
    gateway.registry.require(&name)?;
    Ok(Json(Page { items: gateway.store.cards(&name).await?, next: None }))
}

#[derive(Serialize)]
struct Match {
    score: f32,
    #[serde(flatten)]
    contract: Contract,
}

async fn search(gateway: Shared, Query(query): Query<SearchQuery>) -> Json<Page<Match>> {
    let found = gateway.registry.search(&query, |_| true).into_iter().map(|(score, entry)| {
        let mut contract = gateway.contract(&entry);
        if query.disclose == Some(Disclosure::Public) {
            contract.skills.retain(|skill| entry.spec.shows(skill, Disclosure::Public));
            if let Some(mcp) = &mut contract.mcp {
                mcp.tools = entry.tools(Disclosure::Public).map(|tool| json!(tool)).collect();
            }
            (contract.extended_skills, contract.pending_change) = (Vec::new(), None);
        }
        Match { score, contract }
    });
    Json(Page { items: found.collect(), next: None })
}
