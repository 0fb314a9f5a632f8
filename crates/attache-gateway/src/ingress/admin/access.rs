//! The routes for keys, operators, the policy and the record of changes.

use attache_store::{Change, Kind, Page};
use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::input::Object;
use super::{Answer, Api, By, Created, Done, Input, Name, Paging, Query, Shared};
use crate::access::{KeyInfo, OperatorInfo, Role};
use crate::manage::{self, NewSecret};
use crate::problem::Problem;
use crate::settings::{NAME_PATTERN, Policy, Rights};

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /keys", "List callers' keys", list_keys)
        .route("POST /keys", "Make a key, which is shown once", create_key)
        .route("DELETE /keys/{name}", "Revoke a key", revoke_key)
        .route("POST /keys/{name}/rotate", "Replace a key, keeping its caller's tasks", rotate_key)
        .route("GET /operators", "List operators", list_operators)
        .route("POST /operators", "Make an operator's token, which is shown once", create_operator)
        .route("DELETE /operators/{name}", "Revoke an operator's token", revoke_operator)
        .route("GET /policy", "Show the policy for all callers", show_policy)
        .route("PUT /policy", "Replace that policy", set_policy)
        .route("GET /changes", "List who changed what, newest first", changes)
}

async fn list_keys(services: Shared, Query(paging): Query<Paging>) -> Answer<Page<KeyInfo>> {
    let mut page = paging.page(services.keys.secrets(Kind::Key).await?, |key: &KeyInfo| &key.name);
    for key in &mut page.items {
        if let Some(quota) = key.rights.quota {
            key.quota_used = Some(services.store.quota_used(quota.period_of(&key.name)).await?);
        }
    }
    Ok(Json(page))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewKey {
    #[schemars(regex(pattern = NAME_PATTERN), length(max = 64))]
    name: String,
    #[serde(default)]
    rights: Object<Rights>,
}

async fn create_key(
    services: Shared,
    by: By,
    Input(new): Input<NewKey>,
) -> Result<Created<NewSecret>, Problem> {
    Ok(Created(services.keys.create_key(&by.name, &new.name, new.rights.0).await?))
}

async fn rotate_key(services: Shared, by: By, Name(name): Name) -> Answer<NewSecret> {
    services.keys.rotate_key(&by.name, &name).await.map(Json)
}

async fn revoke_key(services: Shared, by: By, Name(name): Name) -> Result<Done, Problem> {
    services.keys.revoke(&by.name, Kind::Key, &name).await.map(|()| Done)
}

async fn list_operators(
    services: Shared,
    Query(paging): Query<Paging>,
) -> Answer<Page<OperatorInfo>> {
    Ok(Json(
        paging.page(services.keys.secrets(Kind::Operator).await?, |operator: &OperatorInfo| {
            &operator.name
        }),
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewOperator {
    #[schemars(regex(pattern = NAME_PATTERN), length(max = 64))]
    name: String,
    role: Role,
}

async fn create_operator(
    services: Shared,
    by: By,
    Input(new): Input<NewOperator>,
) -> Result<Created<NewSecret>, Problem> {
    Ok(Created(services.keys.create_operator(&by.name, &new.name, new.role).await?))
}

async fn revoke_operator(services: Shared, by: By, Name(name): Name) -> Result<Done, Problem> {
    services.keys.revoke(&by.name, Kind::Operator, &name).await.map(|()| Done)
}

async fn show_policy(services: Shared) -> Json<std::sync::Arc<Policy>> {
    Json(services.registry.policy())
}

async fn set_policy(services: Shared, by: By, Input(policy): Input<Policy>) -> Answer<Policy> {
    manage::set_policy(&services.store, &services.registry, &by.name, &policy)
        .await
        .map(|()| Json(policy))
}

async fn changes(services: Shared, Query(paging): Query<Paging>) -> Answer<Page<Change>> {
    Ok(Json(services.store.changes(paging.cursor.as_deref(), paging.limit()).await?))
}
