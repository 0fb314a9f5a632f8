//! The gateway's storage, on SQLite or PostgreSQL: documents, receipts, tasks and the push outbox.
//!
//! This crate is internal to attache, and its interface may change in any release.
//!
//! A database row for each call would cost more than the rest of the call. So a call's [`Entry`]
//! goes to the `log` in memory, and the `engine` moves the log into the database in batches:
//! receipts into the hash `chain`, tasks and contexts into the rows of `tasks`, and the ids of both
//! into the `index`. What changes less often is written directly: `documents`, `push`, `counters`,
//! `approvals`, `quotas`, `delegations`, `placements`, `sinks` and `tasks::named`. On PostgreSQL a batch
//! goes to the tables of `shared` instead, where gateways need not take turns, and its receipts join
//! the chain afterwards.
//!
//! `lifecycle` opens and closes the store, `maintenance` is its periodic work, `retention` prunes
//! it, and `transfer` copies it. `sql` hides the differences between the two databases, and runs
//! queries on threads of its own. `docs/storage.md` has the guarantees and the formats.

mod approvals;
mod captures;
mod chain;
mod counters;
mod delegations;
mod documents;
mod engine;
mod error;
mod health;
mod index;
mod key_uses;
mod lifecycle;
mod log;
mod maintenance;
mod outbox;
mod panics;
mod placements;
mod push;
mod quotas;
mod receipt;
mod records;
mod retention;
mod sessions;
mod shared;
mod sinks;
mod sql;
mod store;
mod tasks;
mod transfer;

pub use approvals::{Held, HeldBounds};
pub use chain::verify::{Verified, VerifyError, verify_export};
pub use counters::{Counter, Counts, Step, Subject};
pub use delegations::{Delegation, DueCancel};
pub use error::StoreError;
pub use outbox::{Enqueued, OutboxBounds, OutboxEvent};
pub use placements::{Placed, Placement};
pub use quotas::QuotaPeriod;
pub use receipt::*;
pub use records::*;
pub use shared::rates::Granted;
pub use shared::sends::{SendOutcome, SendState, SendTicket};
pub use sinks::{EventSource, SinkCursor, SinkEvent};
pub use store::{Options, Store};
