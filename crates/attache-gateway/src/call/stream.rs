//! A stream on its way to its caller, and the receipt that it leaves however it ends.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind, Event, Response, TaskState};
use attache_store::Delivery;
use attache_transport::Events;
use attache_transport::internal::{Method, Numbered, Reply, shutting_down};
use futures_util::stream;
use tokio_util::sync::CancellationToken;

use super::chain::cascade::cancel_beneath_later;
use super::{CallResult, CallState, Calls, Recorder};
use crate::access::{Caller, Permit};
use crate::tasks::Subscriber;

struct Relayed {
    subscriber: Box<Subscriber>,
    /// `None` once the receipt is closed.
    recorder: Option<Recorder>,
    // Only these fields of the call's state are kept, since thousands of streams may be idle at once.
    permit: Option<(Permit, Arc<Caller>)>,
    history: Option<i32>,
    delivery: Option<Delivery>,
    detail: Option<String>,
    calls: Arc<Calls>,
    drain_expired: CancellationToken,
}

pub(super) async fn relay(
    mut subscriber: Box<Subscriber>,
    mut recorder: Recorder,
    state: CallState,
    calls: Arc<Calls>,
) -> Result<CallResult, Error> {
    recorder.note_ids(&subscriber.progress);
    if let Err(error) = recorder.open().await {
        // The opening record waits for the store to recover, and must not then stay open.
        let _ = recorder.close(state, Some(&error)).await;
        return Err(error);
    }
    let (CallState { permit, history, delivery, detail, findings, .. }, recorder) =
        (state, Some(recorder));
    subscriber.findings.merge(&findings);
    let relayed = Box::new(Relayed {
        subscriber,
        recorder,
        permit,
        history,
        delivery,
        detail,
        drain_expired: calls.drain_expired.child_token(),
        calls,
    });
    let events = stream::try_unfold(relayed, |mut relayed| async {
        Ok(relayed.next().await?.map(|event| (event, relayed)))
    });
    Ok(CallResult::Agent(Reply::Stream(Events::numbered(events))))
}

impl Relayed {
    async fn next(&mut self) -> Result<Option<Numbered>, Error> {
        if self.recorder.is_none() {
            return Ok(None);
        }
        let is_named = !self.subscriber.progress.task_id.is_empty();
        let lost_access = async {
            match &self.permit {
                Some((_, caller)) => caller.revoked.run_until_cancelled(caller.expired()).await,
                None => std::future::pending().await,
            }
        };
        let next = tokio::select! {
            biased;
            expiry = lost_access => Err(expiry.unwrap_or_else(|| Error::new(ErrorKind::Unauthenticated, "the caller's key was revoked or rotated"))),
            () = self.drain_expired.cancelled() => Err(stopped(is_named)),
            next = self.subscriber.next() => next,
        };
        Box::pin(self.pass_on(next)).await
    }

    async fn pass_on(
        &mut self,
        mut next: Result<Option<Numbered>, Error>,
    ) -> Result<Option<Numbered>, Error> {
        let Some(recorder) = &mut self.recorder else { return Ok(None) };
        if let Err(error) = &mut next {
            self.subscriber.session.redact_error(error, &mut self.subscriber.findings);
        }
        let Ok(Some(Numbered { mut event, id })) = next else {
            let closed = self.close(next.as_ref().err()).await;
            return next.and(closed).map(|()| None);
        };
        if let Some(Event::Task(task)) = &mut event.payload {
            task.limit_history(self.history);
        }
        let response = Response::Event(event);
        recorder.note_response(&response);
        if self.subscriber.is_done() {
            self.close(None).await?;
        } else if recorder.note_ids(&self.subscriber.progress) {
            recorder.open().await?;
        }
        Ok(if let Response::Event(event) = response { Some(Numbered { event, id }) } else { None })
    }

    fn conclusion(&mut self) -> Option<(Recorder, CallState)> {
        let recorder = self.recorder.take()?;
        let method = self.subscriber.method();
        let task = &self.subscriber.progress;
        if task.state == TaskState::Canceled && recorder.receipt.is_send() {
            cancel_beneath_later(
                &self.calls,
                recorder.receipt.as_ref().clone(),
                task.task_id.clone(),
            );
        }
        let state = CallState {
            permit: self.permit.take(),
            upstream_task_id: self
                .subscriber
                .session
                .upstream_task_id(&self.subscriber.progress.task_id),
            progress: std::mem::take(&mut self.subscriber.progress),
            delivery: match method {
                Method::Poll => Some(Delivery::Poll),
                Method::Resubscribe => Some(Delivery::Resubscribe),
                Method::Stream => self.delivery,
            },
            findings: std::mem::take(&mut self.subscriber.findings),
            detail: self.detail.take(),
            ..CallState::default()
        };
        Some((recorder, state))
    }

    async fn close(&mut self, error: Option<&Error>) -> Result<(), Error> {
        let Some((recorder, state)) = self.conclusion() else { return Ok(()) };
        let tracker = recorder.receipts.background.tracker();
        super::Detached::new(|| recorder.close(state, error), tracker).await
    }
}

fn stopped(has_task: bool) -> Error {
    let message = "the gateway is shutting down before the agent has named its task; the agent may do the work all the same";
    if has_task { shutting_down() } else { Error::new(ErrorKind::Unavailable, message) }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        let Some((recorder, mut state)) = self.conclusion() else { return };
        if !state.progress.state.is_settled() && !self.subscriber.is_done() {
            // An MCP tool reads a stream only for as long as it was told to wait.
            let detail = match &recorder.receipt.inbound {
                Some(leg) if leg.binding == "MCP" => "the caller stopped waiting; the task goes on",
                _ => "the caller's connection closed before the stream had ended",
            };
            state.detail = Some(detail.into());
        }
        let tracker = recorder.receipts.background.tracker();
        drop(super::Detached::new(|| recorder.close(state, None), tracker));
    }
}
