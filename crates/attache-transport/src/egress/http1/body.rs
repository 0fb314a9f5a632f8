//! Reads a response's body: of a known length, in chunks, or until the connection closes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use httparse::Status;
use hyper::body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite};

use super::connection::{Connection, closed_early};

const READ_BYTES: usize = 64 << 10;

/// The parser's state: what it expects next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    /// This many bytes, and then the end of the body.
    Left(u64),
    UntilClosed,
    ChunkSize,
    /// This many bytes of a chunk, and then a line break.
    Chunk(u64),
    Trailers,
}

impl Framing {
    /// Parses the start of `input` and appends any content to `data`. Returns the number of bytes
    /// that it used, which is 0 if it needs more input.
    fn step(&mut self, input: &[u8], data: &mut Vec<u8>) -> io::Result<usize> {
        let malformed = || io::Error::other("its chunks are malformed");
        let (next, used) = match self {
            Self::UntilClosed => {
                data.extend_from_slice(input);
                return Ok(input.len());
            }
            Self::Chunk(0) if input.len() < 2 => return Ok(0),
            Self::Chunk(0) if input.starts_with(b"\r\n") => (Self::ChunkSize, 2),
            Self::Chunk(0) => return Err(malformed()),
            Self::Left(left) | Self::Chunk(left) => {
                let count = input.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                data.extend_from_slice(&input[..count]);
                *left -= count as u64;
                return Ok(count);
            }
            // httparse would take a line without a digit for the last chunk.
            Self::ChunkSize if input.first().is_some_and(|byte| !byte.is_ascii_hexdigit()) => {
                return Err(malformed());
            }
            Self::ChunkSize => match httparse::parse_chunk_size(input).map_err(|_| malformed())? {
                Status::Complete((used, 0)) => (Self::Trailers, used),
                Status::Complete((used, size)) => (Self::Chunk(size), used),
                Status::Partial => return Ok(0),
            },
            Self::Trailers => {
                match httparse::parse_headers(input, &mut [httparse::EMPTY_HEADER; 32]) {
                    Ok(Status::Complete((used, _))) => (Self::Left(0), used),
                    Ok(Status::Partial) => return Ok(0),
                    Err(_) => return Err(malformed()),
                }
            }
        };
        // httparse allows a bare line feed here. Parsers disagree on whether it ends the line, and so
        // on where the body ends (RFC 9112 §7.1).
        let is_bare = |at| at == 0 || input[at - 1] != b'\r';
        if memchr::memchr_iter(b'\n', &input[..used]).any(is_bare) {
            return Err(malformed());
        }
        *self = next;
        Ok(used)
    }
}

/// The body of a response. It owns the connection.
pub struct Http1Body<S> {
    framing: Framing,
    /// `None` once the connection has closed or was taken.
    connection: Option<Box<Connection<S>>>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Http1Body<S> {
    pub(super) fn new(framing: Framing, connection: Box<Connection<S>>) -> Self {
        Self { framing, connection: Some(connection) }
    }

    /// The socket, if the body was read to its end and the connection can carry another request.
    pub fn take_reusable_socket(&mut self) -> Option<S> {
        self.connection.take_if(|_| self.framing == Framing::Left(0))?.into_reusable()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> hyper::body::Body for Http1Body<S> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while this.framing != Framing::Left(0)
            && let Some(connection) = &mut this.connection
        {
            let (mut data, mut rest) =
                (Vec::with_capacity(connection.unread.len()), &connection.unread[..]);
            loop {
                match this.framing.step(rest, &mut data) {
                    Ok(used @ 1..) => rest = &rest[used..],
                    // Return the data before an error first. The next poll finds the error again.
                    Err(error) if data.is_empty() => return Poll::Ready(Some(Err(error))),
                    _ => break,
                }
            }
            // Copy the rest, so that a stream that goes idle now keeps no large buffer.
            connection.unread = rest.to_vec();
            if data.is_empty() && this.framing != Framing::Left(0) {
                if !ready!(connection.poll_fill(context, READ_BYTES))? {
                    this.connection = None;
                    let is_cut = this.framing != Framing::UntilClosed;
                    return Poll::Ready(is_cut.then(|| Err(closed_early())));
                }
                continue;
            }
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.into()))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.framing == Framing::Left(0) || self.connection.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if let Framing::Left(left) = self.framing {
            SizeHint::with_exact(left)
        } else {
            SizeHint::new()
        }
    }
}
