//! One HTTP/1.1 request on a connection of its own, for an answer that may stay open for hours.
//!
//! A pooled connection keeps 24 KB of buffers and a task, however idle it is. This one keeps a
//! buffer only while it has bytes to read.

use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};

use attache_protocol::Error;
use bytes::Bytes;
use futures_util::{future, stream};
use http::header::{CONTENT_LENGTH, EXPECT};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvResponseResult, SendRequestResult};

use super::connector::Socket;
use crate::framing::{broken, not_http};

/// For a head, or for what lies between two chunks.
const MOST_FRAMING_BYTES: usize = 256 << 10;

pub(crate) type LoneBody = UnsyncBoxBody<Bytes, io::Error>;

pub(super) async fn exchange(
    socket: Socket,
    request: Request<Full<Bytes>>,
) -> Result<Response<LoneBody>, Error> {
    let (head, body) = request.into_parts();
    let body = body.into_inner().unwrap_or_default();
    let (head, mut call) = write_head(head, body.len()).map_err(|error| broken(&error))?;
    let ((mut reader, mut writer), mut unread) = (tokio::io::split(socket), Vec::new());
    let response = {
        // A server may refuse a request unread, and then its answer says more than a failed write.
        let writing = async {
            let _ = writer.write_all_buf(&mut bytes::Buf::chain(&head[..], body)).await;
            let _ = writer.flush().await;
        };
        let mut writing = pin!(future::maybe_done(writing));
        let mut reading = pin!(read_head(&mut call, &mut reader, &mut unread));
        let response = tokio::select! {
            () = &mut writing => reading.await?,
            response = &mut reading => response?,
        };
        // Another may send its head first, and still wait for the rest of the request.
        if response.status().is_success() {
            writing.await;
        }
        response
    };
    let Some(RecvResponseResult::RecvBody(call)) = call.proceed() else {
        return Ok(response.map(|()| LoneBody::default()));
    };
    let rest = Box::new(Rest { call, socket: reader.unsplit(writer), unread });
    let frames = stream::try_unfold(rest, |mut rest| async {
        Ok(rest.next().await?.map(|data| (Frame::data(data), rest)))
    });
    Ok(response.map(|()| StreamBody::new(frames).boxed_unsync()))
}

/// The body follows as it is, since its length is given.
fn write_head(
    mut head: http::request::Parts,
    length: usize,
) -> io::Result<(Vec<u8>, Call<RecvResponse>)> {
    head.headers.remove(EXPECT);
    if head.method == http::Method::POST {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    let lines = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    let mut bytes = vec![0; lines.sum::<usize>() + 2 * head.uri.to_string().len() + 128];
    let write = || {
        let mut call = Call::new(Request::from_parts(head, ()))?.proceed();
        let written = call.write(&mut bytes)?;
        bytes.truncate(written);
        Ok::<_, ureq_proto::Error>(match call.proceed()? {
            Some(SendRequestResult::RecvResponse(call)) => Some(call),
            Some(SendRequestResult::SendBody(mut call)) => {
                call.consume_direct_write(length)?;
                call.proceed()
            }
            _ => None,
        })
    };
    let call = write().map_err(io::Error::other)?;
    Ok((bytes, call.ok_or_else(|| io::Error::other("the request's headers cannot be sent"))?))
}

async fn read_head(
    call: &mut Call<RecvResponse>,
    reader: &mut (impl AsyncRead + Unpin),
    unread: &mut Vec<u8>,
) -> Result<Response<()>, Error> {
    loop {
        let (used, response) =
            call.try_response(unread, false).map_err(|error| not_http(&error))?;
        unread.drain(..used);
        if let Some(response) = response {
            return Ok(response);
        }
        if used == 0 && !read_more(reader, unread).await.map_err(|error| broken(&error))? {
            return Err(broken(&closed_early()));
        }
    }
}

struct Rest {
    call: Call<RecvBody>,
    socket: Socket,
    unread: Vec<u8>,
}

impl Rest {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let ends_by_closing = self.call.body_mode() == BodyMode::CloseDelimited;
        while ends_by_closing || !self.call.can_proceed() {
            let mut data = vec![0; self.unread.len()];
            let (used, length) =
                self.call.read(&self.unread, &mut data).map_err(io::Error::other)?;
            self.unread = self.unread[used..].to_vec();
            if length > 0 {
                return Ok(Some(Bytes::from(data).slice(..length)));
            }
            if used == 0 && !read_more(&mut self.socket, &mut self.unread).await? {
                return if ends_by_closing { Ok(None) } else { Err(closed_early()) };
            }
        }
        Ok(None)
    }
}

/// False at the end. It reads onto the stack, so that waiting takes no memory.
async fn read_more(
    reader: &mut (impl AsyncRead + Unpin),
    unread: &mut Vec<u8>,
) -> io::Result<bool> {
    if unread.len() > MOST_FRAMING_BYTES {
        return Err(io::Error::other("its HTTP framing is over the limit of 256 KiB"));
    }
    std::future::poll_fn(|context| {
        let mut room = [MaybeUninit::uninit(); 64 << 10];
        let mut room = ReadBuf::uninit(&mut room);
        Pin::new(&mut *reader).poll_read(context, &mut room).map_ok(|()| {
            unread.extend_from_slice(room.filled());
            !room.filled().is_empty()
        })
    })
    .await
}

fn closed_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed before the answer was complete")
}
