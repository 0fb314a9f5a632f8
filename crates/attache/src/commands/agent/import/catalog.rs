//! The entries of an AI Catalog, and of the catalogs in it.

use std::collections::HashMap;

use attache_gateway::{AgentBody, AgentKind};
use serde_json::Value;
use url::Url;

use super::sources::{Reader, resolve};
use crate::failure::Failure;

const MOST_DEPTH: usize = 4;
const MOST_ENTRIES: usize = 100_000;

impl Reader {
    pub(super) async fn catalog(
        &mut self,
        catalog: &Value,
        place: &Url,
        depth: usize,
    ) -> Result<(), Failure> {
        let version = catalog["specVersion"].as_str().unwrap_or("1.0");
        let entries = catalog["entries"].as_array();
        let entries =
            entries.ok_or_else(|| Failure::usage("the catalog has no list of `entries`"))?;
        if !matches!(version.split('.').next(), Some("0" | "1")) {
            return Err(Failure::usage(format!(
                "the catalog is of version {version:.20}, and only 1.x can be read"
            )));
        }
        if self.found.len() + entries.len() > MOST_ENTRIES {
            return Err(Failure::usage(format!("an import takes at most {MOST_ENTRIES} entries")));
        }
        let mut newest = HashMap::new();
        for entry in entries {
            let known = newest.entry((&entry["identifier"], kind_of(entry))).or_insert(entry);
            *known = std::cmp::max_by_key(entry, *known, |entry| age(entry));
        }
        for (index, entry) in entries.iter().enumerate() {
            let name = entry["identifier"].as_str().or(entry["url"].as_str());
            let source =
                name.map_or_else(|| format!("entry {}", index + 1), |name| format!("{name:.200}"));
            let is_superseded = entry["identifier"].is_string()
                && age(newest[&(&entry["identifier"], kind_of(entry))]) > age(entry);
            let spec = match kind_of(entry) {
                _ if is_superseded => {
                    self.skip(source, "the catalog has a later version of it".into());
                    continue;
                }
                "application/a2a-agent-card+json" | "application/agent-card+json" => {
                    self.agent(entry, place, &source)
                }
                "application/mcp-server-card+json" | "application/mcp-server+json" => {
                    self.server(entry, place).await
                }
                "application/ai-catalog+json" => {
                    match Box::pin(self.nested(entry, place, depth)).await {
                        Ok(()) => continue,
                        Err(failure) => Err(failure),
                    }
                }
                "" => Err(Failure::other("the entry has no `type`")),
                other => {
                    self.skip(
                        source,
                        format!("{other:.100} is neither an agent nor an MCP server"),
                    );
                    continue;
                }
            };
            self.note(source, spec);
        }
        Ok(())
    }

    async fn nested(&mut self, entry: &Value, place: &Url, depth: usize) -> Result<(), Failure> {
        if link(entry, place).is_ok_and(|url| self.visited.contains(&url)) {
            return Ok(());
        }
        if depth == MOST_DEPTH {
            return Err(Failure::other(format!("catalogs are read {MOST_DEPTH} levels deep")));
        }
        let (catalog, place) = self.artifact(entry, place).await?;
        self.catalog(&catalog, &place, depth + 1).await
    }

    /// What an entry holds or links to, and where that is.
    async fn artifact(&mut self, entry: &Value, place: &Url) -> Result<(Value, Url), Failure> {
        if entry["data"].is_object() {
            return Ok((entry["data"].clone(), place.clone()));
        }
        let url = link(entry, place)?;
        let json = serde_json::from_str(&self.fetch(&url).await?);
        Ok((json.map_err(|error| Failure::other(format!("it is not valid JSON: {error}")))?, url))
    }

    fn agent(&self, entry: &Value, place: &Url, identifier: &str) -> Result<AgentBody, Failure> {
        if !entry["data"].is_object() {
            return self.card_at(&link(entry, place)?);
        }
        let mut url = place.clone();
        url.set_fragment(Some(identifier));
        let card = Some(entry["data"].to_string());
        Ok(AgentBody { url: url.into(), card, imported: true, ..AgentBody::default() })
    }

    async fn server(&mut self, entry: &Value, place: &Url) -> Result<AgentBody, Failure> {
        let (card, _) = self.artifact(entry, place).await?;
        let of_type =
            |kind: &str| card["remotes"].as_array()?.iter().find(|remote| remote["type"] == kind);
        let remote = of_type("streamable-http").or_else(|| of_type("sse"));
        let url = remote.and_then(|remote| Url::parse(remote["url"].as_str()?).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Failure::other("the server's card has no Streamable HTTP URL"))?;
        Ok(AgentBody { kind: AgentKind::Mcp, ..self.card_at(&url)? })
    }
}

/// `mediaType` is the name in the format's earlier drafts.
fn kind_of(entry: &Value) -> &str {
    let kind = entry["type"].as_str().or(entry["mediaType"].as_str()).unwrap_or_default();
    kind.split(';').next().unwrap_or_default().trim()
}

/// Orders the versions of one artifact. A release is later than its pre-releases.
fn age(entry: &Value) -> (Vec<u64>, bool, Option<&str>) {
    let version = entry["version"].as_str().unwrap_or_default().trim_start_matches('v');
    let numbers = version.split(['-', '+']).next().unwrap_or_default().split('.');
    let numbers = numbers.map_while(|number| number.parse().ok()).collect();
    (numbers, !version.contains('-'), entry["updatedAt"].as_str())
}

fn link(entry: &Value, place: &Url) -> Result<Url, Failure> {
    let url = entry["url"].as_str();
    resolve(place, url.ok_or_else(|| Failure::other("the entry has neither `url` nor `data`"))?)
}
