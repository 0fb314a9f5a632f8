//! One HTTP/2 connection, and one request and its response on it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Reason, RecvStream};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Frame;
use tokio::time::timeout;

use super::liveness::{self, STREAM_WINDOW, SharedActivity, Timing, WatchedSocket};
use crate::egress::connector::Socket;
use crate::egress::resend::{Fate, SendError};
use crate::framing::broken;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2 forbids these (RFC 9113 §8.2.2).
const HTTP1_HEADERS: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    activity: SharedActivity,
    timing: Timing,
}

impl Connection {
    /// Returns once the server has said how many streams it allows. The future runs the connection.
    pub(super) async fn open(
        socket: Socket,
        timing: Timing,
    ) -> Result<(Self, impl Future<Output = ()>), Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Unavailable, format!("it does not answer in HTTP/2: {cause}"))
        };
        let (socket, activity) = WatchedSocket::new(socket);
        let mut builder = h2::client::Builder::new();
        builder
            .initial_max_send_streams(0)
            // Callers share the connection, and one that stops reading must not use up its window.
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(1 << 30)
            .max_header_list_size(16 << 10)
            .enable_push(false);
        let (sender, mut connection) =
            builder.handshake(socket).await.map_err(|error| failed(&error))?;
        let settings = poll_fn(|context| match Pin::new(&mut connection).poll(context) {
            Poll::Ready(Ok(())) => Poll::Ready(Err(failed(&"the connection was closed"))),
            Poll::Ready(Err(error)) => Poll::Ready(Err(failed(&error))),
            Poll::Pending if connection.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        timeout(HANDSHAKE_TIMEOUT, settings).await.map_err(|_| failed(&"it timed out"))??;
        let opened = Self { sender, activity: Arc::clone(&activity), timing };
        Ok((opened, async move { liveness::run(connection, &activity, timing).await }))
    }

    pub(super) fn is_retired(&self) -> bool {
        self.activity.lock().is_retired
    }

    /// One of the streams that the server allows, if one is free and the connection is in order.
    pub(super) fn reserve(&self) -> Option<(SendRequest<Bytes>, Reservation)> {
        // Asked first, because `h2` may hold its own lock while the socket takes the other.
        let limit = self.sender.current_max_send_streams();
        {
            let mut activity = self.activity.lock();
            let is_silent = activity.last_heard.elapsed() > self.timing.avoid;
            if activity.is_retired || is_silent || activity.streams >= limit {
                return None;
            }
            activity.streams += 1;
        }
        Some((self.sender.clone(), Reservation(Arc::clone(&self.activity))))
    }

    /// Whether other calls have every stream.
    pub(super) fn is_full(&self) -> bool {
        let limit = self.sender.current_max_send_streams();
        self.activity.lock().streams >= limit.max(1)
    }
}

/// Counts as one of its connection's streams until it is dropped.
pub(super) struct Reservation(SharedActivity);

impl Reservation {
    fn retire_connection(&self) {
        self.0.lock().is_retired = true;
    }

    fn explain(&self, error: &h2::Error) -> Error {
        if !self.0.lock().went_silent {
            return broken(error);
        }
        Error::new(ErrorKind::Unavailable, "the connection broke: it went silent")
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.lock().streams -= 1;
    }
}

/// Sends `request` on a reserved stream, and returns once the head of the response has come.
pub(super) async fn exchange(
    (mut sender, reservation): (SendRequest<Bytes>, Reservation),
    request: Request<Full<Bytes>>,
) -> Result<Response<StreamBody>, SendError> {
    let (mut head, body) = request.into_parts();
    let body = body.into_inner().unwrap_or_default();
    HTTP1_HEADERS.iter().for_each(|name| drop(head.headers.remove(*name)));
    let closed = |error| {
        reservation.retire_connection();
        Fate::Refused.with(broken(&error))
    };
    // This sender has no stream yet, so it never has to wait.
    if let Poll::Ready(Err(error)) = sender.poll_ready(&mut Context::from_waker(Waker::noop())) {
        return Err(closed(error));
    }
    let sent = sender.send_request(Request::from_parts(head, ()), body.is_empty());
    let (response, mut upload) = sent.map_err(|error| match error.reason() {
        None if !error.is_io() => Fate::Unsent.with(broken(&error)),
        _ => closed(error),
    })?;
    if !body.is_empty() {
        // If the stream has failed already, the response says how.
        let _ = upload.send_data(body, true);
    }
    drop((sender, upload));
    match response.await {
        Ok(response) => Ok(response.map(|stream| StreamBody { stream, reservation })),
        // `h2` gives a GOAWAY only to the streams after the last one that the server processes.
        Err(error) if error.is_remote() && error.is_go_away() => Err(closed(error)),
        Err(error) => {
            let fate = match error.reason() {
                Some(Reason::REFUSED_STREAM) if error.is_remote() => Fate::Refused,
                _ if error.is_io() => Fate::Stale,
                _ => Fate::Lost,
            };
            if fate == Fate::Stale {
                reservation.retire_connection();
            }
            Err(fate.with(reservation.explain(&error)))
        }
    }
}

/// The body of a response. Dropping it cancels the stream.
pub(crate) struct StreamBody {
    stream: RecvStream,
    reservation: Reservation,
}

impl StreamBody {
    pub(crate) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = match ready!(self.stream.poll_data(context)) {
            Some(Ok(data)) => {
                // This fails only for more bytes than were received.
                let _ = self.stream.flow_control().release_capacity(data.len());
                Ok(Some(Frame::data(data)))
            }
            Some(Err(error)) => Err(error),
            None => ready!(self.stream.poll_trailers(context)).map(|it| it.map(Frame::trailers)),
        };
        Poll::Ready(frame.map_err(|error| self.reservation.explain(&error)).transpose())
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}
