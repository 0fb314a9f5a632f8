//! Which agents a caller is offered.

use super::Identity;
use crate::registry::Entry;
use crate::settings::Policy;

/// Why the evidence about an agent is not enough for this caller, or for the gateway's policy.
pub(crate) fn unmet_requirement(
    policy: &Policy,
    entry: &Entry,
    identity: &Identity,
) -> Option<String> {
    let tier = entry.tier().unwrap_or_default();
    let least = policy.min_tier.max(identity.caller.rights.min_tier);
    if tier < least {
        return Some(format!("the agent's tier is {tier}, and this caller needs {least}"));
    }
    (policy.require_signature && !entry.record.is_signed())
        .then(|| "the gateway's policy requires a card signed by a pinned key".into())
}

/// Whether searches, tool lists and the catalog show this caller an entry.
pub(crate) fn is_offered(policy: &Policy, entry: &Entry, identity: &Identity) -> bool {
    identity.caller.may_use(entry)
        && unmet_requirement(policy, entry, identity).is_none()
        && !entry.state.runs_elsewhere
        && !entry.record.disabled
        && has_tool_for(entry, identity)
}

/// A key that is limited to some tools does not see a server that has none of them.
fn has_tool_for(entry: &Entry, identity: &Identity) -> bool {
    let rights = &identity.caller.rights;
    rights.tools.is_none()
        || !entry.is_server()
        || entry.tools(identity.disclosure).any(|tool| rights.allows_tool(&entry.name, &tool.name))
}
