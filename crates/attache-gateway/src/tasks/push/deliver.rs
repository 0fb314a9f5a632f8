//! Takes a webhook's notifications out of the outbox, in order, each until it is accepted.

use std::time::{Duration, Instant};

use attache_protocol::*;
use attache_store::{Failure, Leg, Receipt, TaskKey, TaskRecord};
use attache_transport::Call;
use attache_transport::internal::{Backoff, Holder, Http, basic_authorization};
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::Notifier;
use super::webhooks::Webhook;
use crate::problem::{internal, store_failed};
use crate::settings::ago;
use crate::tasks::Subscriber;
use crate::telemetry::compat_mode;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_mins(5));

/// A notification as it is stored, sealed, with what its receipts need.
#[derive(Serialize, Deserialize)]
pub(super) struct OutboxEntry {
    body: Json,
    caller: String,
    context_id: String,
    state: String,
    upstream: Option<Dialect>,
    losses: Vec<String>,
    #[serde(default)]
    repairs: Vec<String>,
    #[serde(default)]
    upstream_task_id: Option<String>,
    #[serde(default)]
    rules: Vec<attache_store::RuleMatch>,
}

impl OutboxEntry {
    pub(super) fn new(version: Version, payload: &Response, subscriber: &Subscriber) -> Self {
        let Subscriber { session, progress, findings, .. } = subscriber;
        let (dialect, mut body, mut losses) =
            (Dialect::new(Binding::JsonRpc, version), Vec::new(), codec::Losses::default());
        codec::write_response(dialect, payload, &mut body);
        codec::response_losses(dialect, payload, &mut losses);
        Self {
            body: serde_json::from_slice(&body).unwrap_or_default(),
            caller: session.caller().into(),
            context_id: progress.context_id.clone(),
            state: progress.state.to_string(),
            upstream: session.call().dialect_used(),
            repairs: findings.repairs.names(),
            rules: findings.matches().map(|matches| matches.listed()).unwrap_or_default(),
            upstream_task_id: session.upstream_task_id(&progress.task_id),
            losses: losses.as_slice().to_vec(),
        }
    }

    /// For a payload that was made from the gateway's own record, with no word from the agent.
    pub(super) fn of_record(version: Version, payload: &Response, task: &TaskRecord) -> Self {
        let mut body = Vec::new();
        codec::write_response(Dialect::new(Binding::JsonRpc, version), payload, &mut body);
        Self {
            body: serde_json::from_slice(&body).unwrap_or_default(),
            caller: task.caller.clone(),
            context_id: task.context_id.clone(),
            state: task.state.to_string(),
            upstream: None,
            repairs: Vec::new(),
            rules: Vec::new(),
            upstream_task_id: None,
            losses: Vec::new(),
        }
    }
}

/// Fails on a token or credential that cannot be a header, so it also checks a new config.
pub(super) fn headers(
    config: &TaskPushNotificationConfig,
    version: Version,
) -> Result<HeaderMap, Error> {
    let media_type =
        if version == Version::V0_3 { "application/json" } else { "application/a2a+json" };
    let mut call = Call::default().with_header("content-type", media_type)?;
    if !config.token.is_empty() {
        call = call.with_header("x-a2a-notification-token", &config.token)?;
    }
    if let Some(given) =
        config.authentication.as_ref().filter(|given| !given.credentials.is_empty())
    {
        call = call.with_header(
            "authorization",
            format!("{} {}", given.scheme, given.credentials).trim(),
        )?;
    }
    let mut headers = std::mem::take(call.outgoing().0);
    if let Some(basic) = config.url.parse().ok().as_ref().and_then(basic_authorization) {
        headers.entry(http::header::AUTHORIZATION).or_insert(basic);
    }
    Ok(headers)
}

/// Returns when the webhook has nothing waiting, or has been deleted.
pub(super) async fn deliver_all(notifier: &Notifier, key: &TaskKey, id: &str) -> Result<(), Error> {
    let (store, webhooks, mut backoff) = (&notifier.tasks.store, &notifier.tasks.webhooks, RETRIES);
    while let Some(notification) = store.next_notification(key, id).await.map_err(store_failed)? {
        let Some(webhook) = webhooks.of_task(key).await?.into_iter().find(|it| it.config.id == id)
        else {
            break;
        };
        let queued: OutboxEntry = webhooks.open(key, &notification.sealed)?;
        // A revocation looks only at open tasks, and one that has ended may still have an outbox.
        if notifier.tasks.access.is_revoked(&queued.caller).await? {
            return webhooks.remove_all(key).await;
        }
        // A webhook that hangs holds a connection, so a delivery counts as one of its caller's calls.
        let Ok(claim) = notifier.tasks.capacity.admit_caller(Holder::named(&queued.caller)) else {
            tokio::time::sleep(backoff.next_pause()).await;
            continue;
        };
        let (mut receipt, started) = (notifier.new_receipt(key, &queued.caller), Instant::now());
        let outcome = post(&notifier.http, &webhook, &queued.body).await;
        drop(claim);
        let time_limit = notifier.give_up_after;
        let is_done = outcome.is_ok() || notification.queued < ago(time_limit.0);

        receipt.inbound = Some(Leg::from(Dialect::new(Binding::HttpJson, webhook.version)));
        receipt.upstream = queued.upstream.map(Into::into);
        receipt.compat_mode = compat_mode([&receipt.inbound, &receipt.upstream]);
        (receipt.context_id, receipt.state, receipt.losses) =
            (Some(queued.context_id), Some(queued.state), queued.losses);
        (receipt.repairs, receipt.upstream_task_id) = (queued.repairs, queued.upstream_task_id);
        receipt.rules = queued.rules;
        receipt.duration_ms = started.elapsed().as_micros() as f64 / 1000.0;
        if let Err(error) = outcome {
            let next = if is_done {
                format!("gave up after {time_limit}")
            } else {
                "it will be tried again".into()
            };
            receipt.detail = Some(format!("{}; {next}", error.message()));
            receipt.error = Some(Failure {
                name: "PushDeliveryError".into(),
                upstream: None,
                inbound: error.received_as().map(Into::into),
            });
        }
        notifier.store_receipt(receipt).await?;
        if is_done {
            store.remove_notification(notification.number).await.map_err(store_failed)?;
            backoff.reset();
        } else {
            tokio::time::sleep(backoff.next_pause().min(time_limit.0)).await;
        }
    }
    Ok(())
}

/// Redirects are not followed, so the credentials reach the address that the caller gave and no other.
async fn post(http: &Http, webhook: &Webhook, body: &Json) -> Result<(), Error> {
    let url = webhook.config.url.parse().map_err(internal)?;
    let headers = headers(&webhook.config, webhook.version)?;
    let status = http
        .exchange(http::Method::POST, &url, headers, body.as_str().to_owned().into(), 1 << 20)
        .await?
        .status;
    if status.is_success() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unavailable, format!("the webhook answered {status}"))
        .with_received_as(status.as_str()))
}

/// Leaves a receipt that says why notifications have stopped.
pub(super) async fn report(
    notifier: &Notifier,
    key: &TaskKey,
    caller: &str,
    error: &Error,
    detail: &str,
) -> Result<(), Error> {
    let failure = Failure {
        name: error.kind().name().into(),
        upstream: error.received_as().map(Into::into),
        inbound: None,
    };
    let (error, detail) = (Some(failure), Some(detail.into()));
    notifier.store_receipt(Receipt { error, detail, ..notifier.new_receipt(key, caller) }).await
}
