//! The settings of an agent, for `agent add` and `agent update`.

use std::path::Path;

use attache_gateway::{AgentBody, AgentSettings, Span, header_lines};
use attache_protocol::{Binding, Version};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::oauth::OAuthFlags;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The team that it belongs to. A new one is in the operator's own
    #[arg(long, value_name = "TEAM")]
    team: Option<String>,
    /// Try this binding first: JSONRPC, HTTP+JSON or GRPC (repeatable, in order)
    #[arg(long, value_name = "BINDING", help_heading = "Dialects and addresses")]
    transport: Vec<Binding>,
    /// Speak only this version to the agent: 1.0 or 0.3
    #[arg(long, value_name = "VERSION", help_heading = "Dialects and addresses")]
    a2a_version: Option<Version>,
    /// Call this address in place of the card's
    #[arg(long, value_name = "URL", help_heading = "Dialects and addresses")]
    endpoint: Option<String>,
    /// Another copy of the agent; each task and context stays with the copy that made it (repeatable)
    #[arg(long, value_name = "URL", help_heading = "Replicas")]
    replica: Vec<String>,
    /// Take each address of the agent's host name as a replica
    #[arg(long, help_heading = "Replicas")]
    replicas_from_dns: bool,
    /// Send this header with a value of its own for each context, for platforms that route by session
    #[arg(long, value_name = "NAME", help_heading = "Replicas")]
    session_header: Option<String>,
    /// Also serve the agent at the root of this host name, which gRPC 0.3 clients need
    #[arg(long, value_name = "AUTHORITY", help_heading = "Dialects and addresses")]
    host: Option<String>,
    /// The longest wait for an answer, or for a stream's next sign of life [default: 15m]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Offer only what the agent offers: no polling, resuming or push by the gateway
    #[arg(long, help_heading = "Dialects and addresses")]
    no_fill: bool,

    /// Offer only these tools of an MCP server, such as 'read*' (repeatable) [default: all]
    #[arg(long, value_name = "PATTERN", help_heading = "Trust")]
    tool: Vec<String>,
    /// Let an MCP server ask its caller's model for completions
    #[arg(long, help_heading = "Trust")]
    allow_sampling: bool,
    /// Keep what is said in its calls for this long, such as 1h, for `receipts show --content`
    #[arg(long, value_name = "LENGTH")]
    capture: Option<attache_gateway::CaptureTime>,
    /// Pin the keys that sign the card
    #[arg(long, value_name = "FILE|URL", help_heading = "Trust")]
    jwks: Option<String>,
    /// Show the card to callers without a key
    #[arg(long, help_heading = "Trust")]
    public_card: bool,
    /// Show this skill, or this tool, prompt or resource of an MCP server, to extended callers only (repeatable)
    #[arg(long, value_name = "ID", help_heading = "Trust")]
    extended_skill: Vec<String>,
    /// A JSON Schema that the agent's data parts must match
    #[arg(long, value_name = "FILE", help_heading = "Trust")]
    data_schema: Option<String>,
    /// Refuse an answer that breaks the protocol or its contract, instead of only noting it
    #[arg(long, help_heading = "Trust")]
    enforce: bool,

    #[command(flatten)]
    credential: CredentialFlags,
    /// Tell the agent who is asking, with a JWT in Attache-Identity
    #[arg(long, help_heading = "Credentials")]
    identity: bool,
    /// The token to use for extended callers
    #[arg(long, value_name = "TOKEN", help_heading = "Credentials")]
    extended_bearer: Option<String>,
    /// The key to use for extended callers
    #[arg(long, value_name = "KEY", help_heading = "Credentials")]
    extended_api_key: Option<String>,
    /// The Basic credential to use for extended callers
    #[arg(long, value_name = "USER:PASSWORD", help_heading = "Credentials")]
    extended_basic: Option<String>,
    /// Also trust this authority for the agent's certificate (PEM)
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    ca_cert: Option<String>,
    /// A certificate for mutual TLS (PEM)
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    client_cert: Option<String>,
    /// That certificate's private key (PEM)
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    client_key: Option<String>,

    #[command(flatten)]
    pub(super) oauth: OAuthFlags,
    /// A refresh token that is at hand, in place of a login
    #[arg(long, value_name = "TOKEN", help_heading = "OAuth")]
    refresh_token: Option<String>,
    /// A scope to ask for on behalf of extended callers (repeatable)
    #[arg(long, value_name = "SCOPE", help_heading = "OAuth")]
    extended_scope: Vec<String>,
    /// The client to use for extended callers
    #[arg(long, value_name = "ID", help_heading = "OAuth")]
    extended_client_id: Option<String>,
    /// That client's secret
    #[arg(long, value_name = "SECRET", help_heading = "OAuth")]
    extended_client_secret: Option<String>,
    /// The refresh token to use for extended callers, in place of a login
    #[arg(long, value_name = "TOKEN", help_heading = "OAuth")]
    extended_refresh_token: Option<String>,
}

/// The usual ways to give a credential.
#[derive(clap::Args)]
pub(super) struct CredentialFlags {
    /// A token for the agent; every secret may be given as @FILE or env:NAME
    #[arg(long, value_name = "TOKEN", help_heading = "Credentials")]
    bearer: Option<String>,
    /// A key, sent where the card says
    #[arg(long, value_name = "KEY", help_heading = "Credentials")]
    api_key: Option<String>,
    /// HTTP Basic
    #[arg(long, value_name = "USER:PASSWORD", help_heading = "Credentials")]
    basic: Option<String>,
    /// Pass each caller's own credential on to the agent
    #[arg(long, help_heading = "Credentials")]
    forward_auth: bool,
    /// A header for every request, kept as a secret; its value may be @FILE or env:NAME (repeatable)
    #[arg(long, value_name = "'NAME: VALUE'", help_heading = "Credentials")]
    header: Vec<String>,
}

impl CredentialFlags {
    pub(super) fn written(self) -> Result<AgentBody, Failure> {
        let Self { bearer, api_key, basic, forward_auth, header } = self;
        Ok(AgentBody {
            bearer,
            api_key,
            basic,
            forward_auth,
            headers: header_lines(&header)?,
            ..AgentBody::default()
        })
    }
}

impl Flags {
    /// The fields that were given, as the admin API takes them.
    pub(super) fn fields(self, url: Option<String>) -> Result<Map<String, Value>, Failure> {
        let written = AgentBody {
            url: url.unwrap_or_default(),
            team: self.team,
            transports: self.transport,
            a2a_version: self.a2a_version,
            endpoint: self.endpoint,
            host: self.host,
            timeout: self.timeout,
            no_fill: self.no_fill,
            jwks: self.jwks,
            public_card: self.public_card,
            extended_skills: self.extended_skill,
            data_schema: self.data_schema,
            enforce: self.enforce,
            replicas: self.replica.into_iter().map(Into::into).collect(),
            replicas_from_dns: self.replicas_from_dns,
            session_header: self.session_header,
            identity: self.identity,
            extended_bearer: self.extended_bearer,
            extended_api_key: self.extended_api_key,
            extended_basic: self.extended_basic,
            ca_cert: self.ca_cert,
            client_cert: self.client_cert,
            client_key: self.client_key,
            client_id: self.oauth.client_id,
            client_secret: self.oauth.client_secret,
            flow: self.oauth.flow,
            scopes: self.oauth.scope,
            audience: self.oauth.audience,
            resource: self.oauth.resource,
            capture: self.capture,
            tools: self.tool,
            allow_sampling: self.allow_sampling,
            issuer: self.oauth.issuer,
            token_url: self.oauth.token_url,
            refresh_token: self.refresh_token,
            extended_scopes: self.extended_scope,
            extended_client_id: self.extended_client_id,
            extended_client_secret: self.extended_client_secret,
            extended_refresh_token: self.extended_refresh_token,
            ..self.credential.written()?
        };
        given_fields(written)
    }
}

/// Reads the files and variables that the settings name, and leaves out those at their defaults.
pub(super) fn given_fields(written: AgentBody) -> Result<Map<String, Value>, Failure> {
    let spec = AgentSettings::new(written).read_files(Path::new(""))?;
    let (given, unset) = (json!(spec), json!(AgentBody::default()));
    let fields =
        given.as_object().into_iter().flatten().filter(|(name, value)| unset[name] != **value);
    Ok(fields.map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// The API's name for the setting that a flag gives.
pub(super) fn field_of(flag: &str) -> Result<String, String> {
    let letters = |name: &str| name.replace('-', "").trim_end_matches('s').to_lowercase();
    let all = json!(AgentBody::default());
    let found =
        all.as_object().into_iter().flatten().find(|(name, _)| letters(name) == letters(flag));
    found
        .map(|(name, _)| name.clone())
        .ok_or_else(|| "name a flag of `agent add`, such as bearer or host".into())
}
