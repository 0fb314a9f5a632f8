//! The headers that an operator has the gateway send to an agent.

use std::collections::BTreeMap;

use attache_protocol::Error;
use attache_transport::Call;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::AgentBody;
use crate::problem::invalid;
use crate::vault::fingerprint;

/// HTTP, gRPC, A2A, MCP and the gateway itself need these as they are.
const RESERVED: &str = "accept accept-encoding baggage connection expect host keep-alive last-event-id \
    proxy-authorization proxy-connection te traceparent tracestate trailer transfer-encoding upgrade";
const RESERVED_PREFIXES: [&str; 6] = ["a2a-", "attache-", "content-", "grpc-", "mcp-", "x-a2a-"];

/// Reads headers that are each written as `Name: value`.
pub fn header_lines(lines: &[String]) -> Result<BTreeMap<String, String>, Error> {
    let mut headers = BTreeMap::new();
    for line in lines {
        let parts = line.split_once(':');
        let (name, value) = parts.ok_or_else(|| invalid("a header is written 'Name: value'"))?;
        if headers.insert(name.trim().into(), value.trim().into()).is_some() {
            return Err(given_twice(name));
        }
    }
    Ok(headers)
}

fn given_twice(name: &str) -> Error {
    invalid(format!(
        "the header {name} is given twice; give it once, with commas between its values"
    ))
}

/// Takes a table, or a list of lines as the flag has them.
pub(super) fn read<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "expected a table of names and values, or a list such as [\"Name: value\"]"
    )]
    enum Written {
        Table(BTreeMap<String, String>),
        Lines(Vec<String>),
    }
    match Written::deserialize(from)? {
        Written::Table(headers) => Ok(headers),
        Written::Lines(lines) => {
            header_lines(&lines).map_err(|error| D::Error::custom(error.message()))
        }
    }
}

/// A call that has the headers. `has_credential` says that the gateway may set `Authorization` itself.
pub(super) fn base_call(body: &AgentBody, has_credential: bool) -> Result<Call, Error> {
    // The gateway's own requests, such as probes, share one session.
    let own_session = format!(
        "attache-{}",
        hex::encode(&fingerprint(body.url.split('?').next().unwrap_or_default())[..16])
    );
    let session = body.session_header.iter().map(|name| (name, &own_session));
    body.headers.iter().chain(session).try_fold(Call::default(), |call, (name, value)| {
        let plain = name.to_ascii_lowercase();
        if RESERVED.split(' ').any(|it| it == plain)
            || RESERVED_PREFIXES.iter().any(|it| plain.starts_with(it))
        {
            return Err(invalid(format!(
                "{name} is a header of the protocol, which the gateway sets itself; leave it out"
            )));
        }
        if plain == "authorization" && has_credential {
            return Err(invalid(
                "the agent's credential goes in Authorization; give that or the header, not both",
            ));
        }
        if call.to_send().0.contains_key(&plain) {
            return Err(given_twice(name));
        }
        call.with_header(name, value)
    })
}
