//! A client's TLS settings, and the PEM readers that the server also uses.

use std::fmt;
use std::sync::{Arc, LazyLock};

use attache_protocol::{Error, ErrorKind};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// TLS settings of a client. The default trusts the system's certificate authorities.
#[derive(Clone, Default)]
pub struct Tls {
    roots: Option<Arc<RootCertStore>>,
    identity: Option<Arc<CertifiedKey>>,
    insecure: bool,
}

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

impl Tls {
    /// Trusts the authorities in `pem` as well as the system's.
    pub fn with_authority(mut self, pem: &[u8]) -> Result<Self, Error> {
        let mut roots = RootCertStore::clone(self.roots.as_ref().unwrap_or(&SYSTEM_ROOTS));
        for certificate in certificates(pem)? {
            roots.add(certificate).map_err(|error| invalid("CA certificate", &error))?;
        }
        self.roots = Some(Arc::new(roots));
        Ok(self)
    }

    /// Presents a certificate, for mutual TLS.
    pub fn with_identity(mut self, certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self, Error> {
        let pair = CertifiedKey::from_der(
            certificates(certificate_pem)?,
            private_key(key_pem)?,
            &provider(),
        );
        self.identity =
            Some(Arc::new(pair.map_err(|error| invalid("certificate and key", &error))?));
        Ok(self)
    }

    /// Accepts any certificate, so that anyone on the path can read and change the calls.
    #[must_use]
    pub fn without_verification(mut self) -> Self {
        self.insecure = true;
        self
    }

    pub(super) fn verifies(&self) -> bool {
        !self.insecure
    }

    pub(super) fn with_verification(&self) -> Self {
        Self { insecure: false, ..self.clone() }
    }

    #[doc(hidden)]
    pub fn config(&self, protocols: &[&[u8]]) -> Result<ClientConfig, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let builder = if self.insecure {
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(provider())))
        } else {
            builder.with_root_certificates(Arc::clone(self.roots.as_ref().unwrap_or(&SYSTEM_ROOTS)))
        };
        let mut config = match &self.identity {
            Some(pair) => builder
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(pair)))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Ok(config)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("insecure", &self.insecure).finish_non_exhaustive()
    }
}

#[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => {
            Err(invalid("certificate", &"it has no BEGIN CERTIFICATE block"))
        }
        other => other.map_err(|error| invalid("certificate", &error)),
    }
}

pub(crate) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(without_bom(pem))
        .map_err(|_| invalid("private key", &"it has no unencrypted BEGIN PRIVATE KEY block"))
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn invalid(what: &str, problem: &dyn fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidParams, format!("the {what} cannot be used: {problem}"))
}

#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
