//! Checks a live agent against the specification, on every interface that its card lists.
//!
//! `catalogue` names the checks and `checks` makes them. Answers are read by `wire`, which shares
//! no reader with the gateway: those forgive what this is meant to find.

mod catalogue;
mod checks;
mod probe;
mod receiver;
mod report;
mod sheet;
mod wire;

use std::time::Duration;

use attache_protocol::card::{Card, Generation, Interface, KeySet};
use attache_protocol::{Error, ErrorKind, Timestamp, Version};
use attache_transport::internal::{Http, Reference, choose_interfaces};
use attache_transport::{Call, ClientOptions};
use futures_util::future::join_all;
use tokio::time::Instant;
use url::Url;

pub use catalogue::{AREAS, CHECKS, Check};
pub use checks::Discovery;
use probe::Probe;
use receiver::Receiver;
pub use report::{Accepted, Baseline, Checked, Level, Outcome, Report, Tally};
use sheet::Sheet;

use crate::secrets::Secrets;

/// A card may list any number, and each costs the agent some dozens of calls.
const MAX_INTERFACES: usize = 12;

/// How an agent is checked.
#[derive(Clone)]
pub struct Plan {
    pub http: Http,
    /// Carries the credentials.
    pub call: Call,
    /// Without one, no valid message is sent.
    pub prompt: Option<String>,
    /// The keys that should have signed the card. Without any, those that the card names are used.
    pub keys: KeySet,
    /// Whether to offer the agent the loopback receiver as a file, and to expect it refused as a webhook.
    pub private_addresses: bool,
    /// The receiver's port on 127.0.0.1; 0 takes a free one.
    pub receiver_port: u16,
    /// An address that leads to the receiver, for an agent that is not on this machine.
    pub receiver_url: Option<Url>,
    /// The longest wait for an answer that takes no work.
    pub timeout: Duration,
    /// The longest wait for the agent's work on one message. A run takes about three at most.
    pub task_timeout: Duration,
}

/// The card that a run goes by, and the interfaces to call.
pub struct Subject {
    pub card: Card,
    /// Or why there are none.
    pub interfaces: Result<Vec<Interface>, Error>,
}

impl Subject {
    /// All the interfaces of a card that came from `source`, or from a file.
    pub fn of(card: Card, source: Option<&Url>, options: &ClientOptions) -> Self {
        Self { interfaces: choose_interfaces(&card, source, options), card }
    }
}

impl Plan {
    pub fn new(http: Http, call: Call) -> Self {
        Self {
            http,
            call,
            prompt: None,
            keys: KeySet::default(),
            private_addresses: false,
            receiver_port: 0,
            receiver_url: None,
            timeout: Duration::from_secs(5),
            task_timeout: Duration::from_mins(1),
        }
    }

    /// Looks for the card. Not finding one is a result, which [`Self::run`] reports.
    pub async fn discover(&self, reference: &Reference) -> Discovery {
        Discovery::make(self, reference).await
    }

    /// Fails only through a fault on this side. `progress` gets a line as each part is done.
    pub async fn run(
        &self,
        discovery: Option<&Discovery>,
        subject: Option<&Subject>,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Report, Error> {
        let (time, started, whole) = (Timestamp::now(), Instant::now(), Sheet::default());
        checks::card(self, discovery, subject, &whole).await;
        progress("Checked the card");
        let listed = subject.and_then(|subject| subject.interfaces.as_deref().ok());
        let listed = listed.unwrap_or_default();
        let receiver = self.receiver(subject).await?;
        let deadline = started + self.task_timeout * 3 + self.timeout * 3;
        let probes = subject.iter().flat_map(|subject| {
            let probe = |interface| Probe::new(self, subject.card.model(), interface, deadline);
            listed.iter().take(MAX_INTERFACES).map(probe)
        });
        let probes = probes.collect::<Result<Vec<_>, _>>()?;
        let findings = join_all(probes.iter().map(|probe| async {
            let findings = checks::interface(probe, receiver.as_ref()).await;
            progress(&format!("Checked {}", probe.interface.dialect()));
            findings
        }))
        .await;
        checks::equivalence(&probes, &findings).await;

        let source = discovery.and_then(Discovery::url);
        let secrets = Secrets::new(&self.call, listed, source);
        let is_old = |subject: &Subject| {
            matches!(subject.card.generation(), Generation::V0_3 | Generation::V0_2)
        };
        let version = if subject.is_some_and(is_old) { Version::V0_3 } else { Version::V1_0 };
        let mut checks = whole.rows(None, version, &secrets);
        subject.iter().for_each(|subject| checks::name_findings(&subject.card, &mut checks));
        for (index, probe) in probes.iter().enumerate() {
            let place = Some((index, probe.interface.binding));
            checks.extend(probe.sheet.rows(place, probe.interface.version, &secrets));
        }
        let mut interfaces: Vec<_> = probes.iter().map(|probe| probe.interface.clone()).collect();
        interfaces.iter_mut().for_each(|interface| interface.url = secrets.hide(&interface.url));
        let mut versions: Vec<_> = checks.iter().map(|check| check.version).collect();
        versions.sort_by(|a, b| b.cmp(a));
        versions.dedup();
        Ok(Report {
            refused: self.refusal(&probes).map(|text| format!("{:.600}", secrets.hide(&text))),
            agent: subject.map(|subject| format!("{:.200}", subject.card.model().name)),
            card_url: source.map(|url| secrets.hide(url.as_str())),
            time,
            duration_ms: started.elapsed().as_millis() as u64,
            checker: concat!("attache ", env!("CARGO_PKG_VERSION")).into(),
            protocol_versions: versions,
            prompted: self.prompt.is_some(),
            unchecked_interfaces: listed.len() - interfaces.len(),
            interfaces,
            summary: Tally::of(&checks),
            checks,
        })
    }

    fn has_credential(&self) -> bool {
        let (headers, query) = self.call.to_send();
        !headers.is_empty() || !query.is_empty()
    }

    /// One sentence on the interfaces that refused the run's own credential, if any did.
    fn refusal(&self, probes: &[Probe<'_>]) -> Option<String> {
        let denied = probes.iter().filter(|probe| probe.denial.get().is_some());
        let first = denied.clone().next()?.denial.get()?;
        let places: Vec<_> = denied.map(|probe| probe.interface.dialect().to_string()).collect();
        let what = match self.has_credential() {
            true => "the agent refused the credential",
            false => "no credential was given, and the agent wants one",
        };
        Some(format!("{what} on {}: {first}", places.join(", ")))
    }

    async fn receiver(&self, subject: Option<&Subject>) -> Result<Option<Receiver>, Error> {
        let pushes = subject.is_some_and(|subject| subject.card.model().pushes());
        if self.prompt.is_none() || !(pushes || self.private_addresses) {
            return Ok(None);
        }
        Receiver::start(self.receiver_port).await.map(Some).map_err(|error| {
            let port = self.receiver_port;
            let message = format!("the receiver cannot listen on port {port}: {error}");
            Error::new(ErrorKind::InvalidParams, format!("{message}; choose another"))
        })
    }
}
