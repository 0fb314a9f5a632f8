//! Makes a call's receipt, and stores it before the answer leaves.

use std::sync::Arc;
use std::time::Instant;

use attache_protocol::{Error, ErrorKind, Operation, Response, TaskState, Timestamp, codec};
use attache_store::{
    ArtifactDigest, CompatMode, Delivery, Entry, Failure, Leg, Receipt, TaskRecord,
};
use attache_transport::Call;
use attache_transport::internal::Progress;
use futures_util::{FutureExt, TryFutureExt};

use super::Arrival;
use super::retry::{First, Ticket};
use crate::Gateway;
use crate::access::{Caller, Permit};
use crate::problem::store_failed;
use crate::telemetry::Observation;

/// What the stages of a call find out, and what they hold until it ends.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) permit: Option<(Permit, Arc<Caller>)>,
    /// The task's record as it stands in the store, or will with `entry`.
    pub(super) known: Option<TaskRecord>,
    /// Stored together with the receipt.
    pub(super) entry: Entry,
    pub(super) progress: Progress,
    pub(super) delivery: Option<Delivery>,
    pub(super) violations: Vec<String>,
    pub(super) detail: Option<String>,
    /// What retries of this send get, once it is stored.
    pub(super) first: Option<(Ticket, First)>,
    /// For the task snapshots of a stream.
    pub(super) history: Option<i32>,
}

pub(super) struct Recorder {
    pub(super) gateway: Arc<Gateway>,
    pub(super) receipt: Receipt,
    started: Instant,
    call: Call,
    observation: Observation,
}

pub(crate) fn new_receipt(agent: &str, caller: Option<&str>) -> Receipt {
    Receipt {
        id: uuid::Uuid::now_v7()
            .as_hyphenated()
            .encode_lower(&mut uuid::Uuid::encode_buffer())
            .to_owned(),
        time: Timestamp::now(),
        caller: caller.map(Into::into),
        agent: agent[..agent.floor_char_boundary(64)].into(),
        ..Receipt::default()
    }
}

pub(crate) fn compat_mode(legs: [&Option<Leg>; 2]) -> CompatMode {
    if legs.into_iter().flatten().any(|leg| leg.version == "0.3") {
        CompatMode::V0_3
    } else {
        CompatMode::Native
    }
}

impl Recorder {
    pub(super) fn begin(gateway: &Arc<Gateway>, arrival: &mut Arrival) -> Self {
        let caller = arrival.identity.as_ref().ok().map(|identity| &*identity.caller.name);
        let request = arrival.request.as_ref().ok();
        let context = request
            .and_then(|request| request.send()?.message.as_ref())
            .map(|message| &message.context_id);
        let streams = arrival.operation.is_some_and(Operation::is_streaming);
        let mut receipt = Receipt {
            card_hash: gateway.card_hash(&arrival.agent),
            operation: arrival.operation.map(|operation| operation.name().into()),
            delivery: if streams { Delivery::Stream } else { Delivery::Unary },
            inbound: Some(arrival.inbound.clone()),
            extensions: arrival.call.extensions().iter().map(|uri| format!("{uri:.256}")).collect(),
            task_id: request.and_then(|request| request.task_id()).map(Into::into),
            context_id: context.filter(|context| !context.is_empty()).cloned(),
            trace_id: arrival.call.header("traceparent").and_then(trace_id).map(Into::into),
            ..new_receipt(&arrival.agent, caller)
        };
        arrival.call.notes().receipt = Some(receipt.id.clone());
        Self {
            observation: gateway.telemetry.begin(&mut receipt, &mut arrival.call),
            gateway: Arc::clone(gateway),
            receipt,
            started: Instant::now(),
            call: arrival.call.notes_only(),
        }
    }

    pub(super) fn note_losses(&self, response: &Response) {
        if let Some(dialect) = self.call.dialect() {
            codec::response_losses(dialect, response, &mut self.call.notes().losses);
        }
    }

    /// Returns whether the task is news to the receipt.
    pub(super) fn note_ids(&mut self, progress: &Progress) -> bool {
        let is_news = self.receipt.task_id.is_none() && !progress.task_id.is_empty();
        for (field, id) in [
            (&mut self.receipt.task_id, &progress.task_id),
            (&mut self.receipt.context_id, &progress.context_id),
        ] {
            if field.is_none() && !id.is_empty() {
                *field = Some(id.clone());
            }
        }
        is_news
    }

    fn complete(&self, mut receipt: Receipt) -> Receipt {
        let notes = self.call.notes();
        receipt.upstream = notes.upstream.map(Into::into).or(receipt.upstream);
        receipt.compat_mode = compat_mode([&receipt.inbound, &receipt.upstream]);
        receipt.losses = notes.losses.as_slice().to_vec();
        receipt.duration_ms = (self.started.elapsed().as_secs_f64() * 1e5).round() / 100.0;
        receipt
    }

    /// Stores the receipt as it stands, which shows as interrupted if the gateway dies now.
    pub(super) fn open(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let receipt = Some(Receipt { open: true, ..self.complete(self.receipt.clone()) });
        self.gateway.store.append(Entry { receipt, ..Entry::default() }).map_err(store_failed)
    }

    /// The receipt takes its place in the store at once. The future only waits until it is safe.
    pub(super) fn close(
        mut self,
        findings: Findings,
        error: Option<&Error>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let Findings { mut entry, progress, first, permit, .. } = findings;
        self.note_ids(&progress);
        let mut receipt = std::mem::take(&mut self.receipt);
        receipt.delivery = findings.delivery.unwrap_or(receipt.delivery);
        receipt.state =
            (progress.state != TaskState::Unspecified).then(|| format!("{:.64}", progress.state));
        receipt.artifacts = digests(&progress);
        (receipt.violations, receipt.detail) = (findings.violations, findings.detail);
        if let Some(error) = error {
            let dialect = self.call.dialect();
            dialect.inspect(|dialect| {
                codec::error_losses(*dialect, error, &mut self.call.notes().losses)
            });
            receipt.detail = receipt.detail.or_else(|| own_words(error));
            receipt.error = Some(Failure {
                name: error.kind().name().into(),
                upstream: error.received_as().map(Into::into),
                inbound: dialect.map(|dialect| codec::error_code(dialect.binding, error)),
            });
        }
        let receipt = entry.receipt.insert(self.complete(receipt));
        self.gateway.observe_end(receipt, Some(&mut self.observation));
        let call = self.call;
        self.gateway.store.append(entry).map(move |stored| {
            if let Some((ticket, first)) = first {
                ticket.settle(first);
            }
            if stored.is_err() {
                call.notes().receipt = None;
            }
            drop(permit);
            stored.map_err(store_failed)
        })
    }
}

fn digests(progress: &Progress) -> Vec<ArtifactDigest> {
    const MOST_ARTIFACTS: usize = 256;
    let whole = progress
        .artifacts()
        .into_iter()
        .filter(|(_, position)| position.is_whole)
        .take(MOST_ARTIFACTS);
    let digest = |(id, position): (&str, &attache_transport::internal::Position)| {
        let mut text = [0; 64];
        let _ = hex::encode_to_slice(position.sha256(), &mut text);
        ArtifactDigest {
            id: id[..id.floor_char_boundary(256)].into(),
            sha256: String::from_utf8_lossy(&text).into(),
            bytes: position.bytes,
        }
    };
    whole.map(digest).collect()
}

/// An agent's error, or one about a message's form, can quote the message.
fn own_words(error: &Error) -> Option<String> {
    use ErrorKind::*;
    let is_plain = matches!(
        error.kind(),
        Unavailable | Timeout | Unauthenticated | PermissionDenied | RateLimited | TooLarge
    );
    (error.kind() == GatewayCredential || is_plain && error.received_as().is_none())
        .then(|| error.message().into())
}

fn trace_id(traceparent: &str) -> Option<&str> {
    traceparent
        .split('-')
        .nth(1)
        .filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
