//! An agent as the admin API shows it. It holds no secret.

use std::collections::BTreeMap;

use attache_protocol::card::{Generation, Interface, Signature, SignatureStatus};
use attache_protocol::codec::Repair;
use attache_protocol::{AgentCard, AgentSkill, Scheme, Timestamp, Version};
use attache_store::CompatMode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::drift::{Difference, approval_reason, differences};
use super::record::{Evidence, EvidenceKind, RepairCounts, add_counts, content_hash};
use super::warnings::warnings;
use super::{Entry, tier};
use crate::mcp::List;
use crate::settings::{AgentKind, Disclosure, Rights, Site, Span, Tier};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Contract {
    pub name: String,
    pub kind: AgentKind,
    #[serde(default)]
    pub team: Option<String>,
    #[serde(default)]
    pub shared_with: Vec<String>,
    /// What callers give their clients.
    pub gateway_url: String,
    pub host: Option<String>,
    /// The card's own name and description.
    pub title: String,
    pub description: String,
    pub card_url: String,
    pub card_hash: Option<String>,
    pub fetched_at: Option<Timestamp>,
    pub generation: Option<Generation>,
    pub signature: Signature,
    pub interfaces: Vec<Interface>,
    pub selected: Option<Interface>,
    #[serde(default)]
    pub replicas: Vec<ReplicaStatus>,
    /// The headers that go with every request, without their values.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub session_header: Option<String>,
    pub compat_mode: CompatMode,
    pub timeout: Span,
    pub auth: Auth,
    pub extended_card: ExtendedCard,
    pub extensions: Vec<Extension>,
    pub capabilities: Capabilities,
    pub skills: Vec<AgentSkill>,
    pub extended_skills: Vec<String>,
    #[serde(flatten)]
    pub mcp: Option<ToolContract>,
    /// `None` until the card has been read.
    pub tier: Option<Tier>,
    pub tier_reasons: Vec<String>,
    pub next_step: Option<String>,
    pub evidence: Vec<Evidence>,
    /// How many of the agent's answers needed each kind of repair.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub repairs: BTreeMap<String, u64>,
    pub pending_change: Option<PendingChange>,
    /// It comes from `--agent` or the settings file, which win again at the next start. On
    /// PostgreSQL they do so only once they have changed.
    pub declared: bool,
    /// It takes no calls but cancellations.
    #[serde(default)]
    pub disabled: bool,
    /// What is said in its calls is kept until then.
    #[serde(default)]
    pub capture_until: Option<Timestamp>,
    /// It is told who is asking, in `Attache-Identity`.
    #[serde(default)]
    pub identity: bool,
    pub warnings: Vec<String>,
}

/// A replica, as the gateway that answers sees it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub url: String,
    pub weight: u32,
    pub up: bool,
    /// A list of agents leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_tasks: Option<usize>,
}

/// What only the contract of an MCP server has.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolContract {
    pub protocol_version: String,
    /// `streamable-http`, `sse` or `stdio`.
    pub transport: String,
    /// Of `tools` in RFC 8785 form.
    pub tools_hash: String,
    /// Those that are offered, as the server defines them, in the order of their names.
    pub tools: Vec<Value>,
    #[serde(default)]
    pub prompts: Vec<Value>,
    #[serde(default)]
    pub resources: Vec<Value>,
    #[serde(default)]
    pub resource_templates: Vec<Value>,
    /// If there are any, only the tools that fit one are offered.
    #[serde(default)]
    pub tool_patterns: Vec<String>,
    #[serde(default)]
    pub allow_sampling: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Auth {
    pub schemes: Vec<String>,
    pub configured: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExtendedCard {
    pub offered: bool,
    /// `by-disclosure`, or `by-agent` where the caller's own credential is forwarded.
    pub policy: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Extension {
    pub uri: String,
    pub required: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    pub streaming: Provider,
    pub push: Provider,
    pub list_tasks: Provider,
}

/// Who does the work of a capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Native,
    Gateway,
    None,
}

/// A card that waits for `agent approve`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingChange {
    pub card_hash: String,
    pub fetched_at: Timestamp,
    pub reason: String,
    pub changes: Vec<Difference>,
}

/// The kinds of credential that a card names, each once.
pub(crate) fn scheme_kinds(card: &AgentCard) -> Vec<String> {
    let kinds = card.security_schemes.values().filter_map(|entry| match entry.scheme.as_ref()? {
        Scheme::HttpAuth(http) => Some(http.scheme.to_lowercase()),
        Scheme::ApiKey(_) => Some("apiKey".into()),
        Scheme::Oauth2(_) => Some("oauth2".into()),
        Scheme::OpenIdConnect(_) => Some("openIdConnect".into()),
        Scheme::Mtls(_) => Some("mtls".into()),
        _ => None,
    });
    kinds.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

pub(crate) fn pending_change(entry: &Entry) -> Option<PendingChange> {
    let (current, pending) = (entry.record.current.as_ref()?, entry.record.pending.as_ref()?);
    Some(PendingChange {
        card_hash: pending.version.hash.clone(),
        fetched_at: pending.version.fetched_at,
        reason: approval_reason(&entry.spec, &entry.record, pending)
            .unwrap_or_else(|| "the card changed".into()),
        changes: differences(current, pending),
    })
}

fn dated_evidence(entry: &Entry) -> Vec<Evidence> {
    let last = *entry.state.last_checked.lock();
    let mut evidence = entry.record.evidence.clone();
    for probe in evidence.iter_mut().filter(|evidence| evidence.kind == EvidenceKind::Probe) {
        probe.time = probe.time.max(last.probe);
    }
    let signed = entry.record.current.as_ref().filter(|seen| {
        entry.spec.pins_keys() || seen.signature.status != SignatureStatus::Unsigned
    });
    evidence.extend(signed.map(|seen| {
        let status = seen.signature.status.to_string();
        let outcome = if entry.record.is_signed() { Ok(Some(status)) } else { Err(status) };
        Evidence {
            time: seen.version.fetched_at.max(last.card),
            ..Evidence::new(EvidenceKind::Signature, outcome)
        }
    }));
    // A repair hides the fault from callers, and must not hide it from the operator.
    evidence.extend(repair_counts(entry).into_iter().map(|(name, counted)| {
        let known = Repair::ALL.into_iter().find(|repair| repair.name() == name);
        let fault = known.map(|repair| format!(": the agent {}", repair.fault()));
        let detail = format!("repaired as {name}{}", fault.unwrap_or_default());
        Evidence { time: counted.last, ..Evidence::new(EvidenceKind::Artifact, Err(detail)) }
    }));
    evidence
}

fn tool_contract(entry: &Entry, level: Disclosure) -> Option<ToolContract> {
    let (offers, every_right) = (entry.offers()?, Rights::default());
    let transport = match entry.spec.program {
        Some(_) => "stdio",
        None if offers.listing.uses_sse => "sse",
        None => "streamable-http",
    };
    let [tools, prompts, resources, resource_templates] = List::ALL.map(|list| {
        let shown =
            offers.list(list).iter().filter(|item| entry.shows_item(item, level, &every_right));
        Vec::from_iter(shown.map(|item| offers.defined(list, item)))
    });
    Some(ToolContract {
        protocol_version: offers.listing.protocol_version.clone(),
        transport: transport.into(),
        tools_hash: content_hash(&json!(tools).to_string()),
        tools,
        prompts,
        resources,
        resource_templates,
        tool_patterns: entry.spec.tools.clone(),
        allow_sampling: entry.spec.allow_sampling,
    })
}

fn repair_counts(entry: &Entry) -> RepairCounts {
    let mut counts = entry.record.repairs.clone();
    add_counts(&mut counts, &entry.state.unstored_repairs());
    counts
}

pub(crate) fn contract(entry: &Entry, site: &Site) -> Contract {
    let (seen, routing, blank) =
        (entry.record.current.as_ref(), entry.routing().ok(), AgentCard::default());
    let card = entry.card().map_or(&blank, |card| card);
    let selected = routing.and_then(|routing| routing.selected().map(shown));
    let is_old = selected.as_ref().is_some_and(|interface| interface.version == Version::V0_3);
    let checked_at = entry.state.last_checked.lock().card;
    Contract {
        name: entry.name.clone(),
        kind: entry.spec.kind,
        team: entry.spec.team.clone(),
        shared_with: entry.spec.shared_with.clone(),
        gateway_url: match entry.spec.kind {
            AgentKind::A2a => site.agent_url(&site.url, &entry.name).into(),
            AgentKind::Mcp => format!("{}mcp", site.url),
        },
        host: entry.spec.host.clone(),
        title: card.name.clone(),
        description: card.description.clone(),
        card_url: without_query(seen.map_or(&entry.spec.source(), |seen| &seen.url)),
        card_hash: seen.map(|seen| seen.version.hash.clone()),
        fetched_at: seen.map(|seen| {
            if entry.record.pending.is_some() {
                seen.version.fetched_at
            } else {
                seen.version.fetched_at.max(checked_at)
            }
        }),
        generation: routing.map(|routing| routing.generation),
        signature: seen.map(|seen| seen.signature.clone()).unwrap_or_default(),
        interfaces: routing.map_or(Vec::new(), |routing| {
            if entry.spec.endpoint.is_some() {
                routing.candidates.iter().map(shown).collect()
            } else {
                routing.listed.iter().map(shown).collect()
            }
        }),
        selected,
        replicas: entry
            .replicas()
            .into_iter()
            .map(|it| ReplicaStatus {
                url: it.url,
                weight: it.weight,
                up: it.fault.is_none(),
                open_tasks: None,
            })
            .collect(),
        headers: entry.spec.headers().map(|(name, _)| (name.into(), "[secret]".into())).collect(),
        session_header: entry.spec.session_header.clone(),
        compat_mode: if is_old { CompatMode::V0_3 } else { CompatMode::Native },
        timeout: Span(entry.timeout()),
        auth: Auth {
            schemes: scheme_kinds(card),
            configured: entry.spec.configured().map(Into::into),
        },
        extended_card: ExtendedCard {
            offered: routing.is_some_and(|routing| routing.offer.has_extended_card()),
            policy: if entry.spec.forwards() { "by-agent" } else { "by-disclosure" }.into(),
        },
        extensions: card
            .extensions()
            .iter()
            .map(|e| Extension { uri: e.uri.clone(), required: e.required })
            .collect(),
        capabilities: entry.capabilities(),
        skills: card.skills.clone(),
        extended_skills: entry.spec.extended_skills.clone(),
        mcp: tool_contract(entry, Disclosure::Extended),
        tier: entry.tier(),
        tier_reasons: tier::reasons(entry),
        next_step: tier::next_step(entry),
        evidence: dated_evidence(entry),
        repairs: repair_counts(entry).into_iter().map(|(name, it)| (name, it.count)).collect(),
        pending_change: pending_change(entry),
        declared: entry.record.declared,
        disabled: entry.record.disabled,
        capture_until: entry.spec.capture_until(),
        identity: entry.spec.identity,
        warnings: warnings(entry),
    }
}

/// What an operator of `team` sees. Of an agent that is only open to it, that is what its callers see.
pub(crate) fn contract_for(team: Option<&str>, entry: &Entry, site: &Site) -> Contract {
    let mut contract = contract(entry, site);
    if team.is_none() || team == entry.spec.team.as_deref() {
        return contract;
    }
    contract.keep_public_skills(entry);
    Contract {
        shared_with: Vec::new(),
        card_url: String::new(),
        interfaces: Vec::new(),
        selected: None,
        replicas: Vec::new(),
        headers: BTreeMap::new(),
        session_header: None,
        auth: Auth { configured: None, ..contract.auth },
        tier_reasons: Vec::new(),
        next_step: None,
        evidence: Vec::new(),
        repairs: BTreeMap::new(),
        warnings: Vec::new(),
        ..contract
    }
}

impl Contract {
    pub(crate) fn keep_public_skills(&mut self, entry: &Entry) {
        self.skills.retain(|skill| entry.spec.shows(skill, Disclosure::Public));
        self.mcp = tool_contract(entry, Disclosure::Public);
        (self.extended_skills, self.pending_change) = (Vec::new(), None);
    }
}

fn shown(interface: &Interface) -> Interface {
    let mut shown = interface.clone();
    shown.url = without_query(&interface.url);
    shown
}

/// A query may hold a key.
pub(crate) fn without_query(url: &str) -> String {
    url.split('?').next().unwrap_or_default().into()
}
