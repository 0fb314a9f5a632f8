//! What an authorization server says of itself: OpenID Connect Discovery and RFC 8414.

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::Http;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use url::{Host, Url};

use crate::problem::invalid;

pub(super) const MAX_ANSWER_BYTES: usize = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub(super) issuer: Option<String>,
    pub(super) token_endpoint: Option<Url>,
    pub(super) device_authorization_endpoint: Option<Url>,
    pub(super) authorization_endpoint: Option<Url>,
    pub(super) revocation_endpoint: Option<Url>,
    pub(super) registration_endpoint: Option<Url>,
    pub(crate) jwks_uri: Option<Url>,
    pub(super) scopes_supported: Vec<String>,
    pub(super) token_endpoint_auth_methods_supported: Vec<String>,
}

impl Metadata {
    /// `location` is an issuer, or the address of the document itself.
    pub(crate) async fn discover(http: &Http, location: &Url) -> Result<Self, Error> {
        let path = location.path().trim_end_matches('/');
        if path.contains("/.well-known/") {
            return Self::fetch(http, location).await;
        }
        let at = |path: String| {
            let mut url = location.clone();
            url.set_path(&path);
            url
        };
        let found = match Self::fetch(http, &at(format!("{path}/.well-known/openid-configuration")))
            .await
        {
            Err(error) if error.kind() == ErrorKind::InvalidParams => {
                let at_root = |name| at(format!("/.well-known/{name}{path}"));
                match Self::fetch(http, &at_root("oauth-authorization-server")).await {
                    Err(_) if !path.is_empty() => {
                        Self::fetch(http, &at_root("openid-configuration")).await
                    }
                    found => found,
                }
                .map_err(|_| error)
            }
            found => found,
        }?;
        let named = found.issuer.as_deref().unwrap_or_default();
        let bare = |url: &Url| url.as_str().trim_end_matches('/').to_owned();
        if Url::parse(named).is_ok_and(|named| bare(&named) == bare(location))
            || is_issuer_of_tenant(&bare(location), named.trim_end_matches('/'), "{tenantid}")
        {
            return Ok(found);
        }
        Err(invalid(format!(
            "the server at {location} calls itself {:?}; give the issuer exactly as it does",
            format!("{named:.200}")
        )))
    }

    /// Whether it describes many tenants, each of which is an issuer of its own.
    pub(crate) fn is_for_many_tenants(&self) -> bool {
        self.issuer.as_ref().is_some_and(|issuer| issuer.contains("{tenantid}"))
    }

    async fn fetch(http: &Http, url: &Url) -> Result<Self, Error> {
        let none = HeaderMap::new();
        let fetched = http.get(url, &none, &none, MAX_ANSWER_BYTES).await?;
        if fetched.status != StatusCode::OK {
            let is_down = fetched.status.is_server_error();
            let kind = if is_down { ErrorKind::Unavailable } else { ErrorKind::InvalidParams };
            return Err(Error::new(kind, format!("{url} answered {}", fetched.status)));
        }
        let found: Self = serde_json::from_slice(&fetched.body)
            .map_err(|_| invalid(format!("{url} is not an OAuth server's description")))?;
        let endpoints = [
            &found.token_endpoint,
            &found.device_authorization_endpoint,
            &found.authorization_endpoint,
            &found.revocation_endpoint,
            &found.registration_endpoint,
            &found.jwks_uri,
        ];
        // Whoever chose a server without TLS has accepted that for its endpoints.
        for endpoint in endpoints.into_iter().flatten().chain([&fetched.url]) {
            if (url.scheme(), endpoint.scheme()) != ("http", "http") {
                require_tls(endpoint)?;
            }
        }
        Ok(found)
    }
}

pub(crate) const NEEDS_TENANTS: &str = "this issuer serves many tenants; list those that are accepted in `tenants`, or choose any with [\"*\"]";

/// Whether `named` is `common` with the tenant as the first step of its path, where `common` has a
/// word such as `organizations`.
pub(crate) fn is_issuer_of_tenant(common: &str, named: &str, tenant: &str) -> bool {
    let mut steps = Vec::from_iter(common.split('/'));
    steps.get_mut(3).map(|first| *first = tenant).is_some() && named.split('/').eq(steps)
}

/// For an address that no person typed.
pub(super) fn require_tls(url: &Url) -> Result<(), Error> {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if url.scheme() == "https" || url.scheme() == "http" && is_loopback {
        return Ok(());
    }
    Err(invalid(format!(
        "the OAuth address {:.200} is not https; if that is meant, type it with --issuer or --token-url",
        url.as_str()
    )))
}

pub(crate) fn typed_url(setting: &str, text: &str) -> Result<Url, Error> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        invalid(format!("{setting} takes an http or https URL without a user or a password"))
    })
}

/// Reads a JSON Web Key Set.
pub(crate) async fn fetch_keys(
    http: &Http,
    url: &Url,
) -> Result<attache_protocol::card::KeySet, Error> {
    let fetched = http.get(url, &http::HeaderMap::new(), &http::HeaderMap::new(), 1 << 20).await?;
    if fetched.status != http::StatusCode::OK {
        return Err(Error::new(
            attache_protocol::ErrorKind::Unavailable,
            format!("their URL answered {}", fetched.status),
        ));
    }
    attache_protocol::card::KeySet::read(&fetched.body)
}
