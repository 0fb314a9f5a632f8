//! Everything that a running gateway holds, and how it starts and stops.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::card::SigningKey;
use attache_protocol::{Error, Timestamp};
use attache_store::{Change, Kind, Store};
use attache_transport::Tls;
use attache_transport::internal::{Http, Listener, ServerTls};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::Settings;
use crate::access::{Access, Issuer, OPERATOR_PREFIX};
use crate::feeds::Feeds;
use crate::pipeline::{FileGuard, Retries};
use crate::problem::{Problem, internal, invalid};
use crate::push::Watchers;
use crate::registry::Registry;
use crate::settings::read_text;
use crate::telemetry::Telemetry;
use crate::vault::{Vault, secret_file};
use crate::web::{Serves, Site, Web};

const SIGNING_KEY: &str = "signing-key";
/// The name under which changes that come from flags and the settings file are recorded.
pub(crate) const SETTINGS_OPERATOR: &str = "(settings)";

pub struct Gateway {
    pub(crate) settings: Settings,
    pub(crate) site: Site,
    pub(crate) store: Store,
    pub(crate) vault: Vault,
    pub(crate) signer: Arc<SigningKey>,
    /// For addresses that no operator typed, such as webhooks.
    pub(crate) http: Http,
    pub(crate) access: Access,
    pub(crate) issuer: Option<Arc<Issuer>>,
    pub(crate) registry: Registry,
    pub(crate) feeds: Feeds,
    pub(crate) retries: Retries,
    pub(crate) files: FileGuard,
    pub(crate) watchers: Watchers,
    pub(crate) telemetry: Telemetry,
    /// Calls whose callers have left, and receipts that are still being written.
    pub(crate) loose_ends: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

/// A gateway whose ports are bound and whose agents are loaded.
pub struct Started {
    gateway: Arc<Gateway>,
    listener: Listener,
    admin_listener: Option<Listener>,
    /// Where callers reach it.
    pub url: Url,
    /// Where the admin API is reached from this machine.
    pub admin_url: Url,
    pub allows_anonymous: bool,
}

impl Gateway {
    pub async fn start(settings: Settings) -> Result<Started, Error> {
        let http = Http::new(settings.egress()?, Tls::default());
        let issuer = settings.oidc.as_ref().map(|oidc| Issuer::new(oidc, &http)).transpose()?;
        let tls = server_tls(&settings)?;
        let (listener, address) = bind(&settings.listen, &tls, &settings).await?;
        let admin = match &settings.admin_listen {
            Some(listen) => Some(bind(listen, &tls, &settings).await?),
            None => None,
        };
        let site = Site::new(&settings, address)?;
        let admin_url =
            Site::local_url(&settings, admin.as_ref().map_or(address, |admin| admin.1))?;

        make_folder(&settings.data)?;
        let options = attache_store::Options {
            data: settings.data.clone(),
            database_url: settings.database_url.clone(),
            sync_each_answer: settings.sync_each_answer,
        };
        let store = Store::open(options).await.map_err(internal)?;
        let or_from_file = |given: &Option<String>, file, prefix| match given {
            Some(secret) => Ok(secret.clone()),
            None => secret_file(&settings.data.join(file), prefix),
        };
        let vault = Vault::new(&or_from_file(&settings.secret_key, "secret.key", "")?)?;
        let access =
            Access::new(&or_from_file(&settings.admin_token, "admin.token", OPERATOR_PREFIX)?)?;
        let signer = Arc::new(signing_key(&store, &vault).await?);
        store.sign_with(Arc::clone(&signer));
        // The other commands find the gateway by this file.
        std::fs::write(settings.data.join("server.url"), format!("{admin_url}\n"))
            .map_err(internal)?;

        let gateway = Arc::new(Self {
            retries: Retries::new(settings.retry_window.0),
            files: FileGuard::new(&settings.file_hosts),
            registry: Registry::default(),
            feeds: Feeds::default(),
            watchers: Watchers::default(),
            telemetry: Telemetry::new(&settings)?,
            loose_ends: TaskTracker::new(),
            stopping: CancellationToken::new(),
            settings,
            site,
            store,
            vault,
            signer,
            http,
            access,
            issuer,
        });
        gateway.load_access().await?;
        gateway.load_agents().await?;
        gateway.retries.restore(&gateway.store).await?;
        let (url, allows_anonymous) = (gateway.site.url.clone(), gateway.site.allows_anonymous);
        Ok(Started {
            gateway,
            listener,
            admin_listener: admin.map(|admin| admin.0),
            url,
            admin_url,
            allows_anonymous,
        })
    }

    /// Runs `work` beside the calls, until the gateway stops.
    pub(crate) fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    pub(crate) async fn record_change(
        &self,
        operator: &str,
        action: &str,
        subject: &str,
        detail: Option<String>,
    ) -> Result<(), Problem> {
        let (operator, action, subject) = (operator.into(), action.into(), subject.into());
        Ok(self
            .store
            .record_change(&Change { time: Timestamp::now(), operator, action, subject, detail })
            .await?)
    }

    /// Takes on what other gateways change in a shared database.
    async fn follow_peers(self: Arc<Self>) {
        let mut outdated = Vec::new();
        loop {
            sleep(Duration::from_millis(250)).await;
            outdated.extend(self.store.changed().await.unwrap_or_default());
            for (kind, name) in std::mem::take(&mut outdated) {
                let reloaded = match kind {
                    Kind::Agent => self.reload_agent(&name).await,
                    _ => self.reload_access().await,
                };
                if reloaded.is_err() {
                    outdated.push((kind, name));
                }
            }
        }
    }

    async fn prune(self: Arc<Self>, retention: Duration) {
        loop {
            match self.store.prune(ago(retention)).await {
                Ok(0) => {}
                Ok(receipts) => tracing::info!(receipts, "pruned"),
                Err(error) => tracing::warn!(%error, "pruning failed"),
            }
            sleep((retention / 10).clamp(Duration::from_secs(1), Duration::from_hours(1))).await;
        }
    }
}

impl Started {
    /// Opens the console signed in, once.
    pub fn sign_in_link(&self) -> Result<Url, Error> {
        let mut link = self.admin_url.clone();
        link.set_fragment(Some(&format!("code={}", self.gateway.new_sign_in_code()?)));
        Ok(link)
    }

    /// Serves until `shutdown` completes, and then lets open calls end.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let Self { gateway, listener, admin_listener, .. } = self;
        let _stop_on_exit = gateway.stopping.clone().drop_guard();
        gateway.in_background(Arc::clone(&gateway).keep_agents_fresh());
        gateway.in_background(Arc::clone(&gateway).keep_agents_checked());
        gateway.in_background(Arc::clone(&gateway).keep_watch());
        gateway.in_background(Arc::clone(&gateway).keep_storing_traffic());
        gateway.in_background(gateway.retries.keep_forgetting());
        if let Some(issuer) = &gateway.issuer {
            gateway.in_background(Arc::clone(issuer).keep_keys_fresh());
        }
        if gateway.store.is_shared() {
            gateway.in_background(Arc::clone(&gateway).follow_peers());
        }
        if let Some(retention) = gateway.settings.retention {
            gateway.in_background(Arc::clone(&gateway).prune(retention.0));
        }
        let closing = CancellationToken::new();
        let serve = |listener: Listener, serves| {
            let web = Arc::new(Web::new(Arc::clone(&gateway), serves));
            listener.serve(
                move |request, peer| Arc::clone(&web).answer(request, peer),
                closing.cancelled(),
            )
        };
        let calls =
            serve(listener, if admin_listener.is_some() { Serves::Calls } else { Serves::All });
        let admin = async {
            if let Some(listener) = admin_listener {
                serve(listener, Serves::Admin).await;
            }
        };
        let signal = async {
            shutdown.await;
            closing.cancel();
        };
        tokio::join!(calls, admin, signal);
        gateway.stopping.cancel();
        // Connections that outlasted the drain are being dropped, and their streams leave receipts.
        sleep(Duration::from_millis(20)).await;
        gateway.loose_ends.close();
        let _ = timeout(Duration::from_secs(3), gateway.loose_ends.wait()).await;
        gateway.close_telemetry().await;
        if let Err(error) = gateway.store.close().await {
            tracing::error!(%error, "the store did not close cleanly");
        }
    }
}

pub(crate) fn ago(length: Duration) -> Timestamp {
    Timestamp::from_unix_millis(Timestamp::now().unix_millis() - length.as_millis() as i64)
}

async fn bind(
    address: &str,
    tls: &Option<ServerTls>,
    settings: &Settings,
) -> Result<(Listener, SocketAddr), Error> {
    let failed = |error| {
        invalid(format!(
            "cannot listen on {address}: {error}; choose another address with --listen"
        ))
    };
    let socket = TcpListener::bind(address).await.map_err(failed)?;
    let bound = socket.local_addr().map_err(failed)?;
    let mut listener = Listener::new(socket);
    (listener.tls, listener.drain) = (tls.clone(), settings.drain.0);
    Ok((listener, bound))
}

fn server_tls(settings: &Settings) -> Result<Option<ServerTls>, Error> {
    match (&settings.tls_cert, &settings.tls_key) {
        (Some(certificate), Some(key)) => {
            ServerTls::from_pem(read_text(certificate)?.as_bytes(), read_text(key)?.as_bytes())
                .map(Some)
        }
        (None, None) => Ok(None),
        _ => Err(invalid("TLS needs both --tls-cert and --tls-key")),
    }
}

pub(crate) fn make_folder(path: &Path) -> Result<(), Error> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let made = builder.recursive(true).create(path);
    made.map_err(|error| {
        invalid(format!(
            "the data folder {} cannot be made: {error}; choose another with --data",
            path.display()
        ))
    })
}

/// The key is in the store, so that gateways which share one sign alike.
async fn signing_key(store: &Store, vault: &Vault) -> Result<SigningKey, Error> {
    loop {
        if let Some(document) =
            store.document(Kind::Setting, SIGNING_KEY).await.map_err(internal)?
        {
            let sealed: String = serde_json::from_str(&document).map_err(internal)?;
            return SigningKey::from_pem(vault.open::<String>(SIGNING_KEY, &sealed)?.as_bytes());
        }
        let document =
            serde_json::Value::from(vault.seal(SIGNING_KEY, &SigningKey::generate()?.to_pem())?)
                .to_string();
        store.swap(Kind::Setting, SIGNING_KEY, None, Some(&document)).await.map_err(internal)?;
    }
}
