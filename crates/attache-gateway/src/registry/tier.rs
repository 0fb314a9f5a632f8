//! How far the evidence about an agent goes. It is worked out when asked, never stored.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Entry;
use super::record::{Evidence, EvidenceKind};
use crate::gateway::ago;

const RECENT_CONFORMANCE: Duration = Duration::from_hours(24 * 30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

impl Entry {
    /// `None` until the card has been read.
    pub(crate) fn tier(&self) -> Option<Tier> {
        self.record.current.as_ref()?;
        Some(match () {
            () if !self.is_probed() => Tier::Listed,
            () if self.is_approved() => Tier::Trusted,
            () if self.is_signed() && self.conforms() => Tier::Verified,
            () => Tier::Probed,
        })
    }

    fn selected_probe(&self) -> Option<&Evidence> {
        self.record.probe_of(self.terms().ok()?.selected()?)
    }

    pub(super) fn is_probed(&self) -> bool {
        self.selected_probe().is_some_and(Evidence::passed)
    }

    fn is_approved(&self) -> bool {
        self.record
            .current
            .as_ref()
            .is_some_and(|seen| Some(&seen.identity) == self.record.approved.as_ref())
    }

    fn conforms(&self) -> bool {
        let run = self.record.latest(EvidenceKind::Conformance);
        run.is_some_and(|run| run.passed() && run.time > ago(RECENT_CONFORMANCE))
    }

    pub(super) fn tier_reasons(&self) -> Vec<String> {
        let Some(seen) = &self.record.current else {
            return vec![format!(
                "the card has not been read: {}",
                self.card_problem().unwrap_or("no answer yet")
            )];
        };
        let probe = match (self.terms(), self.selected_probe()) {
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
            _ if self.conforms() => "a recent conformance run failed no MUST",
            Some(run) if !run.passed() => "the last conformance run failed a MUST",
            _ => "there is no conformance run of this card from the last 30 days",
        };
        let approval = match self.record.ever_approved {
            _ if self.is_approved() => "an operator approved this card",
            true => "this exact card has not been approved while it was probed",
            false => "no operator has approved it",
        };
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
            Some(Tier::Probed) if !self.is_signed() => {
                format!(
                    "for `verified`, have the card signed and pin the key with `attache agent update {name} --jwks URL`; {approve}"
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
