//! `agent import`: many agents at once, each with its own result.

mod catalog;
mod sources;

use attache_gateway::{AgentBody, Contract, Tier};
use attache_transport::Egress;
use futures_util::{StreamExt, stream};
use http::Method;
use serde::Serialize;
use serde_json::json;

use self::sources::Reader;
use crate::admin::Admin;
use crate::failure::Failure;
use crate::input::Secret;
use crate::output::{Output, one_line, word};

const AT_ONCE: usize = 8;

/// Register every agent in an AI Catalog, a folder of cards or a list of URLs
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache agent import https://agents.example\n  attache agent import cards/ --dry-run\n  attache agent import urls.txt"
)]
pub(super) struct Args {
    /// A catalog's URL, host or file; a folder of cards; or a file with one URL a line (- for standard input)
    source: String,
    /// Read and check each entry as the real run would, and add nothing
    #[arg(long)]
    dry_run: bool,
    /// A token for the catalog, which also becomes the credential of the entries at its origin; or @FILE
    #[arg(long, value_name = "TOKEN")]
    bearer: Option<Secret>,
    /// A private network from which nested catalogs may be read (repeatable)
    #[arg(long, value_name = "CIDR")]
    allow_net: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::commands) enum Fate {
    Added,
    /// Only in a dry run.
    Found,
    Exists,
    Skipped,
    Failed,
}

/// One entry of an import, or why it is not added.
pub(in crate::commands) struct Candidate {
    /// How the source names it.
    pub(in crate::commands) source: String,
    /// The name that its publisher or its user has given it.
    pub(in crate::commands) name: Option<String>,
    pub(in crate::commands) spec: Result<AgentBody, (Fate, String)>,
}

#[derive(Serialize)]
struct Row {
    source: String,
    result: Fate,
    name: Option<String>,
    tier: Option<Tier>,
    detail: Option<String>,
}

#[derive(Serialize)]
struct Named<'a> {
    name: Option<&'a str>,
    #[serde(flatten)]
    spec: AgentBody,
}

pub(super) async fn run(args: Args, admin: &Admin, out: Output) -> Result<(), Failure> {
    // A gateway that cannot be used is one failure, and not one for each entry.
    admin.list::<Contract>(&["agents"], &json!({}), 1).await?;
    let egress = args
        .allow_net
        .iter()
        .try_fold(Egress::public_only(), |egress, net| egress.allow_net(net))?;
    let candidates = Reader::read(&args.source, egress, args.bearer, out).await?;
    add_all(candidates, "", args.dry_run, admin, out).await
}

/// Prints the result of each, and fails if one has failed. `settings` is what only the settings file can take.
pub(in crate::commands) async fn add_all(
    candidates: Vec<Candidate>,
    settings: &str,
    dry_run: bool,
    admin: &Admin,
    out: Output,
) -> Result<(), Failure> {
    let (total, mut done) = (candidates.len(), 0);
    let adding = stream::iter(candidates.into_iter().enumerate())
        .map(async |(index, candidate)| (index, add(candidate, dry_run, admin).await));
    let noted = adding.buffer_unordered(AT_ONCE).inspect(|(_, row)| {
        done += 1;
        out.note(one_line(&format!("[{done}/{total}] {} {}", word(&row.result), row.source)));
    });
    let mut rows: Vec<_> = noted.collect().await;
    rows.sort_by_key(|(index, _)| *index);
    let mut rows: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
    number_equal_names(&mut rows);
    let count = |fate| rows.iter().filter(|row| row.result == fate).count();
    let [added, exists, skipped, failed] =
        [Fate::Added, Fate::Exists, Fate::Skipped, Fate::Failed].map(count);
    let mut result = json!({"added": added, "exists": exists, "skipped": skipped, "failed": failed, "results": rows});
    if !settings.is_empty() {
        result["settings"] = settings.into();
    }
    out.result(&result, || {
        let cells = rows
            .iter()
            .map(|row| [word(&row.result), word(&row.name), word(&row.tier), row.source.clone()]);
        out.table(["RESULT", "NAME", "TIER", "SOURCE"], cells, "The source lists nothing.");
        for row in &rows {
            row.detail.iter().for_each(|detail| out.field(&row.source, detail));
        }
        if !settings.is_empty() {
            out.line("");
            out.line("# For the settings file of `attache serve`:");
            settings.lines().for_each(|line| out.line(line));
        }
    });
    let new = if dry_run {
        format!("{} would be added", count(Fate::Found))
    } else {
        format!("{added} added")
    };
    out.note(format_args!("{new}, {exists} there already, {skipped} skipped, {failed} failed"));
    if failed > 0 { Err(Failure::reported()) } else { Ok(()) }
}

/// A dry run stores nothing, so the gateway cannot see that two entries would take one name.
fn number_equal_names(rows: &mut [Row]) {
    let mut taken = std::collections::HashSet::new();
    for name in rows.iter_mut().filter_map(|row| row.name.as_mut()) {
        let others = (2..).map(|number| format!("{name:.58}-{number}"));
        let free = [name.clone()].into_iter().chain(others).find(|name| taken.insert(name.clone()));
        *name = free.unwrap_or_default();
    }
}

async fn add(Candidate { source, name, spec }: Candidate, dry_run: bool, admin: &Admin) -> Row {
    let row =
        |result, detail| Row { source: source.clone(), result, name: None, tier: None, detail };
    let (query, success) = (
        json!({"dryRun": dry_run.then_some(true)}),
        if dry_run { Fate::Found } else { Fate::Added },
    );
    match spec {
        Err((fate, reason)) => row(fate, Some(reason)),
        Ok(spec) => {
            match admin
                .call::<Contract>(
                    Method::POST,
                    &["agents"],
                    &query,
                    &Named { name: name.as_deref(), spec },
                )
                .await
            {
                Ok(added) => Row { name: Some(added.name), tier: added.tier, ..row(success, None) },
                Err(failure) if failure.code == "ConflictError" => {
                    row(Fate::Exists, Some(failure.message))
                }
                Err(failure) => row(Fate::Failed, Some(failure.message)),
            }
        }
    }
}
