//! Which agents a caller is offered.

use super::Identity;
use crate::mcp::List;
use crate::registry::{Entry, Item};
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
    identity.caller.rights.tools.is_none()
        || !entry.is_server()
        || List::ALL
            .iter()
            .flat_map(|list| entry.items(*list))
            .any(|item| sees(entry, item, identity))
}

/// Whether a caller that is offered a server is offered this of it.
pub(crate) fn sees(entry: &Entry, item: &Item, identity: &Identity) -> bool {
    entry.shows_item(item, identity.disclosure, &identity.caller.rights)
}

/// Whether a caller may ask a server for this name or URI.
pub(crate) fn may_ask_for(
    policy: &Policy,
    entry: &Entry,
    identity: &Identity,
    (list, id): (List, &str),
) -> bool {
    let Some(offers) = entry.offers().filter(|_| is_offered(policy, entry, identity)) else {
        return false;
    };
    let meant = offers.meant_by(list, id);
    if !meant.is_empty() {
        return meant.iter().all(|item| sees(entry, item, identity));
    }
    // A tool may link to a resource that is in no list. But that could be another spelling of a hidden
    // one, or one that waits for approval.
    let mut listed = offers.list(List::Resources).iter().chain(offers.list(List::Templates));
    list == List::Resources
        && entry.listing().is_some_and(|listing| listing.has_resources())
        && entry.record.pending.is_none()
        && identity.caller.rights.allows_tool(&entry.name, "")
        && listed.all(|item| sees(entry, item, identity))
}
