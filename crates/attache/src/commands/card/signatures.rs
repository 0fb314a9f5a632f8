//! The commands that sign a card and verify its signatures.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use attache_protocol::card::{self, Card, Finding, KeySet, Level, SignatureStatus, SigningKey};
use attache_transport::internal::Http;
use attache_transport::{Egress, Limits};
use http::HeaderMap;
use serde_json::{Value, json};
use url::Url;

use super::Source;
use super::lint::describe;
use crate::failure::{self, Failure};
use crate::input::{read_file, utf8};
use crate::output::{Output, one_line};
use crate::remote::Access;

/// Verifiers look at no more than these.
const MAX_SIGNATURES: usize = 16;
const JKU_PATIENCE: Duration = Duration::from_secs(5);

/// Sign a valid card, and print it
#[derive(clap::Args)]
#[command(after_help = "Example:
  attache card sign card.json --key key.pem --generate --jwks-out jwks.json > signed.json
  attache card sign card.json --key env:CARD_KEY > signed.json")]
pub(super) struct Sign {
    /// The private key: PEM or a JWK, in a file or in a variable
    #[arg(long, value_name = "FILE|env:NAME")]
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
    /// Keep the card's earlier signatures that these keys verify [default: keep none]
    #[arg(long, value_name = "FILE|URL")]
    jwks: Option<String>,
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
    refuse_invalid(&card, out)?;
    let others = trusted_keys(args.jwks.as_deref(), &args.source.access).await?;
    let mut json: Value =
        serde_json::from_str(&utf8(card.bytes(), &"the card")?).map_err(Failure::other)?;
    let mut key = private_key(&args.key, args.generate)?;
    if let Some(kid) = args.kid {
        key = key.with_kid(kid);
    }
    let removed = remove_stale_signatures(&mut json, &others, &key.public_keys());
    key.sign(&mut json, args.jku.as_ref().map(Url::as_str))?;
    if let Some(path) = &args.jwks_out {
        if args.key.canonicalize().is_ok_and(|key| path.canonicalize().ok() == Some(key)) {
            return Err(Failure::usage("--jwks-out names the private key's file; choose another"));
        }
        fs::write(path, format!("{:#}\n", json!(key.public_keys())))
            .map_err(|error| Failure::other(format!("cannot write {}: {error}", path.display())))?;
    }
    out.json(&json);
    removed.iter().for_each(|line| out.note(one_line(line)));
    out.note(format_args!("Signed with the key {}", key.kid()));
    Ok(())
}

/// A signature would vouch for the errors, and fixing them would then break it.
fn refuse_invalid(card: &Card, out: Output) -> Result<(), Failure> {
    // Earlier signatures that are malformed are removed.
    let counts = |it: &Finding| it.level == Level::Error && !it.pointer.starts_with("/signatures");
    let errors: Vec<_> = card::lint(card.bytes()).findings.into_iter().filter(counts).collect();
    errors.iter().for_each(|error| out.note(describe(error)));
    let Some(Finding { pointer, message, .. }) = errors.first() else { return Ok(()) };
    let problem = format!("the card is not valid, so it is not signed: {pointer}: {message}");
    Err(Failure::new(failure::CARD_INVALID, problem)
        .hint("fix the errors that `attache card lint` lists"))
}

fn private_key(given: &Path, is_new: bool) -> Result<SigningKey, Failure> {
    let text = given.to_string_lossy();
    // The usual error for a missing file would repeat the key.
    if text.contains("PRIVATE KEY") || text.trim_start().starts_with('{') {
        return Err(
            Failure::usage("--key is given the key itself").hint("give a file, or env:NAME")
        );
    }
    let bytes = match (text.starts_with("env:"), is_new) {
        (true, true) => {
            return Err(
                Failure::usage("--generate cannot set a variable").hint("give --key a file")
            );
        }
        (false, true) => return generate(given),
        (false, false) => read_file(given)?,
        // CI systems that keep a secret on one line write its line breaks as `\n`.
        (true, false) => match attache_gateway::read_secret(&text, Path::new("."))? {
            pem if pem.starts_with('-') => pem.replace("\\n", "\n").into(),
            jwk => jwk.into(),
        },
    };
    Ok(SigningKey::from_pem(&bytes)?)
}

/// Keeps the signatures that `others` verify, but not those of `own`, which is about to sign again.
/// Returns a line on each that was removed and is not simply replaced.
fn remove_stale_signatures(card: &mut Value, others: &KeySet, own: &KeySet) -> Vec<String> {
    let earlier = card.as_object_mut().and_then(|members| members.shift_remove("signatures"));
    let earlier = match earlier {
        Some(Value::Array(list)) => list,
        Some(Value::Null) | None => Vec::new(),
        Some(other) => vec![other],
    };
    let (mut kept, mut removed) = (Vec::new(), Vec::new());
    if earlier.len() > MAX_SIGNATURES {
        removed.push(format!("Removed the signatures after the first {MAX_SIGNATURES}"));
    }
    for (index, signature) in earlier.into_iter().enumerate().take(MAX_SIGNATURES) {
        let mut alone = card.clone();
        alone["signatures"] = json!([signature]);
        let alone = Card::read(alone.to_string());
        let status =
            |keys| alone.as_ref().map(|it| it.verify(keys, &KeySet::default()).status).ok();
        let why = match [status(own), status(others)] {
            [Some(SignatureStatus::Verified | SignatureStatus::Partial), _] => continue,
            [_, Some(SignatureStatus::Verified | SignatureStatus::Partial)] => {
                kept.push(signature);
                continue;
            }
            [Some(SignatureStatus::UntrustedKey), Some(SignatureStatus::UntrustedKey)] => {
                "its key is not at hand; --jwks keeps it if it still verifies"
            }
            _ => "it no longer verifies",
        };
        removed.push(format!("Removed signature {index}: {why}"));
    }
    card["signatures"] = kept.into();
    removed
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
    let card = args.source.card(out).await?;
    let pinned = trusted_keys(args.jwks.as_deref(), &args.source.access).await?;
    let mut signature = card.verify(&pinned, &KeySet::default());
    // The card's own `jku` is asked only to tell a stranger's signature from a broken one.
    if signature.status == SignatureStatus::UntrustedKey {
        let (http, mut vouched) = (args.source.access.http(Egress::default())?, KeySet::default());
        for url in card.key_urls() {
            match tokio::time::timeout(JKU_PATIENCE, fetch_keys(&http, &url)).await {
                Ok(Ok(keys)) => vouched.extend(keys),
                _ => out.note(format_args!("The keys at {:.200} cannot be read", one_line(&url))),
            }
        }
        signature = card.verify(&pinned, &vouched);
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
