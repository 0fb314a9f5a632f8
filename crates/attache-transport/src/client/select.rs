//! Which of a card's interfaces to call, and in what order (§8.3.2).

use std::cmp::Reverse;

use attache_protocol::card::{Card, Interface};
use attache_protocol::{Binding, Dialect, Error, ErrorKind, Version};
use url::Url;

use crate::ClientOptions;

/// Orders by the caller's bindings, then by version, then as the card does. `source` is where the
/// card came from, if that was a URL.
pub fn choose_interfaces(
    card: &Card,
    source: Option<&Url>,
    options: &ClientOptions,
) -> Result<Vec<Interface>, Error> {
    let mut interfaces = with_implied_tls(card, source);
    if options.endpoint.is_none() {
        card.check_usable()?;
    } else if interfaces.is_empty() {
        interfaces.push(Interface::new("", declared_dialect(card, options)));
    }
    if let Some(version) = options.version {
        let offered: Vec<_> =
            interfaces.iter().map(|interface| interface.dialect().to_string()).collect();
        interfaces.retain(|interface| interface.version == version);
        if interfaces.is_empty() {
            let message = format!(
                "the card offers {}, and no interface at A2A {version}",
                offered.join(", ")
            );
            return Err(Error::new(ErrorKind::VersionNotSupported, message));
        }
    }
    let rank = |binding| {
        options.bindings.iter().position(|wanted| *wanted == binding).unwrap_or(usize::MAX)
    };
    interfaces.sort_by_key(|interface| (rank(interface.binding), Reverse(interface.version)));
    match &options.endpoint {
        Some(endpoint) => override_endpoint(interfaces, endpoint),
        None => reachable_from(interfaces, source),
    }
}

/// The same address at the other version, for an agent whose card names the wrong one.
pub fn in_other_version(interface: &Interface) -> Interface {
    let mut other = interface.clone();
    other.version = if interface.version == Version::V0_3 { Version::V1_0 } else { Version::V0_3 };
    other
}

/// The card's interfaces, with `https://` before each bare gRPC address that is taken to have TLS.
///
/// Such an address does not say whether it has. A credential must not go in clear to an agent that
/// is otherwise reached by https: its card came by https, or gives an https address on that host.
pub fn with_implied_tls(card: &Card, source: Option<&Url>) -> Vec<Interface> {
    let is_secure = |url: &Url| url.scheme() == "https";
    let known = card.interfaces().iter().filter_map(|other| other.http_url().ok());
    let secure: Vec<_> = known.filter(is_secure).collect();
    let mut interfaces = card.interfaces().to_vec();
    for interface in interfaces.iter_mut().filter(|it| !it.url.contains("://")) {
        let Some(plain) = interface.http_url().ok().filter(|url| !is_secure(url)) else { continue };
        if source.is_some_and(is_secure) || secure.iter().any(|url| url.host() == plain.host()) {
            interface.url.insert_str(0, "https://");
        }
    }
    interfaces
}

/// For a card whose addresses are templates or missing.
fn declared_dialect(card: &Card, options: &ClientOptions) -> Dialect {
    let declared = card.model().supported_interfaces.first();
    let binding =
        options.bindings.first().copied().or_else(|| declared?.protocol_binding.parse().ok());
    let version = options.version.or_else(|| declared?.protocol_version.parse().ok());
    Dialect::new(binding.unwrap_or(Binding::JsonRpc), version.unwrap_or(Version::V0_3))
}

/// `endpoint` stands for the preferred interface's address. Others at the same address move with
/// it; and if it has no path, so do those at the same origin, with the paths that they have.
fn override_endpoint(
    mut interfaces: Vec<Interface>,
    endpoint: &str,
) -> Result<Vec<Interface>, Error> {
    let Some(first) = interfaces.first().cloned() else { return Ok(interfaces) };
    let bare_http = first.binding != Binding::Grpc && !endpoint.contains("://");
    let authority = endpoint.split(['/', '?']).next().unwrap_or_default();
    let scheme = if authority.ends_with(":443") { "https" } else { "http" };
    let endpoint = if bare_http { format!("{scheme}://{endpoint}") } else { endpoint.to_owned() };
    let target = Interface::new(&endpoint, first.dialect()).http_url();
    let target = target.map_err(|error| {
        Error::new(ErrorKind::InvalidParams, format!("--endpoint: {}", error.message()))
    })?;
    let is_origin = target.path() == "/" && !endpoint.ends_with('/') && target.query().is_none();
    let origin_of = |interface: &Interface| interface.http_url().ok().map(|url| url.origin());
    interfaces.retain_mut(|interface| {
        let moves =
            interface.url == first.url || (is_origin && origin_of(interface) == origin_of(&first));
        interface.url = match interface.http_url() {
            Ok(old) if is_origin => target
                .join(&old[url::Position::BeforePath..])
                .map_or(endpoint.clone(), String::from),
            _ => target.to_string(),
        };
        moves
    });
    Ok(interfaces)
}

/// Drops the interfaces that only make sense on the agent's own machine, unless that is this one.
fn reachable_from(
    mut interfaces: Vec<Interface>,
    source: Option<&Url>,
) -> Result<Vec<Interface>, Error> {
    let is_local =
        |host: &str| matches!(host, "localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0" | "[::]");
    let host_of = |interface: &Interface| interface.http_url().ok()?.host_str().map(str::to_owned);
    let source_host = source.and_then(Url::host_str).unwrap_or("localhost");
    if is_local(source_host) {
        for interface in &mut interfaces {
            if let Some(any) = host_of(interface).filter(|host| host == "0.0.0.0" || host == "[::]")
            {
                interface.url = interface.url.replacen(&any, source_host, 1);
            }
        }
        return Ok(interfaces);
    }
    let first = interfaces.first().map(|first| first.url.clone()).unwrap_or_default();
    interfaces.retain(|interface| !host_of(interface).is_some_and(|host| is_local(&host)));
    if interfaces.is_empty() {
        let message = format!(
            "the card came from {source_host} but gives the address {first}, which means something only on the \
             agent's own machine; correct the card, or give the real address with --endpoint"
        );
        return Err(Error::new(ErrorKind::InvalidCard, message));
    }
    Ok(interfaces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_endpoint_has_tls_on_port_443_only() {
        for dialect in Dialect::ALL {
            let schemes = ["b.example:443", "b.example:8443"].map(|endpoint| {
                let declared = vec![Interface::new("http://a.example/a2a", *dialect)];
                let moved = override_endpoint(declared, endpoint).unwrap();
                moved[0].http_url().unwrap().scheme().to_owned()
            });
            assert_eq!(schemes, ["https", "http"], "{dialect}");
        }
    }
}
