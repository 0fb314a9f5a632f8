//! The settings of `serve`: a flag, then its `ATTACHE_` variable, then the file, then the default.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use attache_gateway::{
    AgentBody, AgentSettings, Anonymous, LogFormat, LogLevel, Settings, Span, read_secret,
};
use attache_protocol::Binding;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use url::Url;

use crate::admin::default_data;
use crate::failure::Failure;
use crate::input::choice;

/// Run the gateway
#[derive(Clone, clap::Args)]
#[command(after_help = "\
A secret may be given as @FILE or env:NAME. Times are written 90s, 15m or 7d.

Example:
  attache serve --demo
  attache serve --agent billing=http://localhost:9000 --listen 127.0.0.1:7700")]
pub(crate) struct Args {
    /// The address to listen on; port 0 takes a free one [default: 127.0.0.1:7700]
    #[arg(long, env = "ATTACHE_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// The folder for the database, the keys and admin.token [default: the platform's data folder]
    #[arg(long, env = "ATTACHE_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// A TOML file of settings, agents, keys, rules and sinks, which SIGHUP reads again
    #[arg(long, env = "ATTACHE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also start demo agents of different dialects, and print commands to try
    #[arg(long, env = "ATTACHE_DEMO", value_parser = BoolishValueParser::new())]
    pub(super) demo: bool,
    /// Serve an agent, found by its host, base URL, card URL or card file (repeatable)
    #[arg(long, env = "ATTACHE_AGENT", value_name = "NAME=URL", value_delimiter = ',')]
    agent: Vec<String>,
    /// The URL at which callers reach the gateway, for its cards
    #[arg(long, env = "ATTACHE_PUBLIC_URL", value_name = "URL")]
    public_url: Option<Url>,
    /// Serve the console, the admin API and the metrics on this address only
    #[arg(long, env = "ATTACHE_ADMIN_LISTEN", value_name = "ADDR", help_heading = "Serving")]
    admin_listen: Option<String>,
    /// Threads that serve calls [default: one for each core]
    #[arg(long, env = "ATTACHE_WORKERS", value_name = "N", help_heading = "Serving")]
    workers: Option<NonZeroUsize>,
    /// How long open calls may go on after SIGTERM [default: 25s]
    #[arg(long, env = "ATTACHE_DRAIN", value_name = "TIME", help_heading = "Serving")]
    drain: Option<Span>,
    /// How long a caller's idle connection is kept; make it longer than a load balancer does [default: 75s]
    #[arg(long, env = "ATTACHE_KEEP_ALIVE", value_name = "TIME", help_heading = "Serving")]
    keep_alive: Option<Span>,
    /// The form of the log on standard error [default: text]
    #[arg(long, env = "ATTACHE_LOG_FORMAT", value_name = "text|json", value_parser = choice::<LogFormat>, help_heading = "Log")]
    log_format: Option<LogFormat>,
    /// The least that is logged; debug adds a line for each call [default: info]
    #[arg(long, env = "ATTACHE_LOG_LEVEL", value_name = "error|warn|info|debug", value_parser = choice::<LogLevel>, help_heading = "Log")]
    log_level: Option<LogLevel>,

    /// Calls without a key: allow or deny [default: allow only on loopback]
    #[arg(long, env = "ATTACHE_ANONYMOUS", value_name = "allow|deny", value_parser = choice::<Anonymous>, help_heading = "Security")]
    anonymous: Option<Anonymous>,
    /// Take callers' addresses from the X-Forwarded-For of proxies in this network (repeatable)
    #[arg(
        long,
        env = "ATTACHE_TRUSTED_PROXY",
        value_name = "CIDR",
        value_delimiter = ',',
        help_heading = "Security"
    )]
    trusted_proxy: Vec<String>,
    /// Let the pages of this web app call agents and /mcp, such as https://app.example (repeatable)
    #[arg(long, env = "ATTACHE_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', num_args = 1.., help_heading = "Security")]
    cors_origin: Vec<String>,
    /// Also accept JWTs from this OpenID Connect issuer as callers
    #[arg(long, env = "ATTACHE_OIDC_ISSUER", value_name = "URL", help_heading = "Security")]
    oidc_issuer: Option<String>,
    /// The `aud` that those tokens must have
    #[arg(long, env = "ATTACHE_OIDC_AUDIENCE", value_name = "AUDIENCE", help_heading = "Security")]
    oidc_audience: Option<String>,
    /// The issuer's keys [default: found by discovery]
    #[arg(long, env = "ATTACHE_OIDC_JWKS", value_name = "URL", help_heading = "Security")]
    oidc_jwks: Option<String>,
    /// Let cards, webhooks and file URLs name this private network (repeatable)
    #[arg(
        long,
        env = "ATTACHE_ALLOW_NET",
        value_name = "CIDR",
        value_delimiter = ',',
        help_heading = "Security"
    )]
    allow_net: Vec<String>,
    /// Let file URLs in parts name only these hosts, such as *.example.com (repeatable)
    #[arg(
        long,
        env = "ATTACHE_FILE_HOST",
        value_name = "HOST",
        value_delimiter = ',',
        help_heading = "Security"
    )]
    file_host: Vec<String>,
    /// The bindings that agents' cards list, for clients that refuse the others [default: all]
    #[arg(
        long,
        env = "ATTACHE_CARD_BINDINGS",
        value_name = "BINDING",
        value_delimiter = ',',
        help_heading = "Serving"
    )]
    card_bindings: Vec<Binding>,
    /// An HTTP proxy for every outbound connection, or `env` for those of HTTP_PROXY, HTTPS_PROXY and NO_PROXY
    #[arg(
        long,
        env = "ATTACHE_PROXY",
        hide_env_values = true,
        value_name = "URL",
        help_heading = "Security"
    )]
    proxy: Option<String>,
    /// Serve TLS with this certificate chain (PEM)
    #[arg(long, env = "ATTACHE_TLS_CERT", value_name = "FILE", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, env = "ATTACHE_TLS_KEY", value_name = "FILE", help_heading = "Security")]
    tls_key: Option<PathBuf>,
    /// The key that encrypts stored secrets [default: secret.key in the data folder]
    #[arg(
        long,
        env = "ATTACHE_SECRET_KEY",
        hide_env_values = true,
        value_name = "SECRET",
        help_heading = "Security"
    )]
    secret_key: Option<String>,
    /// The first operator's token [default: admin.token in the data folder]
    #[arg(
        long,
        env = "ATTACHE_ADMIN_TOKEN",
        hide_env_values = true,
        value_name = "SECRET",
        help_heading = "Security"
    )]
    admin_token: Option<String>,

    /// Keep everything in PostgreSQL, which several gateways can share
    #[arg(
        long,
        env = "ATTACHE_DATABASE_URL",
        hide_env_values = true,
        value_name = "URL",
        help_heading = "Storage"
    )]
    database_url: Option<String>,
    /// Flush each receipt to the disk before its answer, instead of once a second
    #[arg(long, env = "ATTACHE_SYNC_EACH_ANSWER", value_parser = BoolishValueParser::new(), num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", help_heading = "Storage")]
    sync_each_answer: Option<bool>,
    /// Prune receipts and task records older than this [default: keep them]
    #[arg(long, env = "ATTACHE_RETENTION", value_name = "TIME", help_heading = "Storage")]
    retention: Option<Span>,
    /// On PostgreSQL, raise this to apply declared agents, keys, rules or a policy that the cluster has had before [default: 0]
    #[arg(long, env = "ATTACHE_SETTINGS_REVISION", value_name = "N", help_heading = "Storage")]
    settings_revision: Option<u64>,

    /// The largest message or stream event [default: 33554432]
    #[arg(long, env = "ATTACHE_MAX_MESSAGE_BYTES", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..), help_heading = "Limits")]
    max_message_bytes: Option<usize>,
    /// The largest card [default: 1048576]
    #[arg(long, env = "ATTACHE_MAX_CARD_BYTES", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..), help_heading = "Limits")]
    max_card_bytes: Option<usize>,
    /// The most levels of nesting, up to 512 [default: 128]
    #[arg(long, env = "ATTACHE_MAX_DEPTH", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=512), help_heading = "Limits")]
    max_depth: Option<usize>,
    /// The most open calls, of which one caller gets 90% [default: nearly half the limit on open files]
    #[arg(long, env = "ATTACHE_MAX_OPEN_CALLS", value_name = "N", help_heading = "Limits")]
    max_open_calls: Option<NonZeroU32>,
    /// The most connections from one address, trusted proxies aside [default: 95% of all]
    #[arg(
        long,
        env = "ATTACHE_MAX_CONNECTIONS_PER_ADDRESS",
        value_name = "N",
        help_heading = "Limits"
    )]
    max_connections_per_address: Option<NonZeroUsize>,
    /// How often each interface is probed [default: 1m]
    #[arg(long, env = "ATTACHE_PROBE_INTERVAL", value_name = "TIME", help_heading = "Limits")]
    probe_interval: Option<Span>,
    /// How often pinned keys, and cards without a max-age, are read again [default: 5m]
    #[arg(long, env = "ATTACHE_REFRESH_INTERVAL", value_name = "TIME", help_heading = "Limits")]
    refresh_interval: Option<Span>,
    /// How often each agent is checked for conformance [default: 1d]
    #[arg(long, env = "ATTACHE_CHECK_INTERVAL", value_name = "TIME", help_heading = "Limits")]
    check_interval: Option<Span>,
    /// How long a repeated message reaches the first one's task [default: 10m]
    #[arg(long, env = "ATTACHE_RETRY_WINDOW", value_name = "TIME", help_heading = "Limits", value_parser = Span::or_zero)]
    retry_window: Option<Span>,
    /// How long a push notification is tried [default: 24h]
    #[arg(long, env = "ATTACHE_PUSH_GIVE_UP", value_name = "TIME", help_heading = "Limits")]
    push_give_up: Option<Span>,
    /// The bytes that may wait for one webhook; a task has twice that, a caller four times [default: 67108864]
    #[arg(long, env = "ATTACHE_PUSH_BACKLOG", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..), help_heading = "Limits")]
    push_backlog: Option<usize>,
    /// How long a task is followed for its webhooks [default: 7d]
    #[arg(long, env = "ATTACHE_FOLLOW_FOR", value_name = "TIME", help_heading = "Limits")]
    follow_for: Option<Span>,

    /// Also search by meaning, with this OpenAI-compatible endpoint, such as http://localhost:11434/v1
    #[arg(long, env = "ATTACHE_EMBEDDINGS_URL", value_name = "URL", help_heading = "Search")]
    embeddings_url: Option<String>,
    /// The model to ask it for
    #[arg(long, env = "ATTACHE_EMBEDDINGS_MODEL", value_name = "NAME", help_heading = "Search")]
    embeddings_model: Option<String>,
    /// Its API key, or @FILE or env:NAME
    #[arg(
        long,
        env = "ATTACHE_EMBEDDINGS_KEY",
        hide_env_values = true,
        value_name = "KEY",
        help_heading = "Search"
    )]
    embeddings_key: Option<String>,
}

impl Args {
    pub(crate) fn agent_names(&self) -> impl Iterator<Item = &str> {
        self.agent.iter().filter_map(|declaration| Some(declaration.split_once('=')?.0))
    }

    pub(crate) fn settings(self) -> Result<Settings, Failure> {
        let mut settings =
            self.config.as_deref().map_or(Ok(Settings::default()), Settings::read)?;
        let here = Path::new("");
        macro_rules! take {
            ($($field:ident)*) => { $(if let Some(value) = self.$field { settings.$field = value.into(); })* };
        }
        take!(listen data public_url admin_listen workers drain anonymous tls_cert tls_key retention sync_each_answer);
        take!(max_message_bytes max_card_bytes max_depth probe_interval refresh_interval check_interval retry_window push_give_up follow_for);
        take!(log_format log_level keep_alive max_open_calls max_connections_per_address);
        take!(push_backlog settings_revision embeddings_url embeddings_model);
        let secrets = [
            (self.embeddings_key, &mut settings.embeddings_key),
            (self.proxy, &mut settings.proxy),
            (self.secret_key, &mut settings.secret_key),
            (self.admin_token, &mut settings.admin_token),
            (self.database_url, &mut settings.database_url),
        ];
        for (given, setting) in secrets {
            *setting = given.map(|given| read_secret(&given, here)).transpose()?.or(setting.take());
        }
        for (given, setting) in [
            (self.allow_net, &mut settings.allow_net),
            (self.file_host, &mut settings.file_hosts),
            (self.cors_origin, &mut settings.cors_origin),
            (self.trusted_proxy, &mut settings.trusted_proxy),
        ] {
            if !given.is_empty() {
                *setting = given;
            }
        }
        if [&self.oidc_issuer, &self.oidc_audience, &self.oidc_jwks].iter().any(|it| it.is_some()) {
            // The flags are about the file's first issuer.
            settings.oidc.resize_with(settings.oidc.len().max(1), Default::default);
            let first = &mut settings.oidc[0];
            first.issuer = self.oidc_issuer.unwrap_or_else(|| first.issuer.clone());
            first.audience = self.oidc_audience.unwrap_or_else(|| first.audience.clone());
            first.jwks = self.oidc_jwks.or(first.jwks.take());
        }
        if settings.data.as_os_str().is_empty() {
            settings.data = default_data();
        }
        if !self.card_bindings.is_empty() {
            settings.card_bindings = self.card_bindings;
        }
        let mut named = std::collections::HashSet::new();
        for declaration in &self.agent {
            let pair = declaration
                .split_once('=')
                .filter(|(name, url)| !name.contains('/') && !url.is_empty());
            let (name, url) = pair.ok_or_else(|| Failure::usage(format!("--agent takes NAME=URL, such as billing=http://localhost:9000, not {declaration:?}")))?;
            if !named.insert(name) {
                return Err(Failure::usage(format!("--agent names {name:?} twice")));
            }
            let written = AgentSettings::new(AgentBody { url: url.into(), ..AgentBody::default() });
            let found = written.read_files(here)?;
            // The file may say more of the same agent.
            let spec = settings.agents.entry(name.into()).or_default();
            (spec.url, spec.card) = (found.url, found.card);
        }
        Ok(settings)
    }
}
