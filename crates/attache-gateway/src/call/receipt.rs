//! The last stage: it makes a call's receipt, and stores it before the answer leaves.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use attache_protocol::{Error, ErrorKind, Operation, Response, TaskState, codec};
use attache_store::{ArtifactDigest, Delivery, Entry, Failure, Receipt, Store};
use attache_transport::Call;
use attache_transport::internal::{Progress, Reply};
use futures_util::future::{OptionFuture, join};
use futures_util::{FutureExt, TryFutureExt};

use super::capture::Capture;
use super::chain::{Link, Position};
use super::state::joined;
use super::{CallKind, CallResult, CallState, InboundCall, OPEN_RECEIPT_AFTER, Origin};
use crate::background::Background;
use crate::problem::store_failed;
use crate::registry::Registry;
use crate::rules::TOOL_CALL;
use crate::telemetry::{Observation, SpanIds, Telemetry, compat_mode, new_receipt};

/// What a receipt gives as the upstream error of a tool that reported a failure in its result.
const TOOL_ERROR: &str = "isError";

/// Where receipts go.
pub(crate) struct Receipts {
    pub(crate) store: Store,
    pub(crate) registry: Arc<Registry>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) background: Background,
}

pub(super) struct Recorder {
    pub(super) receipts: Arc<Receipts>,
    pub(super) receipt: Box<Receipt>,
    /// The stages find these four while the recorder is shared with the timer of the open receipt.
    pub(super) on_behalf_of: OnceLock<String>,
    pub(super) approver: OnceLock<String>,
    pub(super) capture: OnceLock<Box<Capture>>,
    task_id: OnceLock<String>,
    started: Instant,
    call: Call,
    /// `None` for the continuation of a call, which is not another open call.
    observation: Option<Observation>,
}

impl Recorder {
    pub(super) fn begin(
        receipts: &Arc<Receipts>,
        inbound: &mut InboundCall,
        link: Option<&Link>,
    ) -> Self {
        let caller = inbound.identity.as_ref().ok().map(|identity| &*identity.caller);
        let new = new_receipt(&inbound.agent, caller.map(|it| &*it.name));
        let mut receipt = Box::new(receipts.registry.describe_agent(new));
        receipt.caller_team = caller.and_then(|caller| caller.team.clone());
        receipt.extensions =
            inbound.call.extensions().iter().map(|uri| format!("{uri:.256}")).collect();
        receipt.trace_id = inbound.call.header("traceparent").and_then(trace_id).map(Into::into);
        describe(&inbound.kind, &mut receipt);
        let mut position = link.map(|link| link.position.clone());
        match &inbound.origin {
            Origin::Caller(leg) => receipt.inbound = Some(leg.clone()),
            Origin::Approved(approved) => {
                receipt.inbound.clone_from(&approved.inbound);
                receipt.task_id = Some(approved.key.task.clone());
                receipt.detail = Some("a request that had waited for approval".into());
            }
            Origin::Gateway(own) => {
                let operator = own.operator.as_ref().map(|name| format!("operator:{name}"));
                receipt.caller = operator.or(receipt.caller.take());
                (position, receipt.detail) = (own.position.clone(), Some(own.reason.clone()));
            }
        }
        if let Some(Position { parent, root, depth }) = position {
            (receipt.parent, receipt.root, receipt.depth) = (Some(parent), Some(root), Some(depth));
        }
        let parent_span = link.and_then(|link| link.parent_span);
        inbound.call.notes().receipt = Some(receipt.id.clone());
        Self {
            observation: Some(receipts.telemetry.begin(
                &mut receipt,
                &mut inbound.call,
                parent_span,
            )),
            on_behalf_of: OnceLock::new(),
            approver: OnceLock::new(),
            capture: OnceLock::new(),
            task_id: OnceLock::new(),
            receipts: Arc::clone(receipts),
            receipt,
            started: Instant::now(),
            call: inbound.call.notes_only(),
        }
    }

    /// A second receipt, for what the agent says after this call has been answered.
    pub(super) fn continuation(&self) -> Self {
        let Receipt { id, time, .. } = new_receipt("", None);
        Self {
            receipts: Arc::clone(&self.receipts),
            receipt: Box::new(Receipt { id, time, ..Receipt::clone(&self.receipt) }),
            on_behalf_of: self.on_behalf_of.clone(),
            approver: OnceLock::new(),
            capture: OnceLock::new(),
            task_id: OnceLock::new(),
            started: Instant::now(),
            call: self.call.notes_only(),
            observation: None,
        }
    }

    pub(super) fn span_ids(&self) -> Option<SpanIds> {
        self.observation.as_ref()?.span_ids()
    }

    /// Puts the task in the open receipt of a call that goes on, where a cancellation looks for it.
    pub(super) async fn note_task(&self, id: &str) -> Result<(), Error> {
        self.name_task(id);
        if self.started.elapsed() < OPEN_RECEIPT_AFTER { Ok(()) } else { self.open().await }
    }

    /// The receipt gives this task, even if the request named another.
    pub(super) fn name_task(&self, id: &str) {
        self.task_id.get_or_init(|| id.into());
    }

    pub(super) fn note_response(&self, response: &Response) {
        self.capture.get().inspect(|capture| capture.note_response(Ok(response)));
        if let Some(dialect) = self.call.dialect() {
            codec::response_losses(dialect, response, &mut self.call.notes().losses);
        }
    }

    /// Returns true if the receipt had no task id before.
    pub(super) fn note_ids(&mut self, progress: &Progress) -> bool {
        let is_new = self.receipt.task_id.is_none() && !progress.task_id.is_empty();
        for (field, id) in [
            (&mut self.receipt.task_id, &progress.task_id),
            (&mut self.receipt.context_id, &progress.context_id),
        ] {
            if field.is_none() && !id.is_empty() {
                *field = Some(id.clone());
            }
        }
        is_new
    }

    fn complete(&self, mut receipt: Box<Receipt>) -> Box<Receipt> {
        let notes = self.call.notes();
        receipt.on_behalf_of = self.on_behalf_of.get().cloned();
        receipt.approver = self.approver.get().cloned();
        receipt.task_id = self.task_id.get().cloned().or(receipt.task_id.take());
        receipt.upstream = notes.upstream.map(Into::into).or(receipt.upstream.take());
        receipt.replica.clone_from(&notes.replica);
        receipt.compat_mode = compat_mode([&receipt.inbound, &receipt.upstream]);
        receipt.losses = notes.losses.as_slice().to_vec();
        receipt.duration_ms = (self.started.elapsed().as_secs_f64() * 1e5).round() / 100.0;
        receipt
    }

    /// Stores the receipt as it stands, which shows as interrupted if the gateway dies now.
    pub(super) fn open(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut receipt = self.complete(self.receipt.clone());
        receipt.open = true;
        let entry = Entry { receipt: Some(receipt), ..Entry::default() };
        self.receipts.store.append(entry).map_err(store_failed)
    }

    /// [`Recorder::close`] for a call that has a whole answer. The caller gets that only if this succeeds.
    pub(super) fn close_answered(
        self,
        state: CallState,
        answer: &CallResult,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut tool_error = None;
        match answer {
            CallResult::Agent(Reply::One(response)) => self.note_response(response),
            CallResult::Mcp(result) => {
                self.capture.get().inspect(|capture| capture.note_result(result));
                tool_error = (result.is_error == Some(true))
                    .then(|| Error::new(ErrorKind::Other, "").with_received_as(TOOL_ERROR));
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
        receipt.violations = findings.violations.iter().map(|rule| String::from(*rule)).collect();
        (receipt.upstream, receipt.upstream_task_id) = (state.upstream, state.upstream_task_id);
        let reason = std::mem::replace(&mut receipt.detail, state.detail);
        if let Some(error) = error {
            let dialect = self.call.dialect();
            dialect.inspect(|dialect| {
                codec::error_losses(*dialect, error, &mut self.call.notes().losses)
            });
            receipt.detail = receipt.detail.take().or_else(|| gateway_message(error));
            receipt.error = Some(Failure {
                name: error.kind().name().into(),
                upstream: error.received_as().map(Into::into),
                inbound: dialect.map(|dialect| codec::error_code(dialect.binding, error)),
            });
        }
        receipt.detail = joined(reason, receipt.detail.take());
        findings.write_in(&mut receipt);
        let receipt = entry.receipt.insert(self.complete(receipt));
        let captured = self.capture.take().map(|capture| {
            if let Some(error) = error.filter(|error| error.received_as() != Some(TOOL_ERROR)) {
                capture.note_response(Err(error));
            }
            capture.store(&self.call, receipt).boxed()
        });
        let is_known =
            receipt.card_hash.is_some() || self.receipts.registry.get(&receipt.agent).is_some();
        self.receipts.telemetry.end(receipt, is_known, self.observation.as_mut());
        let (call, receipts, queued) = (self.call, self.receipts, Instant::now());
        let stored = join(receipts.store.append(entry), OptionFuture::from(captured));
        stored.map(move |(stored, _)| {
            receipts.telemetry.note_store_latency(queued.elapsed());
            if let Some((reservation, first)) = first {
                reservation.settle(first);
            }
            if stored.is_err() {
                call.notes().receipt = None;
            }
            drop(permit);
            stored.map_err(store_failed)
        })
    }
}

fn describe(kind: &CallKind, receipt: &mut Receipt) {
    let (operation, tool) = match kind {
        CallKind::Agent { operation, request, .. } => {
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
        CallKind::Server(request) => {
            (Some(request.params.method.name()), Some(&*request.params.name))
        }
        CallKind::Builtin { tool, .. } => (tool.as_ref().map(|_| TOOL_CALL), tool.as_deref()),
    };
    receipt.operation = operation.map(Into::into);
    receipt.tool = tool.filter(|name| !name.is_empty()).map(|name| format!("{name:.128}"));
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
fn gateway_message(error: &Error) -> Option<String> {
    use ErrorKind::*;
    let is_plain = matches!(
        error.kind(),
        Unavailable
            | Timeout
            | Unauthenticated
            | PermissionDenied
            | RateLimited
            | TooLarge
            | DelegationLimit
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
