//! The lists of tools, prompts and resources. They come from the contracts, so no server can hold them up.

use std::sync::Arc;

use attache_protocol::Json;

use super::request::McpRequest;
use super::tools;
use crate::access::{Identity, is_offered, sees};
use crate::mcp::{Fields, List, RpcError, to_json};
use crate::registry::{Entry, Registry};

/// Large, since some clients read only the first page.
const PAGE_ITEMS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

pub(super) fn offered_servers(registry: &Registry, identity: &Identity) -> Vec<Arc<Entry>> {
    let (policy, mut servers) = (registry.policy(), registry.servers());
    servers.retain(|entry| is_offered(&policy, entry, identity));
    servers
}

/// A cursor names the last item of a page, so a change between two pages skips and repeats nothing.
pub(super) fn page(mcp: &McpRequest, list: List, cursor: Option<&str>) -> Result<Fields, RpcError> {
    let not_ours = || {
        RpcError::new(
            RpcError::INVALID_PARAMS,
            "the cursor is not one that the gateway gave; list from the start",
        )
    };
    let after = cursor
        .filter(|it| !it.is_empty())
        .map(|it| it.split_once(' ').ok_or_else(not_ours))
        .transpose()?;
    let (identity, searches) = (mcp.identity(), mcp.options().searches_tools);
    let mut listed: Vec<&Json> = if list == List::Tools && after.is_none() {
        tools::definitions(searches)
    } else {
        Vec::new()
    };
    let servers = if list == List::Tools && searches {
        Vec::new()
    } else {
        offered_servers(&mcp.services.registry, identity)
    };
    let later =
        servers.iter().filter(|entry| after.is_none_or(|(server, _)| *entry.name >= *server));
    let mut items = later
        .flat_map(|entry| entry.items(list).iter().map(move |item| (entry, item)))
        .filter(|(entry, item)| {
            after < Some((&entry.name, &item.id)) && sees(entry, item, identity)
        })
        .peekable();
    let (mut fields, mut bytes) = (Fields::new(), 0);
    while let Some((entry, item)) = items.next() {
        listed.push(&item.listed);
        bytes += item.listed.as_str().len();
        if (listed.len() >= PAGE_ITEMS || bytes >= PAGE_BYTES) && items.peek().is_some() {
            fields.insert("nextCursor".into(), to_json(&format!("{} {}", entry.name, item.id)));
            break;
        }
    }
    fields.insert(list.key().into(), to_json(&listed));
    Ok(fields)
}
