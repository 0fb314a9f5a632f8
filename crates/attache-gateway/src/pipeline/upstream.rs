//! One caller's way to one agent: with which credential, and with which of the caller's headers.

use std::sync::{Arc, LazyLock};

use attache_protocol::*;
use attache_store::TaskKey;
use attache_transport::Call;
use attache_transport::internal::{Failure, Relay, Reply, TaskSource};
use futures_util::FutureExt;
use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::access::{Identity, Issuer, KEY_HEADER, bearer, holds_gateway_secret};
use crate::registry::{AgentSpec, Entry};
use crate::{Disclosure, Gateway};

#[derive(Clone)]
pub(crate) struct Upstream(Arc<Inner>);

struct Inner {
    gateway: Arc<Gateway>,
    entry: Arc<Entry>,
    caller: String,
    level: Disclosure,
    /// Replaced when a caller presents a newer credential for a task that is being followed.
    call: Mutex<Arc<Call>>,
    stirred: Notify,
}

impl Upstream {
    pub(crate) fn new(
        gateway: &Arc<Gateway>,
        entry: Arc<Entry>,
        caller: &str,
        level: Disclosure,
        call: Call,
    ) -> Self {
        let (gateway, call) = (Arc::clone(gateway), Mutex::new(Arc::new(call)));
        Self(Arc::new(Inner {
            gateway,
            entry,
            caller: caller.into(),
            level,
            call,
            stirred: Notify::new(),
        }))
    }

    pub(super) fn for_call(
        gateway: &Arc<Gateway>,
        entry: Arc<Entry>,
        identity: &Identity,
        mut call: Call,
    ) -> Result<Self, Error> {
        forward(&mut call, entry.spec.forward_auth.then_some(entry.card()?))?;
        if let Some(issuer) = &gateway.issuer {
            keep_token_back(issuer, &call, entry.spec.forward_auth)?;
        }
        call.forget_received();
        Ok(Self::new(gateway, entry, &identity.caller.name, identity.disclosure, call))
    }

    pub(crate) fn gateway(&self) -> &Arc<Gateway> {
        &self.0.gateway
    }

    pub(crate) fn entry(&self) -> &Arc<Entry> {
        &self.0.entry
    }

    pub(crate) fn caller(&self) -> &str {
        &self.0.caller
    }

    pub(crate) fn level(&self) -> Disclosure {
        self.0.level
    }

    pub(crate) fn call(&self) -> Arc<Call> {
        Arc::clone(&self.0.call.lock())
    }

    pub(crate) fn fills(&self) -> bool {
        !self.entry().spec.no_fill
    }

    pub(crate) fn key(&self, task: &str) -> TaskKey {
        TaskKey { agent: self.entry().name.clone(), task: task.into() }
    }

    /// The caller's own credentials that go to the agent, as names and values.
    pub(crate) fn forwarded(&self) -> Forwarded {
        let call = self.call();
        let (headers, query) = call.to_send();
        let secret = headers.iter().filter(|(_, value)| value.is_sensitive());
        let secret = secret.map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
        });
        (secret.collect(), query.to_vec())
    }

    /// The same caller's way to the agent for a later question, whose findings are its own.
    pub(crate) fn apart(&self) -> Self {
        Self::new(
            self.gateway(),
            Arc::clone(self.entry()),
            self.caller(),
            self.level(),
            self.call().again(),
        )
    }

    pub(crate) fn take_credential(&self, newer: &Self) {
        if self.forwarded() != newer.forwarded() {
            *self.0.call.lock() = Arc::new(newer.call().again());
        }
    }

    pub(crate) fn stir(&self) {
        self.0.stirred.notify_one();
    }

    pub(super) async fn tell_followers(&self, task: &str, changed: bool) -> Result<(), Error> {
        let (key, forwards) = (self.key(task), self.entry().spec.forward_auth);
        for follower in self.gateway().feeds.sources(&key) {
            if forwards {
                follower.take_credential(self);
            }
            if changed {
                follower.stir();
            }
        }
        if forwards && self.fills() { self.renew_watch(&key).await } else { Ok(()) }
    }

    pub(crate) fn ask_once(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Response, Error>> {
        self.ask(request).map(|reply| match reply? {
            Reply::One(response) => Ok(response),
            Reply::Stream(_) => Err(wrong_answer()),
        })
    }

    pub(super) async fn ask_for_task(&self, request: Request) -> Result<Task, Error> {
        match self.ask_once(request).await? {
            Response::Task(task) => Ok(task),
            _ => Err(wrong_answer()),
        }
    }

    pub(crate) async fn get_task(&self, id: &str, history: Option<i32>) -> Result<Task, Error> {
        let mut request = GetTaskRequest::default().with_id(id);
        request.history_length = history;
        let task = self.ask_for_task(Request::GetTask(request)).await?;
        if task.id == id { Ok(task) } else { Err(wrong_answer()) }
    }

    /// Says whose fault a refused credential is, and lets no stored secret back out.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let (name, spec) = (&self.entry().name, &self.entry().spec);
        // The cause names the operator's own servers, so it goes to the log and the evidence.
        if error.kind() == ErrorKind::GatewayCredential && error.received_as().is_none() {
            let message = format!(
                "the gateway has no credential that the agent takes; the caller is not at fault: an operator can see why with `attache agent refresh {name}`"
            );
            return Error::new(ErrorKind::GatewayCredential, message);
        }
        let error = match self.entry().link.keeper(self.level()) {
            Some(keeper) => keeper.hide_token(error),
            None => error,
        };
        if spec.forward_auth
            || !matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::PermissionDenied)
        {
            return without_secrets(error, spec);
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

/// Headers, and query parameters.
pub(crate) type Forwarded = (Vec<(String, String)>, Vec<(String, String)>);

impl Upstream {
    pub(crate) async fn ask(&self, request: Request) -> Result<Reply, Error> {
        let (entry, call) = (self.entry(), self.call());
        let level = if request.operation() == Operation::GetExtendedAgentCard {
            Disclosure::Extended
        } else {
            self.level()
        };
        let client = entry.terms()?.client(level);
        let reply = match entry.link.keeper(level) {
            None => client.relay(&call, request).await,
            Some(keeper) => Box::pin(keeper.relay(entry, client, &call, request)).await,
        };
        let reply = reply.map_err(|error| self.explain(error))?;
        if let Reply::One(response) = &reply {
            self.gateway().files.check_response(entry, response).await?;
        }
        Ok(reply)
    }
}

impl TaskSource for Upstream {
    async fn ask(&self, request: Request) -> Result<Reply, Failure> {
        Self::ask(self, request).await.map_err(Failure::after_sending)
    }

    fn card(&self) -> &AgentCard {
        static NONE: LazyLock<AgentCard> = LazyLock::new(AgentCard::default);
        self.entry().terms().map_or(&NONE, |terms| &terms.card)
    }

    fn timeout(&self) -> std::time::Duration {
        self.entry().timeout()
    }

    async fn woken(&self) {
        self.0.stirred.notified().await;
    }
}

pub(super) fn wrong_answer() -> Error {
    Error::new(
        ErrorKind::InvalidAgentResponse,
        "the agent answered with something other than what was asked for",
    )
}

/// Agents repeat what they were sent in their errors.
pub(crate) fn without_secrets(error: Error, spec: &AgentSpec) -> Error {
    let basic = [&spec.basic, &spec.extended_basic].into_iter().flatten();
    let encoded: Vec<_> = basic
        .map(|pair| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, pair))
        .chain(
            spec.secrets()
                .map(|secret| url::form_urlencoded::byte_serialize(secret.as_bytes()).collect()),
        )
        .collect();
    hide(error, &spec.secrets().chain(encoded.iter().map(String::as_str)).collect::<Vec<_>>())
}

pub(crate) fn hide(error: Error, secrets: &[&str]) -> Error {
    let secrets = || secrets.iter().copied().filter(|secret| secret.len() > 3);
    let texts = || error.details().iter().map(Json::as_str).chain([error.message()]);
    if !secrets().any(|secret| texts().any(|text| text.contains(secret))) {
        return error;
    }
    let (kind, message) = (
        error.kind(),
        secrets().fold(error.message().to_owned(), |text, secret| text.replace(secret, "[secret]")),
    );
    error.restated(kind, message)
}

/// Passes on trace context and the protocol's own service parameters; and, given the agent's card,
/// the caller's credentials in the places that the card names.
fn forward(call: &mut Call, card: Option<&Arc<AgentCard>>) -> Result<(), Error> {
    let (received, query) = call.received();
    let (mut secret_names, mut parameters) =
        (Vec::from_iter(card.map(|_| AUTHORIZATION)), Vec::new());
    let mut cookies = Vec::new();
    for entry in card.into_iter().flat_map(|card| card.security_schemes.values()) {
        let Some(Scheme::ApiKey(key)) = &entry.scheme else { continue };
        match key.location.as_str() {
            "query" => parameters.extend(
                url::form_urlencoded::parse(query.as_bytes())
                    .into_owned()
                    .filter(|(name, _)| *name == key.name),
            ),
            // The caller's other cookies are for other services of the gateway's host.
            "cookie" => cookies.extend(
                (received.get_all(COOKIE).iter().filter_map(|all| all.to_str().ok()))
                    .flat_map(|all| all.split(';').map(str::trim))
                    .filter(|one| one.split_once('=').is_some_and(|(name, _)| name == key.name)),
            ),
            _ => secret_names.extend(key.name.parse().ok().filter(is_end_to_end)),
        }
    }
    let mut headers = Vec::new();
    if !cookies.is_empty()
        && let Ok(mut value) = http::HeaderValue::try_from(cookies.join("; "))
    {
        value.set_sensitive(true);
        headers.push((COOKIE, value));
    }
    for (name, value) in received {
        let is_parameter = match name.as_str() {
            "a2a-version" | "a2a-extensions" => false,
            // The gateway's own span, if it has one, has taken the caller's place.
            "traceparent" | "tracestate" => !call.to_send().0.contains_key("traceparent"),
            name => name == "baggage" || name.starts_with("a2a-"),
        };
        // A copy, since the received value holds on to the connection's buffer.
        if (is_parameter || secret_names.contains(name))
            && let Ok(mut value) = http::HeaderValue::from_bytes(value.as_bytes())
        {
            value.set_sensitive(!is_parameter);
            headers.push((name.clone(), value));
        }
    }
    let texts =
        parameters.iter().map(|(_, value)| value).chain(call.extensions()).map(String::as_bytes);
    if headers.iter().map(|(_, value)| value.as_bytes()).chain(texts).any(holds_gateway_secret) {
        let message = "a key of the gateway is in a header that would go to the agent; send it as `Attache-Key` instead";
        return Err(Error::new(ErrorKind::Unauthenticated, message));
    }
    let outgoing = call.outgoing();
    outgoing.0.extend(headers);
    *outgoing.1 = parameters;
    Ok(())
}

/// With the token that a caller shows the gateway, an agent could call the gateway as that caller.
fn keep_token_back(issuer: &Issuer, call: &Call, forwards: bool) -> Result<(), Error> {
    let (received, (headers, query)) = (call.received().0, call.to_send());
    let shown = call.header(KEY_HEADER).or(bearer(received).filter(|_| !forwards));
    let signature = shown.and_then(|token| Some(token.trim().rsplit_once('.')?.1));
    let is_ours = |text: &[u8]| {
        signature.is_some_and(|signature| String::from_utf8_lossy(text).contains(signature))
            || issuer.is_sole_audience_in(text)
    };
    let texts = query.iter().map(|(_, value)| value).chain(call.extensions()).map(String::as_bytes);
    if headers.values().map(http::HeaderValue::as_bytes).chain(texts).any(is_ours) {
        let message = "a token for the gateway is in a header that would go to the agent; send it as `Attache-Key` only, and give the agent a token of its own";
        return Err(Error::new(ErrorKind::Unauthenticated, message));
    }
    Ok(())
}

/// A card must not get at the gateway's own headers, or at those that frame the request.
fn is_end_to_end(name: &HeaderName) -> bool {
    let reserved =
        ["attache-", "content-", "proxy-", "grpc-", "transfer-", "connection", "upgrade", "expect"];
    !matches!(name.as_str(), "host" | "te")
        && !reserved.iter().any(|start| name.as_str().starts_with(start))
}
