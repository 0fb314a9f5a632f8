//! The gateway's own addresses, and which requests really are meant for them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::TrustedProxies;
use http::header::{FORWARDED, HOST, ORIGIN};
use url::{Position, Url};

use super::{Anonymous, Settings};
use crate::problem::invalid;

pub(crate) struct Site {
    /// Ends with a slash.
    pub(crate) url: Url,
    pub(crate) allows_anonymous: bool,
    /// That is so only because it listens on loopback, and a proxy brings callers from elsewhere too.
    pub(crate) anonymous_must_be_local: bool,
    pub(crate) proxies: TrustedProxies,
    /// It listens on every address and has no public URL, so each card names the host that was asked.
    follows_host: bool,
    /// A web page could reach it by pointing its own name at this machine.
    checks_host: bool,
    listener: SocketAddr,
    cors_origins: Vec<String>,
    /// The scheme of the listener, which behind a proxy may not be that of `url`.
    own_scheme: &'static str,
}

/// Which of the gateway's addresses a card lists. That depends on how the card was asked for.
#[derive(Clone, Default)]
pub(crate) struct CardView {
    /// It was asked for at the agent's own `--host`.
    pub(crate) by_host: bool,
    /// Set where it is not the gateway's public URL.
    pub(crate) base: Option<Url>,
    pub(crate) without_grpc: bool,
}

pub(crate) fn authority<B>(request: &http::Request<B>) -> &str {
    let header = || request.headers().get(HOST)?.to_str().ok();
    request.uri().authority().map(http::uri::Authority::as_str).or_else(header).unwrap_or_default()
}

fn host_of(authority: &str) -> &str {
    let host = authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(authority, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.ends_with(".localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn scheme(settings: &Settings) -> &'static str {
    if settings.tls_cert.is_some() { "https" } else { "http" }
}

fn cors_origin(given: &str) -> Result<String, Error> {
    let is_origin =
        |url: &Url| super::values::is_plain_url(url) && url.path() == "/" && !given.contains('*');
    let url = Url::parse(given).ok().filter(is_origin);
    let problem = || {
        format!("--cors-origin takes one origin, such as https://app.example, and not {given:?}")
    };
    url.map(|url| url.origin().ascii_serialization()).ok_or_else(|| invalid(problem()))
}

impl Site {
    pub(crate) fn new(settings: &Settings, listener: SocketAddr) -> Result<Self, Error> {
        let mut url =
            settings.public_url.clone().map_or_else(|| Self::local_url(settings, listener), Ok)?;
        if !super::values::is_plain_url(&url) {
            return Err(invalid(
                "--public-url must be a plain http or https URL, such as https://agents.example",
            ));
        }
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        let is_local = listener.ip().is_loopback() && is_loopback(host_of(url.authority()));
        let allows_anonymous =
            settings.anonymous.map_or(is_local, |choice| choice == Anonymous::Allow);
        let follows_host = settings.public_url.is_none() && listener.ip().is_unspecified();
        Ok(Self {
            url,
            allows_anonymous,
            anonymous_must_be_local: settings.anonymous.is_none()
                && !settings.trusted_proxy.is_empty(),
            proxies: TrustedProxies::parse(&settings.trusted_proxy)?,
            follows_host,
            checks_host: allows_anonymous || listener.ip().is_loopback(),
            listener,
            cors_origins: settings
                .cors_origin
                .iter()
                .map(|it| cors_origin(it))
                .collect::<Result<_, _>>()?,
            own_scheme: scheme(settings),
        })
    }

    pub(crate) fn local_url(settings: &Settings, mut address: SocketAddr) -> Result<Url, Error> {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}/", scheme(settings)).parse().map_err(crate::problem::internal)
    }

    pub(crate) fn agent_url(&self, base: &Url, name: &str) -> Url {
        base.join(&format!("agents/{name}/")).unwrap_or_else(|_| base.clone())
    }

    /// The root of an agent's `--host`. Without a port it has that of the public URL.
    pub(crate) fn host_url(&self, authority: &str) -> Option<Url> {
        let mut url = Url::parse(&format!("{}://{authority}/", self.url.scheme())).ok()?;
        if authority.trim_matches(['[', ']']) == host_of(authority) {
            url.set_port(self.url.port()).ok()?;
        }
        Some(url)
    }

    pub(crate) fn is_own_authority(&self, authority: &str) -> bool {
        let own = [self.url.authority().to_owned(), self.listener.to_string()];
        own.iter().any(|own| authority == own || authority.trim_matches(['[', ']']) == host_of(own))
    }

    pub(crate) fn view(&self, authority: &str, by_host: bool) -> CardView {
        let differs = self.follows_host && !by_host && authority != self.url.authority();
        let base =
            differs.then(|| Url::parse(&format!("{}://{authority}/", self.url.scheme())).ok());
        CardView { by_host, base: base.flatten(), without_grpc: false }
    }

    /// The view of the `/http/` card. Some clients refuse a card unless each interface is an HTTP
    /// URL at the very origin that they asked.
    pub(crate) fn http_view<B>(&self, request: &http::Request<B>, by_host: bool) -> CardView {
        let (asked, headers) = (authority(request), request.headers());
        // A proxy may have replaced the name that the client used, and its port.
        let is_proxied = headers.contains_key(FORWARDED) || headers.contains_key("x-forwarded-for");
        let is_public = asked.eq_ignore_ascii_case(self.url.authority())
            || is_proxied && !self.follows_host && !is_loopback(host_of(self.url.authority()));
        let base = Url::parse(&format!("{}://{asked}/", self.own_scheme)).ok();
        CardView { by_host, base: base.filter(|_| !by_host && !is_public), without_grpc: true }
    }

    pub(crate) fn has_web_apps(&self) -> bool {
        !self.cors_origins.is_empty()
    }

    /// The request's `Origin`, if `--cors-origin` names it.
    pub(crate) fn web_app<'a, B>(
        &self,
        request: &'a http::Request<B>,
    ) -> Option<&'a http::HeaderValue> {
        self.cors_origins
            .iter()
            .find_map(|named| request.headers().get(ORIGIN).filter(|origin| *origin == named))
    }

    /// Refuses what a browser sends for a page of another site, unless that is a web app of the settings.
    pub(crate) fn check_origin<B>(
        &self,
        request: &http::Request<B>,
        by_host: bool,
    ) -> Result<(), Error> {
        self.check_browser(request, by_host, self.web_app(request).is_some())
    }

    /// The same for the console and the admin API, which no web app may use.
    pub(crate) fn check_own_origin<B>(&self, request: &http::Request<B>) -> Result<(), Error> {
        self.check_browser(request, false, false)
    }

    fn check_browser<B>(
        &self,
        request: &http::Request<B>,
        by_host: bool,
        is_named: bool,
    ) -> Result<(), Error> {
        let (authority, refuse) = (authority(request), |message: String| {
            Err(Error::new(ErrorKind::PermissionDenied, message))
        });
        let host = host_of(authority);
        // An address, or a name that only this machine resolves, cannot be a stranger's.
        let is_ours = || {
            host.parse::<IpAddr>().is_ok()
                || is_loopback(host)
                || host.eq_ignore_ascii_case(host_of(self.url.authority()))
        };
        if self.checks_host && !by_host && !is_ours() {
            return refuse(format!(
                "this gateway does not answer to the name {:?}; its operator can set that with --public-url",
                format!("{host:.100}")
            ));
        }
        let Some(origin) = request.headers().get(ORIGIN) else { return Ok(()) };
        let origin = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok());
        let is_same_site = |origin: Url| {
            origin.origin() == self.url.origin()
                || origin[Position::BeforeHost..Position::AfterPort].eq_ignore_ascii_case(authority)
        };
        if is_named || origin.is_some_and(is_same_site) {
            Ok(())
        } else {
            refuse("this gateway takes no requests from pages of other sites".into())
        }
    }
}
