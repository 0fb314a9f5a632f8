//! Signing in, watching the gateway, and backing it up.

use std::path::PathBuf;

use attache_protocol::Timestamp;
use attache_protocol::card::Lint;
use axum::Json;
use axum::response::IntoResponse;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Api, By, Input, Query, Shared};
use crate::Role;
use crate::access::{Session, bearer};
use crate::gateway::make_folder;
use crate::telemetry::{METRICS_MEDIA_TYPE, Period, Traffic};

pub(super) fn routes(api: Api) -> Api {
    api.route("POST /sessions", "Get a token that stands for this one for twelve hours", sign_in)
        .route("GET /traffic", "Count calls, errors and the use of 0.3 over time", traffic)
        .route("POST /backups", "Write a backup of an SQLite store", back_up)
        .route("POST /lint", "Fetch a card and list what is wrong with it", lint)
}

async fn sign_in(gateway: Shared, headers: HeaderMap) -> Answer<Session> {
    let session = gateway.sign_in(bearer(&headers).unwrap_or_default())?;
    Role::ReadOnly.check(&session.name, session.role).map(|()| Json(session))
}

pub(super) async fn metrics(gateway: Shared) -> impl IntoResponse {
    ([(CONTENT_TYPE, METRICS_MEDIA_TYPE)], gateway.metrics_page())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TrafficQuery {
    #[serde(default)]
    period: Period,
}

async fn traffic(gateway: Shared, Query(query): Query<TrafficQuery>) -> Answer<Traffic> {
    gateway.traffic(query.period).await.map(Json)
}

#[derive(Serialize, JsonSchema)]
struct Backup {
    /// On the gateway's machine.
    path: PathBuf,
}

/// The gateway chooses the name, so that a token gives no way to write elsewhere.
async fn back_up(gateway: Shared, by: By) -> Answer<Backup> {
    let folder = gateway.settings.data.join("backups");
    let name = format!("attache-{}.db", Timestamp::now().to_string().replace(':', ""));
    make_folder(&folder)?;
    gateway.store.backup(&folder.join(&name)).await?;
    gateway.record_change(&by.name, "store.backup", &name, None).await?;
    Ok(Json(Backup { path: std::path::absolute(folder).unwrap_or_default().join(name) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CardSource {
    /// A host, a base URL or a card's URL.
    url: String,
    bearer: Option<String>,
}

async fn lint(gateway: Shared, Input(source): Input<CardSource>) -> Answer<Lint> {
    gateway.lint_card(source.url, source.bearer).await.map(Json)
}
