//! The one table of errors, and how each is known in every binding (§5.4).

use std::fmt;
use std::time::Duration;

use crate::Json;

/// A failed call, with the same meaning in every dialect.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(pub(crate) Box<Parts>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parts {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
    pub(crate) details: Vec<Json>,
    /// A JSON-RPC code of the agent's own, which no table has.
    pub(crate) custom_code: Option<i32>,
    pub(crate) received_as: Option<String>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) challenge: Option<String>,
}

impl Error {
    /// An error with no details.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            kind,
            message: message.into(),
            details: Vec::new(),
            custom_code: None,
            received_as: None,
            retry_after: None,
            challenge: None,
        }))
    }

    /// The answer for a task that does not exist, or that the caller may not know of.
    pub fn task_not_found(id: &str) -> Self {
        Self::new(ErrorKind::TaskNotFound, format!("task {id:?} was not found"))
    }

    /// What went wrong. It decides the code in each binding.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The explanation, for a person to read.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Objects that say more, each with an `@type` such as `google.rpc.BadRequest`.
    pub fn details(&self) -> &[Json] {
        &self.0.details
    }

    /// The code with which a peer sent this error: `-32001`, `404` or `NOT_FOUND`.
    pub fn received_as(&self) -> Option<&str> {
        self.0.received_as.as_deref()
    }

    /// How long the caller should wait before trying again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The value of `WWW-Authenticate`.
    pub fn challenge(&self) -> Option<&str> {
        self.0.challenge.as_deref()
    }

    /// Adds to [`Error::details`].
    #[must_use]
    pub fn with_detail(mut self, detail: Json) -> Self {
        self.0.details.push(detail);
        self
    }

    /// Sets [`Error::received_as`].
    #[must_use]
    pub fn with_received_as(mut self, code: impl Into<String>) -> Self {
        self.0.received_as = Some(code.into());
        self
    }

    /// Sets [`Error::retry_after`], which a server sends as `Retry-After`.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    /// Sets [`Error::challenge`].
    #[must_use]
    pub fn with_challenge(mut self, challenge: impl Into<String>) -> Self {
        self.0.challenge = Some(challenge.into());
        self
    }

    /// Gives the error another meaning, and keeps the code that it came with.
    #[must_use]
    pub fn restated(self, kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut restated = Self::new(kind, message);
        restated.0.received_as = self.0.received_as;
        restated
    }

    /// The message and the details, to be redacted.
    #[doc(hidden)]
    pub fn texts_mut(&mut self) -> (&mut String, &mut [Json]) {
        (&mut self.0.message, &mut self.0.details)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind().name(), self.message())
    }
}

impl std::error::Error for Error {}

pub(crate) struct Row {
    pub(crate) kind: ErrorKind,
    pub(crate) name: &'static str,
    /// The `reason` and `domain` of `google.rpc.ErrorInfo`.
    pub(crate) reason: &'static str,
    pub(crate) domain: &'static str,
    pub(crate) rpc_code: i32,
    pub(crate) grpc_status: &'static str,
    pub(crate) http_status: u16,
}

pub(crate) const A2A: &str = "a2a-protocol.org";
/// For failures that the protocol describes (§3.3.2) without naming them.
pub(crate) const OWN: &str = "attache";

macro_rules! errors {
    ($($(#[$doc:meta])* $kind:ident $domain:ident $reason:literal $rpc:literal $grpc:ident $http:literal;)*) => {
        /// What went wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind { $($(#[$doc])* $kind,)* }

        pub(crate) const TABLE: &[Row] = &[$(Row {
            kind: ErrorKind::$kind,
            name: concat!(stringify!($kind), "Error"),
            reason: $reason,
            domain: $domain,
            rpc_code: $rpc,
            grpc_status: stringify!($grpc),
            http_status: $http,
        },)*];
    };
}

// Where kinds share a code, the first is the one that the bare code means.
errors! {
    /// The task does not exist, or the caller may not see it.
    TaskNotFound                   A2A "TASK_NOT_FOUND"                     -32001 NOT_FOUND           404;
    /// The task is in a state in which it cannot be canceled.
    TaskNotCancelable              A2A "TASK_NOT_CANCELABLE"                -32002 FAILED_PRECONDITION 400;
    /// The agent does not offer push notifications.
    PushNotificationNotSupported   A2A "PUSH_NOTIFICATION_NOT_SUPPORTED"    -32003 FAILED_PRECONDITION 400;
    /// The agent does not offer the operation, or not for this task.
    UnsupportedOperation           A2A "UNSUPPORTED_OPERATION"              -32004 FAILED_PRECONDITION 400;
    /// The agent does not accept the media type of the request or of a part.
    ContentTypeNotSupported        A2A "CONTENT_TYPE_NOT_SUPPORTED"         -32005 INVALID_ARGUMENT    400;
    /// The agent's answer is not valid A2A, or is not the answer to this request.
    InvalidAgentResponse           A2A "INVALID_AGENT_RESPONSE"             -32006 INTERNAL            500;
    /// The agent has no extended card.
    ExtendedAgentCardNotConfigured A2A "EXTENDED_AGENT_CARD_NOT_CONFIGURED" -32007 FAILED_PRECONDITION 400;
    /// The agent requires an extension that the caller did not ask for.
    ExtensionSupportRequired       A2A "EXTENSION_SUPPORT_REQUIRED"         -32008 FAILED_PRECONDITION 400;
    /// The agent does not speak the request's version of the protocol.
    VersionNotSupported            A2A "VERSION_NOT_SUPPORTED"              -32009 FAILED_PRECONDITION 400;
    /// The body is not JSON, or not protobuf.
    Parse                          OWN "PARSE_ERROR"                        -32700 INVALID_ARGUMENT    400;
    /// The body can be parsed, but is not a request.
    InvalidRequest                 A2A "INVALID_REQUEST"                    -32600 INVALID_ARGUMENT    400;
    /// No operation has that method name or route.
    MethodNotFound                 A2A "METHOD_NOT_FOUND"                   -32601 UNIMPLEMENTED       404;
    /// A parameter is missing or has a value that is not allowed.
    InvalidParams                  A2A "INVALID_PARAMS"                     -32602 INVALID_ARGUMENT    400;
    /// The agent failed for a reason of its own.
    Internal                       A2A "INTERNAL_ERROR"                     -32603 INTERNAL            500;
    /// A JSON-RPC code that the agent made up.
    Other                          OWN "OTHER"                              -32000 UNKNOWN             500;
    /// The caller's credential is missing or wrong.
    Unauthenticated                OWN "UNAUTHENTICATED"                    -32000 UNAUTHENTICATED     401;
    /// The caller is known, but may not do this.
    PermissionDenied               OWN "PERMISSION_DENIED"                  -32000 PERMISSION_DENIED   403;
    /// The caller is over a limit. See [`Error::retry_after`].
    RateLimited                    OWN "RATE_LIMITED"                       -32000 RESOURCE_EXHAUSTED  429;
    /// A message is over the size limit.
    TooLarge                       OWN "TOO_LARGE"                          -32600 RESOURCE_EXHAUSTED  413;
    /// No agent has that name, or no card is at that address.
    AgentNotFound                  OWN "AGENT_NOT_FOUND"                    -32601 NOT_FOUND           404;
    /// The agent could not be reached, or the connection broke.
    Unavailable                    OWN "UNAVAILABLE"                        -32603 UNAVAILABLE         503;
    /// The agent did not answer in time. It may still have acted on the request.
    Timeout                        OWN "TIMEOUT"                            -32603 DEADLINE_EXCEEDED   504;
    /// The agent refused a gateway's own credential, through no fault of the caller.
    GatewayCredential              OWN "GATEWAY_CREDENTIAL"                 -32603 INTERNAL            502;
    /// A card cannot be used.
    InvalidCard                    OWN "INVALID_CARD"                       -32603 INTERNAL            502;
    /// A chain of delegation has reached a gateway's limit on its depth or its calls.
    DelegationLimit                OWN "DELEGATION_LIMIT"                   -32000 FAILED_PRECONDITION 400;
}

impl ErrorKind {
    /// The name that the specification uses, such as `TaskNotFoundError`.
    pub fn name(self) -> &'static str {
        if self == Self::Parse { "JSONParseError" } else { self.row().name }
    }

    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.kind)
    }

    pub(crate) fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }
}
