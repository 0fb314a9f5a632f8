//! The first message of a TLS handshake, with offers that no current TLS library will make.
//!
//! The server's first reply says whether it takes the offer, so the handshake is never finished.

use url::Host;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
/// A `ServerHello` has its cipher suite within this many bytes.
pub(crate) const ENOUGH_BYTES: usize = 78;

/// A protocol version, and cipher suites by their numbers in IANA's registry.
pub(crate) struct Offer {
    version: u16,
    suites: &'static [u16],
}

/// TLS 1.1 with AES and 3DES. A server that has only TLS 1.0 or SSL 3 answers with that version.
pub(crate) const OLD_VERSIONS: Offer = Offer {
    version: 0x0302,
    suites: &[0xc009, 0xc00a, 0xc013, 0xc014, 0x002f, 0x0033, 0x0035, 0x0039, 0x000a, 0xc012],
};

/// TLS 1.2 with suites that nobody counts as strong.
#[rustfmt::skip]
pub(crate) const WEAK_CIPHERS: Offer = Offer {
    version: 0x0303,
    suites: &[
        0x0001, 0x0002, 0x003b, 0xc006, 0xc010, // No encryption.
        0x0003, 0x0006, 0x0008, 0x0014, // Export grade.
        0x0004, 0x0005, 0xc007, 0xc011, // RC4.
        0x0009, 0x0015, 0x000a, 0x0016, 0xc008, 0xc012, // DES and 3DES.
        0x0034, 0x003a, 0x00a6, 0x00a7, 0xc018, 0xc019, // No authentication.
    ],
};

/// What the server chose.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    version: u16,
    pub(crate) suite: u16,
}

fn numbers(list: &[u16]) -> Vec<u8> {
    list.iter().flat_map(|number| number.to_be_bytes()).collect()
}

/// `bytes` after their length, which takes `width` bytes.
fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_be_bytes()[8 - width..], bytes].concat()
}

impl Offer {
    /// The record with the `ClientHello` (RFC 5246 §7.4.1.2).
    pub(crate) fn client_hello(&self, host: Option<Host<&str>>) -> Vec<u8> {
        let extension = |kind: u16, body: Vec<u8>| [numbers(&[kind]), sized(2, &body)].concat();
        let server_name = match host {
            Some(Host::Domain(name)) => {
                let entry = [&[0][..], &sized(2, name.trim_end_matches('.').as_bytes())].concat();
                extension(0, sized(2, &entry))
            }
            _ => Vec::new(),
        };
        let curves = extension(10, sized(2, &numbers(&[29, 23, 24, 25])));
        let point_formats = extension(11, sized(1, &[0]));
        let algorithms = [0x0403, 0x0503, 0x0804, 0x0401, 0x0501, 0x0203, 0x0201];
        let signatures = extension(13, sized(2, &numbers(&algorithms)));
        let renegotiation = extension(0xff01, sized(1, &[]));
        let random = [uuid::Uuid::new_v4().into_bytes(), uuid::Uuid::new_v4().into_bytes()];
        let (no_session, no_compression) = (sized(1, &[]), sized(1, &[0]));
        let hello = [
            numbers(&[self.version]),
            random.concat(),
            no_session,
            sized(2, &numbers(self.suites)),
            no_compression,
            sized(2, &[server_name, curves, point_formats, signatures, renegotiation].concat()),
        ];
        let message = [vec![CLIENT_HELLO], sized(3, &hello.concat())].concat();
        [vec![HANDSHAKE, 3, 1], sized(2, &message)].concat()
    }

    /// `None` unless `reply` begins with a `ServerHello` that takes this offer.
    pub(crate) fn taken_in(&self, reply: &[u8]) -> Option<Choice> {
        let [HANDSHAKE, _, _, _, _, SERVER_HELLO, _, _, _, major, minor, rest @ ..] = reply else {
            return None;
        };
        // The suite follows 32 random bytes and the session's id.
        let after_session = rest.get(33 + usize::from(*rest.get(32)?)..)?;
        let suite = u16::from_be_bytes(*after_session.first_chunk()?);
        let version = u16::from_be_bytes([*major, *minor]);
        (version <= self.version && self.suites.contains(&suite))
            .then_some(Choice { version, suite })
    }
}

/// Whether `reply` is an alert, or anything else that no more bytes can turn into a `ServerHello`.
pub(crate) fn is_refusal(reply: &[u8]) -> bool {
    reply.first().is_some_and(|kind| *kind != HANDSHAKE)
}

impl Choice {
    pub(crate) fn version_name(&self) -> String {
        match self.version.checked_sub(0x0301) {
            Some(minor) => format!("TLS 1.{minor}"),
            None => "SSL 3".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server_hello(version: u16, session: usize, suite: u16) -> Vec<u8> {
        let body =
            [numbers(&[version]), vec![7; 32], sized(1, &vec![9; session]), numbers(&[suite])];
        let message = [vec![SERVER_HELLO], sized(3, &body.concat())].concat();
        [vec![HANDSHAKE, 3, 1], sized(2, &message)].concat()
    }

    #[test]
    fn only_a_whole_server_hello_within_the_offer_takes_it() {
        let reply = server_hello(0x0301, 32, 0x002f);
        assert_eq!(reply.len(), ENOUGH_BYTES);
        assert_eq!(OLD_VERSIONS.taken_in(&reply).unwrap().version_name(), "TLS 1.0");
        assert!((0..reply.len()).all(|cut| OLD_VERSIONS.taken_in(&reply[..cut]).is_none()));
        assert_eq!(OLD_VERSIONS.taken_in(&server_hello(0x0303, 0, 0x002f)), None);
        assert_eq!(WEAK_CIPHERS.taken_in(&server_hello(0x0303, 0, 0x002f)), None);
        assert_eq!(WEAK_CIPHERS.taken_in(&server_hello(0x0303, 0, 0x0005)).unwrap().suite, 5);
        assert!(is_refusal(&[21, 3, 1, 0, 2, 2, 70]) && !is_refusal(&reply));
    }

    #[test]
    fn the_hello_names_a_host_but_not_an_address() {
        let named = OLD_VERSIONS.client_hello(Some(Host::Domain("agent.test.")));
        let bare = OLD_VERSIONS.client_hello(Some(Host::Ipv4([127, 0, 0, 1].into())));
        assert!(named.windows(12).any(|bytes| bytes == b"\0\x0aagent.test"));
        assert_eq!(named.len() - bare.len(), 9 + "agent.test".len());
        assert_eq!(usize::from(u16::from_be_bytes([named[3], named[4]])), named.len() - 5);
    }
}
