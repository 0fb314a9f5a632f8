//! The things that the gateway calls: A2A agents and MCP servers, with their credentials.
//!
//! A backend knows how to reach its peer and nothing of callers' rights, tasks or receipts. To add
//! a kind, implement [`Backend`] in a module beside `a2a` and `mcp`.

mod a2a;
mod connection;
mod exchange;
mod logins;
mod mcp;
mod principal;
mod probe;
mod replica;
mod secrets;
mod tokens;

use std::sync::Arc;

use attache_protocol::Error;
use attache_store::Store;
use attache_transport::internal::{Failure, Http};
use attache_transport::{Call, Egress, Limits};

pub(crate) use a2a::A2aAgent;
pub(crate) use connection::Connection;
pub(crate) use logins::forget_login;
pub(crate) use mcp::{META_KEYS, McpClient, McpServer, ServerRequest, Waiting};
pub(crate) use principal::{Acting, IdentitySigner, Principal};
pub(crate) use secrets::{Forwarded, forwarded, with_forwarded, without_secrets};

use crate::background::Background;
use crate::registry::{Entry, Evidence, Replica};
use crate::settings::{AgentSpec, Disclosure, Policy};
use crate::vault::Vault;

/// Something that calls can be made to.
pub(crate) trait Backend {
    type Request;
    type Reply;

    /// Makes one call. The failure says whether it may have had an effect, and holds no secret.
    fn call(
        &self,
        target: Target<'_>,
        request: Self::Request,
    ) -> impl Future<Output = Result<Self::Reply, Failure>> + Send;

    /// Checks, without any effect on the peer, that it is up and takes the gateway's credential.
    fn probe(&self, entry: &Entry, policy: &Policy) -> impl Future<Output = Vec<Evidence>> + Send;
}

/// Whom a call goes to, and for whom it is made.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) entry: &'a Entry,
    pub(crate) caller: &'a str,
    /// Chooses which of the gateway's credentials is used.
    pub(crate) level: Disclosure,
    /// The headers to send. It also collects what becomes known during the call.
    pub(crate) call: &'a Call,
    pub(crate) principal: Option<&'a Principal>,
}

/// Makes the backend of an entry on first use, and keeps it with the entry.
#[derive(Clone)]
pub(crate) struct Backends {
    pub(crate) store: Store,
    pub(crate) vault: Vault,
    pub(crate) background: Background,
    pub(crate) identities: Arc<IdentitySigner>,
    pub(crate) limits: Limits,
}

impl Backends {
    pub(crate) fn agent(&self, entry: &Entry) -> Result<Arc<A2aAgent>, Error> {
        match entry.cache.get() {
            Some(agent) => Ok(agent),
            None => {
                Ok(entry.cache.keep(A2aAgent::new(entry, self.connection(entry), self.limits)?))
            }
        }
    }

    pub(crate) fn replica(&self, entry: &Entry, replica: &Replica) -> Result<Arc<A2aAgent>, Error> {
        let kept = entry.cache.get_or_make(replica::ReplicaBackends::default);
        let mut kept = kept.0.lock();
        // The same origin is reached in another way once DNS has given it.
        let key = |replica: &Replica| format!("{} {}", replica.url, replica.address.is_some());
        if let Some(agent) = kept.get(&key(replica)) {
            return Ok(Arc::clone(agent));
        }
        let present = Vec::from_iter(entry.replicas().iter().map(key));
        kept.retain(|key, _| present.contains(key));
        let agent = A2aAgent::of_replica(entry, replica, self.connection(entry), self.limits)?;
        Ok(Arc::clone(kept.entry(key(replica)).or_insert(Arc::new(agent))))
    }

    /// What probes and checks of the agent as a whole go to: of replicas, one that is up.
    pub(crate) fn representative(&self, entry: &Entry) -> Result<Arc<A2aAgent>, Error> {
        match entry.replicas().iter().min_by_key(|it| (it.fault.is_some(), it.weight == 0)) {
            Some(replica) => self.replica(entry, replica),
            None => self.agent(entry),
        }
    }

    /// `None` for an A2A agent, and for a stdio server that this gateway may not run.
    pub(crate) fn server(&self, entry: &Entry) -> Option<Arc<McpServer>> {
        let make = || self.new_server(&entry.spec, self.connection(entry));
        (entry.is_server() && !entry.state.runs_elsewhere)
            .then(|| entry.state.cache.get_or_make(make))
    }

    pub(crate) fn connection(&self, entry: &Entry) -> Arc<Connection> {
        entry
            .state
            .cache
            .get_or_make(|| self.new_connection(&entry.spec, entry.state.egress.clone()))
    }

    /// For settings that are not in the registry yet.
    pub(crate) fn new_connection(&self, spec: &AgentSpec, egress: Egress) -> Connection {
        Connection::new(spec, Http::new(egress, spec.tls.clone()), self)
    }

    pub(crate) fn new_server(
        &self,
        spec: &Arc<AgentSpec>,
        connection: Arc<Connection>,
    ) -> McpServer {
        McpServer::new(Arc::clone(spec), connection, self.limits, self.background.clone())
    }

    /// Probes whichever kind of backend the entry has.
    pub(crate) async fn probe(&self, entry: &Entry, policy: &Policy) -> Vec<Evidence> {
        match (self.server(entry), self.representative(entry)) {
            (Some(server), _) => server.probe(entry, policy).await,
            (_, Ok(agent)) => agent.probe(entry, policy).await,
            _ => Vec::new(),
        }
    }
}
