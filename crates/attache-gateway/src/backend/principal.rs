//! Whom a call is made for, and the JWT that tells an agent so.

use std::sync::Arc;

use attache_protocol::{Error, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Target;

pub(super) const IDENTITY_HEADER: &str = "attache-identity";
/// Each request gets a new one, so this only has to cover clocks that differ.
const IDENTITY_SECONDS: i64 = 300;

/// What a call has beyond its caller's name. Most calls have none of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Principal {
    pub(crate) acting: Option<Acting>,
    /// The token to trade, for an agent whose flow does that. It never goes to the agent.
    pub(crate) token: Option<String>,
    /// The token is the JWT that named the caller, and not a user's that came beside a key.
    pub(crate) is_callers_own: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Acting {
    pub(crate) agent: String,
    pub(crate) on_behalf_of: String,
}

impl Principal {
    /// What tells apart the users that one caller may act for. They must share no answer or session.
    pub(crate) fn user(&self) -> Option<[Option<&str>; 2]> {
        let name = self.acting.as_ref().map(|acting| acting.on_behalf_of.as_str());
        let token = self.token.as_deref().filter(|_| !self.is_callers_own);
        name.or(token).map(|_| [name, token])
    }
}

/// Signs with the key that signs cards. A served card has no field named like a claim, so its
/// signature cannot pass for one of these.
pub(crate) struct IdentitySigner {
    pub(crate) signer: Arc<crate::signer::Signer>,
    pub(crate) issuer: String,
}

impl IdentitySigner {
    pub(super) fn sign(&self, target: Target<'_>) -> Result<String, Error> {
        let now = Timestamp::now().unix_millis() / 1000;
        let mut claims = json!({
            "iss": self.issuer,
            "aud": target.entry.name,
            "sub": target.caller,
            "iat": now,
            "exp": now + IDENTITY_SECONDS,
            "jti": uuid::Uuid::new_v4().to_string(),
        });
        if let Some(acting) = target.principal.and_then(|principal| principal.acting.as_ref()) {
            (claims["sub"], claims["act"]) =
                (json!(acting.on_behalf_of), json!({"sub": acting.agent}));
        }
        self.signer.key().sign_jwt(&claims)
    }
}
