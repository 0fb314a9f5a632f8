//! Chooses the connections to close, so that silent and idle peers cannot lock out real callers.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::activity::Activity;

/// Connections that have not yet sent a request. Past this, the oldest is closed.
const MAX_AWAITING_REQUEST: usize = 4096;
/// A connection is closed to make room only if it has been unused for at least this long.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// A listener's connections, oldest first.
#[derive(Default)]
pub(super) struct OpenConnections {
    awaiting_request: VecDeque<Arc<Activity>>,
    /// Each with what [`Activity::idle_after`] said at the last sweep.
    all: Vec<(Weak<Activity>, Option<usize>)>,
    last_sweep: Option<Instant>,
}

impl OpenConnections {
    pub(super) fn add(&mut self, activity: &Arc<Activity>) {
        while self.awaiting_request.len() > MAX_AWAITING_REQUEST
            || self.awaiting_request.front().is_some_and(|oldest| oldest.has_had_request())
        {
            self.awaiting_request.pop_front().inspect(|oldest| oldest.evict_if_silent());
        }
        self.awaiting_request.push_back(Arc::clone(activity));
        if self.all.len() == self.all.capacity() {
            self.all.retain(|(activity, _)| activity.strong_count() > 0);
            self.all.reserve(self.all.len());
        }
        self.all.push((Arc::downgrade(activity), None));
    }

    /// Closes the older half of the connections that have done nothing since the last sweep.
    pub(super) fn make_room(&mut self) {
        if self.last_sweep.is_some_and(|last| last.elapsed() < SWEEP_INTERVAL) {
            return;
        }
        self.last_sweep = Some(Instant::now());
        let mut unused = Vec::new();
        self.all.retain_mut(|(activity, seen)| {
            let Some(activity) = activity.upgrade().filter(|it| !it.closing.is_cancelled()) else {
                return false;
            };
            let before = std::mem::replace(seen, activity.idle_after());
            unused.extend((before.is_some() && before == *seen).then_some(activity));
            true
        });
        for activity in &unused[..unused.len().div_ceil(2)] {
            activity.evict_if_silent();
            activity.closing.cancel();
        }
    }

    pub(super) fn evict_silent(&self) {
        self.awaiting_request.iter().for_each(|activity| activity.evict_if_silent());
    }
}
