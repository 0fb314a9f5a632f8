//! The last stage: it makes a call's receipt, and stores it before the answer leaves.

use std::sync::Arc;
use std::time::Instant;

use attache_protocol::{Error, ErrorKind, Operation, Response, TaskState, codec};
use attache_store::{ArtifactDigest, Delivery, Entry, Failure, Leg, Receipt, Store, TaskRecord};
use attache_transport::Call;
use attache_transport::internal::{Progress, Reply, Share};
use futures_util::{FutureExt, TryFutureExt};

use super::{Answer, Arrival, Work};
use crate::access::{Caller, Permit};
use crate::background::Background;
use crate::problem::store_failed;
use crate::registry::Registry;
use crate::response::Findings;
use crate::tasks::{FirstSend, Subscriber, Ticket};
use crate::telemetry::{Observation, Telemetry, compat_mode, new_receipt};

/// Where receipts go.
pub(crate) struct Receipts {
    pub(crate) store: Store,
    pub(crate) registry: Arc<Registry>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) background: Background,
}

/// What the stages made of a call.
#[allow(clippy::large_enum_variant)]
pub(super) enum Outcome {
    Whole(Answer),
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
    pub(super) first: Option<(Ticket, FirstSend)>,
    /// How much history the task snapshots of a stream keep.
    pub(super) history: Option<i32>,
}

pub(super) struct Recorder {
    pub(super) receipts: Arc<Receipts>,
    pub(super) receipt: Receipt,
    started: Instant,
    call: Call,
    /// `None` for the continuation of a call, which is not another open call.
    observation: Option<Observation>,
}

impl Recorder {
    pub(super) fn begin(receipts: &Arc<Receipts>, arrival: &mut Arrival) -> Self {
        let caller = arrival.identity.as_ref().ok().map(|identity| &*identity.caller.name);
        let mut receipt = Receipt {
            card_hash: receipts.registry.card_hash(&arrival.agent),
            inbound: Some(arrival.inbound.clone()),
            extensions: arrival.call.extensions().iter().map(|uri| format!("{uri:.256}")).collect(),
            trace_id: arrival.call.header("traceparent").and_then(trace_id).map(Into::into),
            ..new_receipt(&arrival.agent, caller)
        };
        describe(&arrival.work, &mut receipt);
        arrival.call.notes().receipt = Some(receipt.id.clone());
        Self {
            observation: Some(receipts.telemetry.begin(&mut receipt, &mut arrival.call)),
            receipts: Arc::clone(receipts),
            receipt,
            started: Instant::now(),
            call: arrival.call.notes_only(),
        }
    }

    /// A second receipt, for what the agent says after this call has been answered.
    pub(super) fn continuation(&self) -> Self {
        let Receipt { id, time, .. } = new_receipt("", None);
        Self {
            receipts: Arc::clone(&self.receipts),
            receipt: Receipt { id, time, ..self.receipt.clone() },
            started: Instant::now(),
            call: self.call.notes_only(),
            observation: None,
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
        self.receipts.store.append(Entry { receipt, ..Entry::default() }).map_err(store_failed)
    }

    /// [`Recorder::close`] for a call that has a whole answer. The caller gets that only if this succeeds.
    pub(super) fn close_answered(
        self,
        state: CallState,
        answer: &Answer,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut tool_error = None;
        match answer {
            Answer::Agent(Reply::One(response)) => self.note_losses(response),
            Answer::Tool(result) if result.is_error == Some(true) => {
                tool_error = Some(Error::new(ErrorKind::Other, "").with_received_as("isError"));
            }
            _ => {}
        }
        self.close(state, tool_error.as_ref())
    }

    /// Queues the receipt at once. The future only waits until it is stored.
    pub(super) fn close(
        mut self,
        state: CallState,
        error: Option<&Error>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let CallState { mut entry, progress, first, permit, mut findings, .. } = state;
        self.note_ids(&progress);
        let mut receipt = std::mem::take(&mut self.receipt);
        receipt.delivery = state.delivery.unwrap_or(receipt.delivery);
        receipt.state =
            (progress.state != TaskState::Unspecified).then(|| format!("{:.64}", progress.state));
        receipt.artifacts = digests(&progress);
        // An error of the agent may have needed a repair too, and passes no response stage.
        findings.repairs.extend(self.call.notes().repairs);
        receipt.repairs = findings.repairs.names();
        receipt.violations = findings.violations.into_iter().map(String::from).collect();
        (receipt.upstream, receipt.upstream_task_id) = (state.upstream, state.upstream_task_id);
        receipt.detail = state.detail;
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
        let is_known =
            receipt.card_hash.is_some() || self.receipts.registry.get(&receipt.agent).is_some();
        self.receipts.telemetry.end(receipt, is_known, self.observation.as_mut());
        let call = self.call;
        self.receipts.store.append(entry).map(move |stored| {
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

fn describe(work: &Work, receipt: &mut Receipt) {
    let tool = match work {
        Work::Agent { operation, request, .. } => {
            receipt.operation = operation.map(|operation| operation.name().into());
            if operation.is_some_and(Operation::is_streaming) {
                receipt.delivery = Delivery::Stream;
            }
            let Ok(request) = request else { return };
            receipt.task_id = request.task_id().map(Into::into);
            let message = request.send().and_then(|send| send.message.as_ref());
            receipt.context_id =
                message.map(|it| &it.context_id).filter(|it| !it.is_empty()).cloned();
            return;
        }
        Work::Tool(request) => Some(&*request.params.name),
        Work::Own { tool, .. } => tool.as_deref(),
    };
    receipt.operation = tool.map(|_| "tools/call".into());
    receipt.tool = tool.map(|name| format!("{name:.128}"));
}

fn digests(progress: &Progress) -> Vec<ArtifactDigest> {
    const MAX_ARTIFACTS: usize = 256;
    let whole = progress
        .artifacts()
        .into_iter()
        .filter(|(_, position)| position.is_whole)
        .take(MAX_ARTIFACTS);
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

/// The error's message, if the gateway wrote it and it cannot quote the caller's or the agent's text.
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
