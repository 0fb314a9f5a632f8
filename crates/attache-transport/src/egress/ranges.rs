//! Classifies IP addresses for the egress guard, by IANA's registries of special-purpose addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// A class of addresses. A later one is more dangerous to connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Range {
    /// Routed on the internet.
    Public,
    /// Also the shared, benchmarking, documentation, multicast and reserved ranges.
    Private,
    /// Also the unspecified address, which reaches this machine.
    Loopback,
    /// Also the metadata services that some clouds keep outside that range.
    LinkLocal,
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Public => "public",
            Self::Private => "private",
            Self::Loopback => "loopback",
            Self::LinkLocal => "link-local",
        })
    }
}

/// The class of `address`, or of the IPv4 address that it embeds.
pub fn classify(address: IpAddr) -> Range {
    match address {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address),
    }
}

fn classify_v4(address: Ipv4Addr) -> Range {
    match address.octets() {
        [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] => Range::LinkLocal,
        [0 | 127, ..] => Range::Loopback,
        [10, ..]
        | [100, 64..=127, ..]
        | [172, 16..=31, ..]
        | [192, 168, ..]
        | [192, 0, 0 | 2, _]
        | [192, 88, 99, _]
        | [198, 18 | 19, ..]
        | [198, 51, 100, _]
        | [203, 0, 113, _]
        | [224..=255, ..] => Range::Private,
        _ => Range::Public,
    }
}

/// An address that stands for an IPv4 one is no more public than that.
fn classify_v6(address: Ipv6Addr) -> Range {
    let embedded =
        |high: u16, low: u16| classify_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Range::Loopback,
        // Mapped, and the well-known NAT64 prefix.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] => {
            embedded(high, low)
        }
        // Compatible, translated, local-use NAT64 and 6to4, none of which a public agent needs.
        [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
        | [0x64, 0xff9b, 1, .., high, low]
        | [0x2002, high, low, ..] => embedded(high, low).max(Range::Private),
        // Teredo keeps its client's address inverted.
        [0x2001, 0, .., high, low] => embedded(!high, !low).max(Range::Private),
        [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, .., 0x254] => Range::LinkLocal,
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Range::Private,
        [0x2000..=0x3fff, ..] => Range::Public,
        _ => Range::Private,
    }
}
