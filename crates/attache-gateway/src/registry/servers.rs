//! Where an MCP server differs from an agent in the registry: its tool list stands for its card.

use std::sync::Arc;

use attache_protocol::card::Signature;
use attache_protocol::{AgentCard, Error, ErrorKind, Timestamp};
use attache_store::CardVersion;
use attache_transport::internal::Reference;
use rmcp::model::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::entry::Link;
use super::observe::{Observed, hash, identity};
use super::record::{Evidence, EvidenceKind, Record, Seen};
use super::search::Words;
use super::{AgentSpec, Entry};
use crate::Disclosure;
use crate::mcp::{Listing, Server};
use crate::problem::{internal, invalid};

/// The protocol by which an entry of the registry is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentKind {
    #[default]
    A2a,
    Mcp,
}

/// What only the contract of an MCP server has.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolContract {
    pub protocol_version: String,
    /// `streamable-http` or `stdio`.
    pub transport: String,
    /// Of `tools` in RFC 8785 form.
    pub tools_hash: String,
    /// As the server defines them, in the order of their names.
    pub tools: Vec<Value>,
}

/// How a server whose tools have been read is called and shown.
pub(crate) struct Toolset {
    pub(crate) listing: Listing,
    pub(super) card: Arc<AgentCard>,
    pub(super) words: Words,
}

impl Toolset {
    pub(super) fn of(name: &str, spec: &AgentSpec, record: &Record) -> Option<Self> {
        let seen = record.current.as_ref().filter(|seen| seen.kind == AgentKind::Mcp)?;
        let listing = Listing::read(&seen.version.text).ok()?;
        let card = listing.card();
        Some(Self { words: Words::of(name, &card, spec), card: Arc::new(card), listing })
    }
}

impl AgentSpec {
    pub(super) fn check_server(&self) -> Result<(), Error> {
        let runs = !self.command.is_empty();
        if !runs && (!self.env.is_empty() || self.folder.is_some()) {
            return Err(invalid("`env` and `folder` are for an MCP server that has a `command`"));
        }
        if self.kind == AgentKind::A2a {
            let message = "only an MCP server can have a `command`; declare it as [mcp.NAME]";
            return if runs { Err(invalid(message)) } else { Ok(()) };
        }
        let for_agents = [
            ("endpoint", self.endpoint.is_some()),
            ("host", self.host.is_some()),
            ("transport", !self.transports.is_empty()),
            ("a2a-version", self.a2a_version.is_some()),
            ("jwks", self.pins_keys()),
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
            (true, _) if self.has_credential() => "a stdio server takes its credentials in `env`",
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

    /// Where the card or the tool list comes from. A command's arguments may hold a secret.
    pub(super) fn source(&self) -> String {
        self.command.first().map_or_else(|| self.url.clone(), |program| format!("stdio:{program}"))
    }
}

impl Entry {
    pub(crate) fn is_server(&self) -> bool {
        self.spec.kind == AgentKind::Mcp
    }

    /// A stdio server that only another gateway on the same database declares.
    pub(crate) fn runs_elsewhere(&self) -> bool {
        self.is_server() && self.link.server.is_none()
    }

    /// The tools that a caller at this level may see and call.
    pub(crate) fn tools(&self, level: Disclosure) -> impl Iterator<Item = &Tool> {
        let all =
            self.toolset.iter().flat_map(|set| set.listing.tools.iter().zip(&set.card.skills));
        all.filter(move |(_, skill)| self.spec.shows(skill, level)).map(|(tool, _)| tool)
    }

    pub(super) fn tool_contract(&self) -> Option<ToolContract> {
        let listing = &self.toolset.as_ref()?.listing;
        let transport = if self.spec.command.is_empty() { "streamable-http" } else { "stdio" };
        Some(ToolContract {
            protocol_version: listing.protocol_version.to_string(),
            transport: transport.into(),
            tools_hash: identity(&json!(listing.tools).to_string()),
            tools: listing.tools.iter().map(|tool| json!(tool)).collect(),
        })
    }

    pub(super) fn tool_warnings(&self) -> impl Iterator<Item = String> {
        let names =
            self.tools(Disclosure::Extended).map(|tool| format!("{}__{}", self.name, tool.name));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let odd = names.filter(move |name| name.len() > 64 || !name.chars().all(is_plain));
        odd.take(3).map(|name| {
            format!("some models refuse the tool name {name:?}: they take up to 64 letters, digits, `-` and `_`")
        })
    }

    pub(super) async fn probe_server(&self) -> Option<Evidence> {
        let (server, listing) = (self.link.server.as_ref()?, &self.toolset.as_ref()?.listing);
        let greeted = server.greet(&self.link, &listing.protocol_version).await;
        let outcome = greeted.map(|()| None).or_else(|error| self.spec.probe_failure(error));
        Some(Evidence::new(EvidenceKind::Probe, outcome))
    }
}

pub(super) async fn observe(
    server: &Server,
    spec: &AgentSpec,
    link: &Link,
) -> Result<Observed, Error> {
    let listing = server.list(link).await.map_err(|error| match error.kind() {
        ErrorKind::Unauthenticated if !spec.has_credential() || spec.forward_auth => {
            let message = "the server lists its tools only for a credential; give the gateway one, such as --bearer";
            error.restated(ErrorKind::Unauthenticated, message)
        }
        _ => error,
    })?;
    // In one form, so that a server's order of keys is no change.
    let text = serde_json_canonicalizer::to_string(&json!(listing)).map_err(internal)?;
    let seen = Seen {
        kind: AgentKind::Mcp,
        identity: hash(&text),
        version: CardVersion { hash: hash(&text), fetched_at: Timestamp::now(), text },
        url: spec.source(),
        signature: Signature::default(),
        lapsed_signature: None,
        etag: None,
        last_modified: None,
    };
    Ok(Observed { seen, max_age: None })
}
