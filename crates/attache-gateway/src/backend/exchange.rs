//! Trades callers' tokens for ones that are meant for an agent, and keeps each for its own caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_transport::internal::Http;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Target;
use crate::oauth::{OAuthClient, Registration, Tokens};
use crate::vault::fingerprint;

const MAX_TOKENS: usize = 10_000;
/// The OAuth server is asked again after this, so that it can refuse a token that has been revoked.
const KEEP_MILLIS: i64 = 300_000;
const TIMEOUT: Duration = Duration::from_secs(20);

/// Locked during a trade, so that calls with the same token wait for one.
type Slot = Arc<tokio::sync::Mutex<Tokens>>;

pub(super) struct TokenExchange {
    registration: Registration,
    client: OnceCell<OAuthClient>,
    http: Http,
    /// By a hash of the caller and of the token that it gave.
    traded: Mutex<HashMap<[u8; 32], Slot>>,
}

impl TokenExchange {
    pub(super) fn new(registration: Registration, http: Http) -> Self {
        Self { registration, client: OnceCell::new(), http, traded: Mutex::default() }
    }

    pub(super) async fn token(&self, target: Target<'_>) -> Result<String, Error> {
        let (subject, key) = subject_and_key(target)?;
        let slot = self.slot(key);
        let trade = async {
            let mut kept = slot.lock().await;
            if !kept.is_fresh() {
                let find = || OAuthClient::find(&self.http, &self.registration, None);
                let client =
                    self.client.get_or_try_init(find).await.map_err(not_the_callers_fault)?;
                *kept = client.trade(&self.http, subject).await?;
                kept.renew_at = kept.renew_at.min(Timestamp::now().unix_millis() + KEEP_MILLIS);
            }
            Ok(kept.access.clone())
        };
        let late = |_| Err(Error::new(ErrorKind::Unavailable, "the OAuth server is too slow"));
        let traded = tokio::time::timeout(TIMEOUT, trade).await.unwrap_or_else(late);
        traded.map_err(|error| {
            self.forget(target);
            for_the_caller(&target.entry.name, error)
        })
    }

    pub(super) fn forget(&self, target: Target<'_>) {
        if let Ok((_, key)) = subject_and_key(target) {
            self.traded.lock().remove(&key);
        }
    }

    fn slot(&self, key: [u8; 32]) -> Slot {
        let mut traded = self.traded.lock();
        if traded.len() >= MAX_TOKENS && !traded.contains_key(&key) {
            // Fresh ones go too if they must, so that this scan stays rare.
            let mut room = MAX_TOKENS / 2;
            traded.retain(|_, slot| {
                let is_kept = room > 0 && slot.try_lock().map_or(true, |kept| kept.is_fresh());
                room -= usize::from(is_kept);
                is_kept
            });
        }
        Arc::clone(traded.entry(key).or_default())
    }
}

fn subject_and_key(target: Target<'_>) -> Result<(&str, [u8; 32]), Error> {
    let subject = target.principal.and_then(|principal| principal.token.as_deref());
    let subject = subject.ok_or_else(|| {
        let message = format!(
            "{} is called with a token that is traded for the caller's own, and this call has none; send an OAuth token as `Authorization: Bearer`, and a gateway key as `Attache-Key`",
            target.entry.name
        );
        Error::new(ErrorKind::Unauthenticated, message)
    })?;
    Ok((subject, fingerprint(format!("{}\0{subject}", target.caller))))
}

fn not_the_callers_fault(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::Timeout => error,
        _ => Error::new(ErrorKind::GatewayCredential, error.message()),
    }
}

/// Any cause but a refusal of the caller's token names the operator's servers, so it goes to the log.
fn for_the_caller(agent: &str, error: Error) -> Error {
    if error.kind() == ErrorKind::Unauthenticated {
        let message = format!("the caller's token was not traded: {}", error.message());
        return Error::new(ErrorKind::Unauthenticated, message);
    }
    tracing::warn!(agent, cause = error.message(), "a caller's token cannot be traded");
    let (kind, why) = match error.kind() {
        ErrorKind::GatewayCredential => (error.kind(), "refuses the gateway's client"),
        _ => (ErrorKind::Unavailable, "does not answer"),
    };
    let message = format!(
        "the OAuth server that trades tokens for {agent} {why}; the caller is not at fault, and the gateway's log has the cause"
    );
    Error::new(kind, message)
}
