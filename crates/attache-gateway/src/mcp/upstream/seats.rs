//! A bounded number of sessions, one for each caller, that end when they are left idle.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{Error, ErrorKind};
use tokio::sync::OnceCell;

const IDLE: Duration = Duration::from_mins(10);

type Key = [u8; 32];
/// Empty until the caller's first call has opened the session.
type Slot<S> = Arc<OnceCell<Arc<S>>>;

pub(super) struct Seats<S> {
    most: usize,
    taken: HashMap<Key, Seat<S>>,
}

struct Seat<S> {
    slot: Slot<S>,
    used: Instant,
}

impl<S> Seat<S> {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.slot) > 1
            || self.slot.get().is_some_and(|session| Arc::strong_count(session) > 1)
    }
}

impl<S> Seats<S> {
    pub(super) fn new(most: usize) -> Self {
        Self { most, taken: HashMap::new() }
    }

    pub(super) fn take(
        &mut self,
        key: Key,
        now: Instant,
        is_closed: impl Fn(&S) -> bool,
    ) -> Result<Slot<S>, Error> {
        let is_dead = |seat: &Seat<S>| seat.slot.get().is_some_and(|session| is_closed(session));
        if self.taken.get(&key).is_some_and(is_dead) {
            self.taken.remove(&key);
        }
        if self.taken.len() >= self.most && !self.taken.contains_key(&key) {
            // A session that has ended, or never opened, gives way before one that holds state.
            let worth = |seat: &Seat<S>| (seat.slot.initialized() && !is_dead(seat), seat.used);
            let idle = self.taken.iter().filter(|(_, seat)| !seat.is_busy());
            let Some((&least, _)) = idle.min_by_key(|(_, seat)| worth(seat)) else {
                let message =
                    format!("the server is at its limit of {} callers at once", self.most);
                return Err(Error::new(ErrorKind::RateLimited, message));
            };
            self.taken.remove(&least);
        }
        let seat =
            self.taken.entry(key).or_insert_with(|| Seat { slot: Arc::default(), used: now });
        seat.used = now;
        Ok(Arc::clone(&seat.slot))
    }

    pub(super) fn clear_idle(&mut self, now: Instant) {
        self.taken.retain(|_, seat| {
            if seat.is_busy() {
                seat.used = now;
            }
            now.duration_since(seat.used) < IDLE
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A session is `true` while it is alive.
    fn open(seats: &mut Seats<bool>, caller: u8, now: Instant, is_alive: bool) -> Arc<bool> {
        let slot = seats.take([caller; 32], now, |is_alive| !is_alive).unwrap();
        let _ = slot.set(Arc::new(is_alive));
        Arc::clone(slot.get().unwrap())
    }

    fn seated(seats: &Seats<bool>) -> Vec<u8> {
        (0..10).filter(|caller| seats.taken.contains_key(&[*caller; 32])).collect()
    }

    #[test]
    fn a_session_ends_ten_minutes_after_its_last_call() {
        let (mut seats, start) = (Seats::new(9), Instant::now());
        let after = |minutes| start + Duration::from_mins(minutes);
        open(&mut seats, 1, start, true);
        let long_call = open(&mut seats, 2, start, true);
        seats.clear_idle(after(9));
        assert_eq!(seated(&seats), [1, 2]);
        seats.clear_idle(after(10));
        assert_eq!(seated(&seats), [2]);
        drop(long_call);
        seats.clear_idle(after(19));
        assert_eq!(seated(&seats), [2]);
        seats.clear_idle(after(20));
        assert!(seats.taken.is_empty());
    }

    #[test]
    fn at_the_limit_the_dead_give_way_then_the_longest_idle_and_never_the_busy() {
        let (mut seats, start) = (Seats::new(4), Instant::now());
        let after = |seconds: u8| start + Duration::from_secs(seconds.into());
        open(&mut seats, 1, after(1), true);
        open(&mut seats, 2, after(2), true);
        open(&mut seats, 3, after(3), false);
        drop(seats.take([4; 32], after(4), |_| false));
        let mut calls = Vec::new();
        for (caller, left) in
            [(5, [1, 2, 4, 5]), (6, [1, 2, 5, 6]), (7, [2, 5, 6, 7]), (8, [5, 6, 7, 8])]
        {
            calls.push(open(&mut seats, caller, after(caller), true));
            assert_eq!(seated(&seats), left);
        }
        let refused = seats.take([9; 32], after(9), |_| false).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::RateLimited);
        assert!(Arc::ptr_eq(&calls[0], &open(&mut seats, 5, after(9), true)));
    }
}
