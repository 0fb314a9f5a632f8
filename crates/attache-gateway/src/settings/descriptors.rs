//! How many calls and connections the process's limit on open files allows.

use std::num::NonZeroU32;

/// Above this, memory and the ports for connections to an agent run out before descriptors do.
const MOST_BY_DEFAULT: u64 = 60_000;
/// For the store, probes and webhooks, with a hundredth of the limit on top.
const RESERVED: u64 = 64;

/// The most that may be open at once.
#[derive(Clone, Copy)]
pub(crate) struct OpenLimits {
    pub(crate) calls: usize,
    /// From callers, on one listener.
    pub(crate) connections: u32,
}

impl OpenLimits {
    /// `calls` is the operator's own number, if there is one.
    pub(crate) fn of_this_process(calls: Option<NonZeroU32>) -> Self {
        #[cfg(unix)]
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        #[cfg(not(unix))]
        let descriptors = None;
        Self::within(descriptors.unwrap_or(u64::MAX), calls)
    }

    /// A call over HTTP/1.1 takes one descriptor towards its caller and one towards its agent.
    fn within(descriptors: u64, calls: Option<NonZeroU32>) -> Self {
        let usable = descriptors.saturating_sub(RESERVED + descriptors / 100).max(16);
        let half = (usable / 2).min(MOST_BY_DEFAULT);
        let calls = calls.map_or(half, |calls| calls.get().into());
        let connections = calls.clamp(half, usable.min(1 << 24));
        Self { calls: calls as usize, connections: connections as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_and_connections_fit_into_the_descriptors() {
        for (descriptors, set, expected) in [
            (20, 0, (8, 8)),
            (1024, 0, (475, 475)),
            (20_000, 0, (9868, 9868)),
            (u64::MAX, 0, (60_000, 60_000)),
            (20_000, 10, (10, 9868)),
            (20_000, 12_000, (12_000, 12_000)),
            (1024, 12_000, (12_000, 950)),
        ] {
            let limits = OpenLimits::within(descriptors, NonZeroU32::new(set));
            assert_eq!((limits.calls, limits.connections), expected, "{descriptors} {set}");
        }
    }
}
