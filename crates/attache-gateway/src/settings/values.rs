//! Reads the values of settings that not every text or number is good for.

use attache_transport::Egress;
use attache_transport::internal::TrustedProxies;
use serde::{Deserialize, Deserializer};
use url::Url;

pub(super) fn address<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port {
        Ok(text)
    } else {
        Err(serde::de::Error::custom("expected an address such as 127.0.0.1:7700"))
    }
}

pub(super) fn some_address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    address(from).map(Some)
}

pub(super) fn is_plain_url(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.username().is_empty()
}

pub(super) fn plain_url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Url>, D::Error> {
    let url = String::deserialize(from)?.parse().ok().filter(is_plain_url);
    let problem = "expected a plain http or https URL, such as https://agents.example";
    url.map(Some).ok_or_else(|| serde::de::Error::custom(problem))
}

pub(super) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    match usize::deserialize(from)? {
        0 => Err(serde::de::Error::custom("expected at least 1 byte")),
        bytes => Ok(bytes),
    }
}

pub(super) fn depth<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    match usize::deserialize(from)? {
        levels @ 1..=512 => Ok(levels),
        _ => Err(serde::de::Error::custom("expected from 1 to 512 levels")),
    }
}

pub(super) fn proxies<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let networks = Vec::<String>::deserialize(from)?;
    let checked = TrustedProxies::parse(&networks);
    checked.map(|_| networks).map_err(|error| serde::de::Error::custom(error.message()))
}

pub(super) fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let networks = Vec::<String>::deserialize(from)?;
    let checked = networks.iter().try_fold(Egress::default(), |egress, net| egress.allow_net(net));
    checked.map(|_| networks).map_err(|error| serde::de::Error::custom(error.message()))
}
