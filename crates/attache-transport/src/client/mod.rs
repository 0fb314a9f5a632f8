//! Calls a remote agent in whichever dialect its card offers.
//!
//! `discover` finds the card and `select` orders its interfaces. For each call, `request` builds
//! the HTTP request, `crate::egress` sends it, and `response` reads the answer. `workarounds` tries
//! again after the refusals that known agents give by mistake.

mod discover;
mod request;
mod response;
mod select;
mod workarounds;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use attache_protocol::card::{Card, Interface};
use attache_protocol::codec;
use attache_protocol::{AgentCard, Binding, Dialect, Error, ErrorKind, Request, Version};
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::body::Body as _;

pub use discover::{Found, Miss, Reference, find_card, look_for_card};
pub use request::Target;
pub use select::{choose_interfaces, in_other_version, with_implied_tls};
pub use workarounds::is_read;
pub use workarounds::{refuses_version, task_has_ended};

use crate::agent::{Relay, Reply};
use crate::egress::redirect::{Hop, Policy};
use crate::egress::{AnswerBody, Http, SendError, to_uri};
use crate::failure::Failure;
use crate::repair::Purpose;
use crate::{Call, Credential, Egress, Limits, Tls};

/// A request is kept in case it is refused and must be sent another way. An answer larger than
/// this is not an error, so the request is freed before it is read.
const MAX_ERROR_BYTES: u64 = 64 << 10;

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
    /// The largest and most deeply nested answers to accept.
    pub limits: Limits,
    /// Which addresses may be connected to, and through which proxy.
    pub egress: Egress,
    /// Which certificate authorities to trust, and the client's own certificate.
    pub tls: Tls,
    /// Its headers are sent wherever the credential is.
    #[doc(hidden)]
    pub base: Call,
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
            base: Call::default(),
        }
    }
}

/// A remote agent, called through the methods of [`crate::Agent`]. Clones share connections.
///
/// A call moves on to the card's next interface only when the request was certainly not taken, so no
/// agent ever gets a message twice. Faults in an answer that have only one reading are corrected,
/// and [`Call::repairs`] names them.
#[derive(Clone)]
pub struct Client {
    card: Arc<AgentCard>,
    targets: Arc<[Target]>,
    other_version: Option<Arc<OtherVersion>>,
    http: Http,
    /// Carries the credential.
    base: Arc<Call>,
    pub(crate) timeout: Duration,
    limits: Limits,
}

/// The card's addresses at the version that it does not name.
struct OtherVersion {
    targets: Vec<Target>,
    is_in_use: AtomicBool,
}

impl Client {
    /// Finds the card of `reference`: a host, a base URL, the URL of a card, or a file.
    ///
    /// If the agent refuses the one version that its card names and speaks the other, calls move to that.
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
        Self::assemble(Arc::new(found.card.model().clone()), &interfaces, http, options)?
            .or_other_version(options)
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
        self.targets().iter().map(|target| &target.interface)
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
            // Capped at a year, so that adding it to the present time cannot overflow.
            timeout: options.timeout.min(Duration::from_hours(24 * 365)),
            limits: options.limits,
            other_version: None,
            card,
            http,
        })
    }

    /// Lets calls move to the other version if the agent turns out to speak only that.
    #[doc(hidden)]
    pub fn or_other_version(mut self, options: &ClientOptions) -> Result<Self, Error> {
        let versions: Vec<_> = self.interfaces().map(|interface| interface.version).collect();
        if options.version.is_none() && versions.windows(2).all(|pair| pair[0] == pair[1]) {
            let others = self.interfaces().map(|one| Target::new(&in_other_version(one)));
            let targets = others.collect::<Result<_, _>>()?;
            self.other_version = Some(Arc::new(OtherVersion { targets, is_in_use: false.into() }));
        }
        Ok(self)
    }

    /// Whether the agent was found to speak another version than its card names.
    #[doc(hidden)]
    pub fn has_switched_version(&self) -> bool {
        self.other_version.as_ref().is_some_and(|other| other.is_in_use.load(Ordering::Relaxed))
    }

    fn targets(&self) -> &[Target] {
        match &self.other_version {
            Some(other) if self.has_switched_version() => &other.targets,
            _ => &self.targets,
        }
    }

    /// Makes a call. Its failure says whether the agent may have acted on it.
    #[doc(hidden)]
    pub async fn call(&self, call: &Call, request: Box<Request>) -> Result<Reply, Failure> {
        request.validate().map_err(Failure::NotSent)?;
        let mut request = Some(request);
        let (request, refusal) =
            match (self.exchange(self.targets(), call, &mut request).await, request) {
                (Err(Failure::Refused(error)), Some(request)) => (request, error),
                (outcome, _) => return outcome,
            };
        Box::pin(self.after_refusal(call, request, refusal)).await
    }

    /// One request and its answer, within the time-out. `request` is left in place after a refusal.
    async fn exchange(
        &self,
        targets: &[Target],
        call: &Call,
        request: &mut Option<Box<Request>>,
    ) -> Result<Reply, Failure> {
        let answer =
            tokio::time::timeout(self.timeout, self.first_reachable(targets, call, request));
        let late = |_| Err(Failure::MaybeApplied(response::timed_out(self.timeout)));
        let events = match answer.await.unwrap_or_else(late) {
            Ok(Reply::Stream(events)) => events,
            other => return other,
        };
        events.started().await.map(Reply::Stream).map_err(Failure::after_sending)
    }

    async fn first_reachable(
        &self,
        targets: &[Target],
        call: &Call,
        slot: &mut Option<Box<Request>>,
    ) -> Result<Reply, Failure> {
        let (mut first_failure, previous_dialect) = (None, call.dialect_used());
        for target in targets {
            let Some(request) = slot else { break };
            request.set_tenant(target.interface.tenant.as_deref().unwrap_or_default());
            let dialect = target.interface.dialect();
            let is_rpc = dialect.binding == Binding::JsonRpc;
            let rpc_id = if is_rpc { self.http.next_rpc_id() } else { 0 };
            let owner = call.notes().owner.filter(|_| dialect.binding == Binding::HttpJson);
            let build = || {
                let mut built = target.request_with_id(rpc_id, request, [&self.base, call])?;
                owner.map(|owner| built.extensions_mut().insert(owner));
                Ok::<_, Error>(built)
            };
            let first = build().map_err(|error| {
                call.notes().upstream = previous_dialect;
                Failure::NotSent(error)
            })?;
            note_request(call, dialect, request, first.body());
            let sent = match self.send(is_read(request.operation()), first, build).await {
                Err(SendError { error, fate }) if fate.is_unsent() => {
                    first_failure.get_or_insert(error);
                    continue;
                }
                sent => sent,
            };
            codec::request_losses(dialect, request, &mut call.notes().losses);
            let response = sent.map_err(|failure| Failure::MaybeApplied(failure.error))?;
            let reader = response::ResponseReader {
                dialect,
                rpc_id,
                lacks_id: Default::default(),
                task_id: match &**request {
                    _ if dialect.binding != Binding::HttpJson => None,
                    Request::GetTask(get) => Some(get.id.as_str().into()),
                    Request::CancelTask(cancel) => Some(cancel.id.as_str().into()),
                    _ => None,
                },
                operation: request.operation(),
                purpose: match (request.send(), request.task_id()) {
                    (None, _) => Purpose::Subscription,
                    (Some(_), Some(_)) => Purpose::FollowUp,
                    (Some(_), None) => Purpose::NewMessage,
                },
                call: call.notes_only(),
                limits: self.limits,
                timeout: self.timeout,
            };
            slot.take_if(|_| response.body().size_hint().lower() > MAX_ERROR_BYTES);
            let status = response.status().as_u16();
            return reader.reply(response).await.map_err(|error| Failure::in_answer(status, error));
        }
        call.notes().upstream = previous_dialect;
        let cause = first_failure.as_ref().map_or("it has no interface", Error::message);
        let message = format!("the agent could not be reached: {cause}");
        Err(Failure::NotSent(Error::new(ErrorKind::Unavailable, message)))
    }

    /// Sends `first`. If the agent redirects it, or it must be repeated, `build` makes it again.
    async fn send(
        &self,
        is_read: bool,
        first: http::Request<Full<Bytes>>,
        build: impl Fn() -> Result<http::Request<Full<Bytes>>, Error>,
    ) -> Result<http::Response<AnswerBody>, SendError> {
        let start = first.uri().clone();
        let (mut first, build) = (Some(first), &build);
        let send = |hop: Option<&Hop>| {
            let (mut first, url) = (first.take(), hop.map(|hop| Box::new(hop.url.clone())));
            self.http.start_call(is_read, move || {
                let mut request = first.take().map_or_else(build, Ok)?;
                if let Some(url) = &url {
                    *request.uri_mut() = to_uri(url)?;
                }
                Ok(request)
            })
        };
        Policy::WithinOrigin.follow(&start, send).await
    }
}

fn note_request(call: &Call, dialect: Dialect, request: &Request, body: &Full<Bytes>) {
    let notes = &mut *call.notes();
    notes.upstream = Some(dialect);
    // The polls that may follow a send must not take its place.
    if let Some(transcript) = &mut notes.transcript
        && (transcript.request.is_none() || request.send().is_some())
    {
        let frame = body.clone().frame().now_or_never().flatten();
        let bytes = frame.and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default();
        transcript.set_a2a_request(dialect, request, &bytes);
    }
}

impl ClientOptions {
    fn base_call(&self, card: &AgentCard) -> Result<Call, Error> {
        match &self.credential {
            Some(credential) => self.base.again().with_credential(credential, card),
            None => Ok(self.base.again()),
        }
    }
}

impl Relay for Client {
    async fn relay(&self, call: &Call, request: Request) -> Result<Reply, Error> {
        Ok(self.call(call, request.into()).await?)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("agent", &self.card.name).finish_non_exhaustive()
    }
}
