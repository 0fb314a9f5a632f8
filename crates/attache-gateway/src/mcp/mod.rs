//! The messages of the Model Context Protocol, as `/mcp` and the calls to servers share them. No I/O.
//!
//! Arguments and results stay JSON text wherever the gateway need not look inside, so that it
//! changes no number and drops no field that it does not know.

mod abilities;
mod headers;
mod lists;
mod message;
mod names;
mod params;
mod result;

use std::collections::BTreeMap;

use attache_protocol::{Error, ErrorKind, Json};
use attache_store::Leg;
use serde_json::{Value, json};

pub(crate) use abilities::{Abilities, ELICITATION, SAMPLING};
pub(crate) use headers::{
    HeaderArgument, METHOD_HEADER, NAME_HEADER, REVISION_HEADER, SESSION_HEADER, argument_headers,
    decode_header, encode_header, take_header_arguments,
};
pub(crate) use lists::List;
pub(crate) use message::{Message, RpcError, notification, request, response};
pub(crate) use names::{listed_name, listed_uri, read_listed_uri};
pub(crate) use params::{Method, Params};
pub(crate) use result::{McpResult, Shape, text_block};

/// Oldest first. They are dates, so they compare as text.
pub(crate) const REVISIONS: [&str; 5] =
    ["2024-11-05", "2025-03-26", "2025-06-18", LATEST_WITH_HANDSHAKE, LATEST];
pub(crate) const LATEST: &str = "2026-07-28";
pub(crate) const LATEST_WITH_HANDSHAKE: &str = "2025-11-25";

/// The keys of `_meta` that begin so speak of one connection, and are never passed on.
pub(crate) const PROTOCOL_META: &str = "io.modelcontextprotocol/";
pub(crate) const REVISION_META: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const CAPABILITIES_META: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const SERVER_META: &str = "io.modelcontextprotocol/serverInfo";

/// The members of an object, each as it was written.
pub(crate) type Fields = BTreeMap<String, Json>;

/// For values that always have a JSON form.
pub(crate) fn to_json(value: &impl serde::Serialize) -> Json {
    Json::new(value).unwrap_or_default()
}

/// Whether a revision begins with `initialize`, and lets a server send requests of its own.
pub(crate) fn has_handshake(revision: &str) -> bool {
    revision < LATEST
}

/// One side of a call, as a receipt names it.
pub(crate) fn leg(revision: &str) -> Leg {
    // A peer's own words must not get into receipts and metrics.
    let version = REVISIONS.into_iter().find(|known| *known == revision).unwrap_or("other");
    Leg { binding: "MCP".into(), version: version.into() }
}

pub(crate) fn implementation() -> Value {
    json!({"name": "attache", "version": env!("CARGO_PKG_VERSION")})
}

pub(crate) fn not_mcp(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    Error::new(ErrorKind::InvalidAgentResponse, format!("the answer is not MCP: {cause:.300}"))
}
