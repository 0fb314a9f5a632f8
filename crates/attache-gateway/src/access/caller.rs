//! A caller: the holder of a key or a JWT, or anyone where anonymous calls are allowed.

use std::sync::Arc;

use attache_protocol::Error;
use attache_store::Store;
use tokio_util::sync::CancellationToken;

use super::throttle::{Permit, Usage, Usages};
use crate::settings::{Disclosure, Rights};

pub(crate) const ANONYMOUS: &str = "anonymous";

pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) rights: Rights,
    /// Ends the streams of a key that is revoked or rotated.
    pub(crate) revoked: CancellationToken,
    usage: Arc<Usage>,
}

impl Caller {
    pub(super) fn new(name: &str, rights: Rights, usages: &Usages) -> Self {
        Self {
            name: name.into(),
            rights,
            revoked: CancellationToken::new(),
            usage: usages.of(name),
        }
    }

    pub(crate) fn may_use(&self, agent: &str) -> bool {
        self.rights.agents.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == agent))
    }

    /// Counts a call against the caller's limits.
    pub(crate) async fn permit(&self, store: &Store) -> Result<Permit, Error> {
        self.usage.permit(&self.name, &self.rights, store).await
    }
}

/// A caller, as it presents itself on one request.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) caller: Arc<Caller>,
    pub(crate) disclosure: Disclosure,
}

impl Identity {
    #[cfg(test)]
    pub(crate) fn for_tests(rights: Rights) -> Self {
        let disclosure = rights.disclose;
        Self { caller: Arc::new(Caller::new("ci", rights, &Usages::default())), disclosure }
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.caller.name == ANONYMOUS
    }
}
