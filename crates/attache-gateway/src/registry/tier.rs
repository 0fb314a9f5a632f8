//! How far the evidence about an agent goes. It is worked out when asked, never stored.

use std::time::Duration;

use attache_protocol::card::SignatureStatus;

use super::Entry;
use super::record::{EvidenceKind, Record};
use crate::settings::{Tier, ago};

const RECENT_CONFORMANCE: Duration = Duration::from_hours(24 * 30);

/// `None` until the card has been read.
pub(super) fn tier(record: &Record, is_probed: bool) -> Option<Tier> {
    record.current.as_ref()?;
    Some(match () {
        () if !is_probed => Tier::Listed,
        () if is_approved(record) => Tier::Trusted,
        () if record.is_signed() && conforms(record) => Tier::Verified,
        () => Tier::Probed,
    })
}

fn is_approved(record: &Record) -> bool {
    record.current.as_ref().is_some_and(|card| Some(&card.identity) == record.approved.as_ref())
}

fn conforms(record: &Record) -> bool {
    let run = record.latest(EvidenceKind::Conformance);
    run.is_some_and(|run| run.passed() && run.time > ago(RECENT_CONFORMANCE))
}

pub(crate) fn probe_reason(entry: &Entry) -> String {
    match (entry.card(), entry.selected_probe()) {
        (Err(error), _) => error.message().to_owned(),
        (_, Some(probe)) if probe.passed() => "the selected interface passes its probe".into(),
        (_, Some(probe)) => format!(
            "the selected interface fails its probe: {}",
            probe.detail.as_deref().unwrap_or_default()
        ),
        (_, None) => "the selected interface has not been probed yet".into(),
    }
}

pub(super) fn reasons(entry: &Entry) -> Vec<String> {
    let Some(seen) = &entry.record.current else {
        return vec![format!(
            "the card has not been read: {}",
            entry.card_problem().unwrap_or("no answer yet")
        )];
    };
    let probe = probe_reason(entry);
    let signature = match entry.spec.pins_keys() {
        _ if entry.record.is_signed() => "a pinned key signed the card".into(),
        true => format!("the card's signature is {}", seen.signature.status),
        false => "no signing key is pinned".into(),
    };
    let conformance = match entry.record.latest(EvidenceKind::Conformance) {
        _ if conforms(&entry.record) => "a recent conformance run failed no MUST",
        Some(run) if !run.passed() => "the last conformance run failed a MUST",
        _ => "there is no conformance run of this card from the last 30 days",
    };
    let approval = match entry.record.ever_approved {
        _ if is_approved(&entry.record) => "an operator approved this card",
        true => "this exact card has not been approved while it was probed",
        false => "no operator has approved it",
    };
    if entry.is_server() {
        return vec!["the tool list was read".into(), probe, approval.into()];
    }
    vec!["the card was read".into(), probe, signature, conformance.into(), approval.into()]
}

pub(super) fn next_step(entry: &Entry) -> Option<String> {
    let name = &entry.name;
    let approve =
        format!("for `trusted`, review the contract and run `attache agent approve {name}`");
    Some(match entry.tier() {
        None => {
            format!("start the agent or correct its URL, then run `attache agent refresh {name}`")
        }
        Some(Tier::Listed) => format!(
            "for `probed`, mend what the probe reports, then run `attache agent refresh {name}`"
        ),
        // An MCP server signs nothing, so it cannot be `verified`.
        Some(Tier::Probed) if entry.is_server() => approve,
        Some(Tier::Probed) if !entry.record.is_signed() => {
            let status = entry.record.current.as_ref().map(|seen| seen.signature.status);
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

#[cfg(test)]
mod tests {
    use attache_protocol::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::registry::record::{Evidence, FetchedCard};

    fn seen(identity: &str, status: &str) -> FetchedCard {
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
        assert_eq!(tier(&record("verified", clean), true), Some(Tier::Verified));
        assert_eq!(tier(&record("verified", clean), false), Some(Tier::Listed));
        for status in ["unsigned", "partial", "untrusted-key", "invalid"] {
            assert_eq!(tier(&record(status, clean), true), Some(Tier::Probed), "{status}");
        }
        for run in [None, Some((false, 0)), Some((true, 31))] {
            assert_eq!(tier(&record("verified", run), true), Some(Tier::Probed), "{run:?}");
        }
    }

    #[test]
    fn a_run_speaks_only_of_the_card_that_it_checked() {
        let mut record = record("verified", Some((true, 0)));
        record.adopt(seen("a", "verified"));
        assert_eq!(tier(&record, true), Some(Tier::Verified));
        record.adopt(seen("b", "verified"));
        assert_eq!(tier(&record, true), Some(Tier::Probed));
    }
}
