//! An A2A agent as a backend.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::card::Interface;
use attache_protocol::{Error, GetTaskRequest, Operation, Request};
use attache_transport::internal::{Failure, Http, Owner, Reply, in_other_version, refuses_version};
use attache_transport::{Call, Client, Limits};
use futures_util::future::join_all;

use super::replica::Relocation;
use super::{Backend, Connection, Target, probe};
use crate::registry::{Entry, Evidence, EvidenceKind, Replica};
use crate::settings::{Disclosure, Policy};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct A2aAgent {
    pub(crate) connection: Arc<Connection>,
    /// For public and for extended callers.
    clients: [Client; 2],
    pub(crate) http: Http,
    /// Set if this is the backend of one replica.
    relocation: Option<Relocation>,
    /// One for each origin, if the card gives a dialect at several. A task may be at any of them.
    pub(crate) mirrors: Vec<A2aAgent>,
    limits: Limits,
}

impl A2aAgent {
    pub(super) fn new(
        entry: &Entry,
        connection: Arc<Connection>,
        limits: Limits,
    ) -> Result<Self, Error> {
        let (order, http) = (&entry.routing()?.order, connection.http.clone());
        let with = |interfaces: &[Interface]| {
            Self::with(entry, interfaces, (Arc::clone(&connection), http.clone()), limits)
        };
        let origin = |interface: &Interface| interface.http_url().ok().map(|url| url.origin());
        let is_mirrored = |one: &&Interface| {
            order
                .iter()
                .any(|other| other.dialect() == one.dialect() && origin(other) != origin(one))
        };
        let mut mirrors = Vec::<&Interface>::new();
        for interface in order.iter().filter(is_mirrored) {
            if mirrors.iter().all(|earlier| origin(earlier) != origin(interface)) {
                mirrors.push(interface);
            }
        }
        let mirrors = mirrors.into_iter().map(|one| with(std::slice::from_ref(one)));
        Ok(Self { mirrors: mirrors.collect::<Result<_, _>>()?, ..with(order)? })
    }

    pub(super) fn of_replica(
        entry: &Entry,
        replica: &Replica,
        connection: Arc<Connection>,
        limits: Limits,
    ) -> Result<Self, Error> {
        let (relocation, http) =
            (Relocation::new(entry, replica), Relocation::http(entry, replica, &connection.http));
        let order =
            Vec::from_iter(entry.routing()?.order.iter().filter_map(|it| relocation.of(it)));
        Ok(Self {
            relocation: Some(relocation),
            ..Self::with(entry, &order, (connection, http), limits)?
        })
    }

    fn with(
        entry: &Entry,
        interfaces: &[Interface],
        (connection, http): (Arc<Connection>, Http),
        limits: Limits,
    ) -> Result<Self, Error> {
        let card = &entry.routing()?.card;
        let client = |level| {
            Client::assemble(
                Arc::clone(card),
                interfaces,
                http.clone(),
                &entry.spec.client_options(level, limits),
            )
        };
        let clients = [client(Disclosure::Public)?, client(Disclosure::Extended)?];
        Ok(Self { connection, clients, http, relocation: None, mirrors: Vec::new(), limits })
    }

    /// The origin that requests to this replica name.
    pub(crate) fn replica_origin(&self) -> Option<&str> {
        self.relocation.as_ref().map(Relocation::origin)
    }

    /// The interfaces of the card that lead here, each with the address at which they do.
    pub(crate) fn reachable<'a>(
        &self,
        interfaces: &'a [Interface],
    ) -> Vec<(&'a Interface, Interface)> {
        let here = |it: &'a Interface| {
            Some((it, self.relocation.as_ref().map_or(Some(it.clone()), |to| to.of(it))?))
        };
        interfaces.iter().filter_map(here).collect()
    }

    /// Why no interface passes its probe, if none does.
    pub(crate) async fn fault(&self, entry: &Entry) -> Option<String> {
        let probing = tokio::time::timeout(PROBE_TIMEOUT, self.first_fault(entry));
        probing.await.unwrap_or_else(|_| Some("it does not answer its probe in time".into()))
    }

    async fn first_fault(&self, entry: &Entry) -> Option<String> {
        let mut first = None;
        for (interface, _) in self.reachable(&entry.routing().ok()?.order) {
            let (evidence, _) = self.probe_interface(entry, interface).await;
            if evidence.passed() {
                return None;
            }
            first = first.or(evidence.detail);
        }
        first
    }

    async fn send(
        &self,
        client: &Client,
        target: Target<'_>,
        request: Box<Request>,
    ) -> Result<Reply, Failure> {
        match self.connection.tokens(target.level) {
            None => client.call(target.call, request).await,
            Some(tokens) => {
                Box::pin(tokens.call(&target.entry.record, client, target.call, request)).await
            }
        }
    }

    /// Probes an interface as the card gives it, and at the other version if the agent refuses that.
    async fn probe_declared(
        &self,
        entry: &Entry,
        policy: &Policy,
        declared: &Interface,
    ) -> Vec<Evidence> {
        let (evidence, is_wrong_version) = self.probe_interface(entry, declared).await;
        let other = in_other_version(declared);
        let is_declared = entry.routing().is_ok_and(|routing| routing.candidates.contains(&other));
        let may_switch = entry.spec.a2a_version.is_none() && policy.allows(other.dialect());
        if !is_wrong_version || is_declared || !may_switch {
            return vec![evidence];
        }
        let spoken = Some(self.probe_interface(entry, &other).await.0).filter(Evidence::passed);
        std::iter::once(evidence).chain(spoken).collect()
    }

    /// Asks for a task that cannot exist. Also returns whether the agent refused the version.
    async fn probe_interface(&self, entry: &Entry, interface: &Interface) -> (Evidence, bool) {
        let id = uuid::Uuid::new_v4().to_string();
        let error = self.get_absent_task(entry, interface, &id).await.err();
        let refuses = error.as_ref().is_some_and(refuses_version);
        let error = error.map(|error| self.connection.hide_secrets(&entry.spec, error));
        // Without the id, the same fault reads the same each time.
        let outcome =
            probe::of_agent(&entry.spec, interface, error).map_err(|it| it.replace(&id, "ID"));
        let is_wrong_version = refuses && outcome.is_err();
        (Evidence::new(EvidenceKind::Probe, outcome).at(interface), is_wrong_version)
    }

    async fn get_absent_task(
        &self,
        entry: &Entry,
        interface: &Interface,
        id: &str,
    ) -> Result<Reply, Error> {
        let (card, level) = (entry.card()?, Disclosure::Public);
        let mut options = entry.spec.client_options(level, self.limits);
        options.timeout = options.timeout.min(PROBE_TIMEOUT);
        let only = Vec::from_iter(
            self.reachable(std::slice::from_ref(interface)).into_iter().map(|it| it.1),
        );
        let client = Client::assemble(Arc::clone(card), &only, self.http.clone(), &options)?;
        let call = entry.with_required_extensions(Call::default());
        let request = Request::GetTask(GetTaskRequest::default().with_id(id)).into();
        Ok(self
            .send(
                &client,
                Target { entry, caller: "", level, call: &call, principal: None },
                request,
            )
            .await?)
    }
}

impl Backend for A2aAgent {
    type Request = Box<Request>;
    type Reply = Reply;

    async fn call(&self, mut target: Target<'_>, request: Box<Request>) -> Result<Reply, Failure> {
        if request.operation() == Operation::GetExtendedAgentCard {
            target.level = Disclosure::Extended;
        }
        target.call.notes().owner =
            Some(Owner(BuildHasherDefault::<DefaultHasher>::default().hash_one(target.caller)));
        let client = &self.clients[usize::from(target.level == Disclosure::Extended)];
        let reply = if self.connection.makes_tokens_for_callers() {
            let call = Box::pin(self.connection.with_callers_tokens(target)).await?;
            let target = Target { call: &call, ..target };
            let reply = Box::pin(self.send(client, target, request)).await;
            reply
                .map_err(|it| it.map(|error| self.connection.without_callers_tokens(target, error)))
        } else {
            self.send(client, target, request).await
        };
        reply.map_err(|failure| {
            failure.map(|error| self.connection.sanitize_error(target.entry, error))
        })
    }

    async fn probe(&self, entry: &Entry, policy: &Policy) -> Vec<Evidence> {
        let declared = entry.routing().map_or(&[][..], |routing| &routing.candidates);
        let probes = self
            .reachable(declared)
            .into_iter()
            .map(|(interface, _)| self.probe_declared(entry, policy, interface));
        join_all(probes).await.concat()
    }
}
