//! The stage that chooses which of a caller's headers go to the agent.

use std::sync::Arc;

use attache_protocol::{AgentCard, Error, ErrorKind, Scheme};
use attache_transport::Call;
use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};

use crate::access::{Identity, Issuer, KEY_HEADER, bearer, holds_gateway_secret};
use crate::backend::{Acting, Principal};
use crate::registry::Entry;

pub(super) fn forward(
    call: &mut Call,
    entry: &Entry,
    issuers: &[Arc<Issuer>],
) -> Result<(), Error> {
    let (card, forwards) = (entry.card()?, entry.spec.forwards());
    copy_headers(call, forwards.then_some(card))?;
    issuers.iter().try_for_each(|issuer| refuse_own_token(issuer, call, forwards))?;
    call.forget_received();
    Ok(())
}

/// Whom the caller acts for, and the token to trade if the agent's flow does that.
pub(super) fn principal(
    call: &Call,
    entry: &Entry,
    identity: &Identity,
    on_behalf_of: Option<&String>,
) -> Option<Arc<Principal>> {
    let acting = on_behalf_of.and_then(|name| {
        Some(Acting {
            agent: identity.caller.rights.for_agent.clone()?,
            on_behalf_of: name.clone(),
        })
    });
    let (token, is_callers_own) = entry.spec.exchange().and_then(|_| token_to_trade(call)).unzip();
    let is_callers_own = is_callers_own.unwrap_or_default();
    (acting.is_some() || token.is_some())
        .then(|| Arc::new(Principal { acting, token, is_callers_own }))
}

/// A bearer token, or else the JWT that named the caller. It also says whether it is that JWT.
fn token_to_trade(call: &Call) -> Option<(String, bool)> {
    let bearer = bearer(call.received().0);
    let shown = call.header(KEY_HEADER).map(str::trim).or(bearer).or(call.header("x-api-key"));
    let is_token = |token: &&str| !token.is_empty() && !holds_gateway_secret(token.as_bytes());
    let token = bearer.filter(is_token).or(shown.filter(is_token))?;
    Some((token.trim().into(), shown == Some(token)))
}

/// Passes on trace context and the protocol's own service parameters; and, given the agent's card,
/// the caller's credentials in the places that the card names.
fn copy_headers(call: &mut Call, card: Option<&AgentCard>) -> Result<(), Error> {
    let (received, query) = call.received();
    let (mut secret_names, mut parameters) =
        (Vec::from_iter(card.map(|_| AUTHORIZATION)), Vec::new());
    let mut cookies = Vec::new();
    for entry in card.into_iter().flat_map(|card| card.security_schemes.values()) {
        let Some(Scheme::ApiKey(key)) = &entry.scheme else { continue };
        match key.location.as_str() {
            "query" => parameters.extend(
                url::form_urlencoded::parse(query.as_bytes())
                    .into_owned()
                    .filter(|(name, _)| *name == key.name),
            ),
            // The caller's other cookies are for other services of the gateway's host.
            "cookie" => cookies.extend(
                (received.get_all(COOKIE).iter().filter_map(|all| all.to_str().ok()))
                    .flat_map(|all| all.split(';').map(str::trim))
                    .filter(|one| one.split_once('=').is_some_and(|(name, _)| name == key.name)),
            ),
            _ => secret_names.extend(key.name.parse().ok().filter(may_be_forwarded)),
        }
    }
    let mut headers = Vec::new();
    if !cookies.is_empty()
        && let Ok(mut value) = http::HeaderValue::try_from(cookies.join("; "))
    {
        value.set_sensitive(true);
        headers.push((COOKIE, value));
    }
    for (name, value) in received {
        let is_parameter = match name.as_str() {
            "a2a-version" | "a2a-extensions" => false,
            // The gateway's own span, if it has one, has taken the caller's place.
            "traceparent" | "tracestate" => !call.to_send().0.contains_key("traceparent"),
            name => name == "baggage" || name.starts_with("a2a-"),
        };
        // A copy, since the received value holds on to the connection's buffer.
        if (is_parameter || secret_names.contains(name))
            && let Ok(mut value) = http::HeaderValue::from_bytes(value.as_bytes())
        {
            value.set_sensitive(!is_parameter);
            headers.push((name.clone(), value));
        }
    }
    let texts =
        parameters.iter().map(|(_, value)| value).chain(call.extensions()).map(String::as_bytes);
    if headers.iter().map(|(_, value)| value.as_bytes()).chain(texts).any(holds_gateway_secret) {
        let message = "a key of the gateway is in a header that would go to the agent; send it as `Attache-Key` instead";
        return Err(Error::new(ErrorKind::Unauthenticated, message));
    }
    let outgoing = call.outgoing();
    outgoing.0.extend(headers);
    outgoing.1.extend(parameters);
    Ok(())
}

/// With the token that a caller shows the gateway, an agent could call the gateway as that caller.
fn refuse_own_token(issuer: &Issuer, call: &Call, forwards: bool) -> Result<(), Error> {
    let (received, (headers, query)) = (call.received().0, call.to_send());
    let shown = call.header(KEY_HEADER).or(bearer(received).filter(|_| !forwards));
    let signature = shown.and_then(|token| Some(token.trim().rsplit_once('.')?.1));
    let is_ours = |text: &[u8]| {
        signature.is_some_and(|signature| String::from_utf8_lossy(text).contains(signature))
            || issuer.is_sole_audience_in(text)
    };
    let texts = query.iter().map(|(_, value)| value).chain(call.extensions()).map(String::as_bytes);
    if headers.values().map(http::HeaderValue::as_bytes).chain(texts).any(is_ours) {
        let message = "a token for the gateway is in a header that would go to the agent; send it as `Attache-Key` only, and give the agent a token of its own";
        return Err(Error::new(ErrorKind::Unauthenticated, message));
    }
    Ok(())
}

/// A card must not get at the gateway's own headers, at those that frame the request, or at all of
/// a caller's cookies.
fn may_be_forwarded(name: &HeaderName) -> bool {
    let reserved =
        ["attache-", "content-", "proxy-", "grpc-", "transfer-", "connection", "upgrade", "expect"];
    !matches!(name.as_str(), "host" | "te" | "cookie")
        && !reserved.iter().any(|start| name.as_str().starts_with(start))
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use serde_json::json;

    use super::*;

    /// The headers that go to an agent whose card asks for a key at this place.
    fn forwarded(
        location: &str,
        name: &str,
        received: &[(&str, &str)],
    ) -> Result<Vec<String>, Error> {
        let scheme = json!({"apiKeySecurityScheme": {"location": location, "name": name}});
        let card = serde_json::from_value(json!({"securitySchemes": {"key": scheme}})).unwrap();
        let pairs =
            received.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let mut call = Call::from_headers(HeaderMap::from_iter(pairs));
        copy_headers(&mut call, Some(&card))?;
        Ok(call
            .to_send()
            .0
            .iter()
            .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
            .collect())
    }

    #[test]
    fn only_the_credential_that_the_card_names_is_forwarded() {
        let received = [("cookie", "agent=1; bank=2"), ("x-key", "3"), ("attache-key", "4")];
        for (location, name, expected) in [
            ("cookie", "agent", Some("cookie: agent=1")),
            ("header", "X-Key", Some("x-key: 3")),
            ("header", "Cookie", None),
            ("header", "Attache-Key", None),
        ] {
            assert_eq!(
                forwarded(location, name, &received).unwrap(),
                Vec::from_iter(expected),
                "{name}"
            );
        }
    }

    #[test]
    fn a_users_token_is_traded_and_a_key_of_the_gateway_is_not() {
        let key = format!("atk_{}", "0".repeat(48));
        let bearer_key = format!("Bearer {key}");
        for (received, expected) in [
            (&[("authorization", "Bearer j.w.t")][..], Some(("j.w.t", true))),
            (&[("attache-key", "j.w.t")], Some(("j.w.t", true))),
            (&[("attache-key", &key), ("authorization", "Bearer user")], Some(("user", false))),
            (&[("attache-key", &key), ("authorization", "Basic dTpw")], None),
            (&[("authorization", &bearer_key)], None),
            (&[], None),
        ] {
            let pairs =
                received.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
            let found = token_to_trade(&Call::from_headers(pairs.collect()));
            assert_eq!(found, expected.map(|(token, is_own)| (token.to_owned(), is_own)));
        }
    }

    #[test]
    fn a_key_of_the_gateway_is_never_forwarded() {
        let key = format!("Bearer atk_{}", "0".repeat(48));
        let refused = forwarded("header", "X-Key", &[("authorization", &key)]).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Unauthenticated);
    }
}
