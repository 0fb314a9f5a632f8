use std::sync::Arc;

use attache_store::{Change, Kind, Page};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use http::StatusCode;
use serde::Deserialize;

use super::{Answer, By, Input, Name, Paging, Query, Shared};
use crate::problem::Problem;
use crate::{Gateway, KeyInfo, NewSecret, OperatorInfo, Policy, Rights, Role};

type Created = Result<(StatusCode, Json<NewSecret>), Problem>;

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/keys", get(list_keys).post(create_key))
        .route("/keys/{name}", delete(revoke_key))
        .route("/keys/{name}/rotate", post(rotate_key))
        .route("/operators", get(list_operators).post(create_operator))
        .route("/operators/{name}", delete(revoke_operator))
        .route("/policy", get(show_policy).put(set_policy))
        .route("/changes", get(changes))
}

async fn list_keys(gateway: Shared, Query(paging): Query<Paging>) -> Answer<Page<KeyInfo>> {
    Ok(Json(paging.page(gateway.secrets(Kind::Key).await?, |key: &KeyInfo| &key.name)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewKey {
    name: String,
    #[serde(default)]
    rights: Rights,
}

async fn create_key(gateway: Shared, by: By, Input(new): Input<NewKey>) -> Created {
    Ok((StatusCode::CREATED, Json(gateway.create_key(&by.name, &new.name, new.rights).await?)))
}

async fn rotate_key(gateway: Shared, by: By, Name(name): Name) -> Answer<NewSecret> {
    gateway.rotate_key(&by.name, &name).await.map(Json)
}

async fn revoke_key(gateway: Shared, by: By, Name(name): Name) -> Result<StatusCode, Problem> {
    gateway.revoke(&by.name, Kind::Key, &name).await.map(|()| StatusCode::NO_CONTENT)
}

async fn list_operators(
    gateway: Shared,
    Query(paging): Query<Paging>,
) -> Answer<Page<OperatorInfo>> {
    Ok(Json(
        paging
            .page(gateway.secrets(Kind::Operator).await?, |operator: &OperatorInfo| &operator.name),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewOperator {
    name: String,
    role: Role,
}

async fn create_operator(gateway: Shared, by: By, Input(new): Input<NewOperator>) -> Created {
    Ok((StatusCode::CREATED, Json(gateway.create_operator(&by.name, &new.name, new.role).await?)))
}

async fn revoke_operator(gateway: Shared, by: By, Name(name): Name) -> Result<StatusCode, Problem> {
    gateway.revoke(&by.name, Kind::Operator, &name).await.map(|()| StatusCode::NO_CONTENT)
}

async fn show_policy(gateway: Shared) -> Json<Arc<Policy>> {
    Json(gateway.access.policy())
}

async fn set_policy(gateway: Shared, by: By, Input(policy): Input<Policy>) -> Answer<Policy> {
    gateway.set_policy(&by.name, &policy).await.map(|()| Json(policy))
}

async fn changes(gateway: Shared, Query(paging): Query<Paging>) -> Answer<Page<Change>> {
    Ok(Json(gateway.store.changes(paging.cursor.as_deref(), paging.limit()).await?))
}
