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
mod sign_in;
mod throttle;
mod visibility;

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_store::{Kind, Store};
use http::HeaderMap;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use caller::{ANONYMOUS, Caller, Identity};
pub(crate) use capacity::Capacity;
use credentials::unauthenticated;
pub(crate) use credentials::{KEY_HEADER, bearer, has_credential, holds_gateway_secret};
pub(crate) use issuer::Issuer;
use keys::Secrets;
pub(crate) use keys::{
    FIRST_OPERATOR, KEY_PREFIX, MadeBy, OPERATOR_PREFIX, Operator, StoredSecret,
};
pub use keys::{KeyInfo, OperatorInfo};
pub(crate) use sessions::{ConsoleSession, ConsoleSessions};
pub(crate) use sign_in::{Proof, Provider, SignInStart};
pub(crate) use throttle::Permit;
use throttle::{FailedLogins, Usages};
pub(crate) use visibility::{is_offered, may_ask_for, sees, unmet_requirement};

use crate::problem::{Problem, invalid, store_failed};
use crate::settings::{Disclosure, KeyBody, Rights, Role, Site};
use crate::vault::{fingerprint, new_secret};

pub(crate) struct Access {
    store: Store,
    pub(crate) issuers: Vec<Arc<Issuer>>,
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
    operators: Secrets<OperatorInfo>,
}

impl Access {
    pub(crate) fn new(
        store: Store,
        admin_token: &str,
        issuers: Vec<Arc<Issuer>>,
        site: &Site,
    ) -> Result<Self, Error> {
        Self::check_admin_token(admin_token)?;
        let usages = Usages::default();
        let anonymous = Arc::new(Caller::new(ANONYMOUS, Rights::default(), &usages));
        Ok(Self {
            store,
            issuers,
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
        if secret.contains('.')
            && let Some(issuer) = Issuer::of_token(&self.issuers, secret)
        {
            let (name, claims, time_left) = Box::pin(issuer.verify(secret)).await?;
            return Ok(self.with_claims(issuer, &name, Arc::new(claims), time_left));
        }
        match self.known.read().callers.get(&fingerprint(secret)) {
            Some(caller) if caller.has_expired() => {
                Err(unauthenticated("this key has expired; ask an operator for a new one"))
            }
            Some(caller) => Ok(Arc::clone(caller)),
            None => Err(unauthenticated(
                "the gateway does not know this key; it may have been revoked or rotated",
            )),
        }
    }

    fn with_claims(
        &self,
        issuer: &Issuer,
        name: &str,
        claims: Arc<Value>,
        time_left: Duration,
    ) -> Arc<Caller> {
        let caller = Caller::new(name, issuer.settings.rights_of(&claims), &self.usages);
        Arc::new(caller.in_team(issuer.settings.team_of(&claims)).with_token(claims, time_left))
    }

    fn issuer_of(&self, name: &str, claims: &Value) -> Option<&Arc<Issuer>> {
        self.issuers.iter().find(|it| {
            it.settings.issued(claims)
                && it.settings.caller_name(claims).is_ok_and(|own| own == name)
        })
    }

    /// The team of a key, or of a caller whose claims are known.
    pub(crate) fn team_of(&self, name: &str, claims: Option<&Value>) -> Option<String> {
        match claims {
            Some(claims) => self.issuer_of(name, claims)?.settings.team_of(claims),
            None => self.known.read().callers.named(name)?.team.clone(),
        }
    }

    /// The caller as whom an operator tries an agent. Its tasks are its own, like any caller's.
    pub(crate) fn console_caller(&self, operator: &Operator) -> Identity {
        let caller =
            Caller::new(&format!("console:{}", operator.name), Rights::default(), &self.usages);
        Identity {
            caller: Arc::new(caller.in_team(operator.team.clone())),
            disclosure: Disclosure::Public,
        }
    }

    /// A task's owner, for a call that the gateway makes in its name. Its key may be gone by now.
    pub(crate) fn owner(&self, name: &str, disclosure: Disclosure) -> Identity {
        // A teamless stand-in, since the agent may no longer be open to the owner.
        let mut caller = Caller::new(name, Rights::default(), &self.usages);
        caller.is_anonymous = false;
        Identity { caller: Arc::new(caller), disclosure }
    }

    /// A caller of some time ago, with the rights that it has now. Its JWT may have expired since.
    /// `team` is the one that it had then, which counts for an operator.
    pub(crate) async fn caller_now(
        &self,
        name: &str,
        claims: Option<Arc<Value>>,
        team: Option<String>,
        disclosure: Disclosure,
    ) -> Result<Identity, Error> {
        let caller = match (claims, name.strip_prefix("console:")) {
            (Some(claims), _) => self
                .issuer_of(name, &claims)
                .map(|it| self.with_claims(it, name, Arc::clone(&claims), Duration::MAX)),
            (_, Some(operator)) => {
                // One who signed in at the provider has no token that could have been revoked.
                let exists = operator == FIRST_OPERATOR
                    || operator.contains(':')
                    || self.known.read().operators.named(operator).is_some();
                exists.then(|| {
                    Arc::new(Caller::new(name, Rights::default(), &self.usages).in_team(team))
                })
            }
            _ if name == ANONYMOUS => self.anonymous.clone(),
            _ => {
                // The snapshot can lag behind a change at another gateway.
                if !name.contains(':') {
                    self.reload(Kind::Key, name)
                        .await
                        .map_err(|it| Error::new(ErrorKind::Unavailable, it.message))?;
                }
                self.known.read().callers.named(name).filter(|key| !key.has_expired()).cloned()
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
        let info = KeyInfo::new(&name, Timestamp::now(), &KeyBody { rights, ..KeyBody::default() });
        let document = serde_json::json!(StoredSecret::new(&key, info)).to_string();
        self.install(Kind::Key, &name, Some(&document));
        Ok(key)
    }

    /// The operator whose token has this hash.
    fn operator_by_hash(&self, hash: Option<[u8; 32]>) -> Result<Operator, Error> {
        if hash == Some(self.admin_token) {
            return Ok(Operator { name: FIRST_OPERATOR.into(), role: Role::Admin, team: None });
        }
        match hash.and_then(|hash| self.known.read().operators.get(&hash).cloned()) {
            Some(info) if info.expires.is_some_and(|end| end <= Timestamp::now()) => {
                Err(unauthenticated("this operator token has expired; an admin can make a new one"))
            }
            Some(OperatorInfo { name, role, team, .. }) => Ok(Operator { name, role, team }),
            None => Err(unauthenticated(
                "this needs an operator token, such as the one in `admin.token` in the gateway's data folder",
            )),
        }
    }

    /// Whether this caller had a key and has none now. It asks the store, because the snapshot can
    /// lag behind a revocation at another gateway.
    pub(crate) async fn is_revoked(&self, caller: &str) -> Result<bool, Error> {
        // The name of a stored key has no colon, and those of all other callers have one.
        if caller == ANONYMOUS || caller.contains(':') {
            return Ok(false);
        }
        let has_expired =
            self.known.read().callers.named(caller).is_some_and(|key| key.has_expired());
        Ok(has_expired
            || self.store.document(Kind::Key, caller).await.map_err(store_failed)?.is_none())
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
            known.operators.set(name, document, |info: &OperatorInfo, _, _| info.clone());
            return;
        }
        let caller = |key: &KeyInfo, grace_ends: Option<Timestamp>, same: Option<Arc<Caller>>| {
            let end = key.expires.into_iter().chain(grace_ends).min();
            let mut caller = Caller::new(&key.name, key.rights.clone(), &self.usages)
                .in_team(key.team.clone())
                .until(end);
            // Streams that are open know only this token, and not the key's new end.
            let same = same.map(|same| same.revoked.clone()).filter(|token| !token.is_cancelled());
            let ends_open_streams = end.filter(|_| same.is_some());
            caller.revoked = same.unwrap_or(caller.revoked);
            let caller = Arc::new(caller);
            if let Some(end) = ends_open_streams {
                tokio::spawn(end_streams_at(end, Arc::downgrade(&caller)));
            }
            caller
        };
        known.callers.set(name, document, caller).iter().for_each(|ended| ended.revoked.cancel());
    }

    /// The records of a kind that can be read.
    pub(crate) async fn stored<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Problem> {
        let documents = self.store.documents(kind).await?;
        let readable = documents.iter().filter_map(|(name, text)| StoredSecret::read(name, text));
        Ok(readable.map(|stored| stored.info).collect())
    }
}

/// Does nothing if the key has been changed again by then.
async fn end_streams_at(end: Timestamp, caller: Weak<Caller>) {
    tokio::time::sleep(caller::time_until(end)).await;
    if let Some(caller) = caller.upgrade() {
        caller.revoked.cancel();
    }
}
