//! How far the evidence about an agent goes. It is worked out when asked, never stored.

use std::fmt;
use std::time::Duration;

use attache_protocol::card::SignatureStatus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Entry;
use super::record::{Evidence, EvidenceKind, Record};
use crate::gateway::ago;

const RECENT_CONFORMANCE: Duration = Duration::from_hours(24 * 30);

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Listed,
    Probed,
    Verified,
    Trusted,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Record {
    fn tier(&self, is_probed: bool) -> Option<Tier> {
        self.current.as_ref()?;
        Some(match () {
            () if !is_probed => Tier::Listed,
            () if self.is_approved() => Tier::Trusted,
            () if self.is_signed() && self.conforms() => Tier::Verified,
            () => Tier::Probed,
        })
    }

    pub(super) fn is_signed(&self) -> bool {
        self.current.as_ref().is_some_and(|seen| seen.signature.status == SignatureStatus::Verified)
    }

    fn is_approved(&self) -> bool {
        self.current.as_ref().is_some_and(|seen| Some(&seen.identity) == self.approved.as_ref())
    }

    fn conforms(&self) -> bool {
        let run = self.latest(EvidenceKind::Conformance);
        run.is_some_and(|run| run.passed() && run.time > ago(RECENT_CONFORMANCE))
    }
}

impl Entry {
    /// `None` until the card has been read.
    pub(crate) fn tier(&self) -> Option<Tier> {
        self.record.tier(self.is_probed())
    }

    fn selected_probe(&self) -> Option<&Evidence> {
        if self.is_server() {
            return self.record.latest(EvidenceKind::Probe);
        }
        self.record.probe_of(self.terms().ok()?.selected()?)
    }

    pub(super) fn is_probed(&self) -> bool {
        self.selected_probe().is_some_and(Evidence::passed)
    }

    pub(super) fn tier_reasons(&self) -> Vec<String> {
        let Some(seen) = &self.record.current else {
            return vec![format!(
                "the card has not been read: {}",
                self.card_problem().unwrap_or("no answer yet")
            )];
        };
        let probe = match (self.card(), self.selected_probe()) {
            (Err(error), _) => error.message().to_owned(),
            (_, Some(probe)) if probe.passed() => "the selected interface passes its probe".into(),
            (_, Some(probe)) => format!(
                "the selected interface fails its probe: {}",
                probe.detail.as_deref().unwrap_or_default()
            ),
            (_, None) => "the selected interface has not been probed yet".into(),
        };
        let signature = match self.spec.pins_keys() {
            _ if self.is_signed() => "a pinned key signed the card".into(),
            true => format!("the card's signature is {}", seen.signature.status),
            false => "no signing key is pinned".into(),
        };
        let conformance = match self.record.latest(EvidenceKind::Conformance) {
            _ if self.record.conforms() => "a recent conformance run failed no MUST",
            Some(run) if !run.passed() => "the last conformance run failed a MUST",
            _ => "there is no conformance run of this card from the last 30 days",
        };
        let approval = match self.record.ever_approved {
            _ if self.record.is_approved() => "an operator approved this card",
            true => "this exact card has not been approved while it was probed",
            false => "no operator has approved it",
        };
        if self.is_server() {
            return vec!["the tool list was read".into(), probe, approval.into()];
        }
        vec!["the card was read".into(), probe, signature, conformance.into(), approval.into()]
    }

    pub(super) fn next_step(&self) -> Option<String> {
        let name = &self.name;
        let approve =
            format!("for `trusted`, review the contract and run `attache agent approve {name}`");
        Some(match self.tier() {
            None => format!(
                "start the agent or correct its URL, then run `attache agent refresh {name}`"
            ),
            Some(Tier::Listed) => format!(
                "for `probed`, mend what the probe reports, then run `attache agent refresh {name}`"
            ),
            // An MCP server signs nothing, so it cannot be `verified`.
            Some(Tier::Probed) if self.is_server() => approve,
            Some(Tier::Probed) if !self.is_signed() => {
                let status = self.record.current.as_ref().map(|seen| seen.signature.status);
                let is_only_unpinned = status == Some(SignatureStatus::UntrustedKey);
                let sign = if is_only_unpinned { "" } else { "have the card signed and " };
                format!(
                    "for `verified`, {sign}pin the key with `attache agent update {name} --jwks URL`; {approve}"
                )
            }
            Some(Tier::Probed) => {
                format!("for `verified`, run `attache agent check {name}`; {approve}")
            }
            Some(Tier::Verified) => approve,
            Some(Tier::Trusted) => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use attache_protocol::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::registry::record::Seen;

    fn seen(identity: &str, status: &str) -> Seen {
        let version = attache_store::CardVersion {
            hash: identity.into(),
            fetched_at: Timestamp::now(),
            text: String::new(),
        };
        let signature = json!({"status": status});
        let seen =
            json!({"version": version, "identity": identity, "url": "", "signature": signature});
        serde_json::from_value(seen).unwrap()
    }

    fn record(status: &str, run: Option<(bool, u64)>) -> Record {
        let mut record = Record::default();
        record.adopt(seen("a", status));
        if let Some((passed, days)) = run {
            let outcome = if passed { Ok(None) } else { Err("a MUST failed".into()) };
            let time = ago(Duration::from_hours(24 * days));
            record.note(Evidence { time, ..Evidence::new(EvidenceKind::Conformance, outcome) });
        }
        record
    }

    #[test]
    fn verified_needs_a_probe_a_pinned_signature_and_a_recent_clean_run() {
        let clean = Some((true, 29));
        assert_eq!(record("verified", clean).tier(true), Some(Tier::Verified));
        assert_eq!(record("verified", clean).tier(false), Some(Tier::Listed));
        for status in ["unsigned", "partial", "untrusted-key", "invalid"] {
            assert_eq!(record(status, clean).tier(true), Some(Tier::Probed), "{status}");
        }
        for run in [None, Some((false, 0)), Some((true, 31))] {
            assert_eq!(record("verified", run).tier(true), Some(Tier::Probed), "{run:?}");
        }
    }

    #[test]
    fn a_run_speaks_only_of_the_card_that_it_checked() {
        let mut record = record("verified", Some((true, 0)));
        record.adopt(seen("a", "verified"));
        assert_eq!(record.tier(true), Some(Tier::Verified));
        record.adopt(seen("b", "verified"));
        assert_eq!(record.tier(true), Some(Tier::Probed));
    }
}
