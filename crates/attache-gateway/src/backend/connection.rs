//! What every kind of backend needs in order to reach its peer: sockets, and OAuth tokens.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use attache_transport::Call;
use attache_transport::internal::{Failure, Http};
use http::HeaderName;

use super::exchange::TokenExchange;
use super::logins::Login;
use super::principal::{IDENTITY_HEADER, IdentitySigner};
use super::secrets::{hide, without_secrets};
use super::tokens::TokenCache;
use super::{Backends, Target};
use crate::registry::Entry;
use crate::settings::{AgentSpec, Disclosure, Secret};

pub(crate) struct Connection {
    pub(crate) http: Http,
    /// For public and for extended callers, where the credential is an OAuth token.
    tokens: [Option<Arc<TokenCache>>; 2],
    exchange: Option<TokenExchange>,
    /// Set if the peer is told who is asking.
    identities: Option<Arc<IdentitySigner>>,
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
        Self {
            tokens: [public, extended],
            exchange: spec
                .exchange()
                .map(|client| TokenExchange::new(client.clone(), http.clone())),
            identities: spec.identity.then(|| Arc::clone(&backends.identities)),
            http,
        }
    }

    /// Whether calls need [`Connection::with_callers_tokens`].
    pub(super) fn makes_tokens_for_callers(&self) -> bool {
        self.exchange.is_some() || self.identities.is_some()
    }

    /// The target's call, with the caller's identity and the token that was traded for its own.
    pub(super) async fn with_callers_tokens(&self, target: Target<'_>) -> Result<Call, Failure> {
        let mut call = target.call.clone();
        if let Some(exchange) = &self.exchange {
            let token = exchange.token(target).await.map_err(Failure::NotSent)?;
            call = call
                .with_header("authorization", &format!("Bearer {token}"))
                .map_err(Failure::NotSent)?;
        }
        if let Some(identities) = &self.identities {
            let jwt = identities.sign(target).map_err(Failure::NotSent)?;
            // Not marked as sensitive, since that would make it one of the caller's own credentials.
            call.outgoing()
                .0
                .extend(jwt.parse().map(|jwt| (HeaderName::from_static(IDENTITY_HEADER), jwt)));
        }
        Ok(call)
    }

    /// Takes those tokens out of the peer's error, and forgets a traded one that it has refused.
    pub(super) fn without_callers_tokens(&self, target: Target<'_>, error: Error) -> Error {
        if let Some(exchange) =
            self.exchange.as_ref().filter(|_| error.kind() == ErrorKind::Unauthenticated)
        {
            exchange.forget(target);
        }
        let sent = |name| target.call.to_send().0.get(name)?.to_str().ok();
        let traded =
            self.exchange.as_ref().and_then(|_| sent("authorization")?.strip_prefix("Bearer "));
        hide(error, &Vec::from_iter(traded.into_iter().chain(sent(IDENTITY_HEADER))))
    }

    pub(crate) fn tokens(&self, level: Disclosure) -> Option<&Arc<TokenCache>> {
        self.tokens[usize::from(level == Disclosure::Extended)].as_ref()
    }

    /// Takes the gateway's credentials out of an error. Peers repeat what they were sent.
    pub(crate) fn hide_secrets(&self, spec: &AgentSpec, error: Error) -> Error {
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
        if spec.judges_callers()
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
