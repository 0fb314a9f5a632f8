//! Parses `--database-url` into connection and TLS settings, and reads the certificates it names.
//!
//! No message here quotes the URL, because it may hold a password.

use std::time::Duration;

use attache_transport::Tls;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Result, StoreError};

/// The options that tokio-postgres does not read, or not fully.
const TLS_OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub(crate) struct Server {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// Host and port, for messages.
    pub(super) name: String,
}

fn invalid(problem: impl std::fmt::Display) -> StoreError {
    StoreError::bad_input(format!("the database URL cannot be used: {problem}"))
}

impl Server {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        const FORM: &str = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, \
            with any of @ / ? % in the password percent-encoded";
        let url = url.trim();
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        // Part of such a password would be taken for the host, and shown as the host.
        let is_ambiguous = |rest: &str| {
            rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(['@', '/', '?']))
        };
        if rest.is_none_or(is_ambiguous) {
            return Err(invalid(FORM));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (own, others): (Vec<_>, Vec<_>) = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .partition(|pair| pair.split_once('=').is_some_and(|(k, _)| TLS_OPTIONS.contains(&k)));
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| {
            invalid(format_args!("its port or one of its options is not understood; {FORM}"))
        })?;
        let [mode, root, certificate, key] = TLS_OPTIONS.map(|name| {
            let value = own.iter().rev().find_map(|p| p.strip_prefix(name)?.strip_prefix('='));
            value.map(|value| percent_encoding::percent_decode_str(value).decode_utf8_lossy())
        });

        let (mode, verifies) = match mode.as_deref().unwrap_or("prefer") {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, root.is_some()),
            "require" => (SslMode::Require, root.is_some()),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => return Err(invalid("sslmode must be disable, prefer, require or verify-full")),
        };
        let read = |path: &str| std::fs::read(path).map_err(|e| invalid(format!("{path}: {e}")));
        let mut tls = if verifies { Tls::default() } else { Tls::default().without_verification() };
        if let Some(path) = root.filter(|path| path != "system") {
            tls = tls.with_authority(&read(&path)?).map_err(invalid)?;
        }
        match (certificate, key) {
            (Some(certificate), Some(key)) => {
                tls = tls.with_identity(&read(&certificate)?, &read(&key)?).map_err(invalid)?;
            }
            (None, None) => {}
            _ => return Err(invalid("give both sslcert and sslkey, or neither")),
        }
        let tls = MakeRustlsConnect::new(tls.config(&[b"postgresql"]).map_err(invalid)?);

        config.ssl_mode(mode);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(3));
        }
        if config.get_application_name().is_none() {
            config.application_name("attache");
        }
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.clone(),
            #[cfg(unix)]
            Some(Host::Unix(path)) => path.display().to_string(),
            None => return Err(invalid(format_args!("it names no host; {FORM}"))),
        };
        let name = format!("{host}:{}", config.get_ports().first().unwrap_or(&5432));
        Ok(Self { config, tls, name })
    }
}
