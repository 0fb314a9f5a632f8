//! A stream on its way to its caller, and the receipt that it leaves however it ends.

use attache_protocol::{Error, ErrorKind, Event, Response};
use attache_store::Delivery;
use attache_transport::Events;
use attache_transport::internal::{Numbered, Reply, Way};
use futures_util::stream;

use super::recorder::{Findings, Recorder};
use crate::feeds::Subscriber;

struct Relayed {
    subscriber: Box<Subscriber>,
    /// `None` once the receipt is closed.
    open: Option<(Recorder, Findings)>,
}

pub(super) async fn relay(
    subscriber: Box<Subscriber>,
    mut recorder: Recorder,
    findings: Findings,
) -> Result<Reply, Error> {
    recorder.note_ids(&subscriber.progress);
    recorder.open().await?;
    let relayed = Box::new(Relayed { subscriber, open: Some((recorder, findings)) });
    let events = stream::try_unfold(relayed, |mut relayed| async {
        Ok(relayed.next().await?.map(|event| (event, relayed)))
    });
    Ok(Reply::Stream(Events::numbered(events)))
}

impl Relayed {
    async fn next(&mut self) -> Result<Option<Numbered>, Error> {
        let Some((recorder, findings)) = &mut self.open else { return Ok(None) };
        let revoked = async {
            match &findings.permit {
                Some((_, caller)) => caller.revoked.cancelled().await,
                None => std::future::pending().await,
            }
        };
        let next = tokio::select! {
            biased;
            () = revoked => Err(Error::new(ErrorKind::Unauthenticated, "the caller's key was revoked or rotated")),
            next = self.subscriber.next() => next,
        };
        let Ok(Some(Numbered { mut event, id })) = next else {
            let closed = self.close(next.as_ref().err()).await;
            return next.and(closed).map(|()| None);
        };
        if let Some(Event::Task(task)) = &mut event.payload {
            task.limit_history(findings.history);
        }
        let response = Response::Event(event);
        recorder.note_losses(&response);
        if self.subscriber.is_done() {
            self.close(None).await?;
        } else if recorder.note_ids(&self.subscriber.progress) {
            recorder.open().await?;
        }
        Ok(if let Response::Event(event) = response { Some(Numbered { event, id }) } else { None })
    }

    fn conclusion(&mut self) -> Option<(Recorder, Findings)> {
        let (recorder, mut findings) = self.open.take()?;
        findings.progress = std::mem::take(&mut self.subscriber.progress);

        findings.delivery = match self.subscriber.way() {
            Way::Poll => Some(Delivery::Poll),
            Way::Resubscribe => Some(Delivery::Resubscribe),
            Way::Stream => findings.delivery,
        };
        findings.violations = std::mem::take(&mut self.subscriber.violations);
        Some((recorder, findings))
    }

    async fn close(&mut self, error: Option<&Error>) -> Result<(), Error> {
        let Some((recorder, findings)) = self.conclusion() else { return Ok(()) };
        let tracker = recorder.gateway.loose_ends.clone();
        super::Detached::new(recorder.close(findings, error), tracker).await
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        let Some((recorder, mut findings)) = self.conclusion() else { return };
        if !findings.progress.state.is_settled() {
            // An MCP tool reads a stream only for as long as it was told to wait.
            let detail = match &recorder.receipt.inbound {
                Some(leg) if leg.binding == "MCP" => "the caller stopped waiting; the task goes on",
                _ => "the caller's connection closed before the stream had ended",
            };
            findings.detail = Some(detail.into());
        }
        let tracker = recorder.gateway.loose_ends.clone();
        drop(super::Detached::new(recorder.close(findings, None), tracker));
    }
}
