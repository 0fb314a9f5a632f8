//! The HTTP client that every outbound request uses: connection pools on top of the guarded
//! connector. Calls to agents go through [`Http::start_call`], and all else through [`Http::send`].

use std::error::Error as _;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONNECTION, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use url::{Position, Url};

use super::body::{AnswerBody, Wire};
use super::connector::{Connector, HTTP1, HTTP2};
use super::http1::{
    AbsoluteForm, IdleLimit, IdlePool, PoolKey, PooledBody, SAFE_IDLE_TIME, http1_exchange,
};
use super::http2::Http2Pool;
use super::redirect::{Hop, MAX_FETCH_REDIRECTS, Policy};
use super::resend::{Fate, SendError, Tries};
use super::{AnswerObserver, Egress, Observer, Tls};
use crate::framing::{broken, read_body};

const PRODUCT: HeaderValue =
    HeaderValue::from_static(concat!("attache/", env!("CARGO_PKG_VERSION")));
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

/// Connections under one egress policy. Clones share them.
#[derive(Clone)]
pub struct Http(Arc<Pools>);

type Outgoing = Request<Full<Bytes>>;

struct Pools {
    egress: Egress,
    tls: Tls,
    http1_connector: OnceLock<Connector>,
    hyper: OnceLock<Client<Connector, Full<Bytes>>>,
    http2: OnceLock<Http2Pool>,
    idle: Arc<IdlePool>,
    next_rpc_id: AtomicU64,
    observer: Option<Arc<dyn Observer>>,
}

/// `url` without its user, password and fragment, none of which belong in a request line.
pub(crate) fn to_uri(url: &Url) -> Result<Uri, Error> {
    let text = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
    text.parse().map_err(|error| {
        Error::new(ErrorKind::InvalidParams, format!("the agent's address cannot be used: {error}"))
    })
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
        Self::with_empty_pools(egress, tls, None)
    }

    /// The same settings, with connections that `self` and its clones do not share.
    #[must_use]
    pub fn unshared(&self) -> Self {
        Self::with_empty_pools(self.0.egress.clone(), self.0.tls.clone(), self.0.observer.clone())
    }

    /// [`Http::unshared`], whose requests and answers `observer` is told of.
    #[must_use]
    pub fn observed_by(&self, observer: Arc<dyn Observer>) -> Self {
        Self::with_empty_pools(self.0.egress.clone(), self.0.tls.clone(), Some(observer))
    }

    fn with_empty_pools(egress: Egress, tls: Tls, observer: Option<Arc<dyn Observer>>) -> Self {
        Self(Arc::new(Pools {
            egress,
            tls,
            http1_connector: OnceLock::new(),
            hyper: OnceLock::new(),
            http2: OnceLock::new(),
            idle: Arc::default(),
            next_rpc_id: AtomicU64::new(1),
            observer,
        }))
    }

    /// The policy that every connection is checked against.
    pub fn egress(&self) -> &Egress {
        &self.0.egress
    }

    pub(super) fn tls(&self) -> &Tls {
        &self.0.tls
    }

    /// Tells the observer of `request`, if there is one.
    fn observe(&self, request: &Outgoing) -> Option<Box<dyn AnswerObserver>> {
        let observer = self.0.observer.as_ref()?;
        let (mut head, body) = request.clone().into_parts();
        head.headers.entry(USER_AGENT).or_insert(PRODUCT);
        let Ok(body) = body.collect().now_or_never()?;
        Some(observer.request(&head, &body.to_bytes()))
    }

    /// A JSON-RPC id that no other request on these connections has.
    pub(crate) fn next_rpc_id(&self) -> u64 {
        self.0.next_rpc_id.fetch_add(1, Ordering::Relaxed)
    }

    fn http1_connector(&self) -> &Connector {
        self.0.http1_connector.get_or_init(|| Connector::new(&self.0.egress, &self.0.tls, HTTP1))
    }

    /// [`Http::send`] for a call to an agent. `build` makes the request for each try, since a copy
    /// would hold a large body in memory until the answer comes.
    pub(crate) async fn start_call(
        &self,
        is_read: bool,
        mut build: impl FnMut() -> Result<Outgoing, Error>,
    ) -> Result<Response<AnswerBody>, SendError> {
        let mut tries = Tries::new(is_read);
        loop {
            let request = build().map_err(|error| Fate::Lost.with(error))?;
            let observer = self.observe(&request);
            let sent = if request.version() == http::Version::HTTP_2 {
                Box::pin(self.over_http2(request)).await
            } else {
                self.over_http1(request, &tries).await
            };
            let pause = match answer(sent, observer) {
                Ok(response) => return Ok(response),
                Err(failure) => tries.after(failure.fate).ok_or(failure)?,
            };
            Box::pin(tokio::time::sleep(pause)).await;
        }
    }

    /// Sends a request, over HTTP/2 if that is its version, and returns once the head has come.
    /// It is sent again only if the server has refused its stream, or if it is a GET.
    pub async fn send(&self, request: Outgoing) -> Result<Response<AnswerBody>, Error> {
        let mut tries = Tries::new(request.method() == Method::GET);
        loop {
            let observer = self.observe(&request);
            let sent = if request.version() == http::Version::HTTP_2 {
                Box::pin(self.over_http2(request.clone())).await
            } else {
                self.over_hyper(request.clone()).await
            };
            let pause = match answer(sent, observer) {
                Ok(response) => return Ok(response),
                Err(failure) => tries.after(failure.fate).ok_or(failure.error)?,
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn over_http2(&self, mut request: Outgoing) -> Result<Response<Wire>, SendError> {
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        let Pools { egress, tls, http2, .. } = &*self.0;
        let pool = http2.get_or_init(|| Http2Pool::new(Connector::new(egress, tls, HTTP2)));
        Ok(pool.send(request).await?.map(Wire::Http2))
    }

    /// Adds the headers of every HTTP/1.1 request. Returns whether it goes to a forward proxy.
    fn prepare_http1(&self, request: &mut Outgoing) -> bool {
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        let Some(proxy) = self.http1_connector().forwarder(request.uri()) else { return false };
        request
            .headers_mut()
            .extend(proxy.authorization.clone().map(|it| (PROXY_AUTHORIZATION, it)));
        request.extensions_mut().insert(AbsoluteForm);
        // The proxy would see, and log, a user and password in the URL.
        if let Some(uri) = request.uri().to_string().parse().ok().and_then(|it| to_uri(&it).ok()) {
            *request.uri_mut() = uri;
        }
        true
    }

    async fn over_http1(
        &self,
        mut request: Outgoing,
        tries: &Tries,
    ) -> Result<Response<Wire>, SendError> {
        let is_forwarded = self.prepare_http1(&mut request);
        // Yield first, so that concurrent calls write back to back and the agent's process wakes
        // once for all of them.
        futures_lite::future::yield_now().await;
        let key =
            PoolKey { uri: request.uri().clone(), owner: request.extensions().get().copied() };
        let idle =
            if tries.needs_new_connection { None } else { self.0.idle.take(&key, tries.is_read) };
        let is_reused = idle.is_some();
        let socket = match idle {
            Some(socket) => socket,
            None => Box::pin(self.http1_connector().open(&key.uri))
                .await
                .map_err(|error| Fate::Unsent.with(error))?,
        };
        let response = http1_exchange(socket, request).await;
        let response = response.map_err(|error| unanswered(error, is_reused))?;
        check_proxy_answer(response.status(), is_forwarded)?;
        let limit = IdleLimit::after(response.headers(), is_forwarded);
        Ok(response.map(|body| Wire::Http1(PooledBody::new(body, &self.0.idle, key, limit))))
    }

    async fn over_hyper(&self, mut request: Outgoing) -> Result<Response<Wire>, SendError> {
        let is_forwarded = self.prepare_http1(&mut request);
        if is_forwarded {
            // Some proxies close after each response without saying so, and hyper would not know.
            request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let pool = self.0.hyper.get_or_init(|| {
            Client::builder(TokioExecutor::new())
                .timer(TokioTimer::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(SAFE_IDLE_TIME)
                .build(self.http1_connector().clone())
        });
        let response = pool.request(request).await.map_err(|failure| {
            match failure.source().and_then(|cause| cause.downcast_ref::<Error>()) {
                Some(from_connector) => Fate::Unsent.with(from_connector.clone()),
                // hyper does not say whether it has used the connection before.
                None => unanswered(broken(&failure), true),
            }
        })?;
        check_proxy_answer(response.status(), is_forwarded)?;
        Ok(response.map(Wire::Hyper))
    }

    /// [`Http::send`], which also follows one 307 or 308 within the origin. Any other redirect is
    /// returned as it is, so the request's credential and body reach no other origin.
    pub async fn send_within_origin(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<AnswerBody>, Error> {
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
    pub async fn download(&self, url: &Url) -> Result<Response<AnswerBody>, Error> {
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

/// The answer with a body that unpacks itself, and tells `observer` of what is read.
fn answer(
    sent: Result<Response<Wire>, SendError>,
    mut observer: Option<Box<dyn AnswerObserver>>,
) -> Result<Response<AnswerBody>, SendError> {
    match (&mut observer, &sent) {
        (Some(observer), Ok(response)) => observer.head(response.status(), response.headers()),
        (Some(observer), Err(failure)) => observer.failure(&failure.error),
        (None, _) => {}
    }
    let mut response = AnswerBody::unpacking(sent?);
    response.body_mut().observer = observer;
    Ok(response)
}

/// The failure of an HTTP/1.1 request that was written to a connection.
fn unanswered(error: Error, is_reused: bool) -> SendError {
    let is_stale = is_reused && error.kind() == ErrorKind::Unavailable;
    if is_stale { Fate::Stale } else { Fate::Lost }.with(error)
}

/// Of all that a forward proxy may answer, only this status cannot be the server's own.
fn check_proxy_answer(status: StatusCode, is_forwarded: bool) -> Result<(), SendError> {
    if !is_forwarded || status != StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Ok(());
    }
    let message = "the proxy wants a user and password that it knows; put them in the proxy's URL";
    Err(Fate::Unsent.with(Error::new(ErrorKind::Unavailable, message)))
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
