//! The agents: what the operator said of each, what its card claims, and what was checked.
//!
//! Calls read snapshots from memory, without I/O. A change goes to the store first, and then
//! replaces the agent's [`Entry`]. The registry never contacts an agent: `monitor` does.

mod cache;
mod contract;
mod drift;
mod entry;
mod extensions;
mod findings;
mod item_repairs;
mod listing;
mod manifest;
mod offers;
mod record;
mod replicas;
mod routing;
mod served;
mod state;
mod tier;
mod warnings;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use attache_protocol::Error;
use attache_store::{Kind, Receipt, Store};
use attache_transport::Egress;
use parking_lot::RwLock;
use tokio::sync::watch;

pub use contract::{Contract, PendingChange, Provider, ReplicaStatus, ToolContract};
pub(crate) use contract::{contract, contract_for, pending_change, scheme_kinds, without_query};
pub use drift::Difference;
pub(crate) use drift::{adopt_or_hold, new_exposure, oauth_origins};
pub(crate) use entry::Entry;
pub(crate) use findings::{interface_works, probes_to_share};
pub(crate) use listing::Listing;
pub(crate) use manifest::{NOTICE, cut, manifest};
pub(crate) use offers::{Item, Offers};
pub use record::{Evidence, EvidenceKind, Verdict};
pub(crate) use record::{FetchedCard, Record, content_hash, text_hash};
pub(crate) use replicas::Replica;
pub(crate) use routing::{Routing, usable_interfaces};
pub(crate) use served::Cards;
pub use served::KEY_SCHEME;
use state::AgentState;
pub(crate) use tier::probe_reason;

use crate::audit::{change, of_team};
use crate::problem::{Problem, internal};
use crate::settings::{AgentBody, AgentSpec, Policy, Settings, StoredAgent};
use crate::vault::Vault;

pub(crate) const POLICY_DOCUMENT: &str = "policy";

pub(crate) struct Registry {
    store: Store,
    vault: Vault,
    egress: Egress,
    /// The agents of this gateway's own settings. It runs no stdio servers but theirs.
    declared: RwLock<BTreeMap<String, AgentBody>>,
    snapshot: RwLock<Snapshot>,
    /// Held from reading a record to installing it, and never across a call to an agent.
    writing: tokio::sync::Mutex<()>,
    /// Count the changes to any entry, and to those of MCP servers.
    pub(crate) changes: watch::Sender<u64>,
    pub(crate) server_changes: watch::Sender<u64>,
}

#[derive(Default)]
struct Snapshot {
    by_name: BTreeMap<String, Arc<Entry>>,
    by_host: HashMap<String, String>,
    policy: Arc<Policy>,
    /// Why each of these agents' records cannot be read. Such an agent cannot be called here.
    unreadable: BTreeMap<String, String>,
    policy_is_unreadable: bool,
}

impl Registry {
    pub(crate) fn new(settings: &Settings, store: Store, vault: Vault, egress: Egress) -> Self {
        Self {
            store,
            vault,
            egress,
            declared: settings.agents.clone().into(),
            snapshot: RwLock::default(),
            writing: Default::default(),
            changes: Default::default(),
            server_changes: Default::default(),
        }
    }

    pub(crate) fn set_declared(&self, agents: &BTreeMap<String, AgentBody>) {
        self.declared.write().clone_from(agents);
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Entry>> {
        self.snapshot.read().by_name.get(name).cloned()
    }

    /// [`Registry::get`] for an operator, who is told why an agent is missing.
    pub(crate) fn require(&self, name: &str) -> Result<Arc<Entry>, Problem> {
        self.get(name).ok_or_else(|| match self.why_unreadable(name) {
            Some(cause) => Problem::conflict(format!(
                "this gateway cannot read the record of {name} ({cause}); upgrade attache, or remove the agent and add it again"
            )),
            None => Problem::not_found("agent", name),
        })
    }

    pub(crate) fn why_unreadable(&self, name: &str) -> Option<String> {
        self.snapshot.read().unreadable.get(name).cloned()
    }

    pub(crate) fn unreadable_records(&self) -> usize {
        let snapshot = self.snapshot.read();
        snapshot.unreadable.len() + usize::from(snapshot.policy_is_unreadable)
    }

    /// The agent that is served at the root of an authority. A host without a port takes every port.
    pub(crate) fn at_host(&self, authority: &str) -> Option<String> {
        let snapshot = self.snapshot.read();
        if snapshot.by_host.is_empty() {
            return None;
        }
        let authority = authority.to_ascii_lowercase();
        let bare = || snapshot.by_host.get(authority.rsplit_once(':')?.0);
        snapshot.by_host.get(&authority).or_else(bare).cloned()
    }

    /// In the order of their names.
    pub(crate) fn all(&self) -> Vec<Arc<Entry>> {
        self.snapshot.read().by_name.values().cloned().collect()
    }

    /// The MCP servers among them.
    pub(crate) fn servers(&self) -> Vec<Arc<Entry>> {
        self.snapshot.read().by_name.values().filter(|entry| entry.is_server()).cloned().collect()
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.snapshot.read().policy)
    }

    pub(crate) fn card_hash(&self, agent: &str) -> Option<String> {
        Some(self.get(agent)?.record.current.as_ref()?.version.hash.clone())
    }

    /// Fills in what a new receipt says of its agent.
    pub(crate) fn describe_agent(&self, mut receipt: Receipt) -> Receipt {
        if let Some(entry) = self.snapshot.read().by_name.get(&receipt.agent) {
            (receipt.card_hash, receipt.team) =
                (entry.record.card_hash().map(Into::into), entry.spec.team.clone());
        }
        receipt
    }

    /// The egress policy under which an agent with these private hosts is called.
    pub(crate) fn egress_for(&self, private_hosts: &[String]) -> Egress {
        private_hosts.iter().fold(self.egress.clone(), |egress, host| egress.allow_host(host))
    }

    /// The settings in a record, as they were given.
    pub(crate) fn stored_settings(
        &self,
        name: &str,
        record: &Record,
    ) -> Result<StoredAgent, Error> {
        self.vault.open(name, &record.sealed_spec)
    }

    pub(crate) fn seal_settings(&self, name: &str, stored: &StoredAgent) -> Result<String, Error> {
        self.vault.seal(name, stored)
    }

    /// Reads the policy and every agent from the store.
    pub(crate) async fn load(&self) -> Result<(), Problem> {
        self.reload_policy().await?;
        for (name, document) in self.store.documents(Kind::Agent).await? {
            self.install(&name, Some(&document));
        }
        Ok(())
    }

    /// Takes on another gateway's change. It fails only if the store cannot be reached. Returns the
    /// record as it is stored, without this gateway's own findings.
    pub(crate) async fn reload(&self, name: &str) -> Result<Option<Record>, Problem> {
        let _writing = self.writing.lock().await;
        let document = self.store.document(Kind::Agent, name).await?;
        self.install(name, document.as_deref());
        Ok(document.and_then(|document| Record::read(&document).ok()))
    }

    /// Reads the policy again, and chooses every agent's interfaces anew if it has changed.
    pub(crate) async fn reload_policy(&self) -> Result<(), Problem> {
        let _writing = self.writing.lock().await;
        let document = self.store.document(Kind::Setting, POLICY_DOCUMENT).await?;
        let (policy, fault) = Policy::from_stored(document.as_deref(), &self.policy());
        if let Some(cause) = &fault {
            tracing::error!(
                cause,
                "part of the stored policy cannot be read and is not applied; upgrade attache"
            );
        }
        let has_changed = {
            let mut snapshot = self.snapshot.write();
            snapshot.policy_is_unreadable = fault.is_some();
            *std::mem::replace(&mut snapshot.policy, Arc::new(policy)) != *snapshot.policy
        };
        if has_changed {
            self.remake_entries().await;
        }
        Ok(())
    }

    /// Drops all that was derived from the entries, such as their signed cards.
    pub(crate) async fn forget_derived(&self) {
        let _writing = self.writing.lock().await;
        self.remake_entries().await;
    }

    async fn remake_entries(&self) {
        for old in self.all() {
            if let Ok(entry) = self.make_entry(&old.name, old.record.clone()) {
                self.set(&old.name, Some(entry));
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Records a change of an agent, for the team that it is in now.
    pub(crate) async fn record_change(
        &self,
        by: &str,
        action: &str,
        name: &str,
        detail: Option<String>,
    ) -> Result<(), Problem> {
        let team = self.get(name).and_then(|entry| entry.spec.team.clone());
        Ok(self
            .store
            .record_change(&of_team(team.as_deref(), change(by, action, name, detail, Vec::new())))
            .await?)
    }

    /// Changes an agent's record in the store and in memory. `change` gets `None` for an agent that
    /// is not there, and runs again if another gateway wrote first.
    pub(crate) async fn put(
        &self,
        name: &str,
        change: impl Fn(Option<Record>) -> Result<Record, Problem>,
    ) -> Result<Arc<Entry>, Problem> {
        let _writing = self.writing.lock().await;
        loop {
            let old = self.store.document(Kind::Agent, name).await?;
            let record = change(old.as_deref().map(Record::read).transpose()?)?;
            let new = serde_json::to_string(&record).map_err(internal)?;
            let entry = self.make_entry(name, record)?;
            if Some(&new) == old.as_ref()
                || self.store.swap(Kind::Agent, name, old.as_deref(), Some(&new)).await?
            {
                self.set(name, Some(Arc::clone(&entry)));
                return Ok(entry);
            }
        }
    }

    /// Applies what was found out about `entry`, unless its settings have changed meanwhile.
    pub(crate) async fn amend(
        &self,
        entry: &Entry,
        change: impl Fn(&mut Record),
    ) -> Result<Arc<Entry>, Problem> {
        let amended = self.put(&entry.name, |stored| {
            let mut record = stored.ok_or_else(|| Problem::not_found("agent", &entry.name))?;
            if record.sealed_spec == entry.record.sealed_spec {
                change(&mut record);
            }
            Ok(record)
        });
        amended.await
    }

    pub(crate) async fn add_evidence(
        &self,
        entry: &Entry,
        evidence: Evidence,
    ) -> Result<(), Problem> {
        self.amend(entry, |record| record.note(evidence.clone())).await.map(drop)
    }

    /// Adds the repairs that were counted in memory to the agent's record.
    pub(crate) async fn store_repairs(&self, entry: &Entry) -> Result<(), Problem> {
        let counted = entry.state.unstored_repairs();
        if !counted.is_empty() {
            self.amend(entry, |record| record.add_repairs(&counted)).await?;
            entry.state.mark_stored(&counted);
        }
        Ok(())
    }

    /// Keeps the entry's cards for `attache agent versions`.
    pub(crate) async fn keep_versions(&self, entry: &Entry) -> Result<(), Problem> {
        for card in entry.record.current.iter().chain(&entry.record.pending) {
            self.store.add_card(&entry.name, &card.version).await?;
        }
        Ok(())
    }

    /// Removes an agent, also one whose record cannot be read.
    pub(crate) async fn remove(&self, name: &str) -> Result<(), Problem> {
        let _writing = self.writing.lock().await;
        loop {
            let old = self.store.document(Kind::Agent, name).await?;
            let old = old.ok_or_else(|| Problem::not_found("agent", name))?;
            if self.store.swap(Kind::Agent, name, Some(&old), None).await? {
                self.set(name, None);
                return Ok(());
            }
        }
    }

    /// A record that cannot be read takes its own agent out of use, and no other.
    fn install(&self, name: &str, document: Option<&str>) {
        let read = document.map(|text| self.make_entry(name, Record::read(text)?)).transpose();
        let cause = read.as_ref().err().map(|error| error.message().to_owned());
        self.set(name, read.unwrap_or_default());
        if let Some(cause) = cause {
            tracing::error!(
                agent = name,
                cause,
                "an agent's record cannot be read, so it is not served here"
            );
            self.snapshot.write().unreadable.insert(name.into(), cause);
        }
    }

    /// An entry that is not in the registry yet.
    pub(crate) fn make_entry(&self, name: &str, mut record: Record) -> Result<Arc<Entry>, Error> {
        let old = self.get(name);
        let has_same_settings = |old: &&Arc<Entry>| {
            (&old.record.sealed_spec, &old.record.private_hosts, old.record.disabled)
                == (&record.sealed_spec, &record.private_hosts, record.disabled)
        };
        let (spec, state) = match old.as_ref().filter(has_same_settings) {
            Some(old) => (Arc::clone(&old.spec), Arc::clone(&old.state)),
            None => {
                let stored = self.stored_settings(name, &record)?;
                let body = stored.body()?;
                let spec = AgentSpec::new(&body)?;
                let unmoved = old.filter(|old| old.spec.address() == spec.address());
                let mut state = AgentState::new(
                    self.egress_for(&record.private_hosts),
                    unmoved.as_ref().map(|old| old.state.retired.clone()).unwrap_or_default(),
                    // A row of a shared database must not be able to make this gateway run a program.
                    spec.program.is_some()
                        && self.declared.read().values().all(|own| own.program() != spec.program),
                    stored.unknown_fields(),
                );
                if let Some(old) = &unmoved {
                    state.replicas = Arc::clone(&old.state.replicas);
                    state.replicas.forget_turns();
                }
                if let Some(old) = unmoved.filter(|old| !old.record.disabled) {
                    state.ends_streams = old.state.ends_streams.clone();
                }
                let differs = |own: &AgentBody| {
                    (&own.url, &own.jwks) == (&body.url, &body.jwks)
                        && (&own.card, &own.keys) != (&body.card, &body.keys)
                };
                state.has_other_files = self.store.is_shared()
                    && record.local_files
                    && self.declared.read().get(name).is_some_and(differs);
                (Arc::new(spec), Arc::new(state))
            }
        };
        if self.store.is_shared() {
            state.own.lock().apply_to(&mut record);
        }
        Ok(Arc::new(Entry::new(name, spec, record, state, &self.policy())))
    }

    fn set(&self, name: &str, entry: Option<Arc<Entry>>) {
        let mut snapshot = self.snapshot.write();
        // Whoever is woken reads the snapshot, and so waits until this change is in it.
        self.changes.send_modify(|count| *count += 1);
        if snapshot.by_name.get(name).into_iter().chain(&entry).any(|it| it.is_server()) {
            self.server_changes.send_modify(|count| *count += 1);
        }
        snapshot.unreadable.remove(name);
        if let Some(old) = snapshot.by_name.remove(name) {
            old.spec.host.iter().for_each(|host| drop(snapshot.by_host.remove(host)));
            if entry.as_ref().is_none_or(|new| new.spec.address() != old.spec.address()) {
                old.state.retired.cancel();
            }
        }
        if let Some(entry) = entry {
            if entry.record.disabled {
                entry.state.ends_streams.cancel();
            }
            snapshot.by_host.extend(entry.spec.host.clone().map(|host| (host, name.to_owned())));
            snapshot.by_name.insert(name.into(), entry);
        }
    }
}
