//! The body of an answer, from whichever kind of connection, unpacked if it was compressed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use attache_protocol::Error;
use bytes::Bytes;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::task::coop;

use super::AnswerObserver;
use super::http1::PooledBody;
use super::http2::StreamBody;
use crate::framing::{Coding, Unpacker, broken};

/// The body as it arrives.
pub(super) enum Wire {
    Hyper(Incoming),
    Http1(PooledBody),
    Http2(StreamBody),
}

/// The body of an answer. Its reader sees unpacked bytes only, so a size limit applies to those.
pub struct AnswerBody {
    wire: Wire,
    unpacker: Option<Box<Unpacker>>,
    pub(super) observer: Option<Box<dyn AnswerObserver>>,
}

impl AnswerBody {
    /// `response` without the headers that describe a compression which its new body takes off.
    pub(super) fn unpacking(mut response: Response<Wire>) -> Response<Self> {
        let mut codings = response.headers().get_all(CONTENT_ENCODING).into_iter();
        let coding = codings.next().and_then(Coding::named).filter(|_| codings.next().is_none());
        if coding.is_some() {
            response.headers_mut().remove(CONTENT_ENCODING);
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        let unpacker = coding.map(|coding| Box::new(Unpacker::new(coding)));
        response.map(|wire| Self { wire, unpacker, observer: None })
    }

    /// See [`PooledBody::set_accepted`]. HTTP/2 ties each answer to its request by itself.
    pub(crate) fn set_accepted(&mut self, is_accepted: bool) {
        if let Wire::Http1(body) = &mut self.wire {
            body.set_accepted(is_accepted);
        }
    }
}

impl Wire {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match self {
            Self::Hyper(body) => Pin::new(body).poll_frame(cx).map_err(|error| broken(&error)),
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map_err(|error| broken(&error)),
            Self::Http2(body) => body.poll_frame(cx).map_err(|error| broken(&error)),
        }
    }
}

impl AnswerBody {
    fn poll_unpacked(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { wire, unpacker, .. } = self;
        let Some(unpacker) = unpacker else { return wire.poll_frame(context) };
        loop {
            // One read may unpack to a thousand times its size, and other tasks must run meanwhile.
            let turn = ready!(coop::poll_proceed(context));
            if let Some(piece) = unpacker.next_piece()? {
                turn.made_progress();
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            drop(turn);
            match ready!(wire.poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) => unpacker.feed(data),
                end => {
                    unpacker.finish()?;
                    return Poll::Ready(end.and_then(Result::err).map(Ok));
                }
            }
        }
    }
}

impl Body for AnswerBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(self.poll_unpacked(context));
        if let Some(observer) = &mut self.observer {
            match frame.as_ref().map(Result::as_ref).transpose() {
                Ok(frame) => observer.frame(frame),
                Err(error) => observer.failure(error),
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.wire {
            _ if self.unpacker.is_some() => false,
            Wire::Hyper(body) => body.is_end_stream(),
            Wire::Http1(body) => body.is_end_stream(),
            Wire::Http2(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.wire {
            Wire::Hyper(body) if self.unpacker.is_none() => body.size_hint(),
            Wire::Http1(body) if self.unpacker.is_none() => body.size_hint(),
            _ => SizeHint::default(),
        }
    }
}

impl std::fmt::Debug for AnswerBody {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AnswerBody")
    }
}
