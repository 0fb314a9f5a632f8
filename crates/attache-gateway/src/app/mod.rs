//! Starts a gateway, runs it, and stops it. `parts` builds it, and `jobs` runs beside its calls.

mod jobs;
mod parts;
mod reload;
mod secret_key;
mod sync;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Binding, Error};
use attache_transport::Tls;
use attache_transport::internal::{Http, Listener, ServerTls};
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use url::Url;

pub use reload::{Reloader, check_settings};
pub use secret_key::{rotate_secret_key, rotate_secret_key_file};

use crate::ingress::{Router, Serves, Services};
use crate::manage::apply_settings;
use crate::problem::{internal, invalid};
use crate::settings::{OpenLimits, Rights, Settings, Site, read_text};
use crate::tasks::Notifier;

/// A gateway whose ports are bound and whose agents are loaded.
pub struct Gateway {
    services: Arc<Services>,
    notifier: Arc<Notifier>,
    settings: Settings,
    listener: Listener,
    admin_listener: Option<Listener>,
    /// Where callers reach it.
    pub url: Url,
    /// Where callers on this machine reach it.
    pub local_url: Url,
    /// Where the admin API is reached from this machine.
    pub admin_url: Url,
    pub allows_anonymous: bool,
}

impl Gateway {
    // These futures are boxed so that they are compiled here, and not in the command line's crate,
    // which the release profile does not optimise.
    pub fn start(settings: Settings) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(Self::open(settings))
    }

    /// Serves until `shutdown` completes, and then lets open calls end.
    pub fn serve(self, shutdown: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        Box::pin(self.run(shutdown))
    }

    async fn open(settings: Settings) -> Result<Self, Error> {
        check_settings(&settings)?;
        let http = Http::new(settings.egress()?, Tls::default());
        let tls = server_tls(&settings)?;
        let (listener, address) = bind(&settings.listen, &tls, &settings).await?;
        let admin = match &settings.admin_listen {
            Some(listen) => Some(bind(listen, &tls, &settings).await?),
            None => None,
        };
        let site = Site::new(&settings, address)?;
        warn_if_grpc_is_left_out(&settings, &site);
        let admin_url =
            Site::local_url(&settings, admin.as_ref().map_or(address, |admin| admin.1))?;

        let (url, allows_anonymous) = (site.url.clone(), site.allows_anonymous);
        let (services, notifier) = parts::build(&settings, site, http).await?;
        // The other commands find the gateway by this file.
        let written = tokio::fs::write(settings.data.join("server.url"), format!("{admin_url}\n"));
        written.await.map_err(internal)?;

        let Services { access, registry, store, calls, rules, sinks, .. } = &services;
        access.load().await?;
        registry.load().await?;
        rules.reload().await?;
        sinks.set(&settings.sinks).await?;
        apply_settings(services.managers(), &settings).await?;
        calls.idempotency.restore(store).await?;
        Ok(Self {
            services: Arc::new(services),
            notifier: Arc::new(notifier),
            listener,
            admin_listener: admin.map(|admin| admin.0),
            url,
            local_url: Site::local_url(&settings, address)?,
            admin_url,
            allows_anonymous,
            settings,
        })
    }

    pub fn reloader(&self) -> Reloader {
        let (services, tls) = (Arc::clone(&self.services), self.listener.tls.clone());
        Reloader { services, tls, started_with: self.settings.clone() }
    }

    /// Opens the console signed in, once.
    pub fn sign_in_link(&self) -> Result<Url, Error> {
        let (mut link, code) =
            (self.admin_url.clone(), self.services.console_sessions.new_sign_in_code()?);
        link.set_fragment(Some(&format!("code={code}")));
        Ok(link)
    }

    /// A key for an agent that runs in this process. It is in no store, and ends with the gateway.
    pub fn temporary_key(&self, name: &str, rights: Rights) -> Result<String, Error> {
        self.services.access.temporary_key(name, rights)
    }

    async fn run(self, shutdown: BoxFuture<'static, ()>) {
        let Self { services, notifier, settings, listener, admin_listener, .. } = self;
        let stop = services.background.stop_on_drop();
        jobs::start(&services, notifier, &settings);
        let (closing, drain) = (CancellationToken::new(), listener.drain);
        let serve = |mut listener: Listener, serves| {
            listener.drain_expired = services.calls.drain_expired.clone();
            listener.trusted_proxies = services.site.proxies.clone();
            let router = Arc::new(Router::new(Arc::clone(&services), serves, &listener.draining));
            listener.serve(
                move |request, peer| Arc::clone(&router).answer(request, peer),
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
            Instant::now() + drain.min(Duration::from_hours(24))
        };
        let ((), (), deadline) = tokio::join!(calls, admin, signal);
        services.background.drain_calls(deadline).await;
        drop(stop);
        // Connections that outlasted the drain are being dropped, and their streams leave receipts.
        sleep(Duration::from_millis(20)).await;
        services.background.drain(Duration::from_secs(3)).await;
        services.monitor.store_repairs().await;
        services.telemetry.close().await;
        if let Err(error) = services.store.close().await {
            tracing::error!(%error, "the store did not close cleanly");
        }
    }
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
    listener.keep_alive = settings.keep_alive.0;
    listener.max_connections = OpenLimits::of_this_process(settings.max_open_calls).connections;
    listener.max_per_address = settings.max_connections_per_address.map(Into::into);
    Ok((listener, bound))
}

fn warn_if_grpc_is_left_out(settings: &Settings, site: &Site) {
    let bindings = &settings.card_bindings;
    if site.url.path() != "/" && (bindings.is_empty() || bindings.contains(&Binding::Grpc)) {
        tracing::warn!(
            "--public-url has the path {}, and a gRPC address cannot have one, so cards list gRPC \
             only for agents with a --host; use a URL without a path, or leave GRPC out of \
             --card-bindings",
            site.url.path()
        );
    }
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
