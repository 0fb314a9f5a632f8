//! Puts private keys that come in other forms into PKCS#8 (RFC 5208), the one that is read.

use serde_json::Value;

use super::keys::decode;

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const SEQUENCE: u8 = 0x30;
const PUBLIC_KEY: u8 = 0xa1;

// Algorithm identifiers and their parameters, encoded.
const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
const ED25519: &[u8] = b"\x06\x03\x2b\x65\x70";
const EC: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01";
const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x06\x05\x2b\x81\x04\x00\x22";

pub(super) fn rsa(pkcs1: &[u8]) -> Vec<u8> {
    wrap(&[RSA], pkcs1)
}

/// Without the public half, which OpenSSL does not read.
pub(super) fn ed25519(seed: &[u8]) -> Vec<u8> {
    wrap(&[ED25519], &der(OCTET_STRING, &[seed]))
}

pub(super) fn from_jwk(jwk: &Value) -> Option<Vec<u8>> {
    let member = |name: &str| decode(jwk[name].as_str()?);
    let on_curve = |curve| {
        let point = der(BIT_STRING, &[&[0, 4], &member("x")?, &member("y")?]);
        let secret = der(OCTET_STRING, &[&member("d")?]);
        let key = der(SEQUENCE, &[&integer(&[1]), &secret, &der(PUBLIC_KEY, &[&point])]);
        Some(wrap(&[EC, curve], &key))
    };
    match (jwk["kty"].as_str()?, jwk["crv"].as_str()) {
        ("EC", Some("P-256")) => on_curve(P256),
        ("EC", Some("P-384")) => on_curve(P384),
        ("OKP", Some("Ed25519")) => Some(ed25519(&member("d")?)),
        ("RSA", _) => {
            let names = ["n", "e", "d", "p", "q", "dp", "dq", "qi"];
            let numbers: Option<Vec<_>> =
                names.iter().map(|n| Some(integer(&member(n)?))).collect();
            Some(rsa(&der(SEQUENCE, &[&integer(&[]), &numbers?.concat()])))
        }
        _ => None,
    }
}

fn wrap(algorithm: &[&[u8]], key: &[u8]) -> Vec<u8> {
    der(SEQUENCE, &[&integer(&[]), &der(SEQUENCE, algorithm), &der(OCTET_STRING, &[key])])
}

fn integer(big_endian: &[u8]) -> Vec<u8> {
    let digits = significant(big_endian);
    let sign: &[u8] = if digits.first().is_none_or(|first| *first >= 0x80) { &[0] } else { &[] };
    der(INTEGER, &[sign, digits])
}

fn significant(big_endian: &[u8]) -> &[u8] {
    &big_endian[big_endian.iter().take_while(|byte| **byte == 0).count()..]
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length = contents.len().to_be_bytes();
    match (contents.len(), significant(&length)) {
        (short @ ..0x80, _) => [&[tag, short as u8], &contents[..]].concat(),
        (_, length) => [&[tag, 0x80 | length.len() as u8], length, &contents].concat(),
    }
}
