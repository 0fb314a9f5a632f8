//! Keeps HTTP/1.1 connections between calls, and closes those that have waited too long.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Uri;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Connection;

/// Uvicorn and Node close idle connections after 5 s. A send that is written just as the agent
/// closes cannot be repeated safely, so this side gives the connection up first.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct IdlePool(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the time at which it became idle, oldest first.
    idle: Vec<(Box<Connection>, Instant)>,
    has_cleanup_task: bool,
}

impl IdlePool {
    /// The most recently used connection to the origin of `uri` that is still usable.
    pub(super) fn take(&self, uri: &Uri) -> Option<Box<Connection>> {
        let has_origin = |Connection { origin: (scheme, authority), .. }: &Connection| {
            (scheme.as_ref(), authority.as_ref()) == (uri.scheme(), uri.authority())
        };
        loop {
            let (connection, since) = {
                let idle = &mut self.0.lock().idle;
                idle.remove(idle.iter().rposition(|(connection, _)| has_origin(connection))?)
            };
            // Bytes that came between two calls would be read as the answer to the second.
            if since.elapsed() < IDLE_TIMEOUT && connection.socket.is_open_and_silent() {
                return Some(connection);
            }
        }
    }

    pub(super) fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let mut state = self.0.lock();
        if !state.has_cleanup_task {
            // A body can be dropped outside a runtime. Its connection is then closed.
            let Ok(runtime) = Handle::try_current() else { return };
            let pool = Arc::downgrade(self);
            runtime.spawn(async move {
                loop {
                    tokio::time::sleep(IDLE_TIMEOUT).await;
                    if !pool.upgrade().is_some_and(|pool| pool.close_expired()) {
                        return;
                    }
                }
            });
            state.has_cleanup_task = true;
        }
        state.idle.push((connection, Instant::now()));
    }

    /// Returns whether any connections are left.
    fn close_expired(&self) -> bool {
        let mut state = self.0.lock();
        state.idle.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
        state.idle.shrink_to_fit();
        state.has_cleanup_task = !state.idle.is_empty();
        state.has_cleanup_task
    }
}
