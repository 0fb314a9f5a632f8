//! Which forward proxy a request goes through, if any. The variables are read as curl reads them.

use std::net::IpAddr;

use attache_protocol::{Error, ErrorKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, Uri};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::Url;

use super::bare;

/// curl's port for a proxy whose variable names none.
const DEFAULT_PORT: u16 = 1080;

#[derive(Clone)]
pub(super) struct Proxy {
    pub(super) address: Uri,
    pub(super) authorization: Option<HeaderValue>,
}

impl Proxy {
    fn at(url: &Url) -> Option<Self> {
        let address = url.origin().ascii_serialization().parse().ok();
        let address = address.filter(|_| url.scheme() == "http")?;
        Some(Self { address, authorization: basic_authorization(url) })
    }

    /// The error leaves the value out, since it may hold a password.
    fn in_variable(name: &str, value: &str) -> Result<Self, Error> {
        let text = if value.contains("://") { value.into() } else { format!("http://{value}") };
        let proxy = Url::parse(&text).ok().and_then(|mut url| {
            if url.port().is_none() && !text.trim_end_matches('/').ends_with(":80") {
                url.set_port(Some(DEFAULT_PORT)).ok()?;
            }
            Self::at(&url)
        });
        proxy.ok_or_else(|| {
            let message = format!(
                "{name} is not an HTTP proxy such as http://proxy.example:3128; correct it, or put the host in NO_PROXY"
            );
            Error::new(ErrorKind::InvalidParams, message)
        })
    }
}

/// The `Basic` credential for the user and password in `url`, if it has either.
pub fn basic_authorization(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair = STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
    let mut value = HeaderValue::try_from(format!("Basic {pair}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// A variable that cannot be used fails the requests that would go through it, and no others.
pub(super) struct Proxies {
    http: Option<Result<Proxy, Error>>,
    https: Option<Result<Proxy, Error>>,
    /// The entries of `NO_PROXY`.
    direct: Vec<String>,
}

impl Proxies {
    /// One proxy for every request.
    pub(super) fn one(url: &str) -> Result<Self, Error> {
        let problem = "the proxy must be a URL such as http://proxy.example:3128";
        let proxy = Url::parse(url).ok().as_ref().and_then(Proxy::at);
        let proxy = proxy.ok_or_else(|| Error::new(ErrorKind::InvalidParams, problem))?;
        Ok(Self { http: Some(Ok(proxy.clone())), https: Some(Ok(proxy)), direct: Vec::new() })
    }

    /// `None` if the variables name no proxy.
    pub(super) fn from_variables(read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        // Under CGI, a request's `Proxy` header arrives as HTTP_PROXY.
        let is_cgi = read("REQUEST_METHOD").is_some();
        let first = |names: &[&'static str]| {
            let mut names = names.iter().filter(|name| !(is_cgi && **name == "HTTP_PROXY"));
            names.find_map(|name| Some((*name, read(name).filter(|it| !it.trim().is_empty())?)))
        };
        let proxy = |lower, upper| {
            let (name, value) = first(&[lower, upper, "all_proxy", "ALL_PROXY"])?;
            Some(Proxy::in_variable(name, value.trim()))
        };
        let (http, https) =
            (proxy("http_proxy", "HTTP_PROXY"), proxy("https_proxy", "HTTPS_PROXY"));
        let (_, list) = first(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        let entries = list.split([',', ' ', '\t']).map(|it| bare(it).trim_start_matches('.'));
        let direct = entries.filter(|it| !it.is_empty()).map(str::to_ascii_lowercase).collect();
        (http.is_some() || https.is_some()).then_some(Self { http, https, direct })
    }

    /// Fails if a variable cannot be used.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.http.iter().chain(&self.https).try_for_each(|proxy| proxy.clone().map(drop))
    }

    pub(super) fn to(&self, uri: &Uri) -> Result<Option<&Proxy>, Error> {
        let proxy = if uri.scheme_str() == Some("https") { &self.https } else { &self.http };
        let proxy = proxy.as_ref().filter(|_| !self.is_direct(uri.host().unwrap_or_default()));
        proxy.map(|proxy| proxy.as_ref().map_err(Error::clone)).transpose()
    }

    /// A name is compared with names and an address with addresses. Nothing is resolved.
    fn is_direct(&self, host: &str) -> bool {
        let host = bare(host).to_ascii_lowercase();
        let address = host.parse::<IpAddr>();
        self.direct.iter().any(|entry| match &address {
            _ if entry == "*" => true,
            Ok(address) => {
                entry.parse() == Ok(*address)
                    || entry.parse::<IpNet>().is_ok_and(|network| network.contains(address))
            }
            Err(_) => host.strip_suffix(entry).is_some_and(|it| it.is_empty() || it.ends_with('.')),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The proxy for `url`, under variables that are written as `A=1;B=2`.
    fn route(variables: &str, url: &str) -> String {
        let read = |name: &str| {
            let mut pairs = variables.split(';').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        let proxies = Proxies::from_variables(read);
        match proxies.as_ref().map_or(Ok(None), |all| all.to(&url.parse().unwrap())) {
            Ok(Some(proxy)) => proxy.address.authority().unwrap().to_string(),
            Ok(None) => "direct".into(),
            Err(error) => error.message().into(),
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_lower_case_comes_first() {
        for (variables, expected) in [
            ("", ["direct", "direct"]),
            ("HTTP_PROXY=http://a:1", ["a:1", "direct"]),
            ("HTTPS_PROXY=http://a:1/", ["direct", "a:1"]),
            ("HTTP_PROXY=a:1;http_proxy=b:2;ALL_PROXY=c:3", ["b:2", "c:3"]),
            ("https_proxy=;HTTPS_PROXY=u:p@a;all_proxy=http://b:80", ["b", "a:1080"]),
            ("REQUEST_METHOD=GET;HTTP_PROXY=a:1;HTTPS_PROXY=b:2", ["direct", "b:2"]),
        ] {
            let found = ["http://x/", "https://x/"].map(|url| route(variables, url));
            assert_eq!(found, expected, "{variables}");
        }
    }

    #[test]
    fn no_proxy_takes_names_with_their_subdomains_addresses_and_networks() {
        let list = "ALL_PROXY=p:1;NO_PROXY=Example.com, .corp. 10.0.0.0/8,::1,192.0.2.1,2.9";
        for host in ["example.com", "A.example.com.:81", "corp", "10.9.9.9", "[::1]", "192.0.2.1"] {
            assert_eq!(route(list, &format!("http://{host}/")), "direct", "{host}");
        }
        for host in ["badexample.com", "example.com.au", "192.0.2.9", "localhost", "127.0.0.1"] {
            assert_eq!(route(list, &format!("http://{host}/")), "p:1", "{host}");
        }
        assert_eq!(route("ALL_PROXY=p:1;no_proxy=*", "https://192.0.2.1/"), "direct");
    }

    #[test]
    fn a_variable_that_cannot_be_used_is_named_without_its_password() {
        let variables = "ALL_PROXY=socks5://me:secret@p:1;NO_PROXY=near";
        let message = route(variables, "http://far/");
        assert!(message.starts_with("ALL_PROXY is not") && !message.contains("secret"));
        assert_eq!(route(variables, "http://near/"), "direct");
    }

    #[test]
    fn a_user_and_password_are_decoded_before_they_are_sent() {
        for (url, expected) in [
            ("http://h/", None),
            ("http://me:p%40ss%3A@h/", Some("me:p@ss:")),
            ("http://token@h/", Some("token:")),
            ("http://:token@h/", Some(":token")),
        ] {
            let sent = basic_authorization(&url.parse().unwrap());
            let expected = expected.map(|pair| format!("Basic {}", STANDARD.encode(pair)));
            assert_eq!(sent.as_ref().map(|it| it.to_str().unwrap()), expected.as_deref());
        }
    }
}
