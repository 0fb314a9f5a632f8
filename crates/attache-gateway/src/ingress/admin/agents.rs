//! The routes for agents and MCP servers.

use std::borrow::Cow;

use attache_store::{CardVersion, Page};
use axum::Json;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Answer, Api, By, Created, Done, Input, Name, Paging, Query, Shared};
use crate::problem::Problem;
use crate::registry::{
    Contract, Entry, PendingChange, contract, contract_for, manifest, pending_change,
};
use crate::settings::{
    AgentBody, Disclosure, NAME_PATTERN, shown_setting, with_nearest_key, with_weight,
};
use crate::tasks::open_tasks;

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /agents", "List agents and MCP servers by name", list)
        .route("POST /agents", "Add an agent or an MCP server", add)
        .route("GET /agents/{name}", "Show a contract", show)
        .route("PATCH /agents/{name}", "Change settings; null returns one to its default", update)
        .route(
            "GET /agents/{name}/settings",
            "Show the settings that are set, without secrets",
            settings,
        )
        .route("DELETE /agents/{name}", "Remove an agent; its receipts stay", remove)
        .route(
            "PUT /agents/{name}/replicas",
            "Add a replica, change its weight or remove it",
            set_replica,
        )
        .route("POST /agents/{name}/refresh", "Read the card and probe now", refresh)
        .route(
            "POST /agents/{name}/approve",
            "Approve the card, adopting a pending change",
            approve,
        )
        .route(
            "POST /agents/{name}/disable",
            "Refuse all calls but cancellations",
            set_disabled::<true>,
        )
        .route("POST /agents/{name}/enable", "Take calls again", set_disabled::<false>)
        .route("GET /agents/{name}/diff", "Show the pending change", diff)
        .route(
            "GET /agents/{name}/manifest",
            "Describe an agent within a budget of bytes",
            show_manifest,
        )
        .route("GET /agents/{name}/versions", "List the cards seen, newest first", versions)
}

async fn list(services: Shared, by: By, Query(paging): Query<Paging>) -> Json<Page<Contract>> {
    let (team, mut entries) = (by.team.as_deref(), services.registry.all());
    entries.retain(|entry| entry.spec.is_open_to(team));
    let Page { items, next } = paging.page(entries, |entry| &entry.name);
    Json(Page {
        items: items.iter().map(|entry| contract_for(team, entry, &services.site)).collect(),
        next,
    })
}

/// The fields of an [`AgentBody`], any of which may be null. A new agent may also have a `name`.
#[derive(Deserialize)]
#[serde(transparent)]
struct Fields<const IS_NEW: bool>(Map<String, Value>);

impl<const IS_NEW: bool> JsonSchema for Fields<IS_NEW> {
    fn schema_name() -> Cow<'static, str> {
        if IS_NEW { "NewAgent" } else { "AgentChange" }.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut spec = AgentBody::json_schema(generator).to_value();
        if IS_NEW {
            spec["properties"]["name"] =
                json!({"type": "string", "pattern": NAME_PATTERN, "maxLength": 64});
        }
        let fields = spec["properties"].as_object().into_iter().flatten();
        let or_null = |(name, schema): (&String, _)| {
            (name.clone(), json!({"anyOf": [schema, {"type": "null"}]}))
        };
        let (fields, required): (Map<_, _>, &[&str]) =
            (fields.map(or_null).collect(), if IS_NEW { &["url"] } else { &[] });
        json_schema!({"type": "object", "properties": fields, "required": required, "additionalProperties": false})
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Trial {
    /// Answer as if it had been added, and store nothing.
    #[serde(default)]
    dry_run: bool,
}

async fn add(
    services: Shared,
    by: By,
    Query(Trial { dry_run }): Query<Trial>,
    Input(Fields(mut fields)): Input<Fields<true>>,
) -> Result<Created<Contract>, Problem> {
    let invalid = |error: serde_json::Error| Problem::invalid(with_nearest_key(&error.to_string()));
    let name: Option<String> =
        serde_json::from_value(fields.remove("name").unwrap_or_default()).map_err(invalid)?;
    fields.retain(|_, value| !value.is_null());
    let spec: AgentBody = serde_json::from_value(fields.into()).map_err(invalid)?;
    let entry = match dry_run {
        true => services.agents.try_adding(&by, name.as_deref(), spec).await?,
        false => services.agents.add(&by, name.as_deref(), spec).await?,
    };
    Ok(Created(contract(&entry, &services.site)))
}

async fn show(services: Shared, by: By, Name(name): Name) -> Answer<Contract> {
    with_open_tasks(&services, &by, &*services.registry.require(&name)?).await
}

async fn with_open_tasks(services: &Shared, by: &By, entry: &Entry) -> Answer<Contract> {
    let mut contract = contract_for(by.team.as_deref(), entry, &services.site);
    // Without the store, the rest of the contract is still worth showing.
    if !contract.replicas.is_empty()
        && let Ok(open) = open_tasks(&services.calls.tasks, entry).await
    {
        for replica in &mut contract.replicas {
            replica.open_tasks =
                Some(open.iter().filter(|(_, at)| at.as_ref() == Some(&replica.url)).count());
        }
    }
    Ok(Json(contract))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReplicaChange {
    url: String,
    /// 1 unless given. 0 drains it.
    weight: Option<u32>,
    #[serde(default)]
    remove: bool,
    /// Settings to change with it. A new origin needs the agent's credential again.
    settings: Option<Fields<false>>,
}

async fn set_replica(
    services: Shared,
    by: By,
    Name(name): Name,
    Input(change): Input<ReplicaChange>,
) -> Answer<Contract> {
    let weight = (!change.remove).then(|| change.weight.unwrap_or(1));
    let patch = |old: &AgentBody| {
        let mut patch = change.settings.map(|fields| fields.0).unwrap_or_default();
        patch.insert("replicas".into(), json!(with_weight(old, &change.url, weight)?));
        Ok(patch)
    };
    with_open_tasks(&services, &by, &*services.agents.update(&by, &name, patch).await?).await
}

async fn update(
    services: Shared,
    by: By,
    Name(name): Name,
    Input(Fields(patch)): Input<Fields<false>>,
) -> Answer<Contract> {
    let entry = services.agents.update(&by, &name, |_| Ok(patch)).await?;
    Ok(Json(contract(&entry, &services.site)))
}

/// They have the names that a change takes, and the values that the record of changes shows.
async fn settings(services: Shared, Name(name): Name) -> Answer<Map<String, Value>> {
    let entry = services.registry.require(&name)?;
    let body = services.registry.stored_settings(&name, &entry.record)?.body()?;
    let (all, unset) = (json!(body), json!(AgentBody::default()));
    let given = all.as_object().into_iter().flatten().filter(|(name, it)| unset[*name] != **it);
    Ok(Json(given.map(|(name, value)| (name.clone(), shown_setting(name, value))).collect()))
}

async fn remove(services: Shared, by: By, Name(name): Name) -> Result<Done, Problem> {
    services.agents.remove(&by.name, &name).await.map(|()| Done)
}

async fn set_disabled<const IS_DISABLED: bool>(
    services: Shared,
    by: By,
    Name(name): Name,
) -> Answer<Contract> {
    let entry = services.agents.set_disabled(&by.name, &name, IS_DISABLED).await?;
    Ok(Json(contract(&entry, &services.site)))
}

async fn refresh(services: Shared, Name(name): Name) -> Answer<Contract> {
    let entry = services.monitor.refresh(services.registry.require(&name)?, true).await?;
    Ok(Json(contract(&entry, &services.site)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Approval {
    card_hash: Option<String>,
}

async fn approve(
    services: Shared,
    by: By,
    Name(name): Name,
    Query(approval): Query<Approval>,
) -> Answer<Contract> {
    let entry = services.agents.approve(&by.name, &name, approval.card_hash.as_deref()).await?;
    Ok(Json(contract(&entry, &services.site)))
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Diff {
    name: String,
    card_hash: Option<String>,
    pending_change: Option<PendingChange>,
}

async fn diff(services: Shared, Name(name): Name) -> Answer<Diff> {
    let pending_change = pending_change(&*services.registry.require(&name)?);
    Ok(Json(Diff { card_hash: services.registry.card_hash(&name), name, pending_change }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ManifestQuery {
    budget: Option<usize>,
    #[serde(default)]
    disclose: Disclosure,
}

async fn show_manifest(
    services: Shared,
    by: By,
    Name(name): Name,
    Query(query): Query<ManifestQuery>,
) -> Answer<Value> {
    let entry = services.registry.require(&name)?;
    let (every_right, budget) = (Default::default(), query.budget.unwrap_or(4096));
    let level =
        if by.manages(entry.spec.team.as_deref()) { query.disclose } else { Disclosure::Public };
    Ok(Json(manifest(&services.cards, &entry, level, &every_right, budget)?))
}

async fn versions(
    services: Shared,
    Name(name): Name,
    Query(paging): Query<Paging>,
) -> Answer<Page<CardVersion>> {
    services.registry.require(&name)?;
    paging.in_order(services.store.cards(&name).await?).map(Json)
}
