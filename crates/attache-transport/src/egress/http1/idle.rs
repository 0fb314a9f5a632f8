//! HTTP/1.1 connections between two calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::Uri;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::task::coop::unconstrained;

use crate::egress::connector::Socket;

/// Uvicorn and Node close idle connections after 5 s. A send that met the close could not be repeated.
pub(crate) const IDLE_HTTP1: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Idle(Mutex<Connections>);

#[derive(Default)]
struct Connections {
    /// With an address that each has served, and since when it waits. Oldest first.
    waiting: Vec<(Socket, Uri, Instant)>,
    is_swept: bool,
}

impl Idle {
    /// The connection to this origin that was used last, of those that are still open.
    pub(crate) fn take(&self, to: &Uri) -> Option<Socket> {
        let leads_there =
            |uri: &Uri| (uri.scheme(), uri.authority()) == (to.scheme(), to.authority());
        loop {
            let (mut socket, _, since) = {
                let waiting = &mut self.0.lock().waiting;
                waiting.remove(waiting.iter().rposition(|(_, uri, _)| leads_there(uri))?)
            };
            // Between calls, all that a server can have to say is that it closes.
            if since.elapsed() < IDLE_HTTP1
                && unconstrained(socket.read_u8()).now_or_never().is_none()
            {
                return Some(socket);
            }
        }
    }

    pub(super) fn keep(self: &Arc<Self>, socket: Socket, uri: Uri) {
        let mut connections = self.0.lock();
        connections.waiting.push((socket, uri, Instant::now()));
        if std::mem::replace(&mut connections.is_swept, true) {
            return;
        }
        let idle = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE_HTTP1).await;
                if !idle.upgrade().is_some_and(|idle| idle.sweep()) {
                    return;
                }
            }
        });
    }

    /// Closes those that have waited too long, and returns whether any are left.
    fn sweep(&self) -> bool {
        let mut connections = self.0.lock();
        connections.waiting.retain(|(.., since)| since.elapsed() < IDLE_HTTP1);
        connections.waiting.shrink_to_fit();
        connections.is_swept = !connections.waiting.is_empty();
        connections.is_swept
    }
}
