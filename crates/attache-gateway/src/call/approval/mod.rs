//! Requests that wait for a person: what is stored of them, and what an approver sees.
//!
//! `hold` takes the place of the backend when a rule asks for approval. `decide` makes the call
//! again once it is approved, through all the stages, and there `send` takes the backend's place.

mod decide;
pub(super) mod hold;
pub(super) mod send;

use std::sync::Arc;

use attache_protocol::{Error, Json, SendMessageRequest, Timestamp};
use attache_store::{Held, Page, Receipt, TaskKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use decide::Decision;
pub(crate) use decide::{approve, deny, keep_expiring};

use super::Calls;
use crate::backend::{Forwarded, Principal};
use crate::problem::Problem;
use crate::settings::Disclosure;
use crate::vault::Vault;

/// A request that waits for approval.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// Also the id of the task that the caller was given.
    pub id: String,
    pub agent: String,
    pub caller: String,
    pub on_behalf_of: Option<String>,
    /// The agent's team, whose approvers decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    pub operation: String,
    pub tool: Option<String>,
    /// Those that ask for the approval.
    pub rules: Vec<Reason>,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub receipt_id: String,
    /// What the agent would get: a send's parameters, or a tool's arguments. A list leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub request: Option<Json>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    pub name: String,
    pub message: Option<String>,
}

/// The small part of what is stored, which lists read.
#[derive(Serialize, Deserialize)]
struct Summary {
    /// The receipt of the call that was held, as it began.
    receipt: Receipt,
    rules: Vec<Reason>,
}

/// What it takes to make the call again.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct HeldCall {
    request: HeldRequest,
    envelope: Envelope,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum HeldRequest {
    Send {
        send: Box<SendMessageRequest>,
        streams: bool,
    },
    Tool {
        name: String,
        arguments: Json,
        #[serde(default)]
        method: crate::mcp::Method,
    },
}

/// Who asked, and the headers that the agent would have got.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    level: Disclosure,
    claims: Option<Arc<Value>>,
    principal: Option<Arc<Principal>>,
    headers: Forwarded,
    extensions: Vec<String>,
    /// The approval, and the credentials among the headers, are for this address only.
    address: String,
}

fn summary_place(key: &TaskKey) -> String {
    format!("approval {}/{}", key.agent, key.task)
}

fn request_place(key: &TaskKey) -> String {
    format!("held request {}/{}", key.agent, key.task)
}

fn describe(vault: &Vault, held: Held) -> Result<Approval, Error> {
    let Summary { receipt, rules } = vault.open(&summary_place(&held.key), &held.summary)?;
    Ok(Approval {
        id: held.key.task,
        agent: held.key.agent,
        caller: held.caller,
        on_behalf_of: receipt.on_behalf_of,
        team: receipt.team,
        operation: receipt.operation.unwrap_or_default().into(),
        tool: receipt.tool,
        rules,
        created: receipt.time,
        expires: held.expires,
        receipt_id: held.receipt,
        request: None,
    })
}

/// With a team, only the requests to its agents.
pub(crate) async fn list(
    calls: &Calls,
    team: Option<&str>,
    mut cursor: Option<String>,
    limit: usize,
) -> Result<Page<Approval>, Problem> {
    let mut found = Vec::<Approval>::new();
    loop {
        let Page { items, next } =
            calls.tasks.store.held_requests(cursor.as_deref(), limit + 1).await?;
        for held in items {
            found.extend(
                Some(describe(&calls.tasks.vault, held)?)
                    .filter(|it| team.is_none() || it.team.as_deref() == team),
            );
        }
        cursor = next;
        if found.len() > limit || cursor.is_none() {
            let next = (found.len() > limit).then(|| found[limit - 1].receipt_id.clone());
            found.truncate(limit);
            return Ok(Page { items: found, next });
        }
    }
}

/// Fails as for a request that does not exist, unless it is to an agent of the team.
pub(crate) async fn require_team(calls: &Calls, id: &str, team: &str) -> Result<(), Problem> {
    let (held, _) = calls.tasks.store.held_request(id).await?.ok_or_else(|| not_waiting(id))?;
    if describe(&calls.tasks.vault, held)?.team.as_deref() == Some(team) {
        Ok(())
    } else {
        Err(not_waiting(id))
    }
}

pub(crate) async fn show(calls: &Calls, id: &str) -> Result<Approval, Problem> {
    let (held, call) = find(calls, id).await?;
    let request = match call.request {
        HeldRequest::Tool { arguments, .. } => arguments,
        HeldRequest::Send { mut send, .. } => {
            // A webhook's address and secrets are the caller's own.
            send.configuration.iter_mut().for_each(|it| it.task_push_notification_config = None);
            Json::new(&send)?
        }
    };
    Ok(Approval { request: Some(request), ..describe(&calls.tasks.vault, held)? })
}

async fn find(calls: &Calls, id: &str) -> Result<(Held, HeldCall), Problem> {
    let (held, sealed) =
        calls.tasks.store.held_request(id).await?.ok_or_else(|| not_waiting(id))?;
    let call = calls.tasks.vault.open(&request_place(&held.key), &sealed)?;
    Ok((held, call))
}

fn not_waiting(id: &str) -> Problem {
    let message = format!(
        "no request waits under the id {:?}; it may have been decided or canceled, or have expired",
        format!("{id:.100}")
    );
    Problem { message, ..Problem::not_found("approval", "") }
}
