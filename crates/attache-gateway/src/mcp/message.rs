//! JSON-RPC messages in either direction. Each one that is written here is a single line.

use attache_protocol::{Error, ErrorKind, Json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The person must open a URL before the call can succeed, and the error's data has it.
const URL_REQUIRED: i64 = -32042;

/// A request, a notification or a response.
#[derive(Default, Deserialize)]
pub(crate) struct Message {
    pub(crate) id: Option<Json>,
    pub(crate) method: Option<String>,
    pub(crate) params: Option<Json>,
    pub(crate) result: Option<Json>,
    pub(crate) error: Option<RpcError>,
    /// Half of a surrogate pair in it was replaced.
    #[serde(skip)]
    pub(crate) was_repaired: bool,
}

impl Message {
    /// One message, or those of a batch.
    pub(crate) fn read_all(text: &str) -> serde_json::Result<Vec<Self>> {
        match text.trim_start().starts_with('[') {
            true => serde_json::from_str(text),
            false => serde_json::from_str(text).map(|one| vec![one]),
        }
    }

    pub(crate) fn is_response(&self) -> bool {
        self.method.is_none() && (self.result.is_some() || self.error.is_some())
    }

    pub(crate) fn params_value(&self) -> Value {
        self.params.as_ref().and_then(|params| params.to().ok()).unwrap_or_default()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RpcError {
    pub(crate) code: i64,
    pub(crate) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) data: Option<Value>,
}

impl RpcError {
    pub(crate) const INVALID_REQUEST: i64 = -32600;
    pub(crate) const NO_METHOD: i64 = -32601;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const INTERNAL: i64 = -32603;
    /// Before the revision 2026-07-28, which uses [`Self::INVALID_PARAMS`].
    pub(crate) const NO_RESOURCE: i64 = -32002;

    pub(crate) fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

/// A server's error.
impl From<RpcError> for Error {
    fn from(RpcError { code, message, data }: RpcError) -> Self {
        let kind = match code {
            RpcError::INVALID_PARAMS | RpcError::NO_RESOURCE => ErrorKind::InvalidParams,
            RpcError::NO_METHOD => ErrorKind::MethodNotFound,
            _ => ErrorKind::Other,
        };
        let more = data.filter(|_| code == URL_REQUIRED).map(|data| format!(" {data}"));
        Self::new(kind, message + &more.unwrap_or_default()).with_received_as(code.to_string())
    }
}

/// `id` is JSON, and `method` needs no escapes.
pub(crate) fn request(id: &impl std::fmt::Display, method: &str, params: &Json) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

pub(crate) fn notification(method: &str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{params}}}"#)
}

pub(crate) fn response(id: &Json, outcome: &Result<Json, RpcError>) -> String {
    match outcome {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err(error) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, super::to_json(error)),
    }
}
