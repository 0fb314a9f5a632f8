//! Captured calls in the store: encrypted, and there only while their agent has capture on.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, Timestamp};
use attache_store::{Receipt, StoreError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::Calls;
use crate::problem::{Problem, store_failed};
use crate::settings::ago;
use crate::tasks::Tasks;

/// Also how long a capture is safe from a gateway that has not yet heard that capture is on.
const DELETE_EVERY: Duration = Duration::from_secs(5);

/// What was said in a call, on both sides of the gateway.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CapturedCall {
    /// When it is deleted.
    pub expires: Option<Timestamp>,
    /// Some text was over its limit, and is cut off.
    pub truncated: bool,
    /// Repeats the call, if it was a send.
    pub command: Option<String>,
    pub inbound: CapturedSide,
    /// `None` if nothing was sent to the agent.
    pub upstream: Option<CapturedSide>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapturedSide {
    pub dialect: String,
    /// `None` if it was refused before a rule that reads content had let it through.
    pub request: Option<String>,
    pub responses: Vec<String>,
    /// A rule may take something out of them, so they are not kept as the agent sent them.
    pub responses_omitted: bool,
}

fn place(receipt: &str) -> String {
    format!("capture {receipt}")
}

pub(super) async fn add(
    tasks: &Tasks,
    agent: &str,
    receipt: &str,
    captured: &CapturedCall,
) -> Result<(), Error> {
    let sealed = tasks.vault.seal(&place(receipt), captured)?;
    tasks.store.add_capture(agent.into(), receipt.into(), sealed).await.map_err(store_failed)
}

fn capture_until(calls: &Calls, agent: &str) -> Option<Timestamp> {
    calls.agents.registry.get(agent)?.spec.capture_until()
}

pub(crate) async fn read_capture(
    calls: &Calls,
    receipt: &Receipt,
) -> Result<Option<CapturedCall>, Problem> {
    let expires = capture_until(calls, &receipt.agent);
    let Some(sealed) = calls.tasks.store.capture(&receipt.id).await?.filter(|_| expires.is_some())
    else {
        return Ok(None);
    };
    Ok(Some(CapturedCall { expires, ..calls.tasks.vault.open(&place(&receipt.id), &sealed)? }))
}

pub(crate) async fn keep_deleting_captures(calls: Arc<Calls>) {
    loop {
        if let Err(error) = delete_ended(&calls).await {
            tracing::warn!(%error, "captured calls could not be deleted yet");
        }
        tokio::time::sleep(DELETE_EVERY).await;
    }
}

async fn delete_ended(calls: &Calls) -> Result<(), StoreError> {
    let store = &calls.tasks.store;
    for agent in store.captured_agents().await? {
        if capture_until(calls, &agent).is_none() {
            store.delete_captures(agent, ago(DELETE_EVERY)).await?;
        }
    }
    Ok(())
}
