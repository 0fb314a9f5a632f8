//! The admin API under `/api/v1`. Reading takes a read-only token, and changing an admin's.

mod access;
mod agents;
mod conformance;
mod messages;
mod operations;
mod receipts;

use std::sync::Arc;
use std::time::Duration;

use attache_transport::internal::{Body, read_body};
use axum::Router;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, State};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, BodyStream};
use hyper::body::{Body as _, Incoming};
use serde::de::DeserializeOwned;
use tower_service::Service;

use super::{error_response, problem_response};
use crate::access::{Operator, bearer};
use crate::problem::Problem;
use crate::{Gateway, Role};

const LARGEST_REQUEST: usize = 8 << 20;
const METRICS: &str = "/metrics";
const SESSIONS: &str = "/api/v1/sessions";

type Shared = State<Arc<Gateway>>;
type By = axum::Extension<Operator>;
type Answer<T> = Result<axum::Json<T>, Problem>;

pub(super) fn router(gateway: &Arc<Gateway>) -> Router {
    let unknown =
        |status, message: &str| Problem { status, code: "NotFoundError", message: message.into() };
    Router::new()
        .nest("/api/v1", conformance::routes())
        .nest(
            "/api/v1",
            agents::routes()
                .merge(access::routes())
                .merge(receipts::routes())
                .merge(messages::routes())
                .merge(operations::routes()),
        )
        .route(METRICS, axum::routing::get(operations::metrics))
        .fallback(move || async move { unknown(404, "the admin API has no such route") })
        .method_not_allowed_fallback(move || async move {
            unknown(405, "this route does not take that method")
        })
        .layer(DefaultBodyLimit::disable())
        .with_state(Arc::clone(gateway))
}

pub(super) async fn answer(
    gateway: &Gateway,
    mut router: Router,
    request: Request<Incoming>,
) -> Response<Body> {
    let (mut head, mut body) = request.into_parts();
    // Signing in checks its own credential, which may be the one-time code.
    if (&head.method, head.uri.path()) != (&Method::POST, SESSIONS) {
        match authorize(gateway, &head) {
            Ok(operator) => drop(head.extensions.insert(operator)),
            Err(problem) => return problem_response(&problem),
        }
    }
    let body = match read_body(&mut body, LARGEST_REQUEST, Duration::from_secs(15)).await {
        Ok(body) => axum::body::Body::from(body),
        Err(error) => return error_response(error),
    };
    // A change that has begun is finished and recorded, even if the operator's connection drops.
    let routed = gateway.loose_ends.spawn(router.call(Request::from_parts(head, body))).await;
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

fn authorize(gateway: &Gateway, head: &Parts) -> Result<Operator, Problem> {
    let operator = gateway.operator(bearer(&head.headers))?;
    let needed = match head.method {
        Method::GET | Method::HEAD if head.uri.path() == METRICS => Role::Metrics,
        Method::GET | Method::HEAD => Role::ReadOnly,
        _ => Role::Admin,
    };
    needed.check(&operator.name, operator.role).map(|()| operator)
}

impl Role {
    fn check(self, name: &str, held: Self) -> Result<(), Problem> {
        if held >= self {
            return Ok(());
        }
        let [held, needed] = [held, self].map(|role| serde_json::json!(role));
        let message = format!("the token {name:?} has the role {held}, and this needs {needed}");
        Err(Problem { status: 403, code: "PermissionDeniedError", message })
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> axum::response::Response {
        problem_response(&self).map(axum::body::Body::new)
    }
}

/// Axum's extractors, with failures in the API's own shape.
struct Input<T>(T);
struct Query<T>(T);
struct Name(String);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Input<T> {
    type Rejection = Problem;

    async fn from_request(request: axum::extract::Request, state: &S) -> Result<Self, Problem> {
        let json = axum::Json::from_request(request, state).await;
        json.map(|json| Self(json.0))
            .map_err(|refused: JsonRejection| Problem::invalid(refused.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let query = axum::extract::Query::from_request_parts(parts, state).await;
        query
            .map(|query| Self(query.0))
            .map_err(|refused: QueryRejection| Problem::invalid(refused.body_text()))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|refused: PathRejection| Problem::invalid(refused.body_text()))
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Paging {
    cursor: Option<String>,
    limit: Option<usize>,
}

impl Paging {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// The page of `items` that follows the cursor, in the order of their names.
    fn page<T>(&self, mut items: Vec<T>, name: impl Fn(&T) -> &str) -> attache_store::Page<T> {
        items.retain(|item| self.cursor.as_deref() < Some(name(item)));
        items.sort_by(|a, b| name(a).cmp(name(b)));
        let has_more = items.len() > self.limit();
        items.truncate(self.limit());
        attache_store::Page {
            next: items.last().filter(|_| has_more).map(|last| name(last).into()),
            items,
        }
    }
}
