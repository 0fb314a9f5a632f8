//! The console's files, which are part of the binary.

use attache_transport::internal::Body;
use http::header::*;
use http::{HeaderValue, Response};

/// The page runs its own scripts and no other, and no text can be made into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const PAGE: &str = include_str!("../../console/index.html");
/// Each script, style sheet and image by its path in the console's folder. `build.rs` lists them.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

pub(super) fn file(path: &str) -> Option<Response<Body>> {
    let (name, text) = match path.strip_prefix("/console/") {
        Some(name) => *FILES.iter().find(|file| file.0 == name)?,
        None => (path == "/").then_some(("", PAGE))?,
    };
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let mut response = Response::new(Body::from(text));
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-cache"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    Some(response)
}
