//! What `auth login` and `login` keep: a file for each origin, which only its owner can read.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use attache_gateway::oauth::{OAuthClient, Tokens};
use attache_protocol::card::{Card, Interface};
use attache_transport::Call;
use attache_transport::internal::Http;
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use super::access::GATEWAY_KEY;
use crate::admin::default_data;
use crate::failure::{self, Failure};

#[derive(Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) client: OAuthClient,
    pub(crate) tokens: Tokens,
    /// Where the card sent calls at the time. The token goes nowhere else.
    pub(crate) origins: Vec<String>,
}

impl Login {
    pub(crate) fn attach(&self, mut call: Call) -> Result<Call, Failure> {
        let token = &self.tokens.access;
        // Behind a gateway, `Authorization` may be passed on to the agent.
        let (name, value) = match self.client.is_for_gateway() {
            true => (GATEWAY_KEY, token.clone()),
            false => ("authorization", format!("Bearer {token}")),
        };
        call.outgoing().0.remove(name);
        Ok(call.with_header(name, &value)?)
    }

    /// Older releases noted a bare gRPC address as plain HTTP, where calls now use TLS.
    pub(super) fn may_go_to(&self, origin: &str) -> bool {
        let plain = origin.replacen("https://", "http://", 1);
        self.origins.iter().any(|known| known == origin || *known == plain)
    }
}

pub(crate) fn origins(interfaces: &[Interface]) -> impl Iterator<Item = String> {
    let urls = interfaces.iter().filter_map(|interface| interface.http_url().ok());
    urls.map(|url| url.origin().ascii_serialization())
}

/// The place of one origin's login, whether or not there is one.
pub(crate) struct Slot {
    pub(crate) origin: String,
    pub(crate) path: PathBuf,
}

impl Slot {
    /// By the card's URL or, for a card in a file, by its first interface.
    pub(crate) fn of(url: Option<&Url>, card: Option<&Card>) -> Option<Self> {
        let origin = url.map(|url| url.origin().ascii_serialization());
        let origin = origin.or_else(|| origins(card?.interfaces()).next())?;
        let name: String = form_urlencoded::byte_serialize(origin.as_bytes()).collect();
        let data = std::env::var_os("ATTACHE_DATA").map_or_else(default_data, PathBuf::from);
        Some(Self { origin, path: data.join("logins").join(format!("{name}.json")) })
    }

    /// The place of an operator's session at a gateway.
    pub(crate) fn of_operator(url: &Url, data: &Path) -> Self {
        let origin = url.origin().ascii_serialization();
        let name: String = form_urlencoded::byte_serialize(url.as_str().as_bytes()).collect();
        Self { origin, path: data.join("logins").join(format!("operator-{name}.json")) }
    }

    pub(crate) fn read(&self) -> Result<Option<Login>, Failure> {
        self.read_as()
    }

    pub(crate) fn read_as<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>, Failure> {
        let Some(bytes) = self.path.is_file().then(|| fs::read(&self.path)) else {
            return Ok(None);
        };
        serde_json::from_slice(&bytes.map_err(|error| self.failed(error))?).map_err(|_| {
            let problem = format!("{} is not a login that attache wrote", self.path.display());
            Failure::new(failure::AUTH_FAILED, problem)
        })
    }

    /// Keeps other commands out until the result is dropped: a refresh token may be good only once.
    pub(crate) async fn lock(&self) -> Result<File, Failure> {
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        let made = folder.recursive(true).create(self.path.parent().unwrap_or(&self.path));
        let lock = made.and_then(|()| create_private(&self.path.with_extension("lock")));
        let lock = lock.map_err(|error| self.failed(error))?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                Err(TryLockError::Error(error)) => return Err(self.failed(error)),
            }
        }
    }

    pub(crate) fn write(&self, login: &impl Serialize, _lock: &File) -> Result<(), Failure> {
        let draft = self.path.with_extension("new");
        let written = create_private(&draft).and_then(|mut file| {
            file.write_all(&serde_json::to_vec(login)?)?;
            file.sync_all()
        });
        written.and_then(|()| fs::rename(&draft, &self.path)).map_err(|error| self.failed(error))
    }

    /// The login, renewed first if that is due.
    pub(super) async fn fresh(&self, http: &Http) -> Result<Option<Login>, Failure> {
        match self.read()? {
            Some(login) if !login.tokens.is_fresh() => {}
            usable => return Ok(usable),
        }
        let lock = self.lock().await?;
        let mut login = self.read()?;
        if let Some(login) = login.as_mut().filter(|login| !login.tokens.is_fresh()) {
            login.tokens = login.client.renew(http, login.tokens.refresh.as_deref()).await?;
            self.write(login, &lock)?;
        }
        Ok(login)
    }

    /// Has the next command renew a token that was refused.
    pub(super) async fn expire(&self) -> Result<(), Failure> {
        let lock = self.lock().await?;
        let Some(mut login) = self.read()? else { return Ok(()) };
        login.tokens.renew_at = 0;
        self.write(&login, &lock)
    }

    fn failed(&self, error: io::Error) -> Failure {
        Failure::other(format!("{}: {error}", self.path.display()))
            .hint("ATTACHE_DATA names another folder for logins")
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}
