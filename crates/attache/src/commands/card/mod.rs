//! `attache card`: reads, lints, converts and signs Agent Cards.

mod get;
mod signatures;

use attache_protocol::card::{self, Form, Lint};

pub(super) use signatures::trusted_keys;

use crate::failure::Failure;
use crate::output::{Output, one_line};
use crate::remote::Access;
use crate::runtime::block_on;

/// Read, check, convert and sign Agent Cards
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache card get localhost:7701")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one in a process")]
enum Command {
    Get(get::Args),
    /// List what is wrong with a card, and how to mend it
    #[command(after_help = "Example:\n  attache card lint agent-card.json")]
    Lint(Source),
    /// Write a card in the form of another version
    #[command(
        after_help = "Example:\n  attache card convert old-card.json --to hybrid > card.json"
    )]
    Convert {
        /// The form to write
        #[arg(long, value_name = "FORM")]
        to: Shape,
        #[command(flatten)]
        source: Source,
    },
    Sign(signatures::Sign),
    Verify(signatures::Verify),
}

#[derive(clap::Args)]
struct Source {
    /// A host, a base URL, a card's URL or a card file
    #[arg(value_name = "REF")]
    reference: String,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, clap::ValueEnum)]
enum Shape {
    #[value(name = "1.0")]
    Current,
    #[value(name = "0.3")]
    Older,
    Hybrid,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    match args.command {
        Command::Get(args) => get::run(args, out),
        Command::Lint(source) => block_on(lint(source, out)),
        Command::Convert { to, source } => block_on(convert(source, to, out)),
        Command::Sign(args) => block_on(signatures::sign(args, out)),
        Command::Verify(args) => block_on(signatures::verify(args, out)),
    }
}

impl Source {
    async fn card(&self, out: Output) -> Result<card::Card, Failure> {
        Ok(self.access.find(&self.reference, out).await?.card)
    }
}

async fn lint(source: Source, out: Output) -> Result<(), Failure> {
    let lint = card::lint(&source.access.document(&source.reference, out).await?);
    out.result(&lint, || {
        lint.generation.iter().for_each(|generation| out.field("Generation", generation));
        out.field("Usable", yes_or_no(lint.usable));
        for interface in &lint.interfaces {
            out.field("Interface", format_args!("{} {}", interface.dialect(), interface.url));
        }
        findings(&lint).for_each(|finding| out.line(finding));
        out.field("Findings", lint.findings.len());
    });
    if lint.has_errors() { Err(Failure::reported()) } else { Ok(()) }
}

fn findings(lint: &Lint) -> impl Iterator<Item = String> {
    lint.findings.iter().map(|found| {
        let place = if found.pointer.is_empty() { "the card" } else { &found.pointer };
        let (level, rule, section) = (found.level, found.rule, found.section);
        let head = format!("{level}: {place}: {} ({rule}, §{section})", found.message);
        format!("{}\n  fix: {}", one_line(&head), one_line(&found.fix))
    })
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}

async fn convert(source: Source, to: Shape, out: Output) -> Result<(), Failure> {
    let form = match to {
        Shape::Current => Form::V1_0,
        Shape::Older => Form::V0_3,
        Shape::Hybrid => Form::Hybrid,
    };
    let written = card::convert(&source.card(out).await?, form);
    out.json(&written.json);
    written
        .lost
        .iter()
        .for_each(|pointer| out.note(format_args!("Not carried: {}", one_line(pointer))));
    Ok(())
}
