//! Calls a remote agent in whichever dialect its card offers.

mod discover;
mod request;
mod response;
mod select;

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::card::{Card, Interface};
use attache_protocol::codec;
use attache_protocol::{AgentCard, Binding, Error, ErrorKind, Request, Version};
use http::header::LOCATION;

pub use discover::{Found, Miss, Reference, find_card, look_for_card};
pub use request::Target;
pub use select::choose_interfaces;

use crate::agent::{Relay, Reply};
use crate::egress::{AnswerBody, Http, SendError};
use crate::{Call, Credential, Egress, Limits, Tls};

/// How a [`Client`] finds and calls its agent. Start from the default and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// Sent with the request for the card, and with every call.
    pub credential: Option<Credential>,
    /// Bindings to try first, in this order. The card's order decides among the rest.
    pub bindings: Vec<Binding>,
    /// Speak only this version. Unset, 1.0 is preferred and 0.3 accepted.
    pub version: Option<Version>,
    /// The address to call in place of the card's. An origin alone keeps the card's paths.
    pub endpoint: Option<String>,
    /// The longest wait for an answer, or for a stream's next sign of life: 15 minutes unless changed.
    pub timeout: Duration,
    pub limits: Limits,
    pub egress: Egress,
    pub tls: Tls,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            credential: None,
            bindings: Vec::new(),
            version: None,
            endpoint: None,
            timeout: Duration::from_mins(15),
            limits: Limits::default(),
            egress: Egress::default(),
            tls: Tls::default(),
        }
    }
}

/// A remote agent, called through the methods of [`crate::Agent`]. Clones share connections.
///
/// A call moves on to the card's next interface only when no connection could be made, so no
/// agent ever gets a message twice.
#[derive(Clone)]
pub struct Client {
    card: Arc<AgentCard>,
    targets: Arc<[Target]>,
    http: Http,
    /// Carries the credential.
    base: Arc<Call>,
    pub(crate) timeout: Duration,
    limits: Limits,
}

impl Client {
    /// Finds the card of `reference`: a host, a base URL, the URL of a card, or a file.
    pub async fn connect(reference: &str, options: &ClientOptions) -> Result<Self, Error> {
        let http = Http::new(options.egress.clone(), options.tls.clone());
        let found = find_card(
            &http,
            &reference.parse()?,
            &options.base_call(&AgentCard::default())?,
            &options.limits,
        )
        .await?;
        let interfaces = choose_interfaces(&found.card, found.url.as_ref(), options)?;
        Self::assemble(Arc::new(found.card.model().clone()), &interfaces, http, options)
    }

    /// A client for a card that is already at hand.
    pub fn from_card(card: &Card, options: &ClientOptions) -> Result<Self, Error> {
        let http = Http::new(options.egress.clone(), options.tls.clone());
        Self::assemble(
            Arc::new(card.model().clone()),
            &choose_interfaces(card, None, options)?,
            http,
            options,
        )
    }

    /// The agent's public card, in 1.0 terms.
    pub fn card(&self) -> &AgentCard {
        &self.card
    }

    /// The interfaces that calls try, in order.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.targets.iter().map(|target| &target.interface)
    }

    /// A client of exactly these interfaces, over connections that may be shared.
    #[doc(hidden)]
    pub fn assemble(
        card: Arc<AgentCard>,
        interfaces: &[Interface],
        http: Http,
        options: &ClientOptions,
    ) -> Result<Self, Error> {
        Ok(Self {
            targets: interfaces.iter().map(Target::new).collect::<Result<_, _>>()?,
            base: Arc::new(options.base_call(&card)?),
            // Far enough to mean "never", near enough that a deadline cannot overflow.
            timeout: options.timeout.min(Duration::from_hours(24 * 365)),
            limits: options.limits,
            card,
            http,
        })
    }

    async fn call_first_reachable(
        &self,
        call: &Call,
        mut request: Box<Request>,
    ) -> Result<Reply, Error> {
        let mut first_failure = None;
        for target in self.targets.iter() {
            request.set_tenant(target.interface.tenant.as_deref().unwrap_or_default());
            let (dialect, operation) = (target.interface.dialect(), request.operation());
            call.notes().upstream = Some(dialect);
            let sent = self.send(target, call, &request).await;
            if let Err(SendError { error, unsent: true }) = sent {
                first_failure.get_or_insert(error);
                continue;
            }
            codec::request_losses(dialect, &request, &mut call.notes().losses);
            // A large request need not be held while its answer is read.
            drop(request);
            let reading = response::Reading {
                dialect,
                operation,
                call: call.notes_only(),
                limits: self.limits,
                timeout: self.timeout,
            };
            return reading.reply(sent.map_err(|failure| failure.error)?).await;
        }
        call.notes().upstream = None;
        let cause = first_failure.as_ref().map_or("it has no interface", Error::message);
        Err(Error::new(ErrorKind::Unavailable, format!("the agent could not be reached: {cause}")))
    }

    /// Follows one 307 or 308 within the origin, with which servers mend a missing or extra slash.
    async fn send(
        &self,
        target: &Target,
        call: &Call,
        request: &Request,
    ) -> Result<http::Response<AnswerBody>, SendError> {
        let build = || {
            let built = target.request(request, [&self.base, call]);
            built.map_err(|error| SendError { error, unsent: false })
        };
        let response = self.http.start_call(build()?).await?;
        let location = response
            .headers()
            .get(LOCATION)
            .filter(|_| matches!(response.status().as_u16(), 307 | 308));
        let Some(uri) = location.and_then(|location| target.same_origin(location.to_str().ok()?))
        else {
            return Ok(response);
        };
        let mut redirected = build()?;
        *redirected.uri_mut() = uri;
        self.http.start_call(redirected).await
    }
}

impl ClientOptions {
    fn base_call(&self, card: &AgentCard) -> Result<Call, Error> {
        match &self.credential {
            Some(credential) => Call::default().with_credential(credential, card),
            None => Ok(Call::default()),
        }
    }
}

impl Relay for Client {
    async fn relay(&self, call: &Call, request: Request) -> Result<Reply, Error> {
        // Boxed, since each layer of futures would otherwise keep two copies of it.
        let request = Box::new(request);
        request.validate()?;
        let answer = tokio::time::timeout(self.timeout, self.call_first_reachable(call, request));
        match answer.await.unwrap_or_else(|_| Err(response::timed_out(self.timeout)))? {
            Reply::Stream(events) => events.started().await.map(Reply::Stream),
            whole => Ok(whole),
        }
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("agent", &self.card.name).finish_non_exhaustive()
    }
}
