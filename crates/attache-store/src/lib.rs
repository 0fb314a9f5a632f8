//! What the gateway keeps: documents, receipts, who owns each task, and the push outbox.
//!
//! This crate is internal to attache, and its interface may change in any release.
//!
//! An entry goes to the `log` first. From there it moves into the database in bulk: receipts into
//! the blocks of the `chain`, tasks and contexts into `holdings`, and the way to both into the
//! `index`. A row for each call would cost more than the rest of the call. `docs/storage.md` has
//! the formats.

mod chain;
mod counters;
mod documents;
mod engine;
mod error;
mod holdings;
mod index;
mod log;
mod named_tasks;
mod owners;
mod push;
mod receipt;
mod records;
mod sql;
mod store;

mod task_list;
mod transfer;
mod upkeep;

pub use chain::verify::{Verified, VerifyError, verify_export};
pub use counters::{Counter, Counts, Step, Subject};
pub use error::StoreError;
pub use receipt::*;
pub use records::*;
pub use store::{Options, Store};
