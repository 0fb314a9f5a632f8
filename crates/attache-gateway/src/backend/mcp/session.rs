//! One connection to an MCP server, whatever carries it.

use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use rmcp::model::*;
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, PeerRequestOptions,
    RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::transport::{DynamicTransportError, Transport};
use rmcp::{ClientHandler, RoleClient, ServiceError};
use tokio::sync::broadcast;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{ProgressSender, TextRepairs, implementation, not_mcp, too_slow};
use crate::registry::Listing;

const MAX_PAGES: usize = 1000;

/// Dropping it ends the session.
pub(super) struct Session {
    service: RunningService<RoleClient, Listener>,
    pub(super) revision: ProtocolVersion,
    pub(super) repairs: TextRepairs,
    /// Ends the process of a stdio server.
    _process: Option<DropGuard>,
}

/// Declares no capability, so a server may not ask for sampling, elicitation or roots.
struct Listener {
    offer: ProtocolVersion,
    progress: broadcast::Sender<ProgressNotificationParam>,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), implementation())
            .with_protocol_version(self.offer.clone())
    }

    async fn on_progress(
        &self,
        note: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let _ = self.progress.send(note);
    }
}

impl Session {
    pub(super) async fn open(
        transport: impl Transport<RoleClient> + 'static,
        repairs: TextRepairs,
        offer: ProtocolVersion,
    ) -> Result<Self, Error> {
        let lifecycle = match offer.has_initialize() {
            true => ClientLifecycleMode::Initialize,
            false => ClientLifecycleMode::Auto {
                preferred_versions: vec![offer.clone()],
                legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
            },
        };
        let listener = Listener { offer, progress: broadcast::Sender::new(64) };
        let service = serve_client_with_lifecycle(listener, transport, lifecycle).await;
        let service = service.map_err(failed_handshake)?;
        let info = service.peer_info().ok_or_else(|| not_mcp("it names no protocol revision"))?;
        Ok(Self { revision: info.protocol_version.clone(), service, repairs, _process: None })
    }

    /// The session ends with `ended`, which closes the process's input, and cancels it when dropped.
    pub(super) fn holding(self, process: DropGuard, ended: CancellationToken) -> Self {
        let service = self.service.cancellation_token();
        tokio::spawn(async move {
            ended.cancelled().await;
            service.cancel();
        });
        Self { _process: Some(process), ..self }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.service.is_transport_closed()
    }

    pub(super) async fn listing(&self, limit: usize) -> Result<Listing, Error> {
        let info = self.service.peer_info().ok_or_else(|| not_mcp("it says nothing of itself"))?;
        if info.capabilities.tools.is_none() {
            let message = "the server offers no tools, and only tools are relayed";
            return Err(Error::new(ErrorKind::UnsupportedOperation, message));
        }
        let (mut tools, mut cursor, mut size) = (Vec::new(), None, 0);
        for _ in 0..MAX_PAGES {
            let from = PaginatedRequestParams::default().with_cursor(cursor);
            let page = self.service.list_tools(Some(from)).await.map_err(failed_request)?;
            size += serde_json::json!(page.tools).to_string().len();
            if size + info.instructions.as_ref().map_or(0, String::len) > limit {
                let message = format!(
                    "the tool list is over the limit of {limit} bytes; --max-card-bytes sets it"
                );
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            tools.extend(page.tools);
            cursor = page.next_cursor.filter(|next| !next.is_empty());
            if cursor.is_none() {
                tools.sort_by(|a: &Tool, b| a.name.cmp(&b.name));
                tools.dedup_by(|a, b| a.name == b.name);
                return Ok(Listing {
                    protocol_version: self.revision.clone(),
                    server_info: info.server_info.clone(),
                    instructions: info.instructions.clone(),
                    tools,
                });
            }
        }
        Err(not_mcp(format_args!("its tool list goes on past {MAX_PAGES} pages")))
    }

    /// Tells the server to stop when `left` completes, or after `time_limit` without a sign of life.
    /// The outer error is that of `left`, and the inner one the server's.
    pub(super) async fn call(
        &self,
        params: CallToolRequestParams,
        time_limit: Duration,
        left: impl Future<Output = Error>,
        progress: &ProgressSender,
    ) -> Result<Result<CallToolResult, Error>, Error> {
        let mut notes = self.service.service().progress.subscribe();
        let options = PeerRequestOptions::no_options();
        let sent =
            self.service.send_request_with_option(CallToolRequest::new(params).into(), options);
        let mut request = match sent.await {
            Ok(request) => request,
            Err(error) => return Ok(Err(failed_request(error))),
        };
        let silence = tokio::time::sleep(time_limit);
        tokio::pin!(left, silence);
        let outcome = loop {
            tokio::select! {
                biased;
                error = &mut left => break Err(error),
                Ok(note) = notes.recv() => if note.progress_token == request.progress_token {
                    silence.as_mut().reset(tokio::time::Instant::now() + time_limit);
                    progress.pass_on(note).await;
                },
                answer = &mut request.rx => {
                    let answer = answer.unwrap_or(Err(ServiceError::TransportClosed));
                    return Ok(answer.map_err(failed_request).and_then(tool_result));
                }
                () = &mut silence => break Ok(Err(too_slow(time_limit))),
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), request.cancel(None)).await;
        outcome
    }
}

fn tool_result(answer: ServerResult) -> Result<CallToolResult, Error> {
    match answer {
        ServerResult::CallToolResult(result) => Ok(result),
        ServerResult::InputRequiredResult(_) | ServerResult::CreateTaskResult(_) => {
            Err(Error::new(
                ErrorKind::UnsupportedOperation,
                "the tool asks for more input or runs as an MCP task, and the gateway relays neither",
            ))
        }
        _ => Err(not_mcp("it is no tool result")),
    }
}

fn failed_handshake(error: ClientInitializeError) -> Error {
    match error {
        ClientInitializeError::TransportError { error, .. } => failed_transport(&error),
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => failed_handshake(*fallback),
        other => not_mcp(other),
    }
}

fn failed_request(error: ServiceError) -> Error {
    match error {
        ServiceError::McpError(error) => {
            let kind = match error.code {
                ErrorCode::INVALID_PARAMS => ErrorKind::InvalidParams,
                ErrorCode::METHOD_NOT_FOUND => ErrorKind::MethodNotFound,
                _ => ErrorKind::Other,
            };
            Error::new(kind, error.message).with_received_as(error.code.0.to_string())
        }
        ServiceError::TransportSend(error) => failed_transport(&error),
        ServiceError::ResponseTooLarge { max_line_length } => {
            let message = format!(
                "the server's answer is over the limit of {max_line_length} bytes; --max-message-bytes sets it"
            );
            Error::new(ErrorKind::TooLarge, message)
        }
        ServiceError::TransportClosed => {
            Error::new(ErrorKind::Unavailable, "the connection to the server closed")
        }
        other => not_mcp(other),
    }
}

fn failed_transport(failure: &DynamicTransportError) -> Error {
    match failure.error.downcast_ref::<StreamableHttpError<Error>>() {
        Some(StreamableHttpError::Client(error)) => error.clone(),
        _ => {
            let cause = failure.error.to_string();
            let message = format!("the connection to the server broke: {cause:.300}");
            Error::new(ErrorKind::Unavailable, message)
        }
    }
}
