//! The entries that a caller may see, as an AI Catalog.

use std::collections::BTreeSet;
use std::net::IpAddr;

use attache_protocol::Error;
use attache_transport::internal::{Body, address_group};
use http::header::{CONTENT_TYPE, VARY};
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use serde_json::{Value, json};
use url::Url;

use super::{Services, json_response};
use crate::access::{has_credential, is_offered};
use crate::registry::{Entry, cut};
use crate::settings::{Disclosure, Rights, authority};

const MAX_TAGS: usize = 32;

pub(super) async fn answer(
    services: &Services,
    request: Request<Incoming>,
    address: IpAddr,
) -> Result<Response<Body>, Error> {
    services.site.check_origin(&request, false)?;
    let headers = request.headers();
    // Where anonymous calls are denied, a stranger still sees what has a public card.
    let identity = match services.access.identify(headers, address, false).await {
        Err(error) if has_credential(headers) => {
            return services.access.failed_logins.count(address_group(address)).and(Err(error));
        }
        identity => identity.ok(),
    };
    let _permit = match &identity {
        Some(identity) => Some(identity.caller.permit(&services.store).await?),
        None => None,
    };
    let view = services.site.view(authority(&request), false);
    let base = view.base.as_ref().unwrap_or(&services.site.url);
    let (policy, every_right) = (services.registry.policy(), Rights::default());
    let entries = services.registry.all().into_iter().filter_map(|entry| {
        let level = match &identity {
            Some(identity) => is_offered(&policy, &entry, identity).then_some(identity.disclosure),
            None => entry.spec.public_card.then_some(Disclosure::Public),
        };
        let rights = identity.as_ref().map_or(&every_right, |identity| &identity.caller.rights);
        item(services, &entry, level?, rights, base)
    });
    let catalog = json!({
        "specVersion": "1.0",
        "host": {"displayName": format!("attache at {}", base.authority())},
        "entries": entries.collect::<Vec<_>>(),
    });
    let mut response = json_response(200, &catalog);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/ai-catalog+json"));
    headers.insert(VARY, HeaderValue::from_static("Authorization, Attache-Key"));
    Ok(response)
}

fn item(
    services: &Services,
    entry: &Entry,
    level: Disclosure,
    rights: &Rights,
    base: &Url,
) -> Option<Value> {
    let (card, name) = (entry.card().ok()?, &entry.name);
    let domain = base.host_str().unwrap_or_default().replace([':', '[', ']'], "-");
    let (protocol, kind) = match entry.is_server() {
        true => ("mcp", "application/mcp-server-card+json"),
        false => ("a2a", "application/a2a-agent-card+json"),
    };
    let title = if card.name.is_empty() { name.clone() } else { cut(&card.name, 100) };
    let skills = card.skills.iter().filter(|skill| entry.shows(skill, level, rights));
    let tags = skills.flat_map(|skill| match entry.is_server() {
        true => std::slice::from_ref(&skill.id),
        false => &skill.tags,
    });
    let tags: BTreeSet<_> = tags.map(|tag| cut(tag, 64)).collect();
    let mut item = json!({
        "identifier": format!("urn:air:{domain}:{protocol}:{name}"),
        "type": kind,
        // The same, under the name that readers of the format's earlier drafts require.
        "mediaType": kind,
        "displayName": title,
        "description": cut(&card.description, 500),
        "tags": tags.iter().take(MAX_TAGS).collect::<Vec<_>>(),
        "extensions": {"https://ai-catalog.org/extensions/metadata": {"tier": entry.tier()}},
    });
    if !card.version.is_empty() {
        item["version"] = cut(&card.version, 64).into();
    }
    if entry.is_server() {
        item["data"] = json!({
            "$schema": "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json",
            "name": format!("{domain}/{name}"),
            "title": title,
            "version": cut(&card.version, 64),
            "description": format!("The tools named {name}__TOOL at this gateway"),
            "remotes": [{
                "type": "streamable-http",
                "url": format!("{base}mcp"),
                "supportedProtocolVersions": crate::mcp::REVISIONS,
            }],
        });
    } else {
        let agent = services.site.agent_url(base, name);
        item["url"] = format!("{agent}.well-known/agent-card.json").into();
    }
    Some(item)
}
