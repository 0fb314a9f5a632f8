use std::sync::Arc;

use attache_check::conformance::Report;
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;

use super::{Answer, By, Name, Shared};
use crate::Gateway;
use crate::problem::Problem;
use crate::registry::CheckOrder;

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new().route("/agents/{name}/check", get(latest).post(run))
}

async fn latest(gateway: Shared, Name(name): Name) -> Answer<Report> {
    Ok(Json(gateway.latest_check(&name).await?))
}

/// The body is a [`CheckOrder`], or empty.
async fn run(gateway: Shared, by: By, Name(name): Name, body: Bytes) -> Answer<Report> {
    let order: CheckOrder = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|error| Problem::invalid(error.to_string()))?;
    Ok(Json(gateway.check_agent(&by.name, &name, order).await?))
}
