//! How a change through the admin API applies to an agent's settings.

use attache_protocol::Error;
use serde_json::{Map, Value};

use super::AgentBody;
use super::spec::typed_url;
use super::stored::fields;
use crate::problem::invalid;

/// Setting one field of a group unsets the others.
const EXCLUSIVE: [&[&str]; 3] = [
    &["bearer", "apiKey", "basic", "clientId", "forwardAuth"],
    &["extendedBearer", "extendedApiKey", "extendedBasic", "extendedClientId", "forwardAuth"],
    &["url", "card", "imported"],
];

/// `patch` holds the fields to change; `null` returns one to its default. `card_servers` are the
/// origins of the OAuth servers that the card in use names, and `known` those of the present replicas.
pub(crate) fn patched(
    old: &AgentBody,
    patch: &Map<String, Value>,
    card_servers: &[String],
    known: &[String],
) -> Result<AgentBody, Error> {
    let mut fields = fields(old);
    let is_set = |key: &&str| patch.get(*key).is_some_and(|it| !it.is_null() && it != false);
    for group in EXCLUSIVE.iter().filter(|group| group.iter().any(is_set)) {
        fields.retain(|key, _| !group.contains(&key.as_str()));
    }
    if patch.contains_key("jwks") {
        fields.remove("keys");
    }
    if patch.get("team").is_some_and(|team| Some(team) != fields.get("team")) {
        fields.remove("sharedWith");
    }
    drop_replaced_clients(&mut fields, patch);
    fields.extend(patch.clone());
    fields.retain(|_, value| !value.is_null());
    let new = serde_json::from_value(fields.into())
        .map_err(|error| invalid(crate::settings::with_nearest_key(&error.to_string())))?;
    refuse_moved_credentials(old, &new, patch, card_servers, known).map(|()| new)
}

/// A credential was given for one origin, and must be given again to go to another.
fn refuse_moved_credentials(
    old: &AgentBody,
    new: &AgentBody,
    patch: &Map<String, Value>,
    card_servers: &[String],
    known: &[String],
) -> Result<(), Error> {
    // A card file has no origin, so its path stands for one.
    let origin = |address: &String| {
        typed_url(address).map_or_else(|| address.clone(), |url| url.origin().ascii_serialization())
    };
    let agent = |body: &AgentBody| {
        let replicas = body.replicas.iter().map(|replica| &replica.url);
        Vec::from_iter(replicas.chain([&body.url]).chain(&body.endpoint).map(origin))
    };
    let server = |body: &AgentBody| body.token_url.as_ref().or(body.issuer.as_ref()).map(origin);
    let agent_moves =
        agent(new).iter().any(|origin| !agent(old).contains(origin) && !known.contains(origin));
    let server_moves = match (server(old), server(new)) {
        (None, Some(new)) => !card_servers.contains(&new),
        (old, new) => old != new,
    };
    let is_stale = |(field, flag): &(&str, &str)| {
        !patch.contains_key(*field) && (agent_moves || server_moves && flag.ends_with("client-id"))
    };
    match new.credential_flags().into_iter().find(is_stale) {
        None => Ok(()),
        Some((_, flag)) => Err(invalid(format!(
            "this would take the agent's credential to another origin; give --{flag} again, or \
             remove it with `--unset {flag}`"
        ))),
    }
}

/// Takes from the stored `fields` what belonged to a client that `patch` replaces or removes.
fn drop_replaced_clients(fields: &mut Map<String, Value>, patch: &Map<String, Value>) {
    let is_set = |fields: &Map<String, Value>, key: &str| {
        patch.get(key).or(fields.get(key)).is_some_and(|value| !value.is_null())
    };
    let (ordinary, extended) = (is_set(fields, "clientId"), is_set(fields, "extendedClientId"));
    let is_new = |key| patch.contains_key(key);
    let extended_is_static = ["extendedBearer", "extendedApiKey", "extendedBasic"]
        .into_iter()
        .any(|key| is_set(fields, key));
    let has_no_extended = !extended && (!ordinary || extended_is_static);
    let outdated: [(bool, &[&str]); 6] = [
        (!ordinary || is_new("clientId"), &["clientSecret", "refreshToken", "flow"]),
        (!ordinary, &["scopes"]),
        (!extended || is_new("extendedClientId"), &["extendedClientSecret"]),
        (has_no_extended, &["extendedScopes"]),
        (
            has_no_extended || is_new("extendedClientId") || !extended && is_new("clientId"),
            &["extendedRefreshToken"],
        ),
        (!ordinary && !extended, &["issuer", "tokenUrl", "audience", "resource"]),
    ];
    fields.retain(|key, _| !outdated.iter().any(|(is, keys)| *is && keys.contains(&key.as_str())));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_credential_follows_the_agent_only_within_its_origin() {
        let bearer = json!({"url": "https://a.example/one", "bearer": "secret"});
        let oauth = json!({"url": "a.example", "clientId": "c", "clientSecret": "s", "issuer": "https://id.example"});
        let forward = json!({"url": "https://a.example", "forwardAuth": true});
        for (old, patch, missing) in [
            (&bearer, json!({"url": "a.example/two"}), None),
            (&bearer, json!({"endpoint": "https://a.example/rpc"}), None),
            (&bearer, json!({"url": "https://b.example", "bearer": "other"}), None),
            (&bearer, json!({"url": "https://b.example", "apiKey": "other"}), None),
            (&bearer, json!({"url": "https://b.example", "bearer": null}), None),
            (&bearer, json!({"url": "https://b.example"}), Some("--bearer")),
            (&bearer, json!({"url": "http://a.example/one"}), Some("--bearer")),
            (&bearer, json!({"endpoint": "https://a.example:8443"}), Some("--bearer")),
            (&bearer, json!({"replicas": ["https://b.example"]}), Some("--bearer")),
            (&oauth, json!({"tokenUrl": "https://other.example/token"}), Some("--client-id")),
            (&forward, json!({"url": "https://b.example"}), Some("--forward-auth")),
        ] {
            let old = serde_json::from_value(old.clone()).unwrap();
            match (patched(&old, patch.as_object().unwrap(), &[], &[]).err(), missing) {
                (Some(error), Some(flag)) => assert!(error.message().contains(flag), "{error}"),
                (error, missing) => assert_eq!((error, missing), (None, None), "{patch}"),
            }
        }
    }
}
