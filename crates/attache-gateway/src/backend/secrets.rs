//! Finds the secrets that go to a peer, and keeps them out of what comes back.

use attache_protocol::{Error, Json};
use attache_transport::{Call, Credential};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::settings::AgentSpec;

/// A caller's own credentials that go to the agent: headers, and query parameters.
pub(crate) type Forwarded = (Vec<(String, String)>, Vec<(String, String)>);

pub(crate) fn forwarded(call: &Call) -> Forwarded {
    let (headers, query) = call.to_send();
    let secret = headers.iter().filter(|(_, value)| value.is_sensitive());
    let secret = secret
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    (secret.collect(), query.to_vec())
}

pub(crate) fn with_forwarded(call: Call, (headers, query): &Forwarded) -> Result<Call, Error> {
    let mut call =
        headers.iter().try_fold(call, |call, (name, value)| call.with_header(name, value))?;
    call.outgoing().1.clone_from(query);
    Ok(call)
}

/// Hides each stored secret that the peer gets to see, in every form in which it is sent.
pub(crate) fn without_secrets(error: Error, spec: &AgentSpec) -> Error {
    let mut secrets: Vec<_> = spec.program.iter().flat_map(|it| it.env.values().cloned()).collect();
    secrets.extend(spec.headers().map(|(_, value)| value.to_owned()));
    // An agent may quote only the token of a value such as `Bearer TOKEN`.
    let tokens = spec.headers().filter_map(|(_, value)| Some(value.split_once(' ')?.1));
    secrets.extend(tokens.filter(|token| token.len() >= 8).map(String::from));
    for query in spec.queries() {
        // A short value, such as a version, is no key and may be in the text by chance.
        let values =
            url::form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| value.len() >= 8);
        secrets.extend([query.clone()].into_iter().chain(values.map(|(_, value)| value.into())));
    }
    for credential in spec.credentials() {
        match credential {
            Credential::Basic { user, password } => {
                secrets.extend([password.clone(), STANDARD.encode(format!("{user}:{password}"))]);
            }
            Credential::Bearer(secret) | Credential::ApiKey(secret) => secrets.push(secret.clone()),
            _ => {}
        }
    }
    let in_query =
        |secret: &String| url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let encoded: Vec<String> = secrets.iter().map(in_query).collect();
    hide(error, &secrets.iter().chain(&encoded).map(String::as_str).collect::<Vec<_>>())
}

pub(super) fn hide(error: Error, secrets: &[&str]) -> Error {
    let secrets = || secrets.iter().copied().filter(|secret| secret.len() > 3);
    let texts = || error.details().iter().map(Json::as_str).chain([error.message()]);
    if !secrets().any(|secret| texts().any(|text| text.contains(secret))) {
        return error;
    }
    let (kind, message) = (
        error.kind(),
        secrets().fold(error.message().to_owned(), |text, secret| text.replace(secret, "[secret]")),
    );
    error.restated(kind, message)
}
