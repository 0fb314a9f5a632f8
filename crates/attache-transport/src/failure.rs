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
        let status = error.received_as().and_then(|code| code.parse().ok());
        Self::in_answer(status.unwrap_or(200), error)
    }

    /// Classifies the error in an answer that came with this HTTP status.
    pub(crate) fn in_answer(status: u16, error: Error) -> Self {
        let is_from_proxy = match (status, error.kind()) {
            (_, ErrorKind::Timeout) => true,
            // Another attache gateway gives these a 502, and has not passed the request on.
            (_, ErrorKind::GatewayCredential | ErrorKind::InvalidCard) => false,
            // A proxy has passed the request on and lost the answer, whatever its body says. The
            // last two are Cloudflare's.
            (502 | 504 | 520 | 524, _) => true,
            // A gRPC server answers with 200. nginx is often set to restate its 502 with 204.
            (204, _) => error.received_as() == Some("UNAVAILABLE"),
            _ => false,
        };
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
            (ErrorKind::InvalidAgentResponse, Some("502"), false),
            (ErrorKind::GatewayCredential, Some("502"), true),
            (ErrorKind::Timeout, Some("504"), false),
            (ErrorKind::Unavailable, None, false),
            (ErrorKind::InvalidAgentResponse, None, false),
        ] {
            let error = code.into_iter().fold(Error::new(kind, ""), Error::with_received_as);
            let failure = Failure::after_sending(error);
            assert_eq!(matches!(failure, Failure::Refused(_)), is_refusal, "{kind:?} {code:?}");
        }
    }

    #[test]
    fn the_status_of_a_proxy_counts_for_more_than_the_error_in_its_body() {
        for (status, kind, code, is_refusal) in [
            (200, ErrorKind::Internal, "-32603", true),
            (502, ErrorKind::Internal, "-32603", false),
            (200, ErrorKind::Unavailable, "UNAVAILABLE", true),
            (204, ErrorKind::Unavailable, "UNAVAILABLE", false),
            (204, ErrorKind::Unauthenticated, "UNAUTHENTICATED", true),
        ] {
            let failure = Failure::in_answer(status, Error::new(kind, "").with_received_as(code));
            assert_eq!(matches!(failure, Failure::Refused(_)), is_refusal, "{status} {code}");
        }
    }
}
