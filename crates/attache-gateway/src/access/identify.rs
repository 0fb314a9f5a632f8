//! From a request's headers to a caller.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::{Caller, Disclosure, KEY_PREFIX, OPERATOR_PREFIX};
use crate::Gateway;
use crate::problem::invalid;
use crate::vault::fingerprint;

pub(crate) const KEY_HEADER: &str = "attache-key";

/// A caller, as it presents itself on one request.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) caller: Arc<Caller>,
    pub(crate) disclosure: Disclosure,
}

impl Identity {
    pub(crate) fn is_anonymous(&self) -> bool {
        self.caller.name == super::caller::ANONYMOUS
    }
}

/// The token of an `Authorization` header. Any other scheme gives the empty token, which is no one's.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(AUTHORIZATION)?.to_str().unwrap_or_default();
    let token = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    Some(token.map_or("", |(_, token)| token.trim()))
}

/// Whether a value has a gateway's key or operator token in it, current or not.
pub(crate) fn holds_gateway_secret(value: &[u8]) -> bool {
    value.windows(36).any(|window| {
        let (prefix, rest) = window.split_at(4);
        [KEY_PREFIX, OPERATOR_PREFIX].map(str::as_bytes).contains(&prefix)
            && rest.iter().all(u8::is_ascii_hexdigit)
    })
}

impl Gateway {
    /// `forwards` says that `Authorization` is meant for the agent.
    pub(crate) async fn identify(
        &self,
        headers: &HeaderMap,
        forwards: bool,
    ) -> Result<Identity, Error> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
        let is_key = |token: &&str| token.starts_with(KEY_PREFIX);
        let presented = text(KEY_HEADER)
            .or_else(|| bearer(headers).filter(|token| !forwards || is_key(token)))
            .or_else(|| text("x-api-key").filter(|token| !forwards || is_key(token)));
        let caller = match presented {
            Some(secret) => self.caller_of(secret).await?,
            None if self.site.allows_anonymous => Arc::clone(&self.access.anonymous),
            None => {
                // Refused in the words for any other name, or a stranger could tell which agents exist.
                if let Some(token) = bearer(headers).or_else(|| text("x-api-key")) {
                    self.caller_of(token).await?;
                }
                return Err(unauthenticated(
                    "this gateway needs a key, as `Authorization: Bearer KEY` or `Attache-Key: KEY`",
                ));
            }
        };
        let disclosure = match text("attache-disclosure") {
            Some(level) if level.eq_ignore_ascii_case("public") => Disclosure::Public,
            Some(level) if !level.eq_ignore_ascii_case("extended") => {
                return Err(invalid("Attache-Disclosure must be `public` or `extended`"));
            }
            _ => caller.rights.disclose,
        };
        Ok(Identity { caller, disclosure })
    }

    async fn caller_of(&self, secret: &str) -> Result<Arc<Caller>, Error> {
        // A key has no dot in it.
        if let Some(issuer) = self.issuer.as_ref().filter(|_| secret.contains('.')) {
            return Box::pin(self.caller_of_jwt(issuer, secret)).await;
        }
        let caller = self.access.known.read().callers.get(&fingerprint(secret)).cloned();
        caller.ok_or_else(|| {
            unauthenticated(
                "the gateway does not know this key; it may have been revoked or rotated",
            )
        })
    }
}

pub(super) fn unauthenticated(message: &str) -> Error {
    Error::new(ErrorKind::Unauthenticated, message).with_challenge("Bearer realm=\"attache\"")
}
