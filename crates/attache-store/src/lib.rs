//! What the gateway keeps: documents, receipts, who owns each task, and the push outbox.
//!
//! This crate is internal to attache, and its interface may change in any release.

mod receipt;
mod records;

pub use receipt::*;
pub use records::*;
