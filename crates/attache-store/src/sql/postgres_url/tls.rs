//! `sslmode` and the other TLS parameters, and the certificate files that they name.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;

use super::invalid;
use super::parameters::Parameters;
use super::verifier::{Trust, Verifier, public_key};
use crate::error::{Result, StoreError};

/// `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub(super) fn of(given: &Parameters) -> Result<Self> {
        let modes = [
            ("disable", Self::Disable),
            ("allow", Self::Allow),
            ("prefer", Self::Prefer),
            ("require", Self::Require),
            ("verify-ca", Self::VerifyCa),
            ("verify-full", Self::VerifyFull),
        ];
        let default = if trusts_system(given) { Self::VerifyFull } else { Self::Prefer };
        match given.choice("sslmode", &modes)?.unwrap_or(default) {
            // These two would answer a bad certificate by connecting without TLS.
            Self::Allow | Self::Prefer if trusts_system(given) => {
                Err(given.bad("sslmode", "verify-full, since `sslrootcert` is `system`"))
            }
            mode => Ok(mode),
        }
    }

    /// How one host is tried, in order.
    pub(super) fn attempts(self) -> &'static [SslMode] {
        match self {
            Self::Disable => &[SslMode::Disable],
            Self::Allow => &[SslMode::Disable, SslMode::Require],
            Self::Prefer => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        }
    }
}

fn trusts_system(given: &Parameters) -> bool {
    given.bytes("sslrootcert") == Some(b"system")
}

/// Reads no file if `mode` is `Disable`.
pub(super) fn client_config(given: &Parameters, mode: Mode) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "the provider with post-quantum key exchange is slow to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let (trust, identity) = match mode {
        Mode::Disable => (None, None),
        _ => (trust(given, mode, &provider)?, identity(given, &provider)?),
    };
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions(given)?)
        .map_err(invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some(pair) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".into()];
    config.enable_sni = given.number("sslsni")? != Some(0);
    Ok(config)
}

fn versions(given: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let names = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let least = given.choice("ssl_min_protocol_version", &names)?.unwrap_or(2);
    let most = given.choice("ssl_max_protocol_version", &names[2..])?.unwrap_or(3);
    if least > most {
        return Err(given.bad("ssl_min_protocol_version", "no higher than the maximum"));
    }
    let all = [(3, &TLS13), (2, &TLS12)].into_iter();
    Ok(all.filter(|(minor, _)| (least..=most).contains(minor)).map(|(_, it)| it).collect())
}

/// `None` if any certificate will do.
fn trust(given: &Parameters, mode: Mode, provider: &Arc<CryptoProvider>) -> Result<Option<Trust>> {
    let file = given.file("sslrootcert", ".postgresql/root.crt")?.filter(|_| !trusts_system(given));
    let (mut roots, mut listed) = (RootCertStore::empty(), Vec::new());
    if let Some(path) = &file {
        listed = read_all::<CertificateDer<'_>>(path, "CERTIFICATE")?;
        for certificate in &listed {
            roots.add(certificate.clone()).map_err(|error| bad_file(path, error))?;
        }
    } else if trusts_system(given) || mode >= Mode::VerifyCa {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err(invalid("the system has no certificate authorities; give `sslrootcert`"));
        }
    } else {
        return Ok(None);
    }
    given.refuse("sslcrldir", "put the lists in one file, and give that as `sslcrl`")?;
    let lists = given.file("sslcrl", ".postgresql/root.crl")?;
    let lists = lists.map(|path| read_all::<CertificateRevocationListDer<'_>>(&path, "X509 CRL"));
    let chain = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(provider))
        .with_crls(lists.transpose()?.unwrap_or_default())
        .enforce_revocation_expiration()
        .build()
        .map_err(|error| invalid(format!("`sslcrl` must hold lists of version 2: {error}")))?;
    // Anyone can get a certificate from a public authority, so with those the name always counts.
    Ok(Some(Trust { chain, listed, checks_name: mode == Mode::VerifyFull || file.is_none() }))
}

/// The client's certificate with its key.
fn identity(given: &Parameters, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    if given.choice("sslcertmode", &[("disable", false), ("allow", true)])? == Some(false) {
        return Ok(None);
    }
    let certificate = given.file("sslcert", ".postgresql/postgresql.crt")?;
    let (certificate, key) =
        match (certificate, given.file("sslkey", ".postgresql/postgresql.key")?) {
            (Some(certificate), Some(key)) => (certificate, key),
            (None, _) if given.bytes("sslkey").is_none() => return Ok(None),
            _ => return Err(invalid("give both sslcert and sslkey, or neither")),
        };
    let (chain, bytes) = (read_all(&certificate, "CERTIFICATE")?, read(&key)?);
    let private = PrivateKeyDer::from_pem_slice(&bytes).ok();
    let private = private.or_else(|| PrivateKeyDer::try_from(bytes).ok()).ok_or_else(|| {
        bad_file(&key, "it holds no unencrypted private key; `openssl pkey` decrypts one")
    })?;
    let private = provider.key_provider.load_private_key(private).map_err(|e| bad_file(&key, e))?;
    // rustls's own comparison refuses the version 1 certificates that `openssl x509 -req` makes.
    if let (Some(own), Some(certified)) = (private.public_key(), chain.first().and_then(public_key))
        && own != certified
    {
        return Err(bad_file(&key, "it is not the key of `sslcert`"));
    }
    Ok(Some(CertifiedKey::new(chain, private)))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|error| bad_file(path, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// The PEM blocks of one kind, of which there must be at least one.
fn read_all<T: PemObject>(path: &Path, label: &str) -> Result<Vec<T>> {
    match T::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(bad_file(path, format!("it has no BEGIN {label} block"))),
        other => other.map_err(|error| bad_file(path, error)),
    }
}

fn bad_file(path: &Path, cause: impl std::fmt::Display) -> StoreError {
    invalid(format!("{}: {cause}", path.display()))
}
