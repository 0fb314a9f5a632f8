//! The receipt: the record of one call. It holds no message content and no secret.
//!
//! Its JSON is what the `chain` hashes and what an export shows. Old receipts must stay readable, so
//! a new field needs a default.

use std::borrow::Cow;

use attache_protocol::{Dialect, Operation, TaskState, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// A version 7 UUID, made when the call arrived.
    pub id: String,
    /// The first call of the chain, in a call that has a parent.
    // The index expects it directly after `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<String>,
    /// The team of the agent at the time.
    // The index expects these two next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller_team: Option<String>,
    /// The call that this one was made to serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// 1 for a child of the first call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<u32>,
    pub time: Timestamp,
    /// `None` when the caller's credential was refused.
    pub caller: Option<String>,
    /// Whom the caller acted for, where it is an agent that serves an open call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
    pub agent: String,
    pub card_hash: Option<String>,
    /// `None` when the request was too broken to name one.
    pub operation: Option<Cow<'static, str>>,
    /// The MCP tool that was called, where the call was no A2A operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    pub delivery: Delivery,
    pub inbound: Option<Leg>,
    /// `None` when the agent was not called.
    pub upstream: Option<Leg>,
    /// The origin of the replica that the call went to, where the agent has replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    pub compat_mode: CompatMode,
    pub extensions: Vec<String>,
    pub losses: Vec<String>,
    pub task_id: Option<String>,
    /// The agent's id of a task that the gateway named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream_task_id: Option<String>,
    pub context_id: Option<String>,
    pub state: Option<String>,
    pub artifacts: Vec<ArtifactDigest>,
    pub error: Option<Failure>,
    pub duration_ms: f64,
    pub trace_id: Option<String>,
    /// The gateway's own words on what happened, never an agent's or a caller's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The operators' rules that matched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleMatch>,
    /// The operator who approved or denied the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// The protocol's rules that the agent's answer broke.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub violations: Vec<String>,
    /// What the gateway corrected in the agent's answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<String>,
    /// The call has not ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open: bool,
}

impl Receipt {
    pub fn concerns(&self, team: &str) -> bool {
        [&self.team, &self.caller_team].iter().any(|it| it.as_deref() == Some(team))
    }

    /// Whether the call ended in an error, or with a task that had failed or was rejected.
    pub fn has_failed(&self) -> bool {
        let failed = [TaskState::Failed, TaskState::Rejected];
        self.error.is_some() || failed.iter().any(|it| self.state.as_deref() == Some(it.as_str()))
    }

    /// Whether the call sent a message.
    pub fn is_send(&self) -> bool {
        let sends = [Operation::SendMessage, Operation::SendStreamingMessage];
        sends.iter().any(|send| self.operation.as_deref() == Some(send.name()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    #[default]
    Unary,
    Stream,
    Resubscribe,
    Poll,
    Push,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CompatMode {
    #[default]
    #[serde(rename = "native")]
    Native,
    #[serde(rename = "v0.3")]
    V0_3,
}

/// How one side of a call was spoken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Leg {
    pub binding: Cow<'static, str>,
    pub version: Cow<'static, str>,
}

impl From<Dialect> for Leg {
    fn from(dialect: Dialect) -> Self {
        Self {
            binding: Cow::Borrowed(dialect.binding.into()),
            version: Cow::Borrowed(dialect.version.into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ArtifactDigest {
    pub id: String,
    pub sha256: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RuleMatch {
    pub name: String,
    /// `deny`, `approve`, `redact` or `flag`.
    pub action: String,
}

/// An error, and its code on each side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub name: String,
    pub upstream: Option<String>,
    pub inbound: Option<String>,
}

/// A side of the gateway: towards the caller, or towards the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CallSide {
    Inbound,
    Upstream,
}

/// Which receipts to list, newest first. Unset fields match everything.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiptFilter {
    pub agent: Option<String>,
    pub caller: Option<String>,
    pub task: Option<String>,
    /// The id of a chain's first call. That call matches, and all those beneath it.
    pub root: Option<String>,
    /// Calls to this team's agents, and by its callers.
    pub team: Option<String>,
    /// An error's name, or `any`.
    pub error: Option<String>,
    /// Whether the call ended in an error, or with a task that had failed or was rejected.
    pub failed: Option<bool>,
    /// A version that was spoken, such as `0.3`.
    pub version: Option<String>,
    /// Where `version` was spoken. Either side, if unset.
    pub side: Option<CallSide>,
    /// The state in which the call left its task, such as `failed` or `TASK_STATE_FAILED`.
    pub state: Option<String>,
    /// The name of a rule that matched, or `any`.
    pub rule: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// 50 unless given, and at most 1,000.
    pub limit: Option<usize>,
}
