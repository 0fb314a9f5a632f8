//! Which of an agent's interfaces calls use, and in what order.

use std::sync::Arc;

use attache_protocol::card::{Card, Generation, Interface};
use attache_protocol::{AgentCapabilities, AgentCard, Error, ErrorKind};
use attache_transport::Limits;
use attache_transport::internal::{choose_interfaces, in_other_version};
use url::Url;

use super::record::{Evidence, FetchedCard, Record};
use crate::settings::{AgentKind, AgentSpec, Disclosure, Policy};

/// How an agent whose card has been read is called and shown.
pub(crate) struct Routing {
    pub(super) generation: Generation,
    /// The agent's card; of a signed one, only what the signature covers.
    pub(crate) card: Arc<AgentCard>,
    /// Only the capabilities, with those that the gateway adds.
    pub(crate) offer: AgentCard,
    /// The card's usable interfaces, in its own order.
    pub(crate) listed: Vec<Interface>,
    /// Those that the settings and the policy allow, as the card gives them, the most preferred first.
    pub(crate) candidates: Vec<Interface>,
    /// What calls try, in order: the candidates, each at the version that its probe found.
    pub(crate) order: Vec<Interface>,
}

impl Routing {
    pub(super) fn new(
        name: &str,
        spec: &AgentSpec,
        record: &Record,
        policy: &Policy,
    ) -> Result<Self, Error> {
        let fetched = record.current.as_ref().ok_or_else(|| {
            let message = "the agent cannot be called: its card has not been read yet";
            Error::new(ErrorKind::Unavailable, message)
        })?;
        if spec.kind == AgentKind::Mcp {
            let message =
                format!("{name} is an MCP server; call its tools at /mcp, as {name}__TOOL");
            return Err(Error::new(ErrorKind::UnsupportedOperation, message));
        }
        let card = fetched.reliable_card()?;
        let mut candidates = usable_interfaces(spec, fetched, &card)?;
        candidates.retain(|interface| policy.allows(interface.dialect()));
        if candidates.is_empty() {
            let message = "the gateway's policy allows none of the agent's bindings and versions";
            return Err(Error::new(ErrorKind::VersionNotSupported, message));
        }
        let passes = |interface: &Interface| record.probe_of(interface).map(Evidence::passed);
        let spoken = |declared: &Interface| {
            let other = in_other_version(declared);
            let is_wrong = passes(declared) == Some(false) && passes(&other) == Some(true);
            let may_switch = spec.a2a_version.is_none() && policy.allows(other.dialect());
            if is_wrong && may_switch && !candidates.contains(&other) {
                other
            } else {
                declared.clone()
            }
        };
        let mut order: Vec<_> = candidates.iter().map(spoken).collect();
        // Those that fail their probe come last, so they are tried only when no other can be reached.
        order.sort_by_key(|interface| passes(interface) == Some(false));
        let is_whole = fetched.bounding_signature().is_none_or(|it| it.uncovered.is_empty());
        Ok(Self {
            generation: if is_whole { card.generation() } else { fetched.card()?.generation() },
            offer: offer(card.model(), spec),
            listed: card.interfaces().to_vec(),
            card: Arc::new(card.model().clone()),
            candidates,
            order,
        })
    }

    /// The interface that a call tries first.
    pub(crate) fn selected(&self) -> Option<&Interface> {
        self.order.first()
    }

    /// The interfaces in use that speak another version than the card says.
    pub(super) fn misdeclared(&self) -> impl Iterator<Item = &Interface> {
        self.order.iter().filter(|interface| !self.candidates.contains(interface))
    }
}

/// The interfaces of a card that the agent's settings allow, the most preferred first.
pub(crate) fn usable_interfaces(
    spec: &AgentSpec,
    fetched: &FetchedCard,
    card: &Card,
) -> Result<Vec<Interface>, Error> {
    spec.check_oauth_offer(card)?;
    // Replicas put their own origins in place of the card's, so it may name `localhost`.
    let source = Url::parse(&fetched.url)
        .ok()
        .filter(|url| url.scheme() != "file" && spec.replicas.is_none());
    let options = spec.client_options(Disclosure::Public, Limits::default());
    choose_interfaces(card, source.as_ref(), &options)
}

/// What the gateway lets callers ask of the agent.
fn offer(card: &AgentCard, spec: &AgentSpec) -> AgentCard {
    let capabilities = AgentCapabilities::default()
        .with_streaming(card.streams() || !spec.no_fill)
        .with_push_notifications(card.pushes() || !spec.no_fill)
        .with_extended_agent_card(card.has_extended_card() || !spec.extended_skills.is_empty())
        .with_extensions(super::extensions::offered(card));
    AgentCard::default().with_capabilities(capabilities)
}
