//! Who is calling, and what they may do: callers with their keys or JWTs, and operators.
//!
//! A request is identified from a snapshot in memory, without I/O. `manage` changes the keys in the
//! store, and then has this module read that one again.

mod caller;
mod capacity;
mod credentials;
mod issuer;
mod keys;
mod sessions;
mod shared_rate;
mod throttle;
mod visibility;

use std::net::IpAddr;
use std::sync::Arc;

use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_store::{Kind, Store};
use http::HeaderMap;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;

pub(crate) use caller::{ANONYMOUS, Caller, Identity};
pub(crate) use capacity::Capacity;
use credentials::unauthenticated;
pub(crate) use credentials::{KEY_HEADER, bearer, has_credential, holds_gateway_secret};
pub(crate) use issuer::Issuer;
use keys::Secrets;
pub(crate) use keys::{
    FIRST_OPERATOR, KEY_PREFIX, MadeBy, OPERATOR_PREFIX, Operator, StoredSecret,
};
pub use keys::{KeyInfo, OperatorInfo, Role};
pub(crate) use sessions::{ConsoleSession, ConsoleSessions};
pub(crate) use throttle::Permit;
use throttle::{FailedLogins, Usages};
pub(crate) use visibility::{is_offered, unmet_requirement};

use crate::problem::{Problem, invalid, store_failed};
use crate::settings::{Disclosure, Rights, Site};
use crate::vault::{fingerprint, new_secret};

pub(crate) struct Access {
    store: Store,
    pub(crate) issuer: Option<Arc<Issuer>>,
    known: RwLock<Known>,
    /// The hash of the token in the data folder, which no request can revoke.
    admin_token: [u8; 32],
    /// The caller without a key, where there may be one.
    anonymous: Option<Arc<Caller>>,
    anonymous_must_be_local: bool,
    usages: Usages,
    pub(crate) failed_logins: FailedLogins,
    /// Keeps an older reading of the store from replacing a newer one.
    loading: tokio::sync::Mutex<()>,
}

/// What the store holds, by the hash of each secret.
#[derive(Default)]
struct Known {
    callers: Secrets<Arc<Caller>>,
    operators: Secrets<Operator>,
}

impl Access {
    pub(crate) fn new(
        store: Store,
        admin_token: &str,
        issuer: Option<Arc<Issuer>>,
        site: &Site,
    ) -> Result<Self, Error> {
        Self::check_admin_token(admin_token)?;
        let usages = Usages::default();
        let anonymous = Arc::new(Caller::new(ANONYMOUS, Rights::default(), &usages));
        Ok(Self {
            store,
            issuer,
            known: RwLock::default(),
            admin_token: fingerprint(admin_token),
            anonymous: site.allows_anonymous.then_some(anonymous),
            anonymous_must_be_local: site.anonymous_must_be_local,
            usages,
            failed_logins: FailedLogins::default(),
            loading: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn check_admin_token(token: &str) -> Result<(), Error> {
        if token.len() < 16 {
            return Err(invalid(
                "the admin token needs at least 16 characters; leave it unset to have one made",
            ));
        }
        Ok(())
    }

    /// From a request's headers to a caller. `forwards` says that `Authorization` is meant for the agent.
    pub(crate) async fn identify(
        &self,
        headers: &HeaderMap,
        address: IpAddr,
        forwards: bool,
    ) -> Result<Identity, Error> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
        let is_ours = |token: &&str| !forwards || token.starts_with(KEY_PREFIX);
        let presented = text(KEY_HEADER)
            .or_else(|| bearer(headers).filter(is_ours))
            .or_else(|| text("x-api-key").filter(is_ours));
        let may_be_anonymous = !self.anonymous_must_be_local || address.is_loopback();
        let caller = match (presented, self.anonymous.as_ref().filter(|_| may_be_anonymous)) {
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
            let (name, claims, time_left) = Box::pin(issuer.verify(secret)).await?;
            let caller = Caller::new(&name, issuer.rights_of(&claims), &self.usages);
            return Ok(Arc::new(caller.with_token(Arc::new(claims), time_left)));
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
        self.owner(&format!("console:{}", operator.name), Disclosure::Public)
    }

    /// A task's owner, for a call that the gateway makes in its name. Its key may be gone by now.
    pub(crate) fn owner(&self, name: &str, disclosure: Disclosure) -> Identity {
        let caller = Arc::new(Caller::new(name, Rights::default(), &self.usages));
        Identity { caller, disclosure }
    }

    /// A caller of some time ago, with the rights that it has now. Its JWT may have expired since.
    pub(crate) async fn caller_now(
        &self,
        name: &str,
        claims: Option<Arc<serde_json::Value>>,
        disclosure: Disclosure,
    ) -> Result<Identity, Error> {
        let caller = match (claims, name.strip_prefix("console:")) {
            (Some(claims), _) => self.issuer.as_ref().map(|issuer| {
                let caller = Caller::new(name, issuer.rights_of(&claims), &self.usages);
                Arc::new(caller.with_token(claims, std::time::Duration::MAX))
            }),
            (_, Some(operator)) => {
                let exists = operator == FIRST_OPERATOR
                    || self.known.read().operators.named(operator).is_some();
                exists.then(|| self.owner(name, disclosure).caller)
            }
            _ if name == ANONYMOUS => self.anonymous.clone(),
            _ => {
                // The snapshot can lag behind a change at another gateway.
                if !name.contains(':') {
                    self.reload(Kind::Key, name)
                        .await
                        .map_err(|it| Error::new(ErrorKind::Unavailable, it.message))?;
                }
                self.known.read().callers.named(name).cloned()
            }
        };
        let caller =
            caller.ok_or_else(|| unauthenticated("the gateway no longer accepts this caller"))?;
        Ok(Identity { disclosure: disclosure.min(caller.rights.disclose), caller })
    }

    pub(crate) fn disclosure_of(&self, caller: &str) -> Disclosure {
        let known = self.known.read();
        known.callers.named(caller).map(|caller| caller.rights.disclose).unwrap_or_default()
    }

    /// Makes a key that is in no store, and so works only at this gateway and until it stops.
    pub(crate) fn temporary_key(&self, name: &str, rights: Rights) -> Result<String, Error> {
        let (key, name) = (new_secret(KEY_PREFIX)?, format!("temporary:{name}"));
        let info =
            KeyInfo { name: name.clone(), created: Timestamp::now(), rights, quota_used: None };
        let document = serde_json::json!(StoredSecret::new(&key, info)).to_string();
        self.install(Kind::Key, &name, Some(&document));
        Ok(key)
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
        // The name of a stored key has no colon, and those of all other callers have one.
        if caller == ANONYMOUS || caller.contains(':') {
            return Ok(false);
        }
        Ok(self.store.document(Kind::Key, caller).await.map_err(store_failed)?.is_none())
    }

    pub(crate) fn unreadable_records(&self) -> usize {
        let known = self.known.read();
        known.callers.unreadable() + known.operators.unreadable()
    }

    /// Reads every key and operator, at the start.
    pub(crate) async fn load(&self) -> Result<(), Problem> {
        for kind in [Kind::Key, Kind::Operator] {
            for (name, document) in self.store.documents(kind).await? {
                self.install(kind, &name, Some(&document));
            }
        }
        Ok(())
    }

    /// Reads one key or operator again. It fails only if the store cannot be reached.
    pub(crate) async fn reload(&self, kind: Kind, name: &str) -> Result<(), Problem> {
        let _loading = self.loading.lock().await;
        self.install(kind, name, self.store.document(kind, name).await?.as_deref());
        Ok(())
    }

    fn install(&self, kind: Kind, name: &str, document: Option<&str>) {
        let mut known = self.known.write();
        if kind == Kind::Operator {
            known.operators.set(name, document, |info: OperatorInfo, _| Operator::from(&info));
            return;
        }
        let caller = |KeyInfo { name, rights, .. }, same: Option<Arc<Caller>>| {
            let mut caller = Caller::new(&name, rights, &self.usages);
            // A later revocation must still end the streams that were opened under the old rights.
            caller.revoked = same.map_or(caller.revoked, |same| same.revoked.clone());
            Arc::new(caller)
        };
        if let Some(former) = known.callers.set(name, document, caller) {
            former.revoked.cancel();
        }
    }

    /// The records of a kind that can be read.
    pub(crate) async fn stored<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Problem> {
        let documents = self.store.documents(kind).await?;
        let readable = documents.iter().filter_map(|(name, text)| StoredSecret::read(name, text));
        Ok(readable.map(|stored| stored.info).collect())
    }
}
