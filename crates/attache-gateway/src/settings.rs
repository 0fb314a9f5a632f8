//! The settings of `serve`, and the TOML file that may hold them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use attache_protocol::Error;
use attache_transport::{Egress, Limits};
use serde::{Deserialize, Deserializer};
use url::Url;

use crate::problem::invalid;
use crate::registry::check_name;
use crate::{AgentKind, AgentSpec, Oidc, Policy, Span};

/// Whether a call needs a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Anonymous {
    Allow,
    Deny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// `docs/settings.md` explains each one.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    #[serde(deserialize_with = "address")]
    pub listen: String,
    #[serde(deserialize_with = "some_address")]
    pub admin_listen: Option<String>,
    #[serde(deserialize_with = "plain_url")]
    pub public_url: Option<Url>,
    /// Empty until the command line fills in the platform's folder.
    pub data: PathBuf,
    pub database_url: Option<String>,
    pub sync_each_answer: bool,
    pub retention: Option<Span>,
    pub workers: Option<std::num::NonZeroUsize>,
    pub drain: Span,
    pub log_format: LogFormat,
    pub log_level: LogLevel,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub secret_key: Option<String>,
    pub admin_token: Option<String>,
    pub anonymous: Option<Anonymous>,
    #[serde(deserialize_with = "networks")]
    pub allow_net: Vec<String>,
    pub proxy: Option<String>,
    #[serde(alias = "file-host")]
    pub file_hosts: Vec<String>,
    #[serde(deserialize_with = "size")]
    pub max_message_bytes: usize,
    #[serde(deserialize_with = "size")]
    pub max_card_bytes: usize,
    #[serde(deserialize_with = "depth")]
    pub max_depth: usize,
    pub probe_interval: Span,
    pub refresh_interval: Span,
    pub check_interval: Span,
    pub retry_window: Span,
    pub push_give_up: Span,
    pub follow_for: Span,
    pub policy: Option<Policy>,
    pub oidc: Option<Oidc>,
    pub agents: BTreeMap<String, AgentSpec>,
    /// Empty once the file has been read, which moves them to `agents`.
    pub mcp: BTreeMap<String, AgentSpec>,
}

impl Default for Settings {
    fn default() -> Self {
        let limits = Limits::default();
        Self {
            listen: "127.0.0.1:7700".into(),
            admin_listen: None,
            public_url: None,
            data: PathBuf::new(),
            database_url: None,
            sync_each_answer: false,
            retention: None,
            workers: None,
            drain: Span(Duration::from_secs(25)),
            log_format: LogFormat::default(),
            log_level: LogLevel::default(),
            tls_cert: None,
            tls_key: None,
            secret_key: None,
            admin_token: None,
            anonymous: None,
            allow_net: Vec::new(),
            proxy: None,
            file_hosts: Vec::new(),
            max_message_bytes: limits.message_bytes,
            max_card_bytes: limits.card_bytes,
            max_depth: limits.depth,
            probe_interval: Span(Duration::from_mins(1)),
            refresh_interval: Span(Duration::from_mins(5)),
            check_interval: Span(Duration::from_hours(24)),
            retry_window: Span(Duration::from_mins(10)),
            push_give_up: Span(Duration::from_hours(24)),
            follow_for: Span(Duration::from_hours(24 * 7)),
            policy: None,
            oidc: None,
            agents: BTreeMap::new(),
            mcp: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Reads a settings file, and the files and variables that it names. Its paths are relative to itself.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = read_text(path)?;
        let at = |offset: usize, problem: &str| {
            invalid(format!("{}, {}: {problem}", path.display(), place(&text, offset)))
        };
        let parsed = toml::from_str::<Self>(&text);
        let mut settings = parsed
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        #[derive(Default, Deserialize)]
        struct Places {
            #[serde(default)]
            agents: Keys,
            #[serde(default)]
            mcp: Keys,
        }
        type Keys = BTreeMap<toml::Spanned<String>, serde::de::IgnoredAny>;
        let places = toml::from_str::<Places>(&text).unwrap_or_default();
        for name in places.mcp.keys() {
            let Some(spec) = settings.mcp.remove(name.get_ref()) else { continue };
            let spec = AgentSpec { kind: AgentKind::Mcp, ..spec };
            if settings.agents.insert(name.get_ref().clone(), spec).is_some() {
                return Err(at(name.span().start, "an agent has this name too; choose another"));
            }
        }
        for name in places.agents.keys().chain(places.mcp.keys()) {
            let Some(spec) = settings.agents.get_mut(name.get_ref()) else { continue };
            let checked = check_name(name.get_ref())
                .and_then(|()| spec.read_files(folder))
                .and_then(|()| spec.check());
            checked.map_err(|error| at(name.span().start, error.message()))?;
        }
        let data = Some(&mut settings.data).filter(|data| !data.as_os_str().is_empty());
        let authority = settings.oidc.as_mut().and_then(|oidc| oidc.ca_cert.as_mut());
        for file in [data, settings.tls_cert.as_mut(), settings.tls_key.as_mut(), authority]
            .into_iter()
            .flatten()
        {
            *file = folder.join(&file);
        }
        let secrets = [
            ("database-url", &mut settings.database_url),
            ("secret-key", &mut settings.secret_key),
            ("admin-token", &mut settings.admin_token),
            ("proxy", &mut settings.proxy),
        ];
        let keys = toml::from_str::<Keys>(&text).unwrap_or_default();
        for (key, secret) in secrets {
            let Some(secret) = secret else { continue };
            let offset = keys.get_key_value(key).map_or(0, |(key, _)| key.span().start);
            *secret = read_secret(secret, folder).map_err(|error| at(offset, error.message()))?;
        }
        Ok(settings)
    }

    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        (limits.message_bytes, limits.card_bytes) = (self.max_message_bytes, self.max_card_bytes);
        limits.depth = self.max_depth;
        limits
    }

    pub(crate) fn egress(&self) -> Result<Egress, Error> {
        let egress = self
            .allow_net
            .iter()
            .try_fold(Egress::public_only(), |egress, net| egress.allow_net(net))?;
        self.proxy.iter().try_fold(egress, |egress, url| egress.proxy(url))
    }
}

/// The line and the key at `offset`. The line's value is left out: it may be a secret.
fn place(text: &str, offset: usize) -> String {
    let number = text.as_bytes().iter().take(offset).filter(|byte| **byte == b'\n').count() + 1;
    let lines: Vec<_> = text.lines().take(number).map(str::trim).collect();
    let key = lines.iter().rev().find_map(|line| match line.split_once('=') {
        _ if line.starts_with('[') => line.split_inclusive(']').next(),
        Some((key, _)) if !line.starts_with(['#', '"']) => Some(key.trim()),
        _ => None,
    });
    key.map_or(format!("line {number}"), |key| format!("line {number}, `{key}`"))
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port {
        Ok(text)
    } else {
        Err(serde::de::Error::custom("expected an address such as 127.0.0.1:7700"))
    }
}

fn some_address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    address(from).map(Some)
}

pub(crate) fn is_plain_url(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.username().is_empty()
}

fn plain_url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Url>, D::Error> {
    let url = String::deserialize(from)?.parse().ok().filter(is_plain_url);
    let problem = "expected a plain http or https URL, such as https://agents.example";
    url.map(Some).ok_or_else(|| serde::de::Error::custom(problem))
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    match usize::deserialize(from)? {
        0 => Err(serde::de::Error::custom("expected at least 1 byte")),
        bytes => Ok(bytes),
    }
}

fn depth<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    match usize::deserialize(from)? {
        levels @ 1..=512 => Ok(levels),
        _ => Err(serde::de::Error::custom("expected from 1 to 512 levels")),
    }
}

fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let networks = Vec::<String>::deserialize(from)?;
    let checked = networks.iter().try_fold(Egress::default(), |egress, net| egress.allow_net(net));
    checked.map(|_| networks).map_err(|error| serde::de::Error::custom(error.message()))
}

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            invalid(format!("{} is not UTF-8; save it as UTF-8", path.display()))
        }
        _ => unreadable(path, &error),
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The secret itself, or what `@FILE` or `env:NAME` holds.
pub fn read_secret(given: &str, folder: &Path) -> Result<String, Error> {
    let secret = match (given.strip_prefix('@'), given.strip_prefix("env:")) {
        (Some(file), _) => read_text(&folder.join(file))?,
        (_, Some(name)) => {
            std::env::var(name).map_err(|_| invalid(format!("the variable {name} is not set")))?
        }
        _ => given.to_owned(),
    };
    match secret.trim() {
        "" => Err(invalid(format!("the secret {given:?} is empty"))),
        secret => Ok(secret.to_owned()),
    }
}

pub(crate) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let (path, cause) = (path.display(), error.kind());
    invalid(format!("{path} cannot be read: {cause}; check its name and its permissions"))
}
