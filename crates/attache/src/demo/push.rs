//! Delivers a task's updates to one webhook, in order (§4.3.3).

use std::time::Duration;

use attache_protocol::*;
use attache_transport::internal::{Http, basic_authorization};
use bytes::Bytes;
use http::{HeaderMap, Method};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use url::Url;

/// The pause before each attempt.
const ATTEMPTS: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(200), Duration::from_secs(1)];
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Dropping it stops its deliveries.
pub(super) struct Webhook {
    pub(super) config: TaskPushNotificationConfig,
    version: Version,
    queue: UnboundedSender<Bytes>,
    worker: AbortHandle,
}

impl Webhook {
    /// `version` is that of the call that made the config, and decides the payload.
    pub(super) fn start(
        http: Http,
        config: TaskPushNotificationConfig,
        version: Version,
    ) -> Result<Self, Error> {
        let url = config.url.parse().map_err(|_| invalid("url"))?;
        let (queue, waiting) = unbounded_channel();
        let worker = tokio::spawn(deliver(http, url, headers(&config, version)?, waiting));
        Ok(Self { config, version, queue, worker: worker.abort_handle() })
    }

    /// 1.0 gets every event. 0.3 gets the whole task, and so only when its status changes.
    pub(super) fn notify(&self, task: &Task, event: &StreamResponse) {
        let payload = match self.version {
            Version::V0_3 if event.status().is_none() => return,
            Version::V0_3 => Response::Task(task.clone()),
            _ => Response::Event(event.clone()),
        };
        let mut body = Vec::new();
        codec::write_response(Dialect::new(Binding::JsonRpc, self.version), &payload, &mut body);
        let _ = self.queue.send(body.into());
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.worker.abort();
    }
}

fn headers(config: &TaskPushNotificationConfig, version: Version) -> Result<HeaderMap, Error> {
    let media_type =
        if version == Version::V0_3 { "application/json" } else { "application/a2a+json" };
    let mut headers = HeaderMap::new();
    headers.insert("content-type", http::HeaderValue::from_static(media_type));
    if !config.token.is_empty() {
        headers.insert(
            "x-a2a-notification-token",
            config.token.parse().map_err(|_| invalid("token"))?,
        );
    }
    if let Some(proof) =
        config.authentication.as_ref().filter(|proof| !proof.credentials.is_empty())
    {
        let value = format!("{} {}", proof.scheme, proof.credentials);
        headers.insert("authorization", value.parse().map_err(|_| invalid("authentication"))?);
    }
    if let Some(basic) = config.url.parse().ok().as_ref().and_then(basic_authorization) {
        headers.entry("authorization").or_insert(basic);
    }
    Ok(headers)
}

fn invalid(field: &str) -> Error {
    let message = format!("the push config's {field} cannot be used in an HTTP request");
    Error::new(ErrorKind::InvalidParams, message)
}

async fn deliver(http: Http, url: Url, headers: HeaderMap, mut waiting: UnboundedReceiver<Bytes>) {
    while let Some(body) = waiting.recv().await {
        for pause in ATTEMPTS {
            tokio::time::sleep(pause).await;
            let sent =
                http.exchange(Method::POST, &url, headers.clone(), body.clone(), MAX_ANSWER_BYTES);
            if sent.await.is_ok_and(|answer| !answer.status.is_server_error()) {
                break;
            }
        }
    }
}
