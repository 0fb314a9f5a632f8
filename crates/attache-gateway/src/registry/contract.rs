//! An agent as the admin API shows it. It holds no secret.

use attache_protocol::card::{Generation, Interface, Signature, SignatureStatus};
use attache_protocol::{AgentCard, AgentSkill, Scheme, Timestamp, Version};
use attache_store::CompatMode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drift::{Difference, differences, reason_to_wait};
use super::record::{Evidence, EvidenceKind};
use super::{AgentKind, Entry, Tier, ToolContract};
use crate::{Gateway, Span};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Contract {
    pub name: String,
    pub kind: AgentKind,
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
    pub pending_change: Option<PendingChange>,
    /// It comes from `--agent` or the settings file, which win again at the next start.
    pub declared: bool,
    pub warnings: Vec<String>,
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
pub(super) fn scheme_kinds(card: &AgentCard) -> Vec<String> {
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

impl Entry {
    pub(crate) fn capabilities(&self) -> Capabilities {
        let terms = self.terms().ok();
        let only_if = |holds, provider| if holds { provider } else { Provider::None };
        let fills = !self.spec.no_fill && !self.is_server();
        let streams = terms.is_some_and(|terms| terms.card.streams());
        let pushes = terms.is_some_and(|terms| terms.card.pushes());
        let lists = terms
            .and_then(|terms| terms.selected())
            .is_some_and(|first| first.version != Version::V0_3);
        Capabilities {
            streaming: if streams { Provider::Native } else { only_if(fills, Provider::Gateway) },
            // The gateway keeps webhooks from the agent, and only it knows whose each task is.
            push: if fills { Provider::Gateway } else { only_if(pushes, Provider::Native) },
            list_tasks: only_if(fills || lists, Provider::Gateway),
        }
    }

    pub(crate) fn pending_change(&self) -> Option<PendingChange> {
        let (current, pending) = (self.record.current.as_ref()?, self.record.pending.as_ref()?);
        Some(PendingChange {
            card_hash: pending.version.hash.clone(),
            fetched_at: pending.version.fetched_at,
            reason: reason_to_wait(&self.spec, &self.record, pending)
                .unwrap_or_else(|| "the card changed".into()),
            changes: differences(current, pending),
        })
    }

    fn dated_evidence(&self) -> Vec<Evidence> {
        let (probed_at, checked_at) = self.link.clock.lock().last_times();
        let mut evidence = self.record.evidence.clone();
        for probe in evidence.iter_mut().filter(|evidence| evidence.kind == EvidenceKind::Probe) {
            probe.time = probe.time.max(probed_at);
        }
        let signed = self.record.current.as_ref().filter(|seen| {
            self.spec.pins_keys() || seen.signature.status != SignatureStatus::Unsigned
        });
        evidence.extend(signed.map(|seen| {
            let status = seen.signature.status.to_string();
            let outcome = if self.is_signed() { Ok(Some(status)) } else { Err(status) };
            Evidence {
                time: seen.version.fetched_at.max(checked_at),
                ..Evidence::new(EvidenceKind::Signature, outcome)
            }
        }));
        evidence
    }

    fn warnings(&self) -> Vec<String> {
        let Ok(card) = self.card() else { return Vec::new() };
        let mut warnings: Vec<_> = self.tool_warnings().collect();
        if self.spec.endpoint.is_none()
            && self.terms().iter().flat_map(|terms| &terms.listed).any(|interface| {
                interface.url.contains("//0.0.0.0") || interface.url.starts_with("0.0.0.0")
            })
        {
            warnings.push("the card gives 0.0.0.0, which is an address to listen on and not one to call; correct the card, or give --endpoint".into());
        }
        if !card.security_requirements.is_empty() && !self.spec.has_credential() {
            warnings.push("the card asks for a credential, and the gateway has none; give one, or --forward-auth".into());
        }
        if self.spec.pins_keys() && !self.is_signed() {
            warnings.push("keys are pinned, and none of them vouches for the whole card in use; see `attache card verify`".into());
        }
        let unknown = self
            .spec
            .extended_skills
            .iter()
            .filter(|id| card.skills.iter().all(|skill| skill.id != **id));
        warnings
            .extend(unknown.map(|id| format!("the card has no skill {id:?} to mark as extended")));
        warnings
    }
}

impl Gateway {
    pub(crate) fn contract(&self, entry: &Entry) -> Contract {
        let (seen, terms, blank) =
            (entry.record.current.as_ref(), entry.terms().ok(), AgentCard::default());
        let card = entry.card().map_or(&blank, |card| card);
        let selected = terms.and_then(|terms| terms.selected().cloned());
        let is_old = selected.as_ref().is_some_and(|interface| interface.version == Version::V0_3);
        let checked_at = entry.link.clock.lock().last_times().1;
        Contract {
            name: entry.name.clone(),
            kind: entry.spec.kind,
            gateway_url: match entry.spec.kind {
                AgentKind::A2a => self.site.agent_url(&self.site.url, &entry.name).into(),
                AgentKind::Mcp => format!("{}mcp", self.site.url),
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
            generation: terms.map(|terms| terms.generation),
            signature: seen.map(|seen| seen.signature.clone()).unwrap_or_default(),
            interfaces: terms.map_or(Vec::new(), |terms| {
                if entry.spec.endpoint.is_some() {
                    terms.candidates.clone()
                } else {
                    terms.listed.clone()
                }
            }),
            selected,
            compat_mode: if is_old { CompatMode::V0_3 } else { CompatMode::Native },
            timeout: Span(entry.timeout()),
            auth: Auth {
                schemes: scheme_kinds(card),
                configured: entry.spec.configured().map(Into::into),
            },
            extended_card: ExtendedCard {
                offered: terms.is_some_and(|terms| terms.offer.has_extended_card()),
                policy: if entry.spec.forward_auth { "by-agent" } else { "by-disclosure" }.into(),
            },
            extensions: card
                .extensions()
                .iter()
                .map(|e| Extension { uri: e.uri.clone(), required: e.required })
                .collect(),
            capabilities: entry.capabilities(),
            skills: card.skills.clone(),
            extended_skills: entry.spec.extended_skills.clone(),
            mcp: entry.tool_contract(),
            tier: entry.tier(),
            tier_reasons: entry.tier_reasons(),
            next_step: entry.next_step(),
            evidence: entry.dated_evidence(),
            pending_change: entry.pending_change(),
            declared: entry.record.declared,
            warnings: entry.warnings(),
        }
    }
}

/// A query may hold a key.
pub(super) fn without_query(url: &str) -> String {
    url.split('?').next().unwrap_or_default().into()
}
