//! Lints the addresses and bindings that a card declares.

use std::fmt::Display;

use url::{Host, Url};

use super::{Lint, is_current, rules};
use crate::card::interfaces::{Declared, declared};
use crate::card::{Interface, Loose};
use crate::{Binding, Dialect, Version};

pub(super) fn check(card: Loose<'_>, lint: &mut Lint) {
    if !lint.usable {
        let key =
            if is_current(card) { card.spelling("supportedInterfaces") } else { "url".into() };
        lint.report(
            rules::NO_USABLE_INTERFACE,
            format_args!("/{key}"),
            "the card has no interface that can be called",
        );
    }
    declared(card).for_each(|entry| check_entry(&entry, lint));
    let is_listed =
        |url: &str| card.get("supportedInterfaces").items().any(|i| i.get("url").0 == url);
    if is_current(card) && card.get("url").0.as_str().is_some_and(|url| !is_listed(url)) {
        lint.report(
            rules::URL_NOT_LISTED,
            "/url",
            "0.3 and 1.0 clients are sent to different addresses",
        );
    }
}

fn check_entry(entry: &Declared<'_>, lint: &mut Lint) {
    let (name, at) = (&entry.binding, entry.binding_pointer());
    let binding = match name.parse::<Binding>() {
        Ok(binding) => binding,
        Err(_) if name.is_empty() || Url::parse(name).is_ok() => return,
        Err(_) => {
            return lint.report(
                rules::CUSTOM_BINDING,
                at,
                format_args!("{name:?} is not a standard binding"),
            );
        }
    };
    if *name != binding.to_string() {
        let message =
            format_args!("clients compare binding names exactly, and do not know {name:?}");
        lint.report_with_fix(rules::BINDING_SPELLING, at, message, format_args!("write {binding}"));
    }
    let at = entry.url_pointer();
    let url = match Interface::new(&entry.url, Dialect::new(binding, Version::V1_0)).http_url() {
        Ok(url) => url,
        Err(error) => return lint.report(rules::URL_NOT_ABSOLUTE, at, error.message()),
    };
    let host = url.host_str().unwrap_or_default();
    if is_local(&url) {
        lint.report(
            rules::LOCAL_HOST,
            &at,
            format_args!("{host} cannot be reached from other networks"),
        );
    } else if is_placeholder(host) {
        lint.report(rules::PLACEHOLDER_HOST, &at, format_args!("{host} looks like a placeholder"));
    }
    // A bare gRPC address does not say whether it has TLS.
    if entry.url.contains("://") {
        check_encrypted(&url, &at, lint);
    }
    let path = url.path().trim_end_matches('/');
    let endings =
        ["/mcp", "/message:send", "/message:stream", ".json", ".html", ".md", ".txt", ".yaml"];
    if let Some(ending) = endings.iter().find(|ending| path.ends_with(**ending)) {
        lint.report(
            rules::UNLIKELY_ENDPOINT,
            at,
            format_args!("an address that ends in {ending} is rarely an A2A service"),
        );
    }
}

pub(super) fn check_encrypted(url: &Url, at: impl Display, lint: &mut Lint) {
    if url.scheme() == "http" && !is_local(url) {
        lint.report(
            rules::PLAIN_HTTP,
            at,
            "messages and credentials would cross the internet unencrypted",
        );
    }
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            !name.contains('.')
                || [".localhost", ".local", ".internal"].iter().any(|end| name.ends_with(end))
        }
        Some(Host::Ipv4(ip)) => {
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || ip.is_unspecified()
        }
        Some(Host::Ipv6(ip)) => {
            ip.is_loopback()
                || ip.is_unique_local()
                || ip.is_unicast_link_local()
                || ip.is_unspecified()
        }
        None => false,
    }
}

fn is_placeholder(host: &str) -> bool {
    let dotted = format!(".{host}");
    [".example.com", ".example.org", ".example.net"].iter().any(|end| dotted.ends_with(end))
        || [".your-", ".your_", ".yourdomain."].iter().any(|label| dotted.contains(label))
}
