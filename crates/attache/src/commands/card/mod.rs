//! `attache card`: reads, lints, converts and signs Agent Cards.

mod get;
mod lint;
mod sarif;
mod signatures;

use std::io::Read;

use attache_protocol::card::{self, Form};
use attache_transport::Limits;
use attache_transport::internal::Reference;
use bytes::Bytes;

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
    Lint(lint::Args),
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
    /// A host, a base URL, a card's URL, a card file, or - for standard input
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
        Command::Lint(args) => block_on(lint::run(args, out)),
        Command::Convert { to, source } => block_on(convert(source, to, out)),
        Command::Sign(args) => block_on(signatures::sign(args, out)),
        Command::Verify(args) => block_on(signatures::verify(args, out)),
    }
}

impl Source {
    /// `None` for standard input.
    fn place(&self) -> Result<Option<Reference>, Failure> {
        Ok((self.reference != "-").then(|| self.reference.parse()).transpose()?)
    }

    /// Whatever stands in the card's place, be it a card or not.
    async fn document(&self, out: Output) -> Result<Bytes, Failure> {
        match self.place()? {
            Some(_) => self.access.document(&self.reference, out).await,
            None => standard_input(),
        }
    }

    async fn card(&self, out: Output) -> Result<card::Card, Failure> {
        match self.place()? {
            Some(_) => Ok(self.access.find(&self.reference, out).await?.card),
            None => Ok(card::Card::read(standard_input()?)?),
        }
    }
}

fn standard_input() -> Result<Bytes, Failure> {
    let (mut bytes, limit) = (Vec::new(), Limits::default().card_bytes);
    let read = std::io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes);
    match read.map_err(|error| Failure::usage(format!("standard input cannot be read: {error}")))? {
        0 => Err(Failure::usage("standard input is empty").hint("pipe a card into the command")),
        size if size > limit => Err(Failure::usage(format!(
            "standard input is over {limit} bytes, the limit for a card"
        ))),
        _ => Ok(bytes.into()),
    }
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
