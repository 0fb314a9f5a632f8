//! The stream of events that a streaming operation returns, on the client and on the server.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use attache_protocol::{Error, StreamResponse};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;

/// An event with the `id` of its server-sent form, by which a client resumes.
#[derive(Clone, Debug)]
pub struct Numbered {
    /// The event itself.
    pub event: StreamResponse,
    /// `None` if the stream has no ids, as over gRPC.
    pub id: Option<String>,
}

/// The events of a streaming call. An error is the last item.
///
/// It is pulled only as fast as its reader takes events, and dropping it closes the stream.
pub struct Events(pub(crate) Pin<Box<dyn Stream<Item = Result<Numbered, Error>> + Send>>);

impl Events {
    /// The events of `stream`.
    pub fn new(stream: impl Stream<Item = Result<StreamResponse, Error>> + Send + 'static) -> Self {
        Self::numbered(stream.map(|item| item.map(|event| Numbered { event, id: None })))
    }

    /// The events that are sent on a channel, until its last sender is dropped.
    pub fn from_channel(mut receiver: mpsc::Receiver<Result<StreamResponse, Error>>) -> Self {
        Self::new(stream::poll_fn(move |context| receiver.poll_recv(context)))
    }

    /// The next event, or `None` once the stream has closed.
    pub async fn next(&mut self) -> Option<Result<StreamResponse, Error>> {
        StreamExt::next(self).await
    }

    #[doc(hidden)]
    pub fn numbered(stream: impl Stream<Item = Result<Numbered, Error>> + Send + 'static) -> Self {
        Self(Box::pin(stream.fuse()))
    }

    #[doc(hidden)]
    pub async fn next_numbered(&mut self) -> Option<Result<Numbered, Error>> {
        self.0.next().await
    }

    /// Waits up to 2 s for the first event, and fails if that is an error. Some agents report a
    /// refusal in the stream and not in the HTTP status.
    #[doc(hidden)]
    pub async fn started(mut self) -> Result<Self, Error> {
        match tokio::time::timeout(Duration::from_secs(2), self.0.next()).await {
            Ok(Some(first)) => Ok(Self::numbered(stream::iter([Ok(first?)]).chain(self.0))),
            Ok(None) | Err(_) => Ok(self),
        }
    }

    /// The same events, which end with the error of `interruption` if that completes first.
    pub(crate) fn until(self, interruption: impl Future<Output = Error> + Send + 'static) -> Self {
        let state = (self, Box::pin(interruption));
        Self::numbered(stream::try_unfold(state, |(mut events, mut interruption)| async {
            let next = tokio::select! {
                biased;
                error = &mut interruption => Err(error),
                next = events.next_numbered() => next.transpose(),
            };
            Ok(next?.map(|event| (event, (events, interruption))))
        }))
    }
}

impl Stream for Events {
    type Item = Result<StreamResponse, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context).map_ok(|numbered| numbered.event)
    }
}

impl FromIterator<StreamResponse> for Events {
    fn from_iter<I: IntoIterator<Item = StreamResponse>>(events: I) -> Self {
        Self::new(stream::iter(events.into_iter().map(Ok).collect::<Vec<_>>()))
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Events")
    }
}
