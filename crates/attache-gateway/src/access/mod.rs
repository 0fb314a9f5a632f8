//! Who is calling, and what they may do: callers with their keys or JWTs, and operators.
//!
//! A request is identified from a snapshot in memory, without I/O. `manage` changes the keys in the
//! store, and then has this module read them again.

mod caller;
mod credentials;
mod issuer;
mod keys;
mod sessions;
mod shared_rate;
mod throttle;
mod visibility;

use std::collections::HashMap;
use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use attache_store::{Kind, Store};
use http::HeaderMap;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;

pub(crate) use caller::{ANONYMOUS, Caller, Identity};
use credentials::unauthenticated;
pub(crate) use credentials::{KEY_HEADER, bearer, has_credential, holds_gateway_secret};
pub(crate) use issuer::Issuer;
pub(crate) use keys::{FIRST_OPERATOR, KEY_PREFIX, OPERATOR_PREFIX, Operator, StoredSecret};
pub use keys::{KeyInfo, OperatorInfo, Role};
pub(crate) use sessions::{ConsoleSession, ConsoleSessions};
pub(crate) use throttle::Permit;
use throttle::{FailedLogins, Usages};
pub(crate) use visibility::{is_offered, unmet_requirement};

use crate::problem::{Problem, invalid, store_failed};
use crate::settings::{Disclosure, Rights};
use crate::vault::fingerprint;

pub(crate) struct Access {
    store: Store,
    pub(crate) issuer: Option<Arc<Issuer>>,
    known: RwLock<Known>,
    /// The hash of the token in the data folder, which no request can revoke.
    admin_token: [u8; 32],
    /// The caller without a key, where there may be one.
    anonymous: Option<Arc<Caller>>,
    usages: Usages,
    pub(crate) failed_logins: FailedLogins,
    /// Keeps an older reading of the store from replacing a newer one.
    loading: tokio::sync::Mutex<()>,
}

/// What the store holds, by the hash of each secret.
#[derive(Default)]
struct Known {
    callers: HashMap<[u8; 32], Arc<Caller>>,
    operators: HashMap<[u8; 32], Operator>,
    unreadable: usize,
}

impl Access {
    pub(crate) fn new(
        store: Store,
        admin_token: &str,
        issuer: Option<Arc<Issuer>>,
        allows_anonymous: bool,
    ) -> Result<Self, Error> {
        if admin_token.len() < 16 {
            return Err(invalid(
                "the admin token needs at least 16 characters; leave it unset to have one made",
            ));
        }
        let usages = Usages::default();
        let anonymous = Arc::new(Caller::new(ANONYMOUS, Rights::default(), &usages));
        Ok(Self {
            store,
            issuer,
            known: RwLock::default(),
            admin_token: fingerprint(admin_token),
            anonymous: allows_anonymous.then_some(anonymous),
            usages,
            failed_logins: FailedLogins::default(),
            loading: tokio::sync::Mutex::default(),
        })
    }

    /// From a request's headers to a caller. `forwards` says that `Authorization` is meant for the agent.
    pub(crate) async fn identify(
        &self,
        headers: &HeaderMap,
        forwards: bool,
    ) -> Result<Identity, Error> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
        let is_ours = |token: &&str| !forwards || token.starts_with(KEY_PREFIX);
        let presented = text(KEY_HEADER)
            .or_else(|| bearer(headers).filter(is_ours))
            .or_else(|| text("x-api-key").filter(is_ours));
        let caller = match (presented, &self.anonymous) {
            (Some(secret), _) => self.caller_of(secret).await?,
            (None, Some(anonymous)) => Arc::clone(anonymous),
            (None, None) => {
                // Use the same refusal as for any other agent, so that a stranger cannot tell which exist.
                if let Some(token) = bearer(headers).or_else(|| text("x-api-key")) {
                    self.caller_of(token).await?;
                }
                return Err(unauthenticated(
                    "this gateway needs a key, as `Authorization: Bearer KEY` or `Attache-Key: KEY`",
                ));
            }
        };
        let disclosure = match text("attache-disclosure") {
            Some(level) if level.eq_ignore_ascii_case("public") => Disclosure::Public,
            Some(level) if !level.eq_ignore_ascii_case("extended") => {
                return Err(invalid("Attache-Disclosure must be `public` or `extended`"));
            }
            _ => caller.rights.disclose,
        };
        Ok(Identity { caller, disclosure })
    }

    async fn caller_of(&self, secret: &str) -> Result<Arc<Caller>, Error> {
        // A JWT has dots, and a key has none.
        if let Some(issuer) = self.issuer.as_ref().filter(|_| secret.contains('.')) {
            let (name, rights) = Box::pin(issuer.verify(secret)).await?;
            return Ok(Arc::new(Caller::new(&name, rights, &self.usages)));
        }
        let caller = self.known.read().callers.get(&fingerprint(secret)).cloned();
        caller.ok_or_else(|| {
            unauthenticated(
                "the gateway does not know this key; it may have been revoked or rotated",
            )
        })
    }

    /// The caller as whom an operator tries an agent. Its tasks are its own, like any caller's.
    pub(crate) fn console_caller(&self, operator: &Operator) -> Identity {
        let name = format!("console:{}", operator.name);
        let caller = Arc::new(Caller::new(&name, Rights::default(), &self.usages));
        Identity { caller, disclosure: Disclosure::Public }
    }

    /// The operator whose token has this hash.
    fn operator_by_hash(&self, hash: Option<[u8; 32]>) -> Result<Operator, Error> {
        if hash == Some(self.admin_token) {
            return Ok(Operator { name: FIRST_OPERATOR.into(), role: Role::Admin });
        }
        hash.and_then(|hash| self.known.read().operators.get(&hash).cloned()).ok_or_else(|| {
            let message = "this needs an operator token, such as the one in `admin.token` in the gateway's data folder";
            Error::new(ErrorKind::Unauthenticated, message)
        })
    }

    /// Whether this caller had a key and has none now. It asks the store, because the snapshot can
    /// lag behind a revocation at another gateway.
    pub(crate) async fn is_revoked(&self, caller: &str) -> Result<bool, Error> {
        // Only callers by JWT or through the console have a colon in their name.
        if caller == ANONYMOUS || caller.contains(':') {
            return Ok(false);
        }
        Ok(self.store.document(Kind::Key, caller).await.map_err(store_failed)?.is_none())
    }

    pub(crate) fn unreadable_records(&self) -> usize {
        self.known.read().unreadable
    }

    /// Reads the keys and the operators again. It fails only if the store cannot be reached.
    pub(crate) async fn reload(&self) -> Result<(), Problem> {
        let _loading = self.loading.lock().await;
        let (keys, bad_keys) = self.stored::<KeyInfo>(Kind::Key).await?;
        let (operators, bad_operators) = self.stored::<OperatorInfo>(Kind::Operator).await?;
        let mut known = self.known.write();
        let mut former = std::mem::take(&mut known.callers);
        for key in keys {
            let (hash, KeyInfo { name, rights, .. }) = (key.hash(), key.info);
            let made = || Arc::new(Caller::new(&name, rights, &self.usages));
            known.callers.insert(hash, former.remove(&hash).unwrap_or_else(made));
        }
        former.values().for_each(|caller| caller.revoked.cancel());
        let by_hash = operators.iter().map(|stored| (stored.hash(), Operator::from(&stored.info)));
        known.operators = by_hash.collect();
        known.unreadable = bad_keys + bad_operators;
        Ok(())
    }

    /// The records of a kind that can be read, and how many cannot. One that cannot may hold a limit
    /// that this version would not apply, so its secret is refused.
    pub(crate) async fn stored<T: DeserializeOwned>(
        &self,
        kind: Kind,
    ) -> Result<(Vec<StoredSecret<T>>, usize), Problem> {
        let documents = self.store.documents(kind).await?;
        let read = |(name, text): &(String, String)| {
            let read = serde_json::from_str(text).inspect_err(|cause| {
                tracing::error!(name, ?kind, %cause, "a record cannot be read, so its secret is refused here");
            });
            read.ok()
        };
        let readable: Vec<_> = documents.iter().filter_map(read).collect();
        let unreadable = documents.len() - readable.len();
        Ok((readable, unreadable))
    }
}
