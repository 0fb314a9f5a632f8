//! The commands that sign a card and verify its signatures.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use attache_protocol::card::{KeySet, SignatureStatus, SigningKey};
use attache_transport::internal::Http;
use attache_transport::{Egress, Limits};
use http::HeaderMap;
use serde_json::{Value, json};
use url::Url;

use super::Source;
use crate::failure::Failure;
use crate::input::{read_file, utf8};
use crate::output::{Output, one_line};
use crate::remote::Access;

const JKU_PATIENCE: Duration = Duration::from_secs(5);

/// Sign a card, and print it
#[derive(clap::Args)]
#[command(after_help = "Example:
  attache card sign card.json --key key.pem --generate --jwks-out jwks.json > signed.json")]
pub(super) struct Sign {
    /// The private key: PEM or a JWK
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Make a new P-256 key at --key, which must not exist
    #[arg(long)]
    generate: bool,
    /// The key's id [default: its thumbprint]
    #[arg(long)]
    kid: Option<String>,
    /// Where the public key will be published
    #[arg(long, value_name = "URL")]
    jku: Option<Url>,
    /// Write the public key here, as a JWKS
    #[arg(long, value_name = "FILE")]
    jwks_out: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

/// Check a card's signature against keys that you trust
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache card verify signed.json --jwks jwks.json")]
pub(super) struct Verify {
    /// The trusted keys. Without them, the best result is untrusted-key
    #[arg(long, value_name = "FILE|URL")]
    jwks: Option<String>,
    #[command(flatten)]
    source: Source,
}

pub(super) async fn sign(args: Sign, out: Output) -> Result<(), Failure> {
    let card = args.source.card(out).await?;
    let mut json: Value =
        serde_json::from_str(&utf8(card.bytes(), &"the card")?).map_err(Failure::other)?;
    let mut key = if args.generate {
        generate(&args.key)?
    } else {
        SigningKey::from_pem(&read_file(&args.key)?)?
    };
    if let Some(kid) = args.kid {
        key = key.with_kid(kid);
    }
    key.sign(&mut json, args.jku.as_ref().map(Url::as_str))?;
    if let Some(path) = &args.jwks_out {
        if path.canonicalize().ok() == Some(args.key.canonicalize()?) {
            return Err(Failure::usage("--jwks-out names the private key's file; choose another"));
        }
        fs::write(path, format!("{:#}\n", json!(key.public_keys())))
            .map_err(|error| Failure::other(format!("cannot write {}: {error}", path.display())))?;
    }
    out.json(&json);
    out.note(format_args!("Signed with the key {}", key.kid()));
    Ok(())
}

fn generate(path: &Path) -> Result<SigningKey, Failure> {
    let key = SigningKey::generate()?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path).map_err(|error| {
        Failure::usage(format!("cannot create {}: {error}", path.display()))
            .hint("leave out --generate to sign with a key that exists")
    })?;
    file.write_all(key.to_pem().as_bytes())?;
    Ok(key)
}

pub(super) async fn verify(args: Verify, out: Output) -> Result<(), Failure> {
    let found = args.source.access.find(&args.source.reference, out).await?;
    let pinned = trusted_keys(args.jwks.as_deref(), &args.source.access).await?;
    let mut signature = found.card.verify(&pinned, &KeySet::default());
    // The card's own `jku` is asked only to tell a stranger's signature from a broken one.
    if signature.status == SignatureStatus::UntrustedKey {
        let (http, mut vouched) = (args.source.access.http(Egress::default())?, KeySet::default());
        for url in found.card.key_urls() {
            match tokio::time::timeout(JKU_PATIENCE, fetch_keys(&http, &url)).await {
                Ok(Ok(keys)) => vouched.extend(keys),
                _ => out.note(format_args!("The keys at {:.200} cannot be read", one_line(&url))),
            }
        }
        signature = found.card.verify(&pinned, &vouched);
    }
    out.result(&signature, || {
        out.field("Signature", signature.status);
        signature.form.iter().for_each(|form| out.field("Form", form));
        signature.kid.iter().for_each(|kid| out.field("Key", kid));
        signature.uncovered.iter().for_each(|pointer| out.field("Uncovered", pointer));
    });
    let advice = match signature.status {
        SignatureStatus::Verified => return Ok(()),
        SignatureStatus::Unsigned => "its owner can sign it with `attache card sign`",
        SignatureStatus::UntrustedKey => "give the signer's current public keys with --jwks",
        SignatureStatus::Partial => {
            "the signature leaves out fields that matter; have it signed again"
        }
        _ => {
            "the card has changed since it was signed, or the signature is malformed; have it signed again"
        }
    };
    out.note(format_args!("Hint: {advice}"));
    Err(Failure::reported())
}

/// The keys that `--jwks` names.
pub(crate) async fn trusted_keys(jwks: Option<&str>, access: &Access) -> Result<KeySet, Failure> {
    match jwks {
        Some(url) if url.contains("://") => fetch_keys(&access.http(Egress::default())?, url).await,
        Some(file) => Ok(KeySet::read(&read_file(file.as_ref())?)?),
        None => Ok(KeySet::default()),
    }
}

async fn fetch_keys(http: &Http, address: &str) -> Result<KeySet, Failure> {
    let url = address.parse().map_err(|error| Failure::usage(format!("--jwks: {error}")))?;
    let none = HeaderMap::new();
    let fetched = http.get(&url, &none, &none, Limits::default().card_bytes).await?;
    if !fetched.status.is_success() {
        return Err(Failure::other(format!("{address} answered {}", fetched.status)));
    }
    Ok(KeySet::read(&fetched.body)?)
}
