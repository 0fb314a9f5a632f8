//! The routes by which operators sign in and out.

use axum::Json;
use http::{HeaderMap, Method};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Api, BASE, Done, Input, SESSIONS, Shared, roles};
use crate::access::{ConsoleSession, Operator, Proof, Provider, SignInStart, bearer};
use crate::audit::{change, of_team};
use crate::problem::Problem;

pub(super) fn routes(api: Api) -> Api {
    api.route("POST /sessions", "Get a token that stands for this one for twelve hours", sign_in)
        .route("DELETE /sessions", "End the session whose token this is", sign_out)
        .public_route(
            "GET /sign-in",
            "Say whether operators can sign in at an identity provider",
            offer,
        )
        .public_route(
            "POST /sign-in",
            "Begin to sign in there; without a redirectUri, by the device flow",
            begin,
        )
        .public_route(
            "POST /sign-in/finish",
            "Get the session, once the person has signed in",
            finish,
        )
}

/// These check their own credential, or need none.
pub(super) fn is_open_to_all(method: &Method, path: &str) -> bool {
    (method, path) == (&Method::POST, SESSIONS)
        || matches!(path.strip_prefix(BASE), Some("/sign-in" | "/sign-in/finish"))
}

async fn sign_in(services: Shared, headers: HeaderMap) -> Answer<ConsoleSession> {
    let may = |it: &Operator| roles::check(&Method::POST, SESSIONS, &it.name, it.role);
    services.console_sessions.sign_in(bearer(&headers).unwrap_or_default(), may).await.map(Json)
}

async fn sign_out(services: Shared, headers: HeaderMap) -> Result<Done, Problem> {
    services.console_sessions.sign_out(bearer(&headers).unwrap_or_default()).await?;
    Ok(Done)
}

#[derive(Serialize, JsonSchema)]
struct SignInOffer {
    available: bool,
}

async fn offer(services: Shared) -> Json<SignInOffer> {
    Json(SignInOffer { available: services.provider.is_some() })
}

fn provider(services: &Shared) -> Result<&Provider, Problem> {
    let absent = || {
        Problem::conflict("this gateway has no [sign-in] in its settings; use an operator's token")
    };
    services.provider.as_ref().ok_or_else(absent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Wish {
    redirect_uri: Option<String>,
}

async fn begin(services: Shared, Input(wish): Input<Wish>) -> Answer<SignInStart> {
    Ok(Json(provider(&services)?.begin(wish.redirect_uri.as_deref()).await?))
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SignInProgress {
    /// Null while a device login waits for its person.
    session: Option<ConsoleSession>,
    /// Wait five seconds longer between tries from now on.
    slow_down: bool,
}

async fn finish(services: Shared, Input(proof): Input<Proof>) -> Answer<SignInProgress> {
    let (operator, slow_down) = provider(&services)?.finish(proof).await?;
    let Some(operator) = operator else {
        return Ok(Json(SignInProgress { session: None, slow_down }));
    };
    let role = serde_json::to_string(&operator.role).ok();
    let change = change(&operator.name, "operator.sign-in", &operator.name, role, Vec::new());
    services.store.record_change(&of_team(operator.team.as_deref(), change)).await?;
    Ok(Json(SignInProgress {
        session: Some(services.console_sessions.begin_for(operator).await?),
        slow_down,
    }))
}
