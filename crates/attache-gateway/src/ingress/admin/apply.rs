//! The route that applies a settings file's agents, keys, policy and rules.

use axum::Json;

use super::{Answer, Api, By, Input, Query, Shared};
use crate::manage::{self, ApplyOptions, Plan, Wanted};

pub(super) fn routes(api: Api) -> Api {
    api.route("POST /apply", "Make all of these changes or none, and show them", apply)
}

async fn apply(
    services: Shared,
    by: By,
    Query(options): Query<ApplyOptions>,
    Input(wanted): Input<Wanted>,
) -> Answer<Plan> {
    manage::apply(services.managers(), &by.name, &wanted, options).await.map(Json)
}
