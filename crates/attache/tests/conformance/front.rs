//! A TCP proxy for the faults that lie below HTTP: in TLS, and in how connections are kept.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

/// Self-signed, for 127.0.0.1.
pub(crate) const CERTIFICATE: &[u8] =
    include_bytes!("../../../attache-transport/tests/transport/tls/certificate.pem");
const KEY: &[u8] = include_bytes!("../../../attache-transport/tests/transport/tls/key.pem");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Front {
    SoundTls,
    /// The checker is not given the certificate to trust.
    Untrusted,
    OnlyTls12,
    /// Takes a `ClientHello` of this version that offers this suite.
    Takes(u16, u16),
    /// Without TLS. After a 500 it closes the connection unannounced, just as the next request comes.
    ClosesAfter500,
}

impl Front {
    /// Returns the origin that leads to `agent`.
    pub(crate) async fn start(self, agent: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if self == Self::ClosesAfter500 { "http" } else { "https" };
        let origin = format!("{scheme}://{}", listener.local_addr().unwrap());
        let agent = agent.trim_start_matches("http://").to_owned();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(self.relay(client, agent.clone()));
            }
        });
        origin
    }

    #[allow(clippy::disallowed_methods, reason = "the agent is the test's own")]
    async fn relay(self, mut client: TcpStream, agent: String) -> std::io::Result<()> {
        let mut agent = TcpStream::connect(agent).await?;
        if self == Self::ClosesAfter500 {
            return close_after_500(client, agent).await;
        }
        let mut hello = [0; 256];
        let length = client.peek(&mut hello).await?;
        if let Self::Takes(version, suite) = self
            && offers(&hello[..length], version, suite)
        {
            let start = [22, 3, 1, 0, 42, 2, 0, 0, 38];
            let reply = [&start[..], &version.to_be_bytes(), &[0; 33], &suite.to_be_bytes(), &[0]];
            client.write_all(&reply.concat()).await?;
            return client.read_to_end(&mut Vec::new()).await.map(drop);
        }
        copy_bidirectional(&mut self.acceptor().accept(client).await?, &mut agent).await.map(drop)
    }

    #[allow(deprecated, reason = "it is the provider that attache uses")]
    fn acceptor(self) -> TlsAcceptor {
        let only_12 = [&rustls::version::TLS12];
        let versions = if self == Self::OnlyTls12 { &only_12 } else { rustls::ALL_VERSIONS };
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let chain = vec![CertificateDer::from_pem_slice(CERTIFICATE).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(KEY).unwrap();
        Arc::new(builder.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap())
            .into()
    }
}

fn offers(hello: &[u8], version: u16, suite: u16) -> bool {
    let list = &hello[44 + usize::from(hello[43])..];
    let mut suites = list[2..][..usize::from(list[1])].chunks(2);
    hello[9..11] == version.to_be_bytes() && suites.any(|it| it == suite.to_be_bytes())
}

async fn close_after_500(mut client: TcpStream, mut agent: TcpStream) -> std::io::Result<()> {
    let (mut request, mut answer, mut has_failed) = ([0; 8192], [0; 8192], false);
    loop {
        tokio::select! {
            read = client.read(&mut request) => match read? {
                length if length == 0 || has_failed => return Ok(()),
                length => agent.write_all(&request[..length]).await?,
            },
            read = agent.read(&mut answer) => match read? {
                0 => return Ok(()),
                length => {
                    has_failed |= answer[..length].starts_with(b"HTTP/1.1 500");
                    client.write_all(&answer[..length]).await?;
                }
            },
        }
    }
}
