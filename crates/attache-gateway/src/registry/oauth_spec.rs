//! The OAuth fields of an agent's settings.

use attache_protocol::Error;
use attache_protocol::card::Card;
use serde_json::{Map, Value};

use super::AgentSpec;
use crate::Disclosure;
use crate::oauth::{Grant, Offer, Registration};
use crate::problem::invalid;

pub(super) const LEVELS: [Disclosure; 2] = [Disclosure::Public, Disclosure::Extended];

impl AgentSpec {
    /// The client that is set for exactly this level. Extended scopes alone reuse the ordinary client.
    pub fn registration(&self, level: Disclosure) -> Option<Registration> {
        let ordinary = (&self.client_id, &self.client_secret);
        let ((id, secret), scopes) = match level {
            Disclosure::Public => (ordinary, &self.scopes),
            _ if self.extended_client_id.is_some() => {
                ((&self.extended_client_id, &self.extended_client_secret), &self.extended_scopes)
            }
            _ if self.extended_scopes.is_empty() => return None,
            _ => (ordinary, &self.extended_scopes),
        };
        Some(Registration {
            client_id: id.clone()?,
            client_secret: secret.clone(),
            flow: self.flow,
            scopes: scopes.clone(),
            audience: self.audience.clone(),
            issuer: self.issuer.clone(),
            token_url: self.token_url.clone(),
        })
    }

    /// The refresh token that the operator's login gave. Its successors are in the store.
    pub(super) fn first_refresh_token(&self, level: Disclosure) -> Option<&str> {
        match level {
            Disclosure::Public => self.refresh_token.as_deref(),
            Disclosure::Extended => self.extended_refresh_token.as_deref(),
        }
    }

    /// Whether a person has to log in before the gateway can get tokens for this level.
    pub fn needs_login(&self, level: Disclosure) -> bool {
        let is_interactive = |client: Registration| match client.flow {
            Some(flow) => flow != Grant::ClientCredentials,
            None => client.client_secret.is_none(),
        };
        self.first_refresh_token(level).is_none()
            && self.registration(level).is_some_and(is_interactive)
    }

    pub(super) fn check_oauth(&self) -> Result<(), Error> {
        let [ordinary, extended] = LEVELS.map(|level| self.registration(level).is_some());
        let for_any = [&self.issuer, &self.token_url, &self.audience].iter().any(|x| x.is_some());
        let strays = [
            (self.client_secret.is_some() || self.refresh_token.is_some(), ordinary),
            (!self.scopes.is_empty(), ordinary),
            (for_any || self.flow.is_some(), ordinary || extended),
            (self.extended_refresh_token.is_some() || !self.extended_scopes.is_empty(), extended),
            (self.extended_client_secret.is_some(), self.extended_client_id.is_some()),
        ];
        if strays.iter().any(|(is_given, has_client)| *is_given && !has_client) {
            return Err(invalid(
                "OAuth settings need --client-id, or --extended-client-id for the extended level",
            ));
        }
        for level in LEVELS {
            self.registration(level).as_ref().map_or(Ok(()), Registration::check)?;
            if self.first_refresh_token(level).is_some_and(str::is_empty) || self.needs_login(level)
            {
                return Err(invalid(
                    "an OAuth client needs a secret for the client-credentials flow, or else a refresh token; `attache agent add` and `update` log in to get one",
                ));
            }
        }
        Ok(())
    }

    /// Fails if neither the settings nor `card` say where tokens come from.
    pub(super) fn check_oauth_offer(&self, card: &Card) -> Result<(), Error> {
        let mut clients = LEVELS.into_iter().filter_map(|level| self.registration(level));
        clients.try_for_each(|client| Offer::choose(&client, Some(card)).map(drop))
    }
}

/// Takes from the stored `fields` what belonged to a client that `patch` replaces or removes.
pub(super) fn drop_replaced_clients(fields: &mut Map<String, Value>, patch: &Map<String, Value>) {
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
        (!ordinary && !extended, &["issuer", "tokenUrl", "audience"]),
    ];
    fields.retain(|key, _| !outdated.iter().any(|(is, keys)| *is && keys.contains(&key.as_str())));
}
