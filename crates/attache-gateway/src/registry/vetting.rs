//! From an agent's new settings to a record that can be stored.

use std::time::Duration;

use attache_transport::internal::Reference;
use url::Url;

use super::drift::consider;
use super::record::{EvidenceKind, Record};
use super::{AgentKind, AgentSpec, Entry};
use crate::Gateway;
use crate::problem::Problem;

impl Gateway {
    pub(super) fn check_spec(
        &self,
        name: Option<&str>,
        spec: &mut AgentSpec,
    ) -> Result<(), Problem> {
        spec.check()?;
        if spec.kind == AgentKind::Mcp && name.is_some_and(|name| name.ends_with('_')) {
            return Err(Problem::invalid(
                "the name of an MCP server cannot end in `_`, since its tools are called NAME__TOOL",
            ));
        }
        if spec.kind == AgentKind::Mcp && self.is_own_endpoint(&spec.url) {
            return Err(Problem::invalid(
                "this is the gateway's own endpoint, whose tools it offers already",
            ));
        }
        let Some(host) = &spec.host else { return Ok(()) };
        if self.site.is_own_authority(host) {
            return Err(Problem::invalid(format!(
                "{host} is the gateway's own address, and an agent's --host serves nothing else; use another name for this machine"
            )));
        }
        match self.registry.at_host(host) {
            Some(other) if Some(&*other) != name => {
                Err(Problem::conflict(format!("the agent {other:?} is served at {host} already")))
            }
            _ => Ok(()),
        }
    }

    /// Its tools would list themselves, one level deeper at each refresh.
    fn is_own_endpoint(&self, given: &str) -> bool {
        let (Ok(Reference::Url(url)), own) = (given.parse(), &self.site.url) else { return false };
        let is_here = |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
        (url.host() == own.host() || is_here(&url) && is_here(own))
            && url.port_or_known_default() == own.port_or_known_default()
            && url.path().trim_end_matches('/') == format!("{}mcp", own.path())
    }

    /// The record under new settings. An agent at a new URL starts again, but stays guarded.
    pub(super) async fn respecified(&self, old: Option<&Entry>, spec: &AgentSpec) -> Record {
        let ever_approved = old.is_some_and(|old| old.record.ever_approved);
        let declared = old.is_some_and(|old| old.record.declared);
        let old = old.filter(|old| {
            (old.spec.kind, &old.spec.url, &old.spec.command)
                == (spec.kind, &spec.url, &spec.command)
        });
        let mut record = old
            .map_or(Record { ever_approved, declared, ..Record::default() }, |old| {
                old.record.clone()
            });
        let (typed, formerly) =
            (spec.typed_hosts(), old.map(|old| old.spec.typed_hosts()).unwrap_or_default());
        let new: Vec<_> = typed.into_iter().filter(|host| !formerly.contains(host)).collect();
        record.private_hosts.extend(self.private_hosts(&new).await);
        // Whoever can give a file's exact text learns nothing from its being read again.
        let holds = |reference: Option<&String>, text: &Option<String>| match reference
            .map(|reference| reference.parse())
        {
            Some(Ok(Reference::File(path))) => {
                let same_size = path.metadata().is_ok_and(|file| {
                    file.is_file()
                        && Some(file.len()) == text.as_ref().map(|text| text.len() as u64)
                });
                same_size && std::fs::read_to_string(path).ok() == *text
            }
            _ => text.is_none(),
        };
        let same_files = old.is_some_and(|old| {
            (&old.spec.card, &old.spec.jwks, &old.spec.keys) == (&spec.card, &spec.jwks, &spec.keys)
        });
        if !same_files {
            record.local_files =
                holds(Some(&spec.url), &spec.card) && holds(spec.jwks.as_ref(), &spec.keys);
        }
        record
    }

    /// Reads the keys and the card into a record that is not stored yet. Returns the card's lifetime.
    pub(super) async fn examine(
        &self,
        spec: &AgentSpec,
        record: &mut Record,
    ) -> Result<Option<Duration>, Problem> {
        let link = self.make_link(spec, &record.private_hosts)?;
        record.pinned_keys =
            self.pinned_keys(spec, record, &link).await.map_err(Problem::of_agent)?;
        record.verify_again(&link).await?;
        if !spec.pins_keys() {
            record.current.iter_mut().for_each(|seen| seen.lapsed_signature = None);
        }
        let observed = self.observe(spec, record, &link).await.map_err(Problem::of_agent)?;
        record.forget(EvidenceKind::Card);
        consider(spec, record, &observed.seen);
        Ok(observed.max_age)
    }
}
