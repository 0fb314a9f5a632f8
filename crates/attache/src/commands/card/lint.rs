//! `attache card lint`: what is wrong with a card, and which clients would refuse it.

use std::path::PathBuf;

use attache_protocol::card::{self, ClientVerdict, Finding, Level, Lint, Wrapped};
use attache_transport::internal::Reference;
use serde::Serialize;

use super::{Source, sarif, yes_or_no};
use crate::failure::Failure;
use crate::output::{Output, one_line};

/// List what is wrong with a card, how to fix it, and which clients would refuse it
#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 1 if there is an error, or with --strict a warning.

Example:
  attache card lint agent-card.json
  attache card lint agent-card.json --strict --sarif lint.sarif")]
pub(super) struct Args {
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Also write the findings as SARIF 2.1.0, for code scanning
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Linted<'a> {
    #[serde(flatten)]
    lint: &'a Lint,
    clients: &'a [ClientVerdict],
    #[serde(skip_serializing_if = "Option::is_none")]
    wrapped_at: Option<&'a str>,
}

pub(super) async fn run(args: Args, out: Output) -> Result<(), Failure> {
    let document = args.source.document(out).await?;
    let place = args.source.place()?;
    let url = if let Some(Reference::Url(url)) = &place { Some(url) } else { None };
    // Clients read these addresses themselves, so a wrapper there is an error.
    let is_agents_own =
        url.is_some_and(|it| it.path() == "/" || it.path().contains("/.well-known/"));
    let wrapped = Wrapped::find(&document).filter(|_| !is_agents_own);
    let (lint, clients) = match &wrapped {
        Some(inner) => (inner.lint(), card::client_verdicts(inner.card.as_bytes(), None)),
        None => (card::lint(&document), card::client_verdicts(&document, url)),
    };
    let clients = if lint.generation.is_some() { &clients[..] } else { &[] };
    if let Some(path) = &args.sarif {
        if matches!(&place, Some(Reference::File(it)) if it.canonicalize().ok() == path.canonicalize().ok())
        {
            return Err(Failure::usage("--sarif names the card's own file; choose another"));
        }
        let log = sarif::log(&lint.findings, &document, place.as_ref());
        std::fs::write(path, format!("{log:#}\n")).map_err(|error| {
            Failure::usage(format!("cannot write {}: {}", path.display(), error.kind()))
                .hint("give --sarif a file in a folder that exists")
        })?;
    }
    let wrapped_at = wrapped.as_ref().map(|inner| &*inner.pointer);
    out.result(&Linted { lint: &lint, clients, wrapped_at }, || show(&lint, clients, out));
    let least = if args.strict { Level::Warning } else { Level::Error };
    if lint.findings.iter().any(|it| it.level <= least) { Err(Failure::reported()) } else { Ok(()) }
}

fn show(lint: &Lint, clients: &[ClientVerdict], out: Output) {
    lint.generation.iter().for_each(|generation| out.field("Generation", generation));
    out.field("Usable", yes_or_no(lint.usable));
    for interface in &lint.interfaces {
        out.field("Interface", format_args!("{} {}", interface.dialect(), interface.url));
    }
    lint.findings.iter().for_each(|finding| out.line(describe(finding)));
    for ClientVerdict { client, refusal, .. } in clients {
        match refusal {
            Some(why) => out.field(client, format_args!("refuses the card: {why}")),
            None => out.field(client, "takes the card"),
        }
    }
    out.field("Findings", lint.findings.len());
}

/// Two lines: the fault and its fix.
pub(super) fn describe(found: &Finding) -> String {
    let place = if found.pointer.is_empty() { "the card" } else { &found.pointer };
    let (level, rule, section) = (found.level, found.rule, found.section);
    let head = format!("{level}: {place}: {} ({rule}, §{section})", found.message);
    format!("{}\n  fix: {}", one_line(&head), one_line(&found.fix))
}
