//! Takes a webhook's notifications out of the outbox, in order, each until it is accepted.

use std::time::{Duration, Instant};

use attache_protocol::*;
use attache_store::{Delivery, Entry, Failure, Leg, Receipt, TaskKey};
use attache_transport::Call;
use attache_transport::internal::Progress;
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::{Webhook, place};
use crate::Gateway;
use crate::gateway::ago;
use crate::pipeline::{compat_mode, new_receipt};
use crate::problem::{internal, store_failed};

const OPERATION: &str = "PushNotification";
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// A notification as it is stored, sealed, with what its receipts need.
#[derive(Serialize, Deserialize)]
pub(super) struct Letter {
    body: Json,
    caller: String,
    context_id: String,
    state: String,
    upstream: Option<Dialect>,
    losses: Vec<String>,
}

impl Letter {
    pub(super) fn new(
        caller: &str,
        version: Version,
        payload: &Response,
        progress: &Progress,
        upstream: Option<Dialect>,
    ) -> Self {
        let (dialect, mut body, mut losses) =
            (Dialect::new(Binding::JsonRpc, version), Vec::new(), codec::Losses::default());
        codec::write_response(dialect, payload, &mut body);
        codec::response_losses(dialect, payload, &mut losses);
        Self {
            body: serde_json::from_slice(&body).unwrap_or_default(),
            caller: caller.into(),
            context_id: progress.context_id.clone(),
            state: progress.state.to_string(),
            upstream,
            losses: losses.as_slice().to_vec(),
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
    Ok(std::mem::take(call.outgoing().0))
}

/// Returns when the webhook has nothing waiting, or has been deleted.
pub(super) async fn courier(gateway: &Gateway, key: &TaskKey, id: &str) -> Result<(), Error> {
    let mut pause = FIRST_PAUSE;
    while let Some(notification) =
        gateway.store.next_notification(key, id).await.map_err(store_failed)?
    {
        let Some(webhook) =
            gateway.webhooks(key).await?.into_iter().find(|webhook| webhook.config.id == id)
        else {
            break;
        };
        let letter: Letter = gateway.vault.open(&place(key), &notification.sealed)?;
        let (mut receipt, started) = (push_receipt(gateway, key, &letter.caller), Instant::now());
        let outcome = post(gateway, &webhook, &letter.body).await;
        let patience = gateway.settings.push_give_up;
        let is_done = outcome.is_ok() || notification.queued < ago(patience.0);

        receipt.inbound = Some(Leg::from(Dialect::new(Binding::HttpJson, webhook.version)));
        receipt.upstream = letter.upstream.map(Into::into);
        receipt.compat_mode = compat_mode([&receipt.inbound, &receipt.upstream]);
        (receipt.context_id, receipt.state, receipt.losses) =
            (Some(letter.context_id), Some(letter.state), letter.losses);
        receipt.duration_ms = started.elapsed().as_micros() as f64 / 1000.0;
        if let Err(error) = outcome {
            let next = if is_done {
                format!("gave up after {patience}")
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
        store(gateway, receipt).await?;
        if is_done {
            gateway.store.remove_notification(notification.number).await.map_err(store_failed)?;
            pause = FIRST_PAUSE;
        } else {
            tokio::time::sleep(pause.min(patience.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
    Ok(())
}

/// Redirects are not followed, so the credentials reach the address that the caller gave and no other.
async fn post(gateway: &Gateway, webhook: &Webhook, body: &Json) -> Result<(), Error> {
    let url = webhook.config.url.parse().map_err(internal)?;
    let headers = headers(&webhook.config, webhook.version)?;
    let status = gateway
        .http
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
    gateway: &Gateway,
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
    store(
        gateway,
        Receipt {
            error: Some(failure),
            detail: Some(detail.into()),
            ..push_receipt(gateway, key, caller)
        },
    )
    .await
}

fn push_receipt(gateway: &Gateway, key: &TaskKey, caller: &str) -> Receipt {
    Receipt {
        card_hash: gateway.card_hash(&key.agent),
        operation: Some(OPERATION.into()),
        delivery: Delivery::Push,
        task_id: Some(key.task.clone()),
        ..new_receipt(&key.agent, Some(caller))
    }
}

async fn store(gateway: &Gateway, receipt: Receipt) -> Result<(), Error> {
    gateway.observe_end(&receipt, None);
    gateway
        .store
        .append(Entry { receipt: Some(receipt), ..Entry::default() })
        .await
        .map_err(store_failed)
}
