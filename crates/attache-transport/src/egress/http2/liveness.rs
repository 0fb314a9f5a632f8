//! Runs an HTTP/2 connection, and ends it when it is idle or has gone silent.
//!
//! A quiet connection is checked with a SETTINGS frame that changes nothing, which the peer must
//! acknowledge (RFC 9113 §6.5.3). A PING will not do: by default a gRPC server closes the connection,
//! with all its calls, at the fourth ping that comes within five minutes of the one before while
//! the server has sent no data (gRFC A8).

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, timeout_at};

use crate::egress::connector::Socket;

pub(super) const STREAM_WINDOW: u32 = 256 << 10;

/// Each is a time since the peer's last byte.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// A connection without streams is closed, and any other is checked.
    pub(super) check: Duration,
    /// It gets no new streams.
    pub(super) avoid: Duration,
    /// It is closed, and its streams fail.
    pub(super) close: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [check, avoid, close] = [15, 18, 40].map(Duration::from_secs);
        Self { check, avoid, close }
    }
}

/// What a connection's task shares with the calls that use the connection.
pub(super) struct Activity {
    pub(super) last_heard: Instant,
    pub(super) streams: usize,
    /// It gets no new streams, ever.
    pub(super) is_retired: bool,
    pub(super) went_silent: bool,
}

pub(super) type SharedActivity = Arc<Mutex<Activity>>;

/// A socket that notes when it last received anything.
pub(super) struct WatchedSocket {
    socket: Socket,
    activity: SharedActivity,
}

impl WatchedSocket {
    pub(super) fn new(socket: Socket) -> (Self, SharedActivity) {
        let last_heard = Instant::now();
        let activity = Activity { last_heard, streams: 0, is_retired: false, went_silent: false };
        let activity = Arc::new(Mutex::new(activity));
        (Self { socket, activity: Arc::clone(&activity) }, activity)
    }
}

/// Returns when the connection has ended.
pub(super) async fn run(
    mut connection: h2::client::Connection<WatchedSocket, Bytes>,
    activity: &Mutex<Activity>,
    timing: Timing,
) {
    let mut deadline = Instant::now() + timing.check;
    // When a check was sent, if nothing has been heard since.
    let mut checked: Option<Instant> = None;
    while timeout_at(deadline, &mut connection).await.is_err() {
        let (mut activity, now) = (activity.lock(), Instant::now());
        checked = checked.filter(|sent| activity.last_heard < *sent);
        deadline = activity.last_heard + timing.check;
        if now < deadline {
            continue;
        }
        // Counted from the check, so that a pause of this process is not blamed on the peer.
        let give_up = checked.unwrap_or(now) + (timing.close - timing.check);
        if activity.streams == 0 || now >= give_up {
            (activity.is_retired, activity.went_silent) = (true, activity.streams > 0);
            return;
        }
        if checked.is_none() {
            checked = Some(now);
            // This fails only while an earlier frame awaits its acknowledgement, which serves as well.
            let _ = connection.set_initial_window_size(STREAM_WINDOW);
        }
        deadline = give_up.min(now + timing.check / 10);
    }
    activity.lock().is_retired = true;
}

impl AsyncRead for WatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        if read.is_ready() {
            self.activity.lock().last_heard = Instant::now();
        }
        read
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
