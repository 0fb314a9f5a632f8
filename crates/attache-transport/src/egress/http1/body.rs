//! An answer's body, read up to where its framing ends it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use httparse::Status;
use hyper::body::{Frame, SizeHint};

use super::{Wire, closed_early};

const READ_BYTES: usize = 64 << 10;

/// What comes next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    /// So many bytes, and then the end.
    Left(u64),
    UntilClosed,
    ChunkSize,
    /// So many bytes, and then a line break.
    Chunk(u64),
    Trailers,
}

impl Framing {
    /// Returns how much of `input` it took, which is none if it needs more.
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
        *self = next;
        Ok(used)
    }
}

pub(crate) struct Http1Body {
    framing: Framing,
    /// `None` once the body has ended.
    wire: Option<Box<Wire>>,
}

impl Http1Body {
    pub(super) fn new(framing: Framing, wire: Box<Wire>) -> Self {
        let mut body = Self { framing, wire: Some(wire) };
        body.release_if_whole();
        body
    }

    fn release_if_whole(&mut self) {
        if let Some(wire) = self.wire.take_if(|_| self.framing == Framing::Left(0)) {
            wire.release();
        }
    }
}

impl hyper::body::Body for Http1Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while let Some(wire) = &mut this.wire {
            let (mut data, mut rest) = (Vec::with_capacity(wire.unread.len()), &wire.unread[..]);
            loop {
                match this.framing.step(rest, &mut data) {
                    Ok(used @ 1..) => rest = &rest[used..],
                    // What came before a fault is passed on first.
                    Err(error) if data.is_empty() => return Poll::Ready(Some(Err(error))),
                    _ => break,
                }
            }
            // A reader that stalls now leaves no large buffer behind.
            wire.unread = rest.to_vec();
            if data.is_empty() && this.framing != Framing::Left(0) {
                if !ready!(wire.poll_more(context, READ_BYTES))? {
                    this.wire = None;
                    let is_cut = this.framing != Framing::UntilClosed;
                    return Poll::Ready(is_cut.then(|| Err(closed_early())));
                }
                continue;
            }
            this.release_if_whole();
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.into()))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.wire.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if let Framing::Left(left) = self.framing {
            SizeHint::with_exact(left)
        } else {
            SizeHint::new()
        }
    }
}
