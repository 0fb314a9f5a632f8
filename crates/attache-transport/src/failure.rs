//! A failed call, together with whether the agent may have acted on it.

use attache_protocol::{Error, ErrorKind};

/// Retries, failover and receipts go by this value and nothing else.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The request never left, so it can be sent again or to another interface.
    NotSent(Error),
    /// The agent answered with an error, so it did not take the request on.
    Refused(Error),
    /// The request left, and no usable answer came back. Sending it again could run it twice.
    MaybeApplied(Error),
}

impl Failure {
    /// Classifies an error that came after the request had left.
    pub fn after_sending(error: Error) -> Self {
        // A proxy answers 502 or 504 when it has passed the request on and lost the answer.
        let is_from_proxy = error.kind() == ErrorKind::Timeout
            || (error.kind(), error.received_as()) == (ErrorKind::Unavailable, Some("502"));
        if error.received_as().is_some() && !is_from_proxy {
            Self::Refused(error)
        } else {
            Self::MaybeApplied(error)
        }
    }

    /// The error to show the caller.
    pub fn error(&self) -> &Error {
        let (Self::NotSent(error) | Self::Refused(error) | Self::MaybeApplied(error)) = self;
        error
    }

    /// Replaces the error, and keeps whether the request may have been applied.
    #[must_use]
    pub fn map(self, reword: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::NotSent(error) => Self::NotSent(reword(error)),
            Self::Refused(error) => Self::Refused(reword(error)),
            Self::MaybeApplied(error) => Self::MaybeApplied(reword(error)),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::NotSent(error) | Failure::Refused(error) | Failure::MaybeApplied(error)) =
            failure;
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_that_the_agent_wrote_is_a_refusal() {
        for (kind, code, is_refusal) in [
            (ErrorKind::InvalidParams, Some("-32602"), true),
            (ErrorKind::Unavailable, Some("503"), true),
            (ErrorKind::Unavailable, Some("502"), false),
            (ErrorKind::Timeout, Some("504"), false),
            (ErrorKind::Unavailable, None, false),
            (ErrorKind::InvalidAgentResponse, None, false),
        ] {
            let error = code.into_iter().fold(Error::new(kind, ""), Error::with_received_as);
            let failure = Failure::after_sending(error);
            assert_eq!(matches!(failure, Failure::Refused(_)), is_refusal, "{kind:?} {code:?}");
        }
    }
}
