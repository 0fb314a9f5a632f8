//! The delegation token: what a child call needs to know of its parent, encrypted.
//!
//! It holds all of that itself, so a call without children stores nothing, and any gateway with the
//! same secret key can read it.

use std::borrow::Cow;
use std::time::Duration;

use attache_protocol::{Error, Timestamp};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::problem::internal;
use crate::telemetry::SpanIds;
use crate::vault::fingerprint;

/// How long a token is accepted, and the calls that it led to are kept for cancellation.
pub(super) const LIFETIME: Duration = Duration::from_hours(7 * 24);
/// More than the longest names need.
const MAX_BYTES: usize = 512;
const ID_BYTES: usize = 16;
const TAG_BYTES: usize = 16;

/// postcard has no field names, so a change of these fields needs a new `PURPOSE`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claims<'a> {
    /// The chain's first call and this call's depth, unless this is the first.
    pub(super) beneath: Option<([u8; 16], u32)>,
    /// The agent that is given the token.
    pub(super) agent: Cow<'a, str>,
    /// Whom the call was made by or for.
    pub(super) principal: Cow<'a, str>,
    pub(super) span: Option<SpanIds>,
    /// Where the claims of that one's JWT are stored, if rules read them.
    pub(super) stored_claims: Option<super::claims::Digest>,
}

const PURPOSE: &str = "attache delegation token 1";

pub(crate) struct Tokens(LessSafeKey);

impl Tokens {
    /// AES, because every send pays for a token, and on so few bytes it is faster than ChaCha20.
    pub(crate) fn new(secret: &str) -> Result<Self, Error> {
        let key = UnboundKey::new(&AES_256_GCM, &fingerprint(format!("{PURPOSE}\0{secret}")));
        Ok(Self(LessSafeKey::new(key.map_err(internal)?)))
    }

    /// Appends the token to `text`. A receipt may be given only one, since its id makes the nonce.
    pub(super) fn write(
        &self,
        receipt: Uuid,
        claims: &Claims<'_>,
        text: &mut String,
    ) -> Option<()> {
        let mut bytes = [0; MAX_BYTES];
        let (id, rest) = bytes.split_at_mut(ID_BYTES);
        id.copy_from_slice(receipt.as_bytes());
        let plain =
            postcard::to_slice(claims, &mut rest[..MAX_BYTES - ID_BYTES - TAG_BYTES]).ok()?;
        let end = ID_BYTES + plain.len();
        let tag =
            self.0.seal_in_place_separate_tag(nonce(receipt), Aad::from(receipt), plain).ok()?;
        bytes[end..end + TAG_BYTES].copy_from_slice(tag.as_ref());
        URL_SAFE_NO_PAD.encode_string(&bytes[..end + TAG_BYTES], text);
        Some(())
    }

    /// The id of the receipt that the token was made for, and its claims.
    pub(super) fn read(&self, token: &[u8]) -> Option<(Uuid, Claims<'static>)> {
        let mut bytes = [0; MAX_BYTES];
        let length = URL_SAFE_NO_PAD.decode_slice(token, &mut bytes).ok()?;
        let (id, sealed) = bytes[..length].split_first_chunk_mut()?;
        let receipt = Uuid::from_bytes(*id);
        let plain = self.0.open_in_place(nonce(receipt), Aad::from(receipt), sealed).ok()?;
        (age(receipt) < LIFETIME).then_some((receipt, postcard::from_bytes(plain).ok()?))
    }
}

/// The last 12 bytes of a version 7 UUID have 74 random bits, and 16 of the time.
fn nonce(receipt: Uuid) -> Nonce {
    let tail = receipt.as_bytes().last_chunk::<NONCE_LEN>();
    Nonce::assume_unique_for_key(tail.copied().unwrap_or_default())
}

/// How long ago the call with this receipt arrived.
pub(super) fn age(receipt: Uuid) -> Duration {
    let made = (receipt.as_u128() >> 80) as i64;
    Duration::from_millis(u64::try_from(Timestamp::now().unix_millis() - made).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(agent: &str, principal: &str) -> Claims<'static> {
        let (agent, principal) = (agent.to_owned().into(), principal.to_owned().into());
        Claims {
            beneath: Some(([7; 16], 3)),
            agent,
            principal,
            span: Some(([1; 16], [2; 8], 1)),
            stored_claims: Some([5; 16]),
        }
    }

    fn token(secret: &str, receipt: Uuid, claims: &Claims<'_>) -> String {
        let mut text = String::new();
        Tokens::new(secret).unwrap().write(receipt, claims, &mut text).unwrap();
        text
    }

    #[test]
    fn a_token_shows_no_name_and_is_read_only_whole_and_with_its_key() {
        let (tokens, receipt) = (Tokens::new("ours").unwrap(), Uuid::now_v7());
        let claims = claims("planner", "oidc:adalovelace");
        let text = token("ours", receipt, &claims);
        let bytes = URL_SAFE_NO_PAD.decode(&text).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("lovelace"));
        assert_eq!(tokens.read(token("theirs", receipt, &claims).as_bytes()), None);
        assert_eq!(tokens.read(text.as_bytes()), Some((receipt, claims)));
        for at in 0..bytes.len() {
            let mut edited = bytes.clone();
            edited[at] ^= 1;
            assert_eq!(tokens.read(URL_SAFE_NO_PAD.encode(edited).as_bytes()), None);
            assert_eq!(tokens.read(URL_SAFE_NO_PAD.encode(&bytes[..at]).as_bytes()), None);
        }
        assert_eq!(tokens.read(text.repeat(100).as_bytes()), None);
    }

    #[test]
    fn the_longest_names_fit() {
        let claims = claims(&"a".repeat(64), &format!("oidc:{}", "p".repeat(255)));
        let text = token("ours", Uuid::now_v7(), &claims);
        assert_eq!(Tokens::new("ours").unwrap().read(text.as_bytes()).unwrap().1, claims);
    }

    #[test]
    fn a_token_expires() {
        let is_read = |age: Duration| {
            let made = Timestamp::now().unix_millis() as u128 - age.as_millis();
            let text = token("ours", Uuid::from_u128(made << 80), &claims("a", "p"));
            Tokens::new("ours").unwrap().read(text.as_bytes()).is_some()
        };
        assert_eq!([LIFETIME - Duration::from_mins(1), LIFETIME].map(is_read), [true, false]);
    }
}
