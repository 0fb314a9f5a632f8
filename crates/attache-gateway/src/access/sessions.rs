//! The console's sign-in. A browser never keeps an operator's token, only a session made from it.
//!
//! A session is the token's hash and an end, sealed. So every gateway of a store accepts it, and it
//! ends when the token is revoked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{Error, Timestamp};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Access, Operator, Role};
use crate::vault::{Vault, fingerprint, new_secret};

const PLACE: &str = "console session";
const SESSION_MILLIS: i64 = 12 * 60 * 60 * 1000;
const CODE_LASTS: Duration = Duration::from_hours(1);

/// The secret of the link that `serve` prints.
struct Code {
    hash: [u8; 32],
    made: Instant,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Session")]
pub(crate) struct ConsoleSession {
    /// Stands for the operator's token until `expires`.
    token: String,
    pub(crate) name: String,
    pub(crate) role: Role,
    expires: Timestamp,
}

pub(crate) struct ConsoleSessions {
    access: Arc<Access>,
    vault: Vault,
    code: Mutex<Option<Code>>,
}

impl ConsoleSessions {
    pub(crate) fn new(access: Arc<Access>, vault: Vault) -> Self {
        Self { access, vault, code: Mutex::default() }
    }

    /// The operator who holds `token`, which is an operator's own or a session made from one.
    pub(crate) fn operator(&self, token: Option<&str>) -> Result<Operator, Error> {
        let hash = token.map(|token| self.behind_session(token).unwrap_or(fingerprint(token)));
        self.access.operator_by_hash(hash)
    }

    pub(crate) fn new_sign_in_code(&self) -> Result<String, Error> {
        let code = new_secret("")?;
        *self.code.lock() = Some(Code { hash: fingerprint(&code), made: Instant::now() });
        Ok(code)
    }

    /// `secret` is an operator's token or the code. A session cannot make another.
    pub(crate) fn sign_in(&self, secret: &str) -> Result<ConsoleSession, Error> {
        let given = fingerprint(secret);
        let code = self.code.lock().take_if(|code| code.hash == given);
        let is_code = code.is_some_and(|code| code.made.elapsed() < CODE_LASTS);
        let hash = if is_code { self.access.admin_token } else { given };
        let Operator { name, role } = self.access.operator_by_hash(Some(hash))?;
        let expires = Timestamp::from_unix_millis(Timestamp::now().unix_millis() + SESSION_MILLIS);
        let token = self.vault.seal(PLACE, &(hex::encode(hash), expires))?;
        Ok(ConsoleSession { token, name, role, expires })
    }

    /// The hash of the operator's token, if `token` is a session that has not ended.
    fn behind_session(&self, token: &str) -> Option<[u8; 32]> {
        let (hash, expires): (String, Timestamp) = self.vault.open(PLACE, token).ok()?;
        hex::FromHex::from_hex(hash).ok().filter(|_| Timestamp::now() < expires)
    }
}
