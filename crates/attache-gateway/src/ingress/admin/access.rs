//! The routes for keys, operators, the policy and the record of changes.

use attache_protocol::Timestamp;
use attache_store::{Change, Kind, Page};
use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::input::Object;
use super::{Answer, Api, By, Created, Done, Input, Name, Paging, Query, Shared};
use crate::access::{KeyInfo, OperatorInfo};
use crate::manage::{self, NewSecret};
use crate::problem::Problem;
use crate::settings::{Expiry, KeyBody, NAME_PATTERN, Policy, Rights, Role, with_nearest_key};

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /keys", "List callers' keys", list_keys)
        .route("POST /keys", "Make a key, which is shown once", create_key)
        .route(
            "PATCH /keys/{name}",
            "Change a key and keep its secret; null returns a field to its default",
            update_key,
        )
        .route("DELETE /keys/{name}", "Revoke a key", revoke_key)
        .route("POST /keys/{name}/rotate", "Replace a key, keeping its caller's tasks", rotate_key)
        .route("GET /operators", "List operators", list_operators)
        .route("POST /operators", "Make an operator's token, which is shown once", create_operator)
        .route("DELETE /operators/{name}", "Revoke an operator's token", revoke_operator)
        .route("GET /policy", "Show the policy for all callers", show_policy)
        .route("PUT /policy", "Replace that policy", set_policy)
        .route("GET /changes", "List who changed what, newest first", changes)
}

async fn list_keys(
    services: Shared,
    by: By,
    Query(paging): Query<Paging>,
) -> Answer<Page<KeyInfo>> {
    let (mut keys, uses) =
        (services.keys.secrets::<KeyInfo>(Kind::Key).await?, services.telemetry.key_uses().await?);
    keys.retain(|key| by.manages(key.team.as_deref()));
    let mut page = paging.page(keys, |key| &key.name);
    for key in &mut page.items {
        key.last_used = uses.get(&key.name).copied();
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
    team: Option<String>,
    /// A time, or a length such as `90d`.
    expires: Option<Expiry>,
}

async fn create_key(
    services: Shared,
    by: By,
    Input(new): Input<NewKey>,
) -> Result<Created<NewSecret>, Problem> {
    let body = KeyBody {
        rights: new.rights.0,
        team: new.team,
        expires: new.expires.map(|it| it.0),
        secret: None,
    };
    Ok(Created(services.keys.create_key(&by, &new.name, body).await?))
}

/// Any of a key's rights, its `team`, and when it `expires`.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct KeyChange(Map<String, Value>);

async fn update_key(
    services: Shared,
    by: By,
    Name(name): Name,
    Input(KeyChange(mut patch)): Input<KeyChange>,
) -> Answer<KeyInfo> {
    let invalid = |error: serde_json::Error| Problem::invalid(with_nearest_key(&error.to_string()));
    if patch.contains_key("secret") {
        return Err(Problem::invalid("a key gets a new secret by `attache key rotate`"));
    }
    if let Some(given) = patch.get_mut("expires") {
        *given = json!(Option::<Expiry>::deserialize(&*given).map_err(invalid)?);
    }
    let changed = |old: &KeyBody| {
        let mut fields = json!(old).as_object().cloned().unwrap_or_default();
        fields.extend(patch.clone());
        fields.retain(|_, value| !value.is_null());
        serde_json::from_value(fields.into()).map_err(invalid)
    };
    services.keys.update_key(&by, &name, changed).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rotation {
    /// How long the old key goes on working, such as `1h`.
    grace: Option<String>,
}

async fn rotate_key(
    services: Shared,
    by: By,
    Name(name): Name,
    Query(rotation): Query<Rotation>,
) -> Answer<NewSecret> {
    let grace = rotation
        .grace
        .map(|text| text.parse())
        .transpose()
        .map_err(|why: String| Problem::invalid(why))?;
    services.keys.rotate_key(&by.name, &name, grace).await.map(Json)
}

async fn revoke_key(services: Shared, by: By, Name(name): Name) -> Result<Done, Problem> {
    services.keys.revoke(&by.name, Kind::Key, &name).await.map(|()| Done)
}

async fn list_operators(
    services: Shared,
    by: By,
    Query(paging): Query<Paging>,
) -> Answer<Page<OperatorInfo>> {
    let mut operators = services.keys.secrets::<OperatorInfo>(Kind::Operator).await?;
    operators.retain(|operator| by.manages(operator.team.as_deref()));
    Ok(Json(paging.page(operators, |operator| &operator.name)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewOperator {
    #[schemars(regex(pattern = NAME_PATTERN), length(max = 64))]
    name: String,
    role: Role,
    team: Option<String>,
    /// A time, or a length such as `90d`.
    expires: Option<Expiry>,
}

async fn create_operator(
    services: Shared,
    by: By,
    Input(new): Input<NewOperator>,
) -> Result<Created<NewSecret>, Problem> {
    let NewOperator { name, role, team, expires } = new;
    let info = OperatorInfo {
        name,
        created: Timestamp::now(),
        role,
        team,
        expires: expires.map(|it| it.0),
    };
    Ok(Created(services.keys.create_operator(&by, info).await?))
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

async fn changes(services: Shared, by: By, Query(paging): Query<Paging>) -> Answer<Page<Change>> {
    Ok(Json(
        services
            .store
            .changes_of(by.team.clone(), paging.cursor.as_deref(), paging.limit())
            .await?,
    ))
}
