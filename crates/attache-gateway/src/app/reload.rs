//! Checks settings without a gateway, and gives a running one new settings.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use attache_protocol::Error;
use attache_transport::Tls;
use attache_transport::internal::{Http, ServerTls};

use super::server_tls;
use crate::access::Access;
use crate::ingress::Services;
use crate::manage::{apply_settings, check_declared, check_hosts};
use crate::rules::check_rules;
use crate::settings::{Policy, Settings, Site, needing_restart};
use crate::vault::Vault;

/// Finds the mistakes that need no connection and no store.
pub fn check_settings(settings: &Settings) -> Result<(), Error> {
    settings.rules.iter().try_for_each(check_rules)?;
    settings.policy.iter().try_for_each(Policy::check_lists)?;
    check_hosts(&settings.agents)?;
    let http = Http::new(settings.egress()?, Tls::default());
    super::parts::identity_providers(settings, &http, None)?;
    crate::search::Embedder::new(settings, &http)?;
    settings.teams.keys().try_for_each(|name| crate::settings::check_name(name))?;
    settings.secret_key.iter().try_for_each(|key| Vault::new(key).map(drop))?;
    settings.admin_token.iter().try_for_each(|token| Access::check_admin_token(token))?;
    Site::new(settings, SocketAddr::from((Ipv4Addr::LOCALHOST, 1)))?;
    server_tls(settings).map(drop)
}

/// A handle to a running gateway.
pub struct Reloader {
    pub(super) services: Arc<Services>,
    pub(super) tls: Option<ServerTls>,
    pub(super) started_with: Settings,
}

impl Reloader {
    /// Applies agents, keys, the policy, rules, sinks and the certificate. A mistake in them changes
    /// nothing. Returns the other settings that differ from those of the start.
    pub async fn reload(&self, settings: &Settings) -> Result<Vec<String>, Error> {
        check_settings(settings)?;
        let tls = server_tls(settings)?;
        check_declared(self.services.managers(), settings).await?;
        if let Some((in_use, new)) = self.tls.as_ref().zip(tls) {
            in_use.replace_with(&new);
        }
        self.services.sinks.set(&settings.sinks).await?;
        apply_settings(self.services.managers(), settings).await?;
        Ok(needing_restart(&self.started_with, settings))
    }
}
