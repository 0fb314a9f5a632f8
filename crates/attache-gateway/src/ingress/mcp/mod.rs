//! The MCP server at `/mcp`: the gateway's own tools, and those of the servers in the registry.
//!
//! `endpoint` admits a request, `handler` speaks MCP, and `tools` chooses who answers a call.

mod arguments;
mod content;
mod delegate;
mod endpoint;
mod find;
mod handler;
mod held;
mod report;
mod request;
mod tasks;
mod tools;
mod wait;

pub(super) use endpoint::answer;
pub(super) use handler::Endpoint;
