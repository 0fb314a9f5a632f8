//! Brings the claims of a chain's first caller to the rules of later calls.
//!
//! They are too large for a delegation token, so they are stored, and the token has their digest.

use std::collections::HashMap;
use std::sync::Arc;

use attache_protocol::Error;
use attache_store::Store;
use parking_lot::Mutex;
use serde_json::Value;

use crate::problem::store_failed;
use crate::vault::{Vault, fingerprint};

const MAX_REMEMBERED: usize = 4096;

pub(in crate::call) type Digest = [u8; 16];

pub(crate) struct ClaimStore {
    store: Store,
    vault: Vault,
    /// Those that are known to be stored.
    known: Mutex<HashMap<Digest, Arc<Value>>>,
}

impl ClaimStore {
    pub(crate) fn new(store: Store, vault: Vault) -> Self {
        Self { store, vault, known: Mutex::default() }
    }

    pub(in crate::call) async fn keep(&self, claims: &Arc<Value>) -> Result<Digest, Error> {
        // With the day in it, claims that stay in use are stored anew before they are pruned.
        let day = attache_protocol::Timestamp::now().unix_millis() / 86_400_000;
        let digest = *fingerprint(format!("{day} {claims}")).first_chunk().unwrap_or(&[0; 16]);
        if !self.known.lock().contains_key(&digest) {
            let sealed = self.vault.seal(&place(digest), claims)?;
            self.store.put_claims(digest, sealed).await.map_err(store_failed)?;
            self.remember(digest, claims);
        }
        Ok(digest)
    }

    pub(super) async fn find(&self, digest: Digest) -> Result<Option<Arc<Value>>, Error> {
        if let Some(claims) = self.known.lock().get(&digest) {
            return Ok(Some(Arc::clone(claims)));
        }
        let sealed = self.store.claims(digest).await.map_err(store_failed)?;
        let claims = sealed.map(|sealed| self.vault.open(&place(digest), &sealed)).transpose()?;
        Ok(claims.inspect(|claims| self.remember(digest, claims)))
    }

    fn remember(&self, digest: Digest, claims: &Arc<Value>) {
        let mut known = self.known.lock();
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(digest, Arc::clone(claims));
    }
}

fn place(digest: Digest) -> String {
    format!("claims {}", hex::encode(digest))
}
