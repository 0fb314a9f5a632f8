//! Builds the parts of a gateway from its settings, and hands each what it needs.

use std::path::PathBuf;
use std::sync::Arc;

use attache_protocol::Error;
use attache_store::Store;
use attache_transport::internal::Http;
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Capacity, ConsoleSessions, Issuer, OPERATOR_PREFIX, Provider};
use crate::backend::{Backends, IdentitySigner};
use crate::background::Background;
use crate::call::{AgentResolver, Calls, Chains, ClaimStore, Receipts, Tokens};
use crate::ingress::Services;
use crate::manage::{AgentManager, KeyManager};
use crate::monitor::{Conformance, Monitor};
use crate::problem::internal;
use crate::registry::{Cards, Registry};
use crate::response::{LinkGuard, Responses};
use crate::rules::Rules;
use crate::search::{Embedder, Search};
use crate::settings::{Oidc, OpenLimits, Settings, Site, make_folder};
use crate::signer::Signer;
use crate::tasks::{Feeds, IdempotencyCache, NamedTasks, Notifier, Tasks, Webhooks, outbox_bounds};
use crate::telemetry::{Sinks, Telemetry};
use crate::vault::secret_file;

/// `http` has the gateway's egress policy. The parts are made from the bottom up.
pub(super) async fn build(
    settings: &Settings,
    site: Site,
    http: Http,
) -> Result<(Services, Notifier), Error> {
    let (issuers, provider) =
        identity_providers(settings, &http, Some(format!("{}mcp", site.url)))?;
    make_folder(&settings.data).await?;
    let store = open_store(settings).await?;
    let secret = async |given: &Option<String>, file: PathBuf, prefix: &'static str| match given {
        Some(secret) => Ok(secret.clone()),
        None => tokio::task::spawn_blocking(move || secret_file(&file, prefix))
            .await
            .map_err(internal)?,
    };
    let secret_key = secret(&settings.secret_key, settings.data.join("secret.key"), "").await?;
    let vault = super::secret_key::open_vault(&store, &secret_key).await?;
    let admin_token =
        secret(&settings.admin_token, settings.data.join("admin.token"), OPERATOR_PREFIX).await?;
    let signer = Arc::new(Signer::open(store.clone(), vault.clone()).await?);

    let (site, background, egress) = (Arc::new(site), Background::default(), http.egress().clone());
    let telemetry = Arc::new(Telemetry::new(settings, store.clone())?);
    let registry = Arc::new(Registry::new(settings, store.clone(), vault.clone(), egress.clone()));
    let identities = Arc::new(IdentitySigner {
        signer: Arc::clone(&signer),
        issuer: site.url.as_str().trim_end_matches('/').into(),
    });
    let cards = Arc::new(Cards {
        registry: Arc::clone(&registry),
        site: Arc::clone(&site),
        signer,
        bindings: settings.card_bindings.clone(),
        issuer_url: issuers.first().map(|issuer| issuer.discovery_url()),
    });
    let access = Arc::new(Access::new(store.clone(), &admin_token, issuers, &site)?);
    let limits = settings.limits();
    let backends = Backends {
        store: store.clone(),
        vault: vault.clone(),
        background: background.clone(),
        identities,
        limits,
    };
    let monitor = Arc::new(Monitor::new(settings, Arc::clone(&registry), backends.clone()));
    let conformance = Arc::new(Conformance {
        registry: Arc::clone(&registry),
        backends: backends.clone(),
        store: store.clone(),
        vault: vault.clone(),
        interval: settings.check_interval.0,
    });
    let sinks = Sinks::new(store.clone(), egress.clone(), background.clone());
    let rules =
        Arc::new(Rules::new(store.clone(), egress.clone(), settings.temporary_rules.clone()));
    let responses = Arc::new(Responses {
        rules: Arc::clone(&rules),
        store: store.clone(),
        registry: Arc::clone(&registry),
        links: LinkGuard::new(&settings.file_hosts),
        background: background.clone(),
    });
    let search = Arc::new(Search::new(Arc::clone(&registry), Embedder::new(settings, &http)?));
    let webhooks = Arc::new(Webhooks::new(store.clone(), vault.clone()));
    let tasks = Arc::new(Tasks {
        store: store.clone(),
        access: Arc::clone(&access),
        capacity: Capacity::new(OpenLimits::of_this_process(settings.max_open_calls).calls),
        backends: backends.clone(),
        responses,
        feeds: Feeds::default(),
        named: NamedTasks { store: store.clone(), vault: vault.clone() },
        webhooks: Arc::clone(&webhooks),
        vault: vault.clone(),
        background: background.clone(),
    });
    let notifier = Notifier {
        tasks: Arc::clone(&tasks),
        registry: Arc::clone(&registry),
        telemetry: Arc::clone(&telemetry),
        http,
        follow_for: settings.follow_for,
        give_up_after: settings.push_give_up,
        bounds: outbox_bounds(settings.push_backlog),
    };
    let agents = AgentManager {
        store: store.clone(),
        registry: Arc::clone(&registry),
        backends,
        monitor: Arc::clone(&monitor),
        conformance: Arc::clone(&conformance),
        site: Arc::clone(&site),
    };
    let keys = KeyManager {
        store: store.clone(),
        access: Arc::clone(&access),
        registry: Arc::clone(&registry),
        webhooks,
    };
    let receipts = Receipts {
        store: store.clone(),
        registry: Arc::clone(&registry),
        telemetry: Arc::clone(&telemetry),
        background: background.clone(),
    };
    let calls = Arc::new(Calls {
        agents: AgentResolver {
            registry: Arc::clone(&registry),
            monitor: Arc::clone(&monitor),
            store: store.clone(),
        },
        chains: Chains {
            tokens: Tokens::new(&secret_key)?,
            claims: ClaimStore::new(store.clone(), vault.clone()),
            store: store.clone(),
            vault: vault.clone(),
            registry: Arc::clone(&registry),
            access: Arc::clone(&access),
        },
        tasks,
        idempotency: IdempotencyCache::new(settings.retry_window.0, &store, &vault),
        receipts: Arc::new(receipts),
        cards: Arc::clone(&cards),
        egress,
        drain_expired: CancellationToken::new(),
    });
    let (console_sessions, data) =
        (ConsoleSessions::new(Arc::clone(&access)), settings.data.clone());
    let services = Services {
        calls,
        agents,
        keys,
        monitor,
        conformance,
        access,
        console_sessions,
        provider,
        registry,
        search,
        rules,
        cards,
        telemetry,
        sinks,
        store,
        site,
        limits,
        data,
        background,
    };
    Ok((services, notifier))
}

/// Those of callers, and that of operators. Making them contacts none.
pub(super) fn identity_providers(
    settings: &Settings,
    http: &Http,
    resource: Option<String>,
) -> Result<(Vec<Arc<Issuer>>, Option<Provider>), Error> {
    Oidc::check_all(&settings.oidc)?;
    let issuer = |oidc: &Oidc| {
        let mut oidc = oidc.clone();
        oidc.resource.clone_from(&resource);
        Issuer::new(&oidc, http)
    };
    let issuers = settings.oidc.iter().map(issuer).collect::<Result<_, _>>()?;
    Ok((issuers, settings.sign_in.as_ref().map(|it| Provider::new(it, http)).transpose()?))
}

async fn open_store(settings: &Settings) -> Result<Store, Error> {
    let options = attache_store::Options {
        data: settings.data.clone(),
        database_url: settings.database_url.clone(),
        sync_each_answer: settings.sync_each_answer,
    };
    Store::open(options).await.map_err(internal)
}
