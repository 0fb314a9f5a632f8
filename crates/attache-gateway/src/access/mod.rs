//! Who is calling, and what they may do.

mod caller;
mod claims;
mod identify;
mod issuer;
mod keys;
mod policy;
mod sessions;
mod throttle;

use std::collections::HashMap;
use std::sync::Arc;

use attache_protocol::Error;
use attache_store::Kind;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;

pub(crate) use caller::{Caller, Permit};
pub use caller::{Disclosure, Rights};
pub use claims::Oidc;
pub(crate) use identify::{Identity, KEY_HEADER, bearer, holds_gateway_secret};
pub(crate) use issuer::Issuer;
pub(crate) use keys::{KEY_PREFIX, OPERATOR_PREFIX, Operator};
pub use keys::{KeyInfo, NewSecret, OperatorInfo, Role};
pub use policy::Policy;
pub(crate) use sessions::Session;
use throttle::{FailedLogins, Usages};

use crate::Gateway;
use crate::gateway::SETTINGS_OPERATOR;
use crate::problem::{Problem, internal, invalid};
use crate::vault::fingerprint;

pub(crate) struct Access {
    known: RwLock<Known>,
    /// The token in the data folder, which no request can revoke.
    admin_token: [u8; 32],
    sign_in_code: parking_lot::Mutex<Option<sessions::Code>>,
    anonymous: Arc<Caller>,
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
    policy: Arc<Policy>,
}

impl Access {
    pub(crate) fn new(admin_token: &str) -> Result<Self, Error> {
        if admin_token.len() < 16 {
            return Err(invalid(
                "the admin token needs at least 16 characters; leave it unset to have one made",
            ));
        }
        let usages = Usages::default();
        Ok(Self {
            known: RwLock::default(),
            admin_token: fingerprint(admin_token),
            sign_in_code: Default::default(),
            anonymous: Arc::new(Caller::new(caller::ANONYMOUS, Rights::default(), &usages)),
            usages,
            failed_logins: FailedLogins::default(),
            loading: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.known.read().policy)
    }
}

impl Gateway {
    pub(crate) async fn load_access(&self) -> Result<(), Problem> {
        self.reload_access().await?;
        match &self.settings.policy {
            Some(policy) if *policy != *self.access.policy() => {
                self.set_policy(SETTINGS_OPERATOR, policy).await
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn reload_access(&self) -> Result<(), Problem> {
        let _loading = self.access.loading.lock().await;
        let keys = self.documents::<keys::Stored<KeyInfo>>(Kind::Key).await?;
        let operators = self.documents::<keys::Stored<OperatorInfo>>(Kind::Operator).await?;
        let policy = self.store.document(Kind::Setting, policy::DOCUMENT).await?;
        let policy: Policy = policy
            .map_or(Ok(Policy::default()), |text| serde_json::from_str(&text))
            .map_err(internal)?;
        let policy_changed = {
            let mut known = self.access.known.write();
            let mut former = std::mem::take(&mut known.callers);
            for key in keys {
                let (hash, KeyInfo { name, rights, .. }) = (key.hash(), key.info);
                let caller = former
                    .remove(&hash)
                    .unwrap_or_else(|| Arc::new(Caller::new(&name, rights, &self.access.usages)));
                known.callers.insert(hash, caller);
            }
            former.values().for_each(|caller| caller.revoked.cancel());
            known.operators = operators
                .iter()
                .map(|stored| (stored.hash(), Operator::from(&stored.info)))
                .collect();
            *std::mem::replace(&mut known.policy, Arc::new(policy)) != *known.policy
        };
        if policy_changed {
            self.rebuild_agents().await;
        }
        Ok(())
    }

    async fn documents<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Problem> {
        let documents = self.store.documents(kind).await?;
        documents
            .iter()
            .map(|(_, text)| Ok(serde_json::from_str(text).map_err(internal)?))
            .collect()
    }
}
