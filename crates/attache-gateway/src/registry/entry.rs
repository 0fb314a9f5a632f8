//! An agent in memory: its record, and all that calls need, worked out beforehand.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use attache_protocol::card::{Card, Generation, Interface};
use attache_protocol::{AgentCard, Error, ErrorKind};
use attache_transport::internal::{Http, ServedCard, choose_interfaces};
use attache_transport::{Client, ClientOptions};
use parking_lot::Mutex;
use url::Url;

use super::record::{EvidenceKind, Record, Seen};
use super::search::Words;
use super::servers::Toolset;
use super::tokens::Keeper;
use super::upkeep::Clock;
use super::{AgentKind, AgentSpec};
use crate::mcp::{Listing, Server};
use crate::pipeline::DataSchema;
use crate::{Disclosure, Gateway};

/// Never changed: a change makes a new one, and calls under way keep the one that they began with.
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) spec: Arc<AgentSpec>,
    pub(super) record: Record,
    pub(crate) link: Arc<Link>,
    /// The error says why the agent cannot be called.
    terms: Result<Terms, Error>,
    /// What an MCP server has in place of `terms`.
    pub(crate) toolset: Option<Toolset>,
}

/// What outlives changes of the record, as long as the operator's settings stay the same.
pub(crate) struct Link {
    pub(crate) http: Http,
    pub(crate) schema: Option<DataSchema>,
    pub(crate) server: Option<Server>,
    /// For public and for extended callers, where the credential is an OAuth token.
    keepers: [Option<Arc<Keeper>>; 2],
    pub(super) clock: Mutex<Clock>,
    last_violation: Mutex<Option<(Instant, String)>>,
}

impl Link {
    pub(crate) fn keeper(&self, level: Disclosure) -> Option<&Arc<Keeper>> {
        self.keepers[usize::from(level == Disclosure::Extended)].as_ref()
    }

    /// An agent that breaks a rule in every answer must not cost a write for each.
    pub(crate) fn may_note_violation(&self, summary: &str) -> bool {
        let mut last = self.last_violation.lock();
        let rest = |noted: &str| Duration::from_secs(if noted == summary { 60 } else { 1 });
        let is_due = last.as_ref().is_none_or(|(time, noted)| time.elapsed() > rest(noted));
        if is_due {
            *last = Some((Instant::now(), summary.into()));
        }
        is_due
    }
}

/// How an agent whose card has been read is called and shown.
pub(crate) struct Terms {
    pub(super) generation: Generation,
    /// The agent's card; of a signed one, only what the signature covers.
    pub(crate) card: Arc<AgentCard>,
    /// Only the capabilities, with those that the gateway adds.
    pub(crate) offer: AgentCard,
    /// The card's usable interfaces, in its own order.
    pub(super) listed: Vec<Interface>,
    /// Those that calls may use, the most preferred first.
    pub(crate) candidates: Vec<Interface>,
    /// For public and for extended callers.
    clients: [Client; 2],
    pub(super) words: Words,
    /// For the gateway's own authority and for the agent's `--host`. Signed on first use.
    pub(super) served: [OnceLock<Arc<ServedCard>>; 2],
}

impl Entry {
    pub(crate) fn terms(&self) -> Result<&Terms, Error> {
        self.terms.as_ref().map_err(Clone::clone)
    }

    /// The claims of an agent or of an MCP server, if it can be called.
    pub(crate) fn card(&self) -> Result<&Arc<AgentCard>, Error> {
        match &self.toolset {
            Some(toolset) => Ok(&toolset.card),
            None => self.terms().map(|terms| &terms.card),
        }
    }

    pub(super) fn words(&self) -> Option<&Words> {
        let of_agent = self.terms.as_ref().ok().map(|terms| &terms.words);
        of_agent.or(self.toolset.as_ref().map(|toolset| &toolset.words))
    }

    pub(crate) fn has_card(&self) -> bool {
        self.record.current.is_some()
    }

    /// Why the card has not been read, or was last not read.
    pub(crate) fn card_problem(&self) -> Option<&str> {
        self.record.latest(EvidenceKind::Card)?.detail.as_deref()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.spec.timeout.map_or_else(|| ClientOptions::default().timeout, |timeout| timeout.0)
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.record.is_signed()
    }
}

impl Terms {
    pub(crate) fn client(&self, level: Disclosure) -> &Client {
        &self.clients[usize::from(level == Disclosure::Extended)]
    }

    /// The interface that a call tries first.
    pub(crate) fn selected(&self) -> Option<&Interface> {
        self.clients[0].interfaces().next()
    }
}

impl Seen {
    pub(super) fn card(&self) -> Result<Card, Error> {
        Card::read(self.version.text.clone())
    }

    pub(super) fn title(&self) -> Result<String, Error> {
        match self.kind {
            AgentKind::A2a => Ok(self.card()?.model().name.clone()),
            AgentKind::Mcp => Ok(Listing::read(&self.version.text)?.card().name),
        }
    }

    /// The card that calls go by: anyone could have changed what a trusted signature leaves out.
    pub(super) fn reliable_card(&self) -> Result<Card, Error> {
        match self.bounding_signature() {
            Some(signature) => self.card()?.covered(signature),
            None => self.card(),
        }
    }
}

impl Gateway {
    pub(super) fn make_entry(&self, name: &str, record: Record) -> Result<Arc<Entry>, Error> {
        let same_settings = |old: &Arc<Entry>| {
            (&old.record.sealed_spec, &old.record.private_hosts)
                == (&record.sealed_spec, &record.private_hosts)
        };
        let (spec, link) = match self.registry.get(name).filter(same_settings) {
            Some(old) => (Arc::clone(&old.spec), Arc::clone(&old.link)),
            None => {
                let spec: AgentSpec = self.vault.open(name, &record.sealed_spec)?;
                let link = self.make_link(&spec, &record.private_hosts)?;
                (Arc::new(spec), Arc::new(link))
            }
        };
        let terms = self.make_terms(name, &spec, &record, &link);
        let toolset = Toolset::of(name, &spec, &record);
        Ok(Arc::new(Entry { name: name.into(), spec, record, link, terms, toolset }))
    }

    pub(super) fn make_link(
        &self,
        spec: &AgentSpec,
        private_hosts: &[String],
    ) -> Result<Link, Error> {
        let egress = private_hosts
            .iter()
            .fold(self.http.egress().clone(), |egress, host| egress.allow_host(host));
        let http = Http::new(egress, spec.tls()?);
        // A row of a shared database must not be able to make this gateway run a program.
        let may_run =
            spec.command.is_empty() || self.settings.agents.values().any(|own| own == spec);
        Ok(Link {
            server: (spec.kind == AgentKind::Mcp && may_run)
                .then(|| Server::new(self, spec, &http)),
            keepers: self.keepers(spec, &http),
            http,
            schema: spec.data_schema.as_deref().map(DataSchema::compile).transpose()?,
            clock: Mutex::new(Clock::new(&self.settings)),
            last_violation: Mutex::default(),
        })
    }

    pub(super) fn client_options(&self, spec: &AgentSpec, level: Disclosure) -> ClientOptions {
        let mut options = ClientOptions::default();
        options.credential = spec.credential(level);
        options.bindings.clone_from(&spec.transports);
        options.version = spec.a2a_version;
        options.endpoint.clone_from(&spec.endpoint);
        options.timeout = spec.timeout.map_or(options.timeout, |timeout| timeout.0);
        options.limits = self.settings.limits();
        options
    }

    /// The interfaces of a card that the agent's settings allow, the most preferred first.
    pub(super) fn interfaces_of(
        &self,
        spec: &AgentSpec,
        seen: &Seen,
        card: &Card,
    ) -> Result<Vec<Interface>, Error> {
        spec.check_oauth_offer(card)?;
        let source = Url::parse(&seen.url).ok().filter(|url| url.scheme() != "file");
        choose_interfaces(card, source.as_ref(), &self.client_options(spec, Disclosure::Public))
    }

    fn make_terms(
        &self,
        name: &str,
        spec: &AgentSpec,
        record: &Record,
        link: &Link,
    ) -> Result<Terms, Error> {
        let unavailable = |cause: &str| {
            Error::new(ErrorKind::Unavailable, format!("the agent cannot be called: {cause}"))
        };
        let seen =
            record.current.as_ref().ok_or_else(|| unavailable("its card has not been read yet"))?;
        if spec.kind == AgentKind::Mcp {
            let message =
                format!("{name} is an MCP server; call its tools at /mcp, as {name}__TOOL");
            return Err(Error::new(ErrorKind::UnsupportedOperation, message));
        }
        let card = seen.reliable_card()?;
        let mut candidates = self.interfaces_of(spec, seen, &card)?;
        let policy = self.access.policy();
        candidates.retain(|interface| policy.allows(interface.dialect()));
        if candidates.is_empty() {
            let message = "the gateway's policy allows none of the agent's bindings and versions";
            return Err(Error::new(ErrorKind::VersionNotSupported, message));
        }
        // Those that fail their probe come last, so they are tried only when no other can be reached.
        let mut order = candidates.clone();
        order.sort_by_key(|interface| {
            record.probe_of(interface).is_some_and(|probe| !probe.passed())
        });
        let model = Arc::new(card.model().clone());
        let client = |level| {
            Client::assemble(
                Arc::clone(&model),
                &order,
                link.http.clone(),
                &self.client_options(spec, level),
            )
        };
        Ok(Terms {
            generation: if seen.bounding_signature().is_none_or(|s| s.uncovered.is_empty()) {
                card.generation()
            } else {
                seen.card()?.generation()
            },
            offer: super::served::offer(&model, spec),
            listed: card.interfaces().to_vec(),
            candidates,
            clients: [client(Disclosure::Public)?, client(Disclosure::Extended)?],
            words: Words::of(name, &model, spec),
            served: Default::default(),
            card: model,
        })
    }
}
