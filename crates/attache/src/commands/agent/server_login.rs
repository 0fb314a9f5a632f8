//! Fills in the OAuth settings of a protected MCP server from what that server says of itself.

use std::net::{Ipv4Addr, TcpListener};

use attache_gateway::AgentBody;
use attache_gateway::oauth::{ProtectedResource, register_client};
use attache_transport::Egress;
use attache_transport::internal::{Http, Reference};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::output::Output;

/// Changes nothing if `fields` have another kind of credential, or the server names no OAuth server.
/// `port` becomes that of the redirect with which a new client is registered.
pub(super) async fn discover(
    url: &str,
    fields: &mut Map<String, Value>,
    port: &mut Option<u16>,
    out: Output,
) -> Result<(), Failure> {
    let given: AgentBody = serde_json::from_value(fields.clone().into()).map_err(Failure::other)?;
    let has_other = ["bearer", "apiKey", "basic", "forwardAuth", "tokenUrl", "resource"]
        .iter()
        .any(|key| fields.contains_key(*key))
        || given.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
    let (Ok(Reference::Url(url)), false) = (url.parse(), has_other) else { return Ok(()) };
    // The server chooses the other addresses, so only its own host may be private.
    let guarded = Http::new(
        Egress::public_only().allow_host(url.host_str().unwrap_or_default()).proxy_from_env(),
        given.tls()?,
    );
    let Some(found) = ProtectedResource::find(&guarded, &url).await? else { return Ok(()) };
    let issuer = match &given.issuer {
        Some(typed) => typed.clone(),
        None => found.issuer(&guarded).await?,
    };
    let scopes = if given.scopes.is_empty() { &found.scopes } else { &given.scopes };
    if given.client_id.is_none() {
        out.note(format_args!(
            "The server wants a login at {issuer}, so attache registers as a client there."
        ));
        let free = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr().map(|it| it.port());
        let redirect =
            format!("http://127.0.0.1:{}/callback", port.insert(port.map_or_else(free, Ok)?));
        let http = if given.issuer.is_some() {
            Http::new(Egress::default().proxy_from_env(), given.tls()?)
        } else {
            guarded
        };
        let (id, secret) = register_client(&http, &issuer, &redirect, scopes).await?;
        fields
            .extend([("clientId".into(), json!(id)), ("flow".into(), json!("authorization-code"))]);
        fields.extend(secret.map(|secret| ("clientSecret".into(), json!(secret))));
    }
    fields.extend(
        [("issuer", json!(issuer)), ("resource", json!(found.resource)), ("scopes", json!(scopes))]
            .map(|(key, it)| (key.into(), it)),
    );
    Ok(())
}
