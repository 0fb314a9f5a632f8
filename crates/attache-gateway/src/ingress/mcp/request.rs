//! One request to `/mcp`: who sent it, and how it becomes calls.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Request};
use attache_transport::Call;
use attache_transport::internal::{Reply, Share};
use http::HeaderMap;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Endpoint, report, revision};
use crate::access::{Identity, KEY_HEADER};
use crate::backend::{META_KEYS, McpClient};
use crate::call::{CallKind, CallResult, InboundCall, Origin};
use crate::ingress::Services;
use crate::mcp::{Abilities, Fields, McpResult, leg};
use crate::problem::invalid;
use crate::settings::CardView;

const FORWARD_TO: &str = "attache-forward-to";
const DELEGATION: &str = "attache-delegation";
const TRACE_CONTEXT: [&str; 3] = ["traceparent", "tracestate", "baggage"];

/// What the endpoint's URL says of the harness.
#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    /// It shows its model the structured output as well as the content.
    pub(super) shows_both: bool,
    /// It gets two tools that find and call the servers' tools, in place of those.
    pub(super) searches_tools: bool,
    /// An agent's question goes to its model, even if it could ask a person.
    pub(super) model_answers: bool,
}

impl Options {
    pub(super) fn read(query: &str) -> Result<Self, Error> {
        let mut options = Self::default();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let (option, only) = match &*name {
                "answer" => (&mut options.shows_both, "once"),
                "tools" => (&mut options.searches_tools, "search"),
                "questions" => (&mut options.model_answers, "model"),
                _ => continue,
            };
            if value != only {
                return Err(invalid(format!("`{name}` in the URL can only be `{only}`")));
            }
            *option = true;
        }
        Ok(options)
    }
}

/// Who sent a request, and how it came in.
#[derive(Clone)]
pub(super) struct McpCaller {
    pub(super) identity: Identity,
    pub(super) view: CardView,
    pub(super) body: Arc<Share>,
    pub(super) options: Options,
    pub(super) headers: HeaderMap,
    pub(super) address: IpAddr,
}

/// One request to the endpoint, and the calls that it makes.
pub(super) struct McpRequest {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) services: Arc<Services>,
    pub(super) revision: &'static str,
    pub(super) client: Arc<McpClient>,
    /// For the messages that go to the client before the result.
    pub(super) to_client: mpsc::Sender<String>,
    caller: McpCaller,
    canceled: CancellationToken,
}

impl McpRequest {
    pub(super) fn new(
        endpoint: &Arc<Endpoint>,
        mut caller: McpCaller,
        (revision, abilities, is_in_batch): (&'static str, Abilities, bool),
        meta: &Fields,
        (to_client, canceled): (mpsc::Sender<String>, CancellationToken),
    ) -> Self {
        // MCP carries trace context in `_meta`, and a delegation token can travel there too.
        for (header, key) in META_KEYS
            .into_iter()
            .filter(|(name, _)| *name == DELEGATION || TRACE_CONTEXT.contains(name))
        {
            if let Some(value) =
                meta.get(key).and_then(|text| text.to::<String>().ok()?.parse().ok())
            {
                caller.headers.insert(header, value);
            }
        }
        let token =
            meta.get("progressToken").and_then(|it| it.to::<Option<serde_json::Value>>().ok()?);
        let session = revision::session(&caller.headers).map(Into::into);
        let client =
            McpClient::new(abilities, session, token.map(|token| (to_client.clone(), token)));
        let client = Arc::new(if is_in_batch { client.without_questions() } else { client });
        let (endpoint, services) = (Arc::clone(endpoint), Arc::clone(&endpoint.services));
        Self { endpoint, services, revision, client, to_client, caller, canceled }
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.caller.identity
    }

    /// Whether the caller's revision has resource links.
    pub(super) fn takes_links(&self) -> bool {
        self.revision >= "2025-06-18"
    }

    /// Completes when the answer can no longer be given.
    pub(super) fn left(&self) -> impl Future<Output = Error> + use<> {
        let drain_expired = self.services.calls.drain_expired.clone();
        let (canceled, revoked) = (self.canceled.clone(), self.identity().caller.revoked.clone());
        async move {
            tokio::select! {
                () = canceled.cancelled() => Error::new(ErrorKind::Unavailable, "the caller left before the answer came"),
                () = revoked.cancelled() => Error::new(ErrorKind::Unauthenticated, "the caller's key was revoked or rotated"),
                () = drain_expired.cancelled() => Error::new(ErrorKind::Unavailable, "the gateway is shutting down before the answer has come"),
            }
        }
    }

    /// Completes when a wait for a task must end early. The task goes on.
    pub(super) async fn wait_is_over(&self) -> Error {
        let error = tokio::select! {
            error = self.left() => error,
            error = self.identity().caller.expired() => return error,
        };
        if !self.services.calls.drain_expired.is_cancelled() {
            return error;
        }
        let advice = "subscribe again with get_task, or find the task with list_tasks";
        Error::new(error.kind(), format!("{}; {advice}", error.message()))
    }

    pub(super) fn options(&self) -> Options {
        self.caller.options
    }

    /// The request's headers, as those of a call to `agent`.
    pub(super) fn headers_for(&self, agent: &str) -> HeaderMap {
        let mut headers = self.caller.headers.clone();
        headers.remove("last-event-id");
        let forwards = self.services.registry.get(agent).is_some_and(|entry| entry.spec.forwards());
        // A model chooses the agent, so only the harness's settings may say who gets a credential.
        if forwards && !self.forwards_to(agent) {
            let is_harmless = |name: &str| {
                TRACE_CONTEXT.contains(&name)
                    || [KEY_HEADER, DELEGATION, "a2a-extensions", "x-a2a-extensions"]
                        .contains(&name)
            };
            let kept = headers.iter().filter(|(name, _)| is_harmless(name.as_str()));
            return kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        // Without `Attache-Key`, these held the gateway's own credential and not the agent's.
        if forwards && !headers.contains_key(KEY_HEADER) {
            let _ = headers.remove("authorization").or_else(|| headers.remove("x-api-key"));
        }
        headers
    }

    fn forwards_to(&self, agent: &str) -> bool {
        let lists =
            self.caller.headers.get_all(FORWARD_TO).iter().filter_map(|list| list.to_str().ok());
        lists.flat_map(|list| list.split(',')).any(|name| name.trim() == agent)
    }

    /// Makes an A2A call. Afterwards `call` knows the receipt.
    pub(super) async fn ask(
        &self,
        agent: &str,
        call: &Call,
        request: Box<Request>,
        answer_within: Option<Duration>,
    ) -> Result<Reply, Error> {
        let (operation, request) =
            (Some(request.operation()), request.validate().map(|()| request));
        self.run(agent, call, CallKind::Agent { operation, request, answer_within })
            .await?
            .of_agent()
    }

    /// Calls a tool, the gateway's own or a server's. Afterwards `call` knows the receipt.
    pub(super) async fn call_tool(
        &self,
        agent: &str,
        call: &Call,
        kind: CallKind,
    ) -> Result<McpResult, Error> {
        self.run(agent, call, kind).await?.of_tool()
    }

    /// Turns a call away, with a receipt.
    pub(super) async fn refuse(&self, agent: &str, tool: &str, error: Error) -> McpResult {
        let call = self.call_to(agent);
        report::outcome(
            self.call_tool(agent, &call, CallKind::refused(Some(tool), error)).await,
            &call,
        )
    }

    pub(super) fn call_to(&self, agent: &str) -> Call {
        Call::from_headers(self.headers_for(agent))
    }

    pub(super) async fn run(
        &self,
        agent: &str,
        call: &Call,
        kind: CallKind,
    ) -> Result<CallResult, Error> {
        let arrival = InboundCall {
            agent: agent.into(),
            view: self.caller.view.clone(),
            identity: Ok(self.identity().clone()),
            call: call.clone(),
            origin: Origin::Caller(leg(self.revision)),
            body: Some(Arc::clone(&self.caller.body)),
            kind,
        };
        self.services.calls.run(arrival).await
    }
}
