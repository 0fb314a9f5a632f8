//! The response stages, where the result of an MCP tool differs from an agent's answer.

use attache_protocol::{Artifact, Json, Part};
use futures_util::future::join_all;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::json;

use super::LinkGuard;
use crate::registry::Entry;

/// Each link of a result may cost a look-up of its host.
const MAX_LINKS: usize = 256;
const LINKS_AT_ONCE: usize = 32;

/// Replaces each refused link by a note, and returns how many there were.
pub(super) async fn withhold_refused_links(
    guard: &LinkGuard,
    entry: &Entry,
    content: &mut [ContentBlock],
) -> usize {
    let link = |(place, block): (usize, &ContentBlock)| match block {
        ContentBlock::ResourceLink(link) => Some((place, link.uri.clone())),
        _ => None,
    };
    let links: Vec<_> = content.iter().enumerate().filter_map(link).collect();
    let mut withheld = 0;
    for (round, links) in links.chunks(LINKS_AT_ONCE).enumerate() {
        let checked = if round * LINKS_AT_ONCE < MAX_LINKS { links } else { &[] };
        let checks = checked.iter().map(|(_, uri)| guard.allows_tool_link(entry, uri));
        let mut verdicts = join_all(checks).await.into_iter();
        for (place, _) in links {
            let cause = match verdicts.next() {
                Some(true) => continue,
                Some(false) => "it names a local file, or a host that the gateway refuses".into(),
                None => format!("a result holds at most {MAX_LINKS}"),
            };
            content[*place] = ContentBlock::text(format!("[A link is withheld: {cause}.]"));
            withheld += 1;
        }
    }
    withheld
}

/// A result's content as one artifact that is named after the tool, for the receipt's digest.
pub(crate) fn as_artifact(tool: &str, result: &CallToolResult) -> Artifact {
    let parts = result.content.iter().map(|block| match block.as_text() {
        Some(block) => Part::text(&block.text),
        None => Part::data(Json::new(&json!(block)).unwrap_or_default()),
    });
    Artifact::default().with_artifact_id(tool).with_parts(parts)
}
