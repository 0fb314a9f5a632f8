//! What is stored of an agent.

use std::collections::BTreeMap;

use attache_protocol::card::{Card, Interface, KeySet, Signature, SignatureStatus};
use attache_protocol::{Binding, Error, Timestamp, Version};
use attache_store::CardVersion;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Listing, without_query};
use crate::problem::internal;
use crate::settings::AgentKind;
use crate::vault::fingerprint;

/// A later version adds fields freely. It raises this only when a gateway that ignored them would
/// do harm, and such a gateway then refuses the record.
const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    version: RecordVersion,
    /// The agent's settings, encrypted for the sake of its secrets.
    pub(crate) sealed_spec: String,
    /// It comes from `--agent` or the settings file, and goes when they no longer name it.
    pub(crate) declared: bool,
    /// `apply` made it, so `apply --prune` may remove it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) applied: bool,
    /// The typed hosts that were private at registration, with their addresses then.
    pub(crate) private_hosts: Vec<String>,
    /// The files that the spec names are on this machine, so a refresh reads them again.
    pub(crate) local_files: bool,
    /// The agent was given another address. A credential that was stored without its address, as in
    /// format 1, may be for the former one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_moved: bool,
    /// An operator has stopped its calls. This is no setting, so that a restart does not undo it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) disabled: bool,
    pub(crate) pinned_keys: KeySet,
    /// The card in use. `None` while a declared agent has yet to be reached.
    pub(crate) current: Option<FetchedCard>,
    pub(crate) pending: Option<FetchedCard>,
    /// The `identity` of the card that an operator approved while it was probed.
    pub(crate) approved: Option<String>,
    pub(crate) ever_approved: bool,
    /// The latest of each kind; for probes, of each interface.
    pub(crate) evidence: Vec<Evidence>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) repairs: RepairCounts,
    /// The fields of a newer gateway, which are written back as they are.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RecordVersion(u32);

impl Default for RecordVersion {
    fn default() -> Self {
        Self(VERSION)
    }
}

/// By the name of the repair.
pub(crate) type RepairCounts = BTreeMap<String, RepairCount>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RepairCount {
    pub(super) count: u64,
    pub(super) last: Timestamp,
}

pub(super) fn add_counts(total: &mut RepairCounts, more: &RepairCounts) {
    for (name, more) in more {
        let total = total.entry(name.clone()).or_default();
        (total.count, total.last) = (total.count + more.count, total.last.max(more.last));
    }
}

/// A card as it was found.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FetchedCard {
    /// For an MCP server, the text of `version` is its tool list.
    #[serde(default)]
    pub(crate) kind: AgentKind,
    pub(crate) version: CardVersion,
    /// A hash of the content without signatures, which some agents make anew for every request.
    pub(crate) identity: String,
    pub(crate) url: String,
    pub(crate) signature: Signature,
    /// What a pinned key showed while it was in force, if none does now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lapsed_signature: Option<Signature>,
    pub(crate) etag: Option<String>,
    pub(crate) last_modified: Option<String>,
}

impl FetchedCard {
    pub(crate) fn card(&self) -> Result<Card, Error> {
        Card::read(self.version.text.clone())
    }

    pub(crate) fn title(&self) -> Result<String, Error> {
        match self.kind {
            AgentKind::A2a => Ok(self.card()?.model().name.clone()),
            AgentKind::Mcp => Ok(Listing::read(&self.version.text)?.about("name").into()),
        }
    }

    /// The card that calls go by: anyone could have changed what a trusted signature leaves out.
    pub(crate) fn reliable_card(&self) -> Result<Card, Error> {
        match self.bounding_signature() {
            Some(signature) => self.card()?.covered(signature),
            None => self.card(),
        }
    }

    /// The signature that limits which fields are believed. It stays in force when its key is lost.
    pub(crate) fn bounding_signature(&self) -> Option<&Signature> {
        match self.signature.status {
            SignatureStatus::Verified | SignatureStatus::Partial => Some(&self.signature),
            _ => self.lapsed_signature.as_ref(),
        }
    }

    pub(crate) fn set_signature(&mut self, signature: Signature) {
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
        let url = Some(without_query(&interface.url));
        Self { version: Some(interface.version), binding: Some(interface.binding), url, ..self }
    }

    pub(crate) fn passed(&self) -> bool {
        self.result == Verdict::Pass
    }
}

impl Record {
    pub(crate) fn read(document: &str) -> Result<Self, Error> {
        let json: Value = serde_json::from_str(document).map_err(internal)?;
        match json["version"].as_u64() {
            Some(version) if version > VERSION.into() => Err(internal(format!(
                "it has version {version}, from a newer attache, and this one reads up to {VERSION}"
            ))),
            _ => serde_json::from_str(document).map_err(internal),
        }
    }

    /// A new record for the same agent at another address. Once approved, it stays under review.
    pub(crate) fn started_afresh(&self) -> Self {
        let Self { ever_approved, declared, applied, disabled, .. } = *self;
        Self { ever_approved, declared, applied, disabled, ..Self::default() }
    }

    /// This record, which was made from `base`, with what has been noted in `now` since. `None` if
    /// the settings, the cards or the approval have changed, which cannot be merged.
    pub(crate) fn rebased(&self, base: &Self, now: Self) -> Option<Self> {
        let decided = |it: &Self| (it.sealed_spec.clone(), it.approved.clone(), it.ever_approved);
        if decided(base) != decided(&now) || !base.has_same_cards(&now) {
            return None;
        }
        let mut record = Self { disabled: now.disabled, ..self.clone() };
        // What was noted is about the card in use then, and does not count for another.
        if record.card_hash().is_some() && record.card_hash() == base.card_hash() {
            record.evidence.retain(|old| now.evidence.contains(old));
            record
                .evidence
                .extend(now.evidence.into_iter().filter(|it| !base.evidence.contains(it)));
            record.repairs = now.repairs;
        }
        Some(record)
    }

    pub(crate) fn card_hash(&self) -> Option<&str> {
        self.current.as_ref().map(|card| card.version.hash.as_str())
    }

    /// Whether both have the same card in use, the same one waiting, and the same pinned keys.
    pub(crate) fn has_same_cards(&self, other: &Self) -> bool {
        let pending = |it: &Self| it.pending.as_ref().map(|card| card.version.hash.clone());
        (self.card_hash(), pending(self), &self.pinned_keys)
            == (other.card_hash(), pending(other), &other.pinned_keys)
    }

    pub(crate) fn probes(&self) -> impl Iterator<Item = &Evidence> + Clone {
        self.evidence.iter().filter(|evidence| evidence.kind == EvidenceKind::Probe)
    }

    /// Whether `results` differ from the record's probes in nothing but their times.
    pub(crate) fn has_probes(&self, results: &[Evidence]) -> bool {
        let is_known = |new: &Evidence| {
            self.probes().any(|old| *old == Evidence { time: old.time, ..new.clone() })
        };
        self.probes().count() == results.len() && results.iter().all(is_known)
    }

    pub(crate) fn set_probes(&mut self, results: Vec<Evidence>) {
        self.forget(EvidenceKind::Probe);
        self.evidence.extend(results);
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.current.as_ref().is_some_and(|card| card.signature.status == SignatureStatus::Verified)
    }

    pub(super) fn add_repairs(&mut self, counted: &RepairCounts) {
        add_counts(&mut self.repairs, counted);
    }

    /// Replaces the evidence of that kind.
    pub(crate) fn note(&mut self, evidence: Evidence) {
        self.forget(evidence.kind);
        self.evidence.push(evidence);
    }

    pub(crate) fn forget(&mut self, kind: EvidenceKind) {
        self.evidence.retain(|old| old.kind != kind);
    }

    pub(crate) fn latest(&self, kind: EvidenceKind) -> Option<&Evidence> {
        self.evidence.iter().find(|evidence| evidence.kind == kind)
    }

    pub(crate) fn probe_of(&self, interface: &Interface) -> Option<&Evidence> {
        self.evidence.iter().find(|evidence| {
            evidence.kind == EvidenceKind::Probe
                && (evidence.binding, evidence.version)
                    == (Some(interface.binding), Some(interface.version))
                && evidence.url.as_deref().map(without_query) == Some(without_query(&interface.url))
        })
    }

    /// Puts a card in use. A conformance run was about the old card, so it no longer counts.
    pub(crate) fn adopt(&mut self, seen: FetchedCard) {
        if self.current.as_ref().is_some_and(|current| current.identity != seen.identity) {
            self.forget(EvidenceKind::Conformance);
        }
        (self.current, self.pending) = (Some(seen), None);
    }
}

pub(crate) fn text_hash(text: &str) -> String {
    format!("sha256:{}", hex::encode(fingerprint(text)))
}

/// A hash of a card that ignores its signatures and how its JSON is laid out.
pub(crate) fn content_hash(text: &str) -> String {
    let mut json: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    json.as_object_mut().map(|card| card.remove("signatures"));
    text_hash(&serde_json_canonicalizer::to_string(&json).unwrap_or_else(|_| text.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_keeps_what_was_noted_meanwhile_and_does_not_undo_an_approval() {
        let version =
            CardVersion { hash: "h".into(), fetched_at: Timestamp::now(), text: "".into() };
        let card = json!({"version": version, "identity": "h", "url": "", "signature": {"status": "unsigned"}});
        let base: Record = serde_json::from_value(json!({"current": card})).unwrap();
        let changed = Record { sealed_spec: "new".into(), ..base.clone() };
        let mut now = base.clone();
        now.note(Evidence::new(EvidenceKind::Conformance, Ok(None)));
        let merged = changed.rebased(&base, now.clone()).unwrap();
        assert_eq!((merged.sealed_spec.as_str(), &merged.evidence), ("new", &now.evidence));
        let held = Record { pending: base.current.clone(), ..base.clone() };
        for now in [Record { ever_approved: true, ..now }, held] {
            assert!(changed.rebased(&base, now).is_none());
        }
    }

    #[test]
    fn unknown_fields_are_kept_and_a_newer_version_is_refused() {
        let record = Record::read(r#"{"declared": true, "team": "billing"}"#).unwrap();
        assert_eq!(
            (&json!(record)["team"], &json!(record)["version"]),
            (&json!("billing"), &json!(1))
        );
        let refused =
            Record::read(r#"{"version": 2, "evidence": "of another shape"}"#).err().unwrap();
        assert!(refused.message().contains("newer attache"), "{refused}");
    }
}
