//! Writes an [`Error`] in each binding's form, and reads the many forms that real agents send.
//! The codes come from the table in `error.rs`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::status::{Any, BadRequest, ErrorInfo, Status};
use super::Losses;
use crate::error::{A2A, OWN, TABLE};
use crate::runtime::Record;
use crate::runtime::wire::Wire;
use crate::{Binding, Dialect, Error, ErrorKind, Json, Operation, Version};

mod status {
    include!(concat!(env!("OUT_DIR"), "/status.rs"));
}

const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
pub(crate) const BAD_REQUEST: &str = "type.googleapis.com/google.rpc.BadRequest";
/// Holds JSON-RPC `data` that is not a list of typed details.
const PLAIN_VALUE: &str = "type.googleapis.com/google.protobuf.Value";
const CUSTOM_CODE: &str = "jsonRpcCode";
/// gRPC peers refuse metadata over 8 KiB, and the status travels there.
const MAX_GRPC_MESSAGE_BYTES: usize = 700;
const MAX_GRPC_DETAIL_BYTES: usize = 2500;
const MAX_GRPC_DETAIL_DEPTH: usize = 32;
const GRPC_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The trailers `grpc-status`, `grpc-message` and `grpc-status-details-bin`, decoded.
#[derive(Debug, Default)]
pub struct GrpcStatus {
    pub code: usize,
    pub message: String,
    pub details: Vec<u8>,
}

/// The code that a peer of this binding sees.
pub fn error_code(binding: Binding, error: &Error) -> String {
    match binding {
        Binding::JsonRpc => rpc_code(error).to_string(),
        Binding::HttpJson => error.kind().row().http_status.to_string(),
        Binding::Grpc => error.kind().row().grpc_status.to_owned(),
    }
}

fn rpc_code(error: &Error) -> i32 {
    error.0.custom_code.unwrap_or(error.kind().row().rpc_code)
}

/// JSON-RPC answers 200, except where HTTP clients have to act on the status.
pub fn http_status(binding: Binding, error: &Error) -> u16 {
    let status = error.kind().row().http_status;
    let belongs_to_http =
        matches!(status, 401 | 403 | 413 | 429) || error.kind() == ErrorKind::AgentNotFound;
    if binding == Binding::HttpJson || belongs_to_http { status } else { 200 }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Typed {
    #[serde(rename = "@type")]
    type_url: String,
    #[serde(skip_serializing)]
    reason: String,
    #[serde(skip_serializing)]
    domain: String,
    value: Option<Json>,
}

fn typed(detail: &Json) -> Typed {
    detail.to().unwrap_or_default()
}

fn kind_named_by(detail: &Json) -> Option<ErrorKind> {
    let info = Some(typed(detail)).filter(|info| [A2A, OWN].contains(&info.domain.as_str()))?;
    TABLE.iter().find(|row| row.reason == info.reason).map(|row| row.kind)
}

/// The details, led by the `ErrorInfo` from which clients learn the kind.
fn details(error: &Error) -> Vec<Json> {
    let mut details = error.details().to_vec();
    if details.iter().find_map(kind_named_by) != Some(error.kind()) {
        let row = error.kind().row();
        let mut info = json!({"@type": ERROR_INFO, "reason": row.reason, "domain": row.domain});
        if let Some(code) = error.0.custom_code {
            info["metadata"] = json!({CUSTOM_CODE: code.to_string()});
        }
        details.insert(0, Json::new(&info).unwrap_or_default());
    }
    details
}

/// The `error` member of a JSON-RPC response.
pub fn write_rpc_error(version: Version, error: &Error, out: &mut Vec<u8>) {
    #[derive(Serialize)]
    struct Body<'a> {
        code: i32,
        message: &'a str,
        data: Json,
    }
    let as_given = error.details().iter().map(typed).find(|detail| detail.type_url == PLAIN_VALUE);
    let as_given = as_given.and_then(|detail| detail.value).filter(|_| version == Version::V0_3);
    let data = as_given.unwrap_or_else(|| Json::new(&details(error)).unwrap_or_default());
    let _ =
        serde_json::to_writer(out, &Body { code: rpc_code(error), message: error.message(), data });
}

/// The body of an HTTP+JSON error. 0.3 clients look for `message` at the top.
pub fn write_rest_error(version: Version, error: &Error, out: &mut Vec<u8>) {
    #[derive(Serialize)]
    struct Inner<'a> {
        code: u16,
        status: &'a str,
        message: &'a str,
        details: Vec<Json>,
    }
    #[derive(Serialize)]
    struct Body<'a> {
        error: Inner<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        code: Option<i32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<&'a str>,
    }
    let (row, message, old) = (error.kind().row(), error.message(), version == Version::V0_3);
    let inner =
        Inner { code: row.http_status, status: row.grpc_status, message, details: details(error) };
    let body =
        Body { error: inner, code: old.then(|| rpc_code(error)), message: old.then_some(message) };
    let _ = serde_json::to_writer(out, &body);
}

/// 0.3 clients learn the kind from the start of the message.
pub fn write_grpc_error(version: Version, error: &Error) -> GrpcStatus {
    let name = error.kind().row().grpc_status;
    let code = GRPC_NAMES.iter().position(|known| *known == name).unwrap_or_default();
    let mut message =
        if version == Version::V0_3 { error.to_string() } else { error.message().into() };
    message.truncate(message.floor_char_boundary(MAX_GRPC_MESSAGE_BYTES));
    let details = packed_details(error, &mut Losses::default());
    let status =
        Status { code: code as i32, message: message.clone(), details, ..Status::default() };
    GrpcStatus { code, message, details: encoded(&status) }
}

/// Notes what the dialect's form of an error leaves out.
pub fn error_losses(dialect: Dialect, error: &Error, losses: &mut Losses) {
    if dialect.binding == Binding::Grpc {
        packed_details(error, losses);
        if error.to_string().len() > MAX_GRPC_MESSAGE_BYTES {
            losses.add("/error/message");
        }
    }
}

fn encoded(record: &impl Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.put_fields(&mut bytes);
    bytes
}

fn packed_details(error: &Error, losses: &mut Losses) -> Vec<Any> {
    let (mut packed, mut bytes_left) = (Vec::new(), MAX_GRPC_DETAIL_BYTES);
    for (index, detail) in details(error).iter().enumerate() {
        let Typed { type_url, reason, domain, value } = typed(detail);
        let whole = match type_url.as_str() {
            ERROR_INFO => detail.to::<ErrorInfo>().ok().map(|info| encoded(&info)),
            BAD_REQUEST => detail.to::<BadRequest>().ok().map(|request| encoded(&request)),
            // The depth of an agent's error was not checked when it was read, and the encoder recurses.
            PLAIN_VALUE => value
                .filter(|value| !crate::json::nests_deeper(value.as_str(), MAX_GRPC_DETAIL_DEPTH))
                .map(|value| crate::runtime::encode_value(&value)),
            _ => None,
        };
        let whole = whole.filter(|bytes| bytes.len() + type_url.len() <= bytes_left);
        if whole.is_none() {
            losses.add(format_args!("/error/details/{index}"));
        }
        // If the detail is too large, send it without its metadata: clients need the kind.
        let bare = || {
            kind_named_by(detail)
                .map(|_| encoded(&ErrorInfo { reason, domain, ..Default::default() }))
        };
        if let Some(bytes) = whole.or_else(|| bare().filter(|_| bytes_left > 0)) {
            bytes_left = bytes_left.saturating_sub(bytes.len() + type_url.len());
            packed.push(Any { type_url, value: bytes.into(), ..Any::default() });
        }
    }
    packed
}

fn unpacked(detail: &Any) -> Option<Json> {
    let wire = Wire::Delimited { bytes: &detail.value, depth: MAX_GRPC_DETAIL_DEPTH };
    let mut fields = match detail.type_url.as_str() {
        ERROR_INFO => json!(wire.parse::<ErrorInfo>().ok()?),
        BAD_REQUEST => json!(wire.parse::<BadRequest>().ok()?),
        PLAIN_VALUE => json!({"value": wire.parse::<Json>().ok()?}),
        _ => return None,
    };
    fields.as_object_mut()?.shift_insert(0, "@type".into(), detail.type_url.as_str().into());
    Json::new(&fields).ok()
}

/// Every shape of error object that agents send over JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Received {
    code: Value,
    message: Value,
    detail: Value,
    data: Option<Json>,
    details: Option<Json>,
    error: Option<Json>,
}

impl Received {
    fn rpc_code(&self) -> Option<i32> {
        self.code.as_i64().and_then(|code| i32::try_from(code).ok())
    }

    fn into_error(self, fallback: ErrorKind, received_as: String) -> Error {
        let details = match self.data.or(self.details) {
            None => Vec::new(),
            Some(data) => match data.to::<Vec<Json>>() {
                Ok(list) if list.iter().all(|detail| !typed(detail).type_url.is_empty()) => list,
                _ => {
                    let plain = Typed {
                        type_url: PLAIN_VALUE.into(),
                        value: Some(data),
                        ..Typed::default()
                    };
                    Json::new(&plain).into_iter().collect()
                }
            },
        };
        let message = match if self.message.is_null() { self.detail } else { self.message } {
            Value::String(text) => text,
            Value::Null => format!("the agent answered {received_as}"),
            other => other.to_string(),
        };
        assemble(fallback, message, details).with_received_as(received_as)
    }
}

fn assemble(fallback: ErrorKind, message: String, details: Vec<Json>) -> Error {
    let mut error = Error::new(details.iter().find_map(kind_named_by).unwrap_or(fallback), message);
    if error.kind() == ErrorKind::Other {
        let mut infos = details.iter().filter_map(|detail| detail.to::<ErrorInfo>().ok());
        error.0.custom_code = infos.find_map(|info| info.metadata.get(CUSTOM_CODE)?.parse().ok());
    }
    error.0.details = details;
    error
}

fn kind_of_rpc_code(code: i32) -> Option<ErrorKind> {
    TABLE.iter().find(|row| row.rpc_code == code).map(|row| row.kind)
}

/// Reads the `error` member of a JSON-RPC response that came with HTTP status `status`.
pub fn error_from_rpc(operation: Operation, status: u16, object: &str) -> Error {
    let received: Received = serde_json::from_str(object).unwrap_or_default();
    let Some(code) = received.rpc_code() else {
        return error_from_http(operation, status, format!(r#"{{"error":{object}}}"#).as_bytes());
    };
    let kind = match status {
        401 | 403 | 413 | 429 => kind_of_status(operation, status, true),
        _ => kind_of_rpc_code(code).unwrap_or(ErrorKind::Other),
    };
    let mut error = received.into_error(kind, code.to_string());
    if error.kind() == ErrorKind::Other {
        error.0.custom_code = Some(code);
    }
    error
}

/// Reads an HTTP error, or an error event, for which `status` is 200.
pub fn error_from_http(operation: Operation, status: u16, body: &[u8]) -> Error {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let Ok(outer) = serde_json::from_slice::<Received>(body) else {
        if status == 404 {
            return wrong_endpoint(status);
        }
        let message =
            format!("the agent answered HTTP {status} with a body that is not an A2A error");
        let kind = kind_of_status(operation, status, false);
        return Error::new(kind, message).with_received_as(status.to_string());
    };
    let received = match outer.error.as_ref().map(|inner| {
        inner
            .to()
            .or_else(|_| inner.to().map(|message| Received { message, ..Received::default() }))
    }) {
        Some(Ok(inner)) => inner,
        _ => outer,
    };
    let code = received.rpc_code();
    let stated = code.and_then(|code| u16::try_from(code).ok()).filter(|_| status == 200);
    let status = stated.unwrap_or(status);
    let by_code = code.and_then(kind_of_rpc_code).filter(|_| !matches!(status, 401 | 403));
    let kind = by_code.unwrap_or(kind_of_status(operation, status, true));
    let error = received.into_error(kind, status.to_string());
    let is_guess = by_code.is_none() && error.details().iter().find_map(kind_named_by).is_none();
    if is_guess && kind == ErrorKind::TaskNotFound && is_from_web_server(operation, error.message())
    {
        return wrong_endpoint(status);
    }
    error
}

/// Whether a 404 that names no A2A error is about the route, and not about a task.
fn is_from_web_server(operation: Operation, message: &str) -> bool {
    let message = message.to_lowercase();
    // A quoted path has "task" in it too.
    let (paths, words): (Vec<_>, Vec<_>) =
        message.split_whitespace().partition(|it| it.contains('/'));
    let is_stock =
        ["not found", "the agent answered", "route", "page"].iter().any(|it| message.contains(it));
    let is_send = matches!(operation, Operation::SendMessage | Operation::SendStreamingMessage);
    (is_send || is_stock || !paths.is_empty())
        && !words.iter().any(|word| word.contains("task") || word.contains("config"))
}

/// The error for a 404 or 405 that comes from the agent's web server, and not from the agent.
pub fn wrong_endpoint(status: u16) -> Error {
    let message = format!(
        "the agent's endpoint is wrong: its address answers HTTP {status}, as a web server does for \
         a route that it lacks; correct the address in the card, or give --endpoint"
    );
    Error::new(ErrorKind::InvalidAgentResponse, message).with_received_as(status.to_string())
}

/// The error for an HTTP status whose body names no kind. Without a JSON body the status may come
/// from a proxy or a web server, and then says nothing about the task.
fn kind_of_status(operation: Operation, status: u16, is_json: bool) -> ErrorKind {
    match status {
        401 => ErrorKind::Unauthenticated,
        403 => ErrorKind::PermissionDenied,
        413 => ErrorKind::TooLarge,
        429 => ErrorKind::RateLimited,
        502 if !is_json => ErrorKind::Unavailable,
        503 => ErrorKind::Unavailable,
        408 | 504 => ErrorKind::Timeout,
        405 | 501 if operation.name().starts_with("Create") => {
            ErrorKind::PushNotificationNotSupported
        }
        405 if operation == Operation::SendMessage => ErrorKind::InvalidAgentResponse,
        405 | 501 => ErrorKind::UnsupportedOperation,
        500 if !is_json => ErrorKind::Internal,
        _ if !is_json => ErrorKind::InvalidAgentResponse,
        400 | 409 if operation == Operation::CancelTask => ErrorKind::TaskNotCancelable,
        400 | 409 | 422 => ErrorKind::InvalidParams,
        404 => not_found(operation),
        415 => ErrorKind::ContentTypeNotSupported,
        200..400 | 502 => ErrorKind::InvalidAgentResponse,
        _ => ErrorKind::Internal,
    }
}

fn not_found(operation: Operation) -> ErrorKind {
    match operation {
        Operation::GetExtendedAgentCard => ErrorKind::ExtendedAgentCardNotConfigured,
        Operation::ListTasks => ErrorKind::UnsupportedOperation,
        _ => ErrorKind::TaskNotFound,
    }
}

pub fn error_from_grpc(operation: Operation, status: &GrpcStatus, losses: &mut Losses) -> Error {
    let name = GRPC_NAMES.get(status.code).copied().unwrap_or("UNKNOWN");
    let by_code = match name {
        "INVALID_ARGUMENT" | "OUT_OF_RANGE" | "ALREADY_EXISTS" => ErrorKind::InvalidParams,
        "NOT_FOUND" => not_found(operation),
        "FAILED_PRECONDITION" if operation == Operation::CancelTask => ErrorKind::TaskNotCancelable,
        "FAILED_PRECONDITION" | "UNIMPLEMENTED" => ErrorKind::UnsupportedOperation,
        "UNAUTHENTICATED" => ErrorKind::Unauthenticated,
        "PERMISSION_DENIED" => ErrorKind::PermissionDenied,
        "RESOURCE_EXHAUSTED" if status.message.contains("larger than max") => ErrorKind::TooLarge,
        "RESOURCE_EXHAUSTED" => ErrorKind::RateLimited,
        "UNAVAILABLE" | "CANCELLED" => ErrorKind::Unavailable,
        "DEADLINE_EXCEEDED" => ErrorKind::Timeout,
        _ => ErrorKind::Internal,
    };
    let by_prefix = status.message.split_once(": ").and_then(|(prefix, rest)| {
        ErrorKind::all().find(|kind| kind.name() == prefix).map(|kind| (kind, rest))
    });
    let (kind, message) = by_prefix.unwrap_or((by_code, &status.message));
    let sent =
        Wire::Delimited { bytes: &status.details, depth: 4 }.parse::<Status>().unwrap_or_default();
    let mut details = Vec::new();
    for (index, detail) in sent.details.iter().enumerate() {
        match unpacked(detail) {
            Some(detail) => details.push(detail),
            None => losses.add(format_args!("/error/details/{index}")),
        }
    }
    assemble(kind, message.into(), details).with_received_as(name)
}
