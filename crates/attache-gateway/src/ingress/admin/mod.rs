//! The admin API under `/api/v1`. `roles` says who may use each route, and `scope` on what a team may.

mod access;
mod agents;
mod apply;
mod conformance;
mod input;
mod messages;
mod openapi;
mod operations;
mod paging;
mod receipts;
mod roles;
mod rule_trial;
mod rules;
mod scope;
mod search;
mod sessions;
mod tasks;
mod teams;

use std::sync::Arc;

use attache_transport::internal::{Body, read_request};
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, BodyStream};
use hyper::body::{Body as _, Incoming};
use tower_service::Service;

use input::{Input, Name, Query};
use openapi::Api;
use paging::Paging;
pub use tasks::TaskSummary;

use super::{Services, error_response, problem_response, unread_body_response};
use crate::access::{Operator, bearer};
use crate::problem::Problem;

const MAX_REQUEST_BYTES: usize = 8 << 20;
/// Its body is read before anyone is known.
const LARGEST_SIGN_IN: usize = 8192;
const BASE: &str = "/api/v1";
const METRICS: &str = "/metrics";
const SESSIONS: &str = "/api/v1/sessions";
/// Its credential is in a header, so it needs no body.
const LARGEST_FOR_A_SESSION: usize = 1024;

type Shared = State<Arc<Services>>;
type By = axum::Extension<Operator>;
type Answer<T> = Result<axum::Json<T>, Problem>;

pub(super) fn router(services: &Arc<Services>) -> Router {
    let unknown =
        |status, message: &str| Problem { status, code: "NotFoundError", message: message.into() };
    let all = [
        agents::routes,
        apply::routes,
        conformance::routes,
        messages::routes,
        tasks::routes,
        access::routes,
        rules::routes,
        rule_trial::routes,
        receipts::routes,
        search::routes,
        sessions::routes,
        teams::routes,
        operations::routes,
    ];
    let Api { router, routes } = all.into_iter().fold(Api::default(), |api, add| add(api));
    let routes = Arc::new(routes);
    let description = move || async move { axum::Json(openapi::description(&routes)) };
    Router::new()
        .nest(BASE, router.route("/openapi.json", axum::routing::get(description)))
        .route(METRICS, axum::routing::get(operations::metrics))
        .fallback(move || async move {
            unknown(404, "the admin API has no such route; see /api/v1/openapi.json")
        })
        .method_not_allowed_fallback(move || async move {
            unknown(405, "this route does not take that method; see /api/v1/openapi.json")
        })
        .layer(DefaultBodyLimit::disable())
        .with_state(Arc::clone(services))
}

pub(super) async fn answer(
    services: &Services,
    mut router: Router,
    request: Request<Incoming>,
) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    let is_sign_in = sessions::is_open_to_all(&head.method, head.uri.path());
    if !is_sign_in {
        match authorize(services, &head).await {
            Ok(operator) => drop(head.extensions.insert(operator)),
            Err(problem) => return problem_response(&problem),
        }
    }
    let largest = match head.uri.path() {
        SESSIONS => LARGEST_FOR_A_SESSION,
        _ if is_sign_in => LARGEST_SIGN_IN,
        _ => MAX_REQUEST_BYTES,
    };
    let body = match read_request(&head.headers, body, largest, None).await {
        Ok(body) => axum::body::Body::from(body),
        Err(error) => return unread_body_response(error),
    };
    // A change that has begun is finished and recorded, even if the operator's connection drops.
    let routed =
        services.background.spawn_to_finish(router.call(Request::from_parts(head, body))).await;
    let Ok(Ok(response)) = routed else {
        return error_response(crate::problem::internal(
            "the request failed; see the gateway's log",
        ));
    };
    let (mut head, body) = response.into_parts();
    head.headers.insert(http::header::CACHE_CONTROL, http::HeaderValue::from_static("no-store"));
    let body = match body.size_hint().exact() {
        Some(_) => body.collect().await.map(|whole| whole.to_bytes()).unwrap_or_default().into(),
        None => Body::stream(BodyStream::new(body).filter_map(async |frame| frame.ok())),
    };
    Response::from_parts(head, body)
}

async fn authorize(services: &Services, head: &Parts) -> Result<Operator, Problem> {
    let (operator, path) =
        (services.console_sessions.operator(bearer(&head.headers)).await?, head.uri.path());
    roles::check(&head.method, path, &operator.name, operator.role)?;
    if let Some(team) = &operator.team {
        scope::check(services, &head.method, path, team).await?;
    }
    Ok(operator)
}

impl IntoResponse for Problem {
    fn into_response(self) -> axum::response::Response {
        problem_response(&self).map(axum::body::Body::new)
    }
}

struct Created<T>(T);
struct Done;

impl<T: serde::Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> axum::response::Response {
        (http::StatusCode::CREATED, axum::Json(self.0)).into_response()
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> axum::response::Response {
        http::StatusCode::NO_CONTENT.into_response()
    }
}
