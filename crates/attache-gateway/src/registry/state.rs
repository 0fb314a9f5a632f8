//! What is known of an agent in memory only. It lasts as long as the agent's settings stay the same.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::Timestamp;
use attache_protocol::codec::Repairs;
use attache_transport::Egress;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::cache::Cache;
use super::findings::OwnFindings;
use super::record::RepairCounts;
use super::replicas::Replicas;

pub(crate) struct AgentState {
    /// The gateway's egress policy, with the private hosts that the operator typed for this agent.
    pub(crate) egress: Egress,
    /// Cancelled when the agent is removed or given another address, which ends all that follows it.
    pub(crate) retired: CancellationToken,
    /// Cancelled with `retired`, and when the agent is disabled.
    pub(crate) ends_streams: CancellationToken,
    /// It is a stdio server that only another gateway on the same database declares.
    pub(crate) runs_elsewhere: bool,
    /// This gateway declares the agent with another card file or key file than the cluster has taken
    /// on. Reading its own would put the old ones back.
    pub(crate) has_other_files: bool,
    /// Used only where gateways share a store.
    pub(crate) own: Mutex<OwnFindings>,
    /// Settings that a newer gateway stored, and that this one does not apply.
    pub(super) unknown_settings: Vec<String>,
    pub(crate) last_checked: Mutex<LastChecked>,
    pub(crate) cache: Cache,
    pub(crate) replicas: Arc<Replicas>,
    repairs: Mutex<RepairCounts>,
    last_violation: Mutex<Option<(Instant, String)>>,
}

/// A result that has not changed is not stored again, so these date it.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastChecked {
    pub(crate) probe: Timestamp,
    pub(crate) card: Timestamp,
}

impl AgentState {
    pub(super) fn new(
        egress: Egress,
        retired: CancellationToken,
        runs_elsewhere: bool,
        unknown_settings: Vec<String>,
    ) -> Self {
        let (last_checked, cache, repairs, last_violation) = Default::default();
        Self {
            egress,
            ends_streams: retired.child_token(),
            retired,
            runs_elsewhere,
            has_other_files: false,
            own: Mutex::default(),
            unknown_settings,
            last_checked,
            cache,
            replicas: Arc::default(),
            repairs,
            last_violation,
        }
    }

    /// Counts in memory, since an agent that needs a repair in every answer must not cost a write for each.
    pub(crate) fn count_repairs(&self, repairs: Repairs) {
        let mut counts = self.repairs.lock();
        for repair in repairs.iter() {
            let counted = counts.entry(repair.name().into()).or_default();
            (counted.count, counted.last) = (counted.count + 1, Timestamp::now());
        }
    }

    pub(crate) fn unstored_repairs(&self) -> RepairCounts {
        self.repairs.lock().clone()
    }

    pub(super) fn mark_stored(&self, stored: &RepairCounts) {
        self.repairs.lock().retain(|name, counted| {
            counted.count -= stored.get(name).map_or(0, |stored| stored.count).min(counted.count);
            counted.count > 0
        });
    }

    /// Whether a broken rule is worth a write now: once a minute, or once a second if it is another.
    pub(crate) fn may_note_violation(&self, summary: &str) -> bool {
        let mut last = self.last_violation.lock();
        let interval = |noted: &str| Duration::from_secs(if noted == summary { 60 } else { 1 });
        let is_due = last.as_ref().is_none_or(|(time, noted)| time.elapsed() > interval(noted));
        if is_due {
            *last = Some((Instant::now(), summary.into()));
        }
        is_due
    }
}
