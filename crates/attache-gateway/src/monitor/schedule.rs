//! When an agent is next probed, and its card next read. It is not stored.

use std::time::{Duration, Instant};

use attache_transport::internal::Backoff;

use crate::settings::Settings;

/// An agent that is down is looked for this often at first, and then less and less.
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Intervals {
    probe: Duration,
    refresh: Duration,
}

impl From<&Settings> for Intervals {
    fn from(settings: &Settings) -> Self {
        Self { probe: settings.probe_interval.0, refresh: settings.refresh_interval.0 }
    }
}

pub(super) struct Schedule {
    intervals: Intervals,
    next_probe: Instant,
    next_refresh: Instant,
    /// The card's server said not to ask before then.
    fresh_until: Instant,
    /// When a caller last made the gateway look for the card.
    last_demand: Option<Instant>,
    probe_retries: Backoff,
    refresh_retries: Backoff,
}

/// What is to be done for an agent. A refresh includes a probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Due {
    Probe,
    Refresh,
}

/// What came of looking for a card.
pub(super) enum Fetch {
    /// The card's cache lifetime had not ended.
    Skipped,
    Done {
        max_age: Option<Duration>,
    },
}

impl Schedule {
    /// The first turns are spread over a whole interval, so that a restart causes no burst.
    pub(super) fn new(intervals: Intervals) -> Self {
        let now = Instant::now();
        Self {
            intervals,
            next_probe: now + intervals.probe.mul_f64(fastrand::f64()),
            next_refresh: now + intervals.refresh.mul_f64(0.5 + fastrand::f64() / 2.0),
            fresh_until: now,
            last_demand: None,
            probe_retries: Backoff::new(FIRST_RETRY, intervals.probe),
            refresh_retries: Backoff::new(FIRST_RETRY, intervals.refresh),
        }
    }

    /// What is due, and since when.
    pub(super) fn due(&self, now: Instant) -> Option<(Instant, Due)> {
        let since = self.next_probe.min(self.next_refresh);
        let due = if self.next_refresh <= now { Due::Refresh } else { Due::Probe };
        (since <= now).then_some((since, due))
    }

    pub(super) fn is_card_fresh(&self) -> bool {
        Instant::now() < self.fresh_until
    }

    /// Whether a caller may make the gateway look for the card, which is at most once a second.
    pub(super) fn allow_demand(&mut self) -> bool {
        let is_allowed = self.last_demand.is_none_or(|last| last.elapsed() > FIRST_RETRY);
        if is_allowed {
            self.last_demand = Some(Instant::now());
        }
        is_allowed
    }

    /// The pause gathers a burst of changes into one refresh.
    pub(super) fn refresh_soon(&mut self) {
        self.next_refresh = self.next_refresh.min(Instant::now() + FIRST_RETRY);
    }

    pub(super) fn probed(&mut self, passed: bool) {
        self.next_probe = next_turn(self.intervals.probe, &mut self.probe_retries, passed);
    }

    pub(super) fn refreshed(&mut self, fetch: &Fetch, succeeded: bool) {
        let mut interval = self.intervals.refresh;
        if let Fetch::Done { max_age } = fetch {
            let max_age = max_age.unwrap_or_default().min(Duration::from_hours(24));
            self.fresh_until = Instant::now() + max_age.mul_f64(0.9);
            if !max_age.is_zero() {
                interval = max_age.max(Duration::from_secs(5)).min(interval);
            }
        }
        if !succeeded {
            // The retry must really fetch the card, or it would clear the failure without a check.
            self.fresh_until = Instant::now();
        }
        self.next_refresh = next_turn(interval, &mut self.refresh_retries, succeeded);
    }
}

fn next_turn(interval: Duration, retries: &mut Backoff, passed: bool) -> Instant {
    if passed {
        retries.reset();
    }
    let wait = if passed { interval } else { retries.next_pause() };
    Instant::now() + wait.mul_f64(0.9 + fastrand::f64() / 5.0)
}
