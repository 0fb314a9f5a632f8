//! The life of an MCP call that is no A2A call: the same limits, rights and receipt.

use std::sync::Arc;

use attache_protocol::{Artifact, Error, ErrorKind, Json, Message, Part, Request, Task};
use attache_store::Leg;
use attache_transport::Call;
use futures_util::future::join_all;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, RequestMetaObject};
use serde_json::json;
use url::Url;

use super::recorder::{Findings, Recorder};
use super::{Arrival, OPENING_RECORD_AFTER, Upstream};
use crate::Gateway;
use crate::access::Identity;
use crate::mcp::{Reporter, leg};
use crate::problem::{invalid, store_failed};
use crate::registry::Entry;
use crate::web::Entrance;

/// Each link of a result may cost a look-up of its host.
const MOST_LINKS: usize = 256;
const LINKS_AT_ONCE: usize = 32;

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
        let (mut spoken, mut has_left) = (None, false);
        let answer = {
            let work = async {
                // A tool must not run for a caller that left during the handshake.
                tokio::pin!(left);
                let session = tokio::select! {
                    biased;
                    error = &mut left => {
                        has_left = true;
                        return Err(error);
                    }
                    session = server.session(&upstream, &toolset.listing) => session?,
                };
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
        let mut result = answer.map_err(|error| match spoken {
            _ if has_left || identity.caller.revoked.is_cancelled() => error,
            Some(_) => upstream.explain(error),
            None => self.unreachable(upstream.explain(error)),
        })?;
        if result.is_error == Some(true) {
            hide_secrets(&upstream, &mut result);
        }
        self.withhold_refused_links(&entry, &mut result.content).await;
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

    /// The tool has run by now, so a refused link costs the caller that link and not the result.
    async fn withhold_refused_links(&mut self, entry: &Entry, content: &mut [ContentBlock]) {
        let links: Vec<_> = (content.iter().enumerate())
            .filter_map(|(place, block)| match block {
                ContentBlock::ResourceLink(link) => Some((place, link.uri.clone())),
                _ => None,
            })
            .collect();
        let mut withheld = 0;
        for (round, links) in links.chunks(LINKS_AT_ONCE).enumerate() {
            let checked = if round * LINKS_AT_ONCE < MOST_LINKS { links } else { &[] };
            let checks = checked.iter().map(|(_, uri)| may_pass(&self.gateway, entry, uri));
            let mut verdicts = join_all(checks).await.into_iter();
            for (place, _) in links {
                let cause = match verdicts.next() {
                    Some(true) => continue,
                    Some(false) => {
                        "it names a local file, or a host that the gateway refuses".into()
                    }
                    None => format!("a result holds at most {MOST_LINKS}"),
                };
                content[*place] = ContentBlock::text(format!("[A link is withheld: {cause}.]"));
                withheld += 1;
            }
        }
        if withheld > 0 {
            self.findings.detail = Some(format!("links withheld from the result: {withheld}"));
        }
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

/// Judges a link as a file URL in a message, but a server may link to its own host.
async fn may_pass(gateway: &Gateway, entry: &Entry, link: &str) -> bool {
    let host = |url: &str| {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url?.host_str().map(str::to_owned)
    };
    // Parsers disagree on where the host ends in a URL that has a backslash.
    if !link.contains('\\') && host(link).is_some_and(|own| Some(own) == host(&entry.spec.url)) {
        return true;
    }
    let message = Message::user("", [Part::default().with_url(link)]);
    let request = Request::SendMessage(message.into());
    gateway.files.check_request(entry.link.http.egress(), &request).await.is_ok()
}

/// A server reports most failures as results, and may repeat its credential in them.
fn hide_secrets(upstream: &Upstream, result: &mut CallToolResult) {
    let hidden =
        |text: &str| upstream.explain(Error::new(ErrorKind::Other, text)).message().to_owned();
    for block in &mut result.content {
        if let ContentBlock::Text(block) = block {
            block.text = hidden(&block.text);
        }
    }
    result.structured_content.take_if(|fields| {
        let text = fields.to_string();
        hidden(&text) != text
    });
}

pub(crate) fn no_such_tool(name: &str) -> Error {
    let message = format!("there is no tool {:?}; list the tools again", format!("{name:.200}"));
    Error::new(ErrorKind::MethodNotFound, message)
}
