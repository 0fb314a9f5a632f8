//! Where a request comes from: its connection's peer, or whoever a trusted proxy says.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use attache_protocol::{Error, ErrorKind};
use http::HeaderMap;
use ipnet::IpNet;

/// The networks whose `X-Forwarded-For` is believed.
#[derive(Clone, Default)]
pub struct TrustedProxies(Vec<IpNet>);

impl TrustedProxies {
    /// Reads networks such as `10.0.0.0/8`, and single addresses.
    pub fn parse(networks: &[String]) -> Result<Self, Error> {
        let parse = |text: &String| {
            let single = |_| text.trim().parse::<IpAddr>().map(IpNet::from);
            text.trim().parse().or_else(single).map_err(|_| {
                let message = format!(
                    "the trusted proxy {text:?} is not an address or a network such as 10.0.0.0/8"
                );
                Error::new(ErrorKind::InvalidParams, message)
            })
        };
        networks.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }

    /// Each proxy appends the address of its own peer, and the caller can write whatever comes
    /// before. So the caller is the first address from the right that is no trusted proxy's. An
    /// entry that is no address gives `0.0.0.0`, so that it cannot pass for the proxy.
    pub fn caller(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let mut caller = peer.to_canonical();
        if !self.contains(caller) {
            return caller;
        }
        let lists = headers.get_all("x-forwarded-for").into_iter().rev();
        for entry in lists.flat_map(|list| list.as_bytes().rsplit(|byte| *byte == b',')) {
            let Some(address) = parse_entry(entry) else { return Ipv4Addr::UNSPECIFIED.into() };
            caller = address.to_canonical();
            if !self.contains(caller) {
                break;
            }
        }
        caller
    }
}

/// Some proxies write the port too.
fn parse_entry(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim();
    let with_port = |_| text.parse().map(|address: SocketAddr| address.ip());
    text.trim_matches(['[', ']']).parse().or_else(with_port).ok()
}

/// What limits count as one address. One IPv6 host can choose among all those of its /64.
pub fn address_group(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_is_the_first_untrusted_address_from_the_right() {
        let proxies = TrustedProxies::parse(&["10.0.0.0/8".into(), "::1".into()]).unwrap();
        let cases: [(&str, &[&str], &str); 10] = [
            ("192.0.2.1", &["127.0.0.1"], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["127.0.0.1, 192.0.2.1"], "192.0.2.1"),
            ("10.0.0.1", &["127.0.0.1", "192.0.2.1,10.0.0.2"], "192.0.2.1"),
            ("10.0.0.1", &["nonsense é, 192.0.2.1:80", "10.0.0.2"], "192.0.2.1"),
            ("10.0.0.1", &["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
            ("::ffff:10.0.0.1", &["::ffff:192.0.2.1"], "192.0.2.1"),
            ("::1", &["[2001:db8::1]:443"], "2001:db8::1"),
            ("::1", &["127.0.0.1, unknown"], "0.0.0.0"),
            ("::1", &[""], "0.0.0.0"),
        ];
        for (peer, lists, caller) in cases {
            let mut headers = HeaderMap::new();
            for list in lists {
                headers.append("x-forwarded-for", list.as_bytes().try_into().unwrap());
            }
            assert_eq!(proxies.caller(peer.parse().unwrap(), &headers).to_string(), caller);
        }
    }

    #[test]
    fn ipv6_counts_by_64_bits_and_ipv4_by_the_whole_address() {
        let group = |text: &str| address_group(text.parse().unwrap()).to_string();
        assert_eq!(
            ["2001:db8:0:1:2:3:4:5", "::ffff:192.0.2.1", "192.0.2.2"].map(group),
            ["2001:db8:0:1::", "192.0.2.1", "192.0.2.2"]
        );
    }
}
