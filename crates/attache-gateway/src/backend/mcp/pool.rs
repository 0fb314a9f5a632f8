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

pub(super) struct SessionPool<S> {
    capacity: usize,
    by_caller: HashMap<Key, Pooled<S>>,
}

struct Pooled<S> {
    slot: Slot<S>,
    used: Instant,
}

impl<S> Pooled<S> {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.slot) > 1
            || self.slot.get().is_some_and(|session| Arc::strong_count(session) > 1)
    }
}

impl<S> SessionPool<S> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, by_caller: HashMap::new() }
    }

    pub(super) fn take(
        &mut self,
        key: Key,
        now: Instant,
        is_closed: impl Fn(&S) -> bool,
    ) -> Result<Slot<S>, Error> {
        let is_dead =
            |pooled: &Pooled<S>| pooled.slot.get().is_some_and(|session| is_closed(session));
        if self.by_caller.get(&key).is_some_and(is_dead) {
            self.by_caller.remove(&key);
        }
        if self.by_caller.len() >= self.capacity && !self.by_caller.contains_key(&key) {
            // A session that has ended, or never opened, gives way before one that holds state.
            let worth =
                |pooled: &Pooled<S>| (pooled.slot.initialized() && !is_dead(pooled), pooled.used);
            let idle = self.by_caller.iter().filter(|(_, pooled)| !pooled.is_busy());
            let Some((&least, _)) = idle.min_by_key(|(_, pooled)| worth(pooled)) else {
                let message =
                    format!("the server is at its limit of {} callers at once", self.capacity);
                return Err(Error::new(ErrorKind::RateLimited, message));
            };
            self.by_caller.remove(&least);
        }
        let pooled =
            self.by_caller.entry(key).or_insert_with(|| Pooled { slot: Arc::default(), used: now });
        pooled.used = now;
        Ok(Arc::clone(&pooled.slot))
    }

    pub(super) fn clear_idle(&mut self, now: Instant) {
        self.by_caller.retain(|_, pooled| {
            if pooled.is_busy() {
                pooled.used = now;
            }
            now.duration_since(pooled.used) < IDLE
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A session is `true` while it is alive.
    fn open(pool: &mut SessionPool<bool>, caller: u8, now: Instant, is_alive: bool) -> Arc<bool> {
        let slot = pool.take([caller; 32], now, |is_alive| !is_alive).unwrap();
        let _ = slot.set(Arc::new(is_alive));
        Arc::clone(slot.get().unwrap())
    }

    fn callers(pool: &SessionPool<bool>) -> Vec<u8> {
        (0..10).filter(|caller| pool.by_caller.contains_key(&[*caller; 32])).collect()
    }

    #[test]
    fn a_session_ends_ten_minutes_after_its_last_call() {
        let (mut pool, start) = (SessionPool::new(9), Instant::now());
        let after = |minutes| start + Duration::from_mins(minutes);
        open(&mut pool, 1, start, true);
        let long_call = open(&mut pool, 2, start, true);
        pool.clear_idle(after(9));
        assert_eq!(callers(&pool), [1, 2]);
        pool.clear_idle(after(10));
        assert_eq!(callers(&pool), [2]);
        drop(long_call);
        pool.clear_idle(after(19));
        assert_eq!(callers(&pool), [2]);
        pool.clear_idle(after(20));
        assert!(pool.by_caller.is_empty());
    }

    #[test]
    fn at_the_limit_the_dead_give_way_then_the_longest_idle_and_never_the_busy() {
        let (mut pool, start) = (SessionPool::new(4), Instant::now());
        let after = |seconds: u8| start + Duration::from_secs(seconds.into());
        open(&mut pool, 1, after(1), true);
        open(&mut pool, 2, after(2), true);
        open(&mut pool, 3, after(3), false);
        drop(pool.take([4; 32], after(4), |_| false));
        let mut calls = Vec::new();
        for (caller, left) in
            [(5, [1, 2, 4, 5]), (6, [1, 2, 5, 6]), (7, [2, 5, 6, 7]), (8, [5, 6, 7, 8])]
        {
            calls.push(open(&mut pool, caller, after(caller), true));
            assert_eq!(callers(&pool), left);
        }
        let refused = pool.take([9; 32], after(9), |_| false).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::RateLimited);
        assert!(Arc::ptr_eq(&calls[0], &open(&mut pool, 5, after(9), true)));
    }
}
