//! Approves, denies and expires the requests that wait.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::*;
use attache_store::{Entry, Held, Receipt, TaskKey};
use attache_transport::Call;
use attache_transport::internal::{Offloadable, is_outage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::send::Approved;
use super::{Envelope, HeldCall, HeldRequest, Summary, find, not_waiting, summary_place};
use crate::audit::{change, notify, of_team};
use crate::backend::{McpClient, ServerRequest};
use crate::call::{CallKind, Calls, InboundCall, Origin};
use crate::mcp::Params;
use crate::problem::{Problem, internal};
use crate::tasks::{NamedTask, Stage};
use crate::telemetry::new_receipt;

const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub id: String,
    /// An approved request is on its way to the agent by now.
    pub approved: bool,
    /// The receipt that names the approver.
    pub receipt_id: String,
}

pub(crate) async fn approve(
    calls: &Arc<Calls>,
    approver: &str,
    id: &str,
) -> Result<Decision, Problem> {
    let (held, HeldCall { request, envelope }) = find(calls, id).await?;
    if held.expires <= Timestamp::now() {
        return expire(calls, &held).await.and(Err(not_waiting(id)));
    }
    // The cancellation of a chain does not reach a tool call, which usually has no task.
    if calls.tasks.store.is_canceled_from_above(&held.receipt).await? {
        let why = "a task above it was canceled";
        reject(calls, &held, None, &format!("The request was not sent: {why}."), why).await?;
        return Err(Problem::conflict(format!("the request is rejected, because {why}")));
    }
    let Summary { receipt, .. } =
        calls.tasks.vault.open(&summary_place(&held.key), &held.summary)?;
    let (call, (taken, is_taken)) = (as_received(&envelope)?, oneshot::channel());
    let Envelope { level, claims, principal, address, .. } = envelope;
    let (notes, approved) = (
        call.notes_only(),
        Approved {
            key: held.key.clone(),
            inbound: receipt.inbound,
            principal,
            approver: approver.into(),
            on_behalf_of: receipt.on_behalf_of,
            address,
            taken: Some(taken).into(),
        },
    );
    let run = calls.run(InboundCall {
        agent: held.key.agent.clone(),
        view: Default::default(),
        identity: calls
            .tasks
            .access
            .caller_now(&held.caller, claims, receipt.caller_team, level)
            .await,
        call,
        origin: Origin::Approved(Box::new(approved)),
        body: None,
        kind: kind_of(request)?,
    });
    let (ended, outcome) = oneshot::channel();
    calls.tasks.background.spawn_call(Offloadable::new(Box::pin(async move {
        drop(ended.send(run.await.map(drop)))
    })));
    if is_taken.await.is_ok() {
        notify_decision(calls, &held, "approved", Some(approver)).await;
        record_decision(calls, approver, "approval.approve", &held, None).await?;
        return Ok(Decision {
            id: id.into(),
            approved: true,
            receipt_id: notes.receipt().unwrap_or_default(),
        });
    }
    let error = outcome
        .await
        .ok()
        .and_then(Result::err)
        .unwrap_or_else(|| internal("the gateway is stopping"));
    if is_outage(&error) || matches!(error.kind(), ErrorKind::RateLimited | ErrorKind::Internal) {
        return Err(Problem::conflict(format!(
            "the request cannot be sent just now, and still waits: {}",
            error.message()
        )));
    }
    let told = format!("The request was approved, but may no longer be sent: {}", error.message());
    reject(
        calls,
        &held,
        Some(approver),
        &told,
        "it was approved, but its caller may no longer send it",
    )
    .await?;
    record_decision(calls, approver, "approval.approve", &held, Some("it was not sent".into()))
        .await?;
    Err(Problem::conflict(format!(
        "the request may no longer be sent, and is rejected: {}",
        error.message()
    )))
}

/// The stages choose again from these headers, by the agent's settings of now.
fn as_received(envelope: &Envelope) -> Result<Call, Error> {
    let (headers, query) = &envelope.headers;
    let mut received = http::HeaderMap::new();
    for (name, value) in headers {
        received.append(
            http::HeaderName::try_from(name).map_err(internal)?,
            value.parse().map_err(internal)?,
        );
    }
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    let call = Call::from_headers(received).with_received_query(query);
    Ok(envelope.extensions.iter().fold(call, Call::with_extension))
}

fn kind_of(request: HeldRequest) -> Result<CallKind, Error> {
    let request = match request {
        HeldRequest::Send { send, streams: true } => Request::SendStreamingMessage(*send),
        HeldRequest::Send { send, .. } => Request::SendMessage(*send),
        HeldRequest::Tool { name, arguments, method, abilities } => {
            let params = Params {
                method,
                name,
                arguments: Some(arguments.try_into()?),
                ..Params::default()
            };
            let client = Arc::new(McpClient::new(abilities, None, None).without_questions());
            let left = Box::pin(std::future::pending());
            return Ok(CallKind::Server(Box::new(ServerRequest {
                asked_as: params.id(),
                params,
                left,
                client,
            })));
        }
    };
    Ok(CallKind::Agent {
        operation: Some(request.operation()),
        request: Ok(request.into()),
        answer_within: None,
    })
}

/// The caller is told `reason`.
pub(crate) async fn deny(
    calls: &Calls,
    approver: &str,
    id: &str,
    reason: Option<String>,
) -> Result<Decision, Problem> {
    let (held, _) = calls.tasks.store.held_request(id).await?.ok_or_else(|| not_waiting(id))?;
    let told = reason.as_ref().map_or("The request was denied.".into(), |reason| {
        format!("The request was denied: {reason}")
    });
    let receipt_id = reject(calls, &held, Some(approver), &told, "it was denied").await?;
    record_decision(calls, approver, "approval.deny", &held, reason).await?;
    Ok(Decision { id: id.into(), approved: false, receipt_id })
}

/// The job that rejects the requests whose time is up.
pub(crate) async fn keep_expiring(calls: Arc<Calls>) {
    loop {
        let mut has_progress = false;
        // These fail only while the store is down, or if someone else has just decided.
        for held in calls.tasks.store.expired_requests().await.unwrap_or_default() {
            has_progress |= expire(&calls, &held).await.is_ok();
        }
        if !has_progress {
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}

async fn expire(calls: &Calls, held: &Held) -> Result<String, Problem> {
    let (told, detail) = match held.expires.unix_millis() {
        0 => (
            "The caller's key was revoked while the request waited.",
            "its caller's key was revoked",
        ),
        _ => (
            "The request expired before anyone approved it.",
            "it expired before anyone approved it",
        ),
    };
    reject(calls, held, None, told, detail).await
}

/// Ends the task, and returns the id of the receipt of that. It fails if the task no longer waits.
async fn reject(
    calls: &Calls,
    held: &Held,
    approver: Option<&str>,
    told: &str,
    detail: &str,
) -> Result<String, Problem> {
    let (tasks, TaskKey { agent, task: id }) = (&calls.tasks, &held.key);
    let rejected = tasks
        .named
        .get(&held.key)
        .await?
        .ok_or_else(|| not_waiting(id))?
        .ended(TaskState::Rejected, told);
    let end = |task: &mut NamedTask| {
        if task.is_held() {
            task.stage = Stage::Kept(Box::new(rejected.clone()));
        }
    };
    if !matches!(tasks.named.update(&held.key, end).await?.stage, Stage::Kept(kept) if *kept == rejected)
    {
        return Err(not_waiting(id));
    }
    let Summary { receipt: first, .. } =
        tasks.vault.open(&summary_place(&held.key), &held.summary)?;
    let Receipt { id: receipt_id, time, .. } = new_receipt(agent, None);
    let receipt = Receipt {
        id: receipt_id.clone(),
        time,
        task_id: Some(id.clone()),
        context_id: Some(rejected.context_id.clone()),
        state: Some(rejected.state().to_string()),
        approver: approver.map(Into::into),
        detail: Some(format!("a request that waited for approval was not sent: {detail}")),
        ..first
    };
    let task = Some(NamedTask::record(&rejected, agent, &held.caller));
    tasks.store.append(Entry { receipt: Some(receipt.into()), task, ..Entry::default() }).await?;
    tasks.wake_followers(&held.key);
    notify_decision(calls, held, if approver.is_some() { "denied" } else { "expired" }, approver)
        .await;
    Ok(receipt_id)
}

async fn notify_decision(calls: &Calls, held: &Held, state: &str, approver: Option<&str>) {
    let Held { key: TaskKey { agent, task }, caller, receipt, .. } = held;
    let event = serde_json::json!({
        "id": task, "agent": agent, "caller": caller, "state": state, "receiptId": receipt, "approver": approver,
    });
    notify(calls.tasks.store.clone(), "approval", event).await;
}

async fn record_decision(
    calls: &Calls,
    approver: &str,
    action: &str,
    held: &Held,
    detail: Option<String>,
) -> Result<(), Problem> {
    let team = calls.agents.registry.get(&held.key.agent).and_then(|entry| entry.spec.team.clone());
    let change = change(approver, action, &held.key.task, detail, Vec::new());
    Ok(calls.tasks.store.record_change(&of_team(team.as_deref(), change)).await?)
}
