//! The value of each connection parameter: from the URL, else its service, else its variable.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::invalid;
use super::syntax::{self, Pairs};
use crate::error::{Result, StoreError};

/// libpq's parameters, each with its variable if it has one.
const KNOWN: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("replication", ""),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

/// Parameters that have no effect here. A connection is no weaker without them.
const IGNORED: &[&str] = &[
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "max_protocol_version",
    "sslcompression",
    "sslkeylogfile",
    "sslpassword",
];

/// What is read of the process. Tests make their own.
pub(super) struct Environment {
    pub(super) variables: HashMap<String, Vec<u8>>,
    pub(super) home: Option<PathBuf>,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| name.starts_with("PG"))?;
            Some((name, value.into_encoded_bytes()))
        });
        Self { variables: variables.collect(), home: std::env::home_dir() }
    }

    fn path(&self, variable: &str) -> Option<PathBuf> {
        let value = self.variables.get(variable).filter(|value| !value.is_empty())?;
        Some(String::from_utf8_lossy(value).into_owned().into())
    }
}

pub(super) struct Parameters {
    /// Each value, with the variable that it came from, if any.
    values: HashMap<&'static str, (Vec<u8>, Option<&'static str>)>,
    home: Option<PathBuf>,
}

impl Parameters {
    pub(super) fn read(url: &str, environment: &Environment) -> Result<Self> {
        let mut this = Self { values: HashMap::new(), home: environment.home.clone() };
        // Of a parameter that the URL repeats, the last counts.
        this.add(syntax::parse(url)?.into_iter().rev())?;
        this.add_variable(environment, "service", "PGSERVICE");
        if let Some(service) = this.text("service")? {
            this.add(find_service(service, environment)?)?;
        }
        for (name, variable) in KNOWN {
            this.add_variable(environment, name, variable);
        }
        if environment.variables.get("PGREQUIRESSL").is_some_and(|it| it.starts_with(b"1")) {
            this.values.entry("sslmode").or_insert(("require".into(), Some("PGREQUIRESSL")));
        }
        Ok(this)
    }

    /// Adds those that have no value yet.
    fn add(&mut self, pairs: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<()> {
        for (name, value) in pairs {
            let (name, value) = match name.as_str() {
                "requiressl" if value.starts_with(b"1") => ("sslmode", "require".into()),
                "requiressl" => ("sslmode", "prefer".into()),
                // The name that tokio-postgres gave it, and so attache 0.1.
                "keepalives_retries" => ("keepalives_count", value),
                name if IGNORED.contains(&name) => continue,
                name => (name, value),
            };
            let (name, _) = KNOWN.iter().find(|(known, _)| *known == name).ok_or_else(|| {
                invalid(format!("`{name}` is not one of the options that attache knows; remove it"))
            })?;
            self.values.entry(name).or_insert((value, None));
        }
        Ok(())
    }

    fn add_variable(&mut self, from: &Environment, name: &'static str, variable: &'static str) {
        if let Some(value) = from.variables.get(variable) {
            self.values.entry(name).or_insert_with(|| (value.clone(), Some(variable)));
        }
    }

    /// An empty value hides the parameter's variable, and means its default.
    pub(super) fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.values.get(name).map(|(value, _)| &value[..]).filter(|value| !value.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&str>> {
        self.bytes(name).map(str::from_utf8).transpose().map_err(|_| self.bad(name, "UTF-8"))
    }

    /// A negative number counts as 0.
    pub(super) fn number(&self, name: &str) -> Result<Option<u32>> {
        let number = self.text(name)?.map(|text| text.trim().parse::<i32>()).transpose();
        let number = number.map_err(|_| self.bad(name, "a whole number"))?;
        Ok(number.map(|number| u32::try_from(number).unwrap_or(0)))
    }

    /// 0 means the default.
    pub(super) fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        Ok(self.number(name)?.filter(|it| *it > 0).map(|it| Duration::from_secs(it.into())))
    }

    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(text));
        found.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
            self.bad(name, &format!("one of {}", names.join(", ")))
        })
    }

    /// The file that the parameter names, or else `default` in the home folder if it is there.
    pub(super) fn file(&self, name: &str, default: &str) -> Result<Option<PathBuf>> {
        let usual = || Some(self.home.as_ref()?.join(default)).filter(|path| path.exists());
        Ok(self.text(name)?.map(PathBuf::from).or_else(usual))
    }

    /// Fails if the parameter is set.
    pub(super) fn refuse(&self, name: &str, advice: &str) -> Result<()> {
        let problem =
            || format!("attache cannot enforce {}; remove it: {advice}", self.label(name));
        self.bytes(name).map_or(Ok(()), |_| Err(invalid(problem())))
    }

    pub(super) fn bad(&self, name: &str, expected: &str) -> StoreError {
        invalid(format!("{} must be {expected}", self.label(name)))
    }

    fn label(&self, name: &str) -> String {
        match self.values.get(name) {
            Some((_, Some(variable))) => format!("`{name}` (from {variable})"),
            _ => format!("`{name}`"),
        }
    }
}

/// The parameters under `[name]`, in the user's service file or else in the system's.
fn find_service(name: &str, environment: &Environment) -> Result<Pairs> {
    let usual =
        || Some(environment.home.as_ref()?.join(".pg_service.conf")).filter(|it| it.exists());
    let own = environment.path("PGSERVICEFILE").or_else(usual);
    let system = environment.path("PGSYSCONFDIR").map(|folder| folder.join("pg_service.conf"));
    for path in own.into_iter().chain(system.filter(|path| path.exists())) {
        if let Some(pairs) = read_service(&path, name)? {
            return Ok(pairs);
        }
    }
    Err(invalid(format!("the service {name:?} is not in PGSERVICEFILE or ~/.pg_service.conf")))
}

fn read_service(path: &Path, name: &str) -> Result<Option<Pairs>> {
    let shown = path.display();
    let text = std::fs::read_to_string(path).map_err(|e| invalid(format!("{shown}: {e}")))?;
    let (mut lines, heading) = (text.lines().map(str::trim).zip(1..), format!("[{name}]"));
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let section = lines.take_while(|(line, _)| !line.starts_with('['));
    let settings = section.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let pairs = settings.map(|(line, number)| match line.split_once('=') {
        Some((name, value)) if name != "service" => Ok((name.into(), value.into())),
        _ => Err(invalid(format!("{shown}, line {number}: expected a parameter as name=value"))),
    });
    pairs.collect::<Result<_>>().map(Some)
}
