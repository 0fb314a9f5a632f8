//! Keeps the HTTP/2 connections to each origin, and opens another when none has a free stream.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body_util::Full;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::connection::{Connection, StreamBody, exchange};
use super::liveness::Timing;
use crate::egress::connector::Connector;
use crate::egress::resend::{Fate, SendError};

type Origin = (Option<Scheme>, Option<Authority>);
type Origins = Mutex<HashMap<Origin, Connections>>;
/// `None` until the attempt to connect has ended.
type Opened = Option<Result<Arc<Connection>, Error>>;

#[derive(Default)]
struct Connections {
    /// Oldest first. Calls take the first with a free stream, so the others become idle and close.
    open: Vec<Arc<Connection>>,
    /// The calls that find no stream share one attempt, and its failure.
    opening: Option<watch::Receiver<Opened>>,
}

pub(crate) struct Http2Pool {
    connector: Connector,
    origins: Arc<Origins>,
    pub(super) timing: Timing,
}

impl Http2Pool {
    pub(in crate::egress) fn new(connector: Connector) -> Self {
        Self { connector, origins: Arc::default(), timing: Timing::default() }
    }

    /// Sends `request` once, and returns when the head of the response has come.
    pub(crate) async fn send(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<StreamBody>, SendError> {
        let closed = || Error::new(ErrorKind::Unavailable, "it closed a new connection unused");
        let stream = loop {
            let mut opening = {
                let mut origins = self.origins.lock();
                let connections = origins.entry(origin(request.uri())).or_default();
                if let Some(stream) = connections.open.iter().find_map(|open| open.reserve()) {
                    break stream;
                }
                // An attempt that ended without a result went with the runtime that it ran on.
                connections.opening.take_if(|opening| opening.has_changed().is_err());
                connections.opening.get_or_insert_with(|| self.open(request.uri())).clone()
            };
            let opened = opening.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            let connection = opened.unwrap_or_else(|| Err(closed()));
            let connection = connection.map_err(|error| Fate::Unsent.with(error))?;
            let is_full = connection.is_full();
            match connection.reserve() {
                Some(stream) => break stream,
                None if is_full => {}
                None => return Err(Fate::Refused.with(closed())),
            }
        };
        exchange(stream, request).await
    }

    /// Connects in a task of its own, since the call that asked may leave while others wait.
    fn open(&self, uri: &Uri) -> watch::Receiver<Opened> {
        let (connector, uri, timing) = (self.connector.clone(), uri.clone(), self.timing);
        let (origins, (tell, opening)) = (Arc::downgrade(&self.origins), watch::channel(None));
        tokio::spawn(async move {
            let connect = async { Connection::open(connector.open(&uri).await?, timing).await };
            let (opened, running) = match Box::pin(connect).await {
                Ok((connection, running)) => (Ok(Arc::new(connection)), Some(running)),
                Err(error) => (Err(error), None),
            };
            update(&origins, &uri, |connections| {
                connections.opening = None;
                connections.open.extend(opened.clone());
            });
            // The channel is dropped here, so that it does not keep the connection open.
            drop({ tell }.send(Some(opened)));
            if let Some(running) = running {
                running.await;
                update(&origins, &uri, |_| {});
            }
        });
        opening
    }
}

fn origin(uri: &Uri) -> Origin {
    (uri.scheme().cloned(), uri.authority().cloned())
}

/// Changes an origin's connections, and forgets those that are of no more use.
fn update(origins: &Weak<Origins>, uri: &Uri, change: impl FnOnce(&mut Connections)) {
    let Some(origins) = origins.upgrade() else { return };
    let mut origins = origins.lock();
    let connections = origins.entry(origin(uri)).or_default();
    change(connections);
    connections.open.retain(|connection| !connection.is_retired());
    if connections.open.is_empty() && connections.opening.is_none() {
        origins.remove(&origin(uri));
    }
}
