//! Opens every outbound connection. It resolves the host, checks the address and connects to that
//! same address, so a second DNS answer cannot bypass the check.

use std::error::Error as StdError;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use futures_util::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tower_service::Service;

use super::{Egress, Proxy, Tls, bare};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel notices within 40 s that a peer has vanished, and routers see that the connection is in use.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(20))
    .with_interval(Duration::from_secs(5))
    .with_retries(4);
pub(super) const HTTP1: &[u8] = b"http/1.1";
pub(super) const HTTP2: &[u8] = b"h2";

#[derive(Clone)]
pub(super) struct Connector(Arc<Settings>);

struct Settings {
    egress: Egress,
    tls: Tls,
    protocol: &'static [u8],
    /// Made on first use: loading the system's authorities takes longer than all else at start-up.
    tls_connector: OnceLock<Result<TlsConnector, rustls::Error>>,
}

impl Connector {
    pub(super) fn new(egress: &Egress, tls: &Tls, protocol: &'static [u8]) -> Self {
        let (egress, tls) = (egress.clone(), tls.clone());
        Self(Arc::new(Settings { egress, tls, protocol, tls_connector: OnceLock::new() }))
    }

    /// The proxy that is given requests to `uri` as they are, and not through a tunnel. Proxies
    /// expect that of plain HTTP/1.1, and many allow tunnels only to port 443.
    pub(super) fn forwarder(&self, uri: &Uri) -> Option<&Proxy> {
        let proxy = self.0.egress.proxy_to(uri).ok()??;
        (self.0.protocol == HTTP1 && uri.scheme_str() != Some("https")).then_some(proxy)
    }

    pub(super) async fn open(&self, uri: &Uri) -> Result<Socket, Error> {
        let connected = timeout(CONNECT_TIMEOUT * 2, self.connect(uri)).await;
        connected.unwrap_or_else(|_| Err(unreachable(&"connecting timed out")))
    }

    /// A connection to the server, or to the proxy that forwards to it.
    pub(super) async fn connect_tcp(&self, uri: &Uri) -> Result<TcpStream, Error> {
        let (host, secure) = (uri.host().unwrap_or_default(), uri.scheme_str() == Some("https"));
        let port = uri.port_u16().unwrap_or(if secure { 443 } else { 80 });
        let egress = &self.0.egress;
        let (proxy, resolved) = (egress.proxy_to(uri)?, egress.resolve(host).await);
        let tcp = match proxy {
            // The proxy picks the address, so every one has to pass. It may know names that we do not.
            Some(proxy) => {
                resolved.iter().flatten().try_for_each(|address| egress.check(host, *address))?;
                match self.forwarder(uri) {
                    Some(_) => connect_to_proxy(proxy).await?,
                    None => tunnel(proxy, host, port).await?,
                }
            }
            None => {
                let unknown = |_| unreachable(&"its host name does not resolve");
                self.connect_directly(host, port, &resolved.map_err(unknown)?).await?
            }
        };
        tcp.set_nodelay(true).map_err(|error| unreachable(&error))?;
        SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE).map_err(|error| unreachable(&error))?;
        Ok(tcp)
    }

    async fn connect(&self, uri: &Uri) -> Result<Socket, Error> {
        let (tcp, host) = (self.connect_tcp(uri).await?, uri.host().unwrap_or_default());
        if uri.scheme_str() != Some("https") {
            return Ok(Either::Left(tcp));
        }
        let make = || self.0.tls.config(&[self.0.protocol]).map(|config| Arc::new(config).into());
        let tls =
            self.0.tls_connector.get_or_init(make).as_ref().map_err(|error| unreachable(error))?;
        let name =
            ServerName::try_from(bare(host).to_owned()).map_err(|error| unreachable(&error))?;
        let stream = tls.connect(name, tcp).await.map_err(|error| {
            let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    "; if a private authority made its certificate, name that with --ca-cert"
                }
                None | Some(rustls::Error::InvalidMessage(_)) if self.0.protocol == HTTP2 => {
                    "; if this gRPC address has no TLS, write it with http:// in the card or in --endpoint"
                }
                _ => "",
            };
            unreachable(&format!("TLS failed: {:.160}{advice}", error.to_string()))
        })?;
        Ok(Either::Right(Box::new(stream)))
    }

    #[allow(clippy::disallowed_methods, reason = "this is the egress guard")]
    async fn connect_directly(
        &self,
        host: &str,
        port: u16,
        addresses: &[IpAddr],
    ) -> Result<TcpStream, Error> {
        let (mut refusal, mut failure) = (None, None);
        // Split the time-out, so that an address that does not answer leaves time for the next.
        let per_address = CONNECT_TIMEOUT / addresses.len().clamp(1, 4) as u32;
        for &address in addresses {
            if let Err(refused) = self.0.egress.check(host, address) {
                refusal = Some(refused);
                continue;
            }
            match timeout(per_address, TcpStream::connect((address, port))).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => failure = Some(unreachable(&error)),
                Err(_) => failure = Some(unreachable(&"connecting timed out")),
            }
        }
        Err(failure.or(refusal).unwrap_or_else(|| unreachable(&"its host name has no address")))
    }
}

async fn connect_to_proxy(proxy: &Proxy) -> Result<TcpStream, Error> {
    let stream = HttpConnector::new().call(proxy.address.clone()).await;
    stream.map(TokioIo::into_inner).map_err(|error| {
        unreachable(&format!("the proxy cannot be reached: {}", root_cause(&error)))
    })
}

async fn tunnel(proxy: &Proxy, host: &str, port: u16) -> Result<TcpStream, Error> {
    let mut tunnel = Tunnel::new(proxy.address.clone(), HttpConnector::new());
    if let Some(authorization) = &proxy.authorization {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    let target = format!("http://{host}:{port}").parse().map_err(|error| unreachable(&error))?;
    tunnel.call(target).await.map(TokioIo::into_inner).map_err(|error| {
        let cause = root_cause(&error);
        unreachable(&format!(
            "the proxy opened no tunnel ({cause}); check its address and credentials, and that it allows CONNECT to port {port}"
        ))
    })
}

fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a dyn StdError {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error)
}

pub(super) fn unreachable(cause: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, cause.to_string())
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Stream, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            let is_forwarded = connector.forwarder(&uri).is_some();
            Ok(Stream { io: TokioIo::new(connector.open(&uri).await?), is_forwarded })
        })
    }
}

pub(super) type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(super) struct Stream {
    io: TokioIo<Socket>,
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
