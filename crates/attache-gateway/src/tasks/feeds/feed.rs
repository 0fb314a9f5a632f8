//! The buffer between one upstream stream and its subscribers.
//!
//! It fills as fast as its fastest subscriber reads. So a lone reader's pace reaches the agent as
//! back-pressure, and a slow one among several holds up nobody: it falls behind the buffer.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use attache_protocol::{Error, StreamResponse};
use attache_transport::internal::{Method, Position};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::response::Findings;
use crate::tasks::Session;

const READ_AHEAD: usize = 256 << 10;
const BUFFER: usize = 4 << 20;
/// When all buffers together pass this, each keeps only what has not been read.
const ALL_BUFFERS: usize = 64 << 20;

pub(super) struct Item {
    pub(super) event: StreamResponse,
    /// For a chunk, where its artifact stood before it and after it.
    pub(super) chunk: Option<Box<(Option<Position>, Position)>>,
    /// Of all artifacts, after this event.
    pub(super) fingerprint: u64,
    pub(super) is_last: bool,
}

pub(super) enum Taken {
    Item(Arc<Item>),
    /// The buffer has moved on.
    Missed,
    End(Result<(), Error>),
}

pub(super) struct Feed {
    /// Begins the id of each event.
    pub(super) id: u64,
    /// Known here even if the first event is refused, so that the receipt can name the task.
    task_id: OnceLock<String>,
    state: Mutex<State>,
    grown: Notify,
    drained: Notify,
    /// Each subscriber holds a receiver, so the producer can tell when there is none.
    pub(super) subscribers: watch::Sender<()>,
    /// Whether a subscriber's caller gets the ids of events, and so may come back with one.
    pub(super) may_be_resumed: AtomicBool,
    held_by_all: Arc<AtomicUsize>,
}

struct State {
    /// With their weights.
    items: VecDeque<(Arc<Item>, usize)>,
    /// The number of the first item.
    first: u64,
    /// The number of the first item that nobody has read.
    unread: u64,
    bytes: usize,
    unread_bytes: usize,
    /// `None` once the feed has ended, so that no credential outlives it.
    session: Option<Session>,
    failure: Option<Error>,
    method: Method,
    findings: Findings,
}

impl State {
    fn next(&self) -> u64 {
        self.first + self.items.len() as u64
    }

    fn mark_read(&mut self, until: u64) {
        while self.unread < until.min(self.next()) {
            self.unread_bytes -= self.items[(self.unread - self.first) as usize].1;
            self.unread += 1;
        }
    }
}

impl Feed {
    pub(super) fn new(session: &Session) -> Arc<Self> {
        let state = State {
            items: VecDeque::new(),
            first: 0,
            unread: 0,
            bytes: 0,
            unread_bytes: 0,
            session: Some(session.clone()),
            failure: None,
            method: Method::Stream,
            findings: Findings::default(),
        };
        Arc::new(Self {
            id: fastrand::u64(..),
            task_id: OnceLock::new(),
            state: Mutex::new(state),
            grown: Notify::new(),
            drained: Notify::new(),
            subscribers: watch::Sender::new(()),
            may_be_resumed: AtomicBool::new(false),
            held_by_all: Arc::clone(&session.tasks().feeds.held),
        })
    }

    pub(super) fn session(&self) -> Option<Session> {
        self.state.lock().session.clone()
    }

    pub(super) fn name_task(&self, id: &str) {
        self.task_id.get_or_init(|| id.into());
    }

    pub(super) fn task_id(&self) -> Option<&String> {
        self.task_id.get()
    }

    pub(super) fn is_running(&self) -> bool {
        self.state.lock().session.is_some()
    }

    /// The number that the next item will have.
    pub(super) fn next_number(&self) -> u64 {
        self.state.lock().next()
    }

    /// Whether reading on from item `number` would bring anything, with no gap.
    pub(super) fn continues_from(&self, number: u64) -> bool {
        let state = self.state.lock();
        let running = state.session.is_some();
        (state.first..state.next() + u64::from(running)).contains(&number)
            && state.failure.is_none()
    }

    /// How the events were obtained, and what the response stages found.
    pub(super) fn report(&self) -> (Method, Findings) {
        let state = self.state.lock();
        (state.method, state.findings.clone())
    }

    pub(super) fn memory_is_short(&self) -> bool {
        self.held_by_all.load(Ordering::Relaxed) > ALL_BUFFERS
    }

    pub(super) async fn wait_for_capacity(&self) {
        while self.state.lock().unread_bytes > READ_AHEAD {
            self.drained.notified().await;
        }
    }

    pub(super) fn note(&self, method: Method, findings: &Findings) {
        let mut state = self.state.lock();
        state.method = method;
        state.findings.merge(findings);
    }

    pub(super) fn publish(&self, item: Item) {
        let (weight, is_last) = (super::estimated_size(&item.event), item.is_last);
        let limit = if self.memory_is_short() { 0 } else { BUFFER };
        let mut state = self.state.lock();
        state.items.push_back((Arc::new(item), weight));
        (state.bytes, state.unread_bytes) = (state.bytes + weight, state.unread_bytes + weight);
        self.held_by_all.fetch_add(weight, Ordering::Relaxed);
        while state.bytes > limit
            && state.first + 1 < state.unread
            && let Some((_, weight)) = state.items.pop_front()
        {
            (state.first, state.bytes) = (state.first + 1, state.bytes - weight);
            self.held_by_all.fetch_sub(weight, Ordering::Relaxed);
        }
        state.session.take_if(|_| is_last);
        drop(state);
        self.grown.notify_waiters();
    }

    pub(super) fn end(&self, outcome: Result<(), Error>) {
        let mut state = self.state.lock();
        (state.session, state.failure) = (None, outcome.err());
        drop(state);
        self.grown.notify_waiters();
    }

    pub(super) async fn take(&self, number: u64) -> Taken {
        loop {
            let grown = pin!(self.grown.notified());
            {
                let mut state = self.state.lock();
                let Some(index) = number.checked_sub(state.first) else { return Taken::Missed };
                let was_full = state.unread_bytes > READ_AHEAD;
                state.mark_read(number + 1);
                if was_full {
                    self.drained.notify_one();
                }
                match state.items.get(index as usize) {
                    Some((item, _)) => return Taken::Item(Arc::clone(item)),
                    None if state.session.is_none() => {
                        return Taken::End(state.failure.clone().map_or(Ok(()), Err));
                    }
                    None => {}
                }
            }
            grown.await;
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.held_by_all.fetch_sub(self.state.get_mut().bytes, Ordering::Relaxed);
    }
}
