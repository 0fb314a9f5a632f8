//! The growing pause between two tries, for everything that polls or retries.

use std::time::Duration;

/// Each pause is half as long again as the one before, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    upcoming: Duration,
}

impl Backoff {
    /// Starts at `first`, and never pauses for more than `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, upcoming: first }
    }

    /// The pause to make now.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.upcoming.min(self.longest);
        self.upcoming = pause.saturating_add(pause / 2);
        pause
    }

    /// Waits for [`Backoff::next_pause`].
    pub async fn sleep(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// Starts again from the first pause, after a success.
    pub fn reset(&mut self) {
        self.upcoming = self.first;
    }

    /// Changes the limit, from the next pause on.
    pub fn set_longest(&mut self, longest: Duration) {
        self.longest = longest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_the_limit_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(10));
        assert_eq!([(); 5].map(|()| backoff.next_pause().as_secs()), [4, 6, 9, 10, 10]);
        backoff.reset();
        assert_eq!(backoff.next_pause().as_secs(), 4);
    }
}
