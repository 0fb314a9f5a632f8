//! TLS handshakes that carry no request, for the checks of an agent's TLS settings. They pass the
//! egress guard and the proxy like any other connection.

use std::sync::Arc;

use attache_protocol::Error;
use rustls::ProtocolVersion;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Url;

use super::connector::{Connector, HTTP1, HTTP2, unreachable};
use super::{Http, Tls, bare, to_uri};

/// What a server showed in a handshake.
#[derive(Debug)]
pub struct Handshake {
    /// Why the trusted authorities do not vouch for its certificate, if they do not.
    pub certificate_problem: Option<String>,
    /// Whether it chose TLS 1.3 over 1.2, or why no handshake was completed.
    pub is_tls13: Result<bool, String>,
}

impl Http {
    /// A connection to an https URL's server, on which nothing has been sent.
    pub async fn connect_without_tls(&self, url: &Url) -> Result<TcpStream, Error> {
        Connector::new(self.egress(), self.tls(), HTTP2).connect_tcp(&to_uri(url)?).await
    }

    /// Verifies the certificate even if calls do not. Fails if the server cannot be reached.
    pub async fn handshake(&self, url: &Url) -> Result<Handshake, Error> {
        let verified = self.negotiate(url, &self.tls().with_verification()).await?;
        let cause = verified.as_ref().err().and_then(|error| error.get_ref()?.downcast_ref());
        let (certificate_problem, version) = match cause {
            Some(rustls::Error::InvalidCertificate(problem)) => {
                // A server that is not trusted gets the client's certificate only if calls give it too.
                let tls = if self.tls().verifies() { &Tls::default() } else { self.tls() };
                let tls = tls.clone().without_verification();
                (Some(problem.to_string()), self.negotiate(url, &tls).await?)
            }
            _ => (None, verified),
        };
        Ok(Handshake { certificate_problem, is_tls13: version.map_err(|error| error.to_string()) })
    }

    /// The inner result is that of the handshake: whether it chose TLS 1.3.
    async fn negotiate(&self, url: &Url, tls: &Tls) -> Result<std::io::Result<bool>, Error> {
        let config = tls.config(&[HTTP2, HTTP1]).map_err(|error| unreachable(&error))?;
        let name = ServerName::try_from(bare(url.host_str().unwrap_or_default()).to_owned());
        let name = name.map_err(|error| unreachable(&error))?;
        let tcp = self.connect_without_tls(url).await?;
        let stream = TlsConnector::from(Arc::new(config)).connect(name, tcp).await;
        Ok(stream.map(|it| it.get_ref().1.protocol_version() == Some(ProtocolVersion::TLSv1_3)))
    }
}
