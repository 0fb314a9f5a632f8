//! What every kind of backend needs in order to reach its peer: sockets, and OAuth tokens.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::Http;

use super::Backends;
use super::logins::Login;
use super::secrets::without_secrets;
use super::tokens::TokenCache;
use crate::registry::Entry;
use crate::settings::{AgentSpec, Disclosure, Secret};

pub(crate) struct Connection {
    pub(crate) http: Http,
    /// For public and for extended callers, where the credential is an OAuth token.
    tokens: [Option<Arc<TokenCache>>; 2],
}

impl Connection {
    pub(super) fn new(spec: &AgentSpec, http: Http, backends: &Backends) -> Self {
        let cache = |level| {
            let Secret::OAuth { client, refresh_token } = spec.secret(level)? else { return None };
            let Backends { store, vault, background, .. } = backends.clone();
            let login = refresh_token.as_ref().map(|first| Login::new(first, store, vault));
            Some(Arc::new(TokenCache::new((**client).clone(), http.clone(), login, background)))
        };
        let public = cache(Disclosure::Public);
        let extended = match spec.secret(Disclosure::Extended) {
            Some(_) => cache(Disclosure::Extended),
            None => public.clone(),
        };
        Self { tokens: [public, extended], http }
    }

    pub(crate) fn tokens(&self, level: Disclosure) -> Option<&Arc<TokenCache>> {
        self.tokens[usize::from(level == Disclosure::Extended)].as_ref()
    }

    /// Takes the gateway's credentials out of an error. Peers repeat what they were sent.
    pub(super) fn hide_secrets(&self, spec: &AgentSpec, error: Error) -> Error {
        let tokens = self.tokens.iter().flatten();
        without_secrets(tokens.fold(error, |error, tokens| tokens.hide_token(error)), spec)
    }

    /// An error as a caller may see it: without secrets, and clear about whose credential failed.
    pub(crate) fn sanitize_error(&self, entry: &Entry, error: Error) -> Error {
        let (name, spec) = (&entry.name, &entry.spec);
        // The cause names the operator's own servers, so it goes only to the log and the evidence.
        if error.kind() == ErrorKind::GatewayCredential && error.received_as().is_none() {
            let message = format!(
                "the gateway has no credential that the agent takes; the caller is not at fault: an operator can see why with `attache agent refresh {name}`"
            );
            return Error::new(ErrorKind::GatewayCredential, message);
        }
        if spec.forwards()
            || !matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::PermissionDenied)
        {
            return self.hide_secrets(spec, error);
        }
        let what = if spec.has_credential() {
            "refused the gateway's own credential"
        } else {
            "wants a credential, and the gateway has none for it"
        };
        let message = format!(
            "the agent {what}; the caller is not at fault: an operator can mend it with `attache agent update {name}`"
        );
        error.restated(ErrorKind::GatewayCredential, message)
    }
}
