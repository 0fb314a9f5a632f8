//! The MCP server at `/mcp`: the gateway's own tools, and all that the servers in the registry offer.
//!
//! `endpoint` admits an HTTP request, `methods` chooses who answers a message in it, and `reply` sends the
//! answer. `questions` takes a server's or an agent's question to the client and back.

mod agent_question;
mod arguments;
mod changes;
mod content;
mod delegate;
mod endpoint;
mod find;
mod held;
mod lists;
mod login;
mod methods;
mod questions;
mod relay;
mod reply;
mod report;
mod request;
mod revision;
mod table;
mod tasks;
mod tools;
mod wait;

pub(super) use endpoint::{Endpoint, answer};
pub(super) use login::{METADATA_PATH, metadata};
