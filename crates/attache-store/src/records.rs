//! The types that the gateway stores beside receipts, and those that it queries with.
//!
//! A `sealed` field is text that the gateway has encrypted. The store cannot read it.

use attache_protocol::{TaskState, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Receipt;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PageOf{T}")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// The kinds of JSON document, each with its own names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Agent,
    Key,
    Operator,
    /// Documents of which the gateway has one each, such as its policy and its signing key.
    Setting,
    Team,
}

/// One version of an agent's card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CardVersion {
    pub hash: String,
    pub fetched_at: Timestamp,
    /// As it was published.
    pub text: String,
}

/// Who changed an agent, a key or the policy, and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub time: Timestamp,
    pub operator: String,
    /// Such as `agent.add` or `key.revoke`.
    pub action: String,
    pub subject: String,
    pub detail: Option<String>,
    /// The team whose agent, key or operator it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldChange>,
}

/// A setting before and after a change. It is null where it is not set, and a secret is not shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub name: String,
    pub from: serde_json::Value,
    pub to: serde_json::Value,
}

/// Replaces a document that still is `old`. `None` is a document that does not exist.
#[derive(Clone, Debug)]
pub struct Swap {
    pub kind: Kind,
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// Who owns a task, and its state when the gateway last saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskRecord {
    pub agent: String,
    pub id: String,
    pub caller: String,
    /// May be empty.
    pub context_id: String,
    pub state: TaskState,
    /// The agent's own timestamp. It orders lists, and has no effect on retention.
    pub updated: Timestamp,
    /// The agent no longer knows the task, so lists leave it out.
    pub gone: bool,
}

/// Everything that one call stores. It is stored whole or not at all.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// An `open` receipt is replaced by the next one with the same id.
    pub receipt: Option<Box<Receipt>>,
    /// Adds or updates the task, never changing its caller, and gives that caller its context.
    pub task: Option<TaskRecord>,
    /// The context of a direct message, which the receipt's caller then owns at the receipt's agent.
    pub context_id: Option<String>,
    /// Identifies the send that led to `task`, for recognising a retry after a restart.
    pub retry_key: Option<[u8; 16]>,
}

/// A page of one caller's tasks at one agent, latest change first.
#[derive(Clone, Debug, Default)]
pub struct TaskQuery {
    pub agent: String,
    pub caller: String,
    pub context_id: Option<String>,
    /// Any state, if empty.
    pub states: Vec<TaskState>,
    /// Changed at this time or later.
    pub since: Option<Timestamp>,
    /// Only tasks after this `(updated, id)` in descending order. The total ignores it.
    pub after: Option<(Timestamp, String)>,
    pub limit: usize,
}

/// A task at an agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskKey {
    pub agent: String,
    pub task: String,
}

impl TaskKey {
    /// The key in the database. An id may be longer than a database index allows.
    pub(crate) fn digest(&self) -> Vec<u8> {
        crate::index::digest(&self.agent, &self.task)
    }
}

/// A task that is followed, and whose notifications are delivered, by the gateway that leases it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    pub key: TaskKey,
    pub since: Timestamp,
    pub sealed: String,
}

/// A notification that waits for its webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub number: i64,
    pub queued: Timestamp,
    pub sealed: String,
}
