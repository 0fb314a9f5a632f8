//! The body type of the server's responses, and reading a whole body within a size and a time limit.

use std::convert::Infallible;
use std::error::Error as StdError;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use tokio::time::{Instant, timeout_at};

use crate::limits::too_large;

type AnyError = Box<dyn StdError + Send + Sync>;

/// The body of a response.
#[derive(Default)]
pub struct Body {
    data: Option<Bytes>,
    trailers: Option<HeaderMap>,
    frames: Option<Pin<Box<dyn Stream<Item = Frame<Bytes>> + Send>>>,
}

impl Body {
    /// A body that sends each frame as `frames` yields it.
    pub fn stream(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Self {
        Self { frames: Some(Box::pin(frames)), ..Self::default() }
    }

    pub(crate) fn with_trailers(data: impl Into<Bytes>, trailers: HeaderMap) -> Self {
        Self { data: Some(data.into()), trailers: Some(trailers), frames: None }
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(data: T) -> Self {
        Self { data: Some(data.into()), ..Self::default() }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if let Some(frames) = &mut self.frames {
            return frames.poll_next_unpin(context).map(|frame| frame.map(Ok));
        }
        let data = self.data.take().map(Frame::data);
        Poll::Ready(data.or_else(|| self.trailers.take().map(Frame::trailers)).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_none() && self.trailers.is_none() && self.frames.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.data, &self.trailers, &self.frames) {
            (Some(data), None, None) => SizeHint::with_exact(data.len() as u64),
            _ => SizeHint::default(),
        }
    }
}

/// Reads a whole body of at most `limit` bytes. `timeout` grows by a second for each 16 KiB that
/// arrives, so a large body may take long, but a very slow one cannot hold its memory for long.
pub async fn read_body(
    body: &mut (impl hyper::body::Body<Data = Bytes, Error: Into<AnyError>> + Unpin),
    limit: usize,
    timeout: Duration,
) -> Result<Bytes, Error> {
    read_metered(body, limit, timeout, |_| Ok(())).await
}

/// [`read_body`], which calls `on_growth` with the size that the body is about to reach.
pub(crate) async fn read_metered(
    body: &mut (impl hyper::body::Body<Data = Bytes, Error: Into<AnyError>> + Unpin),
    limit: usize,
    timeout: Duration,
    on_growth: impl Fn(usize) -> Result<(), Error>,
) -> Result<Bytes, Error> {
    let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if expected > limit {
        return Err(too_large(limit));
    }
    let (start, mut whole) = (Instant::now(), Vec::new());
    while !body.is_end_stream() {
        let allowed = timeout + Duration::from_millis(whole.len() as u64 / 16);
        let late = |_| Error::new(ErrorKind::Timeout, "the body arrived too slowly");
        let Some(frame) = timeout_at(start + allowed, body.frame()).await.map_err(late)? else {
            break;
        };
        let Ok(data) = frame.map_err(|error| broken(&*error.into()))?.into_data() else { continue };
        if whole.len() + data.len() > limit {
            return Err(too_large(limit));
        }
        on_growth(whole.len() + data.len())?;
        if whole.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        super::append_piece(&mut whole, &data, expected);
    }
    Ok(whole.into())
}

/// The error for a connection that failed after the request may have been sent.
pub(crate) fn broken(error: &(dyn StdError + 'static)) -> Error {
    if let Some(explained) = error.downcast_ref::<Error>() {
        return explained.clone();
    }
    let mut chain = std::iter::successors(Some(error), |error| (*error).source());
    let root = chain.clone().last().unwrap_or(error);
    if chain.any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse)) {
        return not_http(root);
    }
    Error::new(ErrorKind::Unavailable, format!("the connection broke: {root}"))
}

pub(crate) fn not_http(cause: &dyn StdError) -> Error {
    Error::new(ErrorKind::InvalidAgentResponse, format!("the answer is not HTTP: {cause}"))
}

/// The `Content-Type` without its parameters, in the case in which it was sent.
pub fn media_type(headers: &HeaderMap) -> &str {
    let value = headers.get(http::header::CONTENT_TYPE).map(|value| value.to_str().unwrap_or("?"));
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim()
}
