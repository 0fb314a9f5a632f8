//! Judges the database server's certificate as libpq does, which differs from the web's rules: the
//! name may go unchecked or be the Common Name, and a self-signed certificate may be its own root.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, TbsCertificate};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    pub(super) trust: Option<Trust>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    pub(super) chain: Arc<WebPkiServerVerifier>,
    /// The certificates in `sslrootcert`.
    pub(super) listed: Vec<CertificateDer<'static>>,
    pub(super) checks_name: bool,
}

fn fields(certificate: &CertificateDer<'_>) -> Option<TbsCertificate> {
    Some(Certificate::from_der(certificate).ok()?.tbs_certificate)
}

pub(super) fn public_key(
    certificate: &CertificateDer<'_>,
) -> Option<SubjectPublicKeyInfoDer<'static>> {
    Some(fields(certificate)?.subject_public_key_info.to_der().ok()?.into())
}

fn is_self_issued_and_current(certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
    fields(certificate).is_some_and(|it| {
        let [from, until] = [it.validity.not_before, it.validity.not_after]
            .map(|time| time.to_unix_duration().as_secs());
        it.issuer == it.subject && (from..=until).contains(&now.as_secs())
    })
}

/// The Common Name counts only if there is no alternative name of the host's own kind.
fn has_common_name(certificate: &TbsCertificate, host: &ServerName<'_>) -> Option<bool> {
    let alternatives = certificate.get::<SubjectAltName>().ok()?.map_or(vec![], |(_, all)| all.0);
    let is_of_same_kind = |name: &GeneralName| match host {
        ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
        _ => matches!(name, GeneralName::DnsName(_)),
    };
    let mut attributes = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let name = str::from_utf8(attributes.find(|it| it.oid == COMMON_NAME)?.value.value()).ok()?;
    let text = host.to_str();
    let matches = match (name.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(_)) => {
            text.split_once('.')?.1.eq_ignore_ascii_case(domain)
        }
        _ => text.eq_ignore_ascii_case(name),
    };
    Some(matches && !alternatives.iter().any(is_of_same_kind))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        // Both arms report a wrong name only once all else about the certificate has passed.
        let outcome = if trust.listed.contains(certificate)
            && is_self_issued_and_current(certificate, now)
        {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, host)
        } else {
            trust.chain.verify_server_cert(certificate, intermediates, host, ocsp, now).map(drop)
        };
        // The Common Name is free text to a public authority, so only a private one vouches for it.
        let is_named = || {
            !trust.listed.is_empty()
                && fields(certificate).and_then(|it| has_common_name(&it, host)) == Some(true)
        };
        match outcome {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !trust.checks_name || is_named() => {}
            other => other?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // By the key alone, because rustls cannot read a certificate of version 1.
        match public_key(certificate) {
            Some(key) => {
                verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
            }
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
