//! Where requests come in: the A2A routes, MCP, the admin API and the console.
//!
//! Each turns a request into a call or a change, and the answer into a response. None of them
//! decides what a caller may do.

mod a2a;
mod admin;
mod card;
mod catalog;
mod console;
mod cors;
mod mcp;
mod upload;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use attache_store::Store;
use attache_transport::Limits;
use attache_transport::internal::{Body, Health, is_grpc};
use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use a2a::Addressee;
pub use admin::TaskSummary;
use mcp::Endpoint;

use crate::access::{Access, ConsoleSessions, Provider};
use crate::background::Background;
use crate::call::Calls;
use crate::manage::{AgentManager, KeyManager, Managers};
use crate::monitor::{Conformance, Monitor};
use crate::problem::{ErrorBody, Problem};
use crate::registry::{Cards, Registry};
use crate::settings::{Site, authority};
use crate::telemetry::{Sinks, Telemetry};

/// The parts that the routes use.
pub(crate) struct Services {
    pub(crate) calls: Arc<Calls>,
    pub(crate) agents: AgentManager,
    pub(crate) keys: KeyManager,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) conformance: Arc<Conformance>,
    pub(crate) access: Arc<Access>,
    pub(crate) console_sessions: ConsoleSessions,
    /// Where operators sign in, if the settings name that.
    pub(crate) provider: Option<Provider>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) search: Arc<crate::search::Search>,
    pub(crate) rules: Arc<crate::rules::Rules>,
    pub(crate) cards: Arc<Cards>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) sinks: Sinks,
    pub(crate) store: Store,
    pub(crate) site: Arc<Site>,
    pub(crate) limits: Limits,
    /// The data folder, for backups.
    pub(crate) data: PathBuf,
    pub(crate) background: Background,
}

impl Services {
    pub(crate) fn managers(&self) -> Managers<'_> {
        Managers { agents: &self.agents, keys: &self.keys, rules: &self.rules }
    }
}

/// What one listener offers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Serves {
    All,
    Calls,
    Admin,
}

pub(crate) struct Router {
    services: Arc<Services>,
    serves: Serves,
    admin: axum::Router,
    mcp: Arc<Endpoint>,
    health: Arc<Health>,
}

impl Router {
    pub(crate) fn new(
        services: Arc<Services>,
        serves: Serves,
        draining: &CancellationToken,
    ) -> Self {
        let watched = Arc::clone(&services);
        let health = Health::new(move || why_not_ready(&watched).is_none(), draining.clone());
        Self {
            admin: admin::router(&services),
            mcp: Endpoint::new(&services, draining),
            health,
            services,
            serves,
        }
    }

    pub(crate) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: SocketAddr,
    ) -> Response<Body> {
        let services = &self.services;
        let path = request.uri().path();
        let address = services.site.proxies.caller(peer.ip(), request.headers());
        match path {
            "/healthz" => return json_response(200, &json!({"status": "ok"})),
            "/readyz" => return readiness(services),
            "/.well-known/jwks.json" => {
                let mut response = json_response(200, &json!(services.cards.signer.public_keys()));
                response
                    .headers_mut()
                    .insert(CACHE_CONTROL, HeaderValue::from_static("public, max-age=300"));
                return response;
            }
            _ if Health::serves(path) => {
                return Box::pin(self.health.answer(request, address)).await;
            }
            _ => {}
        }
        let hosted = services.registry.at_host(authority(&request));
        let addressee = match (hosted, path.strip_prefix("/agents/")) {
            _ if self.serves == Serves::Admin => None,
            (Some(name), _) => Some(Addressee::Host(name)),
            (None, Some(rest)) => {
                Some(Addressee::Path(rest.split('/').next().unwrap_or_default().into()))
            }
            (None, None) => is_grpc(path).then_some(Addressee::Tenant),
        };
        let is_for_callers = addressee.is_some()
            || self.serves != Serves::Admin
                && (matches!(path, "/mcp" | "/mcp/" | "/.well-known/ai-catalog.json")
                    || path.starts_with(mcp::METADATA_PATH));
        let web_app = services.site.web_app(&request).filter(|_| is_for_callers).cloned();
        let mut response = match addressee {
            _ if let Some(answer) = web_app.as_ref().and_then(|_| cors::preflight(&request)) => {
                answer
            }
            Some(addressee) => a2a::answer(services, addressee, request, address).await,
            None if self.serves != Serves::Admin && matches!(path, "/mcp" | "/mcp/") => {
                Box::pin(mcp::answer(&self.mcp, request, address)).await
            }
            None if self.serves != Serves::Admin && path.starts_with(mcp::METADATA_PATH) => {
                mcp::metadata(services, &request)
            }
            None if self.serves != Serves::Admin && path == "/.well-known/ai-catalog.json" => {
                Box::pin(catalog::answer(services, request, address))
                    .await
                    .unwrap_or_else(error_response)
            }
            None if self.serves != Serves::Calls
                && let Some(file) = console::file(path) =>
            {
                services.site.check_own_origin(&request).map_or_else(error_response, |()| file)
            }
            None if self.serves != Serves::Calls
                && (path.starts_with("/api/") || path == "/metrics") =>
            {
                match services.site.check_own_origin(&request) {
                    Ok(()) => Box::pin(admin::answer(services, self.admin.clone(), request)).await,
                    Err(error) => error_response(error),
                }
            }
            None => error_response(Error::new(
                ErrorKind::AgentNotFound,
                "there is nothing here; an agent is at /agents/NAME/",
            )),
        };
        web_app.into_iter().for_each(|origin| cors::allow(origin, &mut response));
        response
    }
}

fn why_not_ready(services: &Services) -> Option<String> {
    if services.store.health().is_err() {
        return Some("the store cannot be written".into());
    }
    let jobs = services.background.failing_jobs();
    (!jobs.is_empty()).then(|| format!("a background job keeps failing: {}", jobs.join(", ")))
}

fn readiness(services: &Services) -> Response<Body> {
    if let Some(reason) = why_not_ready(services) {
        return json_response(503, &json!({"status": "unavailable", "reason": reason}));
    }
    // The other agents and callers are served, so this is no reason to take the gateway out.
    let mut ready = json!({"status": "ready"});
    if let count @ 1.. = unreadable_records(services) {
        ready["unreadableRecords"] = count.into();
    }
    json_response(200, &ready)
}

fn unreadable_records(services: &Services) -> usize {
    services.registry.unreadable_records()
        + services.access.unreadable_records()
        + services.rules.current().unreadable()
}

fn json_response(status: u16, json: &Value) -> Response<Body> {
    let mut response = Response::new(Body::from(json.to_string()));
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn problem_response(problem: &Problem) -> Response<Body> {
    let mut response = json_response(problem.status, &json!(ErrorBody { error: problem }));
    if problem.status == 401 {
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"attache\""));
    }
    response
}

/// The answer to a request whose body could not be read.
fn unread_body_response(error: Error) -> Response<Body> {
    if error.kind() != ErrorKind::ContentTypeNotSupported {
        return error_response(error);
    }
    let mut response = problem_response(&Problem { status: 415, ..error.into() });
    response.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    response
}

fn error_response(error: Error) -> Response<Body> {
    let wait = error.retry_after();
    let mut response = problem_response(&error.into());
    response.headers_mut().extend(wait.map(|wait| (RETRY_AFTER, wait.as_secs().into())));
    response
}
