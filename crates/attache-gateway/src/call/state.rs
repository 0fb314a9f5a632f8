//! What the stages of a call hand to each other and to its receipt.

use std::sync::Arc;

use attache_store::{Delivery, Entry, Leg, TaskRecord};
use attache_transport::internal::{Progress, Share};

use super::CallResult;
use crate::access::{Caller, Permit};
use crate::response::Findings;
use crate::tasks::{FirstSend, Reservation, Subscriber};

/// What the stages made of a call.
#[allow(clippy::large_enum_variant)]
pub(super) enum Outcome {
    Whole(CallResult),
    /// Its receipt stays open until it ends.
    Stream(Box<Subscriber>),
}

/// What the stages of a call find out, and what they hold until it ends.
#[derive(Default)]
pub(super) struct CallState {
    pub(super) permit: Option<(Permit, Arc<Caller>)>,
    pub(super) body: Option<Arc<Share>>,
    /// The stored record of the task that the request is about.
    pub(super) task: Option<TaskRecord>,
    /// Stored together with the receipt.
    pub(super) entry: Entry,
    pub(super) progress: Progress,
    pub(super) findings: Findings,
    pub(super) delivery: Option<Delivery>,
    /// How an MCP server was spoken to. For an agent, the client notes that in the call.
    pub(super) upstream: Option<Leg>,
    pub(super) upstream_task_id: Option<String>,
    pub(super) detail: Option<String>,
    /// What retries of this send get, once it is stored.
    pub(super) first: Option<(Reservation, FirstSend)>,
    /// How much history the task snapshots of a stream keep.
    pub(super) history: Option<i32>,
}

impl CallState {
    pub(super) fn add_detail(&mut self, more: Option<String>) {
        self.detail = joined(self.detail.take(), more);
    }
}

pub(super) fn joined(first: Option<String>, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first}; {second}"))
}
