//! Tells an MCP client where to log in: the metadata of RFC 9728, and the challenge that points at it.

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::Body;
use http::header::ACCESS_CONTROL_ALLOW_ORIGIN;
use http::{HeaderValue, Request, Response};
use serde_json::json;

use crate::access::has_credential;
use crate::ingress::{Services, error_response, json_response};
use crate::settings::authority;

pub(in crate::ingress) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

fn base<B>(services: &Services, request: &Request<B>) -> url::Url {
    services.site.view(authority(request), false).base.unwrap_or_else(|| services.site.url.clone())
}

pub(in crate::ingress) fn metadata<B>(services: &Services, request: &Request<B>) -> Response<Body> {
    let Some(first) = services.access.issuers.first() else {
        return error_response(Error::new(
            ErrorKind::AgentNotFound,
            "this gateway has no [oidc] issuer to log in at; use a key",
        ));
    };
    let mut document = json!({
        "resource": format!("{}mcp", base(services, request)),
        "resource_name": "attache",
        "authorization_servers": Vec::from_iter(services.access.issuers.iter().map(|it| &it.settings.issuer)),
        "bearer_methods_supported": ["header"],
    });
    if !first.settings.scopes.is_empty() {
        document["scopes_supported"] = json!(first.settings.scopes);
    }
    let mut response = json_response(200, &document);
    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}

/// The `WWW-Authenticate` of a 401, if there is an issuer.
pub(super) fn challenge<B>(services: &Services, request: &Request<B>) -> Option<HeaderValue> {
    let scopes = services.access.issuers.first()?.settings.scopes.join(" ");
    let mut text = format!(
        "Bearer realm=\"attache\", resource_metadata=\"{}{}/mcp\"",
        base(services, request),
        &METADATA_PATH[1..]
    );
    if !scopes.is_empty() {
        text += &format!(", scope={scopes:?}");
    }
    if has_credential(request.headers()) {
        text += ", error=\"invalid_token\"";
    }
    text.parse().ok()
}
