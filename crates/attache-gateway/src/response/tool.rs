//! The response stages, where the result of an MCP server differs from an agent's answer.

use attache_protocol::{Artifact, Part};
use futures_util::future::join_all;
use serde_json::Value;

use super::LinkGuard;
use crate::mcp::{McpResult, Shape, listed_uri, text_block, to_json};
use crate::registry::Entry;

/// Each link of a result may cost a look-up of its host.
const MAX_LINKS: usize = 256;
const LINKS_AT_ONCE: usize = 32;

/// Points links to the server's own resources at the gateway, and replaces each other link that is
/// refused by a note. Returns how many were refused.
pub(super) async fn withhold_refused_links(
    guard: &LinkGuard,
    entry: &Entry,
    result: &mut McpResult,
) -> usize {
    let (is_read, has_resources) =
        (result.shape == Shape::Resource, entry.listing().is_some_and(|it| it.has_resources()));
    let mut links = Vec::new();
    for block in result.content_mut().filter(|block| is_read || block["type"] == "resource_link") {
        let Some(uri) = block["uri"].as_str().map(str::to_owned) else { continue };
        let is_for_the_web =
            url::Url::parse(&uri).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if is_read || has_resources && !is_for_the_web {
            block["uri"] = listed_uri(&entry.name, &uri).into();
        } else {
            links.push((block, uri));
        }
    }
    let mut withheld = 0;
    for (round, links) in links.chunks_mut(LINKS_AT_ONCE).enumerate() {
        let checked = if round * LINKS_AT_ONCE < MAX_LINKS { &links[..] } else { &[] };
        let checks =
            Vec::from_iter(checked.iter().map(|link| guard.allows_tool_link(entry, &link.1)));
        let mut verdicts = join_all(checks).await.into_iter();
        for (block, _) in links {
            let cause = match verdicts.next() {
                Some(true) => continue,
                Some(false) => "it names a local file, or a host that the gateway refuses".into(),
                None => format!("a result holds at most {MAX_LINKS}"),
            };
            **block = text_block(format!("[A link is withheld: {cause}.]"));
            withheld += 1;
        }
    }
    withheld
}

/// A result's blocks as one artifact that is named after the tool, for the receipt's digest.
pub(crate) fn as_artifact(name: &str, result: &McpResult) -> Artifact {
    let part = |block: &Value| match block["text"].as_str() {
        Some(text) => Part::text(text),
        None => Part::data(to_json(block)),
    };
    let data = result.data.clone().filter(|_| result.shape != Shape::Tool).map(Part::data);
    Artifact::default()
        .with_artifact_id(name)
        .with_parts(result.blocks.iter().map(part).chain(data))
}
