//! The life of an MCP call that is no A2A call: the same limits, rights and receipt.

use std::sync::Arc;

use attache_protocol::{Artifact, Error, ErrorKind, Json, Part, Task};
use attache_store::Leg;
use attache_transport::Call;
use rmcp::model::{CallToolRequestParams, CallToolResult, RequestMetaObject};
use serde_json::json;

use super::recorder::{Findings, Recorder};
use super::{Arrival, OPENING_RECORD_AFTER, Upstream};
use crate::Gateway;
use crate::access::Identity;
use crate::mcp::{Reporter, leg};
use crate::problem::{invalid, store_failed};
use crate::registry::Entry;
use crate::web::Entrance;

/// A call of a tool, from its arrival to its receipt.
pub(crate) struct ToolCall {
    gateway: Arc<Gateway>,
    agent: String,
    identity: Result<Identity, Error>,
    call: Call,
    recorder: Recorder,
    findings: Findings,
}

impl Gateway {
    /// `tool` is `None` for a request that was refused unread.
    pub(crate) fn begin_tool_call(
        self: &Arc<Self>,
        (agent, tool): (&str, Option<&str>),
        identity: Result<Identity, Error>,
        call: Call,
        inbound: Leg,
    ) -> ToolCall {
        let mut arrival = Arrival {
            agent: agent.into(),
            entrance: Entrance::default(),
            identity,
            call,
            inbound,
            operation: None,
            request: Err(invalid("")),
        };
        let mut recorder = Recorder::begin(self, &mut arrival);
        recorder.receipt.operation = tool.map(|_| "tools/call".into());
        recorder.receipt.tool = tool.map(|name| format!("{name:.128}"));
        let Arrival { agent, identity, call, .. } = arrival;
        let (gateway, findings) = (Arc::clone(self), Findings::default());
        ToolCall { gateway, agent, identity, call, recorder, findings }
    }
}

impl ToolCall {
    /// Counts the call against its caller's limits.
    pub(crate) fn admit(&mut self) -> Result<Identity, Error> {
        let identity = self.identity.clone()?;
        self.findings.permit = Some((identity.caller.permit()?, Arc::clone(&identity.caller)));
        self.gateway.store.health().map_err(store_failed)?;
        Ok(identity)
    }

    /// The entry that the call names, if its caller may see it.
    pub(crate) async fn entry(&mut self, identity: &Identity) -> Result<Arc<Entry>, Error> {
        self.gateway.visible_agent(&self.agent, identity, &mut self.findings.detail).await
    }

    /// Calls a tool of a registered server, until its caller has `left`.
    pub(crate) async fn relay(
        &mut self,
        mut params: CallToolRequestParams,
        left: impl Future<Output = Error>,
        progress: &Reporter,
    ) -> Result<CallToolResult, Error> {
        let identity = self.admit()?;
        // A tool that the caller may not use must look absent, whatever the reason.
        let name = format!("{}__{}", self.agent, params.name);
        let absent = || no_such_tool(&name);
        let entry = self.entry(&identity).await.map_err(|error| match error.kind() {
            ErrorKind::AgentNotFound => absent(),
            _ => error,
        })?;
        let is_offered = self.gateway.offers(&entry, &identity)
            && entry.tools(identity.disclosure).any(|tool| tool.name == params.name);
        let (Some(server), Some(toolset), true) = (&entry.link.server, &entry.toolset, is_offered)
        else {
            return Err(absent());
        };
        let upstream =
            Upstream::for_call(&self.gateway, Arc::clone(&entry), &identity, self.call.clone())?;
        let mut meta = RequestMetaObject::new();
        for (name, value) in upstream.call().to_send().0 {
            if matches!(name.as_str(), "traceparent" | "tracestate" | "baggage") {
                meta.insert(name.to_string(), value.to_str().unwrap_or_default().into());
            }
        }
        params.meta = Some(meta);
        let tool = params.name.to_string();
        let mut spoken = None;
        let answer = {
            let work = async {
                let session = server.session(&upstream, &toolset.listing).await?;
                spoken = Some(leg(&session.revision));
                session.call(params, entry.timeout(), left, progress).await
            };
            tokio::pin!(work);
            match tokio::time::timeout(OPENING_RECORD_AFTER, &mut work).await {
                Ok(answer) => answer,
                Err(_) => tokio::join!(work, self.recorder.open()).0,
            }
        };
        self.recorder.receipt.upstream.clone_from(&spoken);
        let result = answer.map_err(|error| match spoken {
            _ if identity.caller.revoked.is_cancelled() => error,
            Some(_) => upstream.explain(error),
            None => self.unreachable(upstream.explain(error)),
        })?;
        self.note_result(&tool, &result);
        Ok(result)
    }

    /// Why a session could not be opened names the operator's own hosts and programs.
    fn unreachable(&self, error: Error) -> Error {
        if matches!(error.kind(), ErrorKind::GatewayCredential | ErrorKind::RateLimited)
            || matches!(error.received_as(), Some("401" | "403"))
        {
            return error;
        }
        let name = &self.agent;
        let message = format!(
            "the server {name} cannot be reached; an operator can see why with `attache agent refresh {name}`"
        );
        error.restated(ErrorKind::Unavailable, message)
    }

    /// The result's content is digested as one artifact that is named after the tool.
    fn note_result(&mut self, tool: &str, result: &CallToolResult) {
        let parts = result.content.iter().map(|block| match block.as_text() {
            Some(block) => Part::text(&block.text),
            None => Part::data(Json::new(&json!(block)).unwrap_or_default()),
        });
        let artifact = Artifact::default().with_artifact_id(tool).with_parts(parts);
        self.findings.progress.note_task(&Task::default().with_artifacts([artifact]));
    }

    /// Stores the receipt. An answer that could leave none is withheld.
    pub(crate) async fn close(
        self,
        outcome: Result<CallToolResult, Error>,
    ) -> Result<CallToolResult, Error> {
        let own = outcome.as_ref().is_ok_and(|result| result.is_error == Some(true));
        let own = own.then(|| Error::new(ErrorKind::Other, "").with_received_as("isError"));
        let stored = self.recorder.close(self.findings, outcome.as_ref().err().or(own.as_ref()));
        let stored = stored.await;
        outcome.and_then(|result| stored.map(|()| result))
    }
}

pub(crate) fn no_such_tool(name: &str) -> Error {
    let message = format!("there is no tool {:?}; list the tools again", format!("{name:.200}"));
    Error::new(ErrorKind::MethodNotFound, message)
}
