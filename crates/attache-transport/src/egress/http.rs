//! The HTTP client that every outbound request uses: connection pools on top of the guarded
//! connector. Calls to agents go through [`Http::start_call`], and all else through hyper's pools.

use std::error::Error as _;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use url::{Position, Url};

use super::connector::Connector;
use super::http1::{IDLE_TIMEOUT, IdlePool, PoolKey, PooledBody, http1_exchange};
use super::redirect::{Hop, MAX_FETCH_REDIRECTS, Policy};
use super::{Egress, Tls};
use crate::framing::{broken, read_body};

const PRODUCT: HeaderValue =
    HeaderValue::from_static(concat!("attache/", env!("CARGO_PKG_VERSION")));
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

/// Connections under one egress policy. Clones share them.
#[derive(Clone)]
pub struct Http(Arc<Pools>);

type Pool = Client<Connector, Full<Bytes>>;
pub(crate) type AnswerBody = Either<Incoming, PooledBody>;

struct Pools {
    egress: Egress,
    tls: Tls,
    http1_connector: OnceLock<Connector>,
    http1: OnceLock<Pool>,
    http2: OnceLock<Pool>,
    idle: Arc<IdlePool>,
    next_rpc_id: AtomicU64,
}

/// See [`PooledBody::set_accepted`]. HTTP/2 ties each answer to its request by itself.
pub(crate) fn set_accepted(body: &mut AnswerBody, is_accepted: bool) {
    if let Either::Right(body) = body {
        body.set_accepted(is_accepted);
    }
}

/// `url` without its user, password and fragment, none of which belong in a request line.
pub(crate) fn to_uri(url: &Url) -> Result<Uri, Error> {
    let text = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
    text.parse().map_err(|error| {
        Error::new(ErrorKind::InvalidParams, format!("the agent's address cannot be used: {error}"))
    })
}

pub(crate) struct SendError {
    pub(crate) error: Error,
    /// No connection was made, so the peer has not seen the request.
    pub(crate) unsent: bool,
}

/// A whole answer.
#[derive(Debug)]
pub struct Fetched {
    /// Where it came from, after any redirects.
    pub url: Url,
    /// The status code, which need not be a success.
    pub status: StatusCode,
    /// The answer's headers.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
}

impl Http {
    /// Empty pools. Nothing is loaded or connected before the first request.
    pub fn new(egress: Egress, tls: Tls) -> Self {
        Self(Arc::new(Pools {
            egress,
            tls,
            http1_connector: OnceLock::new(),
            http1: OnceLock::new(),
            http2: OnceLock::new(),
            idle: Arc::default(),
            next_rpc_id: AtomicU64::new(1),
        }))
    }

    /// The policy that every connection is checked against.
    pub fn egress(&self) -> &Egress {
        &self.0.egress
    }

    /// A JSON-RPC id that no other request on these connections has.
    pub(crate) fn next_rpc_id(&self) -> u64 {
        self.0.next_rpc_id.fetch_add(1, Ordering::Relaxed)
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
                .get_or_init(|| builder().pool_idle_timeout(IDLE_TIMEOUT).build(connector()));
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
        // Yield first, so that concurrent calls write back to back and the agent's process wakes
        // once for all of them.
        futures_lite::future::yield_now().await;
        let key =
            PoolKey { uri: request.uri().clone(), owner: request.extensions().get().copied() };
        let socket = match self.0.idle.take(&key) {
            Some(socket) => socket,
            None => Box::pin(self.http1_connector().open(&key.uri))
                .await
                .map_err(|error| SendError { error, unsent: true })?,
        };
        let response = http1_exchange(socket, request).await;
        let response = response.map_err(|error| SendError { error, unsent: false })?;
        Ok(response.map(|body| Either::Right(PooledBody::new(body, &self.0.idle, key))))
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

    /// [`Http::send`], which also follows one 307 or 308 within the origin. Any other redirect is
    /// returned as it is, so the request's credential and body reach no other origin.
    pub async fn send_within_origin(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, Error> {
        let send = |hop: Option<&Hop>| {
            let (mut request, uri) = (request.clone(), hop.map(|hop| to_uri(&hop.url)));
            async move {
                if let Some(uri) = uri {
                    *request.uri_mut() = uri?;
                }
                self.send(request).await
            }
        };
        Policy::WithinOrigin.follow(request.uri(), send).await
    }

    /// A GET without credentials that follows redirects, and returns once the last head has come.
    pub async fn download(&self, url: &Url) -> Result<Response<Incoming>, Error> {
        let send = |hop: Option<&Hop>| {
            let request = request_to(Method::GET, hop.map_or(url, |hop| &hop.url), Bytes::new());
            async move { self.send(request?).await }
        };
        Policy::AnyOrigin.follow(url, send).await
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
        let mut request = request_to(method, url, body)?;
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
        let send = |hop: Option<&Hop>| {
            let mut headers = public.clone();
            if !hop.is_some_and(|hop| hop.has_left_origin) {
                headers.extend(private.clone());
            }
            let url = hop.map_or(url, |hop| &hop.url).clone();
            async move { self.exchange(Method::GET, &url, headers, Bytes::new(), limit).await }
        };
        let fetched = Policy::AnyOrigin.follow(url, send).await?;
        if Policy::AnyOrigin.target(&fetched.url, &fetched).is_none() {
            return Ok(fetched);
        }
        let origin = url.origin().ascii_serialization();
        let message = format!("{origin} redirects more than {MAX_FETCH_REDIRECTS} times");
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

/// The URL's user information and fragment are left out.
fn request_to(method: Method, url: &Url, body: Bytes) -> Result<Request<Full<Bytes>>, Error> {
    let origin = url.origin().ascii_serialization();
    let target = format!("{origin}{}", &url[Position::BeforePath..Position::AfterQuery]);
    let request = Request::builder().method(method).uri(target).body(Full::new(body));
    request.ok().filter(|_| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        let message = format!("a {} URL cannot be fetched; use http or https", url.scheme());
        Error::new(ErrorKind::InvalidParams, message)
    })
}
