//! Compares attache's HTTP/1.1 client with hyper's. The input is all that a server sends.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use attache_transport::internal::http1_exchange;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// hyper limits chunk extensions and trailers to this much, and attache to more.
const MAX_INPUT_BYTES: usize = 16 << 10;

/// A response that was read to its end.
#[derive(Debug, PartialEq)]
struct Read {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Read {
    fn new(mut head: http::response::Parts, body: Bytes) -> Self {
        // hyper removes this header beside Transfer-Encoding. The body shows how it was read.
        head.headers.remove(CONTENT_LENGTH);
        Self { status: head.status, headers: head.headers, body }
    }
}

pub(crate) fn agrees_with_hyper(input: &[u8]) {
    let input = &input[..input.len().min(MAX_INPUT_BYTES)];
    let (ours, hypers) = (read_with_attache(input, usize::MAX), read_with_hyper(input, true));
    let shown = input.escape_ascii();
    let by_byte = read_with_attache(input, 1);
    assert_eq!(
        ours.as_ref().ok().map(|it| &it.0),
        by_byte.as_ref().ok().map(|it| &it.0),
        "{shown}"
    );
    match (ours, hypers) {
        (Ok((read, _)), _) | (_, Some((read, _))) if has_odd_coding(&read.headers) => {}
        (Ok((ours, is_reusable)), hypers) => {
            assert_eq!(Some(ours), hypers.map(|it| it.0), "{shown}");
            if is_reusable {
                assert!(read_with_hyper(input, false).is_some_and(|it| it.1), "{shown}");
            }
        }
        // attache alone refuses a 101, a chunk size of over 16 digits and more than 32 trailers.
        (Err(error), Some((hypers, _))) => assert!(
            hypers.status == StatusCode::SWITCHING_PROTOCOLS
                || error.contains("chunks are malformed"),
            "{error}: {shown}"
        ),
        (Err(_), None) => {}
    }
}

/// attache finds `chunked` in `chunked,` and in `é, chunked`, as RFC 9110 §5.6.1 asks. hyper does not.
fn has_odd_coding(headers: &HeaderMap) -> bool {
    headers.get_all(TRANSFER_ENCODING).iter().next_back().is_some_and(|value| {
        let last = value.to_str().ok().and_then(|list| list.rsplit(',').next());
        last.is_none_or(|last| last.trim().is_empty())
    })
}

fn request() -> Request<Full<Bytes>> {
    Request::default()
}

/// The response, and whether the connection would carry another request.
fn read_with_attache(input: &[u8], piece: usize) -> Result<(Read, bool), String> {
    let server = Server { input, piece, closes: true, has_request: false };
    let read = async {
        let response = http1_exchange(server, request()).await.map_err(|it| it.to_string())?;
        let (head, mut body) = response.into_parts();
        let whole = (&mut body).collect().await.map_err(|it| it.to_string())?.to_bytes();
        let read = Read::new(head, whole);
        // The pool closes a socket that has bytes left in it.
        Ok((read, body.take_reusable_socket().is_some_and(|socket| socket.input.is_empty())))
    };
    let Poll::Ready(outcome) = poll(pin!(read)) else { panic!("it waits on a closed connection") };
    outcome
}

fn read_with_hyper(input: &[u8], closes: bool) -> Option<(Read, bool)> {
    let server = Server { input, piece: usize::MAX, closes, has_request: false };
    let handshake = http1::Builder::new().max_headers(128).handshake(TokioIo::new(server));
    let Poll::Ready(Ok((mut sender, connection))) = poll(pin!(handshake)) else { unreachable!() };
    let (mut connection, response) = (Some(connection), sender.send_request(request()));
    let mut read = pin!(async {
        let (head, body) = Response::into_parts(response.await.ok()?);
        let body = body.collect().await.ok()?.to_bytes();
        Some(Read::new(head, body))
    });
    // Each round passes on at least one byte, apart from a few at the start and the end.
    for _ in 0..input.len() + 8 {
        connection.take_if(|connection| poll(Pin::new(connection)).is_ready());
        if let Poll::Ready(read) = poll(read.as_mut()) {
            return Some((read?, connection.is_some() && sender.is_ready()));
        }
    }
    None
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Sends `input` in pieces once it has had a request, and then closes or stays silent.
struct Server<'a> {
    input: &'a [u8],
    piece: usize,
    closes: bool,
    has_request: bool,
}

impl AsyncRead for Server<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.has_request || self.input.is_empty() && !self.closes {
            return Poll::Pending;
        }
        let (piece, rest) =
            self.input.split_at(self.input.len().min(self.piece).min(buffer.remaining()));
        buffer.put_slice(piece);
        self.input = rest;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Server<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.has_request = true;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
