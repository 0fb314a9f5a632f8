//! The routes for conformance runs.

use attache_check::conformance::Report;
use axum::Json;

use super::{Answer, Api, By, Input, Name, Shared};
use crate::monitor::CheckOrder;

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /agents/{name}/check", "Show the last conformance report", latest).route(
        "POST /agents/{name}/check",
        "Run the conformance checks",
        run,
    )
}

async fn latest(services: Shared, Name(name): Name) -> Answer<Report> {
    Ok(Json(services.conformance.latest_check(&name).await?))
}

async fn run(
    services: Shared,
    by: By,
    Name(name): Name,
    Input(order): Input<CheckOrder>,
) -> Answer<Report> {
    Ok(Json(services.conformance.check_agent(&by.name, &name, order).await?))
}
