//! A request to an agent, in any of the six dialects.

use std::net::IpAddr;
use std::sync::Arc;

use attache_protocol::ErrorKind;
use attache_transport::internal::{
    Body, Inbound, Share, address_group, is_card_path, receive_with,
};
use http::{Request, Response};
use hyper::body::Incoming;

use super::{Services, card, error_response, upload};
use crate::access::{KEY_HEADER, KEY_PREFIX, bearer};
use crate::call::{CallKind, CallResult, InboundCall, Origin};
use crate::settings::authority;

/// Under an agent's path, this is the same agent with a card that has no gRPC interface.
const HTTP_ONLY: &str = "/http";
/// How much is read of an unauthenticated request's body: enough to refuse it in its own dialect.
const UNAUTHENTICATED_BYTES: usize = 64 << 10;

/// How a request says which agent it is for.
pub(super) enum Addressee {
    Path(String),
    Host(String),
    /// gRPC has one path for all, and names the agent in the request.
    Tenant,
}

pub(super) async fn answer(
    services: &Arc<Services>,
    addressee: Addressee,
    request: Request<Incoming>,
    address: IpAddr,
) -> Response<Body> {
    let by_host = matches!(addressee, Addressee::Host(_));
    let (name, mut mount) = match addressee {
        Addressee::Path(name) => {
            let mount = "/agents/".len() + name.len();
            (Some(name), mount)
        }
        Addressee::Host(name) => (Some(name), 0),
        Addressee::Tenant => (None, 0),
    };
    let rest = request.uri().path()[mount..].strip_prefix(HTTP_ONLY);
    let view = if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) {
        mount += HTTP_ONLY.len();
        services.site.http_view(&request, by_host)
    } else {
        services.site.view(authority(&request), by_host)
    };
    let origin = services.site.check_origin(&request, by_host);
    if let Some(name) =
        name.as_ref().filter(|_| is_card_path(request.method(), &request.uri().path()[mount..]))
    {
        let card =
            async { origin.and(card::answer(services, name, &view, &request, address).await) };
        return Box::pin(card).await.unwrap_or_else(error_response);
    }

    let forwards =
        |name: &str| services.registry.get(name).is_some_and(|entry| entry.spec.forwards());
    // Until the tenant is read, `Authorization` might be meant for the agent.
    let mut identity = match origin {
        Ok(()) => {
            services
                .access
                .identify(request.headers(), address, name.as_deref().is_none_or(forwards))
                .await
        }
        Err(error) => Err(error),
    };
    let may_be_for_gateway = name.is_none()
        && !request.headers().contains_key(KEY_HEADER)
        && !bearer(request.headers()).is_some_and(|token| token.starts_with(KEY_PREFIX));
    let gateway_identity = match &identity {
        Err(error) if error.kind() != ErrorKind::Unauthenticated => None,
        _ if may_be_for_gateway => {
            Some(services.access.identify(request.headers(), address, false).await)
        }
        _ => None,
    };
    let mut limits = services.limits;
    let caller = match (&gateway_identity, &identity) {
        (Some(Ok(known)), _) | (_, Ok(known)) => Some(known.caller.holder),
        _ => None,
    };
    if caller.is_none() {
        limits.message_bytes = limits.message_bytes.min(UNAUTHENTICATED_BYTES);
    }
    let read = || receive_with(request, mount, &limits, caller.map(Share::of).unwrap_or_default());
    let Inbound { responder, mut call, request, share, json } =
        match upload::counted(&services.calls.tasks.capacity, caller, read).await {
            Ok(inbound) => inbound,
            Err(refusal) => return error_response(refusal),
        };
    call.set_received_body(json);
    let agent = name.unwrap_or_else(|| responder.tenant().to_owned());
    if let Some(gateway_identity) = gateway_identity.filter(|_| !forwards(&agent)) {
        identity = gateway_identity;
    }
    if identity.is_err()
        && let Err(rate_limited) = services.access.failed_logins.count(address_group(address))
    {
        return responder.respond(&call, Err(rate_limited));
    }
    let (notes, origin, operation) =
        (call.notes_only(), Origin::Caller(responder.dialect().into()), responder.operation());
    let (kind, body) =
        (CallKind::Agent { operation, request, answer_within: None }, Some(Arc::new(share)));
    let answer =
        services.calls.run(InboundCall { agent, view, identity, call, origin, body, kind });
    let reply = responder.within_deadline(answer).await.and_then(CallResult::of_agent);
    responder.respond(&notes, reply)
}
