//! What a search asks for, and which entries pass its filters.

use attache_protocol::card::SignatureStatus;
use attache_protocol::{Binding, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::registry::{Entry, scheme_kinds};
use crate::settings::{AgentKind, Disclosure, Tier};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchQuery {
    /// Empty matches every agent.
    pub query: String,
    pub kind: Option<AgentKind>,
    pub binding: Option<Binding>,
    pub version: Option<Version>,
    /// A kind of scheme, such as `bearer` or `oauth2`, or `none`.
    pub auth: Option<String>,
    pub extension: Option<String>,
    pub signature: Option<SignatureStatus>,
    /// This tier or a higher one.
    pub tier: Option<Tier>,
    /// Whose view of the skills is searched. The operator's, if unset.
    pub disclose: Option<Disclosure>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// 20 unless given, and at most 1,000.
    pub limit: Option<usize>,
}

pub(super) fn passes_filters(entry: &Entry, query: &SearchQuery) -> bool {
    let (Ok(card), Some(seen)) = (entry.card(), &entry.record.current) else { return false };
    let speaks = match entry.routing() {
        Ok(routing) => routing.listed.iter().chain(&routing.candidates).any(|interface| {
            query.binding.is_none_or(|binding| binding == interface.binding)
                && query.version.is_none_or(|version| version == interface.version)
        }),
        Err(_) => query.binding.is_none() && query.version.is_none(),
    };
    let takes = |wanted: &String| match scheme_kinds(card) {
        kinds if kinds.is_empty() => wanted == "none",
        kinds => {
            kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&wanted.replace(['-', '_'], "")))
        }
    };
    speaks
        && query.kind.is_none_or(|kind| kind == entry.spec.kind)
        && query.auth.as_ref().is_none_or(takes)
        && query
            .extension
            .as_ref()
            .is_none_or(|uri| card.extensions().iter().any(|e| e.uri == *uri))
        && query.signature.is_none_or(|status| status == seen.signature.status)
        && query.tier.is_none_or(|tier| entry.tier() >= Some(tier))
}
