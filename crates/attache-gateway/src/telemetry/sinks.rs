//! Sends receipts, changes and notices to the sinks of the settings file, as Standard Webhooks.
//!
//! Each sink reads the store from a cursor of its own, so no call waits for it. The cursor moves only
//! after the sink has answered with a success.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_store::{EventSource, SinkCursor, SinkEvent, Store, StoreError};
use attache_transport::internal::{Backoff, Http, basic_authorization, read_body};
use attache_transport::{Egress, Tls};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::Full;
use parking_lot::Mutex;
use ring::hmac;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use crate::background::Background;
use crate::problem::{Problem, internal};
use crate::settings::{EventKind, Sink};
use crate::vault::fingerprint;

const IDLE_PAUSE: Duration = Duration::from_millis(500);
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than an answer may take, so that no other gateway sends meanwhile.
const LEASE: Duration = Duration::from_secs(20);
const KEEP_EVERY: Duration = Duration::from_hours(1);

pub(crate) struct Sinks {
    store: Store,
    egress: Egress,
    background: Background,
    /// Dropping a guard stops its delivery.
    running: Mutex<Vec<(Arc<Delivery>, Arc<DropGuard>)>>,
}

/// One source of events on its way to one sink.
struct Delivery {
    store: Store,
    cursor: SinkCursor,
    sink: Sink,
    url: Url,
    key: hmac::Key,
    http: Http,
}

impl Sinks {
    pub(crate) fn new(store: Store, egress: Egress, background: Background) -> Self {
        Self { store, egress, background, running: Mutex::default() }
    }

    /// Delivers to these from now on. Those that have not changed go on undisturbed.
    pub(crate) async fn set(&self, sinks: &[Sink]) -> Result<(), Problem> {
        let (former, mut running) = (self.running.lock().clone(), Vec::new());
        for sink in sinks {
            let source_of = |kind: &EventKind| {
                if *kind == EventKind::Receipt {
                    EventSource::Receipts
                } else {
                    EventSource::Record
                }
            };
            let sources = [EventSource::Receipts, EventSource::Record].into_iter();
            for source in
                sources.filter(|source| sink.events.iter().any(|kind| source_of(kind) == *source))
            {
                let same =
                    former.iter().find(|(old, _)| (&old.sink, old.cursor.source) == (sink, source));
                running.push(match same {
                    Some(same) => same.clone(),
                    None => self.start(sink, source).await?,
                });
            }
        }
        self.store
            .keep_notices(running.iter().any(|(it, _)| it.cursor.source == EventSource::Record));
        *self.running.lock() = running;
        Ok(())
    }

    async fn start(
        &self,
        sink: &Sink,
        source: EventSource,
    ) -> Result<(Arc<Delivery>, Arc<DropGuard>), Problem> {
        let (url, key) = sink.check()?;
        let cursor = SinkCursor {
            sink: hex::encode(&fingerprint(sink.identity().unwrap_or_default())[..8]),
            source,
        };
        self.store.keep_sink(cursor.clone()).await?;
        let http = Http::new(
            self.egress.clone().allow_host(url.host_str().unwrap_or_default()),
            Tls::default(),
        );
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        let delivery = Arc::new(Delivery {
            store: self.store.clone(),
            cursor,
            sink: sink.clone(),
            url,
            key,
            http,
        });
        let (stop, own) = (CancellationToken::new(), Arc::clone(&delivery));
        let guard = Arc::new(stop.clone().drop_guard());
        self.background.supervise("deliver to a sink", move || {
            let (stop, own) = (stop.clone(), Arc::clone(&own));
            async move { stop.run_until_cancelled(own.run()).await.unwrap_or_default() }
        });
        Ok((delivery, guard))
    }

    /// How many events each sink has yet to get, by its origin, since the rest of a URL may be a secret.
    pub(crate) async fn lag(&self) -> Result<Vec<(String, i64)>, StoreError> {
        let (running, mut lag) =
            (Vec::from_iter(self.running.lock().iter().map(|it| Arc::clone(&it.0))), Vec::new());
        for delivery in running {
            lag.push((delivery.origin(), self.store.sink_lag(delivery.cursor.clone()).await?));
        }
        Ok(lag)
    }
}

impl Delivery {
    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    async fn run(&self) {
        let (mut retries, mut is_failing, mut kept) = (RETRIES, false, Instant::now());
        let mut refused = Vec::new();
        loop {
            if kept.elapsed() > KEEP_EVERY
                && self.store.keep_sink(self.cursor.clone()).await.is_ok()
            {
                kept = Instant::now();
            }
            match self.deliver_next(&mut refused).await {
                Ok(false) => sleep(IDLE_PAUSE).await,
                Ok(true) => {
                    retries.reset();
                    if std::mem::take(&mut is_failing) {
                        tracing::info!(sink = self.origin(), "a sink takes events again");
                    }
                }
                Err(problem) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(
                            sink = self.origin(),
                            cause = problem.message,
                            "a sink's events wait, and are tried again"
                        );
                    }
                    retries.sleep().await;
                }
            }
        }
    }

    /// Returns false if there was nothing to do. `batch` keeps one that failed, so that it is sent
    /// again under the same id.
    async fn deliver_next(&self, batch: &mut Vec<SinkEvent>) -> Result<bool, Problem> {
        let (store, cursor) = (&self.store, || self.cursor.clone());
        if store.sink_lag(cursor()).await? == 0 {
            return Ok(false);
        }
        let Some(delivered) = store.lease_sink(cursor(), LEASE).await? else { return Ok(false) };
        if batch.first().is_none_or(|first| first.number <= delivered) {
            *batch = store.sink_events(self.cursor.source, delivered).await?;
        }
        let posted = self.post(batch).await;
        let last = batch.last().filter(|_| posted.is_ok()).map(|event| event.number);
        store.release_sink(cursor(), last.unwrap_or(delivered)).await?;
        Ok(posted.map(|()| last.is_some())?)
    }

    async fn post(&self, batch: &[SinkEvent]) -> Result<(), Error> {
        let wanted = Vec::from_iter(
            batch
                .iter()
                .filter(|event| self.sink.events.iter().any(|kind| json!(kind) == event.kind)),
        );
        let (Some(first), Some(last)) = (wanted.first(), wanted.last()) else { return Ok(()) };
        let id = format!(
            "msg_{}_{}_{}_{}",
            self.cursor.sink, self.cursor.source as u8, first.number, last.number
        );
        let (body, now) = (body(&wanted)?, Timestamp::now().unix_millis() / 1000);
        let address = format!(
            "{}{}",
            self.origin(),
            &self.url[url::Position::BeforePath..url::Position::AfterQuery]
        );
        let mut request = http::Request::post(address)
            .header("content-type", "application/json")
            .header("webhook-signature", signature(&self.key, &id, now, &body))
            .header("webhook-id", id)
            .header("webhook-timestamp", now);
        if let Some(basic) = basic_authorization(&self.url) {
            request = request.header("authorization", basic);
        }
        let request = request.body(Full::new(body.into())).map_err(internal)?;
        let exchange = async {
            let (head, mut answer) = self.http.send(request).await?.into_parts();
            // Read only so that the connection can be used again.
            let _ = read_body(&mut answer, 64 << 10, Duration::from_secs(1)).await;
            match head.status.is_success() {
                true => Ok(()),
                false => {
                    Err(Error::new(ErrorKind::Unavailable, format!("it answered {}", head.status)))
                }
            }
        };
        let late = |_| Err(Error::new(ErrorKind::Timeout, "it did not answer in time"));
        timeout(ANSWER_TIMEOUT, exchange).await.unwrap_or_else(late)
    }
}

/// An event's `data` keeps its bytes, so that a receipt can be checked against the hash chain.
fn body(events: &[&SinkEvent]) -> Result<String, Error> {
    #[derive(serde::Deserialize)]
    struct Dated {
        time: Timestamp,
    }
    #[derive(serde::Serialize)]
    struct Event<'a> {
        id: String,
        r#type: &'a str,
        timestamp: Timestamp,
        data: &'a RawValue,
    }
    let mut written = Vec::new();
    for SinkEvent { number, kind, json } in events {
        let (data, Dated { time }) = (
            serde_json::from_str(json).map_err(internal)?,
            serde_json::from_str(json).map_err(internal)?,
        );
        written.push(Event { id: format!("{kind}-{number}"), r#type: kind, timestamp: time, data });
    }
    Ok(format!(r#"{{"events":{}}}"#, serde_json::to_string(&written).map_err(internal)?))
}

fn signature(key: &hmac::Key, id: &str, seconds: i64, body: &str) -> String {
    format!("v1,{}", STANDARD.encode(hmac::sign(key, format!("{id}.{seconds}.{body}").as_bytes())))
}
