//! Where a request carries a credential, and what the gateway's own look like.

use attache_protocol::{Error, ErrorKind};
use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::sessions::SESSION_PREFIX;
use super::{KEY_PREFIX, OPERATOR_PREFIX};

pub(crate) const KEY_HEADER: &str = "attache-key";

pub(crate) fn has_credential(headers: &HeaderMap) -> bool {
    [KEY_HEADER, "authorization", "x-api-key"].iter().any(|name| headers.contains_key(*name))
}

/// The token of an `Authorization` header. Any other scheme gives the empty token, which is no one's.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(AUTHORIZATION)?.to_str().unwrap_or_default();
    let token = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    Some(token.map_or("", |(_, token)| token.trim()))
}

/// Whether a value has a gateway's key, operator token or session in it, current or not.
pub(crate) fn holds_gateway_secret(value: &[u8]) -> bool {
    value.windows(36).any(|window| {
        let (prefix, rest) = window.split_at(4);
        [KEY_PREFIX, OPERATOR_PREFIX, SESSION_PREFIX].map(str::as_bytes).contains(&prefix)
            && rest.iter().all(u8::is_ascii_hexdigit)
    })
}

pub(super) fn unauthenticated(message: &str) -> Error {
    Error::new(ErrorKind::Unauthenticated, message).with_challenge("Bearer realm=\"attache\"")
}
