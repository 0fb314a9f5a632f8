//! An agent in memory: its record, and all that calls need, worked out beforehand.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{AgentCard, Error, ErrorKind, Request, Version};
use attache_transport::{Call, ClientOptions};

use super::cache::Cache;
use super::contract::{Capabilities, Provider};
use super::record::{Evidence, EvidenceKind, Record};
use super::{AgentState, Item, Listing, Offers, Routing};
use crate::mcp::List;
use crate::settings::{AgentKind, AgentSpec, Disclosure, Policy, Rights, Tier};

/// Never changed: a change makes a new one, and calls under way keep the one that they began with.
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) spec: Arc<AgentSpec>,
    pub(crate) record: Record,
    pub(crate) state: Arc<AgentState>,
    /// For values that depend on the card. Those that depend only on the settings go in `state`.
    pub(crate) cache: Cache,
    /// The error says why the agent cannot be called.
    routing: Result<Routing, Error>,
    /// What an MCP server has in place of `routing`.
    offers: Option<Box<Offers>>,
    /// Kept here because a search asks it of every entry.
    is_probed: bool,
}

impl Entry {
    pub(super) fn new(
        name: &str,
        spec: Arc<AgentSpec>,
        record: Record,
        state: Arc<AgentState>,
        policy: &Policy,
    ) -> Self {
        let routing = Routing::new(name, &spec, &record, policy);
        let tools = record.current.as_ref().filter(|fetched| fetched.kind == AgentKind::Mcp);
        let listing = tools.and_then(|fetched| Listing::read(&fetched.version.text).ok());
        let offers = listing.map(|listing| Box::new(Offers::new(name, &spec, listing)));
        let (name, cache) = (name.into(), Cache::default());
        let entry = Self { name, spec, record, state, cache, routing, offers, is_probed: false };
        Self { is_probed: entry.selected_probe().is_some_and(Evidence::passed), ..entry }
    }

    /// An agent that has been read and not probed.
    #[cfg(test)]
    pub(crate) fn for_tests(card: &serde_json::Value) -> Self {
        use serde_json::{from_value, json};
        let version = attache_store::CardVersion {
            hash: "h".into(),
            fetched_at: Default::default(),
            text: card.to_string(),
        };
        let fetched = json!({"version": version, "identity": "h", "url": "", "signature": {"status": "unsigned"}});
        let record = from_value(json!({"current": fetched})).unwrap();
        let spec =
            AgentSpec::new(&from_value(json!({"url": "https://agent.example"})).unwrap()).unwrap();
        let state = AgentState::new(Default::default(), Default::default(), false, Vec::new());
        Self::new("billing", Arc::new(spec), record, Arc::new(state), &Policy::default())
    }

    pub(crate) fn routing(&self) -> Result<&Routing, Error> {
        self.routing.as_ref().map_err(Clone::clone)
    }

    /// What an MCP server offers, once that has been read.
    pub(crate) fn listing(&self) -> Option<&Listing> {
        self.offers().map(|offers| &offers.listing)
    }

    pub(crate) fn offers(&self) -> Option<&Offers> {
        self.offers.as_deref()
    }

    /// The claims of an agent or of an MCP server, if it can be called.
    pub(crate) fn card(&self) -> Result<&Arc<AgentCard>, Error> {
        match &self.offers {
            Some(offers) => Ok(&offers.card),
            None => self.routing().map(|routing| &routing.card),
        }
    }

    /// A disabled agent can still be told to cancel a task.
    pub(crate) fn check_enabled(&self, request: Option<&Request>) -> Result<(), Error> {
        if !self.record.disabled || matches!(request, Some(Request::CancelTask(_))) {
            return Ok(());
        }
        Err(self.disabled_error())
    }

    pub(crate) fn disabled_error(&self) -> Error {
        let message = format!(
            "an operator has disabled {0}; `attache agent enable {0}` ends that",
            self.name
        );
        Error::new(ErrorKind::Unavailable, message)
    }

    /// The agent would refuse a call that does not ask for the extensions which it requires.
    pub(crate) fn with_required_extensions(&self, call: Call) -> Call {
        let offered = self.card().map_or(&[][..], |card| card.extensions());
        let required = offered.iter().filter(|extension| extension.required);
        required.fold(call, |call, extension| call.with_extension(&extension.uri))
    }

    /// Empty for an agent that has none.
    pub(crate) fn replicas(&self) -> Vec<super::Replica> {
        self.spec.replicas.as_ref().map(|spec| self.state.replicas.all(spec)).unwrap_or_default()
    }

    /// Whether this gateway can reach it, as far as it knows.
    pub(crate) fn is_up(&self) -> bool {
        match self.spec.replicas {
            Some(_) => self.has_card() && self.replicas().iter().any(|it| it.fault.is_none()),
            None => self.is_probed(),
        }
    }

    pub(crate) fn has_card(&self) -> bool {
        self.record.current.is_some()
    }

    /// Why the card has not been read, or was last not read.
    pub(crate) fn card_problem(&self) -> Option<&str> {
        self.record.latest(EvidenceKind::Card)?.detail.as_deref()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.spec.timeout.unwrap_or_else(|| ClientOptions::default().timeout)
    }

    pub(crate) fn is_server(&self) -> bool {
        self.spec.kind == AgentKind::Mcp
    }

    /// One of a server's lists, whoever may see it.
    pub(crate) fn items(&self, list: List) -> &[Item] {
        self.offers().map_or(&[], |offers| offers.list(list))
    }

    pub(crate) fn shows_item(&self, item: &Item, level: Disclosure, rights: &Rights) -> bool {
        (level == Disclosure::Extended || !item.is_extended)
            && rights.allows_tool(&self.name, &item.name)
    }

    /// Whether a caller sees a skill. An MCP server's skills are its tools.
    pub(crate) fn shows(
        &self,
        skill: &attache_protocol::AgentSkill,
        level: Disclosure,
        rights: &Rights,
    ) -> bool {
        self.spec.shows(skill, level)
            && (!self.is_server() || rights.allows_tool(&self.name, &skill.id))
    }

    /// `None` until the card has been read.
    pub(crate) fn tier(&self) -> Option<Tier> {
        super::tier::tier(&self.record, self.is_probed())
    }

    pub(super) fn selected_probe(&self) -> Option<&Evidence> {
        if self.is_server() {
            return self.record.latest(EvidenceKind::Probe);
        }
        self.record.probe_of(self.routing().ok()?.selected()?)
    }

    pub(crate) fn is_probed(&self) -> bool {
        self.is_probed
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        let routing = self.routing().ok();
        let only_if = |holds, provider| if holds { provider } else { Provider::None };
        let fills_gaps = !self.spec.no_fill && !self.is_server();
        let streams = routing.is_some_and(|routing| routing.card.streams());
        let pushes = routing.is_some_and(|routing| routing.card.pushes());
        let lists = routing
            .and_then(|routing| routing.selected())
            .is_some_and(|first| first.version != Version::V0_3);
        Capabilities {
            streaming: if streams {
                Provider::Native
            } else {
                only_if(fills_gaps, Provider::Gateway)
            },
            // The gateway keeps webhooks from the agent, and only it knows whose each task is.
            push: if fills_gaps { Provider::Gateway } else { only_if(pushes, Provider::Native) },
            list_tasks: only_if(fills_gaps || lists, Provider::Gateway),
        }
    }
}
