//! Errors: why an operator's request failed, and short ways to make those of a call.

use attache_protocol::{Binding, Error, ErrorKind, codec};
use attache_store::StoreError;

#[derive(Debug, serde::Serialize, schemars::JsonSchema)]
pub(crate) struct Problem {
    #[serde(skip)]
    pub(crate) status: u16,
    pub(crate) code: &'static str,
    pub(crate) message: String,
}

/// The one shape of every error that is not the answer to an A2A call.
#[derive(serde::Serialize, schemars::JsonSchema)]
#[schemars(rename = "Refusal")]
pub(crate) struct ErrorBody<'a> {
    pub(crate) error: &'a Problem,
}

impl Problem {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { status: 400, code: "InvalidParamsError", message: message.into() }
    }

    pub(crate) fn not_found(what: &str, name: &str) -> Self {
        Self { status: 404, code: "NotFoundError", message: format!("there is no {what} {name:?}") }
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self { status: 403, code: "PermissionDeniedError", message: message.into() }
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self { status: 409, code: "ConflictError", message: message.into() }
    }

    /// Says which of many things it is about.
    pub(crate) fn about(self, kind: &str, name: &str) -> Self {
        Self { message: format!("{kind} {name:.64}: {}", self.message), ..self }
    }

    /// An agent's failure is no failure of the operator's own request or token.
    pub(crate) fn of_agent(error: Error) -> Self {
        Self { status: 422, ..error.into() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = codec::http_status(Binding::HttpJson, &error);
        Self { status, code: error.kind().name(), message: error.message().into() }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        if error.is_bad_input() {
            return Self::invalid(error.to_string());
        }
        Self { status: 503, code: "StoreError", message: error.to_string() }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let kind = ErrorKind::all().find(|kind| kind.name() == problem.code);
        Self::new(kind.unwrap_or(ErrorKind::Internal), problem.message)
    }
}

/// What a caller is told of a failure of the store. The cause is for the operator.
pub(crate) fn store_failed(error: StoreError) -> Error {
    tracing::debug!(%error, "a call met a failure of the store");
    Error::new(
        ErrorKind::Unavailable,
        "the gateway cannot use its store just now; try again shortly",
    )
}

pub(crate) fn internal(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, cause.to_string())
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidParams, message)
}
