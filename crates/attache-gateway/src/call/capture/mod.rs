//! The stage that keeps what was said in a call, while its agent has capture on.
//!
//! The client of the agent writes the upstream side into the call's notes, and the receipt's recorder
//! writes the inbound side here. `secrets` takes the credentials out, and `stored` keeps the result.

mod command;
mod secrets;
mod stored;

use std::sync::Arc;

use attache_protocol::{Binding, Dialect, Error, ErrorKind, Response, Version};
use attache_store::Receipt;
use attache_transport::Call;
use attache_transport::internal::Transcript;
use parking_lot::Mutex;
use serde_json::json;

use secrets::Secrets;
pub use stored::{CapturedCall, CapturedSide};
pub(crate) use stored::{keep_deleting_captures, read_capture};

use super::{CallKind, Calls};
use crate::mcp::{McpResult, Params};
use crate::registry::Entry;
use crate::settings::Side;
use crate::tasks::Tasks;

/// A call that is being captured.
pub(super) struct Capture {
    tasks: Arc<Tasks>,
    entry: Arc<Entry>,
    /// The agent's address at the gateway.
    url: String,
    /// `None` for a call that came by MCP.
    dialect: Option<Dialect>,
    draft: Mutex<Draft>,
}

#[derive(Default)]
struct Draft {
    inbound: Transcript,
    command: Option<Vec<String>>,
    /// A rule may take something out of the request, and has not read it yet.
    is_unscreened: bool,
    secrets: Secrets,
}

impl Capture {
    /// Where rules may take something out, nothing is kept as it was before them.
    pub(super) fn begin(
        calls: &Calls,
        entry: &Arc<Entry>,
        call: &Call,
        kind: &CallKind,
    ) -> Box<Self> {
        let (site, rules) = (&calls.cards.site, calls.tasks.responses.rules.current());
        let capture = Box::new(Self {
            tasks: Arc::clone(&calls.tasks),
            entry: Arc::clone(entry),
            url: site.agent_url(&site.url, &entry.name).into(),
            dialect: call.dialect(),
            draft: Mutex::default(),
        });
        capture.draft.lock().secrets.add_received(call, entry);
        if rules.screens_content(Side::Request) {
            capture.draft.lock().is_unscreened = true;
        } else {
            capture.note_request(call, kind, call.received_body());
        }
        let mut upstream = Box::<Transcript>::default();
        upstream.omits_responses = rules.screens_content(Side::Response);
        call.notes().transcript = Some(upstream);
        capture
    }

    /// For a request that the rules have let through.
    pub(super) fn note_allowed(&self, call: &Call, kind: &CallKind) {
        if std::mem::take(&mut self.draft.lock().is_unscreened) {
            self.note_request(call, kind, &[]);
        }
    }

    fn note_request(&self, call: &Call, kind: &CallKind, body: &[u8]) {
        let draft = &mut *self.draft.lock();
        match kind {
            CallKind::Agent { request: Ok(request), .. } => {
                draft.inbound.set_a2a_request(self.written_as(), request, body);
                draft.command = command::repeating(&self.url, self.dialect, call, request);
            }
            CallKind::Server(request) => draft.inbound.set_request(&mcp_request(&request.params)),
            _ if !body.is_empty() => draft.inbound.set_request(body),
            _ => {}
        }
    }

    /// The gateway's MCP tools make A2A 1.0 calls.
    fn written_as(&self) -> Dialect {
        self.dialect.unwrap_or(Dialect::new(Binding::JsonRpc, Version::V1_0))
    }

    pub(super) fn note_response(&self, response: Result<&Response, &Error>) {
        let draft = &mut *self.draft.lock();
        let unquoted =
            response.err().filter(|error| draft.is_unscreened && may_quote_request(error));
        let unquoted = unquoted.map(|error| Error::new(error.kind(), "(not kept)"));
        draft.inbound.add_a2a_response(self.written_as(), unquoted.as_ref().map_or(response, Err));
    }

    pub(super) fn note_result(&self, result: &McpResult) {
        self.draft.lock().inbound.add_response(&mcp_result(result));
    }

    /// A call does not fail because it could not be captured.
    pub(super) fn store(self, call: &Call, receipt: &Receipt) -> impl Future<Output = ()> + use<> {
        let Self { tasks, entry, draft, .. } = self;
        let Draft { inbound, command, secrets, .. } = draft.into_inner();
        let mut upstream = call.notes().transcript.take().filter(|it| it.request.is_some());
        // The rule may be newer than the call.
        if let Some(said) = &mut upstream
            && tasks.responses.rules.current().screens_content(Side::Response)
        {
            (said.responses, said.omits_responses) = (Vec::new(), true);
        }
        let connection = tasks.backends.connection(&entry);
        let clean = |text: String| secrets.hide(&connection, &entry, &text);
        let side = |leg: &Option<attache_store::Leg>, said: Transcript| CapturedSide {
            dialect: leg.iter().map(|leg| format!("{} {}", leg.binding, leg.version)).collect(),
            request: said.request.map(clean),
            responses: said.responses.into_iter().map(clean).collect(),
            responses_omitted: said.omits_responses,
        };
        let captured = CapturedCall {
            expires: None,
            truncated: inbound.is_truncated || upstream.as_ref().is_some_and(|it| it.is_truncated),
            command: command.and_then(|words| {
                // Quoting comes last, since it changes the text in which secrets are looked for.
                let words = Vec::from_iter(words.into_iter().map(clean));
                shlex::try_join(words.iter().map(String::as_str)).ok()
            }),
            inbound: side(&receipt.inbound, inbound),
            upstream: upstream.map(|said| side(&receipt.upstream, *said)),
        };
        let id = receipt.id.clone();
        async move {
            if let Err(error) = stored::add(&tasks, &entry.name, &id, &captured).await {
                tracing::warn!(%error, agent = entry.name, "a call could not be captured");
            }
        }
    }
}

fn may_quote_request(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Parse | ErrorKind::InvalidRequest | ErrorKind::InvalidParams)
}

/// The upstream side of a request to an MCP server, before it is sent.
pub(super) fn note_server_request(call: &Call, params: &Params) {
    if let Some(transcript) = &mut call.notes().transcript {
        transcript.set_request(&mcp_request(params));
    }
}

pub(super) fn note_server_answer(call: &Call, answer: &Result<McpResult, Error>) {
    if let Some(transcript) = &mut call.notes().transcript {
        match answer {
            Ok(result) => transcript.add_response(&mcp_result(result)),
            Err(error) => {
                let error = json!({"code": error.received_as(), "message": error.message()});
                transcript.add_response(error.to_string().as_bytes());
            }
        }
    }
}

fn mcp_request(params: &Params) -> Vec<u8> {
    let (method, fields) = (params.method.name(), crate::mcp::to_json(&params.fields()));
    format!(r#"{{"method":"{method}","params":{}}}"#, fields.as_str()).into()
}

fn mcp_result(result: &McpResult) -> Vec<u8> {
    serde_json::to_vec(result).unwrap_or_default()
}
