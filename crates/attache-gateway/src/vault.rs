//! Secrets: making them, hashing them, and encrypting those that must be read again.

use std::io::Write;
use std::path::Path;
use std::{fs, io};

use attache_protocol::Error;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::problem::{internal, invalid};

const FORMAT: &str = "v1.";

#[derive(Clone)]
pub(crate) struct Vault {
    /// The first one seals. The others open what was sealed before the secret key was rotated.
    keys: std::sync::Arc<[LessSafeKey]>,
}

fn key_from(secret: &str) -> Result<LessSafeKey, Error> {
    let key = UnboundKey::new(&CHACHA20_POLY1305, digest(&SHA256, secret.as_bytes()).as_ref());
    Ok(LessSafeKey::new(key.map_err(internal)?))
}

impl Vault {
    pub(crate) fn new(secret: &str) -> Result<Self, Error> {
        if secret.len() < 32 {
            return Err(invalid(
                "the secret key needs at least 32 random characters; `openssl rand -hex 32` makes one",
            ));
        }
        Ok(Self { keys: [key_from(secret)?].into() })
    }

    pub(crate) fn with_former(self, secrets: &[String]) -> Result<Self, Error> {
        let former = secrets.iter().map(|secret| key_from(secret));
        Ok(Self {
            keys: self.keys.iter().cloned().map(Ok).chain(former).collect::<Result<_, _>>()?,
        })
    }

    /// `place` names where the result is kept, so that it opens nowhere else.
    pub(crate) fn seal(&self, place: &str, value: &impl Serialize) -> Result<String, Error> {
        let nonce = random::<NONCE_LEN>()?;
        let mut bytes = serde_json::to_vec(value).map_err(internal)?;
        let sealed = self.keys[0].seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(place),
            &mut bytes,
        );
        sealed.map_err(internal)?;
        bytes.extend_from_slice(&nonce);
        Ok(format!("{FORMAT}{}", URL_SAFE_NO_PAD.encode(bytes)))
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, place: &str, sealed: &str) -> Result<T, Error> {
        let open = |key: &LessSafeKey| {
            let mut bytes = URL_SAFE_NO_PAD.decode(sealed.strip_prefix(FORMAT)?).ok()?;
            let (text, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
            let plain =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(place), text);
            serde_json::from_slice(plain.ok()?).ok()
        };
        self.keys.iter().find_map(open).ok_or_else(|| {
            internal("the store was encrypted with another secret key; restore `secret.key` in the data folder, or give that key with --secret-key")
        })
    }
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| internal("the system has no randomness to give"))?;
    Ok(bytes)
}

pub(crate) fn new_secret(prefix: &str) -> Result<String, Error> {
    Ok(format!("{prefix}{}", hex::encode(random::<24>()?)))
}

/// Keys are long and random, so a fast hash is enough.
pub(crate) fn fingerprint(bytes: impl AsRef<[u8]>) -> [u8; 32] {
    digest(&SHA256, bytes.as_ref()).as_ref().try_into().unwrap_or_default()
}

/// Reads a secret from a file that only its owner can read, making both on first use.
pub(crate) fn secret_file(path: &Path, prefix: &str) -> Result<String, Error> {
    let failed = |error: io::Error| internal(format!("{}: {error}", path.display()));
    match fs::read_to_string(path) {
        Ok(text) if !text.trim().is_empty() => {
            return Ok(text.trim_start_matches('\u{feff}').trim().to_owned());
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
        _ => {}
    }
    let secret = new_secret(prefix)?;
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create(true).truncate(true).open(path).map_err(failed)?;
    writeln!(file, "{secret}").and_then(|()| file.sync_all()).map_err(failed)?;
    Ok(secret)
}
