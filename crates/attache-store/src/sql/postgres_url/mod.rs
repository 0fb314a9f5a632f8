//! Turns `--database-url` and the `PG*` variables into connections, as libpq does.
//!
//! `syntax` reads the text, `parameters` adds the service file and the environment, `passfile`
//! finds a password, and `tls` and `verifier` deal with certificates. `docs/database-url.md` lists
//! the differences from libpq. No message here quotes the URL, because it may hold a password.

mod parameters;
mod passfile;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;
mod verifier;

use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation, TargetSessionAttrs};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Result, StoreError};
use parameters::{Environment, Parameters};
use tls::Mode;

const DEFAULT_PORT: u16 = 5432;
/// libpq would wait for ever.
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

type Connection =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;
type ConnectError = Box<dyn Error + Send + Sync>;

pub(crate) struct Server {
    /// The ways to connect, in order. One `Config` cannot give each host its own password, or try a
    /// host with and without TLS.
    configs: Vec<Config>,
    tls: MakeRustlsConnect,
    /// Hosts and ports, for messages.
    pub(super) name: String,
    is_order_random: bool,
    /// `connect_timeout`, which covers a host's TLS handshake and login too.
    host_timeout: Duration,
    /// The longest that [`Server::connect`] takes.
    pub(super) connect_limit: Duration,
}

/// One of the hosts that are tried.
struct Target {
    /// A name, an address, or the folder of a unix socket.
    host: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Target {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

fn invalid(problem: impl std::fmt::Display) -> StoreError {
    StoreError::bad_input(format!("the database URL cannot be used: {problem}"))
}

impl Server {
    /// Blocks, because it reads the files that the URL and the environment name.
    pub(crate) fn parse(url: &str) -> Result<Self> {
        Self::parse_in(url, &Environment::of_process())
    }

    fn parse_in(url: &str, environment: &Environment) -> Result<Self> {
        let given = Parameters::read(url, environment)?;
        let (targets, mode) = (targets(&given)?, Mode::of(&given)?);
        refuse_unsupported(&given, &targets)?;
        let host_timeout = given.seconds("connect_timeout")?.unwrap_or(DEFAULT_CONNECT_TIMEOUT);
        let mut shared = shared_config(&given, mode)?;
        // Half, so that a name's second address is still tried when its first does not answer.
        shared.connect_timeout(host_timeout / 2);
        let passwords = passfile::read(&given)?;
        let mut configs = Vec::new();
        for target in &targets {
            let mut config = shared.clone();
            config.host(&target.host).port(target.port);
            if let Some(address) = target.address {
                config.hostaddr(address);
            }
            if let Some(password) = passfile::find(&passwords, target, &config) {
                config.password(password);
            }
            // PostgreSQL has no TLS on a unix socket, so libpq ignores `sslmode` there.
            let modes = if target.is_socket() { &[SslMode::Disable] } else { mode.attempts() };
            configs.extend(modes.iter().map(|mode| config.ssl_mode(*mode).clone()));
        }
        let uses_tls = configs.iter().any(|config| config.get_ssl_mode() != SslMode::Disable);
        let tls = tls::client_config(&given, if uses_tls { mode } else { Mode::Disable })?;
        let names: Vec<_> = targets.iter().map(|it| format!("{}:{}", it.host, it.port)).collect();
        let orders = [("disable", false), ("random", true)];
        Ok(Self {
            configs,
            tls: MakeRustlsConnect::new(tls),
            name: names.join(", "),
            is_order_random: given.choice("load_balance_hosts", &orders)?.unwrap_or(false),
            host_timeout,
            connect_limit: host_timeout.saturating_mul(targets.len() as u32),
        })
    }

    /// Connects to the first host that lets the gateway in.
    pub(super) async fn connect(&self) -> Result<(Client, Connection), ConnectError> {
        let mut hosts: Vec<_> = self.configs.chunk_by(|a, b| place(a) == place(b)).collect();
        if self.is_order_random {
            let order = RandomState::new();
            hosts.sort_by_key(|attempts| order.hash_one(place(&attempts[0])));
        }
        let (mut causes, limit) = (Vec::new(), self.host_timeout);
        for attempts in &hosts {
            let cause = match tokio::time::timeout(limit, self.connect_host(attempts)).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(cause)) => cause,
                Err(_) => format!("no answer within {} s", limit.as_secs()),
            };
            causes.push(match hosts.len() {
                1 => cause,
                _ => format!("{}: {cause}", place(&attempts[0])),
            });
        }
        Err(causes.join("; ").into())
    }

    async fn connect_host(&self, attempts: &[Config]) -> Result<(Client, Connection), String> {
        let mut causes = Vec::new();
        for config in attempts {
            let error = match config.connect(self.tls.clone()).await {
                Ok(connected) => {
                    if config.get_ssl_mode() == SslMode::Disable && !causes.is_empty() {
                        tracing::warn!(
                            cause = causes.join("; "),
                            "PostgreSQL is used without TLS, which failed; `sslmode=require` forbids that"
                        );
                    }
                    return Ok(connected);
                }
                Err(error) => error,
            };
            let chain = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
            causes.push(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "));
            if !may_depend_on_tls(&error) {
                break;
            }
        }
        causes.dedup();
        Err(causes.join("; then "))
    }
}

fn place(config: &Config) -> String {
    let host = match (config.get_hostaddrs(), config.get_hosts()) {
        ([address, ..], _) => address.to_string(),
        (_, [Host::Tcp(host), ..]) => host.clone(),
        #[cfg(unix)]
        (_, [Host::Unix(folder), ..]) => folder.display().to_string(),
        _ => String::new(),
    };
    format!("{host}:{}", config.get_ports().first().unwrap_or(&DEFAULT_PORT))
}

/// Whether the server refused the login or the handshake failed, as opposed to not being there.
fn may_depend_on_tls(error: &tokio_postgres::Error) -> bool {
    use std::io::ErrorKind::{ConnectionReset, InvalidData, UnexpectedEof};
    let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    error.code().is_some_and(|code| code.code().starts_with("28"))
        || io.is_some_and(|io| matches!(io.kind(), InvalidData | UnexpectedEof | ConnectionReset))
}

/// Where libpq looks for the socket is chosen when it is built. These are the usual choices.
fn default_socket_folder() -> &'static str {
    ["/var/run/postgresql"].into_iter().find(|it| Path::new(it).is_dir()).unwrap_or("/tmp")
}

/// Pairs up `host`, `hostaddr` and `port`. There is always at least one.
fn targets(given: &Parameters) -> Result<Vec<Target>> {
    let list = |name| {
        Ok::<Vec<_>, StoreError>(given.text(name)?.map_or(vec![], |it| it.split(',').collect()))
    };
    let (hosts, addresses, ports) = (list("host")?, list("hostaddr")?, list("port")?);
    let count = hosts.len().max(addresses.len()).max(1);
    if ![0, count].contains(&hosts.len()) || ![0, count].contains(&addresses.len()) {
        return Err(invalid("`host` and `hostaddr` must list as many entries as each other"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(invalid("give one port, or one for each host"));
    }
    let target = |index: usize| {
        let port = match ports.get(index).or(ports.first()).map_or("", |port| port.trim()) {
            "" => DEFAULT_PORT,
            port => (port.parse().ok().filter(|port| *port > 0))
                .ok_or_else(|| given.bad("port", "a number from 1 to 65535"))?,
        };
        let address = addresses.get(index).filter(|it| !it.is_empty()).map(|it| it.parse());
        let address = address.transpose().map_err(|_| given.bad("hostaddr", "an IP address"))?;
        let host = match (hosts.get(index).filter(|it| !it.is_empty()), address) {
            (Some(host), _) if host.starts_with('@') => {
                return Err(given.bad("host", "a name, an address or a folder, with no `@`"));
            }
            (Some(host), _) => (*host).to_owned(),
            (None, Some(address)) => IpAddr::to_string(&address),
            (None, None) if cfg!(unix) => default_socket_folder().into(),
            (None, None) => "localhost".into(),
        };
        Ok(Target { host, address, port })
    };
    (0..count).map(target).collect()
}

/// What is the same for every host.
fn shared_config(given: &Parameters, mode: Mode) -> Result<Config> {
    let mut config = Config::new();
    let user = match given.text("user")? {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|_| invalid("it names no user; give one, or PGUSER"))?,
    };
    config.dbname(given.text("dbname")?.unwrap_or(&user)).user(user);
    let name = given.text("application_name")?.or(given.text("fallback_application_name")?);
    config.application_name(name.unwrap_or("attache"));
    config.keepalives(given.number("keepalives")? != Some(0));
    if let Some(password) = given.bytes("password") {
        config.password(password);
    }
    if let Some(options) = given.text("options")? {
        config.options(options);
    }
    if let Some(idle) = given.seconds("keepalives_idle")? {
        config.keepalives_idle(idle);
    }
    if let Some(interval) = given.seconds("keepalives_interval")? {
        config.keepalives_interval(interval);
    }
    if let Some(count @ 1..) = given.number("keepalives_count")? {
        config.keepalives_retries(count);
    }
    if let Some(millis @ 1..) = given.number("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    let binding = given.choice("channel_binding", &bindings)?;
    config.channel_binding(binding.unwrap_or(ChannelBinding::Prefer));
    // The other values ask for a standby, on which the store cannot write.
    let servers = [
        ("any", TargetSessionAttrs::Any),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("primary", TargetSessionAttrs::ReadWrite),
    ];
    let server = given.choice("target_session_attrs", &servers)?;
    config.target_session_attrs(server.unwrap_or(TargetSessionAttrs::Any));
    if given.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true) {
        if mode < Mode::Require {
            return Err(invalid("`sslnegotiation=direct` needs `sslmode=require` or stricter"));
        }
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(config)
}

/// Refuses each demand that attache cannot meet, because ignoring it would weaken the connection.
fn refuse_unsupported(given: &Parameters, targets: &[Target]) -> Result<()> {
    given.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    given.choice("replication", &["0", "false", "off", "no"].map(|off| (off, ())))?;
    given.choice("min_protocol_version", &[("3.0", ())])?;
    given.refuse("require_auth", "`channel_binding=require` also insists on SCRAM")?;
    if targets.iter().any(Target::is_socket) {
        given.refuse(
            "requirepeer",
            "keep the socket in a folder that only the server can write to",
        )?;
    }
    Ok(())
}
