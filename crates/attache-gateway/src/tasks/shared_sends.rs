//! Recognises a message that another gateway has sent, through the store that they share.
//!
//! `idempotency` asks here after its own memory has found the message new.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Message};
use attache_store::{SendOutcome, SendState, SendTicket, Store};
use attache_transport::internal::Backoff;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::FirstSend;
use crate::problem::store_failed;
use crate::vault::Vault;

const POLLING: Backoff =
    Backoff::new(Duration::from_millis(20), Duration::from_secs(1)).growing_slowly();

pub(super) struct SharedSends {
    store: Store,
    vault: Vault,
    window: Duration,
    tickets: AtomicI64,
}

/// An outcome other than a task, as it is stored, encrypted.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Sealed<M> {
    Message(M),
    Error { name: String, message: String },
}

impl SharedSends {
    /// `None` where no other gateway can have had a message, or repeats are not looked for.
    pub(super) fn new(store: &Store, vault: &Vault, window: Duration) -> Option<Self> {
        (store.is_shared() && !window.is_zero()).then(|| Self {
            store: store.clone(),
            vault: vault.clone(),
            window,
            tickets: AtomicI64::new(1),
        })
    }

    pub(super) fn ticket(&self, key: [u8; 16]) -> SendTicket {
        SendTicket { key, number: self.tickets.fetch_add(1, Ordering::Relaxed) }
    }

    /// `None` if the message is now this gateway's to send. While another gateway is sending it,
    /// this waits for the outcome, for at most `limit`.
    pub(super) async fn first_send(
        &self,
        ticket: SendTicket,
        limit: Duration,
    ) -> Result<Option<FirstSend>, Error> {
        let (started, mut polling) = (Instant::now(), POLLING);
        loop {
            let state = self.store.reserve_send(ticket, self.window).await.map_err(store_failed)?;
            return Ok(Some(match state {
                SendState::Reserved => return Ok(None),
                SendState::UnderWay if started.elapsed() < limit => {
                    polling.sleep().await;
                    continue;
                }
                SendState::UnderWay => FirstSend::Unknown(Error::new(
                    ErrorKind::Timeout,
                    "this message is still under way at another gateway; send it again later for its answer",
                )),
                SendState::Abandoned => FirstSend::unknown(
                    ErrorKind::Unavailable,
                    "the gateway that sent it has stopped",
                ),
                SendState::Settled(SendOutcome::Task(id)) => FirstSend::Task(id.into()),
                SendState::Settled(SendOutcome::Sealed(text)) => self.open(ticket, &text)?,
            }));
        }
    }

    /// Tells the other gateways what came of a send. `None` lets it be sent again.
    pub(super) fn settle(&self, ticket: SendTicket, first: Option<&FirstSend>) {
        let sealed = match first {
            None => return self.store.settle_send(ticket, None),
            Some(FirstSend::Task(id)) => {
                return self.store.settle_send(ticket, Some(SendOutcome::Task(id.to_string())));
            }
            Some(FirstSend::Message(message)) => Sealed::Message(&**message),
            Some(FirstSend::Unknown(error)) => {
                Sealed::Error { name: error.kind().name().into(), message: error.message().into() }
            }
        };
        // Without an outcome the send stays reserved, so it still does not run twice.
        if let Ok(text) = self.vault.seal(&place(ticket), &sealed) {
            self.store.settle_send(ticket, Some(SendOutcome::Sealed(text)));
        }
    }

    pub(super) async fn forget_old(&self) {
        if let Err(error) = self.store.forget_sends(self.window).await {
            tracing::warn!(%error, "old sends could not be removed");
        }
    }

    fn open(&self, ticket: SendTicket, text: &str) -> Result<FirstSend, Error> {
        Ok(match self.vault.open::<Sealed<Message>>(&place(ticket), text)? {
            Sealed::Message(message) => FirstSend::Message(message.into()),
            Sealed::Error { name, message } => {
                let kind = ErrorKind::all().find(|kind| kind.name() == name);
                FirstSend::Unknown(Error::new(kind.unwrap_or(ErrorKind::Internal), message))
            }
        })
    }
}

fn place(ticket: SendTicket) -> String {
    format!("send {}", hex::encode(ticket.key))
}
