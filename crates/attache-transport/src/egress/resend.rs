//! Decides whether a request that got no answer is sent again.

use std::time::Duration;

use attache_protocol::Error;

use crate::backoff::Backoff;

/// With the pauses between them, these take about five seconds.
const MAX_REFUSALS: u8 = 50;
const PAUSES: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));

/// What became of a request that got no answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// No connection was made, or a proxy did not let the request through.
    Unsent,
    /// An HTTP/2 server has said that it did not process the request (RFC 9113 §8.7).
    Refused,
    /// The connection may have been dead before the request was written to it, or may have died after.
    Stale,
    /// The peer may have acted on it, and another connection would do no better.
    Lost,
}

pub(crate) struct SendError {
    pub(crate) error: Error,
    pub(crate) fate: Fate,
}

impl Fate {
    pub(crate) fn with(self, error: Error) -> SendError {
        SendError { error, fate: self }
    }

    /// Whether the peer has certainly not acted on the request.
    pub(crate) fn is_unsent(self) -> bool {
        matches!(self, Self::Unsent | Self::Refused)
    }
}

/// The tries of one request.
pub(super) struct Tries {
    /// The request changes nothing, so it does no harm if it arrives twice.
    pub(super) is_read: bool,
    pub(super) needs_new_connection: bool,
    refusals: u8,
}

impl Tries {
    pub(super) fn new(is_read: bool) -> Self {
        Self { is_read, needs_new_connection: false, refusals: 0 }
    }

    /// The pause before the next try, or `None` if there is to be none.
    pub(super) fn after(&mut self, fate: Fate) -> Option<Duration> {
        match fate {
            Fate::Stale if self.is_read && !self.needs_new_connection => {
                self.needs_new_connection = true;
                Some(Duration::ZERO)
            }
            // The pauses spread out calls that compete for the few requests of each connection.
            Fate::Refused if self.refusals < MAX_REFUSALS => {
                self.refusals += 1;
                let mut pauses = PAUSES;
                (0..self.refusals).map(|_| pauses.next_pause()).last()
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_read_or_a_refused_request_is_sent_again_and_not_for_ever() {
        for (fate, for_read, for_send) in
            [(Fate::Unsent, 0, 0), (Fate::Refused, 50, 50), (Fate::Stale, 1, 0), (Fate::Lost, 0, 0)]
        {
            let repeats = |is_read| {
                let mut tries = Tries::new(is_read);
                std::iter::from_fn(|| tries.after(fate)).take(1000).count()
            };
            assert_eq!((repeats(true), repeats(false)), (for_read, for_send), "{fate:?}");
        }
    }
}
