//! A request for an agent's card.

use std::net::IpAddr;

use attache_protocol::Error;
use attache_transport::internal::Body;
use http::header::VARY;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;

use super::Services;
use crate::access::{KEY_HEADER, has_credential};
use crate::call::no_such_agent;
use crate::settings::CardView;

pub(super) async fn answer(
    services: &Services,
    name: &str,
    view: &CardView,
    request: &Request<Incoming>,
    address: IpAddr,
) -> Result<Response<Body>, Error> {
    let entry = services.registry.get(name);
    let (forwards, is_public) = entry
        .as_ref()
        .map_or((false, false), |entry| (entry.spec.forwards(), entry.spec.public_card));
    let headers = request.headers();
    let has_credential = has_credential(headers);
    let has_own_credential = headers.contains_key(KEY_HEADER) || has_credential && !forwards;
    let entry = match services.access.identify(headers, address, forwards).await {
        Ok(identity) if !is_public => {
            services.calls.agents.find(name, &identity, &mut None).await?
        }
        Err(error) if !is_public || has_own_credential => return Err(error),
        _ => services.monitor.ensure_card(entry.ok_or_else(|| no_such_agent(name))?).await,
    };
    let is_shared = is_public || services.site.allows_anonymous && !has_credential;
    let caching = if is_shared { "public, max-age=60" } else { "private, max-age=60" };
    let mut response = services.cards.public_card(&entry, view)?.respond(request, caching);
    response
        .headers_mut()
        .insert(VARY, HeaderValue::from_static("A2A-Version, Authorization, Attache-Key"));
    if services.site.has_web_apps() {
        response.headers_mut().append(VARY, HeaderValue::from_static("Origin"));
    }
    Ok(response)
}
