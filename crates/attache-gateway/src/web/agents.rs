//! Requests to an agent: for its card, or a call.

use std::net::SocketAddr;
use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::{Body, Inbound, is_card_path, receive};
use http::header::VARY;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;

use super::site::authority;
use super::{Entrance, error_response};
use crate::Gateway;
use crate::access::{KEY_HEADER, KEY_PREFIX, bearer};
use crate::pipeline::{Arrival, no_such_agent};

/// All that is read of a stranger's body: enough to refuse it in its own dialect.
const STRANGER_BYTES: usize = 64 << 10;

/// How a request says which agent it is for.
pub(super) enum Addressee {
    Path(String),
    Host(String),
    /// gRPC has one path for all, and names the agent in the request.
    Tenant,
}

pub(super) async fn answer(
    gateway: &Arc<Gateway>,
    addressee: Addressee,
    request: Request<Incoming>,
    peer: SocketAddr,
) -> Response<Body> {
    let by_host = matches!(addressee, Addressee::Host(_));
    let (name, mount) = match addressee {
        Addressee::Path(name) => {
            let mount = "/agents/".len() + name.len();
            (Some(name), mount)
        }
        Addressee::Host(name) => (Some(name), 0),
        Addressee::Tenant => (None, 0),
    };
    let entrance = gateway.site.entrance(authority(&request), by_host);
    let origin = gateway.site.check_origin(&request, by_host);
    if let Some(name) =
        name.as_ref().filter(|_| is_card_path(request.method(), &request.uri().path()[mount..]))
    {
        let card = async { origin.and(card(gateway, name, &entrance, &request).await) };
        return Box::pin(card).await.unwrap_or_else(error_response);
    }

    let forwards =
        |name: &str| gateway.registry.get(name).is_some_and(|entry| entry.spec.forward_auth);
    // Until the tenant is read, `Authorization` might be meant for the agent.
    let mut identity = match origin {
        Ok(()) => gateway.identify(request.headers(), name.as_deref().is_none_or(forwards)).await,
        Err(error) => Err(error),
    };
    let may_be_ours = name.is_none()
        && !request.headers().contains_key(KEY_HEADER)
        && !bearer(request.headers()).is_some_and(|token| token.starts_with(KEY_PREFIX));
    let as_ours = match &identity {
        Err(error) if error.kind() != ErrorKind::Unauthenticated => None,
        _ if may_be_ours => Some(gateway.identify(request.headers(), false).await),
        _ => None,
    };
    let mut limits = gateway.settings.limits();
    if identity.is_err() && as_ours.as_ref().is_none_or(Result::is_err) {
        limits.message_bytes = limits.message_bytes.min(STRANGER_BYTES);
    }
    let Inbound { responder, call, request, share: _share } =
        receive(request, mount, &limits).await;
    let agent = name.unwrap_or_else(|| responder.tenant().to_owned());
    if let Some(as_ours) = as_ours.filter(|_| !forwards(&agent)) {
        identity = as_ours;
    }
    if identity.is_err()
        && let Err(flood) = gateway.access.failed_logins.count(peer.ip())
    {
        return responder.respond(&call, Err(flood));
    }
    let (notes, inbound, operation) =
        (call.notes_only(), responder.dialect().into(), responder.operation());
    let reply = gateway
        .call(Arrival { agent, entrance, identity, call, inbound, operation, request })
        .await;
    responder.respond(&notes, reply)
}

async fn card(
    gateway: &Gateway,
    name: &str,
    entrance: &Entrance,
    request: &Request<Incoming>,
) -> Result<Response<Body>, Error> {
    let entry = gateway.registry.get(name);
    let (forwards, is_public) = entry
        .as_ref()
        .map_or((false, false), |entry| (entry.spec.forward_auth, entry.spec.public_card));
    let headers = request.headers();
    let has_credential =
        [KEY_HEADER, "authorization", "x-api-key"].iter().any(|name| headers.contains_key(*name));
    let has_own_credential = headers.contains_key(KEY_HEADER) || has_credential && !forwards;
    let entry = match gateway.identify(headers, forwards).await {
        Ok(identity) if !is_public => gateway.visible_agent(name, &identity, &mut None).await?,
        Err(error) if !is_public || has_own_credential => return Err(error),
        _ => gateway.ensure_card(entry.ok_or_else(|| no_such_agent(name))?).await,
    };
    let is_shared = is_public || gateway.site.allows_anonymous && !has_credential;
    let caching = if is_shared { "public, max-age=60" } else { "private, max-age=60" };
    let mut response = gateway.served_card(&entry, entrance)?.respond(request, caching);
    response
        .headers_mut()
        .insert(VARY, HeaderValue::from_static("A2A-Version, Authorization, Attache-Key"));
    Ok(response)
}
