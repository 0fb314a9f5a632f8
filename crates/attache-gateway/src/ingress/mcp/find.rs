//! `search_agents` and `describe_agent`.

use std::sync::Arc;

use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::json;

use super::report;
use super::request::McpRequest;
use crate::access::is_offered;
use crate::call::{CallKind, no_such_agent};
use crate::registry::{self, SearchQuery, manifest};

const DEFAULT_MATCHES: usize = 5;
const MATCH_BYTES: usize = 2560;
const DEFAULT_BYTES: usize = 8192;

pub(super) async fn search(mcp: &McpRequest, mut query: SearchQuery) -> CallToolResult {
    let (services, identity, call) =
        (Arc::clone(&mcp.services), mcp.identity().clone(), mcp.call_to(""));
    let notes = call.notes_only();
    let kind = CallKind::builtin(Some("search_agents"), false, async move |_| {
        let limit = query.limit.unwrap_or(DEFAULT_MATCHES);
        query.disclose = Some(identity.disclosure);
        let policy = services.registry.policy();
        let found = registry::search(&services.registry, &query, |entry| {
            is_offered(&policy, entry, &identity)
        });
        let matches = found.iter().take(limit).map(|(_, entry)| {
            let (level, rights) = (identity.disclosure, &identity.caller.rights);
            let Ok(mut short) = manifest(&services.cards, entry, level, rights, MATCH_BYTES) else {
                return json!({"name": entry.name, "kind": entry.spec.kind, "tier": entry.tier(), "truncated": true});
            };
            // These are of no use in choosing, and `describe_agent` has them.
            for key in ["url", "interfaces", "capabilities", "notice"] {
                short.as_object_mut().map(|fields| fields.shift_remove(key));
            }
            short
        });
        Ok(CallToolResult::structured(json!({
            "agents": matches.collect::<Vec<_>>(),
            "hasMore": found.len() > limit,
            "notice": crate::registry::NOTICE,
            "receiptId": notes.receipt(),
        })))
    });
    report::outcome(mcp.call_tool("", &call, kind).await, &call)
}

#[derive(Deserialize)]
pub(super) struct Describe {
    agent: String,
    budget: Option<usize>,
}

pub(super) async fn describe(mcp: &McpRequest, wanted: Describe) -> CallToolResult {
    let (cards, identity, call) =
        (Arc::clone(&mcp.services.cards), mcp.identity().clone(), mcp.call_to(&wanted.agent));
    let (notes, budget) = (call.notes_only(), wanted.budget.unwrap_or(DEFAULT_BYTES));
    let kind = CallKind::builtin(Some("describe_agent"), true, async move |entry| {
        let mut described = manifest(
            &cards,
            &*entry.ok_or_else(|| no_such_agent(""))?,
            identity.disclosure,
            &identity.caller.rights,
            budget,
        )?;
        described["receiptId"] = notes.receipt().into();
        Ok(CallToolResult::structured(described))
    });
    report::outcome(mcp.call_tool(&wanted.agent, &call, kind).await, &call)
}
