//! What is left to do for a send once the agent has said what came of it.

use attache_protocol::*;
use attache_store::Entry;
use attache_transport::internal::Failure;

use super::{FirstSend, Reservation, Session, push};
use crate::problem::store_failed;
use crate::response::ResponsePath;

#[derive(Default)]
pub(crate) struct Sending {
    /// Held until a retry of the send can be given its outcome.
    pub(crate) reservation: Option<Reservation>,
    /// The webhook that came with the message, which needs the task's id.
    pub(crate) push: Option<TaskPushNotificationConfig>,
}

impl Sending {
    /// Stores what an event of a stream has changed, before any subscriber sees the event.
    pub(super) async fn store_event(
        &mut self,
        session: &Session,
        event: &StreamResponse,
        path: &mut ResponsePath,
    ) -> Result<(), Error> {
        let ((id, context), mut entry) = (event.ids(), Entry::default());
        let is_callers = path.task.known().is_some_and(|known| known.id == id);
        let first = match &event.payload {
            _ if self.reservation.is_none() => None,
            Some(Event::Message(message)) => Some(FirstSend::message(message)),
            _ => is_callers.then(|| FirstSend::Task(id.into())),
        };
        entry.task = path.task.take_change();
        if let Some(FirstSend::Task(_)) = first {
            // The store keeps a retry key only beside its task's record.
            entry.retry_key = self.reservation.as_mut().map(Reservation::key_for_entry);
            entry.task = path.task.known().cloned();
        }
        if id.is_empty() && !context.is_empty() {
            let claim = session.tasks().store.claim_context(
                &session.entry().name,
                context,
                session.caller(),
            );
            claim.await.map_err(store_failed)?;
        }
        let stored = session.store(entry).await;
        if let Some((first, reservation)) =
            first.and_then(|first| Some((first, self.reservation.take()?)))
        {
            reservation.settle(first);
        }
        stored?;
        if is_callers { self.start_push(session, id).await } else { Ok(()) }
    }

    /// Lets a retry through only if the agent has certainly not taken the message on.
    pub(crate) fn fail(&mut self, failure: &Failure) {
        let Some(mut reservation) = self.reservation.take() else { return };
        reservation.may_be_sent = false;
        if let Some(first) = FirstSend::failed(failure) {
            reservation.settle(first);
        }
    }

    /// From here on only [`Sending::fail`] lets a retry through, whatever else ends the send.
    pub(crate) fn begin(&mut self) {
        self.reservation.iter_mut().for_each(|reservation| reservation.may_be_sent = true);
    }

    pub(crate) async fn start_push(&mut self, session: &Session, task: &str) -> Result<(), Error> {
        let Some(config) = self.push.take() else { return Ok(()) };
        // It is named after its task, so that a retry replaces it.
        let config =
            if config.id.is_empty() { config.with_id(task.replace('/', "-")) } else { config };
        Box::pin(push::add_config(session, config.with_task_id(task))).await.map(drop)
    }
}
