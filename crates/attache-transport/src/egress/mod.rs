//! Outbound HTTP, and the egress guard that protects against server-side request forgery.
//!
//! Every connection is made by `connector`, which checks the resolved address against an [`Egress`]
//! policy, and goes through a `proxy` if there is one. `http` sends requests on the pools of `http1`,
//! `http2` and hyper, `resend` says when to send one again, and `body` unpacks the answer.

mod body;
mod connector;
mod handshake;
mod http;
mod http1;
mod http2;
mod observer;
mod proxy;
mod ranges;
pub(crate) mod redirect;
mod resend;
mod tls;

use std::net::IpAddr;
use std::sync::Arc;
use std::{fmt, io};

use attache_protocol::{Error, ErrorKind};
use futures_util::future::BoxFuture;
use ipnet::IpNet;
use url::Host;

pub(crate) use self::http::to_uri;
pub use self::http::{Fetched, Http};
pub use body::AnswerBody;
pub use handshake::Handshake;
pub use http1::{Http1Body, http1_exchange};
pub use observer::{AnswerObserver, Observer};
pub use proxy::basic_authorization;
use proxy::{Proxies, Proxy};
pub use ranges::{Range, classify};
pub(crate) use resend::SendError;
pub use tls::Tls;
pub(crate) use tls::{certificates, private_key, provider};

/// Looks a name up, in place of the system's resolver.
pub type Resolver = Arc<dyn Fn(&str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

/// Which addresses may be connected to.
///
/// The default suits a person at a terminal: everything but link-local addresses, where cloud
/// metadata services live. A service that follows other people's URLs wants [`Egress::public_only`].
#[derive(Clone, Default)]
pub struct Egress {
    public_only: bool,
    networks: Vec<IpNet>,
    /// Hosts that may be private, by name or by address.
    hosts: Vec<String>,
    proxies: Option<Arc<Proxies>>,
    resolver: Option<Resolver>,
}

impl Egress {
    /// Only public addresses, until more are allowed.
    pub fn public_only() -> Self {
        Self { public_only: true, ..Self::default() }
    }

    /// Allows a network, such as `10.0.0.0/8`, or one address.
    pub fn allow_net(mut self, network: &str) -> Result<Self, Error> {
        let parsed = network.parse().or_else(|_| network.parse::<IpAddr>().map(IpNet::from));
        let problem = || format!("{network:?} is not a network such as 10.0.0.0/8");
        self.networks.push(parsed.map_err(|_| Error::new(ErrorKind::InvalidParams, problem()))?);
        Ok(self)
    }

    /// Lets a host, given by name or address, be private or loopback. It still may not be link-local.
    #[must_use]
    pub fn allow_host(mut self, host: &str) -> Self {
        self.hosts.push(bare(host).to_ascii_lowercase());
        self
    }

    /// Sends every request through an HTTP proxy, with the user and password in its URL.
    pub fn proxy(mut self, url: &str) -> Result<Self, Error> {
        self.proxies = Some(Arc::new(Proxies::one(url)?));
        Ok(self)
    }

    /// Uses the proxies that `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy` name now, in
    /// either case. A variable that names no HTTP proxy fails the requests that it applies to.
    #[must_use]
    pub fn proxy_from_env(mut self) -> Self {
        self.proxies = Proxies::from_variables(|name| std::env::var(name).ok()).map(Arc::new);
        self
    }

    /// Fails now if [`Egress::proxy_from_env`] found a variable that cannot be used.
    #[doc(hidden)]
    pub fn check_proxies(self) -> Result<Self, Error> {
        self.proxies.iter().try_for_each(|proxies| proxies.check())?;
        Ok(self)
    }

    fn proxy_to(&self, uri: &::http::Uri) -> Result<Option<&Proxy>, Error> {
        self.proxies.as_ref().map_or(Ok(None), |proxies| proxies.to(uri))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_resolver(mut self, resolver: Resolver) -> Self {
        self.resolver = Some(resolver);
        self
    }

    #[doc(hidden)]
    pub async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        // The URL parser knows an address however it is written: `0x7f.1`, `2130706433`.
        match (bare(host).parse(), Host::parse(host), &self.resolver) {
            (Ok(address), ..) => Ok(vec![address]),
            (_, Ok(Host::Ipv4(address)), _) => Ok(vec![address.into()]),
            (.., Some(resolver)) => resolver(host).await,
            _ => Ok(tokio::net::lookup_host((host, 0)).await?.map(|found| found.ip()).collect()),
        }
    }

    /// Refuses an address of `host`, with the setting that would allow it.
    #[doc(hidden)]
    pub fn check(&self, host: &str, address: IpAddr) -> Result<(), Error> {
        let (range, address) = (classify(address), address.to_canonical());
        let is_named =
            |name: &String| name.eq_ignore_ascii_case(bare(host)) || name.parse() == Ok(address);
        let allowed = match range {
            Range::Public => true,
            _ if self.networks.iter().any(|network| network.contains(&address)) => true,
            Range::LinkLocal => false,
            _ => !self.public_only || self.hosts.iter().any(is_named),
        };
        if allowed {
            return Ok(());
        }
        let subject = if bare(host) == address.to_string() {
            format!("{address} is")
        } else {
            format!("{host} resolves to {address},")
        };
        let message = format!(
            "{subject} a {range} address, which the egress guard refuses; `--allow-net {}` on the gateway would allow it",
            IpNet::from(address)
        );
        Err(Error::new(ErrorKind::PermissionDenied, message))
    }
}

/// A host without the brackets of IPv6 or the dot that ends a full name.
fn bare(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches([']', '.'])
}

impl fmt::Debug for Egress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Egress").field("public_only", &self.public_only).finish_non_exhaustive()
    }
}
