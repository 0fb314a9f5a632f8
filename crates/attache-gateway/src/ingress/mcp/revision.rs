//! Which revision of MCP a request speaks, and what its client can do.

use http::HeaderMap;
use serde_json::{Value, json};

use super::methods::Given;
use crate::mcp::*;

/// That of a request which names none, and the only one that has batches.
pub(super) const WITHOUT_HEADER: &str = "2025-03-26";
const HEADER_MISMATCH: i64 = -32020;
const UNSUPPORTED: i64 = -32022;

/// The id that `initialize` gives a client. It holds the client's abilities, so no gateway stores anything
/// for it and each can read it. It grants nothing.
pub(super) fn new_session(capabilities: &Value) -> String {
    format!("{}-{}", Abilities::of(capabilities).digits(), uuid::Uuid::new_v4().simple())
}

pub(super) fn session(headers: &HeaderMap) -> Option<&str> {
    headers.get(SESSION_HEADER)?.to_str().ok().filter(|id| (1..=128).contains(&id.len()))
}

pub(super) fn of_request(
    headers: &HeaderMap,
    method: &str,
    given: &Given,
) -> Result<(&'static str, Abilities), RpcError> {
    if method == "initialize" {
        let asked = REVISIONS
            .into_iter()
            .find(|it| has_handshake(it) && given.protocol_version.as_deref() == Some(it));
        return Ok((asked.unwrap_or(LATEST_WITH_HANDSHAKE), Abilities::default()));
    }
    let header = |name| headers.get(name).and_then(decode_header);
    let mismatch = |name| {
        RpcError::new(
            HEADER_MISMATCH,
            format!("the header {name} is missing, or differs from the body"),
        )
    };
    let (in_header, in_body) = (
        header(REVISION_HEADER),
        given.meta.get(REVISION_META).and_then(|it| it.to::<String>().ok()),
    );
    if in_body.is_some() && in_body != in_header {
        return Err(mismatch(REVISION_HEADER));
    }
    let asked = in_header.as_deref().unwrap_or(WITHOUT_HEADER);
    let revision = REVISIONS.into_iter().find(|known| *known == asked).ok_or_else(|| RpcError {
        data: Some(json!({"supported": REVISIONS, "requested": asked})),
        ..RpcError::new(UNSUPPORTED, "the gateway does not speak this revision of MCP")
    })?;
    if has_handshake(revision) {
        return Ok((revision, session(headers).map(Abilities::from_digits).unwrap_or_default()));
    }
    if header(METHOD_HEADER).as_deref() != Some(method) {
        return Err(mismatch(METHOD_HEADER));
    }
    let name = match method {
        "tools/call" | "prompts/get" => &given.name,
        "resources/read" => &given.uri,
        _ => &None,
    };
    if name.is_some() && header(NAME_HEADER) != *name {
        return Err(mismatch(NAME_HEADER));
    }
    let capabilities =
        in_body.and(given.meta.get(CAPABILITIES_META)).and_then(|it| it.to::<Value>().ok());
    let lacking = || {
        RpcError::new(
            RpcError::INVALID_PARAMS,
            format!("`_meta` needs {REVISION_META} and {CAPABILITIES_META}"),
        )
    };
    Ok((revision, Abilities::of(&capabilities.ok_or_else(lacking)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headers_of_the_latest_revision_must_agree_with_the_body() {
        let meta = json!({REVISION_META: LATEST, CAPABILITIES_META: {"elicitation": {}}});
        let given: Given = to_json(&json!({"name": "a__b", "_meta": meta})).to().unwrap();
        for (values, expected) in [
            ([LATEST, "tools/call", "a__b"], Ok(true)),
            ([LATEST, "tools/call", "=?base64?YV9fYg==?="], Ok(true)),
            ([LATEST, "tools/call", "a__c"], Err(HEADER_MISMATCH)),
            ([LATEST, "tools/list", "a__b"], Err(HEADER_MISMATCH)),
            (["2025-11-25", "tools/call", "a__b"], Err(HEADER_MISMATCH)),
        ] {
            let headers = [REVISION_HEADER, METHOD_HEADER, NAME_HEADER]
                .into_iter()
                .zip(values.map(|it| it.parse().unwrap()));
            let found = of_request(&headers.collect(), "tools/call", &given);
            assert_eq!(found.map(|it| it.1.forms).map_err(|it| it.code), expected, "{values:?}");
        }
    }
}
