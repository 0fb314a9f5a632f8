use attache_protocol::card::{KeySet, SigningKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::*;

fn accepts(keys: &KeySet, key: &SigningKey) -> bool {
    let jws = key.sign_jws(b"text", None).unwrap();
    let input = format!("{}.{}", jws.protected, BASE64.encode("text"));
    keys.verify_jws(&jws.protected, input.as_bytes(), &BASE64.decode(&jws.signature).unwrap())
}

fn key_set(json: Value) -> KeySet {
    KeySet::read(format!("\u{feff}{json}").as_bytes()).unwrap()
}

fn private_jwk() -> (Ed25519KeyPair, Value) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let jwk = json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(pair.public_key()), "d": BASE64.encode([7; 32])});
    (pair, jwk)
}

#[test]
fn a_key_survives_its_file() {
    for alg in ["ES256", "ES384", "EdDSA"] {
        let key = SigningKey::generate_for(alg).unwrap();
        let saved = format!("\u{feff}{}", key.to_pem()).replace('\n', "\r\n");
        let again = SigningKey::from_pem(saved.as_bytes()).unwrap();
        assert!(accepts(&key_set(json!(key.public_keys())), &again), "{alg}");
        assert!(!accepts(
            &key.public_keys(),
            &SigningKey::generate_for(alg).unwrap().with_kid(key.kid())
        ));
    }
}

#[test]
fn a_private_jwk_signs_and_its_secret_is_never_published() {
    let jwk = private_jwk().1;
    let key = SigningKey::from_pem(jwk.to_string().as_bytes()).unwrap();
    let required = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":{}}}"#, jwk["x"]);
    assert_eq!(
        key.kid(),
        BASE64.encode(ring::digest::digest(&ring::digest::SHA256, required.as_bytes()))
    );
    assert!(accepts(&key_set(jwk.clone()), &key));
    assert_eq!(json!(key_set(jwk.clone())), json!({"keys": [with(jwk, json!({"d": null}))]}));
}

#[test]
fn a_key_that_is_not_in_force_verifies_nothing_and_still_counts_as_pinned() {
    let key = SigningKey::generate().unwrap();
    let with_members = |members| key_set(with(json!(key.public_keys())["keys"][0].take(), members));
    assert!(accepts(&with_members(json!({"exp": 99_999_999_999_u64, "revoked": false})), &key));
    for members in [
        json!({"exp": 1}),
        json!({"exp": "soon"}),
        json!({"nbf": 99_999_999_999_u64}),
        json!({"revoked": {"reason": "lost"}}),
        json!({"use": "enc"}),
        json!({"key_ops": ["encrypt"]}),
        json!({"alg": "ES384"}),
        json!({"kid": "other"}),
    ] {
        let stored = key_set(json!(with_members(members.clone())));
        assert!(!accepts(&stored, &key) && !stored.is_empty(), "{members}");
    }
}

#[test]
fn weak_algorithms_and_critical_headers_are_refused() {
    let (pair, jwk) = private_jwk();
    let holds = |header: Value| {
        let protected = BASE64.encode(header.to_string());
        let input = format!("{protected}.e30").into_bytes();
        key_set(jwk.clone()).verify_jws(&protected, &input, pair.sign(&input).as_ref())
    };
    assert!(holds(json!({"alg": "EdDSA"})));
    for header in
        [json!({"alg": "none"}), json!({"alg": "HS256"}), json!({"alg": "EdDSA", "crit": ["b64"]})]
    {
        assert!(!holds(header));
    }
    assert!(
        KeySet::read(br#"{"kty":"oct","k":"c2VjcmV0"}"#)
            .unwrap_err()
            .message()
            .contains("EC, OKP or RSA")
    );
}

#[test]
fn a_key_file_that_cannot_be_used_says_why() {
    let pem = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    for (file, reason) in [
        (pem("EC PRIVATE KEY"), "SEC1"),
        (pem("ENCRYPTED PRIVATE KEY"), "encrypted"),
        (pem("PUBLIC KEY"), "no private key"),
        (pem("PRIVATE KEY"), "not a sound"),
        (with(private_jwk().1, json!({"d": null})).to_string(), "not a private JWK"),
    ] {
        assert!(
            SigningKey::from_pem(file.as_bytes()).unwrap_err().message().contains(reason),
            "{reason}"
        );
    }
}
