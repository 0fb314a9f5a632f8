//! What operators configure: the settings of `serve` and the TOML file that may hold them, and the
//! plain types that the rest of the gateway shares, such as a policy or an agent's settings.

mod agent;
mod descriptors;
mod files;
mod names;
mod oidc;
mod policy;
mod quota;
mod rights;
mod rules;
mod schema;
mod site;
mod span;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use attache_protocol::{Binding, Error, Timestamp};
use attache_transport::internal::{Listener, TrustedProxies};
use attache_transport::{Egress, Limits};
use serde::{Deserialize, Deserializer};
use url::Url;

pub use agent::{AgentBody, AgentKind, AgentSettings};
pub(crate) use agent::{AgentSpec, Program, Secret, StoredAgent, patched};
pub(crate) use descriptors::OpenLimits;
pub use files::read_secret;
pub(crate) use files::{make_folder, read_text};
pub(crate) use names::{NAME_PATTERN, check_name};
pub use oidc::Oidc;
pub use policy::Policy;
pub use quota::Quota;
pub use rights::{Disclosure, Rights, Tier};
pub use rules::{Action, RuleBody, RulesFile, Side};
pub(crate) use rules::{Detector, line_and_column};
pub(crate) use schema::DataSchema;
pub(crate) use site::{CardView, Site, authority};
pub use span::Span;

use crate::problem::invalid;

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
    pub workers: Option<NonZeroUsize>,
    pub drain: Span,
    pub keep_alive: Span,
    #[serde(deserialize_with = "proxies")]
    pub trusted_proxy: Vec<String>,
    pub max_open_calls: Option<NonZeroU32>,
    pub max_connections_per_address: Option<NonZeroUsize>,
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
    #[serde(deserialize_with = "span::span_or_zero")]
    pub retry_window: Span,
    pub push_give_up: Span,
    #[serde(deserialize_with = "size")]
    pub push_backlog: usize,
    pub follow_for: Span,
    pub settings_revision: u64,
    pub policy: Option<Policy>,
    pub oidc: Option<Oidc>,
    /// The bindings that the gateway's cards list. All of them, if empty.
    pub card_bindings: Vec<Binding>,
    /// The agents and MCP servers that flags and the file declare.
    #[serde(skip)]
    pub agents: BTreeMap<String, AgentBody>,
    /// `None` without a settings file.
    #[serde(skip)]
    pub rules: Option<RulesFile>,
    /// Rules that this gateway applies beside the stored ones, until it stops.
    #[serde(skip)]
    pub temporary_rules: Vec<RuleBody>,
    #[serde(rename = "rules")]
    _written_rules: serde::de::IgnoredAny,
    // These two are empty once the file has been read, which moves them to `agents`.
    #[serde(rename = "agents")]
    written_agents: BTreeMap<toml::Spanned<String>, AgentSettings>,
    #[serde(rename = "mcp")]
    written_servers: BTreeMap<toml::Spanned<String>, AgentSettings>,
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
            keep_alive: Span(Listener::KEEP_ALIVE),
            trusted_proxy: Vec::new(),
            max_open_calls: None,
            max_connections_per_address: None,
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
            push_backlog: 64 << 20,
            follow_for: Span(Duration::from_hours(24 * 7)),
            settings_revision: 0,
            policy: None,
            oidc: None,
            agents: BTreeMap::new(),
            card_bindings: Vec::new(),
            rules: None,
            temporary_rules: Vec::new(),
            _written_rules: serde::de::IgnoredAny,
            written_agents: BTreeMap::new(),
            written_servers: BTreeMap::new(),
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
        let agents = std::mem::take(&mut settings.written_agents).into_iter();
        let servers = std::mem::take(&mut settings.written_servers).into_iter();
        for (name, written) in agents.chain(servers.map(|(name, it)| (name, it.of_server()))) {
            let read = || {
                check_name(name.get_ref())?;
                let body = written.read_files(folder)?;
                AgentSpec::new(&body).map(|_| body)
            };
            let offset = name.span().start;
            let body = read().map_err(|error| at(offset, error.message()))?;
            if settings.agents.insert(name.into_inner(), body).is_some() {
                return Err(at(offset, "an agent has this name too; choose another"));
            }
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
        type Keys = BTreeMap<toml::Spanned<String>, serde::de::IgnoredAny>;
        let keys = toml::from_str::<Keys>(&text).unwrap_or_default();
        for (key, secret) in secrets {
            let Some(secret) = secret else { continue };
            let offset = keys.get_key_value(key).map_or(0, |(key, _)| key.span().start);
            *secret = read_secret(secret, folder).map_err(|error| at(offset, error.message()))?;
        }
        settings.rules = Some(RulesFile::parse(path, text)?);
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
        match self.proxy.as_deref() {
            Some("env") => egress.proxy_from_env().check_proxies(),
            Some(url) => egress.proxy(url),
            None => Ok(egress),
        }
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

fn is_plain_url(url: &Url) -> bool {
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

fn proxies<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let networks = Vec::<String>::deserialize(from)?;
    let checked = TrustedProxies::parse(&networks);
    checked.map(|_| networks).map_err(|error| serde::de::Error::custom(error.message()))
}

fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let networks = Vec::<String>::deserialize(from)?;
    let checked = networks.iter().try_fold(Egress::default(), |egress, net| egress.allow_net(net));
    checked.map(|_| networks).map_err(|error| serde::de::Error::custom(error.message()))
}

/// The moment that lies `length` in the past.
pub(crate) fn ago(length: Duration) -> Timestamp {
    Timestamp::from_unix_millis(Timestamp::now().unix_millis() - length.as_millis() as i64)
}
