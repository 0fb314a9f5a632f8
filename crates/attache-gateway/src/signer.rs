//! The key with which the gateway signs cards, identities and checkpoints, and those that it had before.
//!
//! They are in the store, so that gateways which share one sign alike.

use std::sync::Arc;

use attache_protocol::Error;
use attache_protocol::card::{KeySet, SigningKey};
use attache_store::{Kind, Store, Swap};
use parking_lot::RwLock;
use serde_json::{Value, json};

use crate::audit::change;
use crate::problem::{Problem, internal};
use crate::vault::Vault;

pub(crate) const SIGNING_KEY: &str = "signing-key";
/// Only their public halves, by which old checkpoints are verified.
const FORMER_KEYS: &str = "former-signing-keys";

pub(crate) struct Signer {
    store: Store,
    vault: Vault,
    /// The key in use, and the public keys of it and of all former ones.
    keys: RwLock<(Arc<SigningKey>, KeySet)>,
}

impl Signer {
    /// Makes the first key if the store has none.
    pub(crate) async fn open(store: Store, vault: Vault) -> Result<Self, Problem> {
        let first = SigningKey::generate()?;
        if store.document(Kind::Setting, SIGNING_KEY).await?.is_none() {
            store.swap(Kind::Setting, SIGNING_KEY, None, Some(&sealed(&vault, &first)?)).await?;
        }
        let signer = Self { store, vault, keys: RwLock::new((Arc::new(first), KeySet::default())) };
        signer.reload().await.map(|()| signer)
    }

    pub(crate) fn key(&self) -> Arc<SigningKey> {
        Arc::clone(&self.keys.read().0)
    }

    pub(crate) fn public_keys(&self) -> KeySet {
        self.keys.read().1.clone()
    }

    /// The two documents, and the key and the public keys that they hold.
    async fn read(&self) -> Result<([Option<String>; 2], SigningKey, KeySet), Problem> {
        let current = self.store.document(Kind::Setting, SIGNING_KEY).await?;
        let former = self.store.document(Kind::Setting, FORMER_KEYS).await?;
        let text: String =
            serde_json::from_str(current.as_deref().unwrap_or_default()).map_err(internal)?;
        let key = SigningKey::from_pem(self.vault.open::<String>(SIGNING_KEY, &text)?.as_bytes())?;
        let mut public = key.public_keys();
        public.extend(
            former.as_ref().map(|it| KeySet::read(it.as_bytes())).transpose()?.unwrap_or_default(),
        );
        Ok(([current, former], key, public))
    }

    pub(crate) async fn reload(&self) -> Result<(), Problem> {
        let (_, key, public) = self.read().await?;
        *self.keys.write() = (Arc::new(key), public);
        self.store.sign_with(self.key());
        Ok(())
    }

    pub(crate) async fn rotate(&self, by: &str) -> Result<(), Problem> {
        let (([current, former], _, public), new) = (self.read().await?, SigningKey::generate()?);
        let swap = |name: &str, old, new| Swap {
            kind: Kind::Setting,
            name: name.into(),
            old,
            new: Some(new),
        };
        let swaps = vec![
            swap(SIGNING_KEY, current, sealed(&self.vault, &new)?),
            swap(FORMER_KEYS, former, json!(public).to_string()),
        ];
        let change = change(by, "signing-key.rotate", new.kid(), None, Vec::new());
        if !self.store.swap_all(swaps, vec![change]).await? {
            return Err(Problem::conflict("someone else has just rotated the key"));
        }
        self.reload().await
    }
}

fn sealed(vault: &Vault, key: &SigningKey) -> Result<String, Error> {
    Ok(Value::from(vault.seal(SIGNING_KEY, &key.to_pem())?).to_string())
}
