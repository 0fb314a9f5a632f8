//! An agent's settings as the admin API takes them, and the mistakes that they can hold.

use std::collections::BTreeMap;
use std::path::PathBuf;

use attache_protocol::{Binding, Error, Version};
use attache_transport::Tls;
use attache_transport::internal::Reference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CaptureTime, Program, ReplicaBody, headers, replicas};
use crate::oauth::{Grant, Registration};
use crate::problem::invalid;
use crate::settings::{Disclosure, Span};

/// The protocol by which an entry of the registry is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentKind {
    #[default]
    A2a,
    Mcp,
}

/// `docs/agents.md` explains each field. The settings file spells them as the flags are spelt.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AgentBody {
    pub kind: AgentKind,
    /// A host, a base URL, a card's URL, or a file.
    pub url: String,
    /// The card's text, when `url` is a file.
    pub card: Option<String>,
    /// The URL came from a list or a catalog, so its host may not be private.
    pub imported: bool,
    /// It is then open only to that team's callers, to those without a team, and to `sharedWith`.
    pub team: Option<String>,
    /// Other teams, or `*` for all.
    #[serde(alias = "shared-with")]
    pub shared_with: Vec<String>,
    pub endpoint: Option<String>,
    /// Other copies of the agent. Its own address is a replica too, unless it is listed as removed.
    #[serde(alias = "replica", deserialize_with = "replicas::read")]
    #[schemars(with = "Vec<replicas::WrittenReplica>")]
    pub replicas: Vec<ReplicaBody>,
    /// Take each address of the agent's host name as a replica.
    #[serde(alias = "replicas-from-dns")]
    pub replicas_from_dns: bool,
    /// Sent with every request, and kept as secrets.
    #[serde(alias = "header", deserialize_with = "headers::read")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<String, String>,
    /// The name of a header whose value is constant within a context, and differs between contexts.
    #[serde(alias = "session-header")]
    pub session_header: Option<String>,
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
    /// Tell the agent who is asking, in `Attache-Identity`.
    pub identity: bool,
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
    /// What tokens are asked for, by RFC 8707.
    pub resource: Option<String>,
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
    /// Keep what is said in its calls for this long, or until this time.
    pub capture: Option<CaptureTime>,
    /// Offer only the tools of an MCP server that fit one of these, where `*` stands for anything.
    #[serde(alias = "tool")]
    pub tools: Vec<String>,
    /// Let an MCP server ask its caller's model for a completion.
    #[serde(alias = "allow-sampling")]
    pub allow_sampling: bool,
    /// The program and arguments of a stdio MCP server. Only the settings file may give them.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Where the program runs: beside the settings file, unless given.
    pub folder: Option<PathBuf>,
}

impl AgentBody {
    /// Finds the fields that are missing, or that do not go together.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.check_server()?;
        let shares = self.shared_with.iter().filter(|team| *team != "*");
        self.team.iter().chain(shares).try_for_each(|team| crate::settings::check_name(team))?;
        if self.team.is_none() && !self.shared_with.is_empty() {
            return Err(invalid(
                "an agent without a team is open to all; give it a --team before sharing it",
            ));
        }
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
        let has_unknown_scheme =
            |it: &String| it.contains("://") && super::spec::typed_url(it).is_none();
        if self.endpoint.iter().any(has_unknown_scheme) {
            return Err(invalid(
                "--endpoint takes an http, https, grpc or grpcs URL, or a host and port",
            ));
        }
        self.check_oauth()
    }

    fn check_server(&self) -> Result<(), Error> {
        let runs = !self.command.is_empty();
        if !runs && (!self.env.is_empty() || self.folder.is_some()) {
            return Err(invalid("`env` and `folder` are for an MCP server that has a `command`"));
        }
        if self.kind == AgentKind::A2a && (!self.tools.is_empty() || self.allow_sampling) {
            return Err(invalid(
                "`tool` and `allow-sampling` are for MCP servers only; leave them out",
            ));
        }
        if self.kind == AgentKind::A2a {
            let message = "only an MCP server can have a `command`; declare it as [mcp.NAME]";
            return if runs { Err(invalid(message)) } else { Ok(()) };
        }
        let for_agents = [
            ("endpoint", self.endpoint.is_some()),
            ("replica", !self.replicas.is_empty()),
            ("replicas-from-dns", self.replicas_from_dns),
            ("session-header", self.session_header.is_some()),
            ("host", self.host.is_some()),
            ("transport", !self.transports.is_empty()),
            ("a2a-version", self.a2a_version.is_some()),
            ("jwks", self.jwks.is_some() || self.keys.is_some()),
            ("no-fill", self.no_fill),
            ("enforce", self.enforce),
            ("data-schema", self.data_schema.is_some()),
        ];
        if let Some((name, _)) = for_agents.iter().find(|(_, is_given)| *is_given) {
            return Err(invalid(format!("`{name}` is for A2A agents only; leave it out")));
        }
        let has_client = self.client_id.is_some() || self.extended_client_id.is_some();
        let problem = match (runs, self.url.parse()) {
            (true, _) if !self.url.is_empty() => {
                "give an MCP server a `url` or a `command`, not both"
            }
            (true, _) if !self.credential_flags().is_empty() => {
                "a stdio server takes its credentials in `env`"
            }
            (true, _) => return Ok(()),
            (false, Ok(Reference::Url(_))) if self.card.is_none() => {
                if !has_client || self.issuer.is_some() || self.token_url.is_some() {
                    return Ok(());
                }
                "OAuth for an MCP server needs --issuer or --token-url"
            }
            _ => "an MCP server needs an http or https `url`, or in the settings file a `command`",
        };
        Err(invalid(problem))
    }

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
            resource: self.resource.clone(),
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
            Some(flow) => flow.needs_person(),
            None => client.client_secret.is_none(),
        };
        self.first_refresh_token(level).is_none()
            && self.registration(level).is_some_and(is_interactive)
    }

    fn check_oauth(&self) -> Result<(), Error> {
        let [ordinary, extended] = Disclosure::ALL.map(|level| self.registration(level).is_some());
        let for_any = [&self.issuer, &self.token_url, &self.audience, &self.resource]
            .iter()
            .any(|x| x.is_some());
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
        for level in Disclosure::ALL {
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

    pub(crate) fn program(&self) -> Option<Program> {
        let (command, env, folder) = (self.command.clone(), self.env.clone(), self.folder.clone());
        (!command.is_empty()).then_some(Program { command, env, folder })
    }

    /// The credentials that are set, each by its field in the API and its flag.
    pub(crate) fn credential_flags(&self) -> Vec<(&'static str, &'static str)> {
        let all = [
            ("bearer", "bearer", self.bearer.is_some()),
            ("apiKey", "api-key", self.api_key.is_some()),
            ("basic", "basic", self.basic.is_some()),
            ("clientId", "client-id", self.client_id.is_some()),
            ("forwardAuth", "forward-auth", self.forward_auth),
            ("extendedBearer", "extended-bearer", self.extended_bearer.is_some()),
            ("extendedApiKey", "extended-api-key", self.extended_api_key.is_some()),
            ("extendedBasic", "extended-basic", self.extended_basic.is_some()),
            ("extendedClientId", "extended-client-id", self.extended_client_id.is_some()),
            ("clientCert", "client-cert", self.client_cert.is_some()),
            ("headers", "header", !self.headers.is_empty()),
        ];
        all.into_iter()
            .filter_map(|(field, flag, is_set)| is_set.then_some((field, flag)))
            .collect()
    }
}
