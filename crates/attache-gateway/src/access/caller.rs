//! A caller: the holder of a key or a JWT, or anyone where anonymous calls are allowed.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_store::Store;
use attache_transport::internal::Holder;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::throttle::{Permit, Usage, Usages};
use crate::registry::Entry;
use crate::settings::{Disclosure, Rights};

pub(crate) const ANONYMOUS: &str = "anonymous";
/// A stream gets this long even on a token that is about to expire, so that it can name its task.
const SHORTEST_STREAM: Duration = Duration::from_secs(3);

pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) rights: Rights,
    pub(crate) team: Option<String>,
    /// It has shown no credential.
    pub(super) is_anonymous: bool,
    /// When its key stops working.
    pub(super) key_ends: Option<Timestamp>,
    /// Of the JWT that named it.
    pub(crate) claims: Option<Arc<serde_json::Value>>,
    /// Ends the streams of a key that is revoked or rotated.
    pub(crate) revoked: CancellationToken,
    /// Stands for the caller where it gets a share of the gateway.
    pub(crate) holder: Holder,
    /// When the streams of a JWT, or of a key that expires, end.
    expires: Option<Instant>,
    usage: Arc<Usage>,
}

impl Caller {
    pub(super) fn new(name: &str, rights: Rights, usages: &Usages) -> Self {
        Self {
            name: name.into(),
            rights,
            team: None,
            is_anonymous: name == ANONYMOUS,
            key_ends: None,
            claims: None,
            revoked: CancellationToken::new(),
            holder: Holder::named(name),
            expires: None,
            usage: usages.of(name),
        }
    }

    pub(super) fn in_team(self, team: Option<String>) -> Self {
        Self { team, ..self }
    }

    pub(super) fn until(self, key_ends: Option<Timestamp>) -> Self {
        Self {
            key_ends,
            expires: key_ends.and_then(|end| Instant::now().checked_add(time_until(end))),
            ..self
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.key_ends.is_some_and(|end| end <= Timestamp::now())
    }

    pub(super) fn with_token(self, claims: Arc<serde_json::Value>, time_left: Duration) -> Self {
        let expires = Instant::now().checked_add(time_left.max(SHORTEST_STREAM));
        Self { expires, claims: Some(claims), ..self }
    }

    /// Completes when the caller's JWT or key has expired, with the error that ends its streams.
    pub(crate) async fn expired(&self) -> Error {
        match self.expires {
            // Boxed, so that the idle streams of keys keep no room for a timer.
            Some(expires) => Box::pin(sleep_until(expires)).await,
            None => std::future::pending().await,
        }
        let message = "the caller's token has expired; the task goes on, so get a new token and subscribe again";
        Error::new(ErrorKind::Unauthenticated, message)
    }

    pub(crate) fn may_use(&self, entry: &Entry) -> bool {
        // Anyone can leave their key out, so that must open no more than any team's key does.
        let team = if self.is_anonymous { Some("") } else { self.team.as_deref() };
        entry.spec.is_open_to(team)
            && self.rights.agents.as_ref().is_none_or(|allowed| allowed.contains(&entry.name))
    }

    /// Counts a call against the caller's limits.
    pub(crate) async fn permit(&self, store: &Store) -> Result<Permit, Error> {
        self.usage.permit(&self.name, &self.rights, store).await
    }
}

pub(super) fn time_until(end: Timestamp) -> Duration {
    Duration::from_millis(
        u64::try_from(end.unix_millis() - Timestamp::now().unix_millis()).unwrap_or(0),
    )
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
