//! Lets the pages of the web apps that `--cors-origin` names call agents and `/mcp`.
//!
//! No cookie is ever a credential here, so the answers do not allow credentials.

use attache_transport::internal::Body;
use http::header::*;
use http::{HeaderValue, Method, Request, Response, StatusCode};

const EXPOSED: &str = "Attache-Receipt, A2A-Extensions, X-A2A-Extensions, Mcp-Session-Id, Mcp-Protocol-Version, \
    WWW-Authenticate, Retry-After, ETag";

/// The answer to a browser's question whether it may send a request, if this is one.
pub(super) fn preflight<B>(request: &Request<B>) -> Option<Response<Body>> {
    let asked = request.headers();
    if request.method() != Method::OPTIONS || !asked.contains_key(ACCESS_CONTROL_REQUEST_METHOD) {
        return None;
    }
    let mut response = Response::new(Body::from(Vec::new()));
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    // A card may name any header for its credential.
    headers.extend(
        asked
            .get(ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())),
    );
    Some(response)
}

pub(super) fn allow(origin: HeaderValue, response: &mut Response<Body>) {
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    headers.append(VARY, HeaderValue::from_static("Origin"));
}
