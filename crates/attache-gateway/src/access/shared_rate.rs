//! A caller's rate limit where gateways share a store, and with it the caller's token bucket.
//!
//! A gateway takes a hundredth of the limit at a time, so that most calls need no round trip. That
//! is the margin by which each gateway can make the limit too strict or too lax.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use attache_store::{Granted, Store, StoreError};
use parking_lot::Mutex;

/// Calls that come together would otherwise each take a hundredth.
const BETWEEN_REFILLS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct SharedRate(Mutex<Allowance>);

/// What this gateway knows of the bucket.
#[derive(Default)]
struct Allowance {
    per_minute: u32,
    /// Calls that were taken from the bucket and not yet made.
    spare: u32,
    last_refill: Option<Instant>,
    /// Until then a call is refused without asking the store.
    empty_until: Option<Instant>,
}

#[derive(Debug, PartialEq)]
enum Step {
    Admit,
    Refuse(Duration),
    Ask(u32),
}

impl Allowance {
    fn next_step(&mut self, per_minute: u32, now: Instant) -> Step {
        if self.per_minute != per_minute {
            *self = Self { per_minute, ..Self::default() };
        }
        if self.spare > 0 {
            self.spare -= 1;
            return Step::Admit;
        }
        if let Some(until) = self.empty_until.filter(|until| *until > now) {
            return Step::Refuse(until - now);
        }
        if self.last_refill.is_some_and(|last| now < last + BETWEEN_REFILLS) {
            return Step::Ask(1);
        }
        self.last_refill = Some(now);
        Step::Ask((per_minute / 100).max(1))
    }

    /// Takes the asking call's share of a grant, and keeps the rest.
    fn receive(&mut self, granted: Granted, now: Instant) -> Result<(), Duration> {
        self.empty_until = Some(now + granted.wait);
        self.spare = (self.spare + granted.calls).checked_sub(1).ok_or(granted.wait)?;
        Ok(())
    }
}

impl SharedRate {
    /// Takes one call, or says how long until there is one.
    pub(super) async fn take(
        &self,
        store: &Store,
        caller: &str,
        per_minute: NonZeroU32,
    ) -> Result<Result<(), Duration>, StoreError> {
        let step = self.0.lock().next_step(per_minute.get(), Instant::now());
        Ok(match step {
            Step::Admit => Ok(()),
            Step::Refuse(wait) => Err(wait),
            Step::Ask(wanted) => {
                let granted = store.take_calls(caller, per_minute, wanted).await?;
                self.0.lock().receive(granted, Instant::now())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_used_up_before_the_store_is_asked_again() {
        let (mut allowance, now) = (Allowance::default(), Instant::now());
        assert_eq!(allowance.next_step(300, now), Step::Ask(3));
        assert_eq!(allowance.next_step(300, now), Step::Ask(1), "one refill at a time");
        let wait = Duration::from_secs(2);
        allowance.receive(Granted { calls: 2, wait }, now).unwrap();
        assert_eq!(allowance.next_step(300, now), Step::Admit);
        assert_eq!(allowance.receive(Granted { calls: 0, wait }, now), Err(wait));
        assert_eq!(allowance.next_step(300, now), Step::Refuse(wait));
        assert_eq!(allowance.next_step(300, now + wait), Step::Ask(3));
    }

    #[test]
    fn a_new_limit_starts_afresh() {
        let (mut allowance, now) = (Allowance::default(), Instant::now());
        assert_eq!(allowance.next_step(1000, now), Step::Ask(10));
        allowance.receive(Granted { calls: 10, wait: Duration::ZERO }, now).unwrap();
        assert_eq!(allowance.next_step(5, now), Step::Ask(1));
    }
}
