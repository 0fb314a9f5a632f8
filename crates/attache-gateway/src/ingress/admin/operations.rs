//! Watching the gateway, backing it up, and rotating its signing key.

use std::path::PathBuf;

use attache_protocol::Timestamp;
use attache_protocol::card::Lint;
use axum::Json;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Api, By, Input, Query, Shared};
use crate::audit::record_change;
use crate::ingress::unreadable_records;
use crate::registry::pending_change;
use crate::settings::make_folder;
use crate::telemetry::{METRICS_MEDIA_TYPE, Period, Status, Traffic};

/// A scrape must be answered while the store hangs, since it is what reports that.
const STORE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

pub(super) fn routes(api: Api) -> Api {
    api.route(
        "POST /signing-key/rotate",
        "Sign with a new key, and show all the public keys",
        rotate_signing_key,
    )
    .route("GET /traffic", "Count calls, errors and the use of 0.3 over time", traffic)
    .route("POST /backups", "Write a backup of an SQLite store", back_up)
    .route("POST /lint", "Fetch a card and list what is wrong with it", lint)
}

async fn rotate_signing_key(services: Shared, by: By) -> Answer<serde_json::Value> {
    services.cards.signer.rotate(&by.name).await?;
    services.registry.forget_derived().await;
    Ok(Json(serde_json::json!(services.cards.signer.public_keys())))
}

pub(super) async fn metrics(services: Shared) -> impl IntoResponse {
    let entries = services.registry.all();
    let served = || entries.iter().filter(|it| !it.record.disabled && !it.state.runs_elsewhere);
    let replicas = served().flat_map(|entry| {
        entry.replicas().into_iter().map(|it| (entry.name.clone(), it.url, it.fault.is_none()))
    });
    let stored = async { tokio::join!(services.sinks.lag(), services.store.push_backlog()) };
    let (sink_lag, push_backlog) = tokio::time::timeout(STORE_TIMEOUT, stored).await.ok().unzip();
    let status = Status {
        agents_up: served().map(|entry| (entry.name.clone(), entry.is_up())).collect(),
        replicas_up: replicas.collect(),
        sink_lag: sink_lag.and_then(Result::ok).unwrap_or_default(),
        push_backlog: push_backlog.and_then(Result::ok),
        tiers: entries.iter().filter_map(|entry| entry.tier()).collect(),
        pending_changes: entries.iter().filter_map(|entry| pending_change(entry)).count(),
        is_writable: services.store.health().is_ok(),
        unreadable_records: unreadable_records(&services),
    };
    ([(CONTENT_TYPE, METRICS_MEDIA_TYPE)], services.telemetry.metrics_page(&status))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TrafficQuery {
    #[serde(default)]
    period: Period,
}

async fn traffic(services: Shared, by: By, Query(query): Query<TrafficQuery>) -> Answer<Traffic> {
    services.telemetry.traffic(by.team.as_deref(), query.period).await.map(Json)
}

#[derive(Serialize, JsonSchema)]
struct Backup {
    /// On the gateway's machine.
    path: PathBuf,
}

/// The gateway chooses the name, so that a token gives no way to write elsewhere.
async fn back_up(services: Shared, by: By) -> Answer<Backup> {
    let folder = services.data.join("backups");
    let name = format!("attache-{}.db", Timestamp::now().to_string().replace(':', ""));
    make_folder(&folder).await?;
    services.store.backup(&folder.join(&name)).await?;
    record_change(&services.store, &by.name, "store.backup", &name, None).await?;
    Ok(Json(Backup { path: std::path::absolute(folder).unwrap_or_default().join(name) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CardSource {
    /// A host, a base URL or a card's URL.
    url: String,
    bearer: Option<String>,
}

async fn lint(services: Shared, by: By, Input(source): Input<CardSource>) -> Answer<Lint> {
    services.agents.lint(&by, source.url, source.bearer).await.map(Json)
}
