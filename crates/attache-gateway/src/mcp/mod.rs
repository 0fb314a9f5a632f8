//! MCP in both directions: the tools that `/mcp` offers, and the servers in the registry.

mod arguments;
mod content;
mod delegate;
mod find;
mod handler;
mod progress;
mod report;
mod tasks;
mod tools;
mod upstream;
mod wait;

use attache_store::Leg;
use rmcp::model::{Implementation, ProtocolVersion};

pub(crate) use handler::{Endpoint, Visitor};
pub(crate) use progress::Reporter;
pub(crate) use upstream::{Listing, Server};

/// One side of a call, as a receipt names it.
pub(crate) fn leg(revision: &ProtocolVersion) -> Leg {
    // A peer's own words must not get into receipts and metrics.
    let known = ProtocolVersion::KNOWN_VERSIONS.iter().find(|known| *known == revision);
    Leg { binding: "MCP".into(), version: known.map_or("other", |known| known.as_str()).into() }
}

fn implementation() -> Implementation {
    Implementation::new("attache", env!("CARGO_PKG_VERSION"))
}
