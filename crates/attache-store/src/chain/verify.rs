//! Checks an export offline, with only the gateway's public keys. `attache receipts verify` runs this.

use std::io::{BufRead, Read};

use attache_protocol::card::KeySet;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Serialize;

use super::export::{Checkpoint, FORMAT, Role, Signed, ending};
use super::{Hash, link, to_hash};

const MAX_LINE_BYTES: u64 = 64 << 20;

/// What a valid export holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Verified {
    pub receipts: u64,
    pub checkpoints: u64,
    /// How many receipts came before the first, which were pruned or not asked for.
    pub after: i64,
}

/// The first thing that is wrong with an export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct VerifyError {
    /// Counted from 1.
    pub line: u64,
    pub problem: String,
}

#[derive(Default)]
struct Verifier {
    counts: Verified,
    seq: i64,
    chain: Hash,
    /// The line of the last checkpoint.
    signed_line: u64,
    ended: bool,
}

/// Checks that an export is whole, in order, unchanged, and signed by one of `keys`.
pub fn verify_export(mut export: impl BufRead, keys: &KeySet) -> Result<Verified, VerifyError> {
    let mut verifier = Verifier::default();
    let (mut text, mut line) = (String::new(), 0);
    loop {
        line += 1;
        text.clear();
        let at = |problem: String| VerifyError { line, problem };
        let read = export.by_ref().take(MAX_LINE_BYTES).read_line(&mut text).map_err(|error| {
            at(format!("it cannot be read ({error}); an export is a file of UTF-8 text"))
        })?;
        match read as u64 {
            0 if verifier.ended => return Ok(verifier.counts),
            0 if verifier.signed_line == 0 => return Err(at("the file is empty".into())),
            0 => return Err(at("the closing checkpoint is missing: the end was cut off".into())),
            MAX_LINE_BYTES => return Err(at("it is over 64 MiB, so it is no receipt".into())),
            _ => {}
        }
        let content = text.trim_start_matches('\u{feff}').trim_ascii();
        if !content.is_empty() {
            verifier.line(content, line, keys).map_err(at)?;
        }
    }
}

impl Verifier {
    fn line(&mut self, text: &str, line: u64, keys: &KeySet) -> Result<(), String> {
        if text.starts_with(r#"{"checkpoint":"#) {
            self.checkpoint(text, keys)?;
            self.signed_line = line;
            Ok(())
        } else if self.ended {
            Err(AFTER_END.into())
        } else if self.signed_line == 0 {
            Err(NO_START.into())
        } else {
            self.receipt(text)
        }
    }

    fn receipt(&mut self, text: &str) -> Result<(), String> {
        const MALFORMED: &str = "it is neither a receipt nor a checkpoint as attache writes them: \
            it was edited, reformatted or cut short";
        let (body, rest) = text.rsplit_once(r#","seq":"#).ok_or(MALFORMED)?;
        let seq = rest.split_once(',').and_then(|(seq, _)| seq.parse::<i64>().ok());
        let (seq, expected) = (seq.ok_or(MALFORMED)?, self.seq.saturating_add(1));
        if seq != expected {
            return Err(format!(
                "receipt {seq} stands where {expected} belongs: receipts were removed or reordered"
            ));
        }
        (self.seq, self.chain) = (seq, link(&self.chain, [body, "}"].concat().as_bytes()));
        if text[body.len()..] != ending(seq, &self.chain) {
            return Err(format!("receipt {seq} does not match its hash: it was edited"));
        }
        self.counts.receipts += 1;
        Ok(())
    }

    fn checkpoint(&mut self, text: &str, keys: &KeySet) -> Result<(), String> {
        let malformed = |error| format!("the checkpoint was edited or cut short ({error})");
        let signed: Signed = serde_json::from_str(text).map_err(malformed)?;
        let payload = signed.checkpoint.get();
        if serde_json::from_str::<serde_json::Value>(payload).map_err(malformed)?["format"]
            != FORMAT
        {
            return Err(format!("the format is not {FORMAT}; verify it with a newer attache"));
        }
        let input = format!("{}.{}", signed.protected, URL_SAFE_NO_PAD.encode(payload));
        let signature = URL_SAFE_NO_PAD.decode(&signed.signature).unwrap_or_default();
        if !keys.verify_jws(&signed.protected, input.as_bytes(), &signature) {
            return Err(
                "none of the given keys signed this checkpoint: it was edited, or the keys \
                are not this gateway's"
                    .into(),
            );
        }
        let Checkpoint { role, seq, chain, .. } =
            serde_json::from_str(payload).map_err(malformed)?;
        let chain = to_hash(&hex::decode(chain).unwrap_or_default());
        match (role, self.signed_line) {
            (Role::Start, 0) => (self.seq, self.counts.after, self.chain) = (seq, seq, chain),
            // Exports that go on from each other may be in one file.
            (Role::Start, _) if self.ended && (seq, chain) == (self.seq, self.chain) => {
                self.ended = false
            }
            (Role::Start, _) if self.ended => {
                return Err(format!(
                    "it follows the closing checkpoint, and begins an export after receipt {seq}, not {}: a part is missing or repeated",
                    self.seq
                ));
            }
            _ if self.ended => return Err(AFTER_END.into()),
            (Role::Start, _) => return Err("a second export starts inside this one".into()),
            (_, 0) => return Err(NO_START.into()),
            _ if seq != self.seq => {
                return Err(format!(
                    "this checkpoint belongs after receipt {seq}, not {}: receipts were removed \
                     or reordered",
                    self.seq
                ));
            }
            (_, since) if chain != self.chain => {
                return Err(format!(
                    "the receipts since line {since} are not those that were signed: they were \
                     edited and their hashes made again"
                ));
            }
            _ => self.ended = role == Role::End,
        }
        self.counts.checkpoints += 1;
        Ok(())
    }
}

const AFTER_END: &str = "it follows the closing checkpoint, so it was added or moved";
const NO_START: &str = "the opening checkpoint is missing: the start was cut off, or this is not an export of receipts";
