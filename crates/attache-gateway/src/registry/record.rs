//! What is stored of an agent.

use attache_protocol::card::{Interface, KeySet, Signature, SignatureStatus};
use attache_protocol::{Binding, Timestamp, Version};
use attache_store::CardVersion;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AgentKind;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    /// The [`super::AgentSpec`], encrypted for the sake of its secrets.
    pub(super) sealed_spec: String,
    /// It comes from `--agent` or the settings file, and goes when they no longer name it.
    pub(super) declared: bool,
    /// The typed hosts that were private at registration, with their addresses then.
    pub(super) private_hosts: Vec<String>,
    /// The files that the spec names are on this machine, so a refresh reads them again.
    pub(super) local_files: bool,
    pub(super) pinned_keys: KeySet,
    /// The card in use. `None` while a declared agent has yet to be reached.
    pub(super) current: Option<Seen>,
    pub(super) pending: Option<Seen>,
    /// The `identity` of the card that an operator approved while it was probed.
    pub(super) approved: Option<String>,
    pub(super) ever_approved: bool,
    /// The latest of each kind; for probes, of each interface.
    pub(super) evidence: Vec<Evidence>,
}

/// A card as it was found.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Seen {
    /// For an MCP server, the text of `version` is its tool list.
    #[serde(default)]
    pub(super) kind: AgentKind,
    pub(super) version: CardVersion,
    /// A hash of the content without signatures, which some agents make anew for every request.
    pub(super) identity: String,
    pub(super) url: String,
    pub(super) signature: Signature,
    /// What a pinned key showed while it was in force, if none does now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) lapsed_signature: Option<Signature>,
    pub(super) etag: Option<String>,
    pub(super) last_modified: Option<String>,
}

impl Seen {
    /// The signature that bounds what is believed of the card. Losing a key widens nothing.
    pub(super) fn bounding_signature(&self) -> Option<&Signature> {
        match self.signature.status {
            SignatureStatus::Verified | SignatureStatus::Partial => Some(&self.signature),
            _ => self.lapsed_signature.as_ref(),
        }
    }

    pub(super) fn set_signature(&mut self, signature: Signature) {
        let holds =
            matches!(signature.status, SignatureStatus::Verified | SignatureStatus::Partial);
        self.lapsed_signature = self.bounding_signature().filter(|_| !holds).cloned();
        self.signature = signature;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EvidenceKind {
    Card,
    Signature,
    Probe,
    Conformance,
    Artifact,
    Approval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
}

/// One dated result about an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    pub kind: EvidenceKind,
    pub result: Verdict,
    pub time: Timestamp,
    pub version: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binding: Option<Binding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Evidence {
    /// A result of this moment. Either way it may have something to say.
    pub(crate) fn new(kind: EvidenceKind, outcome: Result<Option<String>, String>) -> Self {
        let result = if outcome.is_ok() { Verdict::Pass } else { Verdict::Fail };
        let detail = outcome.unwrap_or_else(Some).map(|detail| format!("{detail:.500}"));
        Self {
            kind,
            result,
            time: Timestamp::now(),
            version: None,
            binding: None,
            url: None,
            detail,
        }
    }

    pub(crate) fn at(self, interface: &Interface) -> Self {
        let url = Some(interface.url.clone());
        Self { version: Some(interface.version), binding: Some(interface.binding), url, ..self }
    }

    pub(crate) fn passed(&self) -> bool {
        self.result == Verdict::Pass
    }
}

impl Record {
    /// Replaces the evidence of that kind.
    pub(super) fn note(&mut self, evidence: Evidence) {
        self.forget(evidence.kind);
        self.evidence.push(evidence);
    }

    pub(super) fn forget(&mut self, kind: EvidenceKind) {
        self.evidence.retain(|old| old.kind != kind);
    }

    pub(super) fn latest(&self, kind: EvidenceKind) -> Option<&Evidence> {
        self.evidence.iter().find(|evidence| evidence.kind == kind)
    }

    pub(super) fn probe_of(&self, interface: &Interface) -> Option<&Evidence> {
        self.evidence.iter().find(|evidence| {
            evidence.kind == EvidenceKind::Probe
                && (evidence.binding, evidence.version)
                    == (Some(interface.binding), Some(interface.version))
                && evidence.url.as_ref() == Some(&interface.url)
        })
    }

    /// Puts a card in use. A conformance run spoke of the card that it replaces.
    pub(super) fn adopt(&mut self, seen: Seen) {
        if self.current.as_ref().is_some_and(|current| current.identity != seen.identity) {
            self.forget(EvidenceKind::Conformance);
        }
        (self.current, self.pending) = (Some(seen), None);
    }
}
