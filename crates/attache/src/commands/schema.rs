//! `attache schema`: the schemas of the A2A model.

use attache_protocol::schema;

use crate::failure::Failure;
use crate::output::Output;

/// Print a description of A2A 1.0 for other tools
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache schema openapi > a2a.openapi.json")]
pub(crate) struct Args {
    kind: Kind,
}

#[derive(Clone, clap::ValueEnum)]
enum Kind {
    /// A JSON Schema of every message
    Json,
    /// An OpenAPI description of the HTTP+JSON binding
    Openapi,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let description = match args.kind {
        Kind::Json => schema::json_schema(),
        Kind::Openapi => schema::openapi(),
    };
    out.json(&description.to::<serde_json::Value>()?);
    Ok(())
}
