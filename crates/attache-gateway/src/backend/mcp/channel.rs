//! Requests to a server and their answers, whatever carries them.
//!
//! Over Streamable HTTP each request has a stream of its own. All else that a server says comes on one
//! stream for the whole session, and is sorted here to the requests that are open.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use attache_protocol::codec::replace_lone_surrogates;
use attache_protocol::{Error, ErrorKind, Json};
use attache_transport::internal::Failure;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::HeaderMap;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::http::HttpLink;
use crate::mcp::{
    ELICITATION, Message, RpcError, SAMPLING, notification, request, response, to_json,
};

/// The messages that may wait for one request. The last places are kept for questions and the response.
const QUEUE: usize = 64;
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request that was cancelled may still be the one that asks.
const ASKS_AFTER_CANCELLING: Duration = Duration::from_mins(1);
const PROGRESS: &str = "notifications/progress";

pub(super) type Messages = BoxStream<'static, Result<Message, Failure>>;

pub(super) enum Link {
    Http(Arc<HttpLink>),
    /// The older HTTP+SSE transport. This is the address that takes messages.
    Sse(Arc<HttpLink>),
    Stdio(mpsc::Sender<String>),
}

pub(super) struct Channel {
    pub(super) link: Link,
    pub(super) closed: CancellationToken,
    /// Set when the server says that one of its lists has changed.
    list_changed: Arc<AtomicBool>,
    why_closed: OnceLock<Error>,
    last_id: AtomicU64,
    open: Mutex<HashMap<u64, Open>>,
    /// When each client last cancelled a request.
    cancelled: Mutex<HashMap<Option<String>, Instant>>,
}

struct Open {
    queue: mpsc::Sender<Message>,
    /// The session of the client that the request is made for.
    client: Option<String>,
}

/// The messages in a body, an event or a line.
pub(super) fn read_messages(bytes: &[u8]) -> serde_json::Result<Vec<Message>> {
    let repaired = replace_lone_surrogates(bytes);
    let text =
        str::from_utf8(repaired.as_deref().unwrap_or(bytes)).map_err(serde::de::Error::custom)?;
    let mut messages = Message::read_all(text)?;
    messages.iter_mut().for_each(|message| message.was_repaired = repaired.is_some());
    Ok(messages)
}

pub(super) fn connection_closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the connection to the server closed")
}

/// Some servers give a number back as a string.
fn number_in(id: &str) -> Option<u64> {
    id.trim_matches('"').parse().ok()
}

fn is_question(message: &Message) -> bool {
    message.id.is_some() && matches!(message.method.as_deref(), Some(ELICITATION | SAMPLING))
}

impl Channel {
    pub(super) fn new(
        link: Link,
        closed: CancellationToken,
        list_changed: Arc<AtomicBool>,
    ) -> Arc<Self> {
        let (why_closed, last_id, open, cancelled) = Default::default();
        Arc::new(Self { link, closed, list_changed, why_closed, last_id, open, cancelled })
    }

    pub(super) fn close(&self, cause: Error) {
        self.why_closed.get_or_init(|| cause);
        self.closed.cancel();
    }

    pub(super) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Nothing is sent until the exchange is read.
    pub(super) fn begin(
        self: &Arc<Self>,
        (id, method, params): (u64, &str, &Json),
        headers: HeaderMap,
        client: Option<String>,
    ) -> Exchange {
        let (text, (queue, sorted)) = (request(&id, method, params), mpsc::channel(QUEUE));
        self.open.lock().insert(id, Open { queue, client });
        let own = match &self.link {
            Link::Http(link) => Arc::clone(link).ask(text, headers),
            _ => {
                let channel = Arc::clone(self);
                let sent = async move {
                    channel.send(text, headers).await.map_err(Failure::after_sending)?;
                    std::future::pending().await
                };
                stream::once(sent).boxed()
            }
        };
        Exchange { channel: Arc::clone(self), id, own, sorted, must_cancel: false }
    }

    /// Sends a message whose answer, if it has one, does not come back the same way.
    async fn send(&self, text: String, headers: HeaderMap) -> Result<(), Error> {
        match &self.link {
            Link::Http(link) | Link::Sse(link) => link.tell(text, headers).await,
            Link::Stdio(lines) => lines.send(text).await.map_err(|_| connection_closed()),
        }
    }

    /// Sends a notification or a response.
    pub(super) async fn tell(&self, text: String) -> Result<(), Error> {
        let sent = tokio::time::timeout(SEND_TIMEOUT, self.send(text, HeaderMap::new())).await;
        sent.unwrap_or_else(|_| Err(super::too_slow(SEND_TIMEOUT)))
    }

    /// Takes a message from the session's shared stream.
    pub(super) async fn sort(&self, message: Message) {
        let (id, spare) = match message.method.as_deref() {
            None => (message.id.as_ref().and_then(|id| number_in(id.as_str())), 0),
            Some(PROGRESS) => {
                (number_in(&message.params_value()["progressToken"].to_string()), QUEUE / 4)
            }
            _ if is_question(&message) => (self.only_asker(), 1),
            _ => (None, 0),
        };
        let queue = id.and_then(|id| Some(self.open.lock().get(&id)?.queue.clone()));
        match queue.filter(|queue| queue.capacity() > spare) {
            Some(queue) => drop(queue.try_send(message)),
            None => self.answer_by_itself(&message).await,
        }
    }

    /// A question on the shared stream does not name its request. It may go to one only if no other
    /// client could have caused it.
    fn only_asker(&self) -> Option<u64> {
        let open = self.open.lock();
        let (id, last) = open.iter().max_by_key(|(id, _)| **id)?;
        let cancelled = self.lately_cancelled();
        let mut others =
            open.iter().filter(|it| it.0 != id).map(|it| &it.1.client).chain(cancelled.keys());
        others.all(|client| client.is_some() && *client == last.client).then_some(*id)
    }

    fn lately_cancelled(&self) -> MutexGuard<'_, HashMap<Option<String>, Instant>> {
        let mut cancelled = self.cancelled.lock();
        cancelled.retain(|_, time| time.elapsed() < ASKS_AFTER_CANCELLING);
        cancelled
    }

    /// A server that gets no response to its own request may wait for ever, or end the session.
    pub(super) async fn answer_by_itself(&self, message: &Message) {
        let method = message.method.as_deref().unwrap_or_default();
        if method.ends_with("/list_changed") {
            self.list_changed.store(true, Ordering::Relaxed);
        }
        let Some(id) = message.id.as_ref().filter(|_| !method.is_empty()) else { return };
        let outcome = match method {
            "ping" => Ok(to_json(&json!({}))),
            "roots/list" => Ok(to_json(&json!({"roots": []}))),
            ELICITATION | SAMPLING => Err(RpcError::new(
                RpcError::INVALID_REQUEST,
                "the gateway cannot pass this on: the caller does not support it, its operator does not allow it, or it is not clear which call it belongs to",
            )),
            _ => {
                Err(RpcError::new(RpcError::NO_METHOD, "the gateway does not support this method"))
            }
        };
        let _ = self.tell(response(id, &outcome)).await;
    }
}

/// One open request.
pub(super) struct Exchange {
    pub(super) channel: Arc<Channel>,
    id: u64,
    own: Messages,
    sorted: mpsc::Receiver<Message>,
    /// Tell the server if the request is dropped before its response.
    pub(super) must_cancel: bool,
}

/// What a server says about one request.
pub(super) enum Heard {
    Progress(Value),
    Question(Message),
    Result { result: Json, was_repaired: bool },
}

impl Exchange {
    pub(super) async fn next(&mut self) -> Result<Heard, Failure> {
        loop {
            let closed =
                || self.channel.why_closed.get().cloned().unwrap_or_else(connection_closed);
            let message = tokio::select! {
                biased;
                Some(message) = self.sorted.recv() => message,
                message = self.own.next() => message.unwrap_or_else(|| Err(Failure::MaybeApplied(connection_closed())))?,
                () = self.channel.closed.cancelled() => return Err(Failure::MaybeApplied(closed())),
            };
            let id = message.id.as_ref().and_then(|id| number_in(id.as_str()));
            match message {
                // A server that refuses a request unread cannot name its id.
                Message { method: None, error: Some(error), .. } => {
                    self.must_cancel = false;
                    return Err(Failure::Refused(error.into()));
                }
                Message { method: None, result, was_repaired, .. } if id == Some(self.id) => {
                    self.must_cancel = false;
                    return Ok(Heard::Result { result: result.unwrap_or_default(), was_repaired });
                }
                _ if is_question(&message) => return Ok(Heard::Question(message)),
                _ if message.method.as_deref() == Some(PROGRESS) => {
                    return Ok(Heard::Progress(message.params_value()));
                }
                _ => self.channel.answer_by_itself(&message).await,
            }
        }
    }

    /// For the gateway's own requests, about which nobody can be asked.
    pub(super) async fn result(mut self) -> Result<Json, Error> {
        loop {
            match self.next().await? {
                Heard::Result { result, .. } => return Ok(result),
                Heard::Question(question) => self.channel.answer_by_itself(&question).await,
                Heard::Progress(_) => {}
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut open = self.channel.open.lock();
        if let Some(request) = open.remove(&self.id).filter(|_| self.must_cancel) {
            self.channel.lately_cancelled().insert(request.client, Instant::now());
        }
        drop(open);
        if self.must_cancel
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let text = notification("notifications/cancelled", &json!({"requestId": self.id}));
            let channel = Arc::clone(&self.channel);
            runtime.spawn(async move { channel.tell(text).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_cancelled_calls_question_does_not_go_to_another_client() {
        let channel =
            Channel::new(Link::Stdio(mpsc::channel(4).0), CancellationToken::new(), Arc::default());
        let begin = |client: &str| {
            let request = (channel.new_id(), "tools/call", &Json::default());
            channel.begin(request, HeaderMap::new(), Some(client.into()))
        };
        let mut first = begin("a");
        first.must_cancel = true;
        drop(first);
        for (client, is_asked) in [("b", false), ("a", true)] {
            let _open = begin(client);
            assert_eq!(channel.only_asker().is_some(), is_asked, "{client}");
        }
    }

    #[tokio::test]
    async fn a_question_without_a_request_goes_only_to_the_one_client_that_can_have_caused_it() {
        let line = br#"{"id":"q","method":"elicitation/create","params":{}}"#;
        for (clients, is_passed_on) in [
            (&[None][..], true),
            (&[Some("a"), Some("a")], true),
            (&[Some("a"), Some("b")], false),
            (&[None, None], false),
            (&[], false),
        ] {
            let (lines, mut written) = mpsc::channel(4);
            let channel =
                Channel::new(Link::Stdio(lines), CancellationToken::new(), Arc::default());
            let begin = |client: &Option<&str>| {
                channel.begin(
                    (channel.new_id(), "tools/call", &Json::default()),
                    HeaderMap::new(),
                    client.map(Into::into),
                )
            };
            let open = Vec::from_iter(clients.iter().map(begin));
            channel.sort(read_messages(line).unwrap().remove(0)).await;
            let asked: usize = open.iter().map(|exchange| exchange.sorted.len()).sum();
            let is_refused = written.try_recv().is_ok_and(|text| text.contains("\"error\""));
            assert_eq!(
                (asked, is_refused),
                (usize::from(is_passed_on), !is_passed_on),
                "{clients:?}"
            );
        }
    }
}
