//! Only loopback is ever connected to. Other ranges are tested by asking the guard about them.

use std::sync::Arc;

use attache_transport::internal::{Range, Resolver, classify};
use attache_transport::protocol::{Dialect, ErrorKind, Part};
use attache_transport::{ClientOptions, Egress};

use crate::support::{client, mirror, send};

fn resolving_to(address: &'static str) -> Resolver {
    Arc::new(move |_| Box::pin(async move { Ok(vec![address.parse().unwrap()]) }))
}

#[test]
fn addresses_fall_in_their_ranges() {
    let table = [
        (Range::Public, "11.0.0.1 172.32.0.1 100.128.0.1 2600::1 ::ffff:11.0.0.1"),
        (
            Range::Private,
            "10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 224.0.0.1 fd00::1 2002:b00:1::",
        ),
        (Range::Loopback, "127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
        (Range::LinkLocal, "169.254.0.7 fe80::1 ::ffff:169.254.0.7 64:ff9b::a9fe:7 2002:a9fe:7::"),
    ];
    for (range, addresses) in table {
        for address in addresses.split(' ') {
            assert_eq!(classify(address.parse().unwrap()), range, "{address}");
        }
    }
}

#[test]
fn each_policy_allows_only_its_own_ranges() {
    let strict = Egress::public_only;
    let table = [
        (Egress::default(), [true, true, true, false]),
        (strict(), [true, false, false, false]),
        (strict().allow_net("10.0.0.0/8").unwrap(), [true, true, false, false]),
        (strict().allow_host("Agent.Test"), [true, true, true, false]),
        (strict().allow_host("other.test"), [true, false, false, false]),
    ];
    for (egress, expected) in table {
        let allowed = ["11.0.0.1", "::ffff:10.0.0.1", "127.0.0.1", "169.254.0.7"]
            .map(|address| egress.check("agent.test", address.parse().unwrap()).is_ok());
        assert_eq!(allowed, expected);
    }
}

#[tokio::test]
async fn an_address_is_known_however_it_is_written() {
    let egress = Egress::default().with_resolver(resolving_to("127.0.0.2"));
    for host in ["2130706433", "0x7f.1", "0177.0.0.1", "127.1"] {
        assert_eq!(egress.resolve(host).await.unwrap()[0].to_string(), "127.0.0.1", "{host}");
    }
}

#[tokio::test]
async fn a_name_is_judged_by_the_address_that_it_resolves_to() {
    let url = mirror(Dialect::ALL).await.replace("127.0.0.1", "agent.test");
    for &dialect in Dialect::ALL {
        let mut options = ClientOptions::default();
        options.egress = Egress::public_only().with_resolver(resolving_to("127.0.0.1"));
        let guarded = client(&[(&url, dialect)], &options).unwrap();
        let refusal = send(&guarded, Part::text("hi")).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        assert!(refusal.message().contains("--allow-net 127.0.0.1/32"), "{refusal}");

        options.egress = options.egress.allow_net("127.0.0.0/8").unwrap();
        let allowed = client(&[(&url, dialect)], &options).unwrap();
        assert_eq!(send(&allowed, Part::text("hi")).await.unwrap(), dialect.to_string());
    }
}
