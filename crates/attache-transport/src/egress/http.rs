//! Pooled HTTP on top of the guarded connector.

use std::error::Error as _;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use http::header::{LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use url::Url;

use super::connector::Connector;
use super::http1::{IDLE_HTTP1, Idle};
use super::{Egress, Tls, http1};
use crate::framing::{broken, read_body};

const PRODUCT: HeaderValue =
    HeaderValue::from_static(concat!("attache/", env!("CARGO_PKG_VERSION")));
const MAX_REDIRECTS: usize = 5;
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

/// Connections under one egress policy. Clones share them.
#[derive(Clone)]
pub struct Http(Arc<Pools>);

type Pool = Client<Connector, Full<Bytes>>;
pub(crate) type AnswerBody = Either<Incoming, http1::Http1Body>;

struct Pools {
    egress: Egress,
    tls: Tls,
    http1_connector: OnceLock<Connector>,
    http1: OnceLock<Pool>,
    http2: OnceLock<Pool>,
    idle: Arc<Idle>,
}

pub(crate) struct SendError {
    pub(crate) error: Error,
    /// No connection was made, so the peer has seen nothing.
    pub(crate) unsent: bool,
}

/// A whole answer.
#[derive(Debug)]
pub struct Fetched {
    /// Where it came from, after any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Http {
    pub fn new(egress: Egress, tls: Tls) -> Self {
        Self(Arc::new(Pools {
            egress,
            tls,
            http1_connector: OnceLock::new(),
            http1: OnceLock::new(),
            http2: OnceLock::new(),
            idle: Arc::default(),
        }))
    }

    pub fn egress(&self) -> &Egress {
        &self.0.egress
    }

    fn http1_connector(&self) -> &Connector {
        self.0
            .http1_connector
            .get_or_init(|| Connector::new(&self.0.egress, &self.0.tls, b"http/1.1"))
    }

    fn pool(&self, http2: bool) -> &Pool {
        let Pools { egress, tls, .. } = &*self.0;
        let builder = || {
            let mut builder = Client::builder(TokioExecutor::new());
            builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
            builder
        };
        if !http2 {
            let connector = || self.http1_connector().clone();
            return self
                .0
                .http1
                .get_or_init(|| builder().pool_idle_timeout(IDLE_HTTP1).build(connector()));
        }
        self.0.http2.get_or_init(|| {
            builder()
                .http2_only(true)
                // Callers share the connection, and one that stops reading must not use up its window.
                .http2_initial_stream_window_size(256 << 10)
                .http2_initial_connection_window_size(1 << 30)
                .build(Connector::new(egress, tls, b"h2"))
        })
    }

    /// [`Http::send`] for a call to an agent.
    pub(crate) async fn start_call(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<AnswerBody>, SendError> {
        if request.version() == http::Version::HTTP_2 {
            return Ok(Box::pin(self.start(request)).await?.map(Either::Left));
        }
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        // The calls that are ready then write together, and the agent is woken once for them all.
        futures_lite::future::yield_now().await;
        let socket = match self.0.idle.take(request.uri()) {
            Some(socket) => socket,
            None => Box::pin(self.http1_connector().open(request.uri()))
                .await
                .map_err(|error| SendError { error, unsent: true })?,
        };
        match http1::exchange(socket, request, &self.0.idle).await {
            Ok(response) => Ok(response.map(Either::Right)),
            Err(error) => Err(SendError { error, unsent: false }),
        }
    }

    async fn start(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, SendError> {
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        let pool = self.pool(request.version() == http::Version::HTTP_2);
        pool.request(request).await.map_err(|failure| {
            let from_connector = failure.source().and_then(|cause| cause.downcast_ref::<Error>());
            let error = from_connector.cloned().unwrap_or_else(|| broken(&failure));
            SendError { error, unsent: failure.is_connect() }
        })
    }

    /// Sends a request, over HTTP/2 if that is its version, and returns once the head has come.
    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Error> {
        self.start(request).await.map_err(|failure| failure.error)
    }

    /// One request and its whole answer, within 15 s. Redirects are not followed.
    pub async fn exchange(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Bytes,
        limit: usize,
    ) -> Result<Fetched, Error> {
        let origin = url.origin().ascii_serialization();
        let target =
            format!("{origin}{}", &url[url::Position::BeforePath..url::Position::AfterQuery]);
        let request = Request::builder().method(method).uri(target).body(Full::new(body));
        let mut request =
            request.ok().filter(|_| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                Error::new(
                    ErrorKind::InvalidParams,
                    format!("a {} URL cannot be fetched; use http or https", url.scheme()),
                )
            })?;
        *request.headers_mut() = headers;
        let whole = async {
            let (head, mut body) = self.send(request).await?.into_parts();
            let body = read_body(&mut body, limit, FETCH_TIMEOUT).await?;
            Ok(Fetched { url: url.clone(), status: head.status, headers: head.headers, body })
        };
        let late = |_| Err(Error::new(ErrorKind::Timeout, "no answer within 15 s"));
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, whole).await.unwrap_or_else(late);
        fetched.map_err(|error: Error| {
            Error::new(error.kind(), format!("{origin}: {}", error.message()))
        })
    }

    /// A GET that follows redirects. The `private` headers go to the first origin only.
    pub async fn get(
        &self,
        url: &Url,
        public: &HeaderMap,
        private: &HeaderMap,
        limit: usize,
    ) -> Result<Fetched, Error> {
        let (mut next, mut at_home) = (url.clone(), true);
        for _ in 0..=MAX_REDIRECTS {
            let mut headers = public.clone();
            at_home &= next.origin() == url.origin();
            if at_home {
                headers.extend(private.clone());
            }
            let fetched = self.exchange(Method::GET, &next, headers, Bytes::new(), limit).await?;
            let location =
                fetched.headers.get(LOCATION).filter(|_| fetched.status.is_redirection());
            match location.and_then(|location| next.join(location.to_str().ok()?).ok()) {
                Some(target) => next = target,
                None => return Ok(fetched),
            }
        }
        let origin = url.origin().ascii_serialization();
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("{origin} redirects more than {MAX_REDIRECTS} times"),
        ))
    }
}
