//! A server's event streams, which are resumed when they break, and the older HTTP+SSE transport.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::{AnswerBody, Failure, SseEvent, SseReader};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use tokio_util::sync::CancellationToken;

use super::channel::{Channel, Link, Messages, connection_closed, read_messages};
use super::http::{Endpoint, HttpLink};
use crate::mcp::not_mcp;

/// Unless the server names another with `retry`.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const TRIES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resume {
    Never,
    /// Without an event's id, the server could not tell which request's stream is wanted.
    AfterId,
    Always,
}

pub(super) struct EventStream {
    link: Arc<HttpLink>,
    body: AnswerBody,
    reader: SseReader,
    resume: Resume,
    last_id: Option<String>,
    pause: Duration,
}

impl EventStream {
    pub(super) fn new(link: Arc<HttpLink>, body: AnswerBody, resume: Resume) -> Self {
        let reader = SseReader::new(link.endpoint.limit);
        Self { link, body, reader, resume, last_id: None, pause: USUAL_PAUSE }
    }

    async fn next(&mut self) -> Result<Option<SseEvent>, Error> {
        loop {
            if let Some(event) = self.reader.next_event()? {
                return Ok(Some(event));
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.reader.feed(frame.into_data().unwrap_or_default()),
                _ if Box::pin(self.reopen()).await => {}
                _ => return Ok(None),
            }
        }
    }

    async fn reopen(&mut self) -> bool {
        let ended = std::mem::replace(&mut self.reader, SseReader::new(self.link.endpoint.limit));
        self.last_id = ended.last_id().map(Into::into).or(self.last_id.take());
        self.pause = ended.retry().unwrap_or(self.pause).max(SHORTEST_PAUSE);
        if self.resume == Resume::Never || self.resume == Resume::AfterId && self.last_id.is_none()
        {
            return false;
        }
        for _ in 0..TRIES {
            tokio::time::sleep(self.pause).await;
            match self.link.listen(self.last_id.as_deref()).await {
                Ok(body) => {
                    self.body = body;
                    return true;
                }
                // 409 says that the server has not yet noticed the end of the old stream.
                Err(error)
                    if error.kind() == ErrorKind::Unavailable
                        || error.received_as() == Some("409") => {}
                Err(_) => break,
            }
        }
        false
    }

    pub(super) fn messages(self) -> Messages {
        let read = async |mut events: Self| {
            let Some(event) = events.next().await.map_err(Failure::MaybeApplied)? else {
                return Ok(None);
            };
            // An empty event only gives an id to resume from.
            let is_message = ["", "message"].contains(&&*event.name)
                && event.data.trim_ascii_start().first().is_some_and(|it| b"{[".contains(it));
            let messages = if is_message { read_messages(&event.data) } else { Ok(Vec::new()) };
            let messages = messages.map_err(|cause| Failure::MaybeApplied(not_mcp(cause)))?;
            Ok(Some((stream::iter(messages).map(Ok), events)))
        };
        stream::try_unfold(self, read).try_flatten().boxed()
    }

    /// Hands each message to the channel. Returns why the stream ended.
    pub(super) async fn sort_into(self, channel: &Channel) -> Error {
        let mut messages = self.messages();
        loop {
            match messages.next().await {
                Some(Ok(message)) => channel.sort(message).await,
                Some(Err(failure)) => return failure.into(),
                None => return connection_closed(),
            }
        }
    }
}

/// Opens the one stream of the HTTP+SSE transport, whose first event says where messages are posted.
pub(super) async fn open_sse(
    endpoint: Endpoint,
    closed: CancellationToken,
    list_changed: Arc<AtomicBool>,
) -> Result<Arc<Channel>, Error> {
    let link = HttpLink::new(endpoint.clone());
    let mut events = EventStream::new(Arc::clone(&link), link.listen(None).await?, Resume::Never);
    let first = events.next().await?.filter(|event| event.name == "endpoint");
    let url =
        first.and_then(|event| endpoint.url.join(str::from_utf8(&event.data).ok()?.trim()).ok());
    // The credential goes to that address too.
    let url = url.filter(|url| url.origin() == endpoint.url.origin());
    let url = url.ok_or_else(|| not_mcp("its event stream names no endpoint at its own origin"))?;
    let channel = Channel::new(
        Link::Sse(HttpLink::new(Endpoint { url, ..endpoint })),
        closed.clone(),
        list_changed,
    );
    let reading = Arc::clone(&channel);
    tokio::spawn(
        closed.run_until_cancelled_owned(
            async move { reading.close(events.sort_into(&reading).await) },
        ),
    );
    Ok(channel)
}
