//! `search_agents` and `describe_agent`.

use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::json;

use super::handler::Visit;
use super::report;
use crate::SearchQuery;
use crate::registry::manifest;

const DEFAULT_MATCHES: usize = 5;
const MATCH_BYTES: usize = 2560;
const DEFAULT_BYTES: usize = 8192;

pub(super) async fn search(visit: &Visit, mut query: SearchQuery) -> CallToolResult {
    let (gateway, (mut searching, call)) = (&visit.gateway, visit.begin("", "search_agents"));
    let outcome = searching.admit().map(|identity| {
        let limit = query.limit.unwrap_or(DEFAULT_MATCHES);
        query.disclose = Some(identity.disclosure);
        let found = gateway.registry.search(&query, |entry| gateway.offers(entry, &identity));
        let matches = found.iter().take(limit).map(|(_, entry)| {
            let Ok(mut short) = manifest(gateway, entry, identity.disclosure, MATCH_BYTES) else {
                return json!({"name": entry.name, "kind": entry.spec.kind, "tier": entry.tier(), "truncated": true});
            };
            // These are of no use in choosing, and `describe_agent` has them.
            for key in ["url", "interfaces", "capabilities", "notice"] {
                short.as_object_mut().map(|fields| fields.shift_remove(key));
            }
            short
        });
        CallToolResult::structured(json!({
            "agents": matches.collect::<Vec<_>>(),
            "hasMore": found.len() > limit,
            "notice": crate::registry::NOTICE,
            "receiptId": call.receipt(),
        }))
    });
    report::outcome(searching.close(outcome).await, &call)
}

#[derive(Deserialize)]
pub(super) struct Describe {
    agent: String,
    budget: Option<usize>,
}

pub(super) async fn describe(visit: &Visit, wanted: Describe) -> CallToolResult {
    let (mut describing, call) = visit.begin(&wanted.agent, "describe_agent");
    let outcome = async {
        let identity = describing.admit()?;
        let entry = describing.entry(&identity).await?;
        let budget = wanted.budget.unwrap_or(DEFAULT_BYTES);
        let mut described = manifest(&visit.gateway, &entry, identity.disclosure, budget)?;
        described["receiptId"] = call.receipt().into();
        Ok(CallToolResult::structured(described))
    }
    .await;
    report::outcome(describing.close(outcome).await, &call)
}
