//! The growing pause between two tries, for everything that polls or retries.

use std::time::Duration;

/// Each pause is longer than the one before, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    upcoming: Duration,
    factor: f64,
}

impl Backoff {
    /// Starts at `first`, doubles, and never pauses for more than `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, upcoming: first, factor: 2.0 }
    }

    /// Grows by half instead, for polling, where each pause delays an answer.
    #[must_use]
    pub const fn growing_slowly(self) -> Self {
        Self { factor: 1.5, ..self }
    }

    /// The pause to make now.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.upcoming.min(self.longest);
        self.upcoming =
            Duration::try_from_secs_f64(pause.as_secs_f64() * self.factor).unwrap_or(Duration::MAX);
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
        let mut slow = backoff.growing_slowly();
        assert_eq!([(); 4].map(|()| slow.next_pause().as_secs()), [4, 6, 9, 10]);
        assert_eq!([(); 4].map(|()| backoff.next_pause().as_secs()), [4, 8, 10, 10]);
        backoff.reset();
        assert_eq!(backoff.next_pause().as_secs(), 4);
    }
}
