//! A private key: making, reading and writing one, and signing bytes with it.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING as P256, ECDSA_P384_SHA384_FIXED_SIGNING as P384, EcdsaKeyPair,
    Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents,
};
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::keys::{KeySet, encode, key_error, without_bom};
use super::pkcs8;
use crate::{AgentCardSignature, Error, ErrorKind};

/// A private key for ES256, ES384, EdDSA or RS256.
#[derive(Clone)]
pub struct SigningKey {
    pair: Arc<Pair>,
    pkcs8: Arc<[u8]>,
    kid: String,
}

enum Pair {
    Es256(EcdsaKeyPair),
    Es384(EcdsaKeyPair),
    EdDsa(Ed25519KeyPair),
    Rs256(RsaKeyPair),
}

impl SigningKey {
    /// Makes a key for ES256, which every SDK verifies.
    pub fn generate() -> Result<Self, Error> {
        Self::generate_for("ES256")
    }

    /// Makes a key for `ES256`, `ES384` or `EdDSA`.
    pub fn generate_for(alg: &str) -> Result<Self, Error> {
        let random = SystemRandom::new();
        let on_curve =
            |curve| EcdsaKeyPair::generate_pkcs8(curve, &random).map(|d| d.as_ref().into());
        let der = match alg {
            "ES256" => on_curve(&P256),
            "ES384" => on_curve(&P384),
            "EdDSA" => {
                ring::rand::generate::<[u8; 32]>(&random).map(|s| pkcs8::ed25519(&s.expose()))
            }
            _ => {
                return Err(key_error(format!(
                    "cannot make a key for {alg:?}; use ES256, ES384 or EdDSA"
                )));
            }
        };
        Self::from_pkcs8(&der.map_err(no_randomness)?)
    }

    /// Reads PKCS#8 or PKCS#1 in PEM, or a private JWK, whose `kid` is then kept.
    pub fn from_pem(file: &[u8]) -> Result<Self, Error> {
        let file = without_bom(file).trim_ascii();
        if file.starts_with(b"{") {
            return Self::from_jwk(file);
        }
        if memchr::memmem::find(file, b"ENCRYPTED").is_some() {
            return Err(key_error("the key is encrypted; decrypt it with `openssl pkey -in FILE`"));
        }
        match PrivateKeyDer::from_pem_slice(file) {
            Ok(PrivateKeyDer::Pkcs8(key)) => Self::from_pkcs8(key.secret_pkcs8_der()),
            Ok(PrivateKeyDer::Pkcs1(key)) => Self::from_pkcs8(&pkcs8::rsa(key.secret_pkcs1_der())),
            Ok(_) => Err(key_error(
                "the key is in SEC1 form; convert it to PKCS#8 with `openssl pkey -in FILE`",
            )),
            Err(_) => Err(key_error(
                "no private key was found; give a PEM file with `BEGIN PRIVATE KEY`, or a private JWK",
            )),
        }
    }

    fn from_jwk(file: &[u8]) -> Result<Self, Error> {
        let jwk: Value = serde_json::from_slice(file)
            .map_err(|error| key_error(format!("the key is not valid JSON: {error}")))?;
        let der = pkcs8::from_jwk(&jwk).ok_or_else(|| {
            key_error(
                "this is not a private JWK: give one P-256, P-384, Ed25519 or RSA key with its `d`",
            )
        })?;
        let key = Self::from_pkcs8(&der)?;
        Ok(if let Some(kid) = jwk["kid"].as_str() { key.with_kid(kid) } else { key })
    }

    fn from_pkcs8(der: &[u8]) -> Result<Self, Error> {
        let on_curve = |curve| EcdsaKeyPair::from_pkcs8(curve, der, &SystemRandom::new());
        let pair = (on_curve(&P256).map(Pair::Es256))
            .or_else(|_| on_curve(&P384).map(Pair::Es384))
            .or_else(|_| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).map(Pair::EdDsa))
            .or_else(|_| RsaKeyPair::from_pkcs8(der).map(Pair::Rs256))
            .map_err(|_| {
                key_error(
                    "the key is not a sound P-256, P-384, Ed25519 or 2048 to 4096 bit RSA key",
                )
            })?;
        let thumbprint =
            ring::digest::digest(&ring::digest::SHA256, pair.jwk().to_string().as_bytes());
        Ok(Self { pair: Arc::new(pair), pkcs8: der.into(), kid: encode(thumbprint) })
    }

    /// The private key as PKCS#8. A `kid` is not part of it.
    pub fn to_pem(&self) -> String {
        let lines: String =
            self.pkcs8.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
        let label = "PRIVATE KEY";
        format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
    }

    /// The key's id: its RFC 7638 thumbprint, unless it was given another.
    pub fn kid(&self) -> &str {
        &self.kid
    }

    /// Replaces the key's id.
    #[must_use]
    pub fn with_kid(self, kid: impl Into<String>) -> Self {
        Self { kid: kid.into(), ..self }
    }

    /// The set that verifies this key's signatures.
    pub fn public_keys(&self) -> KeySet {
        let mut key = self.pair.jwk();
        (key["kid"], key["alg"], key["use"]) =
            (json!(self.kid), json!(self.pair.alg()), json!("sig"));
        KeySet { keys: vec![key] }
    }

    /// Signs `protected.BASE64URL(payload)`, and returns the JWS without its payload.
    #[doc(hidden)]
    pub fn sign_jws(&self, payload: &[u8], jku: Option<&str>) -> Result<AgentCardSignature, Error> {
        let mut header = json!({"alg": self.pair.alg(), "typ": "JOSE", "kid": self.kid});
        if let Some(jku) = jku {
            header["jku"] = jku.into();
        }
        let protected = encode(header.to_string());
        let signature = self.signature(format!("{protected}.{}", encode(payload)).as_bytes())?;
        Ok(AgentCardSignature::default().with_protected(protected).with_signature(signature))
    }

    /// Makes a JWT of these claims.
    #[doc(hidden)]
    pub fn sign_jwt(&self, claims: &Value) -> Result<String, Error> {
        let header = json!({"alg": self.pair.alg(), "typ": "JWT", "kid": self.kid});
        let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        Ok(format!("{signed}.{}", self.signature(signed.as_bytes())?))
    }

    fn signature(&self, input: &[u8]) -> Result<String, Error> {
        let random = SystemRandom::new();
        let signature = match &*self.pair {
            Pair::Es256(pair) | Pair::Es384(pair) => pair.sign(&random, input).map(encode),
            Pair::EdDsa(pair) => Ok(encode(pair.sign(input))),
            Pair::Rs256(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, input, &mut signature)
                    .map(|()| encode(signature))
            }
        };
        signature.map_err(no_randomness)
    }
}

impl Pair {
    fn alg(&self) -> &'static str {
        match self {
            Self::Es256(_) => "ES256",
            Self::Es384(_) => "ES384",
            Self::EdDsa(_) => "EdDSA",
            Self::Rs256(_) => "RS256",
        }
    }

    /// The members that a thumbprint is made of, in its order.
    fn jwk(&self) -> Value {
        let on_curve = |curve, pair: &EcdsaKeyPair| {
            let point = &pair.public_key().as_ref()[1..];
            let (x, y) = point.split_at(point.len() / 2);
            json!({"crv": curve, "kty": "EC", "x": encode(x), "y": encode(y)})
        };
        match self {
            Self::Es256(pair) => on_curve("P-256", pair),
            Self::Es384(pair) => on_curve("P-384", pair),
            Self::EdDsa(pair) => {
                json!({"crv": "Ed25519", "kty": "OKP", "x": encode(pair.public_key())})
            }
            Self::Rs256(pair) => {
                let public = RsaPublicKeyComponents::<Vec<u8>>::from(pair.public());
                json!({"e": encode(public.e), "kty": "RSA", "n": encode(public.n)})
            }
        }
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("kid", &self.kid).finish_non_exhaustive()
    }
}

fn no_randomness(_: ring::error::Unspecified) -> Error {
    Error::new(ErrorKind::Internal, "the system gave no random numbers")
}
