//! Refresh tokens in the store. A server that rotates them ends the whole login when one is used
//! twice, so a gateway takes a lease before it uses one, and leaves the result for the others.

use std::time::Duration;

use attache_protocol::{Error, Timestamp};
use attache_store::{Kind, Store};
use attache_transport::internal::Http;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::oauth::{OAuthClient, Tokens};
use crate::problem::{Problem, internal, store_failed};
use crate::vault::{Vault, fingerprint};

/// Well over the longest request to a token endpoint. A gateway that dies holds it no longer.
const LEASE_MILLIS: i64 = 45_000;
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Login {
    first: String,
    store: Store,
    vault: Vault,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    tokens: Tokens,
    leased_until: i64,
}

/// Named after the first token, so that a new login starts afresh and other changes do not.
fn document_name(first: &str) -> String {
    format!("oauth/{}", hex::encode(fingerprint(first)))
}

impl Login {
    pub(super) fn new(first: &str, store: Store, vault: Vault) -> Self {
        Self { first: first.into(), store, vault }
    }

    /// Tokens whose access token is not `spent`.
    pub(super) async fn renew(
        &self,
        client: &OAuthClient,
        http: &Http,
        spent: &str,
    ) -> Result<Tokens, Error> {
        let name = document_name(&self.first);
        let seal = |stored: &Stored| {
            self.vault.seal(&name, stored).map(|text| serde_json::Value::from(text).to_string())
        };
        let (old, leased) = loop {
            let document = self.store.document(Kind::Setting, &name).await.map_err(store_failed)?;
            let mut stored: Stored = match &document {
                Some(json) => self
                    .vault
                    .open(&name, &serde_json::from_str::<String>(json).map_err(internal)?)?,
                None => Stored::default(),
            };
            if stored.tokens.is_fresh() && stored.tokens.access != spent {
                return Ok(stored.tokens);
            }
            let now = Timestamp::now().unix_millis();
            if stored.leased_until < now {
                (stored.tokens.renew_at, stored.leased_until) = (0, now + LEASE_MILLIS);
                let leased = seal(&stored)?;
                let taken =
                    self.store.swap(Kind::Setting, &name, document.as_deref(), Some(&leased));
                if taken.await.map_err(store_failed)? {
                    break (stored.tokens, leased);
                }
            }
            sleep(PAUSE).await;
        };
        let renewed = client.renew(http, Some(old.refresh.as_ref().unwrap_or(&self.first))).await;
        let new = seal(&Stored { tokens: renewed.clone().unwrap_or(old), leased_until: 0 })?;
        // The new refresh token exists only here, so an outage of the store is waited out.
        while self.store.swap(Kind::Setting, &name, Some(&leased), Some(&new)).await.is_err() {
            sleep(PAUSE * 5).await;
        }
        renewed
    }
}

/// Deletes the tokens that descend from the refresh token `first`.
pub(crate) async fn forget_login(store: &Store, first: &str) -> Result<(), Problem> {
    let name = document_name(first);
    while let Some(document) = store.document(Kind::Setting, &name).await? {
        store.swap(Kind::Setting, &name, Some(&document), None).await?;
    }
    Ok(())
}
