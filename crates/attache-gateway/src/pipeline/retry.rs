//! Recognises a message that is sent again, so that it starts no second task.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Message, SendMessageRequest, Timestamp};
use attache_store::Store;
use foldhash::HashMap;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use tokio::sync::Notify;

use super::Upstream;
use crate::feeds::weigh_parts;
use crate::gateway::ago;
use crate::problem::internal;

/// The window closes early for the oldest sends once this much is remembered.
const MOST_SENDS: usize = 100_000;
const MOST_BYTES: usize = 32 << 20;
const LARGEST_MESSAGE: usize = 1 << 20;

pub(super) type Key = [u8; 16];

/// What came of the first send.
#[derive(Clone)]
pub(super) enum First {
    Task(Box<str>),
    Message(Arc<Message>),
    /// The agent may have acted on it, and there is no task to show.
    Unknown(Error),
}

impl First {
    pub(super) fn message(message: &Message) -> Self {
        if weigh_parts(&message.parts) <= LARGEST_MESSAGE {
            return Self::Message(Arc::new(message.clone()));
        }
        Self::unknown(ErrorKind::InvalidRequest, "its answer was too large to keep")
    }

    /// `None` when the agent has certainly not taken the message on, so that it can be sent again.
    pub(super) fn failure(error: &Error, upstream: &Upstream) -> Option<Self> {
        let never_sent = upstream.call().dialect_used().is_none();
        let refused = error.received_as().is_some() && error.kind() != ErrorKind::Timeout;
        (!never_sent && !refused).then(|| Self::unknown(error.kind(), error.message()))
    }

    fn unknown(kind: ErrorKind, cause: &str) -> Self {
        let message = format!(
            "this message has reached the agent before ({cause}); to run it again, give it a new messageId"
        );
        Self::Unknown(Error::new(kind, message))
    }

    fn weight(&self) -> usize {
        match self {
            Self::Task(id) => id.len(),
            Self::Message(message) => 512 + weigh_parts(&message.parts),
            Self::Unknown(_) => 512,
        }
    }
}

pub(crate) struct Retries(Arc<Shared>);

struct Shared {
    window: Duration,
    sends: Mutex<Sends>,
    settled: Notify,
}

#[derive(Default)]
struct Sends {
    /// `None` while the first send is under way.
    by_key: HashMap<Key, Option<First>>,
    /// Those that have settled, oldest first.
    order: VecDeque<(Timestamp, Key)>,
    bytes: usize,
}

impl Sends {
    fn remember(&mut self, key: Key, first: First, time: Timestamp) {
        self.bytes += first.weight();
        self.by_key.insert(key, Some(first));
        self.order.push_back((time, key));
    }

    fn forget(&mut self, before: Timestamp) {
        while let Some(&(time, key)) = self.order.front()
            && (time < before || self.order.len() > MOST_SENDS || self.bytes > MOST_BYTES)
        {
            self.order.pop_front();
            self.bytes -= self.by_key.remove(&key).flatten().map_or(0, |first| first.weight());
        }
    }
}

/// The right to send a message. Dropped unsettled, it lets the next try through.
pub(super) struct Ticket {
    pub(super) key: Key,
    shared: Arc<Shared>,
    outcome: Option<First>,
}

impl Ticket {
    pub(super) fn settle(mut self, first: First) {
        self.outcome = Some(first);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut sends = self.shared.sends.lock();
        match self.outcome.take() {
            Some(first) => sends.remember(self.key, first, Timestamp::now()),
            None => drop(sends.by_key.remove(&self.key)),
        }
        drop(sends);
        self.shared.settled.notify_waiters();
    }
}

impl Retries {
    pub(crate) fn new(window: Duration) -> Self {
        Self(Arc::new(Shared { window, sends: Mutex::default(), settled: Notify::new() }))
    }

    /// Sends that led to a task are recognised across a restart.
    pub(crate) async fn restore(&self, store: &Store) -> Result<(), Error> {
        let recent = store.recent_sends(ago(self.0.window), MOST_SENDS).await.map_err(internal)?;
        let mut sends = self.0.sends.lock();
        for (key, task, time) in recent {
            if !sends.by_key.contains_key(&key) {
                sends.remember(key, First::Task(task.into()), time);
            }
        }
        Ok(())
    }

    /// Drops answers whose window has closed, also while no sends come.
    pub(crate) fn keep_forgetting(&self) -> impl Future<Output = ()> + use<> {
        let shared = Arc::clone(&self.0);
        async move {
            loop {
                tokio::time::sleep(Duration::from_mins(1)).await;
                shared.sends.lock().forget(ago(shared.window));
            }
        }
    }

    /// A ticket for a new message; for a repeat, what came of the first, which may take waiting for.
    pub(super) async fn enter(
        &self,
        upstream: &Upstream,
        send: &SendMessageRequest,
    ) -> Result<Ticket, First> {
        let key = key(upstream, send);
        loop {
            let settled = pin!(self.0.settled.notified());
            {
                let mut sends = self.0.sends.lock();
                sends.forget(ago(self.0.window));
                match sends.by_key.get(&key) {
                    Some(Some(first)) => return Err(first.clone()),
                    Some(None) => {}
                    None => {
                        sends.by_key.insert(key, None);
                        return Ok(Ticket { key, shared: Arc::clone(&self.0), outcome: None });
                    }
                }
            }
            settled.await;
        }
    }
}

/// The configuration is left out: a retry may stream where the first call blocked.
fn key(upstream: &Upstream, send: &SendMessageRequest) -> Key {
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
        upstream.caller(),
        &upstream.entry().name,
        upstream.forwarded(),
        &send.message,
        &send.metadata,
    );
    let _ = serde_json::to_writer(io::BufWriter::with_capacity(1024, &mut hasher), &content);
    hasher.0.finish().as_ref().first_chunk().copied().unwrap_or_default()
}
