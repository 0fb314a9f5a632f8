//! Credentials and TLS settings, for a card and for the calls that follow.

use std::path::PathBuf;
use std::sync::Arc;

use attache_check::wire_log::WireLog;
use attache_protocol::card::{Card, Interface};
use attache_protocol::{AgentCard, ErrorKind, Scheme};
use attache_transport::internal::{Found, Http, Miss, Reference, look_for_card};
use attache_transport::{Call, Credential, Egress, Limits, Tls};
use bytes::Bytes;
use url::Url;

use super::logins::{Login, Slot, origins};
use crate::failure::{self, Failure};
use crate::input::{Secret, read_file};
use crate::output::Output;

pub(super) const GATEWAY_KEY: &str = "Attache-Key";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Access {
    /// A bearer token, or @FILE
    #[arg(long, value_name = "TOKEN")]
    pub(super) bearer: Option<Secret>,
    /// An API key or an attache gateway's key, or @FILE
    #[arg(long, value_name = "KEY")]
    pub(super) api_key: Option<Secret>,
    /// A header, or gRPC metadata, to send (repeatable)
    #[arg(long, value_name = "NAME:VALUE")]
    svc_param: Vec<String>,
    /// Trust the certificate authority in this PEM file too
    #[arg(long, value_name = "FILE")]
    pub(super) ca_cert: Option<PathBuf>,
    /// A certificate for mutual TLS
    #[arg(long, value_name = "FILE")]
    pub(super) client_cert: Option<PathBuf>,
    /// The key of --client-cert, unless that file holds it
    #[arg(long, value_name = "FILE")]
    pub(super) client_key: Option<PathBuf>,
    /// Accept any TLS certificate; for development only
    #[arg(long)]
    pub(super) insecure: bool,
}

impl Access {
    pub(crate) fn http(&self, egress: Egress) -> Result<Http, Failure> {
        let mut tls = Tls::default();
        if let Some(file) = &self.ca_cert {
            tls = tls.with_authority(&read_file(file)?)?;
        }
        match (&self.client_cert, &self.client_key) {
            (Some(certificate), key) => {
                let key = key.as_ref().unwrap_or(certificate);
                tls = tls.with_identity(&read_file(certificate)?, &read_file(key)?)?;
            }
            (None, Some(_)) => return Err(Failure::usage("--client-key needs --client-cert")),
            (None, None) => {}
        }
        let tls = if self.insecure { tls.without_verification() } else { tls };
        Ok(Http::new(egress.proxy_from_env(), tls))
    }

    /// For a card and for calls. Requests for tokens use [`Self::http`], and so are never logged.
    pub(super) fn logged_http(&self, log: Option<&WireLog>) -> Result<Http, Failure> {
        let http = self.http(Egress::default())?;
        Ok(match log {
            Some(log) => http.observed_by(Arc::new(log.clone())),
            None => http,
        })
    }

    /// The credentials, in the places that `card` names.
    pub(crate) fn call(&self, card: &AgentCard) -> Result<Call, Failure> {
        let mut call = Call::default();
        for parameter in &self.svc_param {
            let (name, value) = parameter
                .split_once(':')
                .ok_or_else(|| Failure::usage("--svc-param must be NAME:VALUE"))?;
            call = call.with_header(name.trim(), value.trim())?;
        }
        if let Some(token) = &self.bearer {
            call = call.with_credential(&Credential::Bearer(token.expose().into()), card)?;
        }
        let Some(key) = self.api_key.as_ref().map(Secret::expose) else { return Ok(call) };
        let schemes = || card.security_schemes.values().filter_map(|entry| entry.scheme.as_ref());
        let is_gateway_key = |scheme: &Scheme| matches!(scheme, Scheme::ApiKey(place) if place.name.eq_ignore_ascii_case(GATEWAY_KEY));
        let as_key = Credential::ApiKey(key.into());
        Ok(if schemes().any(is_gateway_key) {
            call.with_header(GATEWAY_KEY, key)
        } else if schemes().any(|scheme| matches!(scheme, Scheme::ApiKey(_))) {
            call.with_credential(&as_key, card)
        } else if self.bearer.is_none() && schemes().any(|s| matches!(s, Scheme::HttpAuth(_))) {
            call.with_credential(&Credential::Bearer(key.into()), card)
        } else {
            // No card says where it goes, and a gateway's card may itself need the key.
            call.with_header(GATEWAY_KEY, key)?.with_credential(&as_key, card)
        }?)
    }

    /// [`Self::call`] with the token of `auth login`, if it was given for all of `interfaces`.
    pub(crate) async fn call_with_login(
        &self,
        source: Option<&Url>,
        card: Option<&Card>,
        interfaces: &[Interface],
        out: Output,
    ) -> Result<Call, Failure> {
        let call = self.call(card.map_or(&AgentCard::default(), Card::model))?;
        let login = self.login_for(Slot::of(source, card).as_ref(), interfaces, out).await?;
        login.iter().try_fold(call, |call, login| login.attach(call))
    }

    /// [`Self::login`], unless its token would go to an address that it was not given for.
    pub(super) async fn login_for(
        &self,
        slot: Option<&Slot>,
        interfaces: &[Interface],
        out: Output,
    ) -> Result<Option<Login>, Failure> {
        let login = self.login(slot).await?;
        if login.iter().all(|login| origins(interfaces).all(|to| login.may_go_to(&to))) {
            return Ok(login);
        }
        out.note("Warning: the login is not used, since this call may go to an address that the card did not name then");
        Ok(None)
    }

    /// Whether a printed command has to leave a credential out.
    pub(crate) fn has_unprintable(&self) -> bool {
        let mut secrets = self.bearer.iter().chain(&self.api_key);
        !self.svc_param.is_empty() || secrets.any(|secret| secret.file_argument().is_none())
    }

    pub(crate) fn warn(&self, out: Output) {
        if self.insecure {
            out.note("Warning: --insecure lets anyone on the path read and change these calls");
        }
    }

    pub(crate) async fn find(&self, reference: &str, out: Output) -> Result<Found, Failure> {
        self.look(reference, None, out).await?.map_err(|(failure, _)| failure)
    }

    /// Whatever stands in the card's place, be it a card or not.
    pub(crate) async fn document(&self, reference: &str, out: Output) -> Result<Bytes, Failure> {
        match self.look(reference, None, out).await? {
            Ok(found) => Ok(found.card.bytes().clone()),
            Err((_, document)) => Ok(document),
        }
    }

    /// The inner error is for a document that is no card.
    pub(super) async fn look(
        &self,
        reference: &str,
        log: Option<&WireLog>,
        out: Output,
    ) -> Result<Result<Found, (Failure, Bytes)>, Failure> {
        self.warn(out);
        let (http, call) = (self.logged_http(log)?, self.call(&AgentCard::default())?);
        let reference = reference.parse()?;
        let slot = match &reference {
            Reference::Url(url) => Slot::of(Some(url), None),
            Reference::File(_) => None,
        };
        // Most cards are public, so a login that has lapsed matters only if this one is not.
        let login = self.login(slot.as_ref()).await;
        let call = login.iter().flatten().try_fold(call, |call, login| login.attach(call))?;
        let found = match look_for_card(&http, &reference, &call, &Limits::default()).await {
            Err(Miss { error, document: Some(document) }) => {
                return Ok(Err((error.into(), document)));
            }
            found => found.map_err(|miss| miss.error),
        };
        match (found, login) {
            (Ok(found), _) => Ok(Ok(found)),
            (Err(error), Err(lapsed)) if error.kind() == ErrorKind::Unauthenticated => Err(lapsed),
            (Err(error), Ok(Some(_))) => Err(refused(slot.as_ref(), error.into()).await),
            (Err(error), _) => Err(self.explain(error.into())),
        }
    }

    /// What `auth login` keeps in `slot`, unless a flag has taken the place of its token.
    pub(super) async fn login(&self, slot: Option<&Slot>) -> Result<Option<Login>, Failure> {
        let Some(slot) = slot else { return Ok(None) };
        let again = |failure: Failure| {
            let origin = &slot.origin;
            failure.hint(format!("`attache auth login` or `logout` replaces the login to {origin}"))
        };
        let is_wanted = |login: &Login| match (&self.bearer, &self.api_key) {
            (None, None) => true,
            // With `--forward-auth`, the gateway and its agent each want their own.
            (Some(_), None) => login.client.is_for_gateway(),
            (_, Some(_)) => self.bearer.is_none() && !login.client.is_for_gateway(),
        };
        if !slot.read().map_err(again)?.as_ref().is_some_and(is_wanted) {
            return Ok(None);
        }
        slot.fresh(&self.http(Egress::default())?).await.map_err(again)
    }

    pub(crate) fn explain(&self, failure: Failure) -> Failure {
        let gave_none = self.bearer.is_none()
            && self.api_key.is_none()
            && self.client_cert.is_none()
            && self.svc_param.is_empty();
        match failure.code {
            failure::AUTH_FAILED if gave_none && failure.hint.is_none() => {
                Failure { code: failure::CREDENTIALS_MISSING, ..failure }.hint(
                    "give a credential with --bearer or --api-key, or use `attache auth login`",
                )
            }
            failure::AUTH_FAILED if failure.hint.is_none() => failure.hint(
                "check the credential; a gateway takes a key from `attache key create`, not an operator's token",
            ),
            _ if failure.a2a_code.is_some() && failure.hint.is_none() => {
                failure.hint("--debug shows the request and the agent's own answer")
            }
            _ => failure,
        }
    }
}

/// `failure`, of a request that carried the token in `slot`.
pub(super) async fn refused(slot: Option<&Slot>, failure: Failure) -> Failure {
    let Some(slot) = slot.filter(|_| failure.code == failure::AUTH_FAILED) else { return failure };
    let hint = "the next command will renew the token; if that fails too, use `attache auth login`";
    slot.expire().await.err().unwrap_or_else(|| failure.hint(hint))
}
