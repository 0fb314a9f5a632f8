//! Operators' sessions, which the console and `attache login` keep in place of a lasting token.
//!
//! A session is in the store, so every gateway accepts it until it is signed out or expires. One that
//! was made from a token also ends with that token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{Error, Timestamp};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Operator, unauthenticated};
use crate::problem::{internal, store_failed};
use crate::settings::{Expiry, Role};
use crate::vault::{fingerprint, new_secret};

pub(super) const SESSION_PREFIX: &str = "ats_";
const SESSION_LASTS: Duration = Duration::from_hours(12);
const CODE_LASTS: Duration = Duration::from_hours(1);

/// The secret of the link that `serve` prints.
struct Code {
    hash: [u8; 32],
    made: Instant,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Session")]
pub(crate) struct ConsoleSession {
    /// Stands for the operator until `expires`.
    token: String,
    name: String,
    role: Role,
    team: Option<String>,
    expires: Timestamp,
}

/// Who a stored session stands for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Behind {
    /// The hash of an operator's token.
    Token([u8; 32]),
    SignedIn(Operator),
}

pub(crate) struct ConsoleSessions {
    access: Arc<Access>,
    code: Mutex<Option<Code>>,
}

impl ConsoleSessions {
    pub(crate) fn new(access: Arc<Access>) -> Self {
        Self { access, code: Mutex::default() }
    }

    /// The operator who holds `token`, which is an operator's own or a session's.
    pub(crate) async fn operator(&self, token: Option<&str>) -> Result<Operator, Error> {
        let Some(session) = token.filter(|token| token.starts_with(SESSION_PREFIX)) else {
            return self.access.operator_by_hash(token.map(fingerprint));
        };
        let stored = self.access.store.session(fingerprint(session)).await.map_err(store_failed)?;
        match stored.and_then(|body| serde_json::from_str(&body).ok()) {
            Some(Behind::Token(hash)) => self.access.operator_by_hash(Some(hash)),
            Some(Behind::SignedIn(operator)) => Ok(operator),
            None => Err(unauthenticated("this session has ended; sign in again")),
        }
    }

    pub(crate) fn new_sign_in_code(&self) -> Result<String, Error> {
        let code = new_secret("")?;
        *self.code.lock() = Some(Code { hash: fingerprint(&code), made: Instant::now() });
        Ok(code)
    }

    /// `secret` is an operator's token or the code, and `may` has a say. A session cannot make another.
    pub(crate) async fn sign_in<E: From<Error>>(
        &self,
        secret: &str,
        may: impl FnOnce(&Operator) -> Result<(), E>,
    ) -> Result<ConsoleSession, E> {
        let given = fingerprint(secret);
        let code = self.code.lock().take_if(|code| code.hash == given);
        let is_code = code.is_some_and(|code| code.made.elapsed() < CODE_LASTS);
        let hash = if is_code { self.access.admin_token } else { given };
        let operator = self.access.operator_by_hash(Some(hash))?;
        may(&operator)?;
        Ok(self.begin(&Behind::Token(hash), operator).await?)
    }

    /// For an operator whom the identity provider has vouched for.
    pub(crate) async fn begin_for(&self, operator: Operator) -> Result<ConsoleSession, Error> {
        self.begin(&Behind::SignedIn(operator.clone()), operator).await
    }

    async fn begin(
        &self,
        behind: &Behind,
        Operator { name, role, team }: Operator,
    ) -> Result<ConsoleSession, Error> {
        let (token, Expiry(expires)) = (new_secret(SESSION_PREFIX)?, Expiry::after(SESSION_LASTS));
        let body = serde_json::to_string(behind).map_err(internal)?;
        self.access
            .store
            .add_session(fingerprint(&token), expires, body)
            .await
            .map_err(store_failed)?;
        Ok(ConsoleSession { token, name, role, team, expires })
    }

    /// Does nothing for a token that is no session's.
    pub(crate) async fn sign_out(&self, token: &str) -> Result<(), Error> {
        self.access.store.end_session(fingerprint(token)).await.map_err(store_failed)
    }
}
