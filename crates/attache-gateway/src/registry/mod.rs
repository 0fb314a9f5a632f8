//! The agents: what the operator said of each, what its card claims, and what was checked.

mod conformance;
mod contract;
mod declared;
mod drift;
mod entry;
mod logins;
mod manage;
mod manifest;
mod oauth_spec;
mod observe;
mod preview;
mod probe;
mod record;
mod search;
mod served;
mod servers;
mod spec;
mod spec_files;
mod tier;
mod tokens;
mod upkeep;
mod vetting;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use attache_protocol::Error;
use attache_store::Kind;
use parking_lot::RwLock;

pub(crate) use conformance::CheckOrder;
pub use contract::{Contract, PendingChange, Provider};
pub use drift::Difference;
pub(crate) use entry::{Entry, Link, Terms};
pub(crate) use manifest::{NOTICE, cut, manifest};
pub(crate) use observe::fetch_keys;
use record::Record;
pub use record::{Evidence, EvidenceKind, Verdict};
pub use search::SearchQuery;
pub use servers::{AgentKind, ToolContract};
pub use spec::AgentSpec;
pub use tier::Tier;
pub(crate) use tokens::Keeper;

use crate::Gateway;
use crate::problem::{Problem, internal, invalid};

#[derive(Default)]
pub(crate) struct Registry {
    entries: RwLock<Entries>,
    /// Held from reading a record to installing it, and never across a call to an agent.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Entries {
    by_name: BTreeMap<String, Arc<Entry>>,
    by_host: HashMap<String, String>,
}

impl Registry {
    pub(crate) fn get(&self, name: &str) -> Option<Arc<Entry>> {
        self.entries.read().by_name.get(name).cloned()
    }

    pub(crate) fn require(&self, name: &str) -> Result<Arc<Entry>, Problem> {
        self.get(name).ok_or_else(|| Problem::not_found("agent", name))
    }

    /// The agent that is served at the root of an authority. A host without a port takes every port.
    pub(crate) fn at_host(&self, authority: &str) -> Option<String> {
        let entries = self.entries.read();
        if entries.by_host.is_empty() {
            return None;
        }
        let authority = authority.to_ascii_lowercase();
        let bare = || entries.by_host.get(authority.rsplit_once(':')?.0);
        entries.by_host.get(&authority).or_else(bare).cloned()
    }

    /// In the order of their names.
    pub(crate) fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.read().by_name.values().cloned().collect()
    }

    fn set(&self, name: &str, entry: Option<Arc<Entry>>) {
        let mut entries = self.entries.write();
        if let Some(host) = entries.by_name.remove(name).and_then(|old| old.spec.host.clone()) {
            entries.by_host.remove(&host);
        }
        if let Some(entry) = entry {
            entries.by_host.extend(entry.spec.host.clone().map(|host| (host, name.to_owned())));
            entries.by_name.insert(name.into(), entry);
        }
    }
}

impl Gateway {
    /// Changes an agent's record in the store and in memory. `change` gets `None` for an agent that
    /// is not there and may leave `None` to remove it; it runs again if another gateway got in first.
    async fn amend(
        &self,
        name: &str,
        change: impl Fn(&mut Option<Record>) -> Result<(), Problem>,
    ) -> Result<Option<Arc<Entry>>, Problem> {
        let _writing = self.registry.writing.lock().await;
        loop {
            let old = self.store.document(Kind::Agent, name).await?;
            let mut record =
                old.as_deref().map(serde_json::from_str).transpose().map_err(internal)?;
            change(&mut record)?;
            let new = record.as_ref().map(serde_json::to_string).transpose().map_err(internal)?;
            let entry = record.map(|record| self.make_entry(name, record)).transpose()?;
            if new == old
                || self.store.swap(Kind::Agent, name, old.as_deref(), new.as_deref()).await?
            {
                self.registry.set(name, entry.clone());
                return Ok(entry);
            }
        }
    }

    /// Applies what was found out about `entry`, unless its settings have changed meanwhile.
    async fn amend_entry(
        &self,
        entry: &Entry,
        change: impl Fn(&mut Record),
    ) -> Result<Arc<Entry>, Problem> {
        let amended = self.amend(&entry.name, |record| {
            record
                .iter_mut()
                .filter(|record| record.sealed_spec == entry.record.sealed_spec)
                .for_each(&change);
            Ok(())
        });
        amended.await?.ok_or_else(|| Problem::not_found("agent", &entry.name))
    }

    pub(crate) async fn reload_agent(&self, name: &str) -> Result<(), Problem> {
        let _writing = self.registry.writing.lock().await;
        let document = self.store.document(Kind::Agent, name).await?;
        self.install(name, document.as_deref())
    }

    fn install(&self, name: &str, document: Option<&str>) -> Result<(), Problem> {
        let record = document.map(serde_json::from_str).transpose().map_err(internal)?;
        self.registry.set(name, record.map(|record| self.make_entry(name, record)).transpose()?);
        Ok(())
    }

    /// Chooses every agent's interfaces again, under a new policy.
    pub(crate) async fn rebuild_agents(&self) {
        let _writing = self.registry.writing.lock().await;
        for old in self.registry.all() {
            if let Ok(entry) = self.make_entry(&old.name, old.record.clone()) {
                self.registry.set(&old.name, Some(entry));
            }
            tokio::task::consume_budget().await;
        }
    }

    pub(crate) fn card_hash(&self, agent: &str) -> Option<String> {
        Some(self.registry.get(agent)?.record.current.as_ref()?.version.hash.clone())
    }

    /// Notes something that was learnt of an agent in the course of a call.
    pub(crate) async fn add_evidence(
        &self,
        entry: &Entry,
        evidence: Evidence,
    ) -> Result<Arc<Entry>, Problem> {
        self.amend_entry(entry, |record| record.note(evidence.clone())).await
    }
}

/// What [`check_name`] takes, for the API's description, with a length of at most 64.
pub(crate) const NAME_PATTERN: &str = "^[A-Za-z0-9](_?[A-Za-z0-9.-])*_?$";

/// Names of agents and callers go into URLs, headers and tool names unescaped.
pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain
        && name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.contains("__")
    {
        return Ok(());
    }
    let shown = format!("{name:.80}");
    Err(invalid(format!(
        "{shown:?} cannot be a name: use up to 64 letters, digits, `-`, `.` and single `_`, starting with a letter or digit"
    )))
}
