//! One request to `/mcp`: who sent it, and how it becomes calls.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Request};
use attache_transport::Call;
use attache_transport::internal::{Reply, Share};
use http::HeaderMap;
use rmcp::model::{CallToolResult, ProtocolVersion};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use tokio_util::sync::CancellationToken;

use super::report;
use crate::access::{Identity, KEY_HEADER};
use crate::backend::{DELEGATION_META, ProgressSender, leg};
use crate::call::{CallKind, CallResult, InboundCall, Origin};
use crate::ingress::Services;
use crate::settings::CardView;

const FORWARD_TO: &str = "attache-forward-to";
const DELEGATION: &str = "attache-delegation";
const TRACE_CONTEXT: [&str; 3] = ["traceparent", "tracestate", "baggage"];

/// Who sent a request, and how it came in.
pub(super) struct McpCaller {
    pub(super) identity: Identity,
    pub(super) view: CardView,
    pub(super) body: Arc<Share>,
    pub(super) shows_both: bool,
}

/// One request to the endpoint, and the calls that it makes.
pub(super) struct McpRequest {
    pub(super) services: Arc<Services>,
    revision: ProtocolVersion,
    pub(super) progress: Arc<ProgressSender>,
    caller: Arc<McpCaller>,
    headers: HeaderMap,
    canceled: CancellationToken,
}

impl McpRequest {
    pub(super) fn new(
        services: &Arc<Services>,
        context: &RequestContext<RoleServer>,
    ) -> Result<Self, ErrorData> {
        let head = context.extensions.get::<http::request::Parts>();
        let known = head.and_then(|head| Some((head, head.extensions.get::<Arc<McpCaller>>()?)));
        let (head, caller) =
            known.ok_or_else(|| ErrorData::internal_error("the caller is unknown", None))?;
        let mut headers = head.headers.clone();
        // MCP carries trace context in `_meta`.
        for name in TRACE_CONTEXT {
            if let Some(value) = context.meta.get(name).and_then(|text| text.as_str()?.parse().ok())
            {
                headers.insert(name, value);
            }
        }
        if let Some(token) =
            context.meta.get(DELEGATION_META).and_then(|it| it.as_str()?.parse().ok())
        {
            headers.insert(DELEGATION, token);
        }
        Ok(Self {
            services: Arc::clone(services),
            revision: context.protocol_version().unwrap_or(ProtocolVersion::V_2025_03_26),
            progress: Arc::new(ProgressSender::new(context)),
            caller: Arc::clone(caller),
            headers,
            canceled: context.ct.clone(),
        })
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.caller.identity
    }

    /// About how large the request is, if it is not small.
    pub(super) fn large_bytes(&self) -> usize {
        self.caller.body.bytes()
    }

    /// Whether the caller's revision has resource links.
    pub(super) fn takes_links(&self) -> bool {
        self.revision >= ProtocolVersion::V_2025_06_18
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

    /// Whether the harness shows its model the structured output as well as the content.
    pub(super) fn shows_both(&self) -> bool {
        self.caller.shows_both
    }

    /// The request's headers, as those of a call to `agent`.
    pub(super) fn headers_for(&self, agent: &str) -> HeaderMap {
        let mut headers = self.headers.clone();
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
        let lists = self.headers.get_all(FORWARD_TO).iter().filter_map(|list| list.to_str().ok());
        lists.flat_map(|list| list.split(',')).any(|name| name.trim() == agent)
    }

    /// Makes an A2A call. Afterwards `call` knows the receipt.
    pub(super) async fn ask(
        &self,
        agent: &str,
        call: &Call,
        request: Request,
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
    ) -> Result<CallToolResult, Error> {
        self.run(agent, call, kind).await?.of_tool()
    }

    /// Turns a call away, with a receipt.
    pub(super) async fn refuse(&self, agent: &str, tool: &str, error: Error) -> CallToolResult {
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
            origin: Origin::Caller(leg(&self.revision)),
            body: Some(Arc::clone(&self.caller.body)),
            kind,
        };
        self.services.calls.run(arrival).await
    }
}
