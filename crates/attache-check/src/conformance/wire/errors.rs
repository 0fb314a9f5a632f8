//! Errors as they came, and as the specification wants them (§5.4).

use std::fmt;

use attache_protocol::codec::GrpcStatus;
use attache_protocol::{Binding, Dialect, Version};
use serde_json::{Value, json};

use super::{Answer, End};
use crate::protobuf;

/// An error with its JSON-RPC code, HTTP status and gRPC status.
pub(crate) struct Named {
    pub(crate) name: &'static str,
    /// That of its `ErrorInfo`, if it must have one.
    pub(crate) reason: Option<&'static str>,
    codes: [i64; 3],
}

macro_rules! named {
    ($($constant:ident $name:literal $reason:expr, $codes:expr;)*) => {
        $(pub(crate) const $constant: Named = Named { name: $name, reason: $reason, codes: $codes };)*
    };
}

named! {
    NOT_FOUND "TaskNotFoundError" Some("TASK_NOT_FOUND"), [-32001, 404, 5];
    NOT_CANCELABLE "TaskNotCancelableError" Some("TASK_NOT_CANCELABLE"), [-32002, 400, 9];
    NO_PUSH "PushNotificationNotSupportedError" Some("PUSH_NOTIFICATION_NOT_SUPPORTED"), [-32003, 400, 9];
    UNSUPPORTED "UnsupportedOperationError" Some("UNSUPPORTED_OPERATION"), [-32004, 400, 9];
    WRONG_TYPE "ContentTypeNotSupportedError" Some("CONTENT_TYPE_NOT_SUPPORTED"), [-32005, 400, 3];
    NO_CARD "ExtendedAgentCardNotConfiguredError" Some("EXTENDED_AGENT_CARD_NOT_CONFIGURED"), [-32007, 400, 9];
    NEEDS_EXTENSION "ExtensionSupportRequiredError" Some("EXTENSION_SUPPORT_REQUIRED"), [-32008, 400, 9];
    WRONG_VERSION "VersionNotSupportedError" Some("VERSION_NOT_SUPPORTED"), [-32009, 400, 9];
    NOT_JSON "JSONParseError" None, [-32700, 400, 3];
    NOT_A_REQUEST "InvalidRequestError" None, [-32600, 400, 3];
    NO_METHOD "MethodNotFoundError" None, [-32601, 404, 12];
    INVALID "InvalidParamsError" None, [-32602, 400, 3];
}

impl Named {
    /// `None` where 0.3 leaves the code open, and any error of the caller's will do.
    fn code(&self, dialect: Dialect) -> Option<i64> {
        let is_fixed = dialect.version != Version::V0_3
            || self.name == NOT_FOUND.name
            || dialect.binding == Binding::JsonRpc && self.name != UNSUPPORTED.name;
        is_fixed.then_some(match dialect.binding {
            Binding::JsonRpc => self.codes[0],
            Binding::Grpc => self.codes[2],
            _ => self.codes[1],
        })
    }

    pub(crate) fn as_in(&self, dialect: Dialect) -> String {
        let coded = |code| format!("{} ({})", self.name, show_code(code));
        self.code(dialect).map_or(format!("a refusal such as {}", self.name), coded)
    }
}

/// The three kinds of code do not overlap.
fn show_code(code: i64) -> String {
    match code {
        100..600 => format!("HTTP {code}"),
        0..100 => format!("gRPC status {code}"),
        _ => code.to_string(),
    }
}

pub(crate) struct Refusal {
    /// The JSON-RPC code, the HTTP status or the gRPC status.
    pub(crate) code: Option<i64>,
    /// The error object as it came; of gRPC, its status in JSON.
    pub(crate) object: Value,
    pub(crate) details: Value,
}

impl Refusal {
    pub(super) fn of_rpc(object: Value) -> Self {
        Self { code: object["code"].as_i64(), details: object["data"].clone(), object }
    }

    /// Within a stream, the status is in the body.
    pub(super) fn of_http(status: u16, body: Value) -> Self {
        let inner = &body["error"];
        let code = if status >= 400 { Some(status.into()) } else { inner["code"].as_i64() };
        Self { code, details: inner["details"].clone(), object: body }
    }

    pub(super) fn of_grpc(status: &GrpcStatus) -> Self {
        let object = json!({"code": status.code, "message": status.message});
        Self {
            code: object["code"].as_i64(),
            details: protobuf::read_details(&status.details),
            object,
        }
    }

    pub(crate) fn message(&self) -> Option<&str> {
        let places = [&self.object["error"]["message"], &self.object["message"]];
        places.into_iter().find_map(Value::as_str).filter(|text| !text.is_empty())
    }
}

/// What came of a call, in terms that hold on every binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Served,
    NotFound,
    /// Any other error of the caller's.
    Refused,
    Denied,
    Busy,
    Crashed,
    Garbled,
    Silent,
    Unsent,
}

impl Class {
    pub(crate) fn is_callers_error(self) -> bool {
        matches!(self, Self::NotFound | Self::Refused)
    }

    /// Whether the agent itself gave a verdict on the call.
    pub(crate) fn is_an_answer(self) -> bool {
        !matches!(self, Self::Busy | Self::Garbled | Self::Silent | Self::Unsent)
    }
}

impl Answer {
    pub(crate) fn code(&self) -> Option<i64> {
        self.refusal.as_ref()?.code
    }

    /// The reason in the error's `ErrorInfo` of the A2A domain.
    pub(crate) fn reason(&self) -> Option<&str> {
        let mut details = self.refusal.as_ref()?.details.as_array()?.iter();
        details.find(|detail| {
            detail["@type"] == protobuf::ERROR_INFO && detail["domain"] == "a2a-protocol.org"
        })?["reason"]
            .as_str()
    }

    pub(crate) fn class(&self) -> Class {
        match (&self.end, self.status, self.refusal.as_ref().map(|refusal| refusal.code)) {
            (End::Unsent(_), ..) => Class::Unsent,
            (_, 401 | 403, _) | (.., Some(Some(7 | 16 | 401 | 403))) => Class::Denied,
            (_, 429, _) | (.., Some(Some(8 | 429))) => Class::Busy,
            (.., Some(Some(-32001 | 404 | 5))) => Class::NotFound,
            (.., Some(Some(-32603 | -32006 | 500..600 | 1 | 2 | 4 | 13..=15))) => Class::Crashed,
            (.., Some(Some(_))) => Class::Refused,
            (End::Broken(_), ..) | (.., Some(None)) => Class::Garbled,
            _ if !self.results.is_empty() => Class::Served,
            (End::Open, ..) => Class::Silent,
            (End::Closed, ..) => Class::Garbled,
        }
    }

    /// JSON-RPC has no code for a missing credential, so any that the agent made up may be one.
    pub(crate) fn may_be_denial(&self) -> bool {
        let is_known = |code| matches!(code, -32009..=-32001 | -32700 | -32603..=-32600);
        let is_rpc = !self.envelopes.is_empty();
        self.class() == Class::Denied || is_rpc && self.code().is_some_and(|code| !is_known(code))
    }

    pub(crate) fn is(&self, wanted: &Named) -> bool {
        let Some(code) = wanted.code(self.dialect) else { return self.class().is_callers_error() };
        // Several errors share a status, and then the reason tells them apart.
        let reasons = self.reason().zip(wanted.reason).filter(|_| code > 0);
        self.code() == Some(code) && reasons.is_none_or(|(given, wanted)| given == wanted)
    }

    /// What kept the agent from judging the call itself.
    pub(crate) fn obstacle(&self) -> Option<String> {
        match (self.class(), &self.end) {
            (_, End::Unsent(reason)) => Some(reason.clone()),
            (Class::Denied, _) => {
                Some(format!("the call needs a credential that the agent accepts ({self})"))
            }
            (Class::Busy, _) => Some(format!("the agent limits the rate of calls ({self})")),
            _ => None,
        }
    }
}

/// A few words for a sentence that says what came.
impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.refusal, &self.end) {
            (Some(refusal), _) => {
                f.write_str(&refusal.code.map_or("an error without a code".into(), show_code))?;
                self.reason().map_or(Ok(()), |reason| write!(f, " {reason}"))?;
                refusal.message().map_or(Ok(()), |message| write!(f, ": {message}"))
            }
            (_, End::Broken(cause) | End::Unsent(cause)) => write!(f, "no usable answer: {cause}"),
            _ if !self.results.is_empty() => f.write_str("a result"),
            (_, End::Open) => write!(f, "no answer within {:.1?}", self.patience),
            (_, End::Closed) => f.write_str("an empty answer"),
        }
    }
}
