//! `receipts export` and `receipts verify`.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use attache_protocol::card::KeySet;
use attache_store::{Page, verify_export};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::admin::Admin;
use crate::failure::{self, Failure};
use crate::input::{read_file, unreadable};
use crate::output::Output;

const FOLLOW_PAUSE: Duration = Duration::from_secs(1);

/// Following writes one whole export after another, each going on where the last ended.
pub(super) async fn export(
    admin: &Admin,
    mut after: Option<u64>,
    follow: bool,
    out: Output,
) -> Result<(), Failure> {
    let (mut cursor, mut has_begun) = (None, false);
    loop {
        let page: Page<String> =
            match admin.get(&["export"], &json!({"cursor": cursor, "after": after})).await {
                Err(failure) if follow && has_begun && is_passing(&failure) => {
                    out.note(format_args!("Warning: {}; trying again", failure.message));
                    sleep(5 * FOLLOW_PAUSE).await;
                    continue;
                }
                page => page?,
            };
        let has_only_checkpoints = cursor.is_none() && page.items.len() <= 2;
        if !(has_begun && has_only_checkpoints) {
            out.verbatim(
                &page.items.iter().flat_map(|line| [line.as_str(), "\n"]).collect::<String>(),
            );
        }
        (cursor, has_begun) = (page.next, true);
        if cursor.is_none() {
            if !follow {
                return Ok(());
            }
            let end = page.items.last().and_then(|line| serde_json::from_str::<Value>(line).ok());
            let seq = end.and_then(|end| end["checkpoint"]["seq"].as_u64());
            after =
                Some(seq.ok_or_else(|| Failure::other("the export has no closing checkpoint"))?);
            sleep(FOLLOW_PAUSE).await;
        }
    }
}

/// Whether the gateway or its store is only down for a while.
fn is_passing(failure: &Failure) -> bool {
    [failure::UNREACHABLE, failure::TIMEOUT, failure::INTERNAL].contains(&failure.code)
}

pub(super) fn verify(file: &Path, jwks: &Path, out: Output) -> Result<(), Failure> {
    let keys = KeySet::read(&read_file(jwks)?)?;
    let export = File::open(file).map_err(|error| unreadable(&file.display(), &error))?;
    match verify_export(BufReader::new(export), &keys) {
        Ok(found) => {
            let mut result = json!({"verified": true, "receipts": found.receipts, "checkpoints": found.checkpoints});
            let mut start = String::new();
            if found.after > 0 {
                (result["after"], start) =
                    (found.after.into(), format!(", after receipt {}", found.after));
            }
            out.result(&result, || {
                out.field(
                    "Verified",
                    format_args!(
                        "{} receipts under {} signed checkpoints{start}",
                        found.receipts, found.checkpoints
                    ),
                )
            });
            Ok(())
        }
        Err(fault) => {
            let result = json!({"verified": false, "line": fault.line, "problem": fault.problem});
            out.result(&result, || {
                out.field("Not verified", format_args!("line {}: {}", fault.line, fault.problem))
            });
            Err(Failure::reported())
        }
    }
}
