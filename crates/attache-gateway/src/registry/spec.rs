//! What an operator says of an agent, by flags, in the settings file or through the admin API.

use std::collections::BTreeMap;
use std::path::PathBuf;

use attache_protocol::card::KeySet;
use attache_protocol::{AgentCard, Binding, Error, Version};
use attache_transport::internal::Reference;
use attache_transport::{Call, Credential, Tls};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AgentKind;
use crate::oauth::Grant;
use crate::problem::invalid;
use crate::{Disclosure, Span};

/// `docs/agents.md` explains each field. The settings file spells them as the flags are spelt.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AgentSpec {
    pub kind: AgentKind,
    /// A host, a base URL, a card's URL, or a file.
    pub url: String,
    /// The card's text, when `url` is a file.
    pub card: Option<String>,
    /// The URL came from a list or a catalog, so its host may not be private.
    pub imported: bool,
    pub endpoint: Option<String>,
    pub host: Option<String>,
    #[serde(alias = "transport")]
    pub transports: Vec<Binding>,
    #[serde(alias = "a2a-version")]
    pub a2a_version: Option<Version>,
    pub timeout: Option<Span>,
    /// The URL or file of the keys that must sign the card.
    pub jwks: Option<String>,
    /// Those keys, when `jwks` is a file.
    pub keys: Option<String>,
    pub bearer: Option<String>,
    #[serde(alias = "api-key")]
    pub api_key: Option<String>,
    /// `USER:PASSWORD`
    pub basic: Option<String>,
    #[serde(alias = "forward-auth")]
    pub forward_auth: bool,
    #[serde(alias = "extended-bearer")]
    pub extended_bearer: Option<String>,
    #[serde(alias = "extended-api-key")]
    pub extended_api_key: Option<String>,
    #[serde(alias = "extended-basic")]
    pub extended_basic: Option<String>,
    #[serde(alias = "client-id")]
    pub client_id: Option<String>,
    #[serde(alias = "client-secret")]
    pub client_secret: Option<String>,
    #[serde(alias = "refresh-token")]
    pub refresh_token: Option<String>,
    #[serde(alias = "scope")]
    pub scopes: Vec<String>,
    #[serde(alias = "extended-client-id")]
    pub extended_client_id: Option<String>,
    #[serde(alias = "extended-client-secret")]
    pub extended_client_secret: Option<String>,
    #[serde(alias = "extended-refresh-token")]
    pub extended_refresh_token: Option<String>,
    #[serde(alias = "extended-scope")]
    pub extended_scopes: Vec<String>,
    pub flow: Option<Grant>,
    pub issuer: Option<String>,
    #[serde(alias = "token-url")]
    pub token_url: Option<String>,
    pub audience: Option<String>,
    #[serde(alias = "ca-cert")]
    pub ca_cert: Option<String>,
    #[serde(alias = "client-cert")]
    pub client_cert: Option<String>,
    #[serde(alias = "client-key")]
    pub client_key: Option<String>,
    #[serde(alias = "public-card")]
    pub public_card: bool,
    #[serde(alias = "extended-skill", alias = "extended-skills")]
    pub extended_skills: Vec<String>,
    /// Offer only what the agent itself offers.
    #[serde(alias = "no-fill")]
    pub no_fill: bool,
    /// Refuse an answer that the artifact verifier faults.
    pub enforce: bool,
    /// A JSON Schema for the data parts of artifacts.
    #[serde(alias = "data-schema")]
    pub data_schema: Option<String>,
    /// The program and arguments of a stdio MCP server. Only the settings file may give them.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Where the program runs: beside the settings file, unless given.
    pub folder: Option<PathBuf>,
}

impl AgentSpec {
    /// Every stored secret that an agent gets to see, and so could repeat.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let all = [
            &self.bearer,
            &self.api_key,
            &self.basic,
            &self.extended_bearer,
            &self.extended_api_key,
            &self.extended_basic,
        ];
        all.into_iter()
            .flatten()
            .map(|secret| secret.split_once(':').map_or(&**secret, |(_, password)| password))
            .chain(self.env.values().map(String::as_str))
    }

    /// Finds the mistakes that need no connection.
    pub(crate) fn check(&mut self) -> Result<(), Error> {
        self.check_server()?;
        if !self.command.is_empty() {
            return Ok(());
        }
        if self.url.is_empty() {
            return Err(invalid(
                "an agent needs a `url`: a host, a base URL, a card's URL or a card file",
            ));
        }
        for (reference, text) in [(Some(&self.url), &self.card), (self.jwks.as_ref(), &self.keys)] {
            match reference.map(|reference| reference.parse()).transpose()? {
                Some(Reference::File(_)) if text.is_none() => {
                    return Err(invalid(
                        "the gateway reads no file for the admin API; send the text too, as `card` or `keys`",
                    ));
                }
                Some(Reference::Url(url))
                    if url.password().is_some() || !url.username().is_empty() =>
                {
                    return Err(invalid(
                        "a URL must not hold a user or a password; give them with --basic",
                    ));
                }
                _ => {}
            }
        }
        let own = [
            self.bearer.is_some(),
            self.api_key.is_some(),
            self.basic.is_some(),
            self.client_id.is_some(),
            self.forward_auth,
        ];
        let extended = [
            self.extended_bearer.is_some(),
            self.extended_api_key.is_some(),
            self.extended_basic.is_some(),
            self.registration(Disclosure::Extended).is_some(),
            self.forward_auth,
        ];
        if [&own[..], &extended[..]]
            .iter()
            .any(|given| given.iter().filter(|given| **given).count() > 1)
        {
            return Err(invalid("give one credential for each level, or --forward-auth alone"));
        }
        if [&self.basic, &self.extended_basic].into_iter().flatten().any(|pair| !pair.contains(':'))
        {
            return Err(invalid("a Basic credential is written USER:PASSWORD"));
        }
        for credential in [Disclosure::Public, Disclosure::Extended]
            .map(|level| self.credential(level))
            .iter()
            .flatten()
        {
            Call::default().with_credential(credential, &AgentCard::default())?;
        }
        self.check_oauth()?;
        if let Some(host) = &mut self.host {
            host.make_ascii_lowercase();
            if host.contains('@') || host.parse::<http::uri::Authority>().is_err() {
                return Err(invalid(format!(
                    "--host takes a name and perhaps a port, such as billing.example:7700, not {host:?}"
                )));
            }
        }
        self.keys.as_ref().map(|keys| KeySet::read(keys.as_bytes())).transpose()?;
        self.data_schema.as_deref().map(crate::pipeline::DataSchema::compile).transpose()?;
        self.tls().map(drop)
    }

    /// Extended callers use the agent's ordinary credential unless they have one of their own.
    pub(crate) fn credential(&self, level: Disclosure) -> Option<Credential> {
        if self.registration(level).is_some() {
            return None;
        }
        let pick = |bearer: &Option<String>, api_key: &Option<String>, basic: &Option<String>| {
            let pair = basic.as_ref().and_then(|pair| pair.split_once(':'));
            let basic = pair.map(|(user, password)| Credential::Basic {
                user: user.into(),
                password: password.into(),
            });
            bearer
                .clone()
                .map(Credential::Bearer)
                .or(api_key.clone().map(Credential::ApiKey))
                .or(basic)
        };
        let extended = pick(&self.extended_bearer, &self.extended_api_key, &self.extended_basic);
        extended
            .filter(|_| level == Disclosure::Extended)
            .or_else(|| pick(&self.bearer, &self.api_key, &self.basic))
    }

    /// How the gateway authenticates to the agent.
    pub(crate) fn configured(&self) -> Option<&'static str> {
        let given = [
            ("forward", self.forward_auth),
            ("bearer", self.bearer.is_some()),
            ("apiKey", self.api_key.is_some()),
            ("basic", self.basic.is_some()),
            ("oauth2", self.client_id.is_some()),
            ("mtls", self.client_cert.is_some()),
        ];
        given.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }

    pub(crate) fn has_credential(&self) -> bool {
        self.configured().is_some()
            || self.credential(Disclosure::Extended).is_some()
            || self.extended_client_id.is_some()
    }

    pub(crate) fn pins_keys(&self) -> bool {
        self.jwks.is_some() || self.keys.is_some()
    }

    pub fn tls(&self) -> Result<Tls, Error> {
        let tls = self
            .ca_cert
            .iter()
            .try_fold(Tls::default(), |tls, pem| tls.with_authority(pem.as_bytes()))?;
        match (&self.client_cert, &self.client_key) {
            (Some(certificate), key) => tls.with_identity(
                certificate.as_bytes(),
                key.as_ref().unwrap_or(certificate).as_bytes(),
            ),
            (None, None) => Ok(tls),
            (None, Some(_)) => Err(invalid("--client-key needs --client-cert")),
        }
    }

    /// The addresses that the operator typed. A file's "own host" is this machine.
    pub(crate) fn typed_hosts(&self) -> Vec<String> {
        let host = |reference: &str| match reference.parse().ok()? {
            Reference::Url(url) => url.host_str().map(str::to_owned),
            Reference::File(_) => None,
        };
        let own = host(&self.url).or(Some("localhost".into())).filter(|_| !self.imported);
        let endpoint = self.endpoint.as_deref().map(|endpoint| {
            endpoint.replacen(
                "grpc",
                "http",
                usize::from(endpoint.starts_with("grpc") && endpoint.contains("://")),
            )
        });
        own.into_iter()
            .chain(
                [&endpoint, &self.jwks, &self.issuer, &self.token_url]
                    .into_iter()
                    .flatten()
                    .filter_map(|url| host(url)),
            )
            .collect()
    }
}
