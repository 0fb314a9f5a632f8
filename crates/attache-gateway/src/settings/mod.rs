//! What operators configure: the settings of `serve` and the TOML file that may hold them, and the
//! plain types that the rest of the gateway shares, such as a policy or an agent's settings.

mod agent;
mod descriptors;
mod files;
mod keys;
mod names;
mod oidc;
mod policy;
mod quota;
mod reading;
mod rights;
mod rules;
mod schema;
mod shown;
mod sign_in;
mod sinks;
mod site;
mod span;
mod spelling;
mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use attache_protocol::{Binding, Error, Timestamp};
use attache_transport::internal::Listener;
use attache_transport::{Egress, Limits};
use serde::{Deserialize, Serialize};
use url::Url;

pub use agent::{AgentBody, AgentKind, AgentSettings, CaptureTime, ReplicaBody, header_lines};
pub(crate) use agent::{
    AgentSpec, Program, ReplicaSpec, Secret, StoredAgent, patched, shown_setting, with_weight,
};
pub(crate) use descriptors::OpenLimits;
pub use files::read_secret;
pub(crate) use files::{make_folder, read_text};
pub use keys::{KeyBody, TeamBody};
pub(crate) use names::{NAME_PATTERN, check_name};
pub use oidc::Oidc;
pub use policy::Policy;
pub use quota::Quota;
pub(crate) use rights::fits;
pub use rights::{Disclosure, Rights, Role, Tier};
pub use rules::{Action, RuleBody, RulesFile, Side};
pub(crate) use rules::{Detector, line_and_column};
pub(crate) use schema::DataSchema;
pub(crate) use shown::needing_restart;
pub use shown::shown_settings;
pub(crate) use sign_in::SignIn;
pub(crate) use sinks::{EventKind, Sink};
pub(crate) use site::{CardView, Site, authority};
pub use span::{Expiry, Span};
pub(crate) use spelling::with_nearest_key;

/// Whether a call needs a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Anonymous {
    Allow,
    Deny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// `docs/settings.md` explains each one.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    #[serde(deserialize_with = "values::address")]
    pub listen: String,
    #[serde(deserialize_with = "values::some_address")]
    pub admin_listen: Option<String>,
    #[serde(deserialize_with = "values::plain_url")]
    pub public_url: Option<Url>,
    /// Empty until the command line fills in the platform's folder.
    pub data: PathBuf,
    pub database_url: Option<String>,
    pub sync_each_answer: bool,
    pub retention: Option<Span>,
    pub workers: Option<NonZeroUsize>,
    pub drain: Span,
    pub keep_alive: Span,
    #[serde(deserialize_with = "values::proxies")]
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
    #[serde(deserialize_with = "values::networks")]
    pub allow_net: Vec<String>,
    pub proxy: Option<String>,
    #[serde(alias = "file-host")]
    pub file_hosts: Vec<String>,
    #[serde(deserialize_with = "values::size")]
    pub max_message_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub max_card_bytes: usize,
    #[serde(deserialize_with = "values::depth")]
    pub max_depth: usize,
    pub probe_interval: Span,
    pub refresh_interval: Span,
    pub check_interval: Span,
    #[serde(deserialize_with = "span::span_or_zero")]
    pub retry_window: Span,
    pub push_give_up: Span,
    #[serde(deserialize_with = "values::size")]
    pub push_backlog: usize,
    pub follow_for: Span,
    pub settings_revision: u64,
    pub embeddings_url: Option<String>,
    pub embeddings_model: Option<String>,
    pub embeddings_key: Option<String>,
    pub policy: Option<Policy>,
    #[serde(deserialize_with = "oidc::one_or_more")]
    pub oidc: Vec<Oidc>,
    pub(crate) sign_in: Option<SignIn>,
    /// The web apps whose pages may call agents.
    #[serde(alias = "cors-origins")]
    pub cors_origin: Vec<String>,
    #[serde(skip_serializing)]
    pub teams: BTreeMap<String, TeamBody>,
    /// The bindings that the gateway's cards list. All of them, if empty.
    pub card_bindings: Vec<Binding>,
    /// The agents and MCP servers that flags and the file declare.
    #[serde(skip)]
    pub agents: BTreeMap<String, AgentBody>,
    #[serde(skip)]
    pub keys: BTreeMap<String, KeyBody>,
    #[serde(skip)]
    pub(crate) sinks: Vec<Sink>,
    /// The keys and tables that the settings file has at its top.
    #[serde(skip)]
    pub keys_in_file: Vec<String>,
    /// Those of its `policy`, `oidc` and `sign-in`, each after the name of its table and a dot.
    #[serde(skip)]
    inner_keys_in_file: Vec<String>,
    /// `None` without a settings file.
    #[serde(skip)]
    pub rules: Option<RulesFile>,
    /// Rules that this gateway applies beside the stored ones, until it stops.
    #[serde(skip)]
    pub temporary_rules: Vec<RuleBody>,
    #[serde(rename = "rules", skip_serializing)]
    _written_rules: serde::de::IgnoredAny,
    // The rest are empty once the file has been read, which moves them to the fields above.
    #[serde(rename = "keys", skip_serializing)]
    written_keys: BTreeMap<toml::Spanned<String>, KeyBody>,
    #[serde(rename = "sinks", skip_serializing)]
    written_sinks: Vec<toml::Spanned<Sink>>,
    #[serde(rename = "agents", skip_serializing)]
    written_agents: BTreeMap<toml::Spanned<String>, AgentSettings>,
    #[serde(rename = "mcp", skip_serializing)]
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
            embeddings_url: None,
            embeddings_model: None,
            embeddings_key: None,
            policy: None,
            oidc: Vec::new(),
            sign_in: None,
            cors_origin: Vec::new(),
            teams: BTreeMap::new(),
            agents: BTreeMap::new(),
            card_bindings: Vec::new(),
            keys: BTreeMap::new(),
            sinks: Vec::new(),
            keys_in_file: Vec::new(),
            inner_keys_in_file: Vec::new(),
            written_keys: BTreeMap::new(),
            written_sinks: Vec::new(),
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
        reading::read(path)
    }

    /// Whether the file gives a setting that [`shown_settings`] names.
    pub fn is_in_file(&self, key: &str) -> bool {
        let letters = |key: &str| key.replace('-', "").trim_end_matches('s').to_lowercase();
        let (written, key) = match key.split_once('.') {
            Some(("policy" | "oidc" | "sign-in", _)) => (&self.inner_keys_in_file, key),
            Some((table, _)) => (&self.keys_in_file, table),
            None => (&self.keys_in_file, key),
        };
        written.iter().any(|written| letters(written) == letters(key))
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

/// The moment that lies `length` in the past.
pub(crate) fn ago(length: Duration) -> Timestamp {
    Timestamp::from_unix_millis(Timestamp::now().unix_millis() - length.as_millis() as i64)
}
