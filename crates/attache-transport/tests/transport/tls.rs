//! `Server::tls`, with real handshakes. `tls/` holds a self-signed certificate for 127.0.0.1 and
//! its key, which protect nothing else.

use attache_transport::protocol::{AgentCard, Binding, Dialect, ErrorKind, Part};
use attache_transport::{Client, ClientOptions, Server, Tls};

use crate::support::{Mirror, client, listen, send};

const CERTIFICATE: &[u8] = include_bytes!("tls/certificate.pem");
const KEY: &[u8] = include_bytes!("tls/key.pem");

fn server() -> Server<Mirror> {
    Server::new(AgentCard::default().with_name("mirror"), Mirror)
}

async fn serve(dialects: &[Dialect]) -> String {
    let (listener, url) = listen().await;
    let server = server().dialects(dialects.to_vec()).tls(CERTIFICATE, KEY).unwrap();
    tokio::spawn(server.serve(listener, std::future::pending()));
    url.replace("http", "https")
}

#[tokio::test]
async fn every_dialect_is_served_over_tls_at_the_address_on_the_card() {
    let mut options = ClientOptions::default();
    options.tls = Tls::default().with_authority(CERTIFICATE).unwrap();
    for &dialect in Dialect::ALL {
        let url = serve(&[dialect]).await;
        let client = Client::connect(&url, &options).await.unwrap();
        let published = client.card().supported_interfaces[0].url.trim_end_matches('/');
        let is_bare = dialect.binding == Binding::Grpc;
        assert_eq!(published, if is_bare { &url["https://".len()..] } else { &url });
        for _ in 0..2 {
            assert_eq!(send(&client, Part::text("hi")).await.unwrap(), dialect.to_string());
        }
    }
}

#[tokio::test]
async fn a_client_without_tls_or_without_the_authority_gets_no_answer() {
    let (url, options) = (serve(Dialect::ALL).await, ClientOptions::default());
    for &dialect in Dialect::ALL {
        let untrusting = client(&[(&url, dialect)], &options).unwrap();
        let error = send(&untrusting, Part::text("hi")).await.unwrap_err();
        assert!(error.message().contains("TLS failed"), "{dialect}: {error}");
        let plain = client(&[(&url.replace("https", "http"), dialect)], &options).unwrap();
        assert!(send(&plain, Part::text("hi")).await.is_err(), "{dialect}");
    }
}

#[test]
fn a_file_that_is_not_a_certificate_or_a_key_is_refused() {
    for (certificate, key) in [(KEY, KEY), (CERTIFICATE, CERTIFICATE), (b"", b"")] {
        let error = server().tls(certificate, key).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidParams, "{error}");
    }
}
