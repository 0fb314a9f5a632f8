//! Recognises a message that is sent again, so that it starts no second task.
//!
//! This file is one gateway's memory of its sends. `shared_sends` adds those of other gateways.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Message, SendMessageRequest, Timestamp};
use attache_store::{SendTicket, Store};
use attache_transport::internal::Failure;
use foldhash::HashMap;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use tokio::sync::Notify;

use super::Session;
use super::feeds::estimated_parts_size;
use super::shared_sends::SharedSends;
use crate::problem::internal;
use crate::settings::ago;
use crate::vault::Vault;

/// The window closes early for the oldest sends once this much is remembered.
const MAX_SENDS: usize = 100_000;
const MAX_BYTES: usize = 32 << 20;
const MAX_MESSAGE_BYTES: usize = 1 << 20;

type Key = [u8; 16];

/// What came of the first send.
#[derive(Clone)]
pub(crate) enum FirstSend {
    Task(Box<str>),
    Message(Arc<Message>),
    /// The agent may have acted on it, and there is no task to show.
    Unknown(Error),
}

impl FirstSend {
    pub(crate) fn message(message: &Message) -> Self {
        if estimated_parts_size(&message.parts) <= MAX_MESSAGE_BYTES {
            return Self::Message(Arc::new(message.clone()));
        }
        Self::unknown(ErrorKind::InvalidRequest, "its answer was too large to keep")
    }

    /// `None` when the agent has certainly not taken the message on, so that it can be sent again.
    pub(crate) fn failed(failure: &Failure) -> Option<Self> {
        match failure {
            Failure::MaybeApplied(error) => Some(Self::unknown(error.kind(), error.message())),
            Failure::NotSent(_) | Failure::Refused(_) => None,
        }
    }

    pub(super) fn unknown(kind: ErrorKind, cause: &str) -> Self {
        let message = format!(
            "this message was sent before, and may have run ({cause}); to run it again, give it a new messageId"
        );
        Self::Unknown(Error::new(kind, message))
    }

    fn estimated_size(&self) -> usize {
        match self {
            Self::Task(id) => id.len(),
            Self::Message(message) => 512 + estimated_parts_size(&message.parts),
            Self::Unknown(_) => 512,
        }
    }
}

#[derive(Clone)]
pub(crate) struct IdempotencyCache(Arc<Shared>);

struct Shared {
    window: Duration,
    sends: Mutex<Sends>,
    settled: Notify,
    others: Option<SharedSends>,
}

#[derive(Default)]
struct Sends {
    /// `None` while the first send is under way.
    by_key: HashMap<Key, Option<FirstSend>>,
    /// Those that have settled, oldest first.
    order: VecDeque<(Timestamp, Key)>,
    bytes: usize,
}

impl Sends {
    fn remember(&mut self, key: Key, first: FirstSend, time: Timestamp) {
        self.bytes += first.estimated_size();
        self.by_key.insert(key, Some(first));
        self.order.push_back((time, key));
    }

    fn evict(&mut self, before: Timestamp) {
        while let Some(&(time, key)) = self.order.front()
            && (time < before || self.order.len() > MAX_SENDS || self.bytes > MAX_BYTES)
        {
            self.order.pop_front();
            self.bytes -=
                self.by_key.remove(&key).flatten().map_or(0, |first| first.estimated_size());
        }
    }
}

/// The right to send a message. Dropped before the message leaves, it lets the next try through.
pub(crate) struct Reservation {
    key: Key,
    shared: Arc<Shared>,
    outcome: Option<FirstSend>,
    /// Set while the other gateways may take this one to be sending the message.
    ticket: Option<SendTicket>,
    is_stored_with_task: bool,
    /// The agent may have the message, so a try that ends without an outcome must not be repeated.
    pub(super) may_be_sent: bool,
}

impl Reservation {
    /// The key for the entry that stores the send's task. That entry then tells other gateways too.
    pub(crate) fn key_for_entry(&mut self) -> Key {
        self.is_stored_with_task = true;
        self.key
    }

    pub(crate) fn settle(mut self, first: FirstSend) {
        self.outcome = Some(first);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.may_be_sent && self.outcome.is_none() {
            let cause = "the gateway stopped waiting for its answer";
            self.outcome = Some(FirstSend::unknown(ErrorKind::Unavailable, cause));
        }
        let is_told = self.is_stored_with_task && matches!(self.outcome, Some(FirstSend::Task(_)));
        if let Some((others, ticket)) = self.shared.others.as_ref().zip(self.ticket)
            && !is_told
        {
            others.settle(ticket, self.outcome.as_ref());
        }
        let mut sends = self.shared.sends.lock();
        match self.outcome.take() {
            Some(first) => sends.remember(self.key, first, Timestamp::now()),
            None => drop(sends.by_key.remove(&self.key)),
        }
        drop(sends);
        self.shared.settled.notify_waiters();
    }
}

impl IdempotencyCache {
    pub(crate) fn new(window: Duration, store: &Store, vault: &Vault) -> Self {
        Self::with(window, SharedSends::new(store, vault, window))
    }

    fn with(window: Duration, others: Option<SharedSends>) -> Self {
        Self(Arc::new(Shared { window, sends: Mutex::default(), settled: Notify::new(), others }))
    }

    pub(crate) fn is_off(&self) -> bool {
        self.0.window.is_zero()
    }

    /// Sends that led to a task are recognised across a restart.
    pub(crate) async fn restore(&self, store: &Store) -> Result<(), Error> {
        let recent = store.recent_sends(ago(self.0.window), MAX_SENDS).await.map_err(internal)?;
        let mut sends = self.0.sends.lock();
        for (key, task, time) in recent {
            if !sends.by_key.contains_key(&key) {
                sends.remember(key, FirstSend::Task(task.into()), time);
            }
        }
        Ok(())
    }

    /// Drops answers whose window has closed, also while no sends come.
    pub(crate) async fn keep_evicting(self) {
        loop {
            tokio::time::sleep(Duration::from_mins(1)).await;
            self.0.sends.lock().evict(ago(self.0.window));
            if let Some(others) = &self.0.others {
                others.forget_old().await;
            }
        }
    }

    /// Reserves a new message. A repeat gets the outcome of the first instead, once that is known.
    pub(crate) async fn reserve(
        &self,
        session: &Session,
        send: &SendMessageRequest,
    ) -> Result<Result<Reservation, FirstSend>, Error> {
        let (mut reservation, others) =
            match (self.reserve_key(key(session, send)).await, &self.0.others) {
                (Ok(reservation), Some(others)) => (reservation, others),
                (decided, _) => return Ok(decided),
            };
        // Set before asking, since a request that fails may have reserved the message all the same.
        let ticket = *reservation.ticket.insert(others.ticket(reservation.key));
        match Box::pin(others.first_send(ticket, session.entry().timeout())).await? {
            None => Ok(Ok(reservation)),
            Some(first) => {
                reservation.ticket = None;
                Ok(Err(first))
            }
        }
    }

    async fn reserve_key(&self, key: Key) -> Result<Reservation, FirstSend> {
        loop {
            let settled = pin!(self.0.settled.notified());
            {
                let mut sends = self.0.sends.lock();
                sends.evict(ago(self.0.window));
                match sends.by_key.get(&key) {
                    Some(Some(first)) => return Err(first.clone()),
                    Some(None) => {}
                    None => {
                        sends.by_key.insert(key, None);
                        return Ok(Reservation {
                            key,
                            shared: Arc::clone(&self.0),
                            outcome: None,
                            ticket: None,
                            is_stored_with_task: false,
                            may_be_sent: false,
                        });
                    }
                }
            }
            settled.await;
        }
    }
}

/// The configuration is left out: a retry may stream where the first call blocked.
fn key(session: &Session, send: &SendMessageRequest) -> Key {
    struct Hasher(Context);
    impl Write for Hasher {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut hasher = Hasher(Context::new(&SHA256));
    let content = (
        session.caller(),
        &session.entry().name,
        session.forwarded(),
        &send.message,
        &send.metadata,
    );
    let _ = serde_json::to_writer(io::BufWriter::with_capacity(1024, &mut hasher), &content);
    // Added last, so that the keys of other sends are those that earlier releases stored.
    session.user().inspect(|user| hasher.0.update(user.as_bytes()));
    hasher.0.finish().as_ref().first_chunk().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_repeat_waits_for_the_first_send_and_goes_through_only_if_that_had_no_effect() {
        let (idempotency, error) =
            (IdempotencyCache::with(Duration::from_mins(1), None), internal("cause"));
        for (key, failure, goes_through) in [
            ([1; 16], Failure::NotSent(error.clone()), true),
            ([2; 16], Failure::Refused(error.clone()), true),
            ([3; 16], Failure::MaybeApplied(error), false),
        ] {
            let reservation = idempotency.reserve_key(key).await.ok().unwrap();
            let mut repeat = pin!(idempotency.reserve_key(key));
            assert!((&mut repeat).now_or_never().is_none());
            match FirstSend::failed(&failure) {
                Some(first) => reservation.settle(first),
                None => drop(reservation),
            }
            assert_eq!(repeat.await.is_ok(), goes_through, "{failure:?}");
        }
    }
}
